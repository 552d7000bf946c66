//! Requests to a model, and its replies.

use brig::model::messages::{Messages, request};
use brig::model::reader::Reader;
use brig::model::{Dialect, openai};
use serde_json::Value;

/// What a plain reading of the JSON finds, the broker's single pass finds too.
pub fn api_request(data: &[u8]) {
    let (Ok(summary), Ok(body)) = (request::summarize(data), serde_json::from_slice::<Value>(data)) else { return };
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let has_tool = |kind: &str| {
        items(&body["tools"]).iter().any(|tool| tool["type"].as_str().is_some_and(|name| name.starts_with(kind)))
    };
    let mut blocks = items(&body["messages"]).into_iter().flat_map(|message| items(&message["content"]));
    let fetches = body.get("mcp_servers").is_some()
        || has_tool("web_fetch")
        || has_tool("code_execution")
        || blocks.any(|block| block["source"]["type"] == "url");
    assert!(body.is_object());
    assert!(!fetches || summary.reaches_out.is_some());
    assert!(!has_tool("web_search") || summary.searches_web || summary.reaches_out.is_some());
}

/// The same of OpenAI's APIs. Asking for the usage changes nothing else.
pub fn openai_request(data: &[u8]) {
    let _ = (openai::Chat.news(data), openai::Chat.opening_texts(data));
    let summary = openai::request::summarize(&Default::default(), data);
    let (Ok(summary), Ok(body)) = (summary, serde_json::from_slice::<Value>(data)) else { return };
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let entries = [items(&body["input"]), items(&body["messages"])].concat();
    let mut tools = entries.iter().chain([&body]).flat_map(|holder| items(&holder["tools"]));
    let is_remote = |url: &Value| url.as_str().is_some_and(|url| !url.starts_with("data:"));
    let mut parts = entries.iter().flat_map(|entry| items(&entry["content"]));
    let fetches = tools.any(|tool| tool["type"] == "mcp" || tool["type"] == "web_search")
        || parts.any(|part| is_remote(&part["image_url"]) || is_remote(&part["image_url"]["url"]));
    assert!(!fetches || summary.reaches_out.is_some() || summary.searches_web);
    if let Some(changed) = openai::Chat.asking_for_usage(data) {
        let changed: Value = serde_json::from_slice(&changed).unwrap();
        assert_eq!(changed["stream_options"]["include_usage"], true);
        let mut expected = body.clone();
        expected["stream_options"] = changed["stream_options"].clone();
        assert_eq!(changed, expected);
    }
}

/// A reply reads the same wherever its chunks end.
pub fn event_stream(data: &[u8]) {
    let dialects: [&'static dyn Dialect; 3] = [&Messages, &openai::Responses, &openai::Chat];
    for (dialect, is_stream) in dialects.into_iter().flat_map(|dialect| [(dialect, true), (dialect, false)]) {
        let read = |size: usize| {
            let mut reader = Reader::new(dialect, is_stream);
            data.chunks(size).map(Some).chain([None]).for_each(|chunk| reader.feed(chunk));
            (reader.reading.charge(&Default::default(), 300, Default::default()), reader.reading)
        };
        assert_eq!(read(data.len() % 7 + 1), read(usize::MAX));
    }
}
