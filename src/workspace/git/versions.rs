//! Which blobs a repository has had at which paths, by all its objects: those of dropped stashes and amended commits too.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, anyhow};
use gix::ObjectId;
use gix::objs::Kind;

use crate::host::name::Name;

/// Stops a tree that names itself many times over.
const PLACE_LIMIT: usize = 20_000_000;

pub struct Versions {
    by_path: HashMap<Name, Vec<ObjectId>>,
    /// What `git add` stored and no commit has. Nothing tells its path.
    nameless: HashSet<ObjectId>,
}

fn failed(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot read git's objects: {error}; `git fsck` says what is wrong with them")
}

impl Versions {
    pub fn of(repository: &gix::Repository) -> Result<Versions> {
        let [mut blobs, mut trees, mut named, mut roots] = [(); 4].map(|()| HashSet::new());
        for id in repository.objects.iter().map_err(failed)?.flatten() {
            let object = || repository.find_object(id).map_err(failed);
            match repository.find_header(id).map_err(failed)?.kind() {
                Kind::Blob => drop(blobs.insert(id)),
                Kind::Tree => {
                    named.extend(object()?.into_tree().iter().flatten().map(|entry| entry.object_id()));
                    trees.insert(id);
                }
                Kind::Commit => roots.extend(object()?.into_commit().tree_id().ok().map(|id| id.detach())),
                Kind::Tag => named.extend(object()?.into_tag().target_id().ok().map(|id| id.detach())),
            }
        }
        roots.extend(trees.difference(&named));

        let mut waiting = Vec::from_iter(roots.into_iter().map(|id| (Name::default(), id)));
        let (mut by_path, mut seen) = (HashMap::<Name, Vec<ObjectId>>::new(), HashSet::new());
        while let Some((path, id)) = waiting.pop() {
            if blobs.contains(&id) {
                by_path.entry(path).or_default().push(id);
            } else if trees.contains(&id) {
                let tree = repository.find_tree(id).map_err(failed)?;
                let entries = tree.iter().flatten();
                let inner =
                    entries.map(|entry| (path.child(Name::from_bytes(entry.filename().to_vec())), entry.object_id()));
                waiting.extend(inner.filter(|place| !seen.contains(place) && seen.insert(place.clone())));
                anyhow::ensure!(
                    seen.len() <= PLACE_LIMIT,
                    "its history is too large to hide files in; keep them outside"
                );
            }
        }
        Ok(Versions { by_path, nameless: &blobs - &named })
    }

    /// The paths that are hidden or that a hidden file had before a move, and the blobs that may be such a file.
    /// `current` are the hidden files as they are now. What the index has among the `shown` files is no secret.
    pub fn secret(
        mut self,
        is_hidden: impl Fn(&Path) -> bool,
        current: impl Iterator<Item = ObjectId>,
        shown: &[(Name, ObjectId)],
    ) -> (BTreeSet<Name>, HashSet<ObjectId>) {
        let (shown_paths, shown_blobs): (HashSet<&Name>, HashSet<&ObjectId>) =
            shown.iter().map(|(path, id)| (path, id)).unzip();
        let may_be_secret = |id: &ObjectId| !id.is_empty_blob() && !shown_blobs.contains(id);
        let (mut paths, mut blobs) = (BTreeSet::new(), HashSet::from_iter(current.filter(may_be_secret)));
        let mut stored = HashSet::new();
        loop {
            let is_secret = |path: &Name, ids: &mut Vec<ObjectId>| {
                is_hidden(path) || !shown_paths.contains(path) && ids.iter().any(|id| blobs.contains(id))
            };
            let found = Vec::from_iter(self.by_path.extract_if(is_secret));
            if found.is_empty() {
                blobs.retain(|id| stored.contains(id));
                blobs.extend(self.nameless.into_iter().filter(may_be_secret));
                return (paths, blobs);
            }
            for (path, ids) in found {
                paths.insert(path);
                blobs.extend(ids.iter().copied().filter(may_be_secret));
                stored.extend(ids);
            }
        }
    }
}
