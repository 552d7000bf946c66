//! OpenAI's two APIs, Responses and Chat Completions, which many other servers speak too. This file has what they share.

mod chat;
mod login;
mod news;
mod prices;
pub mod request;
mod responses;

use hyper::{StatusCode, Uri};
use serde_json::{Value, json};

pub use self::chat::Chat;
pub use self::login::{API_KEY, BASE_URL, HOST, SMALL_MODEL, login};
pub use self::responses::Responses;
use super::reply::{Reading, Usage};
use crate::net::http::{Response, respond};

/// What the APIs' clients send. The organisation and the project are the login's to choose.
const HEADERS: [&str; 10] = [
    "accept",
    "user-agent",
    "openai-beta",
    "originator",
    "version",
    "session-id",
    "thread-id",
    "x-client-request-id",
    "x-openai-subagent",
    "x-session-affinity",
];
const HEADER_PREFIXES: [&str; 3] = ["x-stainless-", "x-codex-", "x-openai-internal-codex-"];

fn passes_header(name: &str) -> bool {
    HEADERS.contains(&name) || HEADER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// By custom a base URL has the version in it already.
fn upstream_path(uri: &Uri) -> String {
    uri.path().trim_start_matches("/v1").to_owned()
}

fn scripted_count(tokens: usize) -> Response {
    let body = json!({"object": "list", "data": [], "input_tokens": tokens});
    respond(StatusCode::OK, "application/json", body.to_string())
}

/// The two APIs' words for the tokens that go in and come out.
#[derive(Clone, Copy)]
struct UsageKeys(&'static str, &'static str);

impl UsageKeys {
    /// Takes the model, tier and usage from a reply or a piece of one, and says whether it had the usage.
    fn read(self, reply: &Value, reading: &mut Reading) -> bool {
        let (UsageKeys(input, output), usage) = (self, &mut reading.usage);
        if let Some(model) = reply["model"].as_str().filter(|model| !model.is_empty()) {
            reading.model = Some(model.to_owned());
        }
        usage.fast |= reply["service_tier"] == "priority" || reply["service_tier"] == "fast";
        usage.ultrafast |= reply["service_tier"] == "ultrafast";
        let told = &reply["usage"];
        let (Some(prompt), Some(written)) = (told[input].as_u64(), told[output].as_u64()) else { return false };
        let detail = |key: &str| told[format!("{input}_details")][key].as_u64().unwrap_or(0);
        usage.cache_read_input_tokens = detail("cached_tokens");
        usage.cache_creation_input_tokens = detail("cache_write_tokens");
        usage.input_tokens =
            prompt.saturating_sub(detail("cached_tokens")).saturating_sub(detail("cache_write_tokens"));
        // Some servers count thinking in the total alone.
        usage.output_tokens = written.max(told["total_tokens"].as_u64().unwrap_or(0).saturating_sub(prompt));
        true
    }

    fn write(self, usage: &Usage) -> Value {
        let UsageKeys(input, output) = self;
        json!({
            input: usage.prompt_tokens(),
            output: usage.output_tokens,
            "total_tokens": usage.prompt_tokens().saturating_add(usage.output_tokens),
            format!("{input}_details"): {"cached_tokens": usage.cache_read_input_tokens},
            format!("{output}_details"): {"reasoning_tokens": 0},
        })
    }
}
