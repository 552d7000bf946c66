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
use super::outlet::Outlet;
use super::transcript::Transcript;
use super::user::{Query, SyntheticUser};
use super::{Ending, Options, oracle};
use crate::agent::protocol::{self, items, text};
use crate::host::progress::Progress;
use crate::host::text::{clip, inert_line, say};
use crate::launch::{Cell, Happening, Services, Signals};
use crate::model::{OracleReply, Stop};
use crate::plan::Plan;

/// How long the agent has to leave by itself, running its SessionEnd hooks.
const FAREWELL: Duration = Duration::from_secs(10);
/// The most messages to the agent, and questions to the oracle, that may wait.
const BACKLOG_LIMIT: usize = 256;
const WARNING_LIMIT: usize = 50;

/// What an answer from the oracle is for.
enum Purpose {
    /// A call's request id and input, and each question with its answer if that is fixed.
    Questions {
        id: Value,
        input: Value,
        answers: Vec<(String, Option<String>)>,
    },
    Turn,
}

type Asking<'a> = Pin<Box<dyn Future<Output = (Purpose, Result<OracleReply>)> + 'a>>;

pub struct Driver<'a> {
    plan: &'a Plan,
    services: &'a Services,
    verbose: bool,
    pub transcript: Transcript,
    pub entries: Entries,
    pub warnings: Vec<String>,
    /// As the last result counted them.
    pub turns: u64,
    user: SyntheticUser<'a>,
    progress: Progress,
    activity: String,
    to_agent: Option<mpsc::Sender<Value>>,
    /// Polled one at a time, in order.
    asking: VecDeque<Asking<'a>>,
    messages_sent: usize,
    has_started: bool,
    /// Whether the agent says when it is idle. If it does, a result is not the end of its turn.
    tells_idle: bool,
    has_result: bool,
    has_background_work: bool,
}

