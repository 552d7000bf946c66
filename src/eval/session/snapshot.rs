//! Which files a session changed in a folder that it wrote directly, and the footer's list of them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::host::node::{Kind, Node};
use crate::host::tree::HOST;

/// The most paths that a footer lists.
const LISTED_LIMIT: usize = 10_000;
/// A larger file of a lent folder is judged by its size and its time of modification.
const HASHED_LIMIT: u64 = 1 << 20;

pub struct Snapshot {
    files: BTreeMap<PathBuf, Node>,
    /// For a lent folder: the hash of each file's content, and the key for it.
    hashes: Option<(RandomState, BTreeMap<PathBuf, Option<u64>>)>,
}

/// Follows no link, and leaves out git's own folders. Absent if time ran out.
fn files(workspace: &Path, deadline: Option<Instant>) -> Option<BTreeMap<PathBuf, Node>> {
    let mut files = BTreeMap::new();
    let entries = walkdir::WalkDir::new(workspace).into_iter().filter_entry(|entry| entry.file_name() != ".git");
    for entry in entries.flatten() {
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return None;
        }
        let node = Node::at(rustix::fs::CWD, entry.path()).ok().filter(|node| node.kind != Kind::Folder);
        files.extend(entry.path().strip_prefix(workspace).ok().map(Path::to_owned).zip(node));
    }
    Some(files)
}

fn hash(key: &RandomState, file: &Path) -> Option<u64> {
    HOST.read(file, HASHED_LIMIT).ok().map(|content| key.hash_one(content))
}

impl Snapshot {
    /// Root lends a folder to a jail without namespaces by `chown` or an access list. That moves every file's
    /// ctime, so with `is_lent` the content must tell.
    pub fn take(workspace: &Path, is_lent: bool) -> Snapshot {
        let files = files(workspace, None).unwrap_or_default();
        let hashes = is_lent.then(RandomState::new).map(|key| {
            let hashes = files.keys().map(|path| (path.clone(), hash(&key, &workspace.join(path)))).collect();
            (key, hashes)
        });
        Snapshot { files, hashes }
    }

    fn is_unchanged(&self, workspace: &Path, path: &Path, now: &Node) -> bool {
        self.files.get(path).is_some_and(|was| match &self.hashes {
            Some((key, hashes)) => {
                was.looks_like(now) && was.inode == now.inode && hashes[path] == hash(key, &workspace.join(path))
            }
            None => was.is_unchanged(now),
        })
    }

    /// The paths that have been added, changed or removed.
    pub fn changed_since(&self, workspace: &Path, deadline: Option<Instant>) -> Option<Vec<PathBuf>> {
        let after = files(workspace, deadline)?;
        let removed = self.files.keys().filter(|path| !after.contains_key(*path));
        let changed = after.keys().filter(|path| !self.is_unchanged(workspace, path, &after[*path]));
        Some(changed.chain(removed).cloned().collect())
    }
}

pub fn listed(mut paths: Vec<PathBuf>) -> Vec<String> {
    // Of too many, those nearest the top tell the most: the rest are likely a build's.
    paths.sort_by_key(|path| path.components().count());
    let more = paths.len().checked_sub(LISTED_LIMIT).filter(|more| *more > 0).map(|more| format!("[and {more} more]"));
    paths.truncate(LISTED_LIMIT);
    paths.sort();
    paths.iter().map(|path| path.display().to_string()).chain(more).collect()
}
