//! The Chat Completions API.

mod reply;
mod scripted;

use hyper::Uri;
use hyper::http::request::Parts;
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::{UsageKeys, news, prices, request};
use crate::host::json::items;
use crate::model::content::Block;
use crate::model::dialect::{Dialect, News, Route, Summary};
use crate::model::oracle::{ANSWER_TOKENS, OracleRequest, Question};
use crate::model::reply::{Reading, Usage};
use crate::net::http::Response;

const PATH: &str = "/v1/chat/completions";
const USAGE: UsageKeys = UsageKeys("prompt_tokens", "completion_tokens");

#[derive(Debug)]
pub struct Chat;

impl Dialect for Chat {
    fn route(&self, method: &str, path: &str) -> Option<Route> {
        match (method, path) {
            ("POST", PATH) => Some(Route::Generate),
            ("GET", "/v1/models") => Some(Route::Read),
            _ => None,
        }
    }

    fn summarize(&self, head: &Parts, body: &[u8]) -> serde_json::Result<Summary> {
        request::summarize(&head.headers, body)
    }

    fn opening_texts(&self, body: &[u8]) -> Vec<String> {
        news::opening_texts(body)
    }

    fn news(&self, body: &[u8]) -> News {
        news::read(body)
    }

    fn passes_header(&self, name: &str) -> bool {
        super::passes_header(name)
    }

    fn upstream_path(&self, uri: &Uri) -> String {
        super::upstream_path(uri)
    }

    fn asking_for_usage(&self, body: &[u8]) -> Option<Vec<u8>> {
        let mut request: IndexMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
        let given = request.get("stream_options").and_then(|options| serde_json::from_str(options.get()).ok());
        let mut options: Map<String, Value> = given.unwrap_or_default();
        if options.insert("include_usage".into(), true.into()) == Some(true.into()) {
            return None;
        }
        let options = to_raw_value(&options).ok()?;
        request.insert("stream_options".into(), &options);
        serde_json::to_vec(&request).ok()
    }

    fn is_usage_alone(&self, event: &Value) -> bool {
        event["usage"].is_object() && items(&event["choices"]).is_empty()
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        reply::read(event, "delta", reading);
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        reply::read(reply, "message", reading);
    }

    /// A client may run a call as soon as its arguments close, or else when the reply finishes for `tool_calls`.
    fn may_end_call(&self, chunk: &[u8]) -> bool {
        let has = |text: &[u8]| memchr::memmem::find(chunk, text).is_some();
        has(b"tool_calls") && (has(b"}\"") || !has(b"arguments"))
    }

    fn cost_usd(&self, model: &str, usage: &Usage) -> f64 {
        prices::cost_usd(model, usage)
    }

    fn question(&self, request: &OracleRequest) -> Question {
        let body = json!({
            "model": request.model, "max_completion_tokens": ANSWER_TOKENS,
            "messages": [{"role": "system", "content": request.system}, {"role": "user", "content": request.prompt}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "strict": true, "schema": request.schema}},
        });
        Question { path: PATH.into(), headers: Vec::new(), body }
    }

    fn scripted_reply(&self, request: &Summary, content: &[Block], usage: &Usage, id: &str) -> Response {
        scripted::response(request, content, usage, id)
    }

    fn scripted_count(&self, tokens: usize) -> Response {
        super::scripted_count(tokens)
    }
}
