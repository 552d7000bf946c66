//! The Messages API as the clouds serve it. The bodies are the same, but the paths are not, and two of
//! them name the model there.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::http::request::Parts;
use hyper::{StatusCode, Uri};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::Error;
use serde_json::{Value, json};

use super::Messages;
use crate::model::content::Block;
use crate::model::dialect::{Dialect, News, Route, Summary};
use crate::model::oracle::{OracleRequest, Question};
use crate::model::reply::{Reading, Usage};
use crate::net::http::{Response, respond};

/// In a path for Vertex, this stands for the user's project or region, which the oracle does not know.
pub const OWN: &str = "-";
const COUNT: &str = "count-tokens";
const BEDROCK_STREAM: &str = "invoke-with-response-stream";
const VERTEX_STREAM: &str = "streamRawPredict";
const MODEL_LIMIT: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnCloud {
    Bedrock,
    Vertex,
    /// Mantle and Foundry have Anthropic's own paths.
    Plain,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CloudPath<'a> {
    Messages { counts: bool },
    Bedrock { model: String, action: &'a str },
    InferenceProfiles,
    InferenceProfile(String),
    Vertex { project: &'a str, region: &'a str, model: String, action: &'a str },
}

/// Bedrock wraps the request whose tokens it is to count. Any other key might hold one that is not judged.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Counted {
    input: CountedInput,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum CountedInput {
    InvokeModel { body: String },
}

/// A part of a path, if it has only letters, digits and `marks`, and cannot climb.
fn model_name(encoded: &str, marks: &str) -> Option<String> {
    let name = percent_decode_str(encoded).decode_utf8().ok()?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    (is_plain && name.len() <= MODEL_LIMIT && name.starts_with(char::is_alphanumeric)).then(|| name.into_owned())
}

impl CloudPath<'_> {
    pub fn parse(path: &str) -> Option<CloudPath<'_>> {
        let on_bedrock = |name| model_name(name, "-_.:/");
        Some(match Vec::from_iter(path.split('/'))[..] {
            ["", "v1", "messages"] => CloudPath::Messages { counts: false },
            ["", "v1", "messages", "count_tokens"] => CloudPath::Messages { counts: true },
            ["", "model", model, action @ ("invoke" | BEDROCK_STREAM | COUNT)] => {
                CloudPath::Bedrock { model: on_bedrock(model)?, action }
            }
            ["", "inference-profiles"] => CloudPath::InferenceProfiles,
            ["", "inference-profiles", name] => CloudPath::InferenceProfile(on_bedrock(name)?),
            ["", "projects", project, "locations", region, "publishers", "anthropic", "models", last] => {
                let (model, action) =
                    last.split_once(':').filter(|(_, it)| ["rawPredict", VERTEX_STREAM].contains(it))?;
                CloudPath::Vertex { project, region, model: model_name(model, "-_.@")?, action }
            }
            _ => return None,
        })
    }

    /// What goes on of a [`CloudPath::Messages`].
    pub fn of_messages(uri: &Uri) -> String {
        Messages.upstream_path(uri)
    }
}

impl OnCloud {
    /// The price goes by the path where that names the model, whatever the reply calls it.
    fn keep_to_path(&self, reading: &mut Reading) {
        reading.model.take_if(|_| *self != OnCloud::Plain);
    }
}

impl Dialect for OnCloud {
    fn route(&self, method: &str, path: &str) -> Option<Route> {
        let counts = match (self, method, CloudPath::parse(path)?) {
            (OnCloud::Bedrock, "GET", CloudPath::InferenceProfiles | CloudPath::InferenceProfile(_)) => {
                return Some(Route::Read);
            }
            (OnCloud::Bedrock, "POST", CloudPath::Bedrock { action, .. }) => action == COUNT,
            (OnCloud::Vertex, "POST", CloudPath::Vertex { model, .. }) => model == COUNT,
            (OnCloud::Plain, "POST", CloudPath::Messages { counts }) => counts,
            _ => return None,
        };
        Some(if counts { Route::CountTokens } else { Route::Generate })
    }