impl<'a> Driver<'a> {
    pub fn new(plan: &'a Plan, services: &'a Services, options: Options) -> Driver<'a> {
        let progress = Progress::new();
        Driver {
            plan,
            services,
            verbose: options.verbose,
            transcript: Transcript::new(plan, options.format, Outlet::start(progress.clone())),
            entries: Entries::default(),
            warnings: Vec::new(),
            turns: 0,
            user: SyntheticUser::new(&plan.config.user, plan.config.prompt.as_deref().unwrap_or_default()),
            progress,
            activity: "starting".into(),
            to_agent: None,
            asking: VecDeque::new(),
            messages_sent: 0,
            has_started: false,
            tells_idle: false,
            has_result: false,
            has_background_work: false,
        }
    }

    pub async fn drive(
        &mut self,
        cell: &mut Cell,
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

        let limit = self.plan.config.time_limit();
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
                happened = ended(cell), if exit.is_none() => {
                    exit = Some(happened?);
                    None
                }
                Some((purpose, reply)) = async { Some(self.asking.front_mut()?.await) } => {
                    self.asking.pop_front();
                    self.on_oracle(purpose, reply)?
                }
                line = async { self.transcript.outlet.room().await; output.next().await } => match line? {
                    Some(line) => self.on_line(&line)?,
                    None => return early_exit(exit, cell, errors).await,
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

        // Closing its input is the quicker way, but is not heeded while work goes on.
        self.asking.clear();
        if self.has_background_work || ending != Ending::Completed {
            let _ = self.send(protocol::request("end_session"));
        }
        self.to_agent = None;
        let drain = async {
            while let Ok(Some(_)) = output.next().await {}
            std::future::pending::<()>().await;
        };
        if exit.is_none() {
            tokio::select! {
                _ = tokio::time::timeout(FAREWELL, ended(cell)) => {}
                () = interrupted(signals) => {}
                () = drain => {}
            }
        }
        Ok(ending)
    }

    pub fn finish(&mut self, footer: Value, is_hasty: bool) -> std::io::Result<()> {
        self.progress.clear();
        self.transcript.close(&footer).and(self.transcript.outlet.close(is_hasty))
    }

    fn add(&mut self, entry: Value) -> Result<()> {
        self.user.observe(&entry);
        if let Some(tool) = entry["tool"].as_str() {
            self.activity = clip(tool, 100).into_owned();
        }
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

    fn say_to_agent(&mut self, message: &str) -> Result<()> {
        (self.messages_sent, self.has_result, self.activity) = (self.messages_sent + 1, false, "thinking".into());
        self.add(json!({"user": message}))?;
        self.send(protocol::user_message(message))
    }

    fn on_line(&mut self, line: &[u8]) -> Result<Option<Ending>> {
        let Some(event) = protocol::parse(line) else {
            self.warn("the agent wrote lines that are not JSON; they are left out".into());
            return Ok(None);
        };
        for entry in self.entries.of(&event) {
            self.add(entry)?;
        }
        match (text(&event["type"]), text(&event["subtype"])) {
            ("system", "init") if !self.has_started => self.on_start(&event)?,
            ("system", "task_started") => self.has_background_work = true,
            ("system", "model_fallback") => {
                let [from, to] = ["original_model", "fallback_model"].map(|key| clip(text(&event[key]), 100));
                return Ok(Some(Ending::Error(format!(
                    "Claude Code changed the model from {from} to {to}; name one that the account can use"
                ))));
            }
            ("system", "session_state_changed") => {
                self.tells_idle = true;
                if event["state"] == "idle" && self.has_result {
                    return self.on_idle();
                }
            }
            ("control_request", _) => self.on_request(&event["request_id"], &event["request"])?,
            ("result", _) => return self.on_result(&event),
            _ => {}
        }
        Ok(None)
    }

    fn on_start(&mut self, init: &Value) -> Result<()> {
        self.has_started = true;
        self.transcript.open(init).context("cannot write the transcript")?;
        for warning in protocol::shortfalls(&self.plan.config, init) {
            self.warn(warning);
        }
        Ok(())
    }

    fn on_result(&mut self, result: &Value) -> Result<Option<Ending>> {
        (self.turns, self.has_result) = (result["num_turns"].as_u64().unwrap_or(0), true);
        if result["subtype"] == "error_max_turns" || result["terminal_reason"] == "max_turns" {
            return Ok(Some(Ending::MaxTurns));
        }
        // An error from the API arrives as a `success` with `is_error`.
        if result["is_error"] == true || result["subtype"] != "success" {
            let said: Vec<&str> =
                [&result["result"]].into_iter().chain(items(&result["errors"])).filter_map(Value::as_str).collect();
            return Ok(Some(Ending::Error(format!("the agent failed: {}", clip(&said.join("; "), 2000)))));
        }
        if self.tells_idle { Ok(None) } else { self.on_idle() }
    }

    /// The turn is over: the user writes again, or the session ends.
    fn on_idle(&mut self) -> Result<Option<Ending>> {
        self.has_result = false;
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
        let (plan, services) = (self.plan, self.services);
        self.activity = "oracle".into();
        self.asking.push_back(Box::pin(async move { (purpose, oracle::ask(plan, services, query).await) }));
    }

    /// The jail is the boundary, so every tool is allowed. Only a question needs the user.
    fn on_request(&mut self, id: &Value, request: &Value) -> Result<()> {
        let input = &request["input"];
        match (text(&request["subtype"]), text(&request["tool_name"])) {
            ("can_use_tool", "AskUserQuestion") => {}
            ("can_use_tool", _) => return self.send(protocol::allow(id, input)),
            _ => return self.send(protocol::unsupported(id)),
        }
        let Some(questions) = protocol::questions(input).filter(|_| self.asking.len() < BACKLOG_LIMIT) else {
            return self.send(protocol::deny(id, "Ask one to four questions, each with up to four options."));
        };
        self.entries.note_questions(&request["tool_use_id"], input);
        let answers: Vec<_> =
            questions.iter().map(|question| (question.question.clone(), self.user.fixed_answer(question))).collect();
        let open: Vec<_> = questions
            .iter()
            .zip(&answers)
            .filter(|(_, (_, fixed))| fixed.is_none())
            .map(|(question, _)| question)
            .collect();
        let purpose = Purpose::Questions { id: id.clone(), input: input.clone(), answers };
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
            Purpose::Questions { id, mut input, answers } => {
                let mut given = reply.answers.iter().flatten().map(|answer| answer.text());
                let answers: Map<String, Value> = answers
                    .into_iter()
                    .map(|(question, fixed)| (question, fixed.or_else(|| given.next()).into()))
                    .collect();
                self.add(
                    json!({"oracle": "ask_user", "answers": answers, "reasoning": reply.reasoning.unwrap_or_default()}),
                )?;
                input["answers"] = answers.into();
                self.send(protocol::allow(&id, &input))?;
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
async fn ended(cell: &mut Cell) -> Result<String> {
    loop {
        match cell.next().await? {
            Happening::Ended(status) => return Ok(format!("exit code {}", status.code())),
            Happening::NotStarted(error) => {
                anyhow::bail!("cannot run Claude Code in the jail: {error}; grant what it needs with --allow-read")
            }
            Happening::Stopped => {}
        }
    }
}

/// Why the agent's output ended while the session was under way.
async fn early_exit(known: Option<String>, cell: &mut Cell, errors: tokio::task::JoinHandle<String>) -> Result<Ending> {
    const PATIENCE: Duration = Duration::from_millis(200);
    let how = match known {
        Some(how) => how,
        None => tokio::time::timeout(PATIENCE, ended(cell)).await.unwrap_or(Ok("it closed its output".into()))?,
    };
    let said = tokio::time::timeout(PATIENCE, errors).await.ok().and_then(Result::ok).filter(|said| !said.is_empty());
    Ok(Ending::Error(format!(
        "the agent left before the session was over: {how}{}",
        said.map(|said| format!(". It said: {said}")).unwrap_or_default()
    )))
}
