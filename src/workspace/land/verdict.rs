//! Deciding what lands and what is held. It changes nothing in the user's folder.

use std::collections::{BTreeMap, BTreeSet};

use super::step::{self, Action, Step};
use crate::host::name::{Name, at_or_inside, inside};
use crate::host::tree::HOST;
use crate::workspace::branch::Branch;
use crate::workspace::changes::{Change, Changes, Subject};
use crate::workspace::classify::{self, Facts, Holds, Reason, Unit};
use crate::workspace::facts;
use crate::workspace::git::layout::OPERATIONS;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{Item, Snapshot, Standing};

/// What the user has asked for. By default: all that may land unasked.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Without any, all changes are meant. A protected file lands if it is named itself.
    pub paths: Vec<Name>,
    pub takes_protected: bool,
    /// Nothing else lands. Unlike a path, it does not ask for what is protected.
    pub only: Option<Subject>,
}

pub struct Verdict {
    /// For each file that has no reason of its own to be held, bar the classifier's.
    pub steps: BTreeMap<Name, Step>,
    pub holds: Holds,
    pub units: Vec<Unit>,
    /// By git folder.
    pub hosts: BTreeMap<Name, Reading>,
    /// What the classifier would hold, whatever the user has asked for.
    pub classified: Holds,
    /// Git's edits that the host has already.
    pub done: BTreeSet<Subject>,
    /// With what has been found out about the changes.
    pub facts: Facts,
}

impl Selection {
    pub fn covers(&self, subject: &Subject) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|path| subject.path().starts_with(path))
    }

    /// What it covers, and what that cannot land without.
    fn chosen(&self, changes: &Changes, units: &[Unit]) -> BTreeSet<Subject> {
        let is_above = |subject: &Subject| {
            let folder = subject.path();
            self.paths.iter().any(|path| path.starts_with(&folder))
                && changes.files.get(&folder).is_some_and(Change::leaves_folder)
        };
        let mut chosen: BTreeSet<Subject> =
            changes.subjects().filter(|subject| self.covers(subject) || is_above(subject)).collect();
        loop {
            let size = chosen.len();
            for unit in units {
                let pulls = |member: &Subject| {
                    chosen.contains(member) && !(unit.is_checkout && matches!(member, Subject::File(_)))
                };
                if unit.members.iter().any(pulls) {
                    chosen.extend(unit.members.iter().chain(&unit.needs).cloned());
                }
            }
            if chosen.len() == size {
                return chosen;
            }
        }
    }
}

fn hold(holds: &mut Holds, subject: Subject, reason: Reason) {
    if holds.get(&subject).is_none_or(|hold| hold.reason < reason) {
        holds.insert(subject, reason.into());
    }
}

fn is_seen(changes: &Changes, subject: &Subject) -> bool {
    match subject {
        Subject::File(path) => changes.files.get(path).is_some_and(|change| change.is_seen || change.is_folder()),
        Subject::Git(folder, _) => changes.repositories.get(folder).is_some_and(|repository| repository.is_seen),
    }
}

/// `facts` are those of the host alone.
pub fn judge(changes: &Changes, facts: &Facts, selection: &Selection) -> Verdict {
    let (mut hosts, mut failures) = (BTreeMap::new(), Vec::new());
    let of_branch = changes.scope.branch.iter().map(|branch| &branch.folder);
    for folder in BTreeSet::from_iter(changes.repositories.keys().chain(of_branch)) {
        match changes.quarantine(folder).side(&HOST).read(&Snapshot::default()) {
            Ok(reading) => drop(hosts.insert(folder.clone(), reading)),
            Err(error) => failures.push((folder.clone(), error)),
        }
    }
    let mut facts = facts.clone();
    failures.extend(facts::complete(&mut facts, changes, &hosts));
    let classified = classify::classify(changes, &facts);

    let mut holds = classified.clone();
    holds.retain(|subject, hold| {
        let is_put_back = changes.were_swept && matches!(subject, Subject::File(path) if changes.files.get(path).is_some_and(|change| change.old.is_none()));
        let is_taken = hold.reason.is_users_call() && (selection.takes_protected || is_put_back || selection.paths.contains(&subject.path()));
        if is_taken && changes.was_shown && !is_seen(changes, subject) {
            *hold = Reason::Unseen.into();
        }
        !is_taken || hold.reason == Reason::Unseen
    });
    for (folder, error) in failures {
        holds.extend(changes.subjects_in(&folder).map(|subject| (subject, super::hold_for(&error))));
    }
    let steps = find_steps(changes, &mut holds);
    let done = find_standings(changes, &hosts, &mut holds);
    if let Some(branch) = &changes.scope.branch {
        spare_checkouts(changes, branch, hosts.get(&branch.folder), &done, &mut holds);
    }
    if let Some(only) = &selection.only {
        holds.extend(changes.subjects().filter(|it| it != only).map(|subject| (subject, Reason::Unchosen.into())));
    }

    let mut units = classify::units(changes, &facts, &hosts);
    if !selection.paths.is_empty() {
        let chosen = selection.chosen(changes, &units);
        units.retain(|unit| unit.members.iter().all(|member| chosen.contains(member)));
        let unchosen = changes.subjects().filter(|subject| !chosen.contains(subject));
        holds.extend(unchosen.map(|subject| (subject, Reason::Unchosen.into())));
    }
    let mut verdict = Verdict { steps, holds, units, hosts, classified, done, facts };
    verdict.spread(changes);
    if selection.paths.is_empty() && super::diverged::hold_files(changes, &mut verdict) {
        verdict.spread(changes);
    }
    verdict
}

