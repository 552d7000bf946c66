//! A transcript's entry as an item of the page.

use maud::{Markup, html};
use serde_json::Value;

use super::colours::coloured;
use crate::host::json::{items, text};
use crate::host::text::clip;

const TEXT_LIMIT: usize = 20_000;

fn plain(value: &Value) -> String {
    let whole = value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned);
    clip(whole.trim_end(), TEXT_LIMIT).into_owned()
}

fn question(asked: &Value) -> String {
    let labels = items(&asked["options"]).iter().map(|option| text(&option["label"]));
    format!("{} [{}]", text(&asked["question"]), Vec::from_iter(labels).join(" | "))
}

/// A call's subject, or else all its input.
fn subject(call: &Value) -> String {
    let is_input = |(key, _): &(&String, &Value)| !["event", "tool", "id", "subagent_of"].contains(&key.as_str());
    let fields = Vec::from_iter(call.as_object().into_iter().flatten().filter(is_input));
    let line =
        |(key, value): (&String, &Value)| format!("{key}: {}", value.as_str().map_or(value.to_string(), str::to_owned));
    let lines = match fields[..] {
        [(_, input)] if call["tool"] == "AskUserQuestion" && input["questions"].is_array() => {
            items(&input["questions"]).iter().map(question).collect()
        }
        [(_, Value::Object(input))] => Vec::from_iter(input.iter().map(line)),
        [(_, only)] => vec![plain(only)],
        _ => fields.into_iter().map(line).collect(),
    };
    clip(&lines.join("\n"), TEXT_LIMIT).into_owned()
}

/// What a write or an edit took out and put in.
fn file_texts(call: &Value) -> Markup {
    let signed =
        |key: &str, sign: char| String::from_iter(plain(&call[key]).lines().map(|line| format!("{sign}{line}\n")));
    html! {
        @if call["old"].is_string() { del { (signed("old", '-')) } }
        @for key in ["content", "new"] { @if call[key].is_string() { ins { (signed(key, '+')) } } }
    }
}

/// `last_call` is the id of the call just above, to which a result needs no pointer.
pub fn entry(entry: &Value, last_call: Option<u64>) -> Markup {
    let kind = ["user", "assistant", "thinking", "tool", "result", "hook", "oracle", "compaction"];
    let kind = kind.into_iter().find(|kind| entry.get(kind).is_some()).unwrap_or("other");
    let (own, id) = (&entry[kind], entry["id"].as_u64());
    let is_failure = entry["is_error"] == true || kind == "oracle" && own == "error";
    let (label, content) = match kind {
        "user" => (html! { "User" }, html! { p { (plain(own)) } }),
        "assistant" => (html! { "Agent" }, html! { p { (plain(own)) } }),
        "thinking" => (html! { "Thinking" }, html! { p { (plain(own)) } }),
        "compaction" => (html! {}, html! { p { "A summary took the place of the conversation so far." } }),
        "tool" if entry["path"].is_string() && ["content", "new"].iter().any(|key| entry[key].is_string()) => (
            html! { "Call " (id.unwrap_or(0)) },
            html! { pre.diff { strong { (clip(text(own), 200)) } " " (plain(&entry["path"])) (file_texts(entry)) } },
        ),
        "tool" => (
            html! { "Call " (id.unwrap_or(0)) },
            html! { pre { strong { (clip(text(own), 200)) } " " (subject(entry)) } },
        ),
        "result" => (
            html! { (if is_failure { "Failed" } else { "Result" }) @if id != last_call { " " (id.unwrap_or(0)) } },
            html! { pre { @if entry["text"].is_null() { em { "no output" } } @else { (coloured(&plain(&entry["text"]))) } } },
        ),
        "oracle" => (
            html! { "Oracle" },
            html! { div {
                @for (question, answer) in entry["answers"].as_object().into_iter().flatten() {
                    p { (clip(question, TEXT_LIMIT)) " " strong { (plain(answer)) } }
                }
                p {
                    @if let Some(decision) = entry["decision"].as_str() { strong { (decision) } ": " }
                    (clip(text(&entry["reasoning"]), TEXT_LIMIT)) (clip(text(&entry["reason"]), TEXT_LIMIT))
                }
            } },
        ),
        _ => (html! { "Hook" }, html! { pre { (coloured(&subject(entry))) } }),
    };
    html! { li.(kind).failed[is_failure].nested[!entry["subagent_of"].is_null()] { b { (label) } (content) } }
}
