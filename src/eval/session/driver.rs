//! The conversation with the agent, from the prompt until something ends it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::background::Background;
use super::entries::Entries;
use super::exits::{early_exit, ended, interrupted};
use super::lines::{self, Lines};
use super::transcript::Transcript;
use super::user::{Query, SyntheticUser};
use super::{Ending, oracle};
use crate::agent::Agent;
use crate::agent::protocol::{Event, Protocol, Question, Start, ToolKind};
use crate::eval::project::{CANNOT_RENAME, shows_failed_rename};
use crate::host::progress::Progress;
use crate::host::text::{clip, inert_line, say};
use crate::launch::{RunningJail, Services, Signals};
use crate::model::{Api, OracleReply, Overheard, Stop, Upcoming};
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
    api: &'a Api,
    protocol: Box<dyn Protocol + 'a>,
    plan: &'a Plan,
    services: &'a Services,
    verbose: bool,
    pub transcript: Transcript,
    pub entries: Entries,
    pub warnings: Vec<String>,
    /// The agent wrote a line that could not be read, or kept whole.
    pub has_dropped_lines: bool,
    pub has_timed_out: bool,
    /// Those that the agent has told of since the user's last message.
    turns: u64,
    user: SyntheticUser<'a>,
    background: Background,
    progress: Progress,
    activity: String,
    to_agent: Option<mpsc::Sender<Value>>,
    /// Polled one at a time, in order.
    asking: VecDeque<Asking<'a>>,
    messages_sent: usize,
}

impl<'a> Driver<'a> {
    pub fn new(
        plan: &'a Plan,
        services: &'a Services,
        api: &'a Api,
        transcript: Transcript,
        verbose: bool,
    ) -> Driver<'a> {
        let (agent, progress) = (plan.agent, transcript.progress.clone());
        Driver {
            agent,
            api,
            background: Background::new(&plan.config),
            protocol: agent.protocol(&plan.config, &plan.policy.cwd),
            plan,
            services,
            verbose,
            transcript,
            entries: Entries::default(),
            warnings: Vec::new(),
            has_dropped_lines: false,
            has_timed_out: false,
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
        let (api, mut overheard) = (self.api, self.api.listen());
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
        self.protocol.greeting().into_iter().try_for_each(|message| self.send(message))?;
        self.say_to_agent(self.plan.config.prompt.as_deref().unwrap_or_default())?;

        let (agent, limit) = (self.agent, self.plan.config.time_limit());
        let (mut output, mut time_limit, mut stop) =
            (Lines::new(output), std::pin::pin!(tokio::time::sleep(limit)), api.stop.subscribe());
        let (mut tick, mut exit) = (tokio::time::interval(Duration::from_millis(100)), None);
        let ending = loop {
            let outcome = tokio::select! {
                biased;
                () = &mut time_limit => return Ok(self.time_out(limit)),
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
                // Before the agent's own words, so that a subagent's calls come before its end.
                Some((subagent, seen)) = overheard.recv() => {
                    let events = match (subagent, seen) {
                        (Some(subagent), seen) => self.protocol.overhear(subagent, seen),
                        (None, Overheard::Call(call)) => self.protocol.overhear_own(call),
                        (None, Overheard::Result(_) | Overheard::Opening(_)) => Vec::new(),
                    };
                    self.on_events(events)?
                }
                line = async { self.transcript.stdout.room().await; output.next().await } => match line? {
                    Some(line) => self.on_line(&line)?,
                    None => return early_exit(agent, exit, running, errors).await,
                },
                // After the agent's own words, so that the transcript has all that led up to it.
                Ok(()) = stop.changed() => Some(Ending::Budget),
                () = self.background.wait() => self.stop_waiting()?,
            };
            if let Some(ending) = outcome {
                break ending;
            }
        };
        let ending = self.true_ending(ending);
        api.dismiss_agent();

        self.asking.clear();
        let farewell = self.protocol.farewell(ending == Ending::Completed);
        let _ = self.send(farewell);
        self.to_agent = None;
        let drain = async {
            while let Ok(Some(_)) = output.next().await {}
            std::future::pending::<()>().await;
        };
        if exit.is_none() && self.protocol.has_parting_work() {
            tokio::select! {
                _ = tokio::time::timeout(FAREWELL, ended(agent, running)) => {}
                () = interrupted(signals) => {}
                () = drain => {}
            }
        }
        Ok(ending)
    }

    /// The model's replies to the main agent since the user's last message.
    pub fn turns(&self) -> u64 {
        if self.agent.counts_turns() { self.turns } else { self.api.turns_taken() }
    }

    /// Time that went on requests which the API refused says nothing of the agent.
    fn time_out(&mut self, limit: Duration) -> Ending {
        self.has_timed_out = true;
        self.api
            .lasting_refusal(limit / 10)
            .map_or(Ending::Timeout, |why| Ending::Error(format!("the session timed out, as {why}")))
    }

