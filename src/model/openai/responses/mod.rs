//! The Responses API, over HTTP. A script writes a tool in a namespace as `NAMESPACE.NAME`.

mod reply;
mod scripted;

use hyper::Uri;
use hyper::http::request::Parts;
use serde_json::{Value, json};

use super::{UsageKeys, news, prices, request};
use crate::model::content::Block;
use crate::model::dialect::{Dialect, News, Route, Summary};
use crate::model::oracle::{OracleRequest, Question};
use crate::model::reply::{Reading, Usage};
use crate::net::http::Response;

const PATH: &str = "/v1/responses";
const USAGE: UsageKeys = UsageKeys("input_tokens", "output_tokens");

#[derive(Debug)]
pub struct Responses;

impl Dialect for Responses {
    fn route(&self, method: &str, path: &str) -> Option<Route> {
        match (method, path) {
            ("POST", PATH | "/v1/responses/compact") => Some(Route::Generate),
            ("POST", "/v1/responses/input_tokens") => Some(Route::CountTokens),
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

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        reply::read_event(event, reading);
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        reply::read_response(reply, reading);
    }

    fn may_end_call(&self, chunk: &[u8]) -> bool {
        memchr::memmem::find(chunk, b".done").is_some()
    }

    fn cost_usd(&self, model: &str, usage: &Usage) -> f64 {
        prices::cost_usd(model, usage)
    }

    /// In the one form that the endpoint of a ChatGPT login takes too: streamed, not stored, and with no limit.
    fn question(&self, request: &OracleRequest) -> Question {
        let body = json!({
            "model": request.model, "instructions": request.system, "stream": true, "store": false,
            "input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": request.prompt}]}],
            "text": {"format": {"type": "json_schema", "name": "reply", "strict": true, "schema": request.schema}},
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
