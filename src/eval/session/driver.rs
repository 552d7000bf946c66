//! The conversation with the agent, from the prompt until something ends it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::{Map, Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::entries::Entries;
use super::lines::{self, Lines};
use super::stdout::StdoutWriter;
use super::transcript::Transcript;
use super::user::{Query, SyntheticUser};
use super::{Ending, Options, oracle};
use crate::agent::Agent;
use crate::agent::protocol::{Event, Protocol, Question, Start, ToolKind};
use crate::host::progress::Progress;
use crate::host::text::{clip, inert_line, say};
use crate::launch::{JailEvent, RunningJail, Services, Signals};
use crate::model::{OracleReply, Stop};
use crate::plan::Plan;

/// How long the agent has to leave by itself, running its SessionEnd hooks.
const FAREWELL: Duration = Duration::from_secs(10);
/// The most messages to the agent, and questions to the oracle, that may wait.
const BACKLOG_LIMIT: usize = 256;
const WARNING_LIMIT: usize = 50;

/// What an answer from the oracle is for.
enum Purpose {
    /// The request, and each question with its answer if that is fixed.
    Questions {
        request: Value,
        answers: Vec<(String, Option<String>)>,
    },
    Turn,
}

type Asking<'a> = Pin<Box<dyn Future<Output = (Purpose, Result<OracleReply>)> + 'a>>;

pub struct Driver<'a> {
    agent: &'static dyn Agent,
    protocol: Box<dyn Protocol + 'a>,
    plan: &'a Plan,
    services: &'a Services,
    verbose: bool,
    pub transcript: Transcript,
    pub entries: Entries,
    pub warnings: Vec<String>,
    /// As the agent last counted them.
    pub turns: u64,
    user: SyntheticUser<'a>,
    progress: Progress,
    activity: String,
    to_agent: Option<mpsc::Sender<Value>>,
    /// Polled one at a time, in order.
    asking: VecDeque<Asking<'a>>,
    messages_sent: usize,
}

