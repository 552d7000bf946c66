//! Landing: the one way by which the agent's changes reach the user's folder.

mod appended;
mod attributes;
mod diverged;
mod files;
mod history;
pub mod journal;
pub mod orphans;
mod put;
mod step;
mod submodules;
pub mod undo;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};

pub use self::appended::drop_landed_appends;
pub use self::diverged::settle_merged;
use self::journal::{Journal, Row};
pub use self::put::clear_temporary;
use self::put::move_folder;
pub use self::verdict::{Selection, Verdict, judge};
use super::blobs::Blob;
use super::changes::{Change, Changes, RepositoryChange, Subject};
use super::classify::{Facts, Hold, Holds, Reason};
use super::git::quarantine::Quarantine;
use super::git::repository::Reading;
use super::git::snapshot::{
    Edit, Edits, HashKind, Item, RESCUED, Snapshot, Target, Value, entry_edits, needs, removes_repository,
};
use super::git::transaction::{Busy, Transaction};
use super::git::{kept, objects};
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::text::shown;
use crate::host::tree::HOST;

/// Changes that are no longer held, because they have landed or were dropped.
#[derive(Default)]
pub struct Settled {
    /// Each with what the host has now. That is [`Node::unknown`] if it is not the agent's version.
    pub files: Vec<(Name, Change, Option<Node>)>,
    /// By git folder.
    pub edits: BTreeMap<Name, Edits>,
}

#[derive(Default)]
pub struct Landing {
    pub settled: Settled,
    pub holds: Holds,
    /// Refs that now hold commits which could not land on their own branch, each with its commit.
    pub rescued: Vec<(Name, String)>,
}

/// Fails if the user's folder is not where it was.
pub fn check_roots(changes: &Changes) -> Result<()> {
    match changes.scope.roots.iter().find(|root| !HOST.is_folder(root)) {
        Some(root) => bail!("{} is gone; move it back, and the agent's changes can land", shown(root)),
        None => Ok(()),
    }
}

fn hold_for(error: &anyhow::Error) -> Hold {
    match error.downcast_ref::<Busy>() {
        Some(Busy { lock }) => Hold { reason: Reason::Busy, cause: lock.clone() },
        None => Reason::Failed(format!("{error:#}")).into(),
    }
}

/// Lands what `selection` allows, and takes it out of `changes`. `facts` are those of the host alone.
pub fn land(changes: &mut Changes, facts: &Facts, selection: &Selection, journal: &mut Journal) -> Result<Landing> {
    check_roots(changes)?;
    let mut verdict = judge(changes, facts, selection);
    let mut settled = diverged::take_merged(changes, &verdict.hosts);
    if !settled.edits.is_empty() {
        verdict = judge(changes, facts, selection);
    }
    let hosts = std::mem::take(&mut verdict.hosts);
    let quarantines: BTreeMap<&Name, Quarantine<'_>> =
        hosts.keys().map(|folder| (folder, changes.quarantine(folder))).collect();
    let reason = format!("brig: session {}", changes.session_id());

    for (folder, refs) in submodules::named_commits(changes, &verdict.facts, &verdict.holds) {
        let Some((quarantine, change)) = quarantines.get(&folder).zip(changes.repositories.get(&folder)) else {
            continue;
        };
        if let Err(error) = add_refs(quarantine, &changes.record, change.hash, &refs) {
            for parent in quarantines.keys() {
                let edits = ready_edits(changes, &verdict, parent);
                hold_edits(changes, &mut verdict, parent, &edits, &error);
            }
        }
    }

    // Git's locks are taken before any file lands, and its own files change last, as in a checkout.
    let mut transactions = Vec::new();
    for (folder, quarantine) in &quarantines {
        let edits = ready_edits(changes, &verdict, folder);
        match begin(changes, quarantine, &hosts[*folder], &edits, journal) {
            Ok(transaction) => transactions.extend(transaction.map(|transaction| (*folder, transaction))),
            Err(error) => hold_edits(changes, &mut verdict, folder, &edits, &error),
        }
    }
    let landed = files::land(changes, &mut verdict, journal, &facts.recent);
    for (folder, mut transaction) in transactions {
        transaction.edits.retain(|item, _| verdict.lands(&Subject::git(folder, item)));
        let edits = transaction.edits.clone();
        let row = Row::Git { folder: folder.clone(), edits: with_heads(edits.clone(), &hosts[folder].snapshot) };
        // Undo goes back to a committed version if the user builds on that commit.
        for (checkout, top) in hosts[folder].tops.iter().filter(|(it, _)| edits.contains_key(&Item::head(it))) {
            entry_edits(&edits, checkout).for_each(|(path, _)| journal.keep_next(&top.child(path)));
        }
        if let Err(error) = journal.record(row, |_| transaction.commit(&reason, &|_, _| {})) {
            hold_edits(changes, &mut verdict, folder, &edits, &error);
        }
    }
    // Without it the commits are still held, and `diff` names them.
    let rescued = quarantines.into_values().flat_map(|it| rescue(changes, &verdict, &it).unwrap_or_default()).collect();

    for (folder, edits) in changes.take_edits(|subject| verdict.lands(subject)) {
        settled.edits.entry(folder).or_default().extend(edits);
    }
    for (path, now) in landed {
        if let Some(change) = changes.files.remove(&path) {
            changes.staged.remove(change.staged);
            settled.files.push((path, change, now));
        }
    }

    Ok(Landing { settled, holds: verdict.holds, rescued })
}

