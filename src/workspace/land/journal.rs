//! What landing has replaced, for `brig undo`. Each row is written before the step that it tells of.
//!
//! ```text
//! undo.jsonl   the rows
//! undo/N       the user's version of each file
//! undo/git/    what `git gc` could take: see `git::kept`
//! ```

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::host::name::{Name, pairs};
use crate::host::node::Node;
use crate::host::place::Place;
use crate::store::{UNDO_FILE, UNDO_FOLDER};
use crate::workspace::blobs::{Blob, Blobs};
use crate::workspace::git::snapshot::Edits;
use crate::workspace::scope::Scope;

const FORMAT_VERSION: u32 = 1;
pub const MAX_SUMMED_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Row {
    Start {
        version: u32,
        scope: Box<Scope>,
    },
    /// `kept` holds what was there, unless that was a folder, nothing, or an earlier version of the agent's.
    File {
        path: Name,
        old: Option<Node>,
        kept: Option<Blob>,
        new: Option<Node>,
        /// Of `new`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        checksum: Option<u64>,
    },
    /// The step of the row before did not happen.
    Failed,
    Renamed {
        from: Name,
        to: Name,
    },
    Git {
        folder: Name,
        #[serde(with = "pairs")]
        edits: Edits,
    },
    RemovedRepository {
        folder: Name,
        kept: Blob,
    },
}

pub struct Journal {
    path: PathBuf,
    pub kept: Blobs,
    pub scope: Scope,
    file: Option<File>,
    /// What this command has put at each path.
    landed: HashMap<Name, Node>,
}

/// What tells a file's bytes again once its time has changed. A large file has none.
pub fn checksum(place: &Place, node: &Node) -> Option<u64> {
    let content = (node.size <= MAX_SUMMED_BYTES).then(|| place.content(node.kind, MAX_SUMMED_BYTES))?;
    content.ok().map(crate::workspace::hash)
}

impl Journal {
    /// Writes nothing until there is a row.
    pub fn new(record: &Path, scope: Scope) -> Journal {
        let (path, kept) = (record.join(UNDO_FILE), Blobs::at(record.join(UNDO_FOLDER)));
        Journal { path, kept, scope, file: None, landed: HashMap::new() }
    }

    /// The rows, less any that a kill cut short. The scope becomes the one that they were written under.
    pub fn read(&mut self) -> Result<Vec<Row>> {
        let bytes = crate::host::tree::if_present(std::fs::read(&self.path))?.unwrap_or_default();
        let mut rows = Vec::new();
        for row in bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            match row {
                Row::Start { version: ..=FORMAT_VERSION, scope } => self.scope = *scope,
                Row::Start { .. } => bail!("{} was written by a newer brig; upgrade to read it", self.path.display()),
                Row::Failed => drop(rows.pop()),
                row => rows.push(row),
            }
        }
        Ok(rows)
    }

    fn line(row: &Row) -> io::Result<Vec<u8>> {
        Ok([&b"\n"[..], &serde_json::to_vec(row)?].concat())
    }

    fn start(&self) -> Row {
        Row::Start { version: FORMAT_VERSION, scope: Box::new(self.scope.clone()) }
    }

    fn write(&mut self, row: &Row) -> io::Result<()> {
        let mut line = Journal::line(row)?;
        if self.file.is_none() {
            line.splice(..0, Journal::line(&self.start())?);
        }
        let mut file =
            self.file.take().map_or_else(|| File::options().create(true).append(true).open(&self.path), Ok)?;
        file.write_all(&line)?;
        self.file = Some(file);
        Ok(())
    }

    /// Notes `row`, and then takes its `step`. If it cannot be noted, the step is not taken.
    pub fn record<T, E: From<io::Error>>(
        &mut self,
        row: Row,
        step: impl FnOnce(&Blobs) -> Result<T, E>,
    ) -> Result<T, E> {
        self.write(&row)?;
        let done = step(&self.kept).inspect_err(|_| drop(self.write(&Row::Failed)))?;
        match row {
            Row::File { path, new: Some(new), .. } => drop(self.landed.insert(path, new)),
            Row::Renamed { .. } => self.landed.clear(),
            _ => {}
        }
        Ok(done)
    }

    /// Whether `node` is what this command itself put at `path`, and so need not be kept.
    pub fn is_agents(&self, path: &Name, node: &Node) -> bool {
        self.landed.get(path).is_some_and(|landed| landed.looks_like(node))
    }

    /// Has what is at `path` kept when it is replaced, though it is the agent's.
    pub fn keep_next(&mut self, path: &Name) {
        self.landed.remove(path);
    }

    /// Leaves only these rows.
    pub fn replace(&mut self, rows: &[Row]) -> io::Result<()> {
        (self.file, self.landed) = Default::default();
        if rows.is_empty() {
            crate::host::files::remove_tree(&self.path)?;
            return crate::host::files::remove_tree(&self.kept.folder.join("git"));
        }
        let lines: io::Result<Vec<Vec<u8>>> = [self.start()].iter().chain(rows).map(Journal::line).collect();
        crate::host::files::write_atomic(&self.path, &lines?.concat())
    }
}
