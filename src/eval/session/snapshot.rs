//! Which files a session changed in a folder that it wrote directly, and the footer's list of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::host::node::{Kind, Node};

/// The most paths that a footer lists.
const LISTED_LIMIT: usize = 10_000;

/// Absent if time ran out.
pub struct Snapshot(Option<BTreeMap<PathBuf, Node>>);

impl Snapshot {
    /// Follows no link, and leaves out git's own folders.
    pub fn take(workspace: &Path, deadline: Option<Instant>) -> Snapshot {
        let mut files = BTreeMap::new();
        let entries = walkdir::WalkDir::new(workspace).into_iter().filter_entry(|entry| entry.file_name() != ".git");
        for entry in entries.flatten() {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Snapshot(None);
            }
            let node = Node::at(rustix::fs::CWD, entry.path()).ok().filter(|node| node.kind != Kind::Folder);
            files.extend(entry.path().strip_prefix(workspace).ok().map(Path::to_owned).zip(node));
        }
        Snapshot(Some(files))
    }

    /// The paths that have been added, changed or removed.
    pub fn changed_since(&self, workspace: &Path, deadline: Option<Instant>) -> Option<Vec<PathBuf>> {
        let (before, after) = (self.0.as_ref()?, Snapshot::take(workspace, deadline).0?);
        let removed = before.keys().filter(|path| !after.contains_key(*path));
        let changed = after.keys().filter(|path| before.get(*path).is_none_or(|was| !was.is_unchanged(&after[*path])));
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
