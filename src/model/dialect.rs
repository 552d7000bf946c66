//! All that the broker must know of one model API. Keys, the budget, the log and a script's order are the
//! same for every API, and are not a dialect's concern.

use std::borrow::Cow;
use std::fmt::Debug;

use hyper::header::{HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{StatusCode, Uri};
use serde_json::{Value, json};

use super::content::Block;
use super::oracle::{OracleRequest, Question};
use super::reply::{Reading, Usage};
use super::scan::Found;
use crate::host::text::clip;
use crate::net::http::{Response, respond};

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
    /// The model may think without a sign of it in the stream.
    pub thinks_unseen: bool,
    /// The id of the subagent that sent it.
    pub subagent: Option<String>,
    /// The agent's id for its conversation.
    pub conversation: Option<String>,
    pub has_own_tools: bool,
    /// It asks for structured output, as a request for a title does.
    pub has_format: bool,
    /// It says itself that it is none of the agent's turns.
    pub is_aside: bool,
    pub searches_web: bool,
    /// The first thing in it that would have the API reach elsewhere, web search aside.
    pub reaches_out: Option<String>,
    /// The first key at its top that brig does not know. A gateway may take an address or a login from it.
    pub unknown_key: Option<String>,
}

impl Summary {
    /// Notes something that would have the API reach elsewhere.
    pub fn flag(&mut self, what: impl std::fmt::Display) {
        self.reaches_out.get_or_insert_with(|| clip(&what.to_string(), 80).into_owned());
    }

    /// Notes a key at the top that is not among the `known` words, unless it holds a number, `false` or `null`.
    pub fn see_unknown(&mut self, known: &str, path: &[Cow<'_, str>], found: Found<'_>) {
        let is_plain = path.len() == 1 && !matches!(found, Found::Text(_) | Found::Bool(true));
        if let Some(top) = path.first().filter(|top| !is_plain && !known.split(' ').any(|key| key == *top)) {
            self.unknown_key.get_or_insert_with(|| clip(top, 80).into_owned());
        }
    }

    /// Takes a value at the top of a request, under a key that means the same in every API.
    pub fn see_top(&mut self, key: &str, found: Found<'_>) {
        match (key, found) {
            // The price must be that of the model that answers.
            ("model", Found::Key) if !self.model.is_empty() => self.flag("a second `model`"),
            ("model", Found::Text(model)) => self.model = clip(model, 200).into_owned(),
            ("stream", Found::Bool(true)) => self.is_stream = true,
            ("stream", Found::Bool(false) | Found::Null) => self.denies_stream = true,
            ("max_tokens" | "max_output_tokens" | "max_completion_tokens", Found::Number(limit)) => {
                self.max_output_tokens = limit.max(self.max_output_tokens)
            }
            _ => {}
        }
    }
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
    /// Absent if the API has no place to say.
    pub is_error: Option<bool>,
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

    /// The header for an API key, if it has one of its own. A token goes in `Authorization`.
    fn key_header(&self) -> &'static str {
        "authorization"
    }

    /// Whether a header from the jail goes on. A gateway might take an unknown one as a key, a route or a method.
    fn passes_header(&self, name: &str) -> bool;

    /// Whether the user's own value for a header joins the jail's, and does not replace it.
    fn is_list_header(&self, _name: &str) -> bool {
        false
    }

    /// What follows the upstream's base URL, with what goes on of the query.
    fn upstream_path(&self, uri: &Uri) -> String;

    /// The body of a request for a stream, changed to ask for the usage, if that would not be told otherwise.
    fn asking_for_usage(&self, _body: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// Whether this event is there only because of [`Dialect::asking_for_usage`].
    fn is_usage_alone(&self, _event: &Value) -> bool {
        false
    }

    /// Takes one server-sent event of a streamed reply.
    fn read_event(&self, event: &Value, reading: &mut Reading);

    /// Takes a reply that is not streamed.
    fn read_whole(&self, reply: &Value, reading: &mut Reading);

    /// Whether this piece of a stream may complete a tool call, which the agent would then run.
    fn may_end_call(&self, chunk: &[u8]) -> bool;

    /// A model that is not known must cost the most, so that a budget errs on the safe side.
    fn cost_usd(&self, model: &str, usage: &Usage) -> f64;

    /// An error of brig's own, in the form that the API's clients show.
    fn error(&self, status: StatusCode, message: &str) -> Response {
        let body = json!({"type": "error", "error": {"type": "permission_error", "message": message}});
        respond(status, "application/json", body.to_string())
    }

    /// Marks an error as one that another try will not cure.
    fn forbid_retry(&self, headers: &mut HeaderMap) {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }

    /// The request that asks this of the oracle or a judge.
    fn question(&self, request: &OracleRequest) -> Question;

    /// Answers [`Route::Generate`] with this content, as the API would.
    fn scripted_reply(&self, request: &Summary, content: &[Block], usage: &Usage, id: &str) -> Response;

    /// Answers [`Route::CountTokens`] and [`Route::Read`] where there is no API to ask.
    fn scripted_count(&self, tokens: usize) -> Response;
}
