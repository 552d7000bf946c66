//! The model's API as the jail sees it: a few paths, one placeholder, and a budget.

mod exchange;
mod live;
mod turns;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::Instant;

use self::exchange::{Exchange, Progress};
use super::batch_link::Link;
use super::dialect::{Dialect, Route, Summary};
use super::ledger::Spend;
use super::login::Upstream;
use super::reader::Reader;
use super::reply::{BYTES_PER_TOKEN, Reading, Usage};
use super::script::{OracleReply, Script, WORKSPACE};
use super::scripted::{Player, Recorder, Speaker};
use crate::host::threads::locked;
use crate::net::Outside;
use crate::net::http::{Body, Response, respond};
use crate::store::audit::{Audit, Denial, Entry, Verdict};
use crate::workspace::Turns;

/// The API's own limit.
const BODY_LIMIT: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// The bytes of all requests that are held at a time.
const MEMORY_LIMIT: usize = 512 << 20;
/// Requests under way at a time where there is a budget. This bounds how far a flood can pass it.
const IN_FLIGHT_LIMIT: usize = 16;

#[derive(Debug)]
pub enum Model {
    Live(Box<Upstream>),
    Scripted(Script),
}

#[derive(Debug)]
pub struct ApiSetup {
    pub dialect: &'static dyn Dialect,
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
    in_flight: Arc<Semaphore>,
    memory: Arc<Semaphore>,
    state: Mutex<State>,
    pub stop: watch::Sender<Option<Stop>>,
    /// Set if the agent works in a copy of the user's folder.
    pub turns: OnceLock<Turns>,
}

#[derive(Default)]
struct State {
    agent: Spend,
    oracle: Spend,
    player: Player,
    recorder: Recorder,
    /// Failures in a row to reach the upstream.
    unreachable: u32,
}

/// A request that will not be served.
struct Refused {
    status: StatusCode,
    verdict: Verdict,
    reason: String,
    is_final: bool,
}

impl Caller {
    fn name(self) -> &'static str {
        if self == Caller::Agent { "agent" } else { "oracle" }
    }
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

fn has_only_key(headers: &HeaderMap, key_header: &str, placeholder: &str) -> bool {
    let keys = headers.get_all(key_header).iter().chain(headers.get_all(header::AUTHORIZATION));
    let mut keys = keys.map(|key| key.as_bytes().strip_prefix(b"Bearer ").unwrap_or(key.as_bytes())).peekable();
    keys.peek().is_some() && keys.all(|key| key == placeholder.as_bytes())
}

/// Room is taken as bytes arrive, so a client that stalls keeps no other waiting.
async fn take_body(mut body: Body, memory: &Arc<Semaphore>) -> Result<(Bytes, OwnedSemaphorePermit), Refused> {
    let reserve = |bytes: usize| {
        let busy = fail(StatusCode::SERVICE_UNAVAILABLE, "too many large requests are under way; try again");
        memory.clone().try_acquire_many_owned(bytes as u32).or(Err(Refused { is_final: false, ..busy }))
    };
    let (deadline, mut bytes, mut room) = (Instant::now() + BODY_TIMEOUT, Vec::new(), reserve(0)?);
    while (bytes.len() as u64).saturating_add(body.size_hint().lower()) <= BODY_LIMIT as u64 {
        let data = match tokio::time::timeout_at(deadline, body.frame()).await {
            Ok(None) => return Ok((bytes.into(), room)),
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            _ => return Err(fail(StatusCode::REQUEST_TIMEOUT, "the request broke off before its end")),
        };
        room.merge(reserve(data.len())?);
        bytes.extend_from_slice(&data);
    }
    Err(fail(StatusCode::PAYLOAD_TOO_LARGE, format_args!("the request is over the limit of {} MiB", BODY_LIMIT >> 20)))
}

