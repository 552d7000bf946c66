//! A script's reply as the Messages API would send it.

use hyper::StatusCode;
use serde_json::{Value, json};

use crate::model::content::Block;
use crate::model::reader::named_events;
use crate::model::reply::Usage;
use crate::net::http::{Response, respond};

fn block(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Thinking(thinking) => json!({"type": "thinking", "thinking": thinking, "signature": "scripted"}),
        Block::Text(text) => json!({"type": "text", "text": text}),
        Block::Call { id, tool, input } => {
            json!({"type": "tool_use", "id": id, "name": tool, "input": serde_json::from_str::<Value>(input).ok()})
        }
        Block::Other => return None,
    })
}

pub fn response(content: &[Block], usage: &Usage, model: &str, id: &str, is_stream: bool) -> Response {
    let content = &Vec::from_iter(content.iter().filter_map(block));
    let stop_reason = if content.iter().any(|block| block["type"] == "tool_use") { "tool_use" } else { "end_turn" };
    let message = |content: &[Value], stop_reason: Option<&str>| json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": model, "content": content, "stop_reason": stop_reason, "stop_sequence": null, "usage": usage});
    if !is_stream {
        return respond(StatusCode::OK, "application/json", message(content, Some(stop_reason)).to_string());
    }
    let mut events = vec![json!({"type": "message_start", "message": message(&[], None)})];
    for (index, block) in content.iter().enumerate() {
        let mut start = block.clone();
        let delta = match block["type"].as_str() {
            Some("text") => json!({"type": "text_delta", "text": std::mem::replace(&mut start["text"], "".into())}),
            Some("thinking") => {
                json!({"type": "thinking_delta", "thinking": std::mem::replace(&mut start["thinking"], "".into())})
            }
            _ => {
                json!({"type": "input_json_delta", "partial_json": std::mem::replace(&mut start["input"], json!({})).to_string()})
            }
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason, "stop_sequence": null}, "usage": usage}),
    );
    events.push(json!({"type": "message_stop"}));
    respond(StatusCode::OK, "text/event-stream", named_events(&events))
}
