//! Supplying a store that the jail reads with the user's objects, less some that are unwanted.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gix::ObjectId;

use super::blank::loose_file;
use super::objects;
use super::packs::Pack;
use super::quarantine::Quarantine;
use super::snapshot::HashKind;
use crate::host::node::Kind;
use crate::host::place::Place;
use crate::host::tree::{HOST, Tree, if_present};

/// The repository at `folder` of `tree`, as one that takes objects.
pub struct Supply<'a> {
    tree: &'a Tree,
    folder: &'a Path,
    /// The jail cannot write it, so it may share files with the user's.
    takes_links: bool,
}

/// What a pack is called in a supplied store, without an extension. One that lacks some objects is named for those.
fn name_of(pack: &Pack, unwanted: &HashSet<ObjectId>) -> PathBuf {
    let (lacking, mut name) = (BTreeSet::from_iter(unwanted.iter().filter(|id| pack.has(id))), pack.path.clone());
    name.set_extension("");
    if !lacking.is_empty() {
        name.as_mut_os_string().push(format!("-{:x}", crate::workspace::hash(lacking)));
    }
    name
}

impl<'a> Supply<'a> {
    pub fn copies(tree: &'a Tree, folder: &'a Path) -> Supply<'a> {
        Supply { tree, folder, takes_links: false }
    }

    pub fn links(tree: &'a Tree, folder: &'a Path) -> Supply<'a> {
        Supply { tree, folder, takes_links: true }
    }

    pub fn loose_ids(&self) -> BTreeSet<String> {
        objects::loose_ids(self.tree, self.folder)
    }

    /// Whether it has both files of what [`Supply::add_pack`] makes of `pack`.
    pub fn has_pack(&self, pack: &Pack, unwanted: &HashSet<ObjectId>) -> bool {
        let path = self.folder.join(name_of(pack, unwanted));
        ["pack", "idx"].iter().all(|end| self.tree.kind(&path.with_extension(end)).is_some())
    }

    /// The folders that it makes are open to all, whatever the umask, since root's jail is another user.
    pub fn make_place(&self, inner: &Path) -> io::Result<Place> {
        let path = self.folder.join(inner);
        self.tree.place(&path).or_else(|_| {
            let missing = path.ancestors().skip(1).take_while(|above| !self.tree.is_folder(above));
            for folder in Vec::from_iter(missing).into_iter().rev() {
                self.tree.place(folder)?.make_folder(Some(0o755))?;
            }
            self.tree.place(&path)
        })
    }

    /// Adds `source` so that any user may read it. Returns false if git has just removed it.
    pub fn add(&self, inner: &Path, source: io::Result<Place>) -> io::Result<bool> {
        let place = self.make_place(inner)?;
        let add = |source: Place| {
            let node = source.node()?;
            let may_link = self.takes_links && node.kind == Kind::File && node.mode & 0o004 != 0;
            if may_link && source.link_as(&place).is_ok() { Ok(()) } else { objects::add_at(&place, &source, |_| true) }
        };
        Ok(if_present(source.and_then(add))?.is_some())
    }

    /// Adds these loose objects of the user's repository at `users`. Returns whether all were still there.
    pub fn add_loose<'b>(&self, users: &Path, ids: impl Iterator<Item = &'b String>) -> io::Result<bool> {
        let mut files = ids.map(|id| loose_file(id));
        files.try_fold(true, |is_whole, file| Ok(self.add(&file, HOST.place(&users.join(&file)))? && is_whole))
    }

    /// Adds one of the user's packs, written anew if it has any of `unwanted`. Returns whether it was still there.
    pub fn add_pack(
        &self,
        git: &Quarantine<'_>,
        hash: HashKind,
        pack: &Pack,
        unwanted: &HashSet<ObjectId>,
    ) -> Result<bool> {
        let (name, users) = (name_of(pack, unwanted), git.repository.join(&pack.path));
        if self.has_pack(pack, unwanted) {
            return Ok(true);
        }
        let rewritten = pack.without(unwanted).map(|others| git.write_pack(hash, others)).transpose()?;
        let (tree, source) = match &rewritten {
            Some(file) => (git.tree(hash)?, file),
            None => (&HOST, &users),
        };
        let add = |tree: &Tree, source: &Path, end: &str| {
            self.add(&name.with_extension(end), tree.place(&source.with_extension(end)))
        };
        // Git may not write the same pack twice, so half of one is of no use.
        ["idx", "pack"]
            .iter()
            .try_for_each(|end| self.tree.remove_tree(&self.folder.join(&name).with_extension(end)))?;
        add(&HOST, &users, "promisor")?;
        let is_added = add(tree, source, "pack")? && add(tree, source, "idx")?;
        rewritten.map_or(Ok(()), |_| git.remove_written(hash))?;
        Ok(is_added)
    }

    /// Removes all but the `loose` objects, and what [`Supply::add_pack`] makes of `packs`.
    pub fn keep_only(&self, loose: &BTreeSet<String>, packs: &[Pack], unwanted: &HashSet<ObjectId>) -> io::Result<()> {
        let (kept, inner) =
            (Vec::from_iter(packs.iter().map(|pack| name_of(pack, unwanted))), Path::new("objects/pack"));
        let files = self.tree.names(&self.folder.join(inner)).map(|name| inner.join(name));
        let stale = Vec::from_iter(files.filter(|file| !kept.contains(&file.with_extension(""))));
        let had = self.loose_ids();
        let mut stale = stale.into_iter().chain(had.difference(loose).map(|id| loose_file(id)));
        stale.try_for_each(|file| self.tree.remove_tree(&self.folder.join(file)))
    }
}
