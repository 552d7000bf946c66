//! A commit that lands may name a submodule's commit whose own branch is held. The user gets that commit too.

use std::collections::{BTreeMap, BTreeSet};

use crate::host::name::Name;
use crate::workspace::changes::{Changes, Subject};
use crate::workspace::classify::{Evidence, Facts, Holds};
use crate::workspace::git::history::Commit;
use crate::workspace::git::snapshot::{GITLINK, RESCUED};

/// The new commits that the landing edits of the repository in `folder` lead to.
fn landing<'a>(changes: &Changes, holds: &Holds, (folder, evidence): (&Name, &'a Evidence)) -> Vec<&'a Commit> {
    let edits = changes.repositories.get(folder).into_iter().flat_map(|repository| &repository.edits);
    let edits = edits.filter(|(item, _)| !holds.contains_key(&Subject::git(folder, item)));
    let tips = edits.flat_map(|(item, edit)| edit.needs(item));
    let mut wanted = BTreeSet::from_iter(tips.filter_map(|id| evidence.whole.get(&id)?.commit.as_ref()));
    let is_reached =
        |commit: &&'a Commit| wanted.contains(&commit.id).then(|| wanted.extend(&commit.parents)).is_some();
    evidence.commits.iter().rev().filter(is_reached).collect()
}

/// By git folder, the refs that are to keep such commits, each with its commit.
pub fn named_commits(changes: &Changes, facts: &Facts, holds: &Holds) -> BTreeMap<Name, BTreeMap<Name, String>> {
    let mut commits = Vec::from_iter(facts.repositories.iter().flat_map(|it| landing(changes, holds, it)));
    let landed = BTreeSet::from_iter(commits.iter().map(|commit| &commit.id));
    let held = facts.repositories.iter().flat_map(|(folder, it)| it.commits.iter().map(move |commit| (folder, commit)));
    let mut held = BTreeMap::from_iter(held.filter(|(_, it)| !landed.contains(&it.id)).map(|it| (&it.1.id, it)));
    let mut refs = BTreeMap::<Name, BTreeMap<Name, String>>::new();
    while let Some(commit) = commits.pop() {
        for link in commit.touches.iter().filter(|touch| touch.mode == GITLINK) {
            let Some((folder, named)) = held.remove(&link.id) else { continue };
            let name = Name::of(RESCUED).child(changes.session_id()).child(format!("submodule-{:.12}", named.id));
            refs.entry(folder.clone()).or_default().insert(name, named.id.clone());
            // It may have submodules of its own.
            commits.push(named);
        }
    }
    refs
}
