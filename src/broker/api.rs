//! The model's API as the jail sees it: a few paths, one placeholder, and a budget.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::batch_link::{Link, Permit};
use super::ledger::Spend;
use super::login::{Login, Upstream};
use super::reply::{BYTES_PER_TOKEN, Reader, Usage};
use super::request::{self, Summary};
use super::script::{OracleReply, Reply, Script, WORKSPACE};
use super::scripted::{self, Player, Recorder, Speaker};
use super::secret::Scrubber;
use crate::locked;
use crate::net::Outside;
use crate::net::http::{Response, respond, strip_hop_headers};
use crate::store::audit::{Audit, Denial, Entry, Verdict};

/// The API's own limit.
const BODY_LIMIT: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
/// Requests under way at a time. This bounds memory, and how far a flood can pass the budget.
const IN_FLIGHT_LIMIT: usize = 16;
/// After this many failures in a row to reach the upstream, the agent is told not to try again.
const UNREACHABLE_LIMIT: u32 = 4;
/// What Claude Code reads at its start from Anthropic's own host: the organisation's policy, and the account.
const READABLE: [&str; 4] =
    ["/api/claude_code/settings", "/api/claude_code/policy_limits", "/api/oauth/profile", "/v1/models"];

#[derive(Debug)]
pub enum Model {
    Live(Box<Upstream>),
    Scripted(Script),
}

#[derive(Debug)]
pub struct ApiSetup {
    pub model: Model,
    pub placeholder: String,
    /// Another, so that the agent cannot speak as the oracle where both share a loopback.
    pub oracle_placeholder: String,
    pub budget_usd: Option<f64>,
    pub allows_web_search: bool,
    /// Whether the agent has any tool. If so, a request without one is not the agent's turn.
    pub agent_has_tools: bool,
    pub record_to: Option<PathBuf>,
    /// The work folder, as the agent sees it.
    pub workspace: String,
    pub batch: Option<Arc<Link>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Agent,
    Oracle,
}

/// Why the broker serves no more.
#[derive(Debug, Clone, PartialEq)]
pub enum Stop {
    Budget,
    ScriptRanOut(String),
}

pub struct Api {
    pub setup: ApiSetup,
    outside: Arc<Outside>,
    audit: Arc<Audit>,
    client: tokio::sync::OnceCell<reqwest::Client>,
    renewing: tokio::sync::Mutex<bool>,
    in_flight: Arc<Semaphore>,
    state: Mutex<State>,
    pub stop: watch::Sender<Option<Stop>>,
}

#[derive(Default)]
struct State {
    agent: Spend,
    oracle: Spend,
    player: Player,
    recorder: Recorder,
    unreachable: u32,
}

/// A request that will not be served.
struct Refused {
    status: StatusCode,
    verdict: Verdict,
    reason: String,
    is_final: bool,
}

/// One request to the model. It is charged, logged and recorded when dropped, however it ended.
struct Exchange {
    api: Arc<Api>,
    speaker: Speaker,
    summary: Summary,
    body: Bytes,
    reader: Reader,
    /// `None` while the upstream may be working on it; an error status costs nothing.
    status: Option<StatusCode>,
    permit: Option<Permit>,
    _slot: OwnedSemaphorePermit,
}

impl Model {
    pub fn upstream(&self) -> Option<&Upstream> {
        if let Model::Live(upstream) = self { Some(upstream) } else { None }
    }

    pub fn is_anthropic(&self) -> bool {
        self.upstream().is_some_and(|upstream| upstream.answers_by_name)
    }
}

fn refuse(reason: impl Into<String>) -> Refused {
    Refused { status: StatusCode::FORBIDDEN, verdict: Verdict::Refused, reason: reason.into(), is_final: true }
}

fn fail(status: StatusCode, reason: impl std::fmt::Display) -> Refused {
    Refused { status, verdict: Verdict::Failed, reason: format!("{reason:#}"), is_final: true }
}

fn has_only_key(headers: &HeaderMap, placeholder: &str) -> bool {
    let keys = headers.get_all("x-api-key").iter().chain(headers.get_all(header::AUTHORIZATION));
    let mut keys = keys.map(|key| key.as_bytes().strip_prefix(b"Bearer ").unwrap_or(key.as_bytes())).peekable();
    keys.peek().is_some() && keys.all(|key| key == placeholder.as_bytes())
}

