//! Taking objects out of packs. Git can only write a pack anew, from a list of all that is to stay.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::ObjectId;

use super::snapshot::HashKind;
use crate::host::tree::Tree;

/// Packs the objects that are listed on standard input, and keeps their deltas without a search for more.
pub const PACK_OBJECTS: [&str; 4] = ["pack-objects", "--quiet", "--window=0", "--delta-base-offset"];

pub struct Pack {
    /// Of its index, within the repository.
    pub path: PathBuf,
    /// It has what no commit leads to.
    pub is_cruft: bool,
    index: gix::odb::pack::index::File,
}

impl Pack {
    /// Those of the repository at `folder` of `tree`.
    pub fn all(tree: &Tree, folder: &Path, hash: HashKind) -> Vec<Result<Pack>> {
        let packs = Path::new("objects/pack");
        let paths = tree.names(&folder.join(packs)).map(|name| packs.join(name));
        let open = |path: PathBuf| {
            let index = gix::odb::pack::index::File::at(tree.real_path(&folder.join(&path)), hash.gix());
            let is_cruft = tree.kind(&folder.join(&path).with_extension("mtimes")).is_some();
            Ok(Pack { path, is_cruft, index: index.ok().context("a pack is damaged")? })
        };
        paths.filter(|path| path.extension().is_some_and(|end| end == "idx")).map(open).collect()
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        self.index.lookup(id).is_some()
    }

    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.index.iter().map(|entry| entry.oid)
    }

    /// Its other objects, if it has any of `unwanted`.
    pub fn without(&self, unwanted: &HashSet<ObjectId>) -> Option<Vec<ObjectId>> {
        let others = || self.ids().filter(|id| !unwanted.contains(id)).collect();
        unwanted.iter().any(|id| self.has(id)).then(others)
    }
}
