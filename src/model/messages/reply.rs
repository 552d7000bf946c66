//! The usage and content in a reply of the Messages API.

use serde_json::Value;

use crate::host::json::{items, text};
use crate::model::content::Block;
use crate::model::reply::{Reading, Usage};

pub fn read_message(message: &Value, reading: &mut Reading) {
    reading.model = message["model"].as_str().map(str::to_owned);
    read_usage(&message["usage"], reading);
    read_stop(message, reading);
    reading.content = items(&message["content"]).iter().map(block).collect();
}

fn read_stop(message: &Value, reading: &mut Reading) {
    let reason = message["stop_reason"].as_str().filter(|reason| !matches!(*reason, "end_turn" | "tool_use"));
    reading.stopped_early = reason.map(str::to_owned);
}

fn block(block: &Value) -> Block {
    let field = |key: &str| text(&block[key]).to_owned();
    match text(&block["type"]) {
        "thinking" => Block::Thinking(field("thinking")),
        "text" => Block::Text(field("text")),
        "tool_use" => {
            // In a stream it starts empty, and follows as text.
            let input = Some(&block["input"]).filter(|input| input.as_object().is_some_and(|keys| !keys.is_empty()));
            Block::Call { id: field("id"), tool: field("name"), input: input.map(Value::to_string).unwrap_or_default() }
        }
        _ => Block::Other,
    }
}

pub fn read_event(event: &Value, reading: &mut Reading) {
    match text(&event["type"]) {
        "message_start" => read_message(&event["message"], reading),
        "message_delta" => {
            read_usage(&event["usage"], reading);
            read_stop(&event["delta"], reading);
        }
        "message_stop" => reading.is_whole = true,
        "content_block_start" => reading.content.push(block(&event["content_block"])),
        "content_block_delta" => read_delta(event, reading),
        _ => {}
    }
}

fn read_delta(event: &Value, reading: &mut Reading) {
    for key in ["text", "thinking", "partial_json"] {
        let Some(more) = event["delta"][key].as_str() else { continue };
        reading.content_bytes += more.len();
        let block = event["index"].as_u64().and_then(|index| reading.content.get_mut(index as usize));
        block.into_iter().for_each(|block| block.extend(more));
    }
}

fn read_usage(usage: &Value, reading: &mut Reading) {
    update_usage(&mut reading.usage, usage);
    let part = |iteration: &Value| {
        let mut own = Usage::default();
        update_usage(&mut own, iteration);
        Some((iteration["model"].as_str()?.to_owned(), own))
    };
    if let Some(iterations) = usage["iterations"].as_array() {
        reading.parts = iterations.iter().filter_map(part).collect();
    }
}

/// Every count in a reply is a running total.
fn update_usage(total: &mut Usage, usage: &Value) {
    let counts = [
        (&mut total.input_tokens, "/input_tokens"),
        (&mut total.output_tokens, "/output_tokens"),
        (&mut total.cache_creation_input_tokens, "/cache_creation_input_tokens"),
        (&mut total.cache_read_input_tokens, "/cache_read_input_tokens"),
        (&mut total.cache_creation_1h_tokens, "/cache_creation/ephemeral_1h_input_tokens"),
        (&mut total.web_searches, "/server_tool_use/web_search_requests"),
    ];
    for (count, pointer) in counts {
        let told = |usage: &Value| usage.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        // Work such as compaction on the server may be counted among the iterations alone.
        let iterations = usage["iterations"].as_array().into_iter().flatten().map(told);
        *count = told(usage).max(iterations.fold(0, u64::saturating_add)).max(*count);
    }
    total.us_only |= usage["inference_geo"] == "us";
    total.fast |= usage["speed"] == "fast";
}
