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
    let (mut before, tracked) = (Ignores::new(&HOST, &changes.scope), Tracked::default());
    let hidden = changes.hidden.iter().filter_map(|path| Some((path, HOST.find(path)?.is_folder())));
    let ignored =
        Vec::from_iter(hidden.filter(|(path, it)| before.is_ignored(path, *it) && tracked.id(path).is_none()));
    // One may land without the others, if those are held.
    let uncovers = |(file, folder): &(&Name, &Path), is_alone: bool| {
        let staged = |path: &Path| {
            let change = changes.files.get(path.as_os_str()).filter(|_| !is_alone || path == &***file)?;
            Some(changes.content(change, MAX_TEXT_BYTES).unwrap_or_default())
        };
        let mut after = Ignores::new(&HOST, &changes.scope).with(&staged);
        ignored.iter().any(|(path, is_folder)| path.starts_with(folder) && !after.is_ignored(path, *is_folder))
    };
    changed.iter().filter(|it| uncovers(it, true) || uncovers(it, false)).map(|(file, _)| (*file).clone()).collect()
}
