//! How a project folder differs from what it started with.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::walk::{at, list, open_up};
use super::{Folder, overlay};
use crate::host::node::{Kind, Node};
use crate::host::place::same_content;
use crate::host::tree::Tree;
use crate::workspace::patch::{MAX_BYTES, Side, patch};

/// Past this, a patch only says how many files it leaves out.
const PATCH_LIMIT: usize = 16 << 20;
/// The same, for the bytes that are read to write it. A sparse file costs the agent nothing.
const READ_LIMIT: u64 = 256 << 20;

#[derive(Debug)]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<Node>,
    pub new: Option<Node>,
}

/// A folder comes before what is in it. All that a removed folder held is listed too.
pub struct Changes<'a> {
    pub base: Option<&'a Tree>,
    pub result: &'a Tree,
    pub list: Vec<Change>,
}

/// A folder that is still to be compared.
struct Pending {
    path: PathBuf,
    in_base: bool,
    in_result: bool,
    /// What the result's folder lacks shows through from the base.
    is_merged: bool,
}

impl Change {
    fn is_of_file(&self) -> bool {
        self.old.iter().chain(&self.new).any(|node| !node.is_folder())
    }
}

impl<'a> Changes<'a> {
    /// With `is_overlay`, `result` is an upper folder on `base`. No jail may have it any more.
    pub fn between(
        base: Option<&'a Tree>,
        result: &'a Tree,
        is_overlay: bool,
        deadline: Option<Instant>,
    ) -> io::Result<Changes<'a>> {
        crate::host::files::reopen_folder(result.real_path(Path::new("")).components().as_path())?;
        let mut changes = Changes { base, result, list: Vec::new() };
        let mut pending = vec![Pending { path: PathBuf::new(), in_base: true, in_result: true, is_merged: is_overlay }];
        while let Some(folder) = pending.pop() {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            changes.compare(&folder, &mut pending).map_err(|error| at(&folder.path, error))?;
        }
        changes.list.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    fn compare(&mut self, folder: &Pending, pending: &mut Vec<Pending>) -> io::Result<()> {
        let base = self.base.filter(|_| folder.in_base);
        let mut pairs = BTreeMap::<PathBuf, (Option<Node>, Option<Node>)>::new();
        if let Some(base) = base.filter(|_| !folder.is_merged) {
            pairs.extend(
                list(base, &folder.path)?.into_iter().map(|(name, old)| (folder.path.join(name), (Some(old), None))),
            );
        }
        for (name, new) in if folder.in_result { list(self.result, &folder.path)? } else { Vec::new() } {
            let path = folder.path.join(name);
            open_up(self.result, &path, &new)?;
            let old = base.map(|base| base.node(&path)).transpose()?.flatten();
            // A file that is dated in the future would look newer than the checks' own.
            pairs.insert(path, (old, Some(Node { modified_ns: new.modified_ns.min(new.changed_ns), ..new })));
        }
        for (path, (old, new)) in pairs {
            // A whiteout is a removal. Sockets and FIFOs are no part of a project.
            let [old, new] = [old, new].map(|node| node.filter(|node| node.kind != Kind::Special));
            let [in_base, in_result] = [old, new].map(|node| node.is_some_and(|node| node.is_folder()));
            if in_base || in_result {
                let is_merged = folder.is_merged && in_base && in_result && !overlay::is_opaque(self.result, &path)?;
                pending.push(Pending { path: path.clone(), in_base, in_result, is_merged });
            }
            if !self.is_same(&path, old, new)? {
                self.list.push(Change { path, old, new });
            }
        }
        Ok(())
    }

    /// By content, since the agent can set a file's time.
    fn is_same(&self, path: &Path, old: Option<Node>, new: Option<Node>) -> io::Result<bool> {
        let (Some(base), Some(old), Some(new)) = (self.base, old, new) else {
            return Ok(old.is_none() && new.is_none());
        };
        if old.is_folder() || new.is_folder() {
            return Ok(old.looks_like(&new));
        }
        if (old.kind, old.mode, old.size) != (new.kind, new.mode, new.size) {
            return Ok(false);
        }
        let (before, after) = (base.place(path)?, self.result.place(path)?);
        Ok(same_content((&before, &old), (&after, &new)))
    }

    /// The changes that a reader cares for: of files, and outside git's own folders.
    pub fn of_files(&self) -> impl Iterator<Item = &Change> {
        self.list.iter().filter(|change| change.is_of_file() && !change.path.iter().any(|name| name == ".git"))
    }

    /// Makes the same changes in a folder that starts from the same base.
    pub fn apply_to(&self, folder: &Folder) -> io::Result<()> {
        for change in self.outermost() {
            match &change.new {
                Some(new) => folder.put(&change.path, &self.result.place(&change.path)?, new)?,
                None => folder.delete(&change.path)?,
            }
        }
        Ok(())
    }

    /// All but what went with a folder above it.
    pub fn outermost(&self) -> impl Iterator<Item = &Change> {
        let mut gone: Option<&Path> = None;
        self.list.iter().filter(move |change| {
            let is_inside = gone.is_some_and(|folder| change.path.starts_with(folder));
            if !is_inside && !change.new.is_some_and(|new| new.is_folder()) {
                gone = Some(&change.path);
            }
            !is_inside
        })
    }

    /// In git's format. Files near the top come first, as those deep down are more often a build's.
    pub fn write_patch(&self, out: &mut impl Write) -> io::Result<()> {
        let side = |tree: Option<&Tree>, path: &Path, node: Option<Node>| {
            let node = node.filter(|node| !node.is_folder())?;
            let place = tree?.place(path).ok().filter(|_| node.size <= MAX_BYTES);
            Some(Side::new(&node, place.and_then(|place| place.content(node.kind, MAX_BYTES).ok())))
        };
        let (mut files, mut size, mut read) = (Vec::from_iter(self.of_files()), 0, 0);
        files.sort_by_key(|change| (change.new.is_some(), change.path.iter().count()));
        for (done, Change { path, old, new }) in files.iter().enumerate() {
            if size > PATCH_LIMIT || read > READ_LIMIT {
                return writeln!(out, "# {} left out", crate::host::text::count(files.len() - done, "more file"));
            }
            let text = patch(path, side(self.base, path, *old).as_ref(), side(Some(self.result), path, *new).as_ref());
            size += text.len();
            read += old.iter().chain(new).map(|node| node.size).filter(|size| *size <= MAX_BYTES).sum::<u64>();
            out.write_all(&text)?;
        }
        Ok(())
    }
}
