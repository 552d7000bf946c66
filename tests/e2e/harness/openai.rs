//! A mock's replies in the form of OpenAI's two APIs.

use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::mock::{Mock, Reply, Request, reply};

pub const REAL_OPENAI_KEY: &str = "sk-made-up-real-openai-key-0123456789";

fn stream(events: &[Value], end: &str) -> Reply {
    let events: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    reply(200, &["content-type: text/event-stream"], &(events + end))
}

fn whole(body: Value) -> Reply {
    reply(200, &["content-type: application/json"], &body.to_string())
}

fn responses(request: &Value, block: &Value, id: usize) -> Reply {
    let item = match block {
        Value::String(text) => json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant",
            "content": [{"type": "output_text", "text": text, "annotations": []}]}),
        _ if block["item"].is_object() => block["item"].clone(),
        _ => json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": format!("call_{id}"),
            "name": block["tool"], "arguments": block["input"].to_string(), "status": "completed"}),
    };
    let head = json!({"id": format!("resp_{id}"), "created_at": 1, "model": request["model"]});
    let mut response = head.clone();
    response["output"] = json!([item]);
    response["usage"] = json!({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 400}, "output_tokens": 200, "total_tokens": 1200});
    if request["stream"] != true {
        return whole(response);
    }
    let mut events = vec![
        json!({"type": "response.created", "response": head}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
    ];
    if block.is_string() {
        events[1]["item"]["content"] = json!([]);
        events.push(json!({"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": item["id"], "delta": block}));
    }
    events.push(json!({"type": "response.output_item.done", "output_index": 0, "item": item}));
    events.push(json!({"type": "response.completed", "response": response}));
    stream(&events, "")
}

fn chat(request: &Value, block: &Value, id: usize) -> Reply {
    let usage = json!({"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 400}, "completion_tokens": 200, "total_tokens": 1200});
    let of = |choices: Value, usage: &Value| json!({"id": format!("chatcmpl-{id}"), "created": 1, "model": request["model"], "choices": choices, "usage": usage});
    let call = |name: &Value, arguments: &str| json!({"tool_calls": [{"index": 0, "id": format!("call_{id}"), "type": "function", "function": {"name": name, "arguments": arguments}}]});
    let (arguments, finish) = (block["input"].to_string(), if block.is_string() { "stop" } else { "tool_calls" });
    if request["stream"] != true {
        let message = if block.is_string() { json!({"content": block}) } else { call(&block["tool"], &arguments) };
        return whole(of(json!([{"index": 0, "message": message, "finish_reason": finish}]), &usage));
    }
    let deltas = match block.as_str() {
        Some(text) => Vec::from_iter(text.split_inclusive(' ').map(|word| json!({"content": word}))),
        None => {
            vec![call(&block["tool"], ""), json!({"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]})]
        }
    };
    let mut events = Vec::from_iter(deltas.iter().map(|delta| of(json!([{"index": 0, "delta": delta}]), &Value::Null)));
    events.push(of(json!([{"index": 0, "delta": {}, "finish_reason": finish}]), &Value::Null));
    events.extend((request["stream_options"]["include_usage"] == true).then(|| of(json!([]), &usage)));
    stream(&events, "data: [DONE]\n\n")
}

impl Request {
    /// As [`Request::answer`], in the API of this request's path. `{"item": ...}` is any item of the Responses API.
    pub fn answer_openai(&self, block: impl Into<Value>) -> Reply {
        static IDS: AtomicUsize = AtomicUsize::new(0);
        let answer = if self.path.ends_with("/responses") { responses } else { chat };
        answer(&self.json(), &block.into(), IDS.fetch_add(1, Ordering::Relaxed))
    }
}

impl Mock {
    /// A model that gives these blocks in turn, and then says "Done.". Each costs $0.0092 on gpt-5.5.
    pub fn openai(blocks: impl IntoIterator<Item = Value>) -> Mock {
        let blocks = Mutex::new(Vec::from_iter(blocks).into_iter());
        Mock::start(move |request| request.answer_openai(blocks.lock().unwrap().next().unwrap_or("Done.".into())))
    }

    /// Makes this the upstream of a brig command, with [`REAL_OPENAI_KEY`].
    pub fn openai_upstream_of(&self, mut command: Command) -> Command {
        command.env("OPENAI_BASE_URL", self.url() + "/v1").env("OPENAI_API_KEY", REAL_OPENAI_KEY);
        command
    }
}