fn forbid_retry(headers: &mut HeaderMap) {
    headers.insert("x-should-retry", HeaderValue::from_static("false"));
}

impl Api {
    pub fn new(mut setup: ApiSetup, outside: Arc<Outside>, audit: Arc<Audit>) -> Api {
        if let Model::Scripted(script) = &mut setup.model {
            *script = script.replacing(WORKSPACE, &setup.workspace);
        }
        let (client, renewing, state, stop) = Default::default();
        Api {
            setup,
            outside,
            audit,
            client,
            renewing,
            in_flight: Arc::new(Semaphore::new(IN_FLIGHT_LIMIT)),
            state,
            stop,
        }
    }

    /// What the agent and the oracle have spent.
    pub fn spend(&self) -> (Spend, Spend) {
        let state = locked(&self.state);
        (state.agent, state.oracle)
    }

    pub fn cost_usd(&self) -> f64 {
        let (agent, oracle) = self.spend();
        agent.cost_usd + oracle.cost_usd
    }

    pub fn is_over_budget(&self) -> bool {
        self.setup.budget_usd.is_some_and(|budget| self.cost_usd() >= budget)
            || self.setup.batch.as_ref().is_some_and(|batch| batch.was_refused())
    }

    pub fn record_oracle(&self, reply: OracleReply) {
        locked(&self.state).recorder.script.oracle.push(reply);
    }

    /// Writes the model script, if one was asked for.
    pub fn save_recording(&self) -> anyhow::Result<()> {
        let Some(path) = &self.setup.record_to else { return Ok(()) };
        let script = locked(&self.state).recorder.script.replacing(&self.setup.workspace, WORKSPACE);
        let text = crate::yaml_out::document(&serde_json::to_value(script)?);
        crate::store::write_atomic(path, text.as_bytes())
            .with_context(|| format!("cannot write the recording {}", path.display()))
    }

    /// The client for the upstream, made when first needed.
    pub async fn client(&self) -> anyhow::Result<&reqwest::Client> {
        let upstream = self.setup.model.upstream().context("the model is scripted")?;
        let build = || async {
            Ok(self
                .outside
                .client_for(&upstream.target, upstream.url.scheme())?
                .read_timeout(SILENCE_TIMEOUT)
                .build()?)
        };
        self.client.get_or_try_init(build).await
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>, caller: Caller) -> Response {
        let (head, body) = request.into_parts();
        let line =
            format!("{} {}", crate::text::clip(head.method.as_str(), 20), crate::text::clip(head.uri.path(), 200));
        let Refused { status, verdict, reason, is_final } = match self.serve(head, body, caller).await {
            Ok(response) => return response,
            Err(refused) => refused,
        };
        let body =
            json!({"type": "error", "error": {"type": "permission_error", "message": format!("brig: {reason}")}});
        let mut response = respond(status, "application/json", body.to_string());
        if is_final {
            forbid_retry(response.headers_mut());
        }
        if verdict == Verdict::Refused {
            self.audit.deny(Denial {
                kind: "request",
                target: format!("the model's API ({line})"),
                reason: reason.clone(),
                allow_with: None,
            });
        }
        let from = format!("{caller:?}").to_lowercase();
        self.audit.log(Entry::Request {
            from,
            request: line,
            verdict,
            reason: Some(reason),
            status: status.as_u16(),
            cost_usd: None,
        });
        response
    }

