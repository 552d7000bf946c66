//! Judging a request to either API. The server can fetch pages, call other servers and run code for its caller, and a
//! gateway may take an address from the body. Each of those would be a way round the allow-list.

use std::borrow::Cow;

use hyper::header::HeaderMap;
use serde_json::Value;

use crate::model::dialect::Summary;
use crate::model::scan::{Found, ends, scan};

/// Keys whose values the APIs take as data, whatever is in them.
const OPAQUE: [&str; 7] =
    ["arguments", "parameters", "output_schema", "schema", "annotations", "action", "encrypted_content"];
/// The keys at the top of a request that may hold more than a number or `false`. Those from `top_k` on are local servers'.
const KNOWN_KEYS: &str = "model input messages instructions tools tool_choice functions function_call \
    parallel_tool_calls stream stream_options store include reasoning reasoning_effort text verbosity response_format \
    stop logprobs logit_bias modalities prediction truncation context_management previous_response_id service_tier \
    prompt_cache_key prompt_cache_retention prompt_cache_options safety_identifier user metadata client_metadata \
    web_search_options top_k thinking enable_thinking chat_template_kwargs reasoning_format cache_prompt grammar usage";
/// The tools that the caller runs, or that only group or search the caller's own.
const HARMLESS_TOOLS: [&str; 9] = [
    "function",
    "custom",
    "namespace",
    "tool_search",
    "local_shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
    "allowed_tools",
];
/// A model with one of these in its name searches the web by itself.
const SEARCHING_MODELS: [&str; 3] = ["search", ":online", "sonar"];
/// What the model may write where a request sets no limit.
const LONGEST_REPLY: u64 = 128_000;

pub fn summarize(headers: &HeaderMap, body: &[u8]) -> serde_json::Result<Summary> {
    let (mut summary, mut choices) = (Summary { thinks_unseen: true, ..Summary::default() }, 1);
    scan(body, &OPAQUE, |path, found| match (path, found) {
        ([key], Found::Number(count)) if key == "n" => choices = count.max(choices),
        _ => see(&mut summary, path, found),
    })?;
    let limit = Some(summary.max_output_tokens).filter(|limit| *limit > 0).unwrap_or(LONGEST_REPLY);
    summary.max_output_tokens = limit.saturating_mul(choices);
    summary.searches_web |= SEARCHING_MODELS.iter().any(|word| summary.model.contains(word));
    read_headers(headers, &mut summary);
    Ok(summary)
}

fn see(summary: &mut Summary, path: &[Cow<'_, str>], found: Found<'_>) {
    let (parent, key) = ends(path);
    summary.see_unknown(KNOWN_KEYS, path, found);
    match (parent, key, found) {
        (None, "web_search_options", Found::Key) => summary.searches_web = true,
        (None, ..) => summary.see_top(key, found),
        (_, "schema", Found::Key) => summary.has_format = true,
        (Some("functions"), "name", _) => summary.has_own_tools = true,
        (Some("tools" | "tool_choice"), "type", Found::Text(kind)) => match kind {
            _ if kind.starts_with("web_search") => summary.searches_web = true,
            _ if HARMLESS_TOOLS.contains(&kind) => summary.has_own_tools = true,
            _ => summary.flag(format_args!("the tool `{kind}`")),
        },
        (_, _, Found::Text(text)) if names_elsewhere(key, text) => summary.flag(format_args!("`{key}`")),
        _ => {}
    }
}

/// Whether this text, under this key, is something for the server to fetch and not the content itself.
fn names_elsewhere(key: &str, text: &str) -> bool {
    let is_inline = text.starts_with("data:");
    match key {
        "file_id" => true,
        // Base64 has no colon, and a gateway would fetch a URL.
        "file_data" | "data" => !is_inline && text.contains(':'),
        _ => (key == "url" || key.ends_with("_url")) && !is_inline,
    }
}

/// The APIs have no field for whose request it is, so the agents' own headers must tell.
fn read_headers(headers: &HeaderMap, summary: &mut Summary) {
    let header = |name: &str| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
    let thread = header("thread-id").or_else(|| header("x-session-affinity"));
    let has_parent = ["x-openai-subagent", "x-parent-session-id"].iter().any(|name| headers.contains_key(*name));
    let turn = header("x-codex-turn-metadata").and_then(|json| serde_json::from_str::<Value>(&json).ok());
    summary.is_aside = turn.is_some_and(|turn| turn["thread_source"] == "thread_title");
    if has_parent { summary.subagent = thread } else { summary.conversation = thread }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &str) -> Summary {
        summarize(&HeaderMap::new(), body.as_bytes()).unwrap()
    }

    #[test]
    fn every_way_to_make_the_server_fetch_is_seen() {
        for body in [
            r#"{"tools":[{"type":"mcp","server_label":"x"}]}"#,
            r#"{"tools":[{"type":"code_interpreter"}],"tools":[]}"#,
            r#"{"tools":[{"type":"shell"}]}"#,
            r#"{"tools":[{"type":"namespace","tools":[{"type":"not_invented_yet"}]}]}"#,
            r#"{"input":[{"type":"additional_tools","tools":[{"type":"image_generation"}]}]}"#,
            r#"{"tool_choice":{"type":"file_search"}}"#,
            r#"{"input":[{"content":[{"type":"input_image","image_url":"https://example.com"}]}]}"#,
            r#"{"input":[{"type":"function_call_output","output":[{"file_url":"https://example.com"}]}]}"#,
            r#"{"input":[{"content":[{"file_id":"file-1"}]}]}"#,
            r#"{"messages":[{"content":[{"image_url":{"\u0075rl":"https://example.com"}}]}]}"#,
            r#"{"messages":[{"content":[{"file":{"file_data":"https://example.com"}}]}]}"#,
            r#"{"model":"cheap","model":"dear"}"#,
        ] {
            assert!(read(body).reaches_out.is_some(), "{body}");
        }
        for body in [
            r#"{"prompt":{"id":"stored"}}"#,
            r#"{"background":true}"#,
            r#"{"api_base":"https://example.com"}"#,
            r#"{"plugins":[{"id":"web"}]}"#,
        ] {
            assert!(read(body).unknown_key.is_some(), "{body}");
        }
        for body in [r#"{"tools":[{"type":"web_search"}]}"#, r#"{"web_search_options":{}}"#, r#"{"model":"m:online"}"#]
        {
            assert!(read(body).searches_web, "{body}");
        }
    }

    #[test]
    fn the_same_words_as_data_are_no_fetch() {
        let summary = read(
            r#"{"model":"m","stream":true,"background":false,"min_p":0.1,"prompt":null,
            "tools":[{"type":"function","function":{"name":"t","parameters":{"properties":{"url":{"type":"string"}}}}}],
            "messages":[{"content":"https://example.com"},{"tool_calls":[{"function":{"arguments":"{\"url\":\"x\"}"}}]},
            {"content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AA"}}]}]}"#,
        );
        assert_eq!(summary.unknown_key, None);
        assert!(summary.reaches_out.is_none() && summary.is_stream && summary.has_own_tools && !summary.searches_web);
    }

    #[test]
    fn a_request_could_cost_its_limit_for_each_choice() {
        assert_eq!(read(r#"{"n":3,"max_completion_tokens":10}"#).max_output_tokens, 30);
        assert_eq!(read("{}").max_output_tokens, LONGEST_REPLY);
    }
}
