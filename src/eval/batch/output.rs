//! A batch's output folder.
//!
//! ```text
//! runs/KEY/                  result.json, the transcript and the trail; moved here whole
//! replaced/KEY-FINGERPRINT/  a finished run whose scenario has changed since
//! .shard-I-of-N/             the runs under way, and the lock of the batch that runs them
//! summary.json               rebuilt from runs/, so that folders merge by copying
//! ```

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Run, Shard};
use crate::host::files::{create_private, remove_tree};

pub const FORMAT_VERSION: u32 = 1;
pub const RUNS: &str = "runs";
const RESULT_FILE: &str = "result.json";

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

/// The contents of `result.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunResult {
    pub version: u32,
    pub scenario: String,
    pub repeat: u32,
    /// Its folder in `runs`.
    pub key: String,
    pub status: Status,
    pub error: Option<String>,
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
    pub fingerprint: String,
}

impl Status {
    /// Whether this is the scenario's own result, which running the batch again leaves alone.
    pub fn is_final(self) -> bool {
        self < Status::Error
    }
}

impl RunResult {
    fn stands_for(&self, fingerprint: &str) -> bool {
        self.status.is_final() && self.fingerprint == fingerprint
    }

    /// `None` if the folder has no result.
    pub fn read(folder: &Path) -> Result<Option<RunResult>> {
        let path = folder.join(RESULT_FILE);
        if !path.exists() {
            return Ok(None);
        }
        let read = || -> Result<RunResult> {
            let value: serde_json::Value = serde_json::from_slice(&fs::read(&path)?)?;
            ensure!(value["version"].as_u64() <= Some(FORMAT_VERSION.into()), "a newer brig wrote it");
            Ok(serde_json::from_value(value)?)
        };
        let mut outcome = read().with_context(|| {
            format!("cannot read {}; copy it again, upgrade brig, or remove its folder to redo the run", path.display())
        })?;
        outcome.key = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Some(outcome))
    }
}

pub struct Output {
    pub folder: PathBuf,
}

/// Where one batch keeps its runs until they end. No other batch runs the same shard meanwhile.
pub struct Staging {
    folder: PathBuf,
    _lock: File,
}

impl Output {
    fn place(&self, run: &Run) -> PathBuf {
        self.folder.join(RUNS).join(run.key())
    }

    fn shelf(&self, run: &Run, fingerprint: &str) -> PathBuf {
        let digits = String::from_iter(fingerprint.chars().filter(char::is_ascii_hexdigit).take(12));
        self.folder.join("replaced").join(format!("{}-{digits}", run.key()))
    }

    /// How the run ended, if it has finished with just these inputs.
    pub fn finished(&self, run: &Run, fingerprint: &str) -> Result<Option<Status>> {
        let stands = |outcome: &RunResult| outcome.stands_for(fingerprint);
        match RunResult::read(&self.place(run))? {
            Some(outcome) if stands(&outcome) => Ok(Some(outcome.status)),
            Some(RunResult { file, .. })
                if file != run.scenario.file
                    && fs::read(&file).is_ok_and(|it| Some(it) != fs::read(&run.scenario.file).ok()) =>
            {
                bail!(
                    "{} already has results for another {}, which is {}; start both from one folder, or give another --out",
                    self.folder.display(),
                    run.scenario.name,
                    file.display()
                )
            }
            _ => Ok(RunResult::read(&self.shelf(run, fingerprint))?.filter(stands).map(|outcome| outcome.status)),
        }
    }

    /// Leaves in `runs` no finished run with other inputs, and brings back one with these.
    pub fn bring_up_to_date(&self, run: &Run, fingerprint: &str) -> Result<()> {
        let (place, wanted) = (self.place(run), self.shelf(run, fingerprint));
        if RunResult::read(&place)?.is_some_and(|outcome| outcome.stands_for(fingerprint)) {
            return Ok(());
        }
        self.shelve(run)?;
        if wanted.exists() { replace(&wanted, &place) } else { Ok(()) }
    }

    /// A finished run was paid for, so it is moved aside and not removed.
    fn shelve(&self, run: &Run) -> Result<()> {
        let finished = RunResult::read(&self.place(run))?.filter(|outcome| outcome.status.is_final());
        finished.map_or(Ok(()), |outcome| replace(&self.place(run), &self.shelf(run, &outcome.fingerprint)))
    }

    pub fn stage(&self, shard: Shard) -> Result<Staging> {
        let name = format!(".shard-{}-of-{}", shard.index, shard.count);
        let (folder, shown) = (self.folder.join(&name), self.folder.display());
        // An agent may once have worked around this folder.
        let own = [RUNS, "replaced"].map(|name| self.folder.join(name));
        let mut entries =
            own.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()).chain(own.clone());
        if let Some(link) = entries.find(|path| path.is_symlink()) {
            bail!("{} is a link, and brig writes through none; remove it, or give another --out", link.display());
        }
        let open = |path| File::options().create(true).append(true).custom_flags(nix::libc::O_NOFOLLOW).open(path);
        let lock = create_private(&own[0]).and_then(|()| open(self.folder.join(name + ".lock")));
        let lock = lock.with_context(|| format!("cannot write in {shown}; give another --out"))?;
        // Some cluster file systems have no locks. There the scheduler runs each shard once.
        ensure!(
            !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)),
            "another batch is writing to {shown}; wait for it, or give another --out"
        );
        remove_tree(&folder)?;
        Ok(Staging { folder, _lock: lock })
    }

    /// Makes a staged run part of the output.
    pub fn publish(&self, run: &Run, staged: &Path, outcome: &RunResult) -> Result<()> {
        fs::write(staged.join(RESULT_FILE), serde_json::to_string_pretty(outcome)? + "\n")?;
        self.shelve(run)?;
        replace(staged, &self.place(run))
    }
}

fn replace(from: &Path, to: &Path) -> Result<()> {
    // Without its result, what is left of a folder is no run.
    let _ = fs::remove_file(to.join(RESULT_FILE));
    let moved =
        create_private(to.parent().unwrap_or(to)).and_then(|()| remove_tree(to)).and_then(|()| fs::rename(from, to));
    moved.with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
}

impl Staging {
    pub fn folder_for(&self, run: &Run) -> std::io::Result<PathBuf> {
        let folder = self.folder.join(run.key());
        fs::create_dir_all(&folder).map(|()| folder)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}