    async fn serve(self: &Arc<Self>, head: Parts, body: Incoming, caller: Caller) -> Result<Response, Refused> {
        let (method, path) = (head.method.as_str(), head.uri.path());
        if matches!(method, "HEAD" | "GET") && path == "/api/hello" {
            return Ok(respond(StatusCode::OK, "application/json", "{}"));
        }
        let is_message = match (method, path) {
            ("POST", "/v1/messages") => true,
            ("POST", "/v1/messages/count_tokens") => false,
            ("GET", _) if READABLE.contains(&path) => false,
            _ => return Err(refuse("the agent has no need of this path")),
        };
        let placeholder =
            if caller == Caller::Agent { &self.setup.placeholder } else { &self.setup.oracle_placeholder };

        if !has_only_key(&head.headers, placeholder) {
            return Err(refuse("only the key that brig gave the jail is accepted"));
        }
        if method == "GET" {
            return self.pass_on(head, Bytes::new(), None).await;
        }

        let slot =
            self.in_flight.clone().acquire_owned().await.map_err(|error| fail(StatusCode::BAD_GATEWAY, error))?;
        let body = match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, BODY_LIMIT).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            _ => {
                return Err(fail(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format_args!("the request broke off, or is over the limit of {} MiB", BODY_LIMIT >> 20),
                ));
            }
        };
        let summary = request::summarize(&body).map_err(|error| {
            fail(StatusCode::BAD_REQUEST, format_args!("the request is not a JSON object: {error}"))
        })?;
        if let Some(what) = &summary.reaches_out {
            return Err(refuse(format!("{what} would have the API reach past the allow-list")));
        }
        if summary.searches_web && !self.setup.allows_web_search {
            return Err(refuse("web search is not granted; add WebSearch to `additional_tools`"));
        }
        if !is_message {
            return self.pass_on(head, body, None).await;
        }
        let permit = match &self.setup.batch {
            Some(batch) if !self.is_over_budget() => batch.ask(&summary.model, body.len()).await,
            _ => None,
        };
        if self.is_over_budget() {
            self.stop.send_replace(Some(Stop::Budget));
            return Err(fail(StatusCode::FORBIDDEN, "the budget is spent; raise `max_budget_usd`"));
        }

        let subagent =
            head.headers.get("x-claude-code-agent-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
        let is_side = !summary.has_own_tools
            && (self.setup.agent_has_tools && subagent.is_none() || summary.has_format || summary.searches_web);
        let speaker = match caller {
            Caller::Oracle => Speaker::Oracle,
            Caller::Agent if is_side => Speaker::Side,
            Caller::Agent => subagent.map_or(Speaker::Agent, Speaker::Subagent),
        };
        let exchange = Exchange {
            api: self.clone(),
            speaker,
            summary,
            body: body.clone(),
            reader: Reader::default(),
            status: Some(StatusCode::BAD_GATEWAY),
            permit,
            _slot: slot,
        };
        match &self.setup.model {
            Model::Scripted(script) => self.play(script, exchange),
            Model::Live(_) => self.pass_on(head, body, Some(exchange)).await,
        }
    }

    fn play(&self, script: &Script, mut exchange: Exchange) -> Result<Response, Refused> {
        let next = locked(&self.state).player.next(script, &exchange.speaker, &exchange.body);
        let reply = next.map_err(|lack| {
            self.stop.send_replace(Some(Stop::ScriptRanOut(lack.clone())));
            fail(StatusCode::FORBIDDEN, lack)
        })?;
        let id = crate::store::random_hex(16).map_err(|error| fail(StatusCode::BAD_GATEWAY, error))?;
        let content = scripted::content(&reply, &id);
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        // Only what is new counts as input: a count that grew with the conversation would set off compaction.
        let estimate =
            || Usage { input_tokens: 100, output_tokens: tokens(json!(content).to_string().len()), ..Usage::default() };
        let usage = reply.usage.unwrap_or_else(estimate);
        let response = scripted::response(&content, &usage, &exchange.summary.model, &id, exchange.summary.is_stream);
        (exchange.reader.usage, exchange.reader.content, exchange.reader.is_whole) = (usage, content, true);
        exchange.status = Some(StatusCode::OK);
        Ok(response)
    }

    /// Sends a request upstream with the real credential.
    async fn pass_on(&self, mut head: Parts, body: Bytes, mut exchange: Option<Exchange>) -> Result<Response, Refused> {
        let Some(upstream) = self.setup.model.upstream() else {
            return Ok(respond(
                StatusCode::OK,
                "application/json",
                json!({"input_tokens": body.len() / BYTES_PER_TOKEN}).to_string(),
            ));
        };
        let secret = upstream.secret(&self.renewing).await.map_err(|error| fail(StatusCode::FORBIDDEN, error))?;
        strip_hop_headers(&mut head.headers);
        // Only what the API's clients send goes on: a gateway might take another header as a key, a route or a method.
        let is_known = |name: &str| {
            matches!(name, "accept" | "user-agent" | "x-app" | "if-none-match" | "x-client-request-id")
                || ["anthropic-", "x-stainless-", "x-claude-", "x-anthropic-"]
                    .iter()
                    .any(|prefix| name.starts_with(prefix))
        };
        let mut headers: HeaderMap = head
            .headers
            .iter()
            .filter(|(name, _)| is_known(name.as_str()))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.extend(upstream.headers.clone());
        let query = if head.uri.query() == Some("beta=true") { "?beta=true" } else { "" };
        let url = format!("{}{}{query}", upstream.url.as_str().trim_end_matches('/'), head.uri.path());
        let client = self.client().await.map_err(|error| fail(StatusCode::BAD_GATEWAY, error))?;
        let request = client.request(head.method, url).headers(headers).body(body);
        let request = match upstream.login {
            Login::ApiKey(_) => request.header("x-api-key", secret.expose()),
            _ => request.bearer_auth(secret.expose()),
        };

        let mut note = |status: Option<StatusCode>| exchange.iter_mut().for_each(|exchange| exchange.status = status);
        note(None);
        let sent = request.send().await;
        note(Some(sent.as_ref().map_or(StatusCode::BAD_GATEWAY, reqwest::Response::status)));
        let failures = {
            let mut state = locked(&self.state);
            state.unreachable = if sent.is_ok() { 0 } else { state.unreachable + 1 };
            state.unreachable
        };
        let unreachable = |error: anyhow::Error| {
            let reason = format!("cannot reach the model's API at {}: {}", upstream.target, error.root_cause());
            Refused { is_final: failures >= UNREACHABLE_LIMIT, ..fail(StatusCode::BAD_GATEWAY, reason) }
        };
        let mut reply = sent.map_err(|error| unreachable(error.into()))?;
        self.setup.batch.iter().for_each(|batch| batch.note_reply(&reply));
        // Claude Code would try a wrong key for three minutes.
        if reply.status() == StatusCode::UNAUTHORIZED && !matches!(upstream.login, Login::Subscription(_)) {
            forbid_retry(reply.headers_mut());
        }
        if let Some(exchange) = &mut exchange {
            let is_stream = reply
                .headers()
                .get(header::CONTENT_TYPE)
                .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
            exchange.reader = Reader::new(is_stream, self.setup.record_to.is_some());
        }
        let mut scrubber = Scrubber::default();
        scrubber.hide(secret.expose(), &self.setup.placeholder);
        let watch = move |chunk: Option<&[u8]>| {
            exchange.iter_mut().for_each(|exchange| exchange.reader.feed(chunk));
            // Charged before the jail sees the last event, and can send its next request.
            exchange.take_if(|exchange| exchange.reader.is_whole);
        };
        scrubber.relay(reply, watch).map_err(unreachable)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut state = locked(&self.api.state);
        let is_charged = self.status.is_none_or(|status| status.is_success());
        let usage = self.reader.charge(self.body.len());
        let spend = if self.speaker == Speaker::Oracle { &mut state.oracle } else { &mut state.agent };
        let cost_usd = is_charged.then(|| {
            spend.add(self.reader.model.as_ref().unwrap_or(&self.summary.model), &usage, !self.reader.is_whole)
        });
        self.permit.iter_mut().for_each(|permit| permit.cost_usd = cost_usd);
        if is_charged && self.reader.is_whole && self.api.setup.record_to.is_some() {
            state.recorder.add(&self.speaker, &self.body, Reply::from_content(&self.reader.content, usage));
        }
        // A request that got no answer is logged with its reason, by `Api::answer`.
        if self.status != Some(StatusCode::BAD_GATEWAY) {
            let from = if self.speaker == Speaker::Oracle { "oracle" } else { "agent" }.into();
            let (request, status) = (
                format!("POST /v1/messages ({})", self.summary.model),
                self.status.map_or(0, |status| status.as_u16()),
            );
            self.api.audit.log(Entry::Request {
                from,
                request,
                verdict: Verdict::Allowed,
                reason: None,
                status,
                cost_usd,
            });
        }
    }
}
