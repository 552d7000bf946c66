//! Changes that land together or not at all: a rename, a database with its journals, a checkout.

use std::collections::{BTreeMap, BTreeSet};

use super::{Evidence, Facts, Hold, Holds};
use crate::host::name::{Name, at_or_inside, inside, paths_at_or_inside};
use crate::workspace::changes::{Changes, RepositoryChange, Subject, database_files};
use crate::workspace::git::layout::OPERATIONS;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{Item, Value, entry_edits};

#[derive(Debug, Default)]
pub struct Unit {
    /// If one is held, all are.
    pub members: Vec<Subject>,
    /// If one is held the members are, but it may land without them.
    pub needs: Vec<Subject>,
    /// Any of its files may be applied alone, by name.
    pub is_checkout: bool,
}

/// `hosts` has each repository as it is on the host.
pub fn units(changes: &Changes, facts: &Facts, hosts: &BTreeMap<Name, Reading>) -> Vec<Unit> {
    let mut units = rename_units(changes);
    let databases = changes.files.iter().filter(|(_, change)| change.is_database).map(|(path, _)| database_files(path));
    for files in BTreeSet::from_iter(databases) {
        units.push(Unit { members: changed(changes, files).collect(), ..Unit::default() });
    }
    for (folder, repository) in &changes.repositories {
        if repository.edits.contains_key(&Item::Repository) {
            // One unit each, so that a held setting or hook does not keep the repository back.
            let files = inside(&changes.files, folder).map(|(path, _)| Subject::File(path.clone()));
            let needs = vec![Subject::git(folder, &Item::Repository)];
            let unit = |member| Unit { members: vec![member], needs: needs.clone(), is_checkout: false };
            units.extend(changes.subjects_in(folder).skip(1).chain(files).map(unit));
        }
        if let Some(evidence) = facts.repositories.get(folder) {
            units.extend(stash_units(changes, (folder, repository), evidence));
        }
        units.extend(dropped_stash_unit(changes, (folder, repository)));
        for checkout in BTreeSet::from_iter(repository.edits.keys().filter_map(Item::checkout)) {
            let branch = hosts.get(folder).and_then(|host| host.snapshot.branch(checkout));
            units.extend(checkout_unit(changes, (folder, repository), checkout, branch));
        }
    }
    units
}

/// Those of `paths` that have changed.
fn changed(changes: &Changes, paths: Vec<Name>) -> impl Iterator<Item = Subject> {
    paths.into_iter().filter(|path| changes.files.contains_key(path)).map(Subject::File)
}

fn rename_units(changes: &Changes) -> Vec<Unit> {
    let renames = changes.renames();
    let is_outermost = |to: &Name, from: &Name| {
        to.parent().and_then(|above| renames.get(&Name::of(above))).is_none_or(|above| Some(&***above) != from.parent())
    };
    let members_at = |top: &Name| {
        let files = at_or_inside(&changes.files, top).map(|(path, _)| Subject::File(path.clone()));
        let whole = at_or_inside(&changes.repositories, top).filter(|(_, it)| it.edits.contains_key(&Item::Repository));
        Vec::from_iter(files.chain(whole.map(|(folder, _)| Subject::git(folder, &Item::Repository))))
    };
    let mut units = Vec::new();
    for (to, from) in renames.iter().filter(|(to, from)| is_outermost(to, from)) {
        // What `git mv` has staged waits for the files, which may land without it.
        let members = [entries_at(changes, to), entries_at(changes, from)].concat();
        units.extend((!members.is_empty()).then(|| Unit {
            members,
            needs: vec![Subject::File(Name::of(to))],
            is_checkout: true,
        }));
        units.push(Unit { members: [members_at(to), members_at(from)].concat(), ..Unit::default() });
    }
    units
}

/// The edits to the index entries at or inside `path`.
fn entries_at(changes: &Changes, path: &Name) -> Vec<Subject> {
    let mut entries = Vec::new();
    for (folder, repository) in &changes.repositories {
        for (checkout, inner) in repository.tops.iter().filter_map(|(it, top)| Some((it, path.strip_prefix(top).ok()?)))
        {
            let entry = |end: &[u8]| {
                Item::entry(checkout, &Name::from_bytes([inner.as_os_str().as_encoded_bytes(), end].concat()))
            };
            let edits = repository
                .edits
                .get_key_value(&entry(b""))
                .into_iter()
                .chain(repository.edits.range(entry(b"/")..entry(b"0")));
            entries.extend(edits.map(|(item, _)| Subject::git(folder, item)));
        }
    }
    entries
}

