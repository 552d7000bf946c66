//! How a session ended, and the footer's words for that.

use serde_json::{Value, json};

use crate::eval::checks::{Checked, Outcome};
use crate::host::text::{count, inert_line, say};

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Completed,
    /// The agent completed, and a check failed.
    Failed,
    Error(String),
    Budget,
    Timeout,
    MaxTurns,
    Interrupted,
}

impl Ending {
    /// The footer's `status`, and the exit code.
    pub fn status(&self) -> (&'static str, u8) {
        match self {
            Ending::Completed => ("completed", 0),
            Ending::Failed => ("completed", 3),
            Ending::Error(_) => ("error", 2),
            Ending::Budget => ("budget_exceeded", 5),
            Ending::Timeout => ("timeout", 6),
            Ending::MaxTurns => ("max_turns", 7),
            Ending::Interrupted => ("interrupted", 130),
        }
    }

    fn message(&self) -> Option<&str> {
        match self {
            Ending::Completed | Ending::Failed | Ending::Interrupted => None,
            Ending::Error(message) => Some(message),
            Ending::Budget => Some(crate::model::BUDGET_SPENT),
            Ending::Timeout => Some("the session timed out; raise `timeout`"),
            Ending::MaxTurns => Some("the agent used all its turns; raise `max_turns`"),
        }
    }

    /// How a completed session ends, given its checks. One that could not run leaves it without a verdict, unless
    /// another failed.
    pub fn of_checks(checks: &[Checked], is_interrupted: bool) -> Ending {
        let first = |outcome: Outcome| checks.iter().find(|check| check.outcome == outcome);
        match (first(Outcome::Error), first(Outcome::Failed)) {
            _ if is_interrupted => Ending::Interrupted,
            (Some(check), None) => Ending::Error(format!("the check `{}` could not run: {}", check.name, check.reason)),
            (_, Some(_)) => Ending::Failed,
            (None, None) => Ending::Completed,
        }
    }

    /// A failure of brig's own spoils a session that had gone to its end. Any other keeps its first cause.
    pub fn unless(self, failure: Option<anyhow::Error>) -> Ending {
        match (failure, self) {
            (Some(error), Ending::Completed | Ending::Failed) => Ending::Error(format!("{error:#}")),
            (failure, ending) => {
                failure.iter().for_each(|error| say(format_args!("{error:#}")));
                ending
            }
        }
    }

    /// Puts it in a footer, and takes out the keys with nothing to say. `checks` is `None` if the config has none.
    pub fn write_into(&self, footer: &mut Value, checks: Option<&[Checked]>) {
        let passed = match self {
            Ending::Error(_) | Ending::Interrupted => None,
            _ => checks.map(|_| *self == Ending::Completed),
        };
        let (status, exit_code) = self.status();
        (footer["status"], footer["exit_code"], footer["error"]) =
            (status.into(), exit_code.into(), self.message().into());
        (footer["passed"], footer["checks"]) = (passed.into(), json!(checks));
        footer
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|_, value| !value.is_null() && *value != json!([])));
    }

    /// Says on stderr what went wrong, and gives the exit code.
    pub fn announce(&self, checks: &[Checked]) -> u8 {
        let failed = Vec::from_iter(checks.iter().filter(|check| check.outcome == Outcome::Failed));
        for check in &failed {
            say(inert_line(&format!("the check `{}` failed: {}", check.name, check.reason)));
        }
        if *self == Ending::Completed && !checks.is_empty() {
            say(format_args!("{} passed", count(checks.len(), "check")));
        }
        // Indented, so that no line that a jail wrote can pass for one of brig's.
        self.message().iter().for_each(|message| say(message.replace('\n', "\n  ")));
        self.status().1
    }
}
