//! Judging a request to the Messages API. The API can fetch pages, call servers and run code for its
//! caller, and each of those would be a way round the allow-list.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::model::dialect::Summary;

/// Keys whose values the API takes as data, whatever is in them.
const OPAQUE: [&str; 9] =
    ["text", "thinking", "data", "signature", "description", "input", "input_schema", "input_examples", "schema"];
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
/// The sources that hold their content, and name nothing to be fetched.
const INLINE_SOURCES: [&str; 3] = ["base64", "text", "content"];

pub fn summarize(body: &[u8]) -> serde_json::Result<Summary> {
    let mut summary = Summary::default();
    let mut deserializer = serde_json::Deserializer::from_slice(body);
    de::Deserializer::deserialize_map(&mut deserializer, Walk { summary: &mut summary, place: Place::Top })?;
    deserializer.end().map(|()| summary)
}

/// The texts of a request's first message.
pub fn opening_texts(body: &[u8]) -> Vec<String> {
    let request: Value = serde_json::from_slice(body).unwrap_or_default();
    match &request["messages"][0]["content"] {
        Value::Array(blocks) => blocks.iter().filter_map(|block| block["text"].as_str().map(str::to_owned)).collect(),
        content => content.as_str().map(str::to_owned).into_iter().collect(),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Top,
    Model,
    Stream,
    MaxTokens,
    Tool,
    ToolType,
    Source,
    SourceType,
    Type,
    Other,
}

/// One pass over the JSON that builds nothing. It sees every key, so repeating one hides nothing.
struct Walk<'a> {
    summary: &'a mut Summary,
    place: Place,
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Walk<'_> {
    fn flag(&mut self, what: impl fmt::Display) {
        self.summary.reaches_out.get_or_insert_with(|| crate::host::text::clip(&what.to_string(), 80).into_owned());
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = entries.next_key()? {
            let place = match (self.place, &*key) {
                (Place::Top, "model") => Place::Model,
                (Place::Top, "stream") => Place::Stream,
                (Place::Top, "max_tokens") => Place::MaxTokens,
                // A message can add a tool, with its `definition`.
                (_, "tools" | "definition") => Place::Tool,
                (Place::Tool, "type") => Place::ToolType,
                (Place::Source, "type") => Place::SourceType,
                (_, "type") => Place::Type,
                (_, "source") => Place::Source,
                _ => Place::Other,
            };
            match (self.place, &*key) {
                (Place::Top, "mcp_servers" | "container") | (Place::Source, "url" | "file_id") => {
                    self.flag(format_args!("`{key}`"))
                }
                (Place::Tool, "input_schema") => self.summary.has_own_tools = true,
                (_, "schema") => self.summary.has_format = true,
                _ => {}
            }
            if OPAQUE.contains(&&*key) {
                entries.next_value::<IgnoredAny>()?;
            } else {
                entries.next_value_seed(Walk { summary: self.summary, place })?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Walk { summary: self.summary, place: self.place })?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(mut self, text: &str) -> Result<(), E> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
        match self.place {
            Place::Model => self.summary.model = crate::host::text::clip(text, 200).into_owned(),
            Place::ToolType | Place::Type if starts(&["web_search_2"]) => self.summary.searches_web = true,
            Place::ToolType if !starts(&HARMLESS_TOOLS) => self.flag(format_args!("the tool `{text}`")),
            Place::Type if starts(&["web_fetch_2", "code_execution_2", "mcp_toolset", "container_upload"]) => {
                self.flag(format_args!("the tool `{text}`"))
            }
            Place::SourceType if !INLINE_SOURCES.contains(&text) => {
                self.flag(format_args!("a source of type `{text}`"))
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.summary.is_stream |= self.place == Place::Stream && value;
        self.summary.denies_stream |= self.place == Place::Stream && !value;
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.summary.denies_stream |= self.place == Place::Stream;
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        if self.place == Place::MaxTokens {
            self.summary.max_output_tokens = number.max(self.summary.max_output_tokens);
        }
        Ok(())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.visit_u64(number as u64)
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
