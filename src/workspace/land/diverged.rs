//! A checkout whose HEAD both sides have moved. Its files stay apart until the user has the agent's commit.

use std::collections::BTreeMap;
use std::io::empty;

use super::Settled;
use super::step::Action;
use super::verdict::Verdict;
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::tree::HOST;
use crate::workspace::changes::{Change, Changes, Subject};
use crate::workspace::classify::{Hold, Reason};
use crate::workspace::git::history::Touch;
use crate::workspace::git::objects::is_stored_as;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{Edit, Edits, Item, Snapshot, Stage, Value};
use crate::workspace::ignores::Ignores;
use crate::workspace::merge::{MAX_TEXT_BYTES, is_text};

struct Diverged<'a> {
    folder: &'a Name,
    checkout: &'a Name,
    top: &'a Name,
    host: &'a Snapshot,
    /// HEAD when both sides last agreed, the agent's, and the user's.
    heads: [Value; 3],
}

/// `hosts` has each repository as it is on the host.
fn diverged<'a>(changes: &Changes, hosts: &'a BTreeMap<Name, Reading>) -> Vec<Diverged<'a>> {
    let find = |folder: &'a Name, host: &'a Snapshot, checkout: &'a Name, top: &'a Name| {
        let edit = changes.repositories.get(folder)?.edits.get(&Item::head(checkout))?;
        let heads = [edit.old.clone()?, edit.new.clone()?, host.head(checkout)?.clone()];
        (!heads[..2].contains(&heads[2])).then_some(Diverged { folder, checkout, top, host, heads })
    };
    let mut all = Vec::new();
    for (folder, host) in hosts {
        all.extend(host.tops.iter().filter_map(|(checkout, top)| find(folder, &host.snapshot, checkout, top)));
    }
    all
}

/// Holds what the agent has changed in such a checkout, committed or not. Says whether there was any.
pub fn hold_files(changes: &Changes, verdict: &mut Verdict) -> bool {
    let held = verdict.holds.len();
    let mut ignores = Ignores::new(&HOST, &changes.scope);
    let exists = |path: &Name| HOST.kind(path).is_some() || changes.files.contains_key(path);
    for Diverged { folder, checkout, top, host, .. } in diverged(changes, &verdict.hosts) {
        let hold = Hold { reason: Reason::Clash, cause: Some(folder.child(Item::head(checkout).file())) };
        for (path, _) in verdict.steps.iter().filter(|(_, step)| step.action != Action::Nothing) {
            let is_tracked = path.strip_prefix(top).is_ok_and(|it| host.0.contains_key(&Item::entry(checkout, it)));
            let is_folder = changes.files.get(path).is_some_and(Change::is_folder);
            if is_tracked || ignores.is_source_of(top, (path, is_folder), exists) {
                verdict.holds.entry(Subject::File(path.clone())).or_insert_with(|| hold.clone());
            }
        }
    }
    verdict.holds.len() > held
}

/// Takes out of `changes` the commits that the user's HEAD has come to contain, as by `git merge refs/brig/...`.
/// Refresh then moves the jail forward to that HEAD.
pub fn take_merged(changes: &mut Changes, hosts: &BTreeMap<Name, Reading>) -> Settled {
    let mut settled = Settled::default();
    for diverged in diverged(changes, hosts) {
        let Some(touches) = merged_touches(changes, &diverged) else { continue };
        touches.iter().for_each(|touch| settled.files.extend(take_file(changes, &diverged, touch)));
        let Some(repository) = changes.repositories.get_mut(diverged.folder) else { continue };
        let taken = take_edits(&mut repository.edits, &diverged, &touches);
        settled.edits.entry(diverged.folder.clone()).or_default().extend(taken);
    }
    changes.repositories.retain(|_, repository| !repository.edits.is_empty());
    settled
}

/// As [`take_merged`], for when nothing is to land.
pub fn settle_merged(changes: &mut Changes) -> Settled {
    let read = |folder: &Name| changes.quarantine(folder).side(&HOST).read(&Snapshot::default()).ok();
    let hosts = changes.repositories.keys().filter_map(|folder| Some((folder.clone(), read(folder)?))).collect();
    take_merged(changes, &hosts)
}

/// What the agent's commits changed, if the user is on the same branch and has them all.
fn merged_touches(changes: &Changes, diverged: &Diverged<'_>) -> Option<Vec<Touch>> {
    let ([base, agents, users], hash) = (&diverged.heads, diverged.host.hash_kind()?);
    let (quarantine, commit) = (changes.quarantine(diverged.folder), agents.id()?);
    let contains = |head: &Value| {
        head.id().is_some_and(|id| quarantine.run(hash, &["merge-base", "--is-ancestor", commit, id], empty()).is_ok())
    };
    // Every later commit contains one to which the agent has only gone back.
    let is_merged = agents.branch() == users.branch() && contains(users) && !contains(base);
    is_merged.then(|| quarantine.difference(hash, base.id()?, commit).ok()).flatten()
}

fn take_edits(edits: &mut Edits, diverged: &Diverged<'_>, touches: &[Touch]) -> Edits {
    let branch = diverged.heads[1].branch().cloned().map(Item::Ref);
    let moved = branch.into_iter().chain([Item::head(diverged.checkout)]);
    let mut taken = Edits::from_iter(moved.filter_map(|item| edits.remove_entry(&item)));
    for Touch { path, mode, id } in touches {
        let item = Item::entry(diverged.checkout, path);
        let stage = Stage { number: 0, mode: *mode, id: id.clone(), skips_worktree: false, intends_to_add: false };
        let committed = (*mode != 0).then(|| Value::Stages(vec![stage]));
        let Some(Edit { old, new }) = edits.remove(&item) else { continue };
        if new != committed {
            edits.insert(item.clone(), Edit { old: committed.clone(), new });
        }
        taken.insert(item, Edit { old, new: committed });
    }
    taken
}

/// Drops the change to a file that is as it was committed. One that the agent has edited since starts from the commit.
fn take_file(changes: &mut Changes, diverged: &Diverged<'_>, touch: &Touch) -> Option<(Name, Change, Option<Node>)> {
    let path = diverged.top.child(&touch.path);
    let change = changes.files.get(&path).filter(|it| !it.is_hidden && !it.is_stand_in && !it.leaves_folder())?;
    let is_as_committed = match change.new {
        Some(new) => touch.mode != 0 && is_stored_as(&changes.source(change).ok()?, &new, &touch.id),
        None => touch.mode == 0,
    };
    if is_as_committed {
        let change = changes.files.remove(&path)?;
        changes.staged.remove(change.staged);
        return Some((path, change, Some(Node::unknown())));
    }
    let old = Some(Node { mode: change.new.or(change.old)?.mode, ..Node::unknown() });
    let content = changes.quarantine(diverged.folder).blob(diverged.host.hash_kind()?, &touch.id).ok();
    let content = content.filter(|content| content.len() as u64 <= MAX_TEXT_BYTES && is_text(content))?;
    let base = Some(changes.bases.as_ref()?.add(&content)?);
    changes.files.entry(path.clone()).and_modify(|change| (change.old, change.base) = (old, base));
    Some((path, Change { new: old, next_base: base, ..Change::default() }, old))
}
