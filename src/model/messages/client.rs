//! Putting one question to the Messages API, from inside the oracle's jail.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::host::json::{items, text};
use crate::model::oracle::{OracleOutcome, OracleRequest};
use crate::net::http::asked_wait;

const ATTEMPTS: u32 = 5;
/// Thinking counts against this too.
const MAX_TOKENS: u32 = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// A longer `retry-after` means that the limit will not lift within a session.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub async fn ask(request: &OracleRequest) -> Result<OracleOutcome> {
    let var = |name: &str| std::env::var(name).context("only brig starts this command");
    let (url, key) = (var("ANTHROPIC_BASE_URL")? + "/v1/messages", var("ANTHROPIC_API_KEY")?);
    let client = crate::net::client_builder(false).timeout(REQUEST_TIMEOUT).build()?;
    let body = json!({
        "model": request.model, "max_tokens": MAX_TOKENS, "system": request.system,
        "messages": [{"role": "user", "content": request.prompt}],
        "output_config": {"format": {"type": "json_schema", "schema": request.schema}},
    });
    let exchange = || async {
        let mut response = client
            .post(&url)
            .header("x-api-key", &key)
            .header("anthropic-version", "2023-06-01")
            .body(body.to_string())
            .send()
            .await?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        reqwest::Result::Ok((
            status,
            headers,
            serde_json::from_slice::<Value>(&response.bytes().await?).unwrap_or_default(),
        ))
    };
    let mut attempt = 0;
    loop {
        let (failure, wait) = match exchange().await {
            Ok((status, _, message)) if status.is_success() => return Ok(read_message(&message)),
            Ok((status, headers, error)) => (
                format!("the API answered {}: {}", status.as_u16(), text(&error["error"]["message"])),
                retry_wait(status, &headers, attempt),
            ),
            Err(error) => (format!("the request broke off: {error}"), Some(backoff(attempt))),
        };
        attempt += 1;
        match wait.filter(|_| attempt < ATTEMPTS) {
            Some(wait) => tokio::time::sleep(wait).await,
            None => return Ok(OracleOutcome::Failed(failure)),
        }
    }
}

fn read_message(message: &Value) -> OracleOutcome {
    let reply: String = items(&message["content"]).iter().map(|block| text(&block["text"])).collect();
    match message["stop_reason"].as_str() {
        Some("end_turn") => serde_json::from_str(&reply)
            .map_or_else(|_| OracleOutcome::Unusable("it was not JSON".into()), OracleOutcome::Reply),
        Some("refusal") => OracleOutcome::Unusable("the model refused to answer".into()),
        Some(reason) => OracleOutcome::Unusable(format!("it stopped early, for {reason}")),
        None => OracleOutcome::Unusable("it was not a message".into()),
    }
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