impl<'a> Driver<'a> {
    pub fn new(agent: &'static dyn Agent, plan: &'a Plan, services: &'a Services, options: Options) -> Driver<'a> {
        let progress = Progress::new();
        Driver {
            agent,
            protocol: agent.protocol(&plan.config),
            plan,
            services,
            verbose: options.verbose,
            transcript: Transcript::new(agent, plan, options.format, StdoutWriter::start(progress.clone())),
            entries: Entries::default(),
            warnings: Vec::new(),
            turns: 0,
            user: SyntheticUser::new(&plan.config.user, plan.config.prompt.as_deref().unwrap_or_default()),
            progress,
            activity: "starting".into(),
            to_agent: None,
            asking: VecDeque::new(),
            messages_sent: 0,
        }
    }

    pub async fn drive(
        &mut self,
        running: &mut RunningJail,
        signals: &mut Signals,
        talk: std::os::unix::net::UnixStream,
        errors: std::os::unix::net::UnixStream,
    ) -> Result<Ending> {
        let api = self.services.broker.api.clone().context("there is no model")?;
        let (output, mut input) = UnixStream::from_std(talk)?.into_split();
        let errors = tokio::spawn(lines::tail(UnixStream::from_std(errors)?, self.verbose));
        let (sender, mut outbox) = mpsc::channel::<Value>(BACKLOG_LIMIT);
        // Its own task, so that an agent that reads nothing cannot keep the time limit from being seen.
        tokio::spawn(async move {
            while let Some(message) = outbox.recv().await
                && input.write_all(format!("{message}\n").as_bytes()).await.is_ok()
            {}
        });
        self.to_agent = Some(sender);
        self.say_to_agent(self.plan.config.prompt.as_deref().unwrap_or_default())?;

        let (agent, limit) = (self.agent, self.plan.config.time_limit());
        let (mut output, mut time_limit, mut stop) =
            (Lines::new(output), std::pin::pin!(tokio::time::sleep(limit)), api.stop.subscribe());
        let (mut tick, mut exit) = (tokio::time::interval(Duration::from_millis(100)), None);
        let ending = loop {
            let outcome = tokio::select! {
                biased;
                () = &mut time_limit => return Ok(Ending::Timeout),
                () = interrupted(signals) => return Ok(Ending::Interrupted),
                _ = tick.tick(), if self.progress.is_shown() => {
                    self.progress.show(&format!("turn {} · {} · ${:.4}", self.messages_sent, clip(&self.activity, 30), api.cost_usd()));
                    None
                }
                happened = ended(agent, running), if exit.is_none() => {
                    exit = Some(happened?);
                    None
                }
                Some((purpose, reply)) = async { Some(self.asking.front_mut()?.await) } => {
                    self.asking.pop_front();
                    self.on_oracle(purpose, reply)?
                }
                line = async { self.transcript.stdout.room().await; output.next().await } => match line? {
                    Some(line) => self.on_line(&line)?,
                    None => return early_exit(agent, exit, running, errors).await,
                },
                // After the agent's own words, so that the transcript has all that led up to it.
                Ok(()) = stop.changed() => Some(Ending::Budget),
            };
            if let Some(ending) = outcome {
                break ending;
            }
        };
        let ending = match api.stop.borrow().clone() {
            Some(Stop::ScriptRanOut(lack)) => Ending::Error(lack),
            _ if api.is_over_budget() => Ending::Budget,
            _ => ending,
        };

        self.asking.clear();
        if let Some(message) = self.protocol.farewell(ending == Ending::Completed) {
            let _ = self.send(message);
        }
        self.to_agent = None;
        let drain = async {
            while let Ok(Some(_)) = output.next().await {}
            std::future::pending::<()>().await;
        };
        if exit.is_none() {
            tokio::select! {
                _ = tokio::time::timeout(FAREWELL, ended(agent, running)) => {}
                () = interrupted(signals) => {}
                () = drain => {}
            }
        }
        Ok(ending)
    }

    pub fn finish(&mut self, footer: Value, is_hasty: bool) -> std::io::Result<()> {
        self.progress.clear();
        self.transcript.close(&footer).and(self.transcript.stdout.close(is_hasty))
    }

    /// Adds an entry that the synthetic user sees too.
    fn add(&mut self, entry: Value) -> Result<()> {
        self.user.observe(&entry);
        self.record(entry)
    }

    fn record(&mut self, entry: Value) -> Result<()> {
        self.transcript.add(entry).context("cannot write the transcript")
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < WARNING_LIMIT && !self.warnings.contains(&warning) {
            self.progress.around(|| say(inert_line(&warning)));
            self.warnings.push(warning);
        }
    }

    fn send(&self, message: Value) -> Result<()> {
        let is_full =
            |sender: &mpsc::Sender<Value>| matches!(sender.try_send(message), Err(mpsc::error::TrySendError::Full(_)));
        anyhow::ensure!(
            !self.to_agent.as_ref().is_some_and(is_full),
            "the agent keeps asking, and does not read the answers"
        );
        Ok(())
    }

    fn say_to_agent(&mut self, text: &str) -> Result<()> {
        self.messages_sent += 1;
        self.activity = "thinking".into();
        self.add(json!({"user": text}))?;
        let message = self.protocol.user_message(text);
        self.send(message)
    }

    fn on_line(&mut self, line: &[u8]) -> Result<Option<Ending>> {
        let Some(events) = self.protocol.read(line) else {
            self.warn("the agent wrote lines that are not JSON; they are left out".into());
            return Ok(None);
        };
        for event in events {
            if let Some(ending) = self.on_event(event)? {
                return Ok(Some(ending));
            }
        }
        Ok(None)
    }

    fn on_event(&mut self, event: Event) -> Result<Option<Ending>> {
        match (self.entries.of(&event), &event) {
            // The user sees the questions when they are put.
            (Some(entry), Event::Called(call)) if call.kind == ToolKind::Question => self.record(entry)?,
            (Some(entry), _) => self.add(entry)?,
            (None, _) => {}
        }
        match event {
            Event::Started(start) => self.on_start(start)?,
            Event::Called(call) => self.activity = clip(&call.name, 100).into_owned(),
            Event::Asked { request, call, questions } => self.on_questions(request, &call, &questions)?,
            Event::Respond(message) => self.send(message)?,
            Event::CountedTurns(turns) => self.turns = turns,
            Event::Idle => return self.on_idle(),
            Event::OutOfTurns => return Ok(Some(Ending::MaxTurns)),
            Event::Failed(why) => return Ok(Some(Ending::Error(why))),
            Event::Said(_) | Event::Thought(_) | Event::Returned(_) | Event::BackgroundEnded(_) | Event::HookRan(_) => {
            }
        }
        Ok(None)
    }

    fn on_start(&mut self, start: Start) -> Result<()> {
        self.transcript.open(&start).context("cannot write the transcript")?;
        for warning in start.warnings {
            self.warn(warning);
        }
        Ok(())
    }

    /// The turn is over: the user writes again, or the session ends.
    fn on_idle(&mut self) -> Result<Option<Ending>> {
        let (user, follow_ups) = (&self.plan.config.user, self.messages_sent - 1);
        match user.messages.get(follow_ups) {
            _ if !self.asking.is_empty() => {}
            Some(message) => self.say_to_agent(message)?,
            None if follow_ups - user.messages.len() >= user.max_turns as usize => return Ok(Some(Ending::Completed)),
            None => self.ask(Purpose::Turn, self.user.query_for_turn()),
        }
        Ok(None)
    }

    fn ask(&mut self, purpose: Purpose, query: Query) {
        let (agent, plan, services) = (self.agent, self.plan, self.services);
        self.activity = "oracle".into();
        self.asking.push_back(Box::pin(async move { (purpose, oracle::ask(agent, plan, services, query).await) }));
    }

    fn on_questions(&mut self, request: Value, call: &str, questions: &[Question]) -> Result<()> {
        if self.asking.len() >= BACKLOG_LIMIT {
            let message = self.protocol.decline(request);
            return self.send(message);
        }
        self.entries.note_questions(call, questions);
        let answers: Vec<_> =
            questions.iter().map(|question| (question.question.clone(), self.user.fixed_answer(question))).collect();
        let open: Vec<_> = questions
            .iter()
            .zip(&answers)
            .filter(|(_, (_, fixed))| fixed.is_none())
            .map(|(question, _)| question)
            .collect();
        let purpose = Purpose::Questions { request, answers };
        if open.is_empty() {
            return self
                .on_oracle(
                    purpose,
                    Ok(OracleReply { reasoning: Some("Fixed by user.answers.".into()), ..OracleReply::default() }),
                )
                .map(drop);
        }
        self.ask(purpose, self.user.query_for_answers(&open));
        Ok(())
    }

    fn on_oracle(&mut self, purpose: Purpose, reply: Result<OracleReply>) -> Result<Option<Ending>> {
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                self.add(json!({"oracle": "error", "reason": format!("{error:#}")}))?;
                return Ok(Some(Ending::Error(format!("the oracle failed: {error:#}"))));
            }
        };
        match purpose {
            Purpose::Questions { request, answers } => {
                let mut given = reply.answers.iter().flatten().map(|answer| answer.text());
                let answers: Map<String, Value> = answers
                    .into_iter()
                    .map(|(question, fixed)| (question, fixed.or_else(|| given.next()).into()))
                    .collect();
                self.add(
                    json!({"oracle": "ask_user", "answers": answers, "reasoning": reply.reasoning.unwrap_or_default()}),
                )?;
                let message = self.protocol.answer(request, answers);
                self.send(message)?;
            }
            Purpose::Turn => {
                let entry = json!({"oracle": "turn", "decision": reply.decision, "message": reply.message, "reasoning": reply.reasoning});
                self.add(crate::config::without_unset(&entry, 1))?;
                let Some(message) = reply.message else { return Ok(Some(Ending::Completed)) };
                self.say_to_agent(&message)?;
            }
        }
        Ok(None)
    }
}