/// Under `--branch`, holds all that would change a checkout of the user's which is not the work's own.
fn spare_checkouts(
    changes: &Changes,
    branch: &Branch,
    host: Option<&Reading>,
    done: &BTreeSet<Subject>,
    holds: &mut Holds,
) {
    let is_on_branch = host.is_some_and(|host| host.snapshot.branch(&branch.checkout) == Some(branch.item()));
    for subject in changes.subjects() {
        match &subject {
            Subject::Git(folder, item) if *folder == branch.folder => {
                if host.is_some_and(|host| host.snapshot.checkout_of(item).is_some()) && !done.contains(&subject) {
                    hold(holds, subject, Reason::CheckedOut);
                }
            }
            _ if is_on_branch => {}
            _ => drop(holds.insert(subject, Reason::OffBranch.into())),
        }
    }
}

fn find_steps(changes: &Changes, holds: &mut Holds) -> BTreeMap<Name, Step> {
    let (renames, mut steps) = (changes.renames(), BTreeMap::new());
    for (path, change) in &changes.files {
        let subject = Subject::File(path.clone());
        match step::find(changes, path, change, renames.get(path).copied()) {
            Ok(step) => {
                if step.action == Action::Nothing {
                    holds.remove(&subject);
                }
                steps.insert(path.clone(), step);
            }
            Err(reason) => hold(holds, subject, reason),
        }
    }
    steps
}

/// Holds the edits that clash with the host's, and returns those that it has already.
fn find_standings(changes: &Changes, hosts: &BTreeMap<Name, Reading>, holds: &mut Holds) -> BTreeSet<Subject> {
    let mut done = BTreeSet::new();
    for (folder, repository) in &changes.repositories {
        let Some(host) = hosts.get(folder) else { continue };
        for (item, edit) in &repository.edits {
            let subject = Subject::git(folder, item);
            match host.snapshot.standing(item, edit, &repository.edits) {
                Standing::Done => {
                    holds.remove(&subject);
                    done.insert(subject);
                }
                Standing::Clash => hold(holds, subject, Reason::Clash),
                Standing::Ready if stays_in_operation(changes, folder, item) => {
                    hold(holds, subject, Reason::InOperation)
                }
                Standing::Ready => {}
            }
        }
    }
    done
}

/// Whether the host is in the middle of an operation that the agent has neither ended nor taken further.
fn stays_in_operation(changes: &Changes, folder: &Name, item: &Item) -> bool {
    let Item::Head { checkout } = item else { return false };
    let mut marks = OPERATIONS.iter().map(|name| folder.child(checkout).child(name));
    marks.any(|mark| HOST.kind(&mark).is_some() && at_or_inside(&changes.files, &mark).next().is_none())
}

impl Verdict {
    /// Holds what waits for something that is held.
    pub fn spread(&mut self, changes: &Changes) {
        classify::spread(&self.units, &mut self.holds);
        // A folder comes and goes with what is in it. One that a landing file needs is made for that file.
        let held = Vec::from_iter(self.holds.iter().map(|(subject, hold)| (subject.path(), hold.clone())));
        for (path, mut echo) in held {
            echo.cause.get_or_insert_with(|| path.clone());
            let comes_or_goes = |change: &Change| change.old.is_none() || !change.leaves_folder();
            let above = path.ancestors().skip(1).filter_map(|folder| changes.files.get_key_value(folder.as_os_str()));
            let mut waiting = Vec::from_iter(above.filter(|(_, change)| comes_or_goes(change)));
            // Nothing lands inside what is to stay a file.
            if changes.files.get(&path).is_some_and(|change| change.old.is_some_and(|old| !old.is_folder())) {
                waiting.extend(inside(&changes.files, &path));
            }
            for (other, _) in waiting {
                self.holds.entry(Subject::File(other.clone())).or_insert_with(|| echo.clone());
            }
        }
    }

    pub fn lands(&self, subject: &Subject) -> bool {
        !self.holds.contains_key(subject)
    }
}