    /// The broker may know better why the agent stopped.
    fn true_ending(&mut self, ending: Ending) -> Ending {
        let stop = self.api.stop.borrow().clone();
        match (stop, self.api.left_over().filter(|_| ending == Ending::Completed)) {
            (Some(Stop::Script(why) | Stop::Refused(why)), _) => Ending::Error(why),
            _ if self.api.is_over_budget() => Ending::Budget,
            _ if self.api.is_out_of_turns() => Ending::MaxTurns,
            (_, Some((left, true))) => Ending::Error(left),
            (_, left) => {
                left.into_iter().for_each(|(left, _)| self.warn(left));
                ending
            }
        }
    }

    /// Adds an entry that the synthetic user sees too.
    fn add(&mut self, entry: Value) -> Result<()> {
        self.user.observe(&entry);
        self.record(entry)
    }

    fn record(&mut self, entry: Value) -> Result<()> {
        self.transcript.add(entry).context("cannot write the transcript")
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < WARNING_LIMIT && !self.warnings.contains(&warning) {
            self.progress.around(|| say(inert_line(&warning)));
            self.warnings.push(warning);
        }
    }

    fn send(&self, message: impl Into<Option<Value>>) -> Result<()> {
        let Some(message) = message.into() else { return Ok(()) };
        let is_full =
            |sender: &mpsc::Sender<Value>| matches!(sender.try_send(message), Err(mpsc::error::TrySendError::Full(_)));
        anyhow::ensure!(
            !self.to_agent.as_ref().is_some_and(is_full),
            "the agent keeps asking, and does not read the answers"
        );
        Ok(())
    }

    fn say_to_agent(&mut self, text: &str) -> Result<()> {
        (self.messages_sent, self.turns) = (self.messages_sent + 1, 0);
        self.api.restart_turns();
        self.activity = "thinking".into();
        self.add(json!({"user": text}))?;
        let message = self.protocol.user_message(text);
        self.send(message)
    }

    fn on_line(&mut self, line: &[u8]) -> Result<Option<Ending>> {
        let Some(events) = self.protocol.read(line) else {
            self.has_dropped_lines |= !line.trim_ascii().is_empty();
            self.warn("the agent wrote lines that are not JSON; they are left out".into());
            return Ok(None);
        };
        self.on_events(events)
    }

    fn on_events(&mut self, events: Vec<Event>) -> Result<Option<Ending>> {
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
        for entry in std::mem::take(&mut self.entries.uncut) {
            self.has_dropped_lines |= self.transcript.add_uncut(&entry).is_err();
        }
        match event {
            Event::Started(start) => self.on_start(start)?,
            Event::Called(call) => self.activity = clip(&call.name, 100).into_owned(),
            Event::Asked { request, call, questions } => self.on_questions(request, &call, &questions)?,
            Event::Respond(message) => self.send(message)?,
            Event::Replied => self.turns += 1,
            Event::Background(tasks) => {
                self.api.note_background(!tasks.is_empty(), tasks.iter().any(|task| task.is_command));
                self.background.update(tasks);
            }
            Event::BackgroundEnded(end) => self.api.note_background_end(&end.call, end.is_error(), &end.text),
            Event::LeftRunning(command) => {
                self.warn(format!("the agent left `{command}` running, and the session went on without waiting for it"))
            }
            Event::Woke => self.background.wake(),
            Event::Idle if self.background.begin_waiting(self.api.upcoming()) => {
                self.activity = "background work".into()
            }
            Event::Idle => return self.on_idle(),
            Event::Returned(result) => {
                self.api.note_result(&result.call, result.outcome, &result.text);
                self.note_overlay_fault(&result.text);
            }
            Event::InnerEnded { outer, inner, text } => self.api.note_inner_result(&outer, inner, &text),
            Event::OutOfTurns => return Ok(Some(Ending::MaxTurns)),
            Event::Failed(why) => return Ok(Some(Ending::Error(why))),
            Event::Said(_) | Event::Thought(_) | Event::HookRan(_) | Event::Compacted { .. } => {}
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

    /// Without this, the author of an eval would take the overlay's limit for the agent's failure.
    fn note_overlay_fault(&mut self, result: &str) {
        let is_layered = self.plan.prepared.as_ref().is_some_and(|prepared| prepared.lower.is_some());
        if is_layered && shows_failed_rename(result) {
            self.warn(CANNOT_RENAME.into());
        }
    }

    fn stop_waiting(&mut self) -> Result<Option<Ending>> {
        for task in self.background.give_up() {
            self.warn(format!(
                "the session went on while `{}` still ran in the background; `background_timeout` sets how long it waits",
                task.description
            ));
        }
        self.on_idle()
    }

    /// The turn is over: the user writes again, or the session ends.
    fn on_idle(&mut self) -> Result<Option<Ending>> {
        let (user, follow_ups) = (&self.plan.config.user, self.messages_sent - 1);
        match user.messages.get(follow_ups) {
            _ if !self.asking.is_empty() => {}
            _ if self.api.upcoming() == Some(Upcoming::WakeUp) => {
                let nudge = self.protocol.nudge();
                self.send(nudge)?;
            }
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
