//! Finding the changes to ignore files after which the user's next `git add -A` would commit a secret.

use std::collections::BTreeSet;
use std::path::Path;

use crate::host::name::Name;
use crate::host::tree::HOST;
use crate::workspace::changes::Changes;
use crate::workspace::git::index::Tracked;
use crate::workspace::ignores::Ignores;
use crate::workspace::merge::MAX_TEXT_BYTES;

/// The folder in which an ignore file's rules hold.
fn governed_by(file: &Path) -> Option<&Path> {
    [(".gitignore", 1), (".git/info/exclude", 3)]
        .iter()
        .find_map(|(name, up)| file.ancestors().nth(*up).filter(|_| file.ends_with(name)))
}

/// The changed ignore files above each hidden file that git ignores now, and would not once they had landed.
pub fn ignore_files(changes: &Changes) -> BTreeSet<Name> {
    let changed = Vec::from_iter(changes.files.keys().filter_map(|file| Some((file, governed_by(file)?))));
    if changed.is_empty() {
        return BTreeSet::new();
    }
    let staged = |file: &Path| {
        changes.files.get(file.as_os_str()).map(|change| changes.content(change, MAX_TEXT_BYTES).unwrap_or_default())
    };
    let (mut before, tracked) = (Ignores::new(&HOST, &changes.scope), Tracked::default());
    let mut after = Ignores::new(&HOST, &changes.scope).with(&staged);
    let is_uncovered = |path: &&Name| {
        let is_folder = HOST.is_folder(path);
        before.is_ignored(path, is_folder) && !after.is_ignored(path, is_folder) && tracked.id(path).is_none()
    };
    let uncovered = Vec::from_iter(changes.hidden.iter().filter(|path| HOST.kind(path).is_some()).filter(is_uncovered));
    let above = changed.into_iter().filter(|(_, folder)| uncovered.iter().any(|path| path.starts_with(folder)));
    above.map(|(file, _)| file.clone()).collect()
}
