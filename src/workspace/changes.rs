//! The agent's changes that have not landed, staged in the session's record where no jail can alter them.
//!
//! ```text
//! changes.json    the list, written when the session ends
//! staged/N        the agent's version of each file
//! bases           the version that each began from
//! git/KEY/        each repository's quarantine
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::blobs::{Blob, Blobs};
use super::git::quarantine::Quarantine;
use super::git::snapshot::{Edits, HashKind, Item};
use super::merge::{Bases, Extent, MAX_TEXT_BYTES};
use super::scope::Scope;
use crate::host::files::remove_tree;
use crate::host::name::{Name, pairs};
use crate::host::node::Node;
use crate::host::place::Place;
use crate::store::CHANGES_FILE;

pub const FORMAT_VERSION: u32 = 2;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// What the host had when both sides last agreed.
    pub old: Option<Node>,
    /// What the copy has.
    pub new: Option<Node>,
    pub staged: Option<Blob>,
    /// What the agent was shown, for a text file.
    pub base: Option<Extent>,
    /// The staged bytes among the copy's bases, for once they have landed.
    #[serde(skip)]
    pub next_base: Option<Extent>,
    /// The [`Node::identity`] of what the copy had here, by which a rename is told.
    pub identity: Option<(u64, i64)>,
    /// The agent could not see the host's file.
    pub is_hidden: bool,
    pub is_stand_in: bool,
    pub is_database: bool,
    /// `brig diff` has shown this very version.
    pub is_seen: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RepositoryChange {
    pub hash: HashKind,
    #[serde(with = "pairs")]
    pub edits: Edits,
    /// The top folder of each of the jail's checkouts.
    #[serde(with = "pairs")]
    pub tops: BTreeMap<Name, Name>,
    /// The commits that the user has chosen for the local branches.
    pub start_tips: Vec<String>,
    /// The user's blobs that the jail could not read.
    pub withheld: Vec<String>,
    /// The agent removed the repository and made another in its place.
    pub is_replaced: bool,
    pub is_seen: bool,
}

/// One thing that lands or is held.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    File(Name),
    Git(Name, Item),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    pub scope: Scope,
    #[serde(with = "pairs")]
    pub files: BTreeMap<Name, Change>,
    /// By git folder.
    #[serde(with = "pairs")]
    pub repositories: BTreeMap<Name, RepositoryChange>,
    /// The repositories whose objects the jail borrowed.
    pub lenders: Vec<Name>,
    /// The user's files that the agent could not see.
    pub hidden: BTreeSet<Name>,
    /// `brig diff` has run, so a protected change that it did not show must not land.
    pub was_shown: bool,
    /// It has shown content, so a list of names no longer counts as showing.
    pub was_read: bool,
    /// The first release moved these out of the folder, and they may be the user's own.
    pub were_swept: bool,
    #[serde(skip)]
    pub record: PathBuf,
    #[serde(skip)]
    pub staged: Blobs,
    #[serde(skip)]
    pub bases: Option<Bases>,
}

/// A stored file of any version.
#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: u32,
    pub content: T,
}

