//! A script's reply as the Responses API would send it.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::USAGE;
use crate::model::content::{Block, FREEFORM};
use crate::model::dialect::Summary;
use crate::model::reader::named_events;
use crate::model::reply::Usage;
use crate::net::http::{Response, respond};

fn item(block: &Block, id: &str) -> Option<Value> {
    Some(match block {
        Block::Thinking(text) => {
            json!({"type": "reasoning", "id": format!("rs_{id}"), "summary": [{"type": "summary_text", "text": text}]})
        }
        Block::Text(text) => json!({
            "type": "message", "id": format!("msg_{id}"), "role": "assistant", "status": "completed",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }),
        Block::Call { id: call, tool, input } => {
            let parsed: Value = serde_json::from_str(input).ok()?;
            let mut item = match parsed[FREEFORM].as_str() {
                Some(text) => json!({"type": "custom_tool_call", "id": format!("ctc_{id}"), "input": text}),
                None => json!({"type": "function_call", "id": format!("fc_{id}"), "arguments": input}),
            };
            (item["call_id"], item["name"], item["status"]) = (json!(call), json!(tool), json!("completed"));
            if let Some((namespace, name)) = tool.rsplit_once('.') {
                (item["namespace"], item["name"]) = (json!(namespace), json!(name));
            }
            item
        }
        Block::Other => return None,
    })
}

/// The events that announce an item, fill it and end it.
fn item_events(index: usize, item: &Value) -> Vec<Value> {
    let mut empty = item.clone();
    let mut take = |key: &str, nothing: Value| std::mem::replace(&mut empty[key], nothing);
    let pieces = match item["type"].as_str() {
        Some("reasoning") => vec![
            json!({"type": "response.reasoning_summary_part.added", "summary_index": 0, "part": {"type": "summary_text", "text": ""}}),
            json!({"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": take("summary", json!([]))[0]["text"]}),
        ],
        Some("message") => vec![
            json!({"type": "response.content_part.added", "content_index": 0, "part": {"type": "output_text", "text": "", "annotations": []}}),
            json!({"type": "response.output_text.delta", "content_index": 0, "logprobs": [], "delta": take("content", json!([]))[0]["text"]}),
        ],
        Some("function_call") => {
            vec![json!({"type": "response.function_call_arguments.delta", "delta": take("arguments", json!(""))})]
        }
        _ => vec![json!({"type": "response.custom_tool_call_input.delta", "delta": take("input", json!(""))})],
    };
    let mut events = vec![json!({"type": "response.output_item.added", "item": empty})];
    events.extend(pieces);
    events.push(json!({"type": "response.output_item.done", "item": item}));
    for event in &mut events {
        (event["output_index"], event["item_id"]) = (json!(index), item["id"].clone());
    }
    events
}

pub fn response(request: &Summary, content: &[Block], usage: &Usage, id: &str) -> Response {
    let output = content.iter().enumerate().filter_map(|(index, block)| item(block, &format!("{id}_{index}")));
    let output = Vec::from_iter(output);
    let response = |status: &str, output: &[Value], usage: Value| {
        json!({
            "id": format!("resp_{id}"), "object": "response", "created_at": jiff::Timestamp::now().as_second(),
            "model": request.model, "status": status, "output": output, "usage": usage,
        })
    };
    let whole = response("completed", &output, USAGE.write(usage));
    if !request.is_stream {
        return respond(StatusCode::OK, "application/json", whole.to_string());
    }
    let mut events = vec![json!({"type": "response.created", "response": response("in_progress", &[], Value::Null)})];
    events.extend(output.iter().enumerate().flat_map(|(index, item)| item_events(index, item)));
    events.push(json!({"type": "response.completed", "response": whole}));
    events.iter_mut().enumerate().for_each(|(number, event)| event["sequence_number"] = json!(number));
    respond(StatusCode::OK, "text/event-stream", named_events(&events))
}
