//! A batch's output folder.
//!
//! ```text
//! runs/KEY/                  result.json, the transcript and all else of one run; moved here whole
//! replaced/KEY-FINGERPRINT/  a finished run whose scenario or agent has changed since
//! .shard-I-of-N/             the runs under way, and the lock of the batch that runs them
//! summary.json, junit.xml    rebuilt from runs/, so that folders merge by copying
//! ```

use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::result::{self, RunResult};
use super::{Inputs, Run, Shard};
use crate::eval::digest::Digest;
use crate::eval::session::artifacts::ARCHIVE;
use crate::host::files::{remove_tree, write_atomic_with};

pub const RUNS: &str = "runs";

/// What is left to do for a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Left {
    Nothing,
    Checks,
    All,
}

pub fn is_output(folder: &Path) -> bool {
    folder.join(super::summary::FILE).is_file() && folder.join(RUNS).is_dir()
}

/// Whether a folder is some batch's output, even that of one that was killed.
pub fn holds_runs(folder: &Path) -> bool {
    let mut runs = folder.join(RUNS).read_dir().into_iter().flatten().flatten().take(8);
    runs.any(|run| matches!(RunResult::read(&run.path()), Ok(Some(_))))
}

/// Opens a plain file of a run by its real path. An agent may once have worked there, so no link is followed.
pub fn open_kept(path: &Path) -> std::io::Result<File> {
    crate::host::tree::HOST.place(path)?.open()
}

/// The first `limit` bytes of such a file.
pub fn read_kept(path: &Path, limit: u64) -> Option<String> {
    let mut bytes = Vec::new();
    open_kept(path).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Replaces a file in one step. The umask decides who may read it, since results are there to be published.
pub fn write_shared(path: &Path, content: &[u8]) -> Result<()> {
    write_atomic_with(path, content, 0o666, |_| std::io::Result::Ok(()))
        .with_context(|| format!("cannot write {}", path.display()))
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
    pub fn place(&self, run: &Run) -> PathBuf {
        self.folder.join(RUNS).join(run.key())
    }

    fn shelf(&self, key: &str, fingerprint: &str, agent_version: Option<&str>) -> PathBuf {
        let digits = String::from_iter(fingerprint.chars().filter(char::is_ascii_hexdigit).take(12));
        let version = agent_version.map(|version| format!("-{}", &Digest::of(version)[..6])).unwrap_or_default();
        self.folder.join("replaced").join(format!("{key}-{digits}{version}"))
    }

    /// The folder in which the agent has done this run with just these inputs, and its result.
    fn find(&self, run: &Run, inputs: &Inputs) -> Result<Option<(PathBuf, RunResult)>> {
        let keys = [run.key(), run.first_key()];
        let current = keys.iter().map(|key| self.folder.join(RUNS).join(key));
        let versions = inputs.agent_version.as_deref().map(Some).into_iter().chain([None]);
        let shelves =
            versions.flat_map(|version| keys.iter().map(move |key| self.shelf(key, &inputs.of_agent, version)));
        for (index, folder) in current.chain(shelves).enumerate() {
            let Some(found) = RunResult::read(&folder)? else { continue };
            if found.is_paid_for() && found.is_for(inputs) {
                return Ok(Some((folder, found)));
            }
            let is_another = found.file != run.scenario.file
                && fs::read(&found.file).is_ok_and(|it| Some(it) != fs::read(&run.scenario.file).ok());
            ensure!(
                !(is_another && index < keys.len()),
                "{} already has results for another {}, which is {}; start both from one folder, or give another --out",
                self.folder.display(),
                run.scenario.name,
                found.file.display()
            );
        }
        Ok(None)
    }

    pub fn left(&self, run: &Run, inputs: &Inputs) -> Result<Left> {
        Ok(match self.find(run, inputs)? {
            Some((_, found)) if !found.agent_completed => Left::Nothing,
            Some((_, found)) if found.status.is_final() && found.checks_fingerprint == inputs.of_checks => {
                Left::Nothing
            }
            Some((folder, _)) if !inputs.needs_files || folder.join(ARCHIVE).is_file() => Left::Checks,
            _ => Left::All,
        })
    }

    /// Leaves in `runs` no finished run with other inputs, and brings back one with these.
    pub fn bring_up_to_date(&self, run: &Run, inputs: &Inputs) -> Result<()> {
        let (place, found) = (self.place(run), self.find(run, inputs)?.map(|(folder, _)| folder));
        if found.as_ref() == Some(&place) {
            return Ok(());
        }
        let is_found = |key: &String| found.as_ref() == Some(&self.folder.join(RUNS).join(key));
        [run.key(), run.first_key()].iter().filter(|key| !is_found(key)).try_for_each(|key| self.shelve(key))?;
        found.map_or(Ok(()), |folder| replace(&folder, &place))
    }

    /// Takes a run out of `runs` if it was done or checked with other inputs.
    pub fn shelve_if_outdated(&self, run: &Run, inputs: &Inputs) -> Result<()> {
        let is_outdated = |found: RunResult| {
            !found.is_for(inputs) || found.agent_completed && found.checks_fingerprint != inputs.of_checks
        };
        if RunResult::read(&self.place(run))?.is_some_and(is_outdated) { self.shelve(&run.key()) } else { Ok(()) }
    }

    /// Takes a run out of `runs`. One that was paid for is moved aside and not removed.
    pub fn shelve(&self, key: &str) -> Result<()> {
        let place = self.folder.join(RUNS).join(key);
        match RunResult::read(&place)? {
            Some(result) if result.is_paid_for() => {
                replace(&place, &self.shelf(key, &result.fingerprint, result.agent_version.as_deref()))
            }
            Some(_) => Ok(remove_tree(&place)?),
            None => Ok(()),
        }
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
        let lock = fs::create_dir_all(&own[0]).and_then(|()| open(self.folder.join(name + ".lock")));
        let lock = lock.with_context(|| format!("cannot write in {shown}; give another --out"))?;
        // Some cluster file systems have no locks. There the scheduler runs each shard once.
        ensure!(
            !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)),
            "another batch is writing to {shown}; wait for it, or give another --out"
        );
        remove_tree(&folder)?;
        Ok(Staging { folder, _lock: lock })
    }

    /// Makes a staged run part of the output. If only its checks ran, it takes the place of its earlier self.
    pub fn publish(&self, run: &Run, staged: &Path, outcome: &RunResult, left: Left) -> Result<()> {
        fs::write(staged.join(result::FILE), serde_json::to_string_pretty(outcome)? + "\n")?;
        if left == Left::All {
            self.shelve(&run.key())?;
        }
        replace(staged, &self.place(run))
    }
}

fn replace(from: &Path, to: &Path) -> Result<()> {
    // Without its result, what is left of a folder is no run.
    let _ = fs::remove_file(to.join(result::FILE));
    let moved = fs::create_dir_all(to.parent().unwrap_or(to))
        .and_then(|()| remove_tree(to))
        .and_then(|()| fs::rename(from, to));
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
