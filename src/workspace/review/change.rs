//! The list of changes that `diff` and `apply` work from, whichever form of layer gave it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::compare;
use super::layer::{Form, Layer};
use crate::store::{self, Record, Store};
use crate::workspace::git;
use crate::workspace::git::harmless::{Judge, is_sample};
use crate::workspace::journal::{self, Journal};
use crate::workspace::nolink::{self, Kind, Node};
use crate::workspace::protected::{self, GIT_FILES, is_named};

/// One path. A folder that becomes a file, or the reverse, is a removal and an addition.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "journal::path")]
    pub path: PathBuf,
    /// What the host had when the session ended.
    pub(super) old: Option<Node>,
    pub(super) new: Option<Node>,
    /// The user changed it while the session ran.
    pub(super) stale: bool,
    /// It is on the protected list, or part of removing a repository.
    pub runs: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Changes {
    /// Sorted by path, a removal before an addition.
    pub list: Vec<Change>,
    pub(super) layers: Vec<Layer>,
    #[serde(skip)]
    pub(super) record: PathBuf,
    #[serde(skip)]
    _lock: Option<File>,
}

/// How a change stands against the host as it is now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Ready,
    Done,
    /// The user has changed the path since the session started.
    Conflict,
}

impl Change {
    pub fn is_folder(&self) -> bool {
        self.kind() == Kind::Folder
    }

    pub(super) fn kind(&self) -> Kind {
        self.new.or(self.old).map_or(Kind::Special, |node| node.kind)
    }
}

/// The first of git's stores that a path within a git folder passes through.
pub(super) fn store_of(inner: &Path) -> Option<&OsStr> {
    // A worktree may have any name.
    let named = if inner.starts_with("worktrees") { 2 } else { 0 };
    inner.iter().skip(named).find(|part| ["objects", "refs", "logs"].iter().any(|store| part == store))
}

/// Whether the sweep would look for a repository at this path within a git folder.
fn is_searched(inner: &Path) -> bool {
    store_of(inner).is_none() && inner.iter().next().is_none_or(|first| git::NESTS.iter().any(|nest| first == *nest))
}

impl Changes {
    /// Works out the changes in `layers`, and saves them in the record.
    pub(in crate::workspace) fn collect(record: &Record, journal: &Journal, layers: Vec<Layer>) -> Result<Changes> {
        let mut list = Vec::new();
        for layer in &layers {
            list.append(&mut compare::changes(layer)?);
        }
        list.sort_by(|a, b| (&a.path, a.new.is_some()).cmp(&(&b.path, b.new.is_some())));
        let mut changes = Changes { list: Vec::new(), layers, record: record.dir.clone(), _lock: None };
        changes.list = changes.weigh(list, journal);
        changes.save()?;
        Ok(changes)
    }

    /// The changes that a record holds, locked against another `apply` or `discard`.
    pub fn open(store: &Store, record: &Record) -> Result<Changes> {
        let id = &record.facts.id;
        ensure!(!store.is_running(record), "session {id} is still running; its changes are ready once it ends");
        let lock = File::open(&record.dir)?;
        lock.lock()?;
        crate::workspace::leave(store, record, false)?;
        let changes: Changes =
            journal::load(&record.changes_file())?.with_context(|| format!("session {id} holds no changes"))?;
        Ok(Changes { record: record.dir.clone(), _lock: Some(lock), ..changes })
    }

    /// For a reader, who may sit in a pager while the changes are applied.
    pub fn unlocked(self) -> Changes {
        Changes { _lock: None, ..self }
    }

    /// Once no change is left, the layers go too.
    pub(super) fn save(&self) -> Result<()> {
        let file = self.record.join(store::CHANGES_FILE);
        if !self.list.is_empty() {
            return Ok(crate::files::write_atomic(&file, &journal::encode(self)?)?);
        }
        if file.exists() {
            std::fs::remove_file(file)?;
        }
        // A journal that outlived its layers would read a clone's remains as removals.
        Journal::remove(&self.record)?;
        Ok(["review", "held"].iter().try_for_each(|name| crate::files::remove_tree(&self.record.join(name)))?)
    }

    pub fn files(&self) -> impl Iterator<Item = &Change> {
        self.list.iter().filter(|change| !change.is_folder())
    }

    pub(super) fn layer(&self, path: &Path) -> &Layer {
        self.layers.iter().find(|layer| path.starts_with(&layer.root)).unwrap_or(&self.layers[0])
    }

    /// Where the agent's version of a path is kept.
    pub fn source(&self, path: &Path) -> PathBuf {
        self.layer(path).copy_of(path).unwrap_or_default()
    }

