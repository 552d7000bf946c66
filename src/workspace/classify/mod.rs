//! The classifier: whether a change may land unasked. Landing, `diff` and `apply` all ask it.
//!
//! It is pure. [`Facts`] says how the host would be once the changes had landed, and `workspace::facts`
//! finds that out.

mod files;
mod git;
pub mod list;
mod modules;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub use self::files::plainly;
pub use self::git::Evidence;
use self::list::fold;
pub use self::units::{Unit, spread, units};
use super::changes::{Changes, Subject};
use super::freshness::Recent;
use crate::host::name::Name;

/// Why a change is held. Where several reasons hold, the later one here is given.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Protected,
    /// It is an ignore file, and git would no longer ignore a hidden file.
    Uncovers,
    /// It is a link to what the jail could not read.
    LeadsOut,
    RemovesRepository,
    ReplacesHidden,
    /// `apply` did not name it.
    Unchosen,
    /// It was made on a branch that the user does not have checked out.
    OffBranch,
    Unseen,
    Open,
    Busy,
    InOperation,
    Failed(String),
    Clash,
    /// The user has the branch checked out, and their files would not move with it.
    CheckedOut,
    CheckedOutElsewhere,
    Incomplete,
    StandIn,
    /// Git in the jail has put the committed version in place of a stand-in.
    ResetStandIn,
    CommitsHidden,
    BadPath,
    Denied,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    pub reason: Reason,
    /// The path that the reason is about, if that is another's.
    pub cause: Option<Name>,
}

pub type Holds = BTreeMap<Subject, Hold>;

/// How the host would be after landing. Paths are absolute, and folded unless it says otherwise.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// Protected with all that is in them, beyond the list: what listed files and git's settings lead to,
    /// and programs on PATH that would shadow another.
    pub protected: BTreeSet<Name>,
    /// The folders above those, and PATH's. A link at one would lead elsewhere.
    pub on_the_way: BTreeSet<Name>,
    /// What is protected in each checkout, from its top: the values of `core.hooksPath`, and scripts that are run.
    pub hook_folders: BTreeSet<Name>,
    /// Scripts that are run by a wildcard: a folder, and a pattern from there.
    pub patterns: BTreeSet<(Name, Name)>,
    /// Each `package.json` with the name of a script that is run from it.
    pub package_scripts: BTreeSet<(Name, String)>,
    /// The folders that come first on the path of a Python that is run.
    pub module_folders: BTreeSet<Name>,
    /// The files that protected files run, as they are spelled.
    pub named: BTreeSet<Name>,
    /// The ignore files that are protected for what their change would uncover, as they are spelled.
    pub uncovering: BTreeSet<Name>,
    /// The agent's links that lead to what the jail could not read, as they are spelled.
    pub outward: BTreeSet<Name>,
    pub environments: Vec<Name>,
    /// Folders that git takes for a repository, as they are spelled.
    pub git_folders: BTreeSet<Name>,
    /// Folders that have a `.git` on the host, as they are spelled.
    pub checkouts: BTreeSet<Name>,
    /// Folders that would pass for a repository through plain files alone, as they are spelled.
    pub forged: BTreeSet<Name>,
    /// New git folders and checkouts in which the host has files that git would then obey, as they are spelled.
    pub occupied: BTreeSet<Name>,
    /// What each staged `.git`, `gitdir` and `commondir` file names, as they are spelled.
    pub pointers: BTreeMap<Name, Name>,
    /// The top of the checkout that each git folder belongs to, as they are spelled.
    pub tops: BTreeMap<Name, Name>,
    /// Protected files that a checkout gives the content of a trusted branch, as they are spelled.
    pub checked_out: BTreeSet<Name>,
    /// By git folder.
    pub repositories: BTreeMap<Name, Evidence>,
    pub recent: Recent,
}

impl Reason {
    /// Whether `apply --protected` lands it.
    pub fn is_users_call(&self) -> bool {
        *self <= Reason::ReplacesHidden
    }

    /// Whether it may pass by itself.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Reason::Open | Reason::Busy)
    }
}

/// The hold with the gravest reason.
pub fn gravest(holds: impl IntoIterator<Item = Hold>) -> Option<Hold> {
    holds.into_iter().max_by(|a, b| a.reason.cmp(&b.reason))
}

impl From<Reason> for Hold {
    fn from(reason: Reason) -> Hold {
        Hold { reason, cause: None }
    }
}

impl Facts {
    pub fn protect(&mut self, path: &Path) {
        self.lead_to(path);
        self.protected.insert(fold(path));
    }

    /// Carries the patterns and package scripts of the checkouts at `tops` over to the one at `other`.
    pub fn spread(&mut self, tops: &BTreeSet<Name>, other: &Path) {
        fn carried<T: Clone>(pairs: &BTreeSet<(Name, T)>, tops: &BTreeSet<Name>, other: &Name) -> Vec<(Name, T)> {
            let top_of = |path: &Name| path.ancestors().find(|above| tops.contains(above.as_os_str())).map(Name::of);
            pairs.iter().filter_map(|(path, it)| Some((path.moved(&top_of(path)?, other), it.clone()))).collect()
        }
        let (tops, other) = (tops.iter().map(|top| fold(top)).collect(), fold(other));
        self.patterns.extend(carried(&self.patterns, &tops, &other));
        self.package_scripts.extend(carried(&self.package_scripts, &tops, &other));
    }

    /// The names of the scripts that are run from the `package.json` at `path`.
    pub fn scripts_of(&self, path: &Path) -> Vec<&str> {
        let folded = fold(path);
        self.package_scripts.iter().filter(|(file, _)| *file == folded).map(|(_, name)| name.as_str()).collect()
    }

    pub fn lead_to(&mut self, path: &Path) {
        self.on_the_way.extend(fold(path).ancestors().map(Name::of));
    }
}

/// The changes that must not land unasked, each for a reason of its own.
pub fn classify(changes: &Changes, facts: &Facts) -> Holds {
    let judged =
        |(path, change)| Some((Subject::File(Name::of(path)), facts.judge_file(changes, path, change)?.into()));
    let mut holds = Holds::from_iter(changes.files.iter().filter_map(judged));
    // A submodule's git folder lies deeper than its parent's.
    let (mut repositories, mut tainted) = (Vec::from_iter(&changes.repositories), git::Tainted::new());
    repositories.sort_by_cached_key(|(folder, _)| std::cmp::Reverse(folder.iter().count()));
    for (folder, repository) in repositories {
        holds.extend(facts.judge_repository(&changes.scope, folder, repository, &mut tainted));
    }
    for (subject, hold) in holds.iter_mut().filter(|(_, hold)| hold.reason == Reason::Protected) {
        if facts.uncovering.contains(&hold.cause.clone().unwrap_or_else(|| subject.path())) {
            hold.reason = Reason::Uncovers;
        }
    }
    holds
}

#[cfg(test)]
mod tests;