/// Notes the HEAD under which each index changed, so that undo can tell whether the user has committed since.
fn with_heads(mut edits: Edits, host: &Snapshot) -> Edits {
    for checkout in BTreeSet::from_iter(edits.keys().filter_map(Item::checkout).cloned()) {
        let head = host.head(&checkout).cloned();
        edits.entry(Item::head(&checkout)).or_insert(Edit { old: head.clone(), new: head });
    }
    edits
}

fn ready_edits(changes: &Changes, verdict: &Verdict, folder: &Name) -> Edits {
    let is_ready = |item: &Item| {
        let subject = Subject::git(folder, item);
        verdict.lands(&subject) && !verdict.done.contains(&subject)
    };
    let edits = changes.repositories.get(folder).into_iter().flat_map(|repository| &repository.edits);
    edits.filter(|(item, _)| is_ready(item)).map(|(item, edit)| (item.clone(), edit.clone())).collect()
}

fn hold_edits(changes: &Changes, verdict: &mut Verdict, folder: &Name, edits: &Edits, error: &anyhow::Error) {
    verdict.holds.extend(edits.keys().map(|item| (Subject::git(folder, item), hold_for(error))));
    verdict.spread(changes);
}

/// Gives the host the objects that `edits` need, and takes its locks. A repository's removal is done at once.
fn begin<'a>(
    changes: &Changes,
    quarantine: &'a Quarantine<'a>,
    host: &'a Reading,
    edits: &Edits,
    journal: &mut Journal,
) -> Result<Option<Transaction<'a>>> {
    let folder = quarantine.repository;
    let Some(change) = changes.repositories.get(folder).filter(|_| !edits.is_empty()) else { return Ok(None) };
    if removes_repository(edits) {
        let kept = Blob::new();
        let row = Row::RemovedRepository { folder: folder.clone(), kept };
        journal.record(row, |blobs| {
            blobs.place(kept).and_then(|_| move_folder(folder, &crate::host::paths::real(&blobs.path(kept)).into()))
        })?;
        return Ok(None);
    }
    let needed = Vec::from_iter(needs(edits));
    if !needed.is_empty() {
        HOST.make_folder(&folder.join("objects"))?;
        quarantine.export(change.hash, &needed, &host.snapshot.tips())?;
    }
    let transaction = Transaction::begin(quarantine.side(&HOST), host, edits, Some(&changes.record))?;
    match kept::keep(quarantine, &changes.record, &host.snapshot, &transaction.edits) {
        // Otherwise git cannot read those objects, and there is nothing to keep.
        Err(error) if objects::is_disk_full(&error) => Err(error),
        _ => Ok(Some(transaction)),
    }
}

/// The commits that the classifier lets through but that have no branch to land on, by the refs that are to keep them.
fn stranded(changes: &Changes, verdict: &Verdict, folder: &Name, change: &RepositoryChange) -> BTreeMap<Name, String> {
    let mut stranded = BTreeMap::new();
    for (item, edit) in change.edits.iter().filter(|(_, edit)| edit.old != edit.new) {
        let subject = Subject::git(folder, item);
        let is_clash = verdict.holds.get(&subject).is_some_and(|hold| {
            matches!(
                hold.reason,
                Reason::Clash | Reason::CheckedOut | Reason::CheckedOutElsewhere | Reason::InOperation
            )
        });
        let is_sound = verdict.classified.get(&subject).is_none_or(|hold| hold.reason == Reason::CheckedOutElsewhere);
        let name = match (item, &edit.new) {
            (Item::Ref(name), Some(_)) if name.starts_with("refs/heads") => {
                name.moved("refs/heads".as_ref(), &Name::default())
            }
            (Item::Head { .. }, Some(Value::Head { target: Target::Id(_), .. })) => Name::of("detached"),
            _ => continue,
        };
        let id = edit.new.as_ref().and_then(Value::id).filter(|_| is_clash && is_sound);
        stranded.extend(id.map(|id| (Name::of(RESCUED).child(changes.session_id()).child(name), id.to_owned())));
    }
    stranded
}

fn rescue(changes: &Changes, verdict: &Verdict, quarantine: &Quarantine<'_>) -> Result<Vec<(Name, String)>> {
    let folder = quarantine.repository;
    let Some(change) = changes.repositories.get(folder) else { return Ok(Vec::new()) };
    let stranded = stranded(changes, verdict, folder, change);
    add_refs(quarantine, &changes.record, change.hash, &stranded)?;
    Ok(stranded.into_iter().collect())
}

/// Gives the user's repository these refs of brig's own, with their commits.
fn add_refs(quarantine: &Quarantine<'_>, record: &Path, hash: HashKind, refs: &BTreeMap<Name, String>) -> Result<()> {
    let is_there = |(name, id): (&Name, &String)| {
        HOST.read(&quarantine.repository.join(name), 128).is_ok_and(|content| content.trim_ascii() == id.as_bytes())
    };
    if refs.iter().all(is_there) {
        return Ok(());
    }
    let repository = quarantine.side(&HOST);
    let host = repository.read(&Snapshot::default())?;
    quarantine.export(hash, &Vec::from_iter(refs.values().cloned()), &host.snapshot.tips())?;
    let edit = |id: &String| Edit { old: None, new: Some(Value::Ref(Target::Id(id.clone()))) };
    let edits = refs.iter().map(|(name, id)| (Item::Ref(name.clone()), edit(id))).collect();
    Transaction::begin(repository, &host, &edits, Some(record))?.commit("brig", &|_, _| {})
}
