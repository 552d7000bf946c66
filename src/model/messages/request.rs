//! Judging a request to the Messages API. The API can fetch pages, call servers and run code for its
//! caller, and each of those would be a way round the allow-list.

use serde_json::Value;

use crate::model::dialect::Summary;
use crate::model::scan::{Found, ends, scan};

/// Keys whose values the API takes as data, whatever is in them.
const OPAQUE: [&str; 9] =
    ["text", "thinking", "data", "signature", "description", "input", "input_schema", "input_examples", "schema"];
/// The keys at the top of a request that may hold more than a number or `false`. The last two are the clouds'.
const KNOWN_KEYS: &str = "model messages system tools tool_choice stream stop_sequences thinking metadata service_tier \
    speed inference_geo output_config output_format cache_control context_management compaction diagnostics \
    billing_policy fallbacks fallback_credit_token resumption thread safeguards anthropic_version anthropic_beta";
/// The typed tools that the caller runs, or that only search the caller's own tools.
const HARMLESS_TOOLS: [&str; 9] = [
    "custom",
    "bash_2",
    "text_editor_2",
    "computer_2",
    "computer_toolset_2",
    "browser_toolset_2",
    "wait_2",
    "memory_2",
    "tool_search_tool_",
];
/// These are refused outside a list of tools too.
const FETCHING_TYPES: [&str; 4] = ["web_fetch_2", "code_execution_2", "mcp_toolset", "container_upload"];
/// The sources that hold their content, and name nothing to be fetched.
const INLINE_SOURCES: [&str; 3] = ["base64", "text", "content"];

pub fn summarize(body: &[u8]) -> serde_json::Result<Summary> {
    let mut summary = Summary::default();
    scan(body, &OPAQUE, |path, found| {
        summary.see_unknown(KNOWN_KEYS, path, found);
        see(&mut summary, ends(path), found)
    })?;
    Ok(summary)
}

fn see(summary: &mut Summary, (parent, key): (Option<&str>, &str), found: Found<'_>) {
    // A message can add a tool, with its `definition`.
    let is_in_tool = matches!(parent, Some("tools" | "definition"));
    match (parent, key, found) {
        (None, "web_search_options", Found::Key) => summary.searches_web = true,
        (None, "mcp_servers" | "container", Found::Key) | (Some("source"), "url" | "file_id", Found::Key) => {
            summary.flag(format_args!("`{key}`"))
        }
        // A gateway may take OpenAI's blocks, and settings of its own for a model to fall back to.
        (_, _, Found::Key) if key.ends_with("_url") || key.starts_with("api_") => summary.flag(format_args!("`{key}`")),
        (_, "input_schema", Found::Key) if is_in_tool => summary.has_own_tools = true,
        (_, "schema", Found::Key) => summary.has_format = true,
        (Some("source"), "type", Found::Text(kind)) if !INLINE_SOURCES.contains(&kind) => {
            summary.flag(format_args!("a source of type `{kind}`"))
        }
        (_, "type", Found::Text(kind)) => {
            let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| kind.starts_with(prefix));
            if starts(&["web_search_2"]) {
                summary.searches_web = true;
            } else if starts(&FETCHING_TYPES) || is_in_tool && !starts(&HARMLESS_TOOLS) {
                summary.flag(format_args!("the tool `{kind}`"));
            }
        }
        (None, ..) => summary.see_top(key, found),
        _ => {}
    }
}

/// The texts of a request's first message.
pub fn opening_texts(body: &[u8]) -> Vec<String> {
    let request: Value = serde_json::from_slice(body).unwrap_or_default();
    match &request["messages"][0]["content"] {
        Value::Array(blocks) => blocks.iter().filter_map(|block| block["text"].as_str().map(str::to_owned)).collect(),
        content => content.as_str().map(str::to_owned).into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reaches_out(body: &str) -> bool {
        summarize(body.as_bytes()).unwrap().reaches_out.is_some()
    }

    #[test]
    fn every_way_to_make_the_api_fetch_is_seen() {
        for body in [
            r#"{"tools":[{"type":"web_fetch_20250910","name":"f"}]}"#,
            r#"{"tools":[{"type":"not_invented_yet"}]}"#,
            r#"{"tools":[{"type":"code_execution_20250825"}],"tools":[]}"#,
            r#"{"mcp_s\u0065rvers":[{"url":"https://example.com"}]}"#,
            r#"{"container":"c"}"#,
            r#"{"fallbacks":[{"model":"m","api_base":"https://example.com"}]}"#,
            r#"{"messages":[{"content":[{"type":"image_url","image_url":{"url":"https://example.com"}}]}]}"#,
            r#"{"messages":[{"content":[{"type":"tool_addition","tool":{"definition":{"type":"not_invented_yet"}}}]}]}"#,
            r#"{"messages":[{"content":[{"type":"image","source":{"type":"url","url":"https://example.com"}}]}]}"#,
            r#"{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"type":"base64","type":"file"}}]}]}]}"#,
            r#"{"system":[{"source":{"type":"content","content":[{"source":{"url":"https://example.com"}}]}}]}"#,
        ] {
            assert!(reaches_out(body), "{body}");
        }
    }

    #[test]
    fn the_same_words_as_data_are_no_fetch() {
        let body = r#"{"model":"m","stream":true,"tools":[{"name":"t","input_schema":{"properties":{"source":{"type":"string"}}}}],
            "messages":[{"role":"system","content":"mcp_servers"},{"content":[{"type":"tool_use","input":{"source":{"type":"url"}}},
            {"type":"image","source":{"type":"base64","data":"AA"}}]}]}"#;
        let summary = summarize(body.as_bytes()).unwrap();
        assert!(summary.reaches_out.is_none() && summary.is_stream && summary.has_own_tools && !summary.searches_web);
        assert_eq!(summary.model, "m");
    }

    #[test]
    fn tools_that_the_caller_runs_pass() {
        for tool in ["wait_20261101", "computer_toolset_20260801", "browser_toolset_20260801"] {
            assert!(!reaches_out(&format!(r#"{{"tools":[{{"type":"{tool}"}}]}}"#)), "{tool}");
        }
    }

    #[test]
    fn what_is_not_one_shallow_object_is_an_error() {
        for body in ["[]", "{} {}", "", &format!("{{\"a\":{}", "[".repeat(100_000))] {
            assert!(summarize(body.as_bytes()).is_err());
        }
    }
}
