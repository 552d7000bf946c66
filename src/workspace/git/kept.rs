//! What `brig undo` needs of a repository and `git gc` could take: objects that nothing reaches any more, and the
//! reflogs of deleted refs. They lie in a quarantine within the record's undo folder, and go when that does.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::program::lines;
use super::quarantine::Quarantine;
use super::snapshot::{Edits, HashKind, Item, Snapshot, needs};
use crate::host::name::Name;
use crate::host::paths::key;
use crate::host::tree::HOST;
use crate::store::UNDO_FOLDER;
use crate::workspace::scope::Scope;

const BRANCHES: &str = "branches.json";
const MAX_LOG_BYTES: u64 = 64 << 20;

pub fn store<'a>(scope: &'a Scope, record: &Path, repository: &'a Name) -> Quarantine<'a> {
    Quarantine::new(scope, &record.join(UNDO_FOLDER), repository, Vec::new())
}

fn log_path(repository: &Name, name: &Name) -> Name {
    repository.child("logs").child(name)
}

fn commits_in(hash: HashKind, log: &[u8]) -> impl Iterator<Item = String> {
    log.lines().flat_map(|line| line.split_str(" ").take(2)).filter_map(move |id| hash.parse(id))
}

/// Keeps what `edits` are about to take from the repository `host`.
pub fn keep(quarantine: &Quarantine<'_>, record: &Path, host: &Snapshot, edits: &Edits) -> Result<()> {
    let Some(hash) = host.hash_kind() else { return Ok(()) };
    let (entries, refs): (Edits, Edits) = (edits.iter().map(|(item, edit)| (item.clone(), edit.reversed())))
        .partition(|(item, _)| matches!(item, Item::Entry { .. }));
    let logs = Vec::from_iter(edits.iter().filter_map(|(item, edit)| match (item, &edit.new) {
        (Item::Ref(name), None) => Some((name, HOST.read(&log_path(quarantine.repository, name), MAX_LOG_BYTES).ok()?)),
        _ => None,
    }));
    let mut commits = needs(&refs);
    commits.extend(logs.iter().flat_map(|(_, log)| commits_in(hash, log)));
    commits.extend(super::layout::autostashes(quarantine.repository, hash));
    let mut after = Snapshot(host.without_entries().map(|(item, value)| (item.clone(), value.clone())).collect());
    after.apply(edits);
    let heads = host.without_entries().filter(|(item, _)| item.checkout().is_some());
    let trees = Vec::from_iter(heads.filter_map(|(_, head)| Some(format!("{}^{{tree}}", head.id()?))));

    // A partial clone lacks objects that it can fetch again.
    let args = ["rev-list", "--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any", "--stdin"];
    let mut objects = Vec::new();
    for (wanted, known) in [(commits, after.tips()), (needs(&entries), trees)] {
        if !wanted.is_empty() {
            let revisions = wanted.into_iter().chain(known.iter().map(|id| format!("^{id}")));
            objects.extend(quarantine.run(hash, &args, lines(revisions))?);
        }
    }
    let kept = store(quarantine.scope, record, quarantine.repository);
    if !objects.is_empty() {
        let base = kept.folder.join("objects/pack/pack");
        kept.run(hash, &["pack-objects".as_ref(), "-q".as_ref(), base.as_os_str()], &objects[..])?;
    }
    for (name, log) in logs {
        // The first one is the user's own.
        let (tree, file) = (kept.tree(hash)?, Path::new("reflogs").join(key(name)));
        if tree.kind(&file).is_none() {
            tree.write(&file, &log)?;
        }
    }
    note_branches(&kept, hash, host, edits)
}

/// The agent may have merged any other branch, and the user may then delete it.
fn note_branches(kept: &Quarantine<'_>, hash: HashKind, host: &Snapshot, edits: &Edits) -> Result<()> {
    let others = host.without_entries().map(|(item, _)| item).filter(|it| it.is_branch() && !edits.contains_key(it));
    let (mut all, mut has_grown) = (branches(kept), false);
    others.filter(|_| edits.keys().any(Item::is_branch)).for_each(|branch| has_grown |= all.insert(branch.clone()));
    if has_grown {
        kept.tree(hash)?.write(BRANCHES.as_ref(), &serde_json::to_vec(&all)?)?;
    }
    Ok(())
}

/// The other branches that the repository had whenever the agent moved one.
pub fn branches(kept: &Quarantine<'_>) -> BTreeSet<Item> {
    serde_json::from_slice(&std::fs::read(kept.folder.join(BRANCHES)).unwrap_or_default()).unwrap_or_default()
}

/// Gives back the commits of the autostashes that the host has, now that their files are back.
pub fn restore_autostashes(kept: &Quarantine<'_>, host: &Snapshot) -> Result<()> {
    let Some(hash) = host.hash_kind() else { return Ok(()) };
    let commits = super::layout::autostashes(kept.repository, hash);
    if commits.is_empty() { Ok(()) } else { kept.export(hash, &commits, &host.tips()) }
}

/// Gives a ref that has just come back the reflog that it had, ahead of the line that tells of its return.
pub fn restore_log(kept: &Quarantine<'_>, hash: HashKind, name: &Name, known: &[String]) -> Result<()> {
    let log = std::fs::read(kept.folder.join("reflogs").join(key(name)))?;
    let commits = commits_in(hash, &log).collect();
    anyhow::ensure!(kept.whole(hash, &commits, known)?.len() == commits.len(), "some of its commits have gone");
    kept.export(hash, &Vec::from_iter(commits), known)?;
    let path = log_path(kept.repository, name);
    HOST.write(&path, &[log, HOST.read(&path, MAX_LOG_BYTES).unwrap_or_default()].concat())?;
    Ok(HOST.place(&path)?.inherit_owner()?)
}