/// The version and the content of a stored file, if it exists.
pub fn read_versioned(path: &Path) -> Result<Option<(u32, String)>> {
    let read = || -> Result<Option<(u32, String)>> {
        let Some(bytes) = crate::host::tree::if_present(std::fs::read(path))? else { return Ok(None) };
        let file: Versioned<&serde_json::value::RawValue> = serde_json::from_slice(&bytes).context("it is damaged")?;
        ensure!(file.version <= FORMAT_VERSION, "a newer brig wrote it; upgrade to read it");
        Ok(Some((file.version, file.content.get().to_owned())))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The content of a stored file, if it exists.
pub fn read_stored<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let content = read_versioned(path)?.map(|(_, content)| serde_json::from_str(&content));
    content.transpose().with_context(|| format!("{} is damaged", path.display()))
}

impl Subject {
    pub fn git(folder: &Name, item: &Item) -> Subject {
        Subject::Git(folder.clone(), item.clone())
    }

    /// The path by which the user names it.
    pub fn path(&self) -> Name {
        match self {
            Subject::File(path) => path.clone(),
            Subject::Git(folder, item) => folder.child(item.file()),
        }
    }
}

impl RepositoryChange {
    /// Every folder in which a commit of this repository could be checked out, given the tops `on_host`.
    pub fn all_tops<'a>(&'a self, scope: &Scope, on_host: &'a BTreeMap<Name, Name>) -> Vec<&'a Name> {
        let tops = BTreeSet::from_iter(on_host.values().chain(self.tops.values()));
        tops.into_iter().filter(|top| scope.has_checkout(top)).collect()
    }
}

impl Change {
    pub fn leaves_folder(&self) -> bool {
        self.new.is_some_and(|new| new.is_folder())
    }

    pub fn is_folder(&self) -> bool {
        self.old.iter().chain(&self.new).all(Node::is_folder)
    }
}

/// The database that a file of this name would be a journal of.
pub fn database_of(path: &Name) -> Option<Name> {
    JOURNALS.iter().find_map(|end| path.bytes().strip_suffix(end.as_bytes())).map(Name::from_bytes)
}

const JOURNALS: [&str; 3] = ["-wal", "-shm", "-journal"];

/// The database that `path` is or belongs to, and the names of its journals.
pub fn database_files(path: &Name) -> Vec<Name> {
    let main = database_of(path).unwrap_or_else(|| path.clone());
    [""].iter().chain(&JOURNALS).map(|end| Name::from_bytes([main.bytes(), end.as_bytes()].concat())).collect()
}

impl Changes {
    pub fn new(record: &Path, scope: Scope, bases: Option<Bases>) -> Changes {
        let staged = Blobs::at(record.join("staged"));
        Changes { scope, bases, record: record.to_owned(), staged, ..Changes::default() }
    }

    /// The changes that an ended session holds in today's format, if any.
    pub fn load(record: &Path) -> Result<Option<Changes>> {
        let Some(stored) = read_stored::<Changes>(&record.join(CHANGES_FILE))? else { return Ok(None) };
        let bases = Some(record.join("bases")).filter(|file| file.exists()).and_then(|file| Bases::open(&file).ok());
        let mut changes =
            Changes { record: record.to_owned(), staged: Blobs::at(record.join("staged")), bases, ..stored };
        // An `apply` that was killed has moved some into place already.
        let staged = &changes.staged;
        changes.files.retain(|_, change| change.staged.is_none_or(|blob| staged.path(blob).symlink_metadata().is_ok()));
        Ok(Some(changes))
    }

    pub fn session_id(&self) -> String {
        self.record.file_name().unwrap_or_default().to_string_lossy().rsplit('-').next().unwrap_or_default().to_owned()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.repositories.is_empty()
    }

    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        let edits = self.repositories.keys().flat_map(|folder| self.subjects_in(folder));
        self.files.keys().cloned().map(Subject::File).chain(edits)
    }

    /// The edits to the repository at `folder`.
    pub fn subjects_in(&self, folder: &Name) -> impl Iterator<Item = Subject> {
        self.repositories.get(folder).into_iter().flat_map(|it| it.edits.keys()).map(|item| Subject::git(folder, item))
    }

    /// Takes out the edits that `is_meant`, by git folder.
    pub fn take_edits(&mut self, is_meant: impl Fn(&Subject) -> bool) -> BTreeMap<Name, Edits> {
        let mut taken = BTreeMap::new();
        self.repositories.retain(|folder, repository| {
            let edits =
                Edits::from_iter(repository.edits.extract_if(.., |item, _| is_meant(&Subject::git(folder, item))));
            taken.extend((!edits.is_empty()).then(|| (folder.clone(), edits)));
            !repository.edits.is_empty()
        });
        taken
    }

    /// Drops the changes to files that `is_meant`, and says whether there were any.
    pub fn drop_files(&mut self, is_meant: impl Fn(&Name, &Change) -> bool) -> bool {
        let dropped = self.files.extract_if(.., |path, change| is_meant(path, change));
        dropped.map(|(_, change)| self.staged.remove(change.staged)).count() > 0
    }

    /// Where the agent's version of a file is.
    pub fn source(&self, change: &Change) -> io::Result<Place> {
        self.staged.place(change.staged.ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn content(&self, change: &Change, limit: u64) -> Option<Vec<u8>> {
        self.source(change).ok()?.content(change.new?.kind, limit).ok()
    }

    pub fn base(&self, change: &Change) -> Option<Vec<u8>> {
        self.bases.as_ref()?.get(change.base)
    }

    pub fn quarantine<'a>(&'a self, repository: &'a Name) -> Quarantine<'a> {
        Quarantine::new(&self.scope, &self.record, repository, self.lenders.clone())
    }

    /// Each path that the agent renamed something to, with the path that it came from.
    pub fn renames(&self) -> BTreeMap<&Name, &Name> {
        let sources: std::collections::HashMap<_, _> =
            self.files.iter().filter_map(|(path, change)| Some((change.identity?, path))).collect();
        let moved = self.files.iter().filter_map(|(path, change)| Some((path, *sources.get(&change.new?.identity())?)));
        moved.filter(|(to, from)| to != from).collect()
    }

    /// Takes over what the user was shown of `earlier`, for the changes that are still the same.
    pub fn inherit_seen(&mut self, earlier: &Changes) {
        (self.was_shown, self.was_read) = (earlier.was_shown, earlier.was_read);
        let version = |changes: &Changes, change: &Change| match change.new {
            Some(new) => changes.content(change, MAX_TEXT_BYTES).map(|content| Some((new.kind, new.mode, content))),
            None => Some(None),
        };
        let is_same = |(path, old): &(&Name, &Change)| {
            let now = self.files.get(*path).and_then(|change| version(self, change));
            old.is_seen && now.is_some() && now == version(earlier, old)
        };
        for (path, _) in Vec::from_iter(earlier.files.iter().filter(is_same)) {
            self.files.entry(path.clone()).and_modify(|change| change.is_seen = true);
        }
        for (folder, repository) in &mut self.repositories {
            let old = earlier.repositories.get(folder);
            repository.is_seen = old.is_some_and(|old| old.is_seen && old.edits == repository.edits);
        }
    }

    /// Moves the bases that these changes need out of the copy, which the next session will have.
    pub fn keep_bases(&mut self) -> io::Result<()> {
        let shared = self.bases.take();
        for change in self.files.values_mut() {
            change.base = match shared.as_ref().and_then(|bases| bases.get(change.base)) {
                Some(content) if self.bases.is_some() => self.bases.as_ref().and_then(|own| own.add(&content)),
                Some(content) => self.bases.insert(Bases::open(&self.record.join("bases"))?).add(&content),
                None => None,
            };
        }
        Ok(())
    }

    /// Writes the list. Once no change is left, all that was staged goes.
    pub fn save(&mut self) -> Result<()> {
        if self.is_empty() {
            self.staged.clear()?;
            return Ok(remove_all(&self.record)?);
        }
        let bytes = serde_json::to_vec(&Versioned { version: FORMAT_VERSION, content: &*self })?;
        let file = self.record.join(CHANGES_FILE);
        crate::host::files::write_atomic(&file, &bytes)
            .with_context(|| format!("cannot write {}; make room there", file.display()))
    }
}

const PARTS: [&str; 4] = [CHANGES_FILE, "staged", "bases", "git"];

/// Drops every change that a record holds, however damaged. It needs no free space.
pub fn remove_all(record: &Path) -> io::Result<()> {
    PARTS.iter().try_for_each(|name| remove_tree(&record.join(name)))
}

/// Gives one record's changes to another, which has none. The list goes last, since it is what counts as holding.
pub fn move_all(from: &Path, to: &Path) -> io::Result<()> {
    let mut present = PARTS.iter().rev().filter(|name| from.join(name).exists());
    present.try_for_each(|name| std::fs::rename(from.join(name), to.join(name)))
}