async fn interrupted(signals: &mut Signals) {
    while !matches!(signals.next().await, Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT) {}
}

/// Waits for the agent's end, and says how it came.
async fn ended(agent: &dyn Agent, running: &mut RunningJail) -> Result<String> {
    loop {
        match running.next().await? {
            JailEvent::Ended(status) => return Ok(format!("exit code {}", status.code())),
            JailEvent::NotStarted(error) => {
                anyhow::bail!("cannot run {} in the jail: {error}; grant what it needs with --allow-read", agent.name())
            }
            JailEvent::Stopped => {}
        }
    }
}

/// Why the agent's output ended while the session was under way.
async fn early_exit(
    agent: &dyn Agent,
    known: Option<String>,
    running: &mut RunningJail,
    errors: tokio::task::JoinHandle<String>,
) -> Result<Ending> {
    const PATIENCE: Duration = Duration::from_millis(200);
    let how = match known {
        Some(how) => how,
        None => {
            tokio::time::timeout(PATIENCE, ended(agent, running)).await.unwrap_or(Ok("it closed its output".into()))?
        }
    };
    let said = tokio::time::timeout(PATIENCE, errors).await.ok().and_then(Result::ok).filter(|said| !said.is_empty());
    Ok(Ending::Error(format!(
        "the agent left before the session was over: {how}{}",
        said.map(|said| format!(". It said: {said}")).unwrap_or_default()
    )))
}
