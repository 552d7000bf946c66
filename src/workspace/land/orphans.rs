//! Keeping within reach the work of the user's that undo cannot put back, as when the agent committed or stashed it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::history::histories;
use super::journal::Row;
use crate::host::name::Name;
use crate::host::tree::HOST;
use crate::workspace::blobs::Blobs;
use crate::workspace::git::kept;
use crate::workspace::git::objects::is_stored_as;
use crate::workspace::git::quarantine::Quarantine;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{Edit, Edits, Item, RESCUED, Snapshot, Value, entry_edits, stash_id};

/// Commits, each with a ref that had it.
type Tips = BTreeMap<String, Name>;

/// A commit that only a ref of brig's reaches now.
pub struct Orphan {
    pub was_at: Name,
    pub kept_at: Name,
}

/// The commits that these edits give to a branch, a HEAD or the stash.
fn tips_of<'a>(edits: impl Iterator<Item = (&'a Item, Edit)>) -> Tips {
    let edits = edits.filter(|(item, _)| item.is_branch() || matches!(item, Item::Head { .. } | Item::Stash));
    let mut tips = Tips::new();
    for (item, edit) in edits {
        edit.needs(item).into_iter().for_each(|id| _ = tips.entry(id).or_insert_with(|| item.file()));
    }
    tips
}

/// From the value that each item had before these rows to the agent's last.
pub fn whole_edits(rows: &[Row], folder: &Name) -> Edits {
    let mut whole = Edits::new();
    for row in rows {
        let Row::Git { folder: own, edits } = row else { continue };
        for (item, edit) in edits.iter().filter(|_| own == folder) {
            whole.entry(item.clone()).or_insert_with(|| edit.clone()).new.clone_from(&edit.new);
        }
    }
    whole
}

/// Whether the user has since done what is safe only while the agent's commits last: moved a HEAD, or deleted a branch.
pub fn is_relied_on(quarantine: &Quarantine<'_>, host: &Snapshot, edits: &Edits) -> bool {
    let mut heads = edits.iter().filter(|(item, _)| matches!(item, Item::Head { .. }));
    let is_gone = |branch: &Item| !host.0.contains_key(branch) && !edits.contains_key(branch);
    heads.any(|(head, edit)| host.0.get(head) != edit.new.as_ref()) || kept::branches(quarantine).iter().any(is_gone)
}

/// Gives a ref to each commit of the user's that `edits` took off its ref and that undo has not brought back.
/// With `keeps_agents`, those that undo has just taken off get one too.
pub fn keep(quarantine: &Quarantine<'_>, record: &Path, edits: &Edits, keeps_agents: bool) -> Result<Vec<Orphan>> {
    let host = quarantine.side(&HOST).read(&Snapshot::default())?;
    let Some(hash) = host.snapshot.hash_kind() else { return Ok(Vec::new()) };
    let stashes = Value::lines(host.snapshot.0.get(&Item::Stash)).iter().map(stash_id);
    let reached = Vec::from_iter(host.snapshot.tips().into_iter().chain(stashes));
    let beyond = |mut tips: Tips, known: &[String]| -> Result<Tips> {
        let listed = quarantine.log(hash, &["--format=%H"], &Vec::from_iter(tips.keys().cloned()), known)?;
        let listed = BTreeSet::from_iter(listed.lines());
        tips.retain(|id, _| listed.contains(id.as_bytes()));
        Ok(tips)
    };
    let agents = tips_of(edits.iter().map(|(item, edit)| (item, edit.clone())));
    let users = tips_of(edits.iter().map(|(item, edit)| (item, edit.reversed())));
    let mut orphans = beyond(users, &Vec::from_iter(reached.iter().chain(agents.keys()).cloned()))?;
    if keeps_agents {
        orphans.extend(beyond(agents, &reached)?);
    }
    let name = |id: &str| Name::of(RESCUED).child("undo").child(id.get(..12).unwrap_or(id));
    if !orphans.is_empty() {
        super::add_refs(quarantine, record, hash, &orphans.keys().map(|id| (name(id), id.clone())).collect())?;
    }
    Ok(orphans.into_iter().map(|(id, was_at)| Orphan { was_at, kept_at: name(&id) }).collect())
}

/// The files among `rows` in which the user had uncommitted work. Each says whether the agent only threw that away,
/// so that nothing can have been built on it.
pub fn uncommitted_files(
    quarantine: &Quarantine<'_>,
    host: &Reading,
    rows: &[Row],
    blobs: &Blobs,
) -> BTreeMap<Name, bool> {
    let (edits, histories) = (whole_edits(rows, quarantine.repository), histories(rows, blobs));
    let mut found = BTreeMap::new();
    for (checkout, top) in &host.tops {
        let Some(head) = edits.get(&Item::head(checkout)) else { continue };
        let entries = Vec::from_iter(entry_edits(&edits, checkout));
        let paths = Vec::from_iter(entries.iter().map(|(path, _)| *path));
        let start = host.snapshot.hash_kind().zip(head.old.as_ref().and_then(Value::id));
        let committed = start.and_then(|(hash, id)| quarantine.files_at(hash, id, &paths).ok()).unwrap_or_default();
        for (path, edit) in entries {
            let (file, committed) = (top.child(path), committed.get(path).map(|(_, id)| id));
            let Some((old, blob)) = histories.get(&file).and_then(|it| it.old.zip(it.kept)) else { continue };
            if !committed.zip(blobs.place(blob).ok()).is_some_and(|(id, place)| is_stored_as(&place, &old, id)) {
                found.insert(file, Value::stages(edit.new.as_ref()).first().map(|stage| &stage.id) == committed);
            }
        }
    }
    found
}
