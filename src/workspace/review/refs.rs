//! What the changes do to git's refs, whether those lie in files of their own or are packed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::change::{Change, Changes, store_of};
use crate::workspace::nolink;

const MAX_PACKED_BYTES: u64 = 64 << 20;
/// Stands for a value that cannot be shown.
const UNREADABLE: &str = "rewritten";

type Refs = BTreeMap<PathBuf, String>;

fn read_loose(file: &Path) -> String {
    let content = String::from_utf8_lossy(&nolink::read(file, 200).unwrap_or_default()).trim().to_owned();
    if content.lines().count() == 1 { content } else { UNREADABLE.to_owned() }
}

/// The refs in `file`, by the paths that they would have as files of their own beside `packed`.
fn read_packed(file: &Path, packed: &Path) -> Refs {
    let Ok(content) = nolink::read(file, MAX_PACKED_BYTES) else {
        return Refs::from_iter(nolink::kind(file).map(|_| (packed.to_owned(), UNREADABLE.to_owned())));
    };
    let text = String::from_utf8_lossy(&content);
    let pairs = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
    // Git takes no such name, and it would lead out of the repository.
    let pairs = pairs.filter(|(_, name)| !name.starts_with('/') && !name.contains(".."));
    pairs.map(|(id, name)| (packed.with_file_name(name), id.to_owned())).collect()
}

impl Changes {
    pub fn is_ref(&self, change: &Change) -> bool {
        self.in_git(&change.path).is_some_and(|(_, inner)| match store_of(inner) {
            Some(store) => store == "refs",
            None => inner.ends_with("HEAD") || inner.ends_with("packed-refs"),
        })
    }

    /// The refs that the agent moved or removed, each with what it holds now.
    pub fn refs(&self) -> Vec<(PathBuf, Option<String>)> {
        let (mut was_packed, mut is_packed, mut loose) = (Refs::new(), Refs::new(), BTreeMap::new());
        for change in self.files().filter(|change| self.is_ref(change)) {
            let source = change.new.map(|_| self.source(&change.path));
            if change.path.ends_with("packed-refs") {
                was_packed.extend(read_packed(&change.path, &change.path));
                is_packed.extend(source.into_iter().flat_map(|source| read_packed(&source, &change.path)));
            } else {
                loose.insert(&change.path, source.as_deref().map(read_loose));
            }
        }
        let paths = BTreeSet::from_iter(was_packed.keys().chain(is_packed.keys()).chain(loose.keys().copied()));
        // A file of its own wins over the packed value.
        let if_moved = |path: &PathBuf| {
            let on_host = nolink::kind(path).map(|_| read_loose(path));
            let after = loose.get(path).unwrap_or(&on_host).as_ref().or(is_packed.get(path)).cloned();
            let is_same = after.as_ref() == on_host.as_ref().or(was_packed.get(path));
            (!is_same || after.as_deref() == Some(UNREADABLE)).then(|| (self.relative(path).to_owned(), after))
        };
        paths.into_iter().filter_map(if_moved).collect()
    }
}
