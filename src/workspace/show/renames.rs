//! Finding the files that the agent removed and added again, unchanged, under another name.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::patch::{MAX_BYTES, Side};
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::tree::HOST;
use crate::workspace::changes::{Change, Changes};

/// Shows that something goes, where the agent replaces a file of which it had nothing.
const UNSEEN: &[u8] = b"(all of your file, which the agent could not see)\n";

/// What the agent began from, and what it left.
pub(super) fn sides(changes: &Changes, path: &Name, change: &Change) -> (Option<Side>, Option<Side>) {
    // Without a base the host's file must do, unless the agent could not see it.
    let on_host = |old: &Node| HOST.place(path).and_then(|place| place.content(old.kind, MAX_BYTES)).ok();
    let base = |old| changes.base(change).or_else(|| if change.is_hidden { Some(UNSEEN.into()) } else { on_host(old) });
    let [old, new] = [&change.old, &change.new].map(|node| node.as_ref().filter(|node| !node.is_folder()));
    (old.map(|old| Side::new(old, base(old))), new.map(|new| Side::new(new, changes.content(change, MAX_BYTES))))
}

/// Each of `files` that is added, with the removed one that has the same content.
pub fn exact_renames<'a>(
    changes: &Changes,
    files: impl Iterator<Item = (&'a Name, &'a Change)>,
) -> HashMap<&'a Name, &'a Name> {
    let movable = files.filter(|(_, change)| change.old.xor(change.new).is_some_and(|node| node.size > 0));
    let (removed, added): (Vec<_>, Vec<_>) = movable.partition(|(_, change)| change.new.is_none());
    let hasher = RandomState::new();
    let digest = |(path, change): (&Name, &Change)| {
        let (old, new) = sides(changes, path, change);
        old.or(new).filter(|side| side.content.is_some()).map(|side| hasher.hash_one(side))
    };
    let mut gone = HashMap::<u64, Vec<&Name>>::new();
    for file in removed.into_iter().rev().filter(|_| !added.is_empty()) {
        digest(file).into_iter().for_each(|digest| gone.entry(digest).or_default().push(file.0));
    }
    let added = added.into_iter().take(if gone.is_empty() { 0 } else { usize::MAX });
    added.filter_map(|file| Some((file.0, gone.get_mut(&digest(file)?)?.pop()?))).collect()
}
