//! The model's API as the jail sees it: a few paths, one placeholder, and a budget.

mod exchange;
mod live;
mod prices;
mod refusals;
mod scripts;
mod turn_limit;
mod turns;
mod unasked;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::Instant;

use self::exchange::{Exchange, Progress};
pub use self::scripts::Upcoming;
use super::batch_link::Link;
use super::dialect::{Call, CallResult, Dialect, News, Route, Summary};
use super::ledger::Spend;
use super::login::{Clients, Upstream};
use super::reader::Reader;
use super::replay::{Player, Recorder, Speaker};
use super::reply::{BYTES_PER_TOKEN, Usage};
use super::script::{Script, WORKSPACE};
use super::{Messages, openai};
use crate::config::{ApiName, Prices};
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
const OVERHEARD_LIMIT: usize = 1024;
const SCRIPTED_DIALECTS: &[&dyn Dialect] = &[&Messages, &openai::Responses, &openai::Chat];

#[derive(Debug)]
pub enum Model {
    Live(Box<Upstream>),
    Scripted(Script),
}

#[derive(Debug)]
pub struct ApiSetup {
    pub model: Model,
    /// For the oracle and the judges alone, where one of them has a model of this other API.
    pub second: Option<(ApiName, Upstream)>,
    pub prices: Prices,
    pub placeholder: String,
    /// Another, so that the agent cannot speak as the oracle where both share a loopback.
    pub oracle_placeholder: String,
    pub budget_usd: Option<f64>,
    /// For an agent that does not keep to this limit by itself.
    pub max_turns: Option<u64>,
    pub allows_web_search: bool,
    pub client: Client,
    pub record_to: Option<PathBuf>,
    /// The work folder, as the agent sees it.
    pub workspace: String,
    pub batch: Option<Arc<Link>>,
}

/// What runs in the jail. It decides which requests are turns, which a script answers and a recording keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// Each of its requests is a turn.
    Program,
    AgentWithoutTools,
    /// A request without a tool is none of its turns.
    AgentWithTools,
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
    /// The script ran out, or the session no longer goes as it says.
    Script(String),
    /// The API keeps refusing a session's requests, and waiting will not cure that.
    Refused(String),
}

/// What the broker saw an agent do.
#[derive(Debug)]
pub enum Overheard {
    /// The prompt that a subagent started with.
    Opening(String),
    Call(Call),
    Result(CallResult),
}

pub struct Api {
    pub setup: ApiSetup,
    outside: Arc<Outside>,
    audit: Arc<Audit>,
    clients: Clients,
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
    player: Option<Player>,
    recorder: Recorder,
    /// Present if a session's driver follows the agent.
    listener: Option<mpsc::Sender<(Option<String>, Overheard)>>,
    has_background_work: bool,
    has_background_commands: bool,
    judged_check: Option<(String, String)>,
    is_agent_dismissed: bool,
    /// The replies to the main agent since the user's last message, and whether it has asked for one too many.
    turns_taken: (u64, bool),
    /// Failures in a row to reach the upstream.
    unreachable: u32,
    refusals: refusals::Refusals,
    /// The model and the spend of the oracle's or a judge's tries at the latest question.
    consulted: Option<(String, Spend)>,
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

    fn dialects(&self) -> &'static [&'static dyn Dialect] {
        self.upstream().map_or(SCRIPTED_DIALECTS, |upstream| upstream.dialects)
    }

    pub fn is_anthropic(&self) -> bool {
        self.upstream().is_some_and(|upstream| upstream.answers_by_name)
    }
}

