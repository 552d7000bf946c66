//! Getting a cloud's credential from its source, and again before it expires.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::utf8_percent_encode;
use reqwest::Url;
use serde_json::Value;
use tokio::sync::Mutex;

use super::signature::{ENCODED, Keys};
use crate::host::json::text;
use crate::host::text::clip;
use crate::model::Secret;
use crate::model::login::client_for;
use crate::model::program::Program;
use crate::net::Outside;

/// A credential is replaced this long before it expires.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);
/// How long one is kept that does not say when it expires. `gcloud` prints none with less than 225 s left.
const UNTOLD_LIFE: SignedDuration = SignedDuration::from_secs(180);
/// After a failure or a rejection, so that a jail cannot keep the host's programs running.
const PAUSE: SignedDuration = SignedDuration::from_secs(5);
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub enum Credential {
    /// A gateway signs for itself.
    None,
    ApiKey(Secret),
    Bearer(Secret),
    Aws(Keys),
}

/// A credential, and when it expires, if that is known.
pub type Lease = (Credential, Option<Timestamp>);

/// Where a credential comes from. A `remedy` says what the user can do if none comes.
pub enum Source {
    Given(Credential),
    /// `read` takes what the program prints.
    Program {
        program: Program,
        read: fn(&str) -> Option<Lease>,
        remedy: String,
    },
    /// An OAuth 2 token endpoint.
    Grant {
        url: Url,
        form: Vec<(&'static str, String)>,
        remedy: String,
    },
}

type Find = Box<dyn Fn() -> Result<Source> + Send + Sync>;

pub(super) struct Renewing {
    find: Find,
    last: Arc<Mutex<Option<Attempt>>>,
}

struct Attempt {
    outcome: Result<Credential, String>,
    made_at: Timestamp,
    good_until: Timestamp,
}

pub(super) fn bearer(token: &str) -> Option<Credential> {
    Secret::new(token.trim(), "the token").ok().map(Credential::Bearer)
}

impl Source {
    async fn fetch(self, outside: &Outside) -> Result<Lease> {
        let (lease, remedy) = match self {
            Source::Given(credential) => return Ok((credential, None)),
            Source::Grant { url, form, remedy } => (ask_for_token(&url, &form, outside).await, remedy),
            Source::Program { program, read, remedy } => {
                let parse = |output: String| read(&output).with_context(|| format!("{program} printed no credential"));
                (program.output().await.and_then(parse), remedy)
            }
        };
        lease.map_err(|error| anyhow!("{error:#}; {remedy}"))
    }
}

/// An error tells only the reply's status and code, since the jail reads it.
async fn ask_for_token(url: &Url, form: &[(&str, String)], outside: &Outside) -> Result<Lease> {
    let host = url.host_str().unwrap_or_default();
    let fields = form.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ENCODED)));
    let request = client_for(url, outside)?.post(url.clone()).timeout(TOKEN_TIMEOUT);
    let request = request.header("content-type", "application/x-www-form-urlencoded");
    let reply = request.body(Vec::from_iter(fields).join("&")).send().await;
    let reply = reply.map_err(|error| anyhow!("cannot reach {host}: {}", anyhow::Error::from(error).root_cause()))?;
    let status = reply.status();
    let answer: Value = serde_json::from_slice(&reply.bytes().await.unwrap_or_default()).unwrap_or_default();
    let code = text(&answer["error"]).split(|c: char| !c.is_ascii_lowercase() && c != '_').next().unwrap_or_default();
    ensure!(status.is_success(), "{host} gave no token ({} {})", status.as_u16(), clip(code, 40));
    let life = answer["expires_in"].as_i64().map(SignedDuration::from_secs);
    let token = bearer(text(&answer["access_token"])).with_context(|| format!("{host} gave no token"))?;
    Ok((token, life.and_then(|life| Timestamp::now().checked_add(life).ok())))
}

impl Renewing {
    pub fn new(find: Find) -> Renewing {
        Renewing { find, last: Arc::default() }
    }

    async fn attempt(&self, outside: &Outside) -> Attempt {
        let lease = async { (self.find)()?.fetch(outside).await }.await;
        let now = Timestamp::now();
        let (outcome, good_until) = match lease {
            Ok((credential, expiry)) => {
                let expiry = expiry.unwrap_or(now + UNTOLD_LIFE).max(now);
                (Ok(credential), expiry - MARGIN)
            }
            Err(error) => (Err(format!("{error:#}")), now + PAUSE),
        };
        Attempt { outcome, made_at: now, good_until }
    }

    /// One renewal runs at a time. It has a task of its own, so that a request that hangs up does not cut it short.
    pub async fn current(self: &Arc<Self>, outside: &Arc<Outside>) -> Result<Credential> {
        let (this, outside, mut last) = (self.clone(), outside.clone(), self.last.clone().lock_owned().await);
        let renewal = tokio::spawn(async move {
            let attempt = match last.take().filter(|attempt| Timestamp::now() < attempt.good_until) {
                Some(attempt) => attempt,
                None => this.attempt(&outside).await,
            };
            last.insert(attempt).outcome.clone()
        });
        renewal.await?.map_err(anyhow::Error::msg)
    }

    /// Nothing is to be done while a renewal runs.
    pub fn expire(&self) {
        if let Ok(Some(attempt)) = self.last.try_lock().as_deref_mut() {
            attempt.good_until = attempt.good_until.min(attempt.made_at + PAUSE);
        }
    }
}