    fn summarize(&self, head: &Parts, body: &[u8]) -> serde_json::Result<Summary> {
        match CloudPath::parse(head.uri.path()) {
            Some(CloudPath::Bedrock { action: COUNT, .. }) => {
                let Counted { input: CountedInput::InvokeModel { body } } = serde_json::from_slice(body)?;
                Messages.summarize(head, &BASE64.decode(body).map_err(serde_json::Error::custom)?)
            }
            Some(CloudPath::Bedrock { model, action }) => {
                let summary = Messages.summarize(head, body)?;
                // Claude Code asks for one token of each model, to see which the account may use.
                let is_aside = summary.max_output_tokens == 1;
                Ok(Summary { model, is_stream: action == BEDROCK_STREAM, is_aside, ..summary })
            }
            Some(CloudPath::Vertex { model, action, .. }) => {
                let summary = Messages.summarize(head, body)?;
                Ok(Summary { model, is_stream: summary.is_stream && action == VERTEX_STREAM, ..summary })
            }
            _ => Messages.summarize(head, body),
        }
    }

    fn opening_texts(&self, body: &[u8]) -> Vec<String> {
        Messages.opening_texts(body)
    }

    fn news(&self, body: &[u8]) -> News {
        Messages.news(body)
    }

    fn key_header(&self) -> &'static str {
        Messages.key_header()
    }

    fn passes_header(&self, name: &str) -> bool {
        Messages.passes_header(name)
    }

    fn is_list_header(&self, name: &str) -> bool {
        Messages.is_list_header(name)
    }

    fn upstream_path(&self, uri: &Uri) -> String {
        Messages.upstream_path(uri)
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        // In Bedrock's frames the event is in base64.
        let inner = || serde_json::from_slice(&BASE64.decode(event["bytes"].as_str()?).ok()?).ok();
        Messages.read_event(inner().as_ref().unwrap_or(event), reading);
        self.keep_to_path(reading);
    }

    fn read_whole(&self, message: &Value, reading: &mut Reading) {
        Messages.read_whole(message, reading);
        self.keep_to_path(reading);
    }

    fn may_end_call(&self, chunk: &[u8]) -> bool {
        // Base64 spells a word in one of three ways, by where it starts.
        let mut spellings = (0..3).map(|start| BASE64.encode(&b"content_block_stop"[start..start + 15]));
        Messages.may_end_call(chunk) || spellings.any(|word| memchr::memmem::find(chunk, word.as_bytes()).is_some())
    }

    fn cost_usd(&self, model: &str, usage: &Usage) -> f64 {
        Messages.cost_usd(model, usage)
    }

    /// Claude Code takes a 403 for the cloud's login having expired, and on AWS tries again for minutes.
    fn error(&self, status: StatusCode, message: &str) -> Response {
        let body = json!({"type": "error", "error": {"type": "permission_error", "message": message}});
        let status = if status == StatusCode::FORBIDDEN { StatusCode::PAYMENT_REQUIRED } else { status };
        respond(status, "application/json", body.to_string())
    }

    fn question(&self, request: &OracleRequest) -> Question {
        let (mut question, model) = (Messages.question(request), utf8_percent_encode(&request.model, NON_ALPHANUMERIC));
        let (path, version) = match self {
            OnCloud::Plain => return question,
            OnCloud::Bedrock => (format!("/model/{model}/invoke"), "bedrock-2023-05-31"),
            OnCloud::Vertex => (
                format!("/projects/{OWN}/locations/{OWN}/publishers/anthropic/models/{model}:rawPredict"),
                "vertex-2023-10-16",
            ),
        };
        question.body.as_object_mut().map(|body| body.shift_remove("model"));
        question.body["anthropic_version"] = version.into();
        Question { path, ..question }
    }

    /// A script is never played as a cloud.
    fn scripted_reply(&self, request: &Summary, content: &[Block], usage: &Usage, id: &str) -> Response {
        Messages.scripted_reply(request, content, usage, id)
    }

    fn scripted_count(&self, tokens: usize) -> Response {
        Messages.scripted_count(tokens)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_call_is_seen_in_base64_wherever_it_starts() {
        let is_seen = |event: String| OnCloud::Bedrock.may_end_call(BASE64.encode(event).as_bytes());
        for gap in ["", " ", "  "] {
            assert!(is_seen(format!(r#"{{{gap}"type":"content_block_stop","index":0}}"#)));
            assert!(!is_seen(format!(r#"{{{gap}"type":"content_block_delta","index":0}}"#)));
        }
    }
}
