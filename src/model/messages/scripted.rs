//! From a script's replies to the Messages API's, and back.

use hyper::StatusCode;
use serde_json::{Value, json};

use crate::model::dialect::Call;
use crate::model::reply::Usage;
use crate::model::script::Reply;
use crate::net::http::{Response, respond};

/// The content blocks of the API that a reply stands for. `id` makes each tool call's id unique.
pub fn content(reply: &Reply, id: &str) -> Vec<Value> {
    let thinking = reply
        .thinking
        .as_ref()
        .map(|thinking| json!({"type": "thinking", "thinking": thinking, "signature": "scripted"}));
    let text = reply.text.as_ref().map(|text| json!({"type": "text", "text": text}));
    let input = reply.input.clone().unwrap_or_default();
    let call = reply
        .tool
        .as_ref()
        .map(|name| json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input}));
    let more = reply.also.iter().enumerate().flat_map(|(index, part)| content(part, &format!("{id}_{index}")));
    [thinking, text, call].into_iter().flatten().chain(more).collect()
}

pub fn response(content: &[Value], usage: &Usage, model: &str, id: &str, is_stream: bool) -> Response {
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
    let stream: String = events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default()))
        .collect();
    respond(StatusCode::OK, "text/event-stream", stream)
}

/// The call in a content block, whether it was streamed or not.
pub fn call(block: &Value) -> Option<Call> {
    let text = |key: &str| block[key].as_str().map(str::to_owned);
    let streamed = text("partial_json").and_then(|json| serde_json::from_str(&json).ok());
    let input = streamed.unwrap_or_else(|| block["input"].clone());
    (block["type"] == "tool_use").then_some(Call { id: text("id")?, tool: text("name")?, input })
}

/// The reply that gives these content blocks of the API again.
pub fn recorded(content: &[Value], usage: Usage) -> Reply {
    let mut parts = vec![Reply::default()];
    for block in content {
        let text = |key: &str| block[key].as_str().map(str::to_owned);
        // A part holds at most one of each, in this order.
        let Some(rank) = ["thinking", "text", "tool_use"].iter().position(|kind| block["type"] == *kind) else {
            continue;
        };
        if parts
            .last()
            .is_some_and(|last| [&last.thinking, &last.text, &last.tool][rank..].iter().any(|slot| slot.is_some()))
        {
            parts.push(Reply::default());
        }
        let Some(part) = parts.last_mut() else { continue };
        match rank {
            0 => part.thinking = text("thinking").filter(|thinking| !thinking.is_empty()),
            1 => part.text = text("text"),
            _ => (part.tool, part.input) = (text("name"), call(block).and_then(|call| call.input.as_object().cloned())),
        }
    }
    parts.retain(Reply::is_valid);
    let mut parts = parts.into_iter();
    let first = parts.next().unwrap_or(Reply { text: Some(String::new()), ..Reply::default() });
    Reply { also: parts.collect(), usage: Some(usage), ..first }
}
