//! The two ends of a conversation in a request to either API.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::host::json::text;
use crate::model::dialect::{CallResult, News};
use crate::model::messages::result_text;

/// The APIs have no field for this purpose, so Codex's words must tell.
const COMPACTION: &str = "You are performing a CONTEXT CHECKPOINT COMPACTION";

#[derive(Default, Deserialize)]
struct Request<'a> {
    #[serde(borrow, alias = "messages")]
    input: Vec<&'a RawValue>,
}

fn entries(body: &[u8]) -> impl DoubleEndedIterator<Item = Value> {
    let request: Request = serde_json::from_slice(body).unwrap_or_default();
    request.input.into_iter().filter_map(|raw| serde_json::from_str(raw.get()).ok())
}

fn is_models(entry: &Value) -> bool {
    let kind = text(&entry["type"]);
    entry["role"] == "assistant" || kind.ends_with("_call") || matches!(kind, "reasoning" | "item_reference")
}

/// What the user said before the model first spoke.
pub fn opening_texts(body: &[u8]) -> Vec<String> {
    let opening = entries(body).take_while(|entry| !is_models(entry));
    opening.filter(|entry| entry["role"] == "user").map(|entry| result_text(&entry["content"])).collect()
}

/// All that follows the model's last words.
pub fn read(body: &[u8]) -> News {
    let fresh = Vec::from_iter(entries(body).rev().take_while(|entry| !is_models(entry)));
    let (mut results, mut texts) = (Vec::new(), Vec::new());
    for entry in fresh.iter().rev() {
        let said = result_text(entry.get("output").unwrap_or(&entry["content"]));
        match entry["call_id"].as_str().or(entry["tool_call_id"].as_str()) {
            Some(call) => results.push(CallResult { call: call.into(), is_error: None, text: said }),
            None => texts.push(said),
        }
    }
    let is_compaction = texts.iter().any(|said| said.starts_with(COMPACTION));
    News { results, text: texts.join("\n"), is_wake_up: false, is_compaction }
}
