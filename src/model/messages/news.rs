//! The end of a conversation in a request to the Messages API: all that follows the model's last reply.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::host::json::{items, text};
use crate::model::dialect::{CallResult, News};

/// The API has no field for these purposes, so its client's words must tell.
const NOTICE: &str = "<task-notification>";
const COMPACTION: [&str; 2] = ["CRITICAL: Respond with TEXT ONLY", "Your task is to create a detailed summary"];
const REMINDER: &str = "<system-reminder>";

#[derive(Default, serde::Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
}

/// A tool's result as text. Other parts appear by their type, as `[image]`.
pub fn result_text(content: &Value) -> String {
    let part = |part: &Value| part["text"].as_str().map_or_else(|| format!("[{}]", text(&part["type"])), str::to_owned);
    content.as_str().map_or_else(|| items(content).iter().map(part).collect::<Vec<_>>().join("\n"), str::to_owned)
}

pub fn read(body: &[u8]) -> News {
    let request: Request = serde_json::from_slice(body).unwrap_or_default();
    let (mut fresh, mut last_reply) = (Vec::new(), Value::Null);
    for message in request.messages.iter().rev().filter_map(|raw| serde_json::from_str::<Value>(raw.get()).ok()) {
        if message["role"] == "assistant" {
            last_reply = message;
            break;
        }
        fresh.push(message);
    }
    let (mut results, mut texts) = (Vec::new(), Vec::new());
    for content in fresh.iter().rev().map(|message| &message["content"]) {
        texts.extend(content.as_str().into_iter().chain(items(content).iter().filter_map(|it| it["text"].as_str())));
        results.extend(items(content).iter().filter(|block| block["type"] == "tool_result"));
    }
    // Calls that run side by side return in any order.
    let calls = items(&last_reply["content"]);
    results.sort_by_cached_key(|result| calls.iter().position(|call| call["id"] == result["tool_use_id"]));
    let is_notice = |said: &&str| said.starts_with(NOTICE) || said.starts_with(REMINDER) && said.contains(NOTICE);
    let is_automatic = |said: &&str| is_notice(said) || said.starts_with(REMINDER);
    let mut news = News {
        is_wake_up: results.is_empty() && texts.iter().any(is_notice) && texts.iter().all(is_automatic),
        is_compaction: texts.iter().any(|said| COMPACTION.iter().any(|start| said.starts_with(start))),
        text: texts.join("\n"),
        results: Vec::new(),
    };
    for block in results {
        let whole = result_text(&block["content"]);
        let (own, reminders) = whole.split_once(&format!("\n{REMINDER}")).unwrap_or((&whole, ""));
        news.text += reminders;
        let (call, is_error) = (text(&block["tool_use_id"]).into(), Some(block["is_error"] == true));
        news.results.push(CallResult { call, is_error, text: own.trim_end().into() });
    }
    news
}
