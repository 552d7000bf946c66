//! How one run of a batch ended: the contents of its `result.json`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::eval::checks::{Checked, Outcome};
use crate::host::text::word;
use crate::host::tree::Tree;

pub const FORMAT_VERSION: u32 = 1;
pub const FILE: &str = "result.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    MaxTurns,
    Timeout,
    /// The run's own budget.
    BudgetExceeded,
    Error,
    /// The batch's budget.
    TotalBudget,
    /// Its time ran out after it had been made to wait.
    HeldUp,
    Interrupted,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunResult {
    pub version: u32,
    pub scenario: String,
    pub variant: Option<String>,
    pub repeat: u32,
    /// Its folder in `runs`.
    pub key: String,
    pub status: Status,
    /// `None` unless the status is final.
    pub passed: Option<bool>,
    pub error: Option<String>,
    /// Without their output, which has files of its own.
    #[serde(default)]
    pub checks: Vec<Checked>,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub model: Option<String>,
    #[serde(default)]
    pub agent_version: Option<String>,
    pub turns: u64,
    pub tool_calls: u64,
    pub cost_usd: f64,
    pub duration_s: f64,
    pub files_changed: usize,
    pub denials: u64,
    /// The id for `brig log` and `brig diff`, on the machine that ran it.
    pub session: Option<String>,
    pub started_ms: i64,
    pub file: PathBuf,
    /// The agent's part is done, whatever became of the checks.
    #[serde(default)]
    pub agent_completed: bool,
    pub fingerprint: String,
    #[serde(default)]
    pub checks_fingerprint: String,
}

impl Status {
    /// Whether this is the scenario's own result, which running the batch again leaves alone.
    pub fn is_final(self) -> bool {
        self < Status::Error
    }
}

/// "a.yaml", or "a.yaml [opus]".
pub fn title(scenario: &str, variant: Option<&str>) -> String {
    variant.map_or_else(|| scenario.to_owned(), |variant| format!("{scenario} [{variant}]"))
}

impl RunResult {
    /// Whether running the agent again would pay for the same thing twice.
    pub fn is_paid_for(&self) -> bool {
        self.status.is_final() || self.agent_completed
    }

    /// Whether the agent was given just these inputs. A version that is not known is taken for the same.
    pub fn is_for(&self, inputs: &Inputs) -> bool {
        let versions = self.agent_version.as_ref().zip(inputs.agent_version.as_ref());
        self.fingerprint == inputs.of_agent && versions.is_none_or(|(then, now)| then == now)
    }

    pub fn title(&self) -> String {
        title(&self.scenario, self.variant.as_deref())
    }

    /// Its status in one word, or its verdict if checks gave one.
    pub fn label(&self) -> String {
        match self.passed.filter(|_| self.status == Status::Completed && !self.checks.is_empty()) {
            Some(true) => "passed".into(),
            Some(false) => "failed".into(),
            None => word(&self.status),
        }
    }

    pub fn failed_checks(&self) -> impl Iterator<Item = &Checked> {
        self.checks.iter().filter(|check| check.outcome == Outcome::Failed)
    }

    /// Why it did not pass.
    pub fn why(&self) -> String {
        self.error.clone().unwrap_or_else(|| Vec::from_iter(self.failed_checks().map(|it| it.name.as_str())).join(", "))
    }

    /// `None` if the folder has no result.
    pub fn read(folder: &Path) -> Result<Option<RunResult>> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        let read = || -> Result<RunResult> {
            let value: serde_json::Value = serde_json::from_slice(&Tree::at(folder)?.read(FILE.as_ref(), 16 << 20)?)?;
            ensure!(value["version"].as_u64() <= Some(FORMAT_VERSION.into()), "a newer brig wrote it");
            Ok(serde_json::from_value(value)?)
        };
        let mut result = read().with_context(|| {
            format!("cannot read {}; copy it again, upgrade brig, or remove its folder to redo the run", path.display())
        })?;
        result.key = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // The first release had no checks, so its status says it all.
        let is_completed = result.status == Status::Completed;
        result.agent_completed |= is_completed;
        result.passed = result.status.is_final().then(|| result.passed.unwrap_or(is_completed));
        Ok(Some(result))
    }
}
