//! Changes that version 1 of the record holds: a review's overlay or clone, or what its sweep took.
//!
//! They are played onto a copy of the folder, as the agent made them, and then staged like any others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::changes::{Changes, read_stored as read, read_versioned};
use super::copy::{Copy, Staging};
use super::git::layout;
use super::git::snapshot::{Item, Target, Value};
use super::scope::Scope;
use super::walk::managing;
use super::watch::Dirty;
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::tree::HOST;

const JOURNAL: &str = "journal.json";

#[derive(Deserialize)]
struct Stored {
    list: Vec<StoredChange>,
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
struct StoredChange {
    path: Name,
    old: Option<Node>,
    new: Option<Node>,
    /// The user changed it while the session ran.
    stale: bool,
}

#[derive(Deserialize)]
struct Layer {
    root: Name,
    dir: Name,
    form: Form,
    #[serde(default)]
    started_ns: i64,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Form {
    Overlay,
    Clone,
    Held,
}

#[derive(Deserialize)]
struct Journal {
    layers: Vec<Layer>,
    placeholders: Vec<Name>,
}

#[derive(Default, Deserialize)]
struct Origin {
    started_ns: i64,
    cloned: Vec<Cloned>,
}

#[derive(Deserialize)]
struct Cloned {
    path: Name,
    copy: Node,
}

impl Layer {
    /// Its folder is taken from the record's own path, which may have moved.
    fn folder(&self, record: &Path) -> PathBuf {
        let kind = if self.form == Form::Held { "held" } else { "review" };
        crate::host::paths::real(record).join(kind).join(self.dir.file_name().unwrap_or_default())
    }

    fn top(&self, record: &Path) -> Name {
        Name::from(match self.form {
            Form::Overlay => self.folder(record).join("overlay/upper"),
            Form::Clone => self.folder(record).join("clone").join(self.root.file_name().unwrap_or_default()),
            Form::Held => self.folder(record),
        })
    }

    fn origin(&self, record: &Path) -> Result<Origin> {
        Ok(read(&self.folder(record).join("origin.json"))?
            .unwrap_or(Origin { started_ns: self.started_ns, ..Origin::default() }))
    }

