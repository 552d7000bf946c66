//! Keeps a number of runs going until all have ended, the budget is spent, or a signal comes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::sync::mpsc;

use super::child::{Child, Event};
use super::output::{Left, Output, Staging};
use super::pacer::Pacer;
use super::result::{RunResult, Status};
use super::summary::duration;
use super::{Inputs, Run};
use crate::host::progress::{Progress, bar};
use crate::host::text::{clip, inert_line, say};
use crate::launch::Signals;
use crate::model::batch_link::Notice;

const REDRAW: Duration = Duration::from_millis(250);

pub struct Pool {
    pub program: PathBuf,
    /// For every session.
    pub flags: Vec<OsString>,
    pub bases: Vec<PathBuf>,
    /// A model script, or a folder of them.
    pub script: Option<PathBuf>,
    pub recordings: Option<PathBuf>,
    /// A [`super::Greeting`], as a line.
    pub greeting: Arc<str>,
    pub keeps_yaml: bool,
    pub jobs: usize,
    pub budget_usd: Option<f64>,
    pub output: Output,
    pub staging: Staging,
}

/// A run that is to be done.
pub struct Order<'a> {
    pub run: Run<'a>,
    pub inputs: Inputs,
    pub left: Left,
}

/// Why runs were left undone.
#[derive(Debug)]
pub enum Stop {
    Interrupted,
    Budget,
    Failed(anyhow::Error),
}

struct State<'a> {
    pool: &'a Pool,
    inputs_now: &'a mut dyn FnMut(&Run) -> Inputs,
    pacer: Pacer,
    children: BTreeMap<usize, Child<'a>>,
    progress: Progress,
    all: usize,
    statuses: Vec<Status>,
    not_passed: usize,
    stop: Option<Stop>,
}

impl Pool {
    /// `inputs_now` reads a run's inputs anew, since they may be edited while the batch runs.
    pub fn run(&self, runs: Vec<Order>, mut inputs_now: impl FnMut(&Run) -> Inputs) -> Result<Option<Stop>> {
        let (progress, all) = (Progress::new(), runs.len());
        let (children, statuses, stop) = Default::default();
        let mut state = State {
            pool: self,
            inputs_now: &mut inputs_now,
            pacer: Pacer::new(self.budget_usd),
            children,
            progress,
            all,
            statuses,
            not_passed: 0,
            stop,
        };
        let driven = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(state.drive(runs));
        state.progress.clear();
        driven.map(|()| state.stop)
    }
}

impl<'a> State<'a> {
    async fn drive(&mut self, runs: Vec<Order<'a>>) -> Result<()> {
        let (mut signals, (sender, mut events)) = (Signals::catch()?, mpsc::unbounded_channel());
        let mut queue = runs.into_iter().enumerate();
        loop {
            while let Some((number, answer)) = self.pacer.next_answer(Instant::now()) {
                let _ = self.children.get(&number).and_then(|child| child.answers.as_ref()).map(|to| to.send(answer));
            }
            while self.stop.is_none() && self.children.len() < self.pool.jobs && self.pacer.may_start() {
                let (Some((number, mut order)), sender) = (queue.next(), sender.clone()) else { break };
                let now = (self.inputs_now)(&order.run);
                // An agent may update itself at any time, which is no reason to stop.
                order.inputs.agent_version.clone_from(&now.agent_version);
                if now != order.inputs {
                    let title = order.run.title();
                    self.progress.around(|| say(inert_line(&format!("{title} has changed, so its run is put off"))));
                    continue;
                }
                match Child::start(self.pool, order, move |event| drop(sender.send((number, event)))) {
                    Ok(child) => {
                        self.pacer.start(number);
                        self.children.insert(number, child);
                    }
                    // The runs under way may finish.
                    Err(error) => self.stop = Some(Stop::Failed(error.context("cannot start a run"))),
                }
            }
            if self.children.is_empty() && (queue.len() == 0 || self.stop.is_some() || self.pacer.is_spent()) {
                if self.pacer.is_spent() && (queue.len() > 0 || self.statuses.contains(&Status::TotalBudget)) {
                    self.stop.get_or_insert(Stop::Budget);
                }
                return Ok(());
            }
            self.progress.show(&format!("{} · {}", bar(self.statuses.len(), self.all), self.describe()));
            let redraw = self.progress.is_shown().then(|| Instant::now() + REDRAW);
            let wake = self.pacer.paused_until().into_iter().chain(redraw).min();
            tokio::select! {
                biased;
                signal = signals.next() => {
                    if matches!(signal, Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT) {
                        self.stop = Some(Stop::Interrupted);
                        self.children.values_mut().for_each(|child| child.answers = None);
                    }
                }
                Some((number, event)) = events.recv() => {
                    if let Err(error) = self.on_event(number, event) {
                        self.stop = Some(Stop::Failed(error));
                    }
                }
                Some(()) = async { tokio::time::sleep_until(wake?.into()).await; Some(()) } => {}
            }
        }
    }

    fn describe(&self) -> String {
        let failed = if self.not_passed > 0 { format!(" · {} not passed", self.not_passed) } else { String::new() };
        let paused = if self.pacer.paused_until().is_some() { " · rate limited" } else { "" };
        format!("{} running · ${:.4}{failed}{paused}", self.children.len(), self.pacer.spent_usd)
    }

    fn on_event(&mut self, number: usize, event: Event) -> Result<()> {
        match event {
            Event::Told(Notice::Started { record }) => {
                self.children.entry(number).and_modify(|child| child.record = Some(record));
            }
            Event::Told(Notice::Asks { request, estimate_usd }) => self.pacer.ask(number, request, estimate_usd),
            Event::Told(Notice::Settled { request, cost_usd }) => self.pacer.settle(number, request, cost_usd),
            Event::Told(Notice::Limited { asked_wait }) => {
                if let Some(wait) = self.pacer.limit(number, asked_wait, Instant::now()) {
                    let wait = duration(wait.as_secs_f64());
                    self.progress.around(|| say(format_args!("the API asks to slow down; all runs wait {wait}")));
                }
            }
            Event::Exited(exit) => {
                let (Some(child), account) = (self.children.remove(&number), self.pacer.end(number, Instant::now()))
                else {
                    return Ok(());
                };
                let (name, left) = (child.order.run.title(), child.order.left);
                let now = (self.inputs_now)(&child.order.run);
                let outcome = child.finish(self.pool, exit?, &account, &now);
                self.on_outcome(&outcome.with_context(|| format!("cannot keep the result of {name}"))?, left);
            }
        }
        Ok(())
    }

    fn on_outcome(&mut self, outcome: &RunResult, left: Left) {
        self.not_passed += usize::from(outcome.passed != Some(true));
        if outcome.status.is_final() && left == Left::All {
            self.pacer.learn(outcome.cost_usd);
        }
        self.statuses.push(outcome.status);
        // A log has no bar, so there each run gets a line.
        if !self.progress.is_shown() || outcome.status == Status::Error {
            let why = Some(outcome.why())
                .filter(|why| !why.is_empty())
                .map(|why| format!(": {}", clip(&why.replace('\n', " "), 300)))
                .unwrap_or_default();
            let line = format!("{}, run {}: {}{why}", outcome.title(), outcome.repeat, outcome.label());
            let (done, all) = (self.statuses.len(), self.all);
            self.progress.around(|| say(format_args!("[{done}/{all}] {}", inert_line(&line))));
        }
    }
}
