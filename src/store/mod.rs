//! Session records: one private folder a launch, under `$XDG_STATE_HOME/brig`.
//!
//! ```text
//! sessions/MILLIS-ID/   record.jsonl, audit.jsonl, and whatever else the session keeps
//! running/MILLIS-ID     locked by the launcher, and removed once the session is tidied up
//! tmp/ID                a short link to the session's temp folder, while it runs
//! ```
//!
//! A name sorts by start time, so finding a recent record reads few others. A launch looks only at
//! `running/`, which stays small however many records pile up.

pub mod audit;
pub mod caches;
mod prune;
pub mod socket;
mod state;
mod written;

use std::fs::{self, File};
use std::io::{self};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::host::agent_name::AgentName;
use crate::host::files::{create_private, remove_tree};
use crate::host::machine::Machine;
pub use prune::{CHANGES_FILE, COPY_IN_USE, UNDO_FILE, UNDO_FOLDER, is_older, prune};
pub use state::{add_choices, choices_in};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
}

/// A session's folder, with the contents of its `record.jsonl`.
#[derive(Debug, Clone)]
pub struct Record {
    pub dir: PathBuf,
    pub facts: Facts,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Facts {
    pub version: u32,
    pub id: String,
    pub kind: Kind,
    pub started_ms: i64,
    #[serde(with = "crate::host::name::path")]
    pub workspace: PathBuf,
    /// Where brig was started, if the workspace is a fresh folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_in: Option<PathBuf>,
    /// Where in the workspace the command started, if not at its top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subfolder: Option<crate::host::name::Name>,
    /// The value of `--branch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The command or the prompt, for people.
    pub title: String,
    pub review: bool,
    /// What built the jail. Older records do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<brig_sandbox::Backend>,
    #[serde(default, skip_serializing_if = "AgentName::is_default")]
    pub agent: AgentName,
    /// A name or an absolute path.
    pub profile: Option<String>,
    /// The folder that was the agent's HOME. A resumed conversation shares its first session's.
    pub home: Option<PathBuf>,
    /// Where the agent's state is kept for this folder, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<PathBuf>,
    /// The parts of the user's set-up that the agent had. A resumed conversation has them again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from_user: Vec<String>,
    /// What the agent could not read, and could not write. A resumed conversation keeps both.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny_read: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny_write: Vec<PathBuf>,
    pub ended_ms: Option<i64>,
    pub exit_code: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Exec,
    Run,
    Session,
}

/// Proof that this process alone runs, or tidies up after, a session.
#[derive(Debug)]
pub struct Claim {
    pub record: Record,
    marker: PathBuf,
    _lock: File,
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

impl Store {
    pub fn of(machine: &Machine) -> Store {
        Store { root: machine.state_dir() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A new record, not yet on disk.
    pub fn draft(&self, kind: Kind, workspace: PathBuf, title: &str) -> Result<Record> {
        let (id, started_ms) = (crate::host::random::hex(8)?, Timestamp::now().as_millisecond());
        let dir = self.root.join("sessions").join(format!("{started_ms:013}-{id}"));
        let facts = Facts {
            version: FORMAT_VERSION,
            id,
            kind,
            started_ms,
            workspace,
            started_in: None,
            subfolder: None,
            branch: None,
            title: crate::host::text::clip(title.trim(), 200).into_owned(),
            review: false,
            backend: None,
            agent: AgentName::default(),
            profile: None,
            home: None,
            state: None,
            from_user: Vec::new(),
            deny_read: Vec::new(),
            deny_write: Vec::new(),
            ended_ms: None,
            exit_code: None,
        };
        Ok(Record { dir, facts })
    }

    /// Puts a draft on disk and marks it as running.
    pub fn begin(&self, record: Record) -> Result<Claim> {
        let marker = self.marker(&record);
        let begin = || -> Result<File> {
            create_private(&self.root.join("running"))?;
            let lock = File::create_new(&marker)?;
            lock.lock()?;
            create_private(&record.dir)?;
            record.save()?;
            Ok(lock)
        };
        let lock = begin().with_context(|| {
            let _ = (remove_tree(&record.dir), fs::remove_file(&marker));
            format!("cannot keep a session record in {}; make room there, or set XDG_STATE_HOME", self.root.display())
        })?;
        Ok(Claim { record, marker, _lock: lock })
    }

    fn marker(&self, record: &Record) -> PathBuf {
        self.root.join("running").join(record.dir.file_name().unwrap_or_default())
    }

    pub fn is_running(&self, record: &Record) -> bool {
        File::open(self.marker(record)).is_ok_and(|marker| marker.try_lock_shared().is_err())
    }

    pub fn running(&self) -> impl Iterator<Item = Record> {
        self.unfinished().filter_map(|dir| Record::load(dir).ok())
    }

    /// Claims the sessions whose launcher died before it had tidied up.
    pub fn abandoned(&self) -> Vec<Claim> {
        let claim = |name: String| -> Option<Claim> {
            let marker = self.root.join("running").join(&name);
            let lock = File::open(&marker).ok()?;
            lock.try_lock().ok()?;
            let dir = self.root.join("sessions").join(&name);
            // Another launcher may have made this marker and be about to lock it.
            let is_old = || is_older(&marker, std::time::Duration::from_secs(60)) == Some(true);
            if !dir.join("record.jsonl").metadata().is_ok_and(|meta| meta.len() > 0) && is_old() {
                let _ = (remove_tree(&dir), fs::remove_file(&marker));
            }
            // Its launcher may also have finished between our open and our lock.
            let record = Record::load(dir).ok().filter(|_| marker.exists())?;
            Some(Claim { record, marker, _lock: lock })
        };
        names_in(&self.root.join("running")).into_iter().filter_map(claim).collect()
    }

    fn dirs_newest_first(&self) -> impl DoubleEndedIterator<Item = PathBuf> + use<> {
        let sessions = self.root.join("sessions");
        let mut names = names_in(&sessions);
        names.sort_unstable();
        names.into_iter().rev().map(move |name| sessions.join(name))
    }

    /// Every readable record, newest first, each read when it is reached.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = Record> + use<> {
        self.dirs_newest_first().filter_map(|dir| Record::load(dir).ok())
    }

    fn dirs_with_id(&self, prefix: &str) -> impl Iterator<Item = PathBuf> {
        self.dirs_newest_first().filter(move |dir| {
            dir.file_name()
                .and_then(|name| name.to_str()?.split_once('-'))
                .is_some_and(|(_, id)| id.starts_with(prefix))
        })
    }

    pub fn has_id(&self, prefix: &str) -> bool {
        self.dirs_with_id(prefix).next().is_some()
    }

    /// The record whose id starts with `prefix`.
    pub fn by_id(&self, prefix: &str) -> Result<Record> {
        ensure!(!prefix.is_empty(), "the session's id is empty; give one from `brig ps --all`");
        let mut matches: Vec<PathBuf> = self.dirs_with_id(prefix).collect();
        ensure!(
            matches.len() < 2,
            "{} sessions start with `{prefix}`; give more of the id (`brig ps --all` lists them)",
            matches.len()
        );
        let Some(dir) = matches.pop() else { bail!("no session starts with `{prefix}`; `brig ps --all` lists them") };
        Record::load(dir)
    }
}

impl Record {
    fn load(dir: PathBuf) -> Result<Record> {
        let path = dir.join("record.jsonl");
        let read = || -> Result<Facts> {
            let lines = fs::read(&path)?;
            lines
                .rsplit(|byte| *byte == b'\n')
                .find_map(|line| serde_json::from_slice(line).ok())
                .context("it is damaged")
        };
        let facts = read().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(facts.version <= FORMAT_VERSION, "{} was written by a newer brig; upgrade to read it", path.display());
        Ok(Record { dir, facts })
    }

