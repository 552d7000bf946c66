//! Anthropic's Messages API.

pub mod cloud;
mod news;
mod prices;
mod reply;
pub mod request;
mod scripted;

use hyper::http::request::Parts;
use hyper::{StatusCode, Uri};
use serde_json::{Value, json};

pub use self::news::result_text;
use super::content::Block;
use super::dialect::{Dialect, News, Route, Summary};
use super::oracle::{ANSWER_TOKENS, OracleRequest, Question};
use super::reply::{Reading, Usage};
use crate::net::http::{Response, respond};

/// What Claude Code reads from Anthropic's own host: the organisation's policy, the account and its usage.
const READABLE: [&str; 5] = [
    "/api/claude_code/settings",
    "/api/claude_code/policy_limits",
    "/api/oauth/profile",
    "/api/oauth/usage",
    "/v1/models",
];
/// What the API's clients send.
const HEADERS: [&str; 7] =
    ["accept", "cache-control", "pragma", "if-none-match", "user-agent", "x-app", "x-client-request-id"];
const HEADER_PREFIXES: [&str; 5] = ["anthropic-", "x-stainless-", "x-claude-", "x-cc-", "x-anthropic-"];

#[derive(Debug)]
pub struct Messages;

impl Dialect for Messages {
    fn route(&self, method: &str, path: &str) -> Option<Route> {
        match (method, path) {
            ("HEAD" | "GET", "/api/hello") => Some(Route::Ping),
            ("POST", "/v1/messages") => Some(Route::Generate),
            ("POST", "/v1/messages/count_tokens") => Some(Route::CountTokens),
            ("GET", _) if READABLE.contains(&path) => Some(Route::Read),
            _ => None,
        }
    }

    fn summarize(&self, head: &Parts, body: &[u8]) -> serde_json::Result<Summary> {
        let header = |name: &str| Some(String::from_utf8_lossy(head.headers.get(name)?.as_bytes()).into_owned());
        let (of_opencode, has_parent) =
            (header("x-session-affinity"), head.headers.contains_key("x-parent-session-id"));
        let subagent = header("x-claude-code-agent-id").or(of_opencode.clone().filter(|_| has_parent));
        let conversation = header("x-claude-code-session-id").or(of_opencode);
        Ok(Summary { subagent, conversation, ..request::summarize(body)? })
    }

    fn opening_texts(&self, body: &[u8]) -> Vec<String> {
        request::opening_texts(body)
    }

    fn news(&self, body: &[u8]) -> News {
        news::read(body)
    }

    fn key_header(&self) -> &'static str {
        "x-api-key"
    }

    fn passes_header(&self, name: &str) -> bool {
        HEADERS.contains(&name) || HEADER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    }

    /// The request's body depends on the agent's own entries.
    fn is_list_header(&self, name: &str) -> bool {
        name == "anthropic-beta"
    }

    fn upstream_path(&self, uri: &Uri) -> String {
        format!("{}{}", uri.path(), if uri.query() == Some("beta=true") { "?beta=true" } else { "" })
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        reply::read_event(event, reading);
    }

    fn read_whole(&self, message: &Value, reading: &mut Reading) {
        reply::read_message(message, reading);
        reading.is_whole = message["usage"].is_object();
    }

    fn may_end_call(&self, chunk: &[u8]) -> bool {
        memchr::memmem::find(chunk, b"content_block_stop").is_some()
    }

    fn cost_usd(&self, model: &str, usage: &Usage) -> f64 {
        prices::cost_usd(model, usage)
    }

    fn question(&self, request: &OracleRequest) -> Question {
        let body = json!({
            "model": request.model, "max_tokens": ANSWER_TOKENS, "system": request.system,
            "messages": [{"role": "user", "content": request.prompt}],
            "output_config": {"format": {"type": "json_schema", "schema": request.schema}},
        });
        Question { path: "/v1/messages".into(), headers: vec![("anthropic-version".into(), "2023-06-01".into())], body }
    }

    fn scripted_reply(&self, request: &Summary, content: &[Block], usage: &Usage, id: &str) -> Response {
        scripted::response(content, usage, &request.model, id, request.is_stream)
    }

    fn scripted_count(&self, tokens: usize) -> Response {
        respond(StatusCode::OK, "application/json", json!({"input_tokens": tokens}).to_string())
    }
}