impl Api {
    pub fn new(mut setup: ApiSetup, outside: Arc<Outside>, audit: Arc<Audit>) -> Api {
        if let Model::Scripted(script) = &mut setup.model {
            *script = script.replacing(WORKSPACE, &setup.workspace);
        }
        let (client, state, stop) = Default::default();
        Api {
            setup,
            outside,
            audit,
            client,
            in_flight: Arc::new(Semaphore::new(IN_FLIGHT_LIMIT)),
            memory: Arc::new(Semaphore::new(MEMORY_LIMIT)),
            state,
            stop,
            turns: OnceLock::new(),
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
        if script.agent.is_empty() {
            // An earlier recording is worth more than an empty one.
            return Ok(());
        }
        let text = crate::host::yaml_out::document(&serde_json::to_value(script)?);
        crate::host::files::write_atomic(path, text.as_bytes())
            .with_context(|| format!("cannot write the recording {}", path.display()))
    }

    pub async fn answer(self: Arc<Self>, request: Request<Body>, caller: Caller) -> Response {
        let (head, body) = request.into_parts();
        let line = format!(
            "{} {}",
            crate::host::text::clip(head.method.as_str(), 20),
            crate::host::text::clip(head.uri.path(), 200)
        );
        let Refused { status, verdict, reason, is_final } = match self.serve(head, body, caller, line.clone()).await {
            Ok(response) => return response,
            Err(refused) => refused,
        };
        let mut response = self.setup.dialect.error(status, &format!("brig: {reason}"));
        if is_final {
            self.setup.dialect.forbid_retry(response.headers_mut());
        }
        if verdict == Verdict::Refused {
            self.audit.deny(Denial {
                kind: "request",
                target: format!("the model's API ({line})"),
                reason: reason.clone(),
                allow_with: None,
            });
        }
        self.audit.log(Entry::Request {
            from: caller.name().into(),
            request: line,
            verdict,
            reason: Some(reason),
            status: status.as_u16(),
            cost_usd: None,
        });
        response
    }

    async fn serve(
        self: &Arc<Self>,
        head: Parts,
        body: Body,
        caller: Caller,
        line: String,
    ) -> Result<Response, Refused> {
        let dialect = self.setup.dialect;
        let route = dialect.route(head.method.as_str(), head.uri.path());
        let route = route.ok_or_else(|| refuse("the agent has no need of this path"))?;
        if route == Route::Ping {
            return Ok(respond(StatusCode::OK, "application/json", "{}"));
        }
        let placeholder =
            if caller == Caller::Agent { &self.setup.placeholder } else { &self.setup.oracle_placeholder };
        if !has_only_key(&head.headers, dialect.key_header(), placeholder) {
            return Err(refuse("only the key that brig gave the jail is accepted"));
        }
        let mut exchange = Exchange {
            api: self.clone(),
            caller,
            line,
            body: Bytes::new(),
            message: None,
            reader: Reader::new(dialect, false, false),
            progress: Progress::Unsent,
            permit: None,
            held: Vec::new(),
        };
        if route != Route::Read {
            let (body, room) = take_body(body, &self.memory).await?;
            (exchange.body, exchange.held) = (body, vec![room]);
            let summary = self.judge(&head, &exchange.body)?;
            if route == Route::Generate {
                self.wait_for_budget(&summary, &mut exchange).await?;
                exchange.message = Some((self.speaker(caller, &summary), summary));
            }
        }
        let turns = self.turns.get().filter(|_| route == Route::Generate && caller == Caller::Agent);
        if let Some(turns) = turns {
            turns.land();
        }
        let response = match &self.setup.model {
            Model::Scripted(script) => self.play(script, exchange)?,
            Model::Live(upstream) => self.pass_on(upstream, head, exchange).await?,
        };
        Ok(match turns {
            Some(turns) => turns::after_refresh(response, dialect, turns.clone()),
            None => response,
        })
    }

    fn judge(&self, head: &Parts, body: &[u8]) -> Result<Summary, Refused> {
        let summary = self.setup.dialect.summarize(head, body).map_err(|error| {
            fail(StatusCode::BAD_REQUEST, format_args!("the request is not a JSON object: {error}"))
        })?;
        if let Some(what) = &summary.reaches_out {
            return Err(refuse(format!("{what} would have the API reach past the allow-list")));
        }
        if summary.searches_web && !self.setup.allows_web_search {
            return Err(refuse("web search is not granted; add WebSearch to `additional_tools`"));
        }
        Ok(summary)
    }

    /// Waits for a place among the requests under way, and for the batch's leave.
    async fn wait_for_budget(&self, summary: &Summary, exchange: &mut Exchange) -> Result<(), Refused> {
        if self.setup.budget_usd.is_some() || self.setup.batch.is_some() {
            exchange.held.extend(self.in_flight.clone().acquire_owned().await);
        }
        if let Some(batch) = self.setup.batch.as_ref().filter(|_| !self.is_over_budget()) {
            let input = Usage { input_tokens: (exchange.body.len() / BYTES_PER_TOKEN) as u64, ..Usage::default() };
            exchange.permit = batch.ask(self.setup.dialect.cost_usd(&summary.model, &input)).await;
        }
        if self.is_over_budget() {
            self.stop.send_replace(Some(Stop::Budget));
            return Err(fail(StatusCode::FORBIDDEN, super::BUDGET_SPENT));
        }
        Ok(())
    }

    fn speaker(&self, caller: Caller, summary: &Summary) -> Speaker {
        let subagent = summary.subagent.clone();
        let is_side = !summary.has_own_tools
            && (self.setup.agent_has_tools && subagent.is_none() || summary.has_format || summary.searches_web);
        match caller {
            Caller::Oracle => Speaker::Oracle,
            Caller::Agent if is_side => Speaker::Side,
            Caller::Agent => subagent.map_or(Speaker::Agent, Speaker::Subagent),
        }
    }

    fn play(&self, script: &Script, mut exchange: Exchange) -> Result<Response, Refused> {
        let dialect = self.setup.dialect;
        let Some((speaker, summary)) = &exchange.message else {
            return Ok(dialect.scripted_count(exchange.body.len() / BYTES_PER_TOKEN));
        };
        let next = locked(&self.state).player.next(script, speaker, || dialect.opening_texts(&exchange.body));
        let reply = next.map_err(|lack| {
            self.stop.send_replace(Some(Stop::ScriptRanOut(lack.clone())));
            fail(StatusCode::FORBIDDEN, lack)
        })?;
        let id = crate::host::random::hex(16).map_err(|error| fail(StatusCode::BAD_GATEWAY, error))?;
        let content = dialect.content(&reply, &id);
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        // Only what is new counts as input: a count that grew with the conversation would set off compaction.
        let estimate =
            || Usage { input_tokens: 100, output_tokens: tokens(json!(content).to_string().len()), ..Usage::default() };
        let usage = reply.usage.unwrap_or_else(estimate);
        let response = dialect.scripted_reply(summary, &content, &usage, &id);
        let content = self.setup.record_to.is_some().then_some(content);
        exchange.reader.reading = Reading { usage, content, is_whole: true, ..Reading::default() };
        exchange.progress = Progress::Answered(StatusCode::OK);
        Ok(response)
    }
}
