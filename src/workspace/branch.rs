//! `--branch`: the copy is a checkout of one branch, nothing is refreshed, and only that branch lands.
//!
//! All else that the agent leaves is held, as changes to the branch's tip, and the next session on it starts with them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::changes::Subject;
use super::git::config::Settings;
use super::git::jail::{ATTRIBUTES, own_file};
use super::git::layout::Checkout;
use super::git::quarantine::Quarantine;
use super::git::repository::Reading;
use super::git::snapshot::{Edit, Edits, Item, Snapshot, Standing, Target, Value};
use super::scope::Scope;
use crate::host::machine::Machine;
use crate::host::name::Name;
use crate::host::text::{inert_line, shell_word, shown};
use crate::host::tree::HOST;
use crate::store::{Record, Store};

/// The settings that decide what a checkout writes, other than filters.
const CONVERSIONS: [&str; 3] = ["core.autocrlf", "core.eol", "core.symlinks"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    /// The git folder.
    pub folder: Name,
    /// The workspace's own folder within it.
    pub checkout: Name,
    /// Each as `key=value`.
    pub conversions: Vec<String>,
    /// The user's global attributes.
    pub attributes: String,
}

/// Git's own rules, and none that git would take for an option or for a whole ref's name.
fn is_branch_name(name: &str) -> bool {
    gix::validate::reference::branch_name(format!("refs/heads/{name}").as_bytes().as_bstr()).is_ok()
        && !name.starts_with('-')
        && !name.starts_with("refs/")
        && name != "@"
        && name.len() <= 200
        && !name.contains(crate::host::text::is_active)
}

impl Branch {
    pub fn new(machine: &Machine, scope: &Scope, name: &str) -> Result<Branch> {
        ensure!(
            is_branch_name(name),
            "`{}` cannot be a branch's name; use up to 200 letters, digits, `-` and `/`, as in fix/login",
            inert_line(name)
        );
        let workspace = scope.workspace();
        let checkout = Checkout::around(workspace).filter(|it| it.top == workspace && scope.covers(&it.common));
        let checkout = checkout.context("--branch needs the repository, and the jail cannot have this folder's")?;
        let settings = Settings::of(machine, workspace, Some(name));
        let value = |key| [&settings.own, &settings.included, &settings.global].iter().find_map(|it| it.get(key));
        Ok(Branch {
            name: name.to_owned(),
            checkout: Name::of(checkout.own.strip_prefix(&checkout.common)?),
            folder: checkout.common.into(),
            conversions: CONVERSIONS.iter().filter_map(|key| Some(format!("{key}={}", value(key)?.value))).collect(),
            attributes: own_file(machine, workspace, &settings.global, ATTRIBUTES),
        })
    }

    pub fn reference(&self) -> Name {
        Name::of("refs/heads").child(&self.name)
    }

    pub fn item(&self) -> Item {
        Item::Ref(self.reference())
    }

    pub fn subject(&self) -> Subject {
        Subject::Git(self.folder.clone(), self.item())
    }

    pub fn tip<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a str> {
        snapshot.0.get(&self.item())?.id()
    }

    /// Whether an edit to the branch's repository is work to keep. The jail's checkouts are its own affair.
    pub fn is_work(item: &Item, edit: &Edit) -> bool {
        let is_fetched = matches!(item, Item::Ref(name) if name.starts_with("refs/remotes"));
        item.checkout().is_none() && !is_fetched && edit.new.is_some()
    }

    /// The branch on which commits are held that only a detached HEAD leads to.
    pub fn for_detached(&self, commit: &str) -> Item {
        Item::Ref(Name::of("refs/heads").child(format!("{}-detached-{commit:.8}", self.name)))
    }

    /// The latest session on this branch that holds work.
    pub fn unfinished(&self, store: &Store, workspace: &Path) -> Option<Record> {
        store.records().find(|record| self.is_of(record, workspace) && record.holds_changes())
    }

    fn is_of(&self, record: &Record, workspace: &Path) -> bool {
        record.facts.workspace == workspace && record.facts.branch.as_ref() == Some(&self.name)
    }

    /// The commit that the session of `record` starts from. It fails if someone else is working on the branch.
    pub fn start(&self, store: &Store, record: &Record, scope: &Scope) -> Result<String> {
        let name = &self.name;
        let is_rival = |other: &Record| other.facts.id != record.facts.id && self.is_of(other, scope.workspace());
        if let Some(other) = store.running().find(|other| is_rival(other) && store.is_running(other)) {
            bail!("session {} is working on the branch {name}; wait until it ends, or name another", other.facts.id);
        }
        let host = self.read_refs(scope, &record.dir)?;
        if let Some(checkout) = host.snapshot.checkout_of(&self.item()) {
            let top = host.tops.get(checkout).map_or(scope.workspace(), |top| top);
            bail!("the branch {name} is checked out in {}; switch away from it there, or name another", shown(top));
        }
        self.first_commit(&host.snapshot)
    }

    /// `scratch` is a folder for git to work in.
    pub(super) fn read_refs(&self, scope: &Scope, scratch: &Path) -> Result<Reading> {
        // With no root, no index is read.
        let refs_alone = Scope { git: scope.git.clone(), ..Scope::default() };
        let quarantine = Quarantine::new(&refs_alone, scratch, &self.folder, Vec::new());
        quarantine.side(&HOST).read(&Snapshot::default()).context("cannot read the repository")
    }

    /// The branch's tip, or else that of the one remote's branch of its name, or else the user's HEAD.
    pub(super) fn first_commit(&self, host: &Snapshot) -> Result<String> {
        let name = &self.name;
        if let Some(value) = host.0.get(&self.item()) {
            return value
                .id()
                .map(str::to_owned)
                .with_context(|| format!("{name} only names another branch; name that"));
        }
        let is_remotes =
            |other: &Name| other.strip_prefix("refs/remotes").is_ok_and(|rest| rest.iter().skip(1).eq(Path::new(name)));
        let remote = host.without_entries().filter(|(item, _)| matches!(item, Item::Ref(other) if is_remotes(other)));
        let remote = std::collections::BTreeSet::from_iter(remote.filter_map(|(_, value)| value.id()));
        ensure!(
            remote.len() < 2,
            "several remotes have a branch {name}; choose with `git branch {name} REMOTE/{name}`"
        );
        let commit = remote.first().copied().or_else(|| host.head(&self.checkout)?.id());
        let commit = commit.context("--branch starts from a commit, and the repository has none yet; make one")?;
        let edit = Edit { old: None, new: Some(Value::Ref(Target::Id(commit.to_owned()))) };
        ensure!(
            host.standing(&self.item(), &edit, &Edits::new()) == Standing::Ready,
            "git cannot have both a branch {name} and one whose name starts the same up to a slash; name another"
        );
        Ok(commit.to_owned())
    }

    /// How to deal with `summary`, which session `id` holds.
    pub fn rest_message(&self, summary: &str, id: &str) -> String {
        format!(
            "held, and not on the branch {}: {summary}. The next session with --branch {} carries on from there. \
             To read: brig diff {id}. To drop: brig discard {id}",
            self.name,
            shell_word(&self.name)
        )
    }
}