    /// The file to lock for work on what the session holds. A jail without namespaces could lock the folder itself.
    pub fn open_lock(&self) -> io::Result<File> {
        File::open(self.dir.join("record.jsonl"))
    }

    /// For a jail that has no /tmp of its own.
    pub fn tmp_link(&self) -> PathBuf {
        self.dir.parent().unwrap_or(&self.dir).with_file_name("tmp").join(&self.facts.id)
    }

    /// The agent's own id for the last conversation in which it asked the model anything.
    pub fn conversation(&self) -> Option<String> {
        fs::read_to_string(self.dir.join(audit::CONVERSATION_FILE)).ok()
    }

    /// Appends the facts; the last whole line counts. Replacing the file would make ext4 write it out at once.
    pub fn save(&self) -> Result<()> {
        let line = [&b"\n"[..], &serde_json::to_vec(&self.facts)?].concat();
        let mut file = File::options().create(true).append(true).mode(0o600).open(self.dir.join("record.jsonl"))?;
        Ok(io::Write::write_all(&mut file, &line)?)
    }
}

impl Claim {
    /// Notes how the session ended, if that is known, and that nothing is left to tidy.
    pub fn end(mut self, exit_code: Option<u8>) -> Result<Record> {
        self.record.facts.ended_ms = Some(Timestamp::now().as_millisecond());
        self.record.facts.exit_code = exit_code;
        let _ = fs::remove_file(self.record.tmp_link());
        self.record.save()?;
        fs::remove_file(&self.marker)?;
        Ok(self.record)
    }

    /// Removes all trace of a session whose command never ran.
    pub fn erase(self) {
        let _ = (fs::remove_file(self.record.tmp_link()), remove_tree(&self.record.dir), fs::remove_file(&self.marker));
    }
}
