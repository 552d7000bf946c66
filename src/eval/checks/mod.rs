//! The checks that decide whether a run passed. They run once the agent's jail has ended.

mod command;
mod judge;
mod search;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

pub use self::command::Rebuild;
use crate::config::{Check, Config};
use crate::eval::project::Fixture;
use crate::host::machine::Machine;
use crate::host::text::clip;
use crate::launch::Services;
use crate::plan::{Job, Plan};

/// In a run's folder, with a file for each command's output.
pub const FOLDER: &str = "checks";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    /// It could not run, so it says nothing of the agent.
    Error,
}

/// One item of the footer's `checks`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checked {
    pub name: String,
    pub outcome: Outcome,
    /// Why, in a line or two.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The end of what its command printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// For a judge: a digest of its model and statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<String>,
    #[serde(default)]
    pub duration_s: f64,
}

/// What a check that could run found.
struct Finding {
    holds: bool,
    reason: String,
}

/// A finished run, as its checks see it.
pub struct Examiner<'a> {
    pub machine: &'a Machine,
    pub config: &'a Config,
    pub job: &'a Job,
    pub fixture: Option<&'a Fixture>,
    /// Where the agent's jail had the project.
    pub seen_at: &'a Path,
    pub rebuild: Rebuild<'a>,
    /// In the `jsonl` format, or `None` if lines were lost.
    pub transcript: Option<&'a Path>,
    /// The agent wrote lines that could not be read, so the transcript cannot show that it did not do something.
    pub has_dropped_lines: bool,
    /// What the checks found of this run before. A judge is not asked the same again.
    pub earlier: &'a [Checked],
    pub patch: Option<&'a Path>,
    pub oracle: Option<(&'a Plan, &'a Services)>,
    /// The run's folder in a batch's output.
    pub keep_in: Option<&'a Path>,
    pub is_interrupted: bool,
}

/// Where a run's folder has the output of the check at this index.
pub fn output_file(run: &Path, index: usize) -> PathBuf {
    run.join(FOLDER).join(format!("{}.txt", index + 1))
}

/// That output, from the real folder of a run.
pub fn kept_output(run: &Path, index: usize) -> Option<String> {
    crate::eval::batch::output::read_kept(&output_file(run, index), 2 << 20)
}

impl Examiner<'_> {
    pub fn run_all(&mut self) -> Vec<Checked> {
        self.config.checks.iter().enumerate().map(|(index, check)| self.run_one(index, check)).collect()
    }

    fn run_one(&mut self, index: usize, check: &Check) -> Checked {
        let (started, mut output) = (Instant::now(), String::new());
        let (outcome, reason) = match self.examine(index, check, &mut output) {
            Ok(Finding { holds: true, reason }) => (Outcome::Passed, reason),
            Ok(Finding { holds: false, reason }) => (Outcome::Failed, reason),
            Err(error) => (Outcome::Error, format!("{error:#}")),
        };
        let duration_s = started.elapsed().as_millis() as f64 / 1000.0;
        let asked = self.digest_of_question(check);
        Checked { asked, name: check.label(), outcome, reason: clip(&reason, 2000).into_owned(), output, duration_s }
    }

    fn examine(&mut self, index: usize, check: &Check, output: &mut String) -> Result<Finding> {
        let transcript =
            self.transcript.ok_or_else(|| anyhow!("the transcript lost lines; make room for brig's records"));
        let dropped = || anyhow!("the transcript lacks lines of the agent's that could not be read or kept");
        match (&check.run, &check.transcript, &check.judge) {
            _ if self.is_interrupted => Err(self.interrupt()),
            (Some(command), ..) => self.run_command(index, check, command, output),
            (_, Some(search), _) => match search::run(search, transcript?)? {
                Finding { holds: true, .. } if search.lacks.is_some() && self.has_dropped_lines => Err(dropped()),
                finding => Ok(finding),
            },
            _ if self.has_dropped_lines => Err(dropped()),
            (.., statement) => self.judge(check, statement.as_deref().unwrap_or_default(), transcript?),
        }
    }

    fn interrupt(&mut self) -> anyhow::Error {
        self.is_interrupted = true;
        anyhow!("it was interrupted")
    }
}
