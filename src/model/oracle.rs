//! One question to a model, whose answer must fit a schema, and how it went.

use std::time::Duration;

use anyhow::Result;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::content::words;
use super::dialect::Dialect;
use super::reader::Reader;
use crate::host::json::text;
use crate::net::http::asked_wait;

/// Thinking counts against this too.
pub const ANSWER_TOKENS: u32 = 4096;
const ATTEMPTS: u32 = 5;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// A longer `retry-after` means that the limit will not lift within a session.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct OracleRequest {
    pub model: String,
    pub system: String,
    pub prompt: String,
    pub schema: Value,
}

#[derive(Debug)]
pub enum OracleOutcome {
    Reply(Value),
    /// The model answered, but not as asked. Asking again may help.
    Unusable(String),
    Failed(String),
}

/// An [`OracleRequest`] as a dialect posts it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Value,
}

/// The body of the API's reply, or why there is none.
pub type Posted = Result<String, String>;

impl Question {
    /// Posts it to the broker, from inside the oracle's jail, and tries again where the API says that it may.
    pub async fn post(&self, broker: &str, key: &str) -> Result<Posted> {
        let client = crate::net::client_builder(false).timeout(REQUEST_TIMEOUT).build()?;
        let exchange = || async {
            let request = client.post(format!("http://{broker}{}", self.path)).bearer_auth(key);
            let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            let mut response = request.body(self.body.to_string()).send().await?;
            let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
            reqwest::Result::Ok((status, headers, response.text().await?))
        };
        let mut attempt = 0;
        loop {
            let (failure, wait) = match exchange().await {
                Ok((status, _, body)) if status.is_success() => return Ok(Ok(body)),
                Ok((status, headers, body)) => (
                    format!("the API answered {}: {}", status.as_u16(), error_message(&body)),
                    retry_wait(status, &headers, attempt),
                ),
                Err(error) => (format!("the request broke off: {error}"), Some(backoff(attempt))),
            };
            attempt += 1;
            match wait.filter(|_| attempt < ATTEMPTS) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return Ok(Err(failure)),
            }
        }
    }

    pub fn outcome(&self, dialect: &'static dyn Dialect, posted: Posted) -> OracleOutcome {
        let mut reader = Reader::new(dialect, self.body["stream"] == true);
        match posted {
            Ok(body) => [Some(body.as_bytes()), None].into_iter().for_each(|chunk| reader.feed(chunk)),
            Err(why) => return OracleOutcome::Failed(why),
        }
        match reader.reading.stopped_early.as_deref() {
            Some("refusal") => OracleOutcome::Unusable("the model refused to answer".into()),
            Some(reason) => OracleOutcome::Unusable(format!("it stopped early, for {reason}")),
            None if reader.reading.content.is_empty() => OracleOutcome::Unusable("it was not a message".into()),
            None => serde_json::from_str(&words(&reader.reading.content))
                .map_or_else(|_| OracleOutcome::Unusable("it was not JSON".into()), OracleOutcome::Reply),
        }
    }
}

/// Each API has it in one of these places.
fn error_message(body: &str) -> String {
    let error: Value = serde_json::from_str(body).unwrap_or_default();
    [&error["error"]["message"], &error["message"], &error["detail"]].map(text).concat()
}

/// Half a second, doubling, less up to a quarter so that many sessions do not retry in step.
fn backoff(attempt: u32) -> Duration {
    let jitter = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 4.0;
    Duration::from_millis(500 << attempt).mul_f64(1.0 - jitter)
}

/// How long to wait before another try, or `None` if there should be none.
fn retry_wait(status: StatusCode, headers: &HeaderMap, attempt: u32) -> Option<Duration> {
    let should_retry =
        headers.get("x-should-retry").map_or(matches!(status.as_u16(), 408 | 409 | 429 | 500..), |told| told == "true");
    Some(asked_wait(headers).unwrap_or_else(|| backoff(attempt))).filter(|wait| should_retry && *wait <= LONGEST_WAIT)
}