    /// A path as it is shown: from the workspace, if it lies there.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.layers[0].root).unwrap_or(path)
    }

    pub(super) fn were_swept(&self) -> bool {
        self.layers.iter().any(|layer| layer.form == Form::Held)
    }

    /// The outermost git folder that holds `path` or is `path`, and the way from there.
    pub(super) fn in_git<'a>(&self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        let root = &self.layer(path).root;
        let is_git =
            |folder: &&Path| if *root == self.layers[0].root { is_named(folder, ".git") } else { folder == root };
        let folder = path.ancestors().take_while(|folder| folder.starts_with(root)).filter(is_git).last()?;
        Some((folder, path.strip_prefix(folder).ok()?))
    }

    pub(super) fn is_object(&self, path: &Path) -> bool {
        self.in_git(path).is_some_and(|(_, inner)| store_of(inner).is_some_and(|store| store == "objects"))
    }

    /// Whether this is git's own upkeep, which is summed up instead of shown.
    pub(super) fn is_bookkeeping(&self, change: &Change) -> bool {
        !change.runs && self.in_git(&change.path).is_some()
    }

    /// Whether `index` stages what the host's did when the session started.
    fn stages_as_at_first(&self, path: &Path, index: &Path) -> bool {
        is_named(path, "index") && git::same_staging(&self.layer(path).first_index(path), index)
    }

    /// Drops what is not worth applying, and marks what runs by itself.
    fn weigh(&self, mut list: Vec<Change>, journal: &Journal) -> Vec<Change> {
        let removed_stores: Vec<PathBuf> = (list.iter())
            .filter(|change| change.new.is_none() && is_named(&change.path, "objects") && self.is_object(&change.path))
            .filter_map(|change| Some(change.path.parent()?.to_owned()))
            .collect();
        let ends_repository = |path: &Path| removed_stores.iter().any(|repository| path.starts_with(repository));
        // An object is never altered, and one that the agent pruned may be in the user's newer commits.
        list.retain(|change| match self.is_object(&change.path) {
            true => change.old.is_none() || ends_repository(&change.path),
            false if change.old.is_none() || change.new.is_none() => true,
            false => !self.stages_as_at_first(&change.path, &self.source(&change.path)),
        });

        let added: HashSet<PathBuf> = list.iter().filter(|it| it.new.is_some()).map(|it| it.path.clone()).collect();
        let will_exist = |path: &Path| added.contains(path) || nolink::kind(path).is_some();
        let judge = Judge {
            is_repository: &|folder| {
                journal.covers(folder)
                    && self.in_git(folder).is_some_and(|(_, inner)| is_searched(inner))
                    && will_exist(&folder.join("HEAD"))
            },
            is_checkout: &|folder| journal.covers(folder) && will_exist(&folder.join(".git")),
        };
        let checkouts = added.iter().filter(|path| is_named(path, ".git")).filter_map(|path| path.parent());
        let hooks =
            checkouts.flat_map(|top| journal.hook_folders.iter().map(|name| crate::paths::tidy(&top.join(name))));
        let protected: HashSet<PathBuf> =
            journal.guarded.iter().chain(&journal.watched).cloned().chain(hooks).collect();
        let leads_to_protected: HashSet<&Path> = protected.iter().flat_map(|path| path.ancestors()).collect();
        for change in &mut list {
            let path = change.path.as_path();
            let is_protected = path.ancestors().any(|above| protected.contains(above))
                || (change.kind() == Kind::Link && leads_to_protected.contains(path));
            change.runs = ends_repository(path)
                || (!change.is_folder() && (self.were_swept() || self.runs(change, is_protected, &judge)));
        }
        list
    }

    fn runs(&self, change: &Change, is_protected: bool, judge: &Judge) -> bool {
        let (path, relative) = (&change.path, self.relative(&change.path));
        if change.new.is_none() && protected::is_in_package(relative) {
            return false;
        }
        let Some((_, inner)) = self.in_git(path) else {
            // A HEAD would turn its folder into a repository.
            return is_protected || protected::is_listed(relative, change.kind()) || is_named(path, "HEAD");
        };
        let is_obeyed = inner.as_os_str().is_empty()
            || GIT_FILES.iter().chain(&["alternates", "git-rebase-todo"]).any(|name| is_named(path, name))
            || inner.iter().any(|part| part.eq_ignore_ascii_case("hooks"));
        // A branch may be called `config`, but so may a submodule be called `refs`.
        let is_ref = store_of(inner).is_some_and(|store| store != "objects") && !inner.starts_with("modules");
        if change.kind() == Kind::Link || protected::is_listed(inner, change.kind()) {
            return true;
        }
        if is_ref || is_sample(path) || !(is_obeyed || is_protected) {
            return false;
        }
        change.old.is_some() || !judge.allows(path, &self.source(path))
    }

    pub(super) fn standing(&self, change: &Change) -> Standing {
        let Ok(now) = nolink::node(&change.path) else { return Standing::Conflict };
        // What is of the other sort belongs to the other half of a change of type.
        let now = now.filter(|now| now.is_folder() == change.is_folder());
        let is_there = |now: &Node, new: &Node| {
            let source = self.source(&change.path);
            now.mode == new.mode
                && (new.is_folder() || nolink::same_content((&change.path, now), (&source, new)).unwrap_or(false))
        };
        match (&now, &change.new) {
            (None, None) => Standing::Done,
            (Some(now), Some(new)) if is_there(now, new) => Standing::Done,
            // An object is named by its content, however it is compressed.
            (Some(_), Some(new)) if !new.is_folder() && !change.runs && self.is_object(&change.path) => Standing::Done,
            (Some(now), Some(new)) if new.is_folder() => match change.old {
                // An earlier `apply` made it, and has yet to give it its mode.
                None if now.mode == new.mode | 0o700 => Standing::Ready,
                None => Standing::Done,
                Some(old) if old.mode == now.mode && !change.stale => Standing::Ready,
                Some(_) => Standing::Conflict,
            },
            (Some(now), None) if now.is_folder() => Standing::Ready,
            _ if now == change.old && !change.stale => Standing::Ready,
            _ if self.stages_as_at_first(&change.path, &change.path) => Standing::Ready,
            _ => Standing::Conflict,
        }
    }
}
