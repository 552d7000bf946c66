//! The usage and content in a reply of the Responses API.

use serde_json::{Value, json};

use super::USAGE;
use crate::host::json::{items, text};
use crate::model::content::{Block, FREEFORM};
use crate::model::reply::Reading;

pub fn read_event(event: &Value, reading: &mut Reading) {
    match text(&event["type"]) {
        "response.output_item.done" => read_item(&event["item"], reading),
        "response.completed" | "response.incomplete" | "response.failed" => read_response(&event["response"], reading),
        kind if kind.ends_with(".delta") => reading.content_bytes += text(&event["delta"]).len(),
        _ => drop(USAGE.read(&event["response"], reading)),
    }
}

pub fn read_response(response: &Value, reading: &mut Reading) {
    // A stream has told of each item already, and need not repeat them.
    if reading.content.is_empty() {
        items(&response["output"]).iter().for_each(|item| read_item(item, reading));
    }
    let reasons = [&response["incomplete_details"]["reason"], &response["error"]["message"]];
    reading.stopped_early =
        reading.stopped_early.take().or(reasons.into_iter().find_map(Value::as_str).map(Into::into));
    reading.is_whole = USAGE.read(response, reading);
}

fn read_item(item: &Value, reading: &mut Reading) {
    let joined = |key: &str| items(&item[key]).iter().map(|part| text(&part["text"])).collect::<String>();
    let call = |input: String| {
        let namespace = item["namespace"].as_str().map(|namespace| format!("{namespace}.")).unwrap_or_default();
        Block::Call { id: text(&item["call_id"]).into(), tool: namespace + text(&item["name"]), input }
    };
    if items(&item["content"]).iter().any(|part| part["type"] == "refusal") {
        reading.stopped_early = Some("refusal".into());
    }
    reading.usage.web_searches += u64::from(item["type"] == "web_search_call");
    reading.content.push(match text(&item["type"]) {
        "reasoning" => Block::Thinking(joined("summary") + &joined("content")),
        "message" => Block::Text(joined("content")),
        "function_call" => call(text(&item["arguments"]).into()),
        "custom_tool_call" => call(json!({FREEFORM: item["input"]}).to_string()),
        _ => Block::Other,
    });
}
