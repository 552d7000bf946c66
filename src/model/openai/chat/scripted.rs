//! A script's reply as the Chat Completions API would send it.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::USAGE;
use crate::model::content::{Block, calls, words};
use crate::model::dialect::{Call, Summary};
use crate::model::reply::Usage;
use crate::net::http::{Response, respond};

fn message(content: &[Block]) -> Value {
    let thoughts = content.iter().filter(|block| matches!(block, Block::Thinking(_))).map(Block::text);
    let call = |(index, Call { id, tool, input })| json!({"index": index, "id": id, "type": "function", "function": {"name": tool, "arguments": input.to_string()}});
    let (thoughts, calls) =
        (String::from_iter(thoughts), Vec::from_iter(calls(content).into_iter().enumerate().map(call)));
    let mut message = json!({"role": "assistant", "content": words(content)});
    if !thoughts.is_empty() {
        message["reasoning_content"] = thoughts.into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

pub fn response(request: &Summary, content: &[Block], usage: &Usage, id: &str) -> Response {
    let message = message(content);
    let finish = if message["tool_calls"].is_array() { "tool_calls" } else { "stop" };
    let reply = |object: &str, choice: Value, usage: Value| {
        json!({
            "id": format!("chatcmpl-{id}"), "object": object, "created": jiff::Timestamp::now().as_second(),
            "model": request.model, "choices": [choice], "usage": usage,
        })
    };
    if !request.is_stream {
        let choice = json!({"index": 0, "message": message, "finish_reason": finish});
        return respond(
            StatusCode::OK,
            "application/json",
            reply("chat.completion", choice, USAGE.write(usage)).to_string(),
        );
    }
    let first =
        reply("chat.completion.chunk", json!({"index": 0, "delta": message, "finish_reason": null}), Value::Null);
    let last =
        reply("chat.completion.chunk", json!({"index": 0, "delta": {}, "finish_reason": finish}), USAGE.write(usage));
    respond(StatusCode::OK, "text/event-stream", format!("data: {first}\n\ndata: {last}\n\ndata: [DONE]\n\n"))
}