/// A stash may be all that is left of the user's edits, so taking them out of the files waits for it.
fn stash_units(changes: &Changes, (folder, repository): (&Name, &RepositoryChange), evidence: &Evidence) -> Vec<Unit> {
    let stashes = repository.edits.get(&Item::Stash).map(|edit| edit.needs(&Item::Stash)).unwrap_or_default();
    // The later parents of a stash hold the index and the untracked files.
    let of_stashes = evidence.commits.iter().filter(|commit| stashes.contains(&commit.id));
    let parts: BTreeSet<&String> =
        of_stashes.flat_map(|commit| commit.parents.iter().skip(1).chain([&commit.id])).collect();
    let touches =
        evidence.commits.iter().filter(|commit| parts.contains(&commit.id)).flat_map(|commit| &commit.touches);
    let mut members = BTreeSet::new();
    for (touch, (checkout, top)) in touches.flat_map(|touch| repository.tops.iter().map(move |top| (touch, top))) {
        let (file, entry) = (top.child(&touch.path), Item::entry(checkout, &touch.path));
        members.extend(changes.files.contains_key(&file).then_some(Subject::File(file)));
        members.extend(repository.edits.contains_key(&entry).then(|| Subject::Git(folder.clone(), entry)));
    }
    let needs = vec![Subject::Git(folder.clone(), Item::Stash)];
    members.into_iter().map(|member| Unit { members: vec![member], needs: needs.clone(), is_checkout: true }).collect()
}

/// A file that is held may have come out of a stash of the user's, so dropping one waits for the files.
fn dropped_stash_unit(changes: &Changes, (folder, repository): (&Name, &RepositoryChange)) -> Option<Unit> {
    let edit = repository.edits.get(&Item::Stash)?;
    let left = Value::lines(edit.new.as_ref());
    Value::lines(edit.old.as_ref()).iter().find(|stash| !left.contains(stash))?;
    let files = repository.tops.values().flat_map(|top| inside(&changes.files, top)).map(|(path, _)| path);
    let needs = files.filter(|path| !path.starts_with(folder)).cloned().map(Subject::File).collect();
    Some(Unit { members: vec![Subject::git(folder, &Item::Stash)], needs, is_checkout: false })
}

/// HEAD, its branch, the index and the files, if HEAD has moved or an operation is under way.
fn checkout_unit(
    changes: &Changes,
    (folder, repository): (&Name, &RepositoryChange),
    checkout: &Name,
    hosts_branch: Option<Item>,
) -> Option<Unit> {
    let own = folder.child(checkout);
    let head_item = Item::head(checkout);
    let head = repository.edits.get(&head_item);
    let mut files =
        Vec::from_iter(OPERATIONS.iter().flat_map(|name| paths_at_or_inside(&changes.files, &own.join(name))));
    if head.is_none() && files.is_empty() {
        return None;
    }

    let top = repository.tops.get(checkout);
    let mut items = vec![head_item];
    for (path, _) in entry_edits(&repository.edits, checkout) {
        items.push(Item::entry(checkout, path));
        files.extend(top.map(|top| top.child(path)));
    }
    items.extend(hosts_branch);
    let is_mark = |item: &&Item| matches!(item, Item::Ref(name) if name.starts_with("refs/bisect"));
    items.extend(repository.edits.keys().filter(|item| checkout.bytes().is_empty() && is_mark(item)).cloned());
    let mut needs = Vec::from_iter(head.and_then(|edit| edit.new.as_ref()?.branch()).cloned().map(Item::Ref));
    if head.is_some_and(|edit| edit.old.is_none() || edit.new.is_none()) {
        files.extend([own.child("commondir"), own.child("gitdir")].into_iter().chain(top.map(|top| top.child(".git"))));
        if checkout.bytes().is_empty() {
            items.extend(needs.drain(..).chain([Item::Repository]));
        }
    }

    let edited = |items: Vec<Item>| {
        items.into_iter().filter(|item| repository.edits.contains_key(item)).map(|item| Subject::git(folder, &item))
    };
    let members = edited(items).chain(changed(changes, files)).collect();
    Some(Unit { members, needs: edited(needs).collect(), is_checkout: true })
}

/// Holds all that must wait for something that is held. A graver reason replaces a lighter one's echo.
pub fn spread(units: &[Unit], holds: &mut Holds) {
    let mut echoes = BTreeSet::new();
    loop {
        let mut has_grown = false;
        for unit in units {
            let held = unit.members.iter().chain(&unit.needs).filter_map(|subject| holds.get_key_value(subject));
            let Some((subject, worst)) = held.max_by(|a, b| a.1.reason.cmp(&b.1.reason)) else { continue };
            let echo =
                Hold { reason: worst.reason.clone(), cause: worst.cause.clone().or_else(|| Some(subject.path())) };
            for member in &unit.members {
                if holds.get(member).is_none_or(|hold| echoes.contains(member) && hold.reason < echo.reason) {
                    holds.insert(member.clone(), echo.clone());
                    echoes.insert(member.clone());
                    has_grown = true;
                }
            }
        }
        if !has_grown {
            return;
        }
    }
}
