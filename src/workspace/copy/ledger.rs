//! What each side had at each path when they last agreed. A difference from that is a change.
//!
//! It is stored as a log of batches, so saving costs by what changed, and a kill loses at most the last batch.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::host::files::write_atomic;
use crate::host::name::Name;
use crate::host::node::Node;
use crate::workspace::merge::Extent;
use crate::workspace::scope::Scope;
use crate::workspace::secrets::Secret;

/// A copy with another version is made anew.
const HEADER: &[u8] = b"brig copy 6\n";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum View {
    #[default]
    Whole,
    StandIn,
    Absent,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Entry {
    pub host: Option<Node>,
    pub copy: Option<Node>,
    /// What the copy had, for a stand-in and for a text file that git does not ignore.
    pub base: Option<Extent>,
    /// What the jail gets of the host's file.
    pub view: View,
    /// It would be hidden, were it not committed.
    pub is_excused: bool,
}

/// A repository that is in the copy. The snapshot on which both sides last agreed is in a file of its own.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Mirror {
    pub host_fingerprint: u64,
    pub copy_fingerprint: u64,
    /// Of all its managed files and of the rules, as brig built it. Zero once anything has changed there.
    pub built_fingerprint: u64,
    pub rules_fingerprint: u64,
    /// The jail borrows the host's objects. Otherwise it has copies.
    pub is_lent: bool,
    /// Of its `objects` folder, which tells it from another repository at the same path.
    pub identity: (u64, i64),
    pub start_tips: Vec<String>,
    pub withheld: Vec<super::withheld::Withheld>,
}

/// What a kept copy remembers of the user's secrets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    /// The identity of each file that has been hidden for its kind.
    pub identities: BTreeMap<(u64, i64), Secret>,
    /// Where such files lie now under a name that does not tell.
    pub renamed: BTreeMap<Name, Secret>,
    /// The hashes of what the copy's files have been searched for.
    pub searched: BTreeSet<u64>,
}

/// What holds for the copy as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub scope: Scope,
    /// Files that are secret because a link with a secret's name leads to them.
    pub aliases: BTreeMap<Name, Secret>,
    pub git_folders: BTreeSet<Name>,
    pub secrets: Remembered,
}

#[derive(Default, Serialize, Deserialize)]
struct Batch {
    header: Option<Header>,
    entries: Vec<(Name, Option<Entry>)>,
    mirrors: Vec<(Name, Option<Mirror>)>,
}

pub struct Ledger {
    pub header: Header,
    entries: BTreeMap<Name, Entry>,
    mirrors: BTreeMap<Name, Mirror>,
    path: PathBuf,
    saved_header: Option<Header>,
    unsaved: Batch,
    /// In the file, beyond its first batch. `None` if the file must be written anew.
    appended_rows: Option<usize>,
}

fn apply<V>(map: &mut BTreeMap<Name, V>, rows: Vec<(Name, Option<V>)>) {
    if map.is_empty() && rows.is_sorted_by(|a, b| a.0 < b.0) {
        return *map = rows.into_iter().filter_map(|(path, value)| Some((path, value?))).collect();
    }
    for (path, value) in rows {
        match value {
            Some(value) => map.insert(path, value),
            None => map.remove(&path),
        };
    }
}

fn rows_of<V>(map: &BTreeMap<Name, V>) -> Vec<(&Name, Option<&V>)> {
    map.iter().map(|(path, value)| (path, Some(value))).collect()
}

impl Ledger {
    pub fn empty(path: &Path) -> Ledger {
        let (header, entries, mirrors, unsaved) = Default::default();
        Ledger { header, entries, mirrors, path: path.to_owned(), saved_header: None, unsaved, appended_rows: None }
    }

    pub fn load(path: &Path) -> Option<Ledger> {
        let (bytes, mut ledger) = (std::fs::read(path).ok()?, Ledger::empty(path));
        let mut rest = bytes.strip_prefix(HEADER)?;
        while let Ok((batch, after)) = postcard::take_from_bytes::<Batch>(rest) {
            ledger.appended_rows =
                Some(ledger.appended_rows.map_or(0, |rows| rows + batch.entries.len() + batch.mirrors.len() + 10));
            ledger.saved_header = batch.header.or(ledger.saved_header);
            apply(&mut ledger.entries, batch.entries);
            apply(&mut ledger.mirrors, batch.mirrors);
            rest = after;
        }
        ledger.appended_rows = ledger.appended_rows.filter(|_| rest.is_empty());
        ledger.header = ledger.saved_header.clone()?;
        Some(ledger)
    }

    pub fn entries(&self) -> &BTreeMap<Name, Entry> {
        &self.entries
    }

    pub fn mirrors(&self) -> &BTreeMap<Name, Mirror> {
        &self.mirrors
    }

    /// A path of which neither side had anything has the default entry.
    pub fn get(&self, path: &Path) -> Entry {
        self.entries.get(path.as_os_str()).copied().unwrap_or_default()
    }

    pub fn set(&mut self, path: &Name, entry: Entry) {
        let entry = Some(entry).filter(|entry| entry.host.is_some() || entry.copy.is_some());
        if self.appended_rows.is_some() {
            self.unsaved.entries.push((path.clone(), entry));
        }
        match entry {
            Some(entry) => self.entries.insert(path.clone(), entry),
            None => self.entries.remove(path),
        };
    }

    pub fn set_mirror(&mut self, folder: &Name, mirror: Option<Mirror>) {
        self.unsaved.mirrors.push((folder.clone(), mirror.clone()));
        match mirror {
            Some(mirror) => self.mirrors.insert(folder.clone(), mirror),
            None => self.mirrors.remove(folder),
        };
    }

    /// Does nothing if there is none.
    pub fn edit_mirror(&mut self, folder: &Name, edit: impl FnOnce(&mut Mirror)) {
        if let Some(mirror) = self.mirrors.get_mut(folder) {
            edit(mirror);
            self.unsaved.mirrors.push((folder.clone(), Some(mirror.clone())));
        }
    }

    pub fn save(&mut self) -> io::Result<()> {
        let mut batch = std::mem::take(&mut self.unsaved);
        batch.header = Some(&self.header).filter(|header| self.saved_header.as_ref() != Some(header)).cloned();
        let rows = batch.entries.len() + batch.mirrors.len();
        if rows == 0 && batch.header.is_none() && self.appended_rows.is_some() {
            return Ok(());
        }
        self.saved_header = Some(self.header.clone());
        // After a failure the file is written anew, since it may end in half a batch.
        let appended = self.appended_rows.take().map(|earlier| earlier + rows + 10);
        let appended = appended.filter(|rows| *rows < 1000 + self.entries.len() / 2);
        if appended.is_some() {
            let bytes = postcard::to_stdvec(&batch).map_err(io::Error::other)?;
            File::options().append(true).open(&self.path)?.write_all(&bytes)?;
        } else {
            let whole = (Some(&self.header), rows_of(&self.entries), rows_of(&self.mirrors));
            write_atomic(&self.path, &postcard::to_extend(&whole, HEADER.to_vec()).map_err(io::Error::other)?)?;
        }
        self.appended_rows = appended.or(Some(0));
        Ok(())
    }
}
