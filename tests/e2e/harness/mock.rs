//! A test's own HTTP server, and replies in the form of the Messages API.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub const REAL_KEY: &str = "sk-ant-api03-made-up-real-key-0123456789";

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// With lower-case names.
    pub headers: HashMap<String, String>,
    pub body: String,
}

/// The bytes of a whole response. The connection closes after them.
pub type Reply = Vec<u8>;

pub struct Mock {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Request {
    pub fn read(stream: impl Read) -> Option<Request> {
        let mut stream = BufReader::new(stream);
        let head: Vec<String> =
            (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut words = head.first()?.split(' ').map(str::to_owned);
        let headers: HashMap<String, String> = head[1..]
            .iter()
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            .collect();
        let mut body = String::new();
        stream
            .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
            .read_to_string(&mut body)
            .ok()?;
        Some(Request { method: words.next()?, path: words.next()?, headers, body })
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn tools(&self) -> Vec<String> {
        self.json()["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn is_from_oracle(&self) -> bool {
        self.body.contains("You play the human user")
    }

    /// A message of one block, streamed if this request asked for that: text for a string, or else
    /// a call for `{"tool": NAME, "input": {...}}`.
    pub fn answer(&self, block: impl Into<Value>) -> Reply {
        static IDS: AtomicUsize = AtomicUsize::new(0);
        let (block, id, request) = (block.into(), IDS.fetch_add(1, Ordering::Relaxed), self.json());
        let (whole, start, delta, stop_reason) = if block.is_string() {
            (
                json!({"type": "text", "text": block}),
                json!({"type": "text", "text": ""}),
                json!({"type": "text_delta", "text": block}),
                "end_turn",
            )
        } else {
            let call = |input: &Value| json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": block["tool"], "input": input});
            (
                call(&block["input"]),
                call(&json!({})),
                json!({"type": "input_json_delta", "partial_json": block["input"].to_string()}),
                "tool_use",
            )
        };
        let message = |content: Value, stop_reason: Value, output_tokens: u32| {
            let usage = json!({"input_tokens": 1000, "output_tokens": output_tokens});
            json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": request["model"], "content": content, "stop_reason": stop_reason, "usage": usage})
        };
        if request["stream"] != true {
            return reply(200, &[], &message(json!([whole]), stop_reason.into(), 200).to_string());
        }
        let events = [
            json!({"type": "message_start", "message": message(json!([]), Value::Null, 1)}),
            json!({"type": "content_block_start", "index": 0, "content_block": start}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 200}}),
            json!({"type": "message_stop"}),
        ];
        let stream: String = events
            .iter()
            .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
            .collect();
        reply(200, &["content-type: text/event-stream"], &stream)
    }
}

pub fn reply(status: u16, headers: &[&str], body: &str) -> Reply {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!("HTTP/1.1 {status} Mock\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        .into()
}

pub fn api_error(status: u16, headers: &[&str], message: &str) -> Reply {
    let body = json!({"type": "error", "error": {"type": "api_error", "message": message}});
    reply(status, &[headers, &["content-type: application/json"]].concat(), &body.to_string())
}

pub fn bash(command: &str) -> Value {
    json!({"tool": "Bash", "input": {"command": command}})
}

impl Mock {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Mock { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let (answer, requests) = (Arc::new(answer), mock.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (answer, requests) = (answer.clone(), requests.clone());
                std::thread::spawn(move || {
                    let Some(request) = Request::read(&stream) else { return };
                    requests.lock().unwrap().push(request.clone());
                    let _ = stream.write_all(&answer(&request));
                });
            }
        });
        mock
    }

    /// A model that gives these blocks in turn, and then says "Done.". Each costs $0.002 on Haiku 4.5.
    pub fn model(blocks: impl IntoIterator<Item = Value>) -> Mock {
        let blocks = Mutex::new(Vec::from_iter(blocks).into_iter());
        Mock::start(move |request| request.answer(blocks.lock().unwrap().next().unwrap_or("Done.".into())))
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Makes this the upstream of a brig command, with [`REAL_KEY`].
    pub fn upstream_of(&self, mut command: Command) -> Command {
        command.env("ANTHROPIC_BASE_URL", self.url()).env("ANTHROPIC_API_KEY", REAL_KEY);
        command
    }
}