/// Where a request goes.
#[derive(Clone, Copy)]
struct Way {
    dialect: &'static dyn Dialect,
    /// Absent if no dialect has it.
    route: Option<Route>,
    is_to_second: bool,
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
    pub fn new(setup: ApiSetup, outside: Arc<Outside>, audit: Arc<Audit>) -> Api {
        let player = match &setup.model {
            Model::Scripted(script) => Some(Player::new(script.replacing(WORKSPACE, &setup.workspace))),
            Model::Live(_) => None,
        };
        let (state, (clients, stop)) = (State { player, ..State::default() }.into(), Default::default());
        Api {
            setup,
            outside,
            audit,
            clients,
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

    /// Tells from now on of the main agent's calls, and of each subagent's calls and results with its id. An agent may
    /// keep some out of its own output.
    pub fn listen(&self) -> mpsc::Receiver<(Option<String>, Overheard)> {
        let (sender, receiver) = mpsc::channel(OVERHEARD_LIMIT);
        locked(&self.state).listener = Some(sender);
        receiver
    }

    /// The session is over, so no more of the agent's requests are paid for.
    pub fn dismiss_agent(&self) {
        locked(&self.state).is_agent_dismissed = true;
    }

    fn is_overheard(&self, speaker: &Speaker) -> bool {
        matches!(speaker, Speaker::Subagent(_)) && locked(&self.state).listener.is_some()
    }

    fn overhear(&self, speaker: &Speaker, things: impl Iterator<Item = Overheard>) {
        let subagent = if let Speaker::Subagent(id) = speaker { Some(id) } else { None };
        if let Some(listener) = &locked(&self.state).listener {
            things.for_each(|thing| drop(listener.try_send((subagent.cloned(), thing))));
        }
    }

    /// The dialect in which to ask the oracle or a judge that has this model.
    pub fn dialect_for(&self, model: &str) -> &'static dyn Dialect {
        match &self.setup.second {
            Some((api, upstream)) if ApiName::of_model(model) == Some(*api) => upstream.dialects[0],
            _ => self.setup.model.dialects()[0],
        }
    }

    fn way(&self, head: &Parts, caller: Caller) -> Way {
        let first = self.setup.model.dialects();
        let second = self.setup.second.iter().filter(|_| caller == Caller::Oracle).flat_map(|(_, it)| it.dialects);
        let mut ways = first.iter().chain(second).enumerate().map(|(index, dialect)| Way {
            dialect: *dialect,
            route: dialect.route(head.method.as_str(), head.uri.path()),
            is_to_second: index >= first.len(),
        });
        ways.find(|way| way.route.is_some()).unwrap_or(Way { dialect: first[0], route: None, is_to_second: false })
    }

    pub async fn answer(self: Arc<Self>, request: Request<Body>, caller: Caller) -> Response {
        let (head, body) = request.into_parts();
        let line = format!(
            "{} {}",
            crate::host::text::clip(head.method.as_str(), 20),
            crate::host::text::clip(head.uri.path(), 200)
        );
        let way = self.way(&head, caller);
        let Refused { status, verdict, reason, is_final } =
            match self.serve(head, body, way, caller, line.clone()).await {
                Ok(response) => return response,
                Err(refused) => refused,
            };
        let mut response = way.dialect.error(status, &format!("brig: {reason}"));
        if is_final {
            way.dialect.forbid_retry(response.headers_mut());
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
        Way { dialect, route, is_to_second }: Way,
        caller: Caller,
        line: String,
    ) -> Result<Response, Refused> {
        let route = route.ok_or_else(|| refuse("the agent has no need of this path"))?;
        if route == Route::Ping {
            return Ok(respond(StatusCode::OK, "application/json", "{}"));
        }
        let placeholder =
            if caller == Caller::Agent { &self.setup.placeholder } else { &self.setup.oracle_placeholder };
        if !has_only_key(&head.headers, dialect.key_header(), placeholder) {
            return Err(refuse("only the key that brig gave the jail is accepted"));
        }
        self.audit.check().map_err(|error| fail(StatusCode::FORBIDDEN, error))?;
        let mut exchange = Exchange {
            api: self.clone(),
            dialect,
            caller,
            line,
            body: Bytes::new(),
            message: None,
            news: News::default(),
            asked: Instant::now(),
            reader: Reader::new(dialect, false),
            progress: Progress::Unsent,
            lacks_quota: false,
            permit: None,
            held: Vec::new(),
        };
        if route != Route::Read {
            let (body, room) = take_body(body, &self.memory).await?;
            (exchange.body, exchange.held) = (body, vec![room]);
            let summary = self.judge(dialect, &head, &exchange.body)?;
            if route == Route::Generate {
                if caller == Caller::Agent && locked(&self.state).is_agent_dismissed {
                    return Err(fail(StatusCode::FORBIDDEN, "the session is over"));
                }
                let speaker = self.speaker(caller, &summary);
                summary
                    .conversation
                    .iter()
                    .filter(|_| speaker == Speaker::Agent)
                    .for_each(|id| self.audit.note_conversation(id));
                self.check_turn(&speaker)?;
                exchange.news = self.take_news(dialect, &speaker, &exchange.body)?;
                self.wait_for_budget(&summary, &mut exchange).await?;
                exchange.message = Some((speaker, summary));
            }
        }
        let turns = self.turns.get().filter(|_| route == Route::Generate && caller == Caller::Agent);
        if let Some(turns) = turns {
            turns.land();
        }
        let is_turn = exchange.message.as_ref().is_some_and(|(speaker, _)| *speaker == Speaker::Agent);
        let second = self.setup.second.as_ref().filter(|_| is_to_second).map(|(_, upstream)| upstream);
        let response = match second.or(self.setup.model.upstream()) {
            None => self.play(exchange).await?,
            Some(upstream) => self.pass_on(upstream, head, exchange).await?,
        };
        locked(&self.state).turns_taken.0 += u64::from(is_turn && response.status().is_success());
        Ok(match turns {
            Some(turns) => turns::after_refresh(response, dialect, turns.clone()),
            None => response,
        })
    }

    fn judge(&self, dialect: &dyn Dialect, head: &Parts, body: &[u8]) -> Result<Summary, Refused> {
        let summary = dialect.summarize(head, body).map_err(|error| {
            fail(StatusCode::BAD_REQUEST, format_args!("the request is not a JSON object: {error}"))
        })?;
        if let Some(what) = &summary.reaches_out {
            return Err(refuse(format!("{what} would have the API reach past the allow-list")));
        }
        // Anthropic refuses what it does not know, and Claude Code sends it new keys with most releases.
        if let Some(key) = summary.unknown_key.as_ref().filter(|_| !self.setup.model.is_anthropic()) {
            return Err(refuse(format!(
                "brig does not know the key `{key}`, from which a gateway might take an address"
            )));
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
            exchange.permit =
                batch.ask(prices::cost_usd(&self.setup.prices, exchange.dialect, &[&summary.model], &input)).await;
        }
        if self.is_over_budget() {
            self.stop.send_replace(Some(Stop::Budget));
            return Err(fail(StatusCode::FORBIDDEN, super::BUDGET_SPENT));
        }
        Ok(())
    }

    fn speaker(&self, caller: Caller, summary: &Summary) -> Speaker {
        let subagent = summary.subagent.clone();
        let lacks_tools = self.setup.client == Client::AgentWithTools && subagent.is_none();
        let looks_aside = !summary.has_own_tools && (lacks_tools || summary.has_format || summary.searches_web);
        let is_side = self.setup.client != Client::Program && (summary.is_aside || looks_aside);
        match caller {
            Caller::Oracle => locked(&self.state).judged_check.clone().map_or(Speaker::Oracle, Speaker::Judge),
            Caller::Agent if is_side => Speaker::Side,
            Caller::Agent => subagent.map_or(Speaker::Agent, Speaker::Subagent),
        }
    }

    /// Reads what is new in a request, if anything has a use for that.
    fn take_news(&self, dialect: &dyn Dialect, speaker: &Speaker, body: &[u8]) -> Result<News, Refused> {
        let has_script = self.setup.record_to.is_some() || self.setup.model.upstream().is_none();
        if !(speaker.is_agent() && (has_script || self.is_overheard(speaker))) {
            return Ok(News::default());
        }
        let news = dialect.news(body);
        if news.results.is_empty() && self.is_overheard(speaker) {
            self.overhear(speaker, [Overheard::Opening(dialect.opening_texts(body).concat())].into_iter());
        }
        self.overhear(speaker, news.results.iter().cloned().map(Overheard::Result));
        self.hear(speaker, &news, || dialect.opening_texts(body)).map(|()| news)
    }
}
