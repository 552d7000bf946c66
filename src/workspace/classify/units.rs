//! Changes that land together or not at all: a rename, a database with its journals, a checkout.

use std::collections::{BTreeMap, BTreeSet};

use super::{Evidence, Facts, Hold, Holds};
use crate::host::name::{Name, at_or_inside, inside};
use crate::workspace::changes::{Changes, RepositoryChange, Subject, database_files};
use crate::workspace::git::layout::OPERATIONS;
use crate::workspace::git::snapshot::{Item, Snapshot, Value};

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
pub fn units(changes: &Changes, facts: &Facts, hosts: &BTreeMap<&Name, &Snapshot>) -> Vec<Unit> {
    let of_files = |paths: &mut dyn Iterator<Item = &Name>| Unit {
        members: paths.cloned().map(Subject::File).collect(),
        ..Unit::default()
    };
    let mut units = Vec::new();

    let renames = changes.renames();
    let is_outermost = |to: &Name, from: &Name| {
        to.parent().and_then(|above| renames.get(&Name::of(above))).is_none_or(|above| Some(&***above) != from.parent())
    };
    for (to, from) in renames.iter().filter(|(to, from)| is_outermost(to, from)) {
        let mut unit = of_files(
            &mut [to, from].into_iter().flat_map(|top| at_or_inside(&changes.files, top)).map(|(path, _)| path),
        );
        let moved = [to, from].into_iter().flat_map(|top| at_or_inside(&changes.repositories, top));
        unit.members.extend(
            moved
                .filter(|(_, it)| it.edits.contains_key(&Item::Repository))
                .map(|(folder, _)| Subject::Git(folder.clone(), Item::Repository)),
        );
        units.push(unit);
    }

    let databases: BTreeSet<Vec<Name>> =
        changes.files.iter().filter(|(_, change)| change.is_database).map(|(path, _)| database_files(path)).collect();
    units.extend(
        databases.iter().map(|files| of_files(&mut files.iter().filter(|path| changes.files.contains_key(*path)))),
    );

    for (folder, repository) in &changes.repositories {
        let subject = |item: &Item| Subject::Git(folder.clone(), item.clone());
        if repository.edits.contains_key(&Item::Repository) {
            // One unit each, so that a held setting or hook does not keep the repository back.
            let others = repository
                .edits
                .keys()
                .skip(1)
                .map(subject)
                .chain(inside(&changes.files, folder).map(|(path, _)| Subject::File(path.clone())));
            units.extend(others.map(|member| Unit {
                members: vec![member],
                needs: vec![subject(&Item::Repository)],
                is_checkout: false,
            }));
        }
        units.extend(
            facts
                .repositories
                .get(folder)
                .into_iter()
                .flat_map(|evidence| stash_units(changes, (folder, repository), evidence)),
        );
        let named = repository.edits.keys().filter_map(|item| match item {
            Item::Head { checkout } | Item::Entry { checkout, .. } => Some(checkout),
            _ => None,
        });
        let checkouts: BTreeSet<&Name> = named.collect();
        units.extend(
            checkouts.into_iter().filter_map(|checkout| {
                checkout_unit(changes, (folder, repository), checkout, hosts.get(folder).copied())
            }),
        );
    }
    units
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
        let (file, entry) =
            (top.child(&touch.path), Item::Entry { checkout: checkout.clone(), path: touch.path.clone() });
        members.extend(changes.files.contains_key(&file).then_some(Subject::File(file)));
        members.extend(repository.edits.contains_key(&entry).then(|| Subject::Git(folder.clone(), entry)));
    }
    let needs = vec![Subject::Git(folder.clone(), Item::Stash)];
    members.into_iter().map(|member| Unit { members: vec![member], needs: needs.clone(), is_checkout: true }).collect()
}

/// HEAD, its branch, the index and the files, if HEAD has moved or an operation is under way.
fn checkout_unit(
    changes: &Changes,
    (folder, repository): (&Name, &RepositoryChange),
    checkout: &Name,
    host: Option<&Snapshot>,
) -> Option<Unit> {
    let own = folder.child(checkout);
    let head_item = Item::Head { checkout: checkout.clone() };
    let head = repository.edits.get(&head_item);
    let operation = OPERATIONS.iter().flat_map(|name| at_or_inside(&changes.files, &own.join(name)));
    let mut files = Vec::from_iter(operation.map(|(path, _)| path.clone()));
    if head.is_none() && files.is_empty() {
        return None;
    }

    let top = repository.tops.get(checkout);
    let mut items = vec![head_item];
    for item in repository.edits.keys() {
        if let Item::Entry { checkout: of, path } = item
            && of == checkout
        {
            items.push(item.clone());
            files.extend(top.map(|top| top.child(path)));
        }
    }
    let branch = |head: Option<&Value>| head.and_then(Value::branch).cloned().map(Item::Ref);
    let mut needs = Vec::from_iter(branch(head.and_then(|edit| edit.new.as_ref())));
    items.extend(branch(host.and_then(|host| host.head(checkout))));
    if head.is_some_and(|edit| edit.old.is_none() || edit.new.is_none()) {
        files.extend(
            ["commondir", "gitdir"].map(|name| own.child(name)).into_iter().chain(top.map(|top| top.child(".git"))),
        );
        if checkout.bytes().is_empty() {
            items.extend(needs.drain(..).chain([Item::Repository]));
        }
    }

    let subjects = |items: Vec<Item>| {
        items
            .into_iter()
            .filter(|item| repository.edits.contains_key(item))
            .map(|item| Subject::Git(folder.clone(), item))
    };
    let files = files.into_iter().filter(|path| changes.files.contains_key(path)).map(Subject::File);
    Some(Unit { members: subjects(items).chain(files).collect(), needs: subjects(needs).collect(), is_checkout: true })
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