    /// The changes of a session that was killed before it listed them.
    fn changes(&self, record: &Path) -> Result<Vec<StoredChange>> {
        let (origin, top) = (self.origin(record)?, self.top(record));
        let mut cloned: BTreeMap<&Name, &Node> = origin.cloned.iter().map(|entry| (&entry.path, &entry.copy)).collect();
        let mut found = BTreeMap::<Name, Option<Node>>::new();
        let mut folders = vec![self.root.clone()];
        while let Some(folder) = folders.pop() {
            for (name, node) in HOST.list(&folder.moved(&self.root, &top)).unwrap_or_default() {
                let (path, mut flag) = (folder.child(name), [0; 1]);
                let is_opaque = rustix::fs::lgetxattr(&*path.moved(&self.root, &top), "user.overlay.opaque", &mut flag)
                    .is_ok()
                    && flag == *b"y";
                // An overlay marks a removal with a device, and a folder that replaced another as opaque.
                if node.kind == Kind::Special || is_opaque {
                    found.extend(HOST.files(&path, 256).into_iter().map(|(inner, _)| (path.child(inner), None)));
                }
                folders.extend(node.is_folder().then(|| path.clone()));
                if cloned.remove(&path).is_none_or(|was| !was.is_unchanged(&node)) {
                    found.insert(path, Some(node).filter(|node| node.kind != Kind::Special));
                }
            }
        }
        found.extend(cloned.into_keys().map(|path| (path.clone(), None)));
        let change = |(path, new): (Name, Option<Node>)| {
            let old = HOST.find(&path);
            let stale = old.is_some_and(|old| !old.is_folder() && old.changed_ns > origin.started_ns);
            StoredChange { path, old, new, stale }
        };
        Ok(found.into_iter().map(change).collect())
    }
}

/// The mount points that a killed session of version 1 held in the user's folder.
pub fn placeholders(record: &Path) -> Vec<PathBuf> {
    let journal = read::<Journal>(&record.join(JOURNAL)).ok().flatten();
    journal.iter().flat_map(|it| &it.placeholders).map(|path| path.to_path_buf()).collect()
}

/// Converts what the record holds in version 1, if anything. `scope` has the machine's facts.
pub fn migrate(record: &Path, scope: impl FnOnce() -> Scope) -> Result<()> {
    let file = record.join(crate::store::CHANGES_FILE);
    let stored = match read_versioned(&file)? {
        Some((1, _)) => read(&file)?,
        Some(_) => None,
        // Half a journal means that the jail never started.
        None => {
            match read::<Journal>(&record.join(JOURNAL)).ok().flatten().filter(|journal| !journal.layers.is_empty()) {
                Some(Journal { layers, .. }) => {
                    let lists: Result<Vec<_>> = layers.iter().map(|layer| layer.changes(record)).collect();
                    Some(Stored { list: lists?.into_iter().flatten().collect(), layers })
                }
                None => None,
            }
        }
    };
    if let Some(stored) = stored {
        let folder = crate::host::paths::real(record).join("migration");
        crate::host::files::remove_tree(&folder)?;
        let roots = stored.layers.iter().map(|layer| layer.root.clone()).collect();
        let converted = convert(record, &folder, &stored, Scope { roots, ..scope() });
        crate::host::files::remove_tree(&folder)?;
        converted?;
    }
    Ok(remove_all(record)?)
}

pub fn remove_all(record: &Path) -> std::io::Result<()> {
    [JOURNAL, "review", "held"].iter().try_for_each(|name| crate::host::files::remove_tree(&record.join(name)))
}

fn convert(record: &Path, folder: &Path, stored: &Stored, scope: Scope) -> Result<()> {
    let mut changes = Changes::new(record, scope.clone(), None);
    super::land::check_roots(&changes)?;
    let mut copy = Copy::start(folder, scope, record, false, None, &[])?;
    let git_folders: BTreeSet<Name> = copy.git_folders().clone();
    let ended = BTreeSet::from_iter(git_folders.iter().filter(|folder| ends(stored, folder)));
    let mut diverged = BTreeSet::new();
    for layer in stored.layers.iter().filter(|layer| layer.form != Form::Held) {
        let started_ns = layer.origin(record)?.started_ns;
        let has_packed =
            |it: &&Name| HOST.find(&it.join("packed-refs")).is_some_and(|node| node.changed_ns > started_ns);
        diverged.extend(git_folders.iter().filter(|it| it.starts_with(&layer.root)).filter(has_packed).cloned());
    }

    let removals = stored.list.iter().rev().filter(|change| change.new.is_none());
    for change in removals.chain(stored.list.iter().filter(|change| change.new.is_some())) {
        let Some(layer) = stored.layers.iter().find(|layer| change.path.starts_with(&layer.root)) else { continue };
        let was_folder = change.old.or(change.new).map(|it| it.is_folder());
        let now = HOST.node(&change.path)?.filter(|now| Some(now.is_folder()) == was_folder);
        let is_stale = change.stale || !crate::host::node::is_unchanged(now.as_ref(), change.old.as_ref());
        let repository = managing(&git_folders, &change.path);
        let is_object = repository.is_some_and(|folder| change.path.starts_with(folder.join("objects")));
        if is_object && change.new.is_none() && repository.is_some_and(|folder| !ended.contains(folder)) {
            continue;
        }
        let place =
            copy.tree().make_place(&change.path).with_context(|| format!("cannot place {}", change.path.display()))?;
        match change.new {
            Some(new) if new.is_folder() => {
                place.make_folder(Some(new.mode)).or_else(|_| place.set_mode(new.mode | 0o700))?
            }
            Some(new) => {
                place.remove_tree()?;
                place.make_copy(&HOST.place(&change.path.moved(&layer.root, &layer.top(record)))?, &new)?;
            }
            None if repository.is_some() => place.remove_tree()?,
            None => drop(place.remove().or_else(|_| place.remove_empty_folder())),
        }
        let is_file = |node: Option<Node>| now.or(node).is_some_and(|node| !node.is_folder());
        let is_ref = !is_object && !change.path.ends_with("index") && is_file(change.new);
        match repository {
            Some(folder) if is_stale && is_ref => drop(diverged.insert(folder.clone())),
            None if is_stale && is_file(change.old) => {
                copy.rebase(&change.path, change.old.map(|_| Node::unknown()), None)
            }
            _ => {}
        }
    }
    for folder in ended {
        layout::remove_managed(copy.tree(), folder)?;
    }

    changes = copy.no_changes();
    copy.scan(Dirty::everything(), None)?;
    copy.stage(&mut changes, Staging { lands: false, takes_ignored: true }).failure.map_or(Ok(()), Err)?;
    // What the agent began from is not known there, so what it moved must clash, and what it lacks is the user's.
    for (_, repository) in changes.repositories.iter_mut().filter(|(folder, _)| diverged.contains(*folder)) {
        let is_of_files = |item: &Item| matches!(item, Item::Repository | Item::Entry { .. });
        repository.edits.retain(|item, edit| edit.new.is_some() || is_of_files(item));
        let moved = repository
            .edits
            .iter_mut()
            .filter(|(item, edit)| edit.old.is_some() && !is_of_files(item) && **item != Item::Stash);
        moved.for_each(|(_, edit)| edit.old = Some(Value::Ref(Target::Id(repository.hash.null()))));
    }
    changes.repositories.retain(|_, repository| !repository.edits.is_empty());
    changes.were_swept = stored.layers.iter().any(|layer| layer.form == Form::Held);
    changes.keep_bases()?;
    changes.save()
}

/// Whether the agent removed this whole repository.
fn ends(stored: &Stored, folder: &Name) -> bool {
    stored.list.iter().any(|change| change.new.is_none() && change.path == folder.child("objects"))
}
