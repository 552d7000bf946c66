//! How long an idle agent is left to wait for its background work.

use std::time::Duration;

use tokio::time::Instant;

use crate::agent::protocol::Task;
use crate::config::{Config, Seconds};
use crate::model::Upcoming;

/// How soon after its last task has ended an agent wakes, if it does at all.
const WAKING: Duration = Duration::from_secs(2);
/// The wait when a script has no reply left, and so expects nothing to end.
const UNSCRIPTED: Duration = Duration::from_secs(10);
/// The share of the time left that is waited by default. A server never ends, and must not become a timeout.
const SHARE: f64 = 0.8;

pub struct Background {
    limit: Option<Duration>,
    session_ends: Option<Instant>,
    running: Vec<Task>,
    /// The ids of those that are no longer waited for.
    given_up: Vec<String>,
    /// Set while the agent is idle and waiting.
    deadline: Option<Instant>,
}

impl Background {
    pub fn new(config: &Config) -> Background {
        let (limit, session_ends) =
            (config.background_timeout.map(Seconds::duration), Instant::now().checked_add(config.time_limit()));
        Background { limit, session_ends, running: Vec::new(), given_up: Vec::new(), deadline: None }
    }

    pub fn update(&mut self, mut tasks: Vec<Task>) {
        self.given_up.retain(|id| tasks.iter().any(|task| task.id == *id));
        tasks.retain(|task| !self.given_up.contains(&task.id));
        self.running = tasks;
        if self.running.is_empty() {
            self.deadline = self.deadline.map(|_| Instant::now() + WAKING);
        }
    }

    /// The agent is idle. Returns whether there is anything to wait for.
    pub fn begin_waiting(&mut self, script: Option<Upcoming>) -> bool {
        let left = self.session_ends.map_or(Duration::from_secs(3600), |end| end - Instant::now());
        let usual = left.mul_f64(SHARE).min(if script == Some(Upcoming::Nothing) { UNSCRIPTED } else { Duration::MAX });
        self.deadline = (!self.running.is_empty()).then(|| Instant::now() + self.limit.unwrap_or(usual));
        self.deadline.is_some()
    }

    pub fn wake(&mut self) {
        self.deadline = None;
    }

    /// Returns when it is time to [give up](Background::give_up).
    pub async fn wait(&self) {
        match self.deadline {
            Some(deadline) => tokio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }

    /// Returns what is still running.
    pub fn give_up(&mut self) -> Vec<Task> {
        self.deadline = None;
        self.given_up.extend(self.running.iter().map(|task| task.id.clone()));
        std::mem::take(&mut self.running)
    }
}
