//! All that the broker must know of one model API. Keys, the budget, the log and a script's order are the
//! same for every API, and are not a dialect's concern.

use std::fmt::Debug;

use hyper::header::HeaderMap;
use hyper::http::request::Parts;
use hyper::{StatusCode, Uri};
use serde_json::Value;

use super::reply::{Reading, Usage};
use super::script::Reply;
use crate::net::http::Response;

/// What a request is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// A check that the API is there. The broker answers it, and wants no key.
    Ping,
    /// It has no body and costs nothing, as a list of models does.
    Read,
    /// Its body is checked, and it costs nothing.
    CountTokens,
    /// It asks the model for a reply. Its body is checked, and it is charged.
    Generate,
}

/// What the broker needs to know of a request.
#[derive(Debug, Default)]
pub struct Summary {
    pub model: String,
    pub is_stream: bool,
    /// It also says that it is not, and the API may believe either.
    pub denies_stream: bool,
    pub max_output_tokens: u64,
    /// The id of the subagent that sent it.
    pub subagent: Option<String>,
    /// The agent's id for its conversation.
    pub conversation: Option<String>,
    pub has_own_tools: bool,
    /// It asks for structured output, as a request for a title does.
    pub has_format: bool,
    pub searches_web: bool,
    /// The first thing in it that would have the API reach elsewhere, web search aside.
    pub reaches_out: Option<String>,
}

/// What a request tells the model that no earlier one did.
#[derive(Debug, Default)]
pub struct News {
    /// In the order of their calls.
    pub results: Vec<CallResult>,
    /// The rest, such as the user's message and the agent's reminders.
    pub text: String,
    /// It holds only a notice of background work.
    pub is_wake_up: bool,
    /// It asks for a summary, to take the place of the conversation.
    pub is_compaction: bool,
}

#[derive(Debug, Clone)]
pub struct CallResult {
    pub call: String,
    pub is_error: bool,
    pub text: String,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub id: String,
    pub tool: String,
    pub input: Value,
}

pub trait Dialect: Debug + Sync {
    /// `None` for all that an agent has no need of, which is refused.
    fn route(&self, method: &str, path: &str) -> Option<Route>;

    /// Reads a request, which is not trusted. It gets the head since some APIs name the model in the path.
    fn summarize(&self, head: &Parts, body: &[u8]) -> serde_json::Result<Summary>;

    /// The texts of a request's first message, by which a script tells subagents apart.
    fn opening_texts(&self, body: &[u8]) -> Vec<String>;

    /// Reads the end of a request's conversation.
    fn news(&self, body: &[u8]) -> News;

    /// The tool calls in a reply's content, in order.
    fn calls(&self, content: &[Value]) -> Vec<Call>;

    /// The header for an API key. A token goes in `Authorization`.
    fn key_header(&self) -> &'static str;

    /// Whether a header from the jail goes on. A gateway might take an unknown one as a key, a route or a method.
    fn passes_header(&self, name: &str) -> bool;

    /// Whether the user's own value for a header joins the jail's, and does not replace it.
    fn is_list_header(&self, name: &str) -> bool;

    /// What goes on of a request's query, with its `?`.
    fn passed_query(&self, uri: &Uri) -> &'static str;

    /// Takes one server-sent event of a streamed reply.
    fn read_event(&self, event: &Value, reading: &mut Reading);

    /// Takes a reply that is not streamed.
    fn read_whole(&self, reply: &Value, reading: &mut Reading);

    /// Whether this piece of a stream may complete a tool call, which the agent would then run.
    fn may_end_call(&self, chunk: &[u8]) -> bool;

    /// A model that is not known must cost the most, so that a budget errs on the safe side.
    fn cost_usd(&self, model: &str, usage: &Usage) -> f64;

    /// An error of brig's own, in the form that the API's clients show.
    fn error(&self, status: StatusCode, message: &str) -> Response;

    /// Marks an error as one that another try will not cure.
    fn forbid_retry(&self, headers: &mut HeaderMap);

    /// The API's content for a script's reply. `id` makes each tool call's id unique.
    fn content(&self, reply: &Reply, id: &str) -> Vec<Value>;

    /// The script's reply that gives this content again.
    fn recorded(&self, content: &[Value], usage: Usage) -> Reply;

    /// Answers [`Route::Generate`] with this content, as the API would.
    fn scripted_reply(&self, request: &Summary, content: &[Value], usage: &Usage, id: &str) -> Response;

    /// Answers [`Route::CountTokens`] and [`Route::Read`] where there is no API to ask.
    fn scripted_count(&self, tokens: usize) -> Response;
}
