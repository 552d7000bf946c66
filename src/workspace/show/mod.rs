//! Showing changes to the user: as a patch, as a line each, and as the reasons why they are held.

mod diff;
pub mod patch;
mod renames;

use std::collections::BTreeMap;

pub use self::diff::diff;
pub use self::renames::exact_renames;
use super::changes::{Change, Changes, Subject};
use super::classify::{Hold, Holds, Reason};
use super::scope::Scope;
use crate::host::name::Name;
use crate::host::text::{count, first_few, inert_line, shown};

pub fn explain(reason: &Reason) -> String {
    let text = match reason {
        Reason::Protected => "runs by itself",
        Reason::Uncovers => "would have git no longer ignore a secret file of yours",
        Reason::LeadsOut => "is a link that leads out of the folder",
        Reason::RemovesRepository => "removes git's history",
        Reason::ReplacesHidden => "changes a file that the agent could not see",
        Reason::Unchosen => "was not named",
        Reason::OffBranch => "is not committed, and can be applied once you have switched to its branch",
        Reason::CheckedOut => "is checked out on your side",
        Reason::Unseen => "has changed since `brig diff` showed it",
        Reason::Open => "is open for writing in another program",
        Reason::Busy => "is locked by git; if no git is running, remove the .lock file",
        Reason::InOperation => "must wait until your merge or rebase has ended",
        Reason::Failed(error) => return format!("cannot be written: {}", inert_line(error)),
        Reason::Clash => "you have changed it too",
        Reason::CheckedOutElsewhere => "belongs to a worktree that the jail did not have",
        Reason::Incomplete => "lacks some of git's objects",
        Reason::StandIn => "has placeholders for secrets, and never lands",
        Reason::ResetStandIn => "was reset by git in the jail, and never lands, since your values would be lost",
        Reason::CommitsHidden => "would replace a hidden file of yours at a checkout, and never lands",
        Reason::BadPath => "is a path that git must not have, and never lands",
        Reason::Denied => "is denied to the agent, and never lands",
    };
    text.to_owned()
}

/// "runs by itself", or "waits for .envrc: runs by itself".
fn remark(scope: &Scope, hold: &Hold) -> String {
    match &hold.cause {
        Some(cause) => format!("waits for {}: {}", shown(scope.relative(cause)), explain(&hold.reason)),
        None => explain(&hold.reason),
    }
}

/// "3 changed files and changes to git's data".
pub fn describe<'a>(files: impl Iterator<Item = &'a Change>, has_git: bool) -> String {
    let (folders, files): (Vec<_>, Vec<_>) = files.partition(|change| change.is_folder());
    let own =
        if files.is_empty() { count(folders.len(), "changed folder") } else { count(files.len(), "changed file") };
    match (files.is_empty() && (folders.is_empty() || has_git), has_git) {
        (_, false) => own,
        (true, true) => "changes to git's data".to_owned(),
        (false, true) => format!("{own} and changes to git's data"),
    }
}

pub fn summary(changes: &Changes) -> String {
    describe(changes.files.values(), !changes.repositories.is_empty())
}

/// An indented line for each path that holds something back, with the reason and with how much waits for it.
pub fn causes(changes: &Changes, holds: &Holds) -> String {
    let mut causes = BTreeMap::<(Name, &Reason), (usize, bool)>::new();
    for (subject, hold) in holds.iter().filter(|(_, hold)| hold.reason != Reason::Unchosen) {
        let (files, has_git) =
            causes.entry((hold.cause.clone().unwrap_or_else(|| subject.path()), &hold.reason)).or_default();
        match subject {
            _ if hold.cause.is_none() => {}
            Subject::File(path) => {
                *files += usize::from(changes.files.get(path).is_some_and(|change| !change.is_folder()))
            }
            Subject::Git(..) => *has_git = true,
        }
    }
    let line = |((path, reason), (files, has_git)): (&(Name, &Reason), &(usize, bool))| {
        let waiting = match (*files, has_git) {
            (0, false) => String::new(),
            (0, true) => "; held with it: git's data".to_owned(),
            (files, false) => format!("; held with it: {}", count(files, "other file")),
            (files, true) => format!("; held with it: {} and git's data", count(files, "other file")),
        };
        format!("{}  ({}{waiting})", shown(changes.scope.relative(path)), explain(reason))
    };
    first_few(causes.iter().map(line))
}
