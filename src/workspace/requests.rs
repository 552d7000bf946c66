//! `diff`, `apply`, `discard` and `undo`, the same whether the session runs or has ended.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::blobs::Blob;
use super::changes::{Changes, Subject};
use super::classify::{Facts, Holds, Reason};
use super::freshness::{self, Sources};
use super::land::journal::{Journal, Row};
use super::land::orphans::Orphan;
use super::land::undo::Why;
use super::land::{self, Landing, Selection, Settled};
use super::show;
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::text::{count, shell_word, shown};
use crate::host::tree::HOST;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Diff,
    Stat,
    Apply,
    ApplyProtected,
    Discard,
    Undo,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub verb: Verb,
    /// Absolute. Without any, all changes are meant.
    pub paths: Vec<Name>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    /// For stdout.
    pub output: Name,
    pub messages: Vec<String>,
    pub code: u8,
    /// The session had nothing to act on.
    pub is_empty: bool,
}

impl Reply {
    pub fn saying(message: String) -> Reply {
        Reply { messages: vec![message], ..Reply::default() }
    }
}

impl Request {
    /// `facts` gives those of the host. Returns also the changes that are no longer held.
    pub fn perform(
        &self,
        changes: &mut Changes,
        facts: impl FnOnce() -> Result<Facts>,
        journal: &mut Journal,
    ) -> Result<(Reply, Settled)> {
        let selection =
            Selection { paths: self.paths.clone(), takes_protected: self.verb == Verb::ApplyProtected, only: None };
        if self.verb == Verb::Undo {
            return Ok((undo(journal, &changes.record, &selection)?, Settled::default()));
        }
        if changes.is_empty() {
            return Ok((Reply { is_empty: true, ..Reply::default() }, Settled::default()));
        }
        for path in &self.paths {
            ensure!(
                changes.subjects().any(|subject| subject.path().starts_with(path)),
                "the session changed nothing at {}; `brig diff --stat` lists what it did change",
                shown(path)
            );
        }
        match self.verb {
            Verb::Diff | Verb::Stat => {
                let verdict = land::judge(changes, &facts()?, &Selection::default());
                let output = Name::from_bytes(show::diff(changes, &verdict, &selection, self.verb == Verb::Stat));
                changes.was_read |= self.verb == Verb::Diff;
                if self.verb == Verb::Diff || !changes.was_read {
                    mark_seen(changes, &selection);
                }
                Ok((Reply { output, ..Reply::default() }, Settled::default()))
            }
            Verb::Discard => discard(changes, &selection, journal),
            _ => {
                let landing = land::land(changes, &facts()?, &selection, journal)?;
                Ok((report(changes, &landing), landing.settled))
            }
        }
    }
}

fn mark_seen(changes: &mut Changes, selection: &Selection) {
    changes.was_shown = true;
    for (path, change) in &mut changes.files {
        change.is_seen |= selection.covers(&Subject::File(path.clone()));
    }
    for (folder, repository) in &mut changes.repositories {
        repository.is_seen |= repository.edits.keys().any(|item| selection.covers(&Subject::git(folder, item)));
    }
}

fn describe(settled: &Settled) -> String {
    show::describe(settled.files.iter().map(|(_, change, _)| change), !settled.edits.is_empty())
}

/// What is held and why, with the commands that deal with it.
pub fn held_message(changes: &Changes, holds: &Holds) -> Option<String> {
    let (id, causes) = (changes.session_id(), show::causes(changes, holds));
    let has = |is_meant: fn(&Reason) -> bool| holds.values().any(|hold| is_meant(&hold.reason));
    let mut message =
        format!("held back from {}:\n{causes}To read them: brig diff {id}.", shown(changes.scope.workspace()));
    if has(Reason::is_users_call) {
        message += &format!(" To take what could run: brig apply -s {id} --protected.");
    }
    if let Some(branch) = changes.scope.branch.as_ref().filter(|_| has(|reason| *reason == Reason::OffBranch)) {
        message += &format!(" To take what is not committed, first: git switch {}.", shell_word(&branch.name));
    }
    if has(|reason| reason.is_temporary() || matches!(reason, Reason::InOperation | Reason::Failed(_) | Reason::Unseen))
    {
        message += &format!(" To try again: brig apply -s {id}.");
    }
    message += &format!(" To drop them: brig discard {id}");
    let clashes = |path: &Name| holds.get(&Subject::File(path.clone())) == Some(&Reason::Clash.into());
    let staged = changes.files.iter().filter_map(|(path, change)| Some((path, change.staged?)));
    for (path, blob) in staged.filter(|(path, _)| clashes(path)).take(20) {
        message += &format!(
            "\nThe agent's {} is at {}",
            shown(changes.scope.relative(path)),
            shown(&changes.staged.path(blob))
        );
    }
    (!causes.is_empty()).then_some(message)
}

pub fn rescue_message((name, commit): &(Name, String)) -> String {
    format!(
        "the agent's commit {commit} could not land on its branch, and is at {0}. To take it: git merge {0}",
        shown(name)
    )
}

fn report(changes: &Changes, Landing { settled, holds, rescued }: &Landing) -> Reply {
    let applied =
        (!settled.files.is_empty() || !settled.edits.is_empty()).then(|| format!("applied {}", describe(settled)));
    let held = held_message(changes, holds);
    let id = changes.session_id();
    let rest =
        (held.is_none() && !changes.is_empty()).then(|| format!("session {id} still holds {}", show::summary(changes)));
    let messages = applied.into_iter().chain(rescued.iter().map(rescue_message)).chain(held).chain(rest).collect();
    let has_failed = holds.values().any(|hold| !hold.reason.is_users_call() && hold.reason != Reason::Unchosen);
    Reply { messages, code: has_failed.into(), ..Reply::default() }
}

/// Where the chosen files were moved from. Were that removal to land alone, they would be nowhere.
fn origins_of_chosen(changes: &Changes, selection: &Selection) -> BTreeSet<Name> {
    if selection.paths.is_empty() {
        return BTreeSet::new();
    }
    let is_chosen = |path: &Name| selection.covers(&Subject::File(path.clone()));
    let ends = changes.files.iter().filter(|(path, change)| is_chosen(path) == change.new.is_some());
    let renames = changes.renames().into_iter().chain(show::exact_renames(changes, ends));
    renames.filter(|(to, _)| is_chosen(to)).map(|(_, from)| from.clone()).collect()
}

fn discard(changes: &mut Changes, selection: &Selection, journal: &mut Journal) -> Result<(Reply, Settled)> {
    let mut settled = Settled { files: Vec::new(), edits: changes.take_edits(|subject| selection.covers(subject)) };
    let origins = origins_of_chosen(changes, selection);
    let chosen = changes.files.extract_if(.., |path, change| {
        let is_moved = || change.new.is_none() && path.ancestors().any(|above| origins.contains(above.as_os_str()));
        selection.covers(&Subject::File(path.clone())) || is_moved()
    });
    for (path, change) in Vec::from_iter(chosen) {
        if changes.were_swept && change.old.is_none() && change.staged.is_some() {
            // It may be the user's own, so `undo` can still put it back.
            let kept = Blob::new();
            let row = Row::File { path: path.clone(), old: change.new, kept: Some(kept), new: None, checksum: None };
            journal.record(row, |blobs| changes.source(&change)?.move_to(&blobs.place(kept)?))?;
        }
        changes.staged.remove(change.staged);
        settled.files.push((path, change, Some(Node::unknown())));
    }
    // What is still held may have been built from what is dropped.
    if changes.files.values().any(|change| change.new.is_some_and(|new| !new.is_folder())) {
        let mut sources = Sources::new(&changes.scope);
        let dropped = settled.files.iter().filter(|(_, change, _)| !change.is_folder() && change.new.is_some());
        let dropped = dropped.filter(|(path, change, _)| !change.is_hidden && !changes.scope.denied.cover(path));
        let times = dropped.filter_map(|(path, ..)| Some((path.clone(), HOST.find(path)?.modified_ns)));
        freshness::set(&freshness::renewed(times.filter(|(path, _)| sources.has(path)).collect()));
    }
    let (id, folder) = (changes.session_id(), shown(changes.scope.workspace()));
    Ok((Reply::saying(format!("discarded {} of session {id} in {folder}", describe(&settled))), settled))
}

fn undo(journal: &mut Journal, record: &Path, selection: &Selection) -> Result<Reply> {
    let undone = land::undo::undo(journal, record, selection)?;
    let name = |path: &Name| shown(journal.scope.relative(path));
    let mut messages = Vec::new();
    if undone.files > 0 || undone.has_git || (undone.has_found && undone.left.is_empty()) {
        messages.push(match (undone.files, undone.has_git) {
            (0, true) => "undid the changes to git's data".to_owned(),
            (0, false) => "undid what was left of the session; no file had to change".to_owned(),
            (files, true) => format!("undid the changes to {} and to git's data", count(files, "file")),
            (files, false) => format!("undid the changes to {}", count(files, "file")),
        });
    }
    for (name, commit) in undone.tips.iter().take(20) {
        messages.push(format!("{} was at {commit} until this undo", shown(name)));
    }
    for Orphan { was_at, kept_at } in undone.orphans.iter().take(20) {
        messages.push(format!(
            "a commit that was at {} may hold work of yours, so it is kept. To read it: git show {1}. To drop it: git update-ref -d {1}",
            shown(was_at),
            shown(kept_at)
        ));
    }
    for (path, earlier) in undone.earlier.iter().take(20) {
        let (name, earlier) = (name(path), Vec::from_iter(earlier.iter().map(|file| shown(file))).join(", "));
        messages.push(format!("{name} is as you last saved it. Your earlier versions, the oldest first: {earlier}"));
    }
    for (path, reason, earlier) in undone.left.iter().take(20) {
        let why = match reason {
            Why::Held(Reason::Clash) => "you have changed it since".to_owned(),
            Why::Held(reason) => format!("it {}", show::explain(reason)),
            Why::BuiltOn => {
                "you have moved it since. What the agent committed or staged before that stays; `git revert` takes a commit back"
                    .to_owned()
            }
            Why::InBuiltOn => "you have built on the agent's version, which replaced uncommitted work of yours".to_owned(),
            Why::Pruned(id) => format!("git no longer has all of {id}, which it needs"),
            Why::PartChanged(inner) => format!(
                "you have changed {} in it since. To undo the rest of it all the same: brig undo {}",
                name(inner),
                shell_word(&shown(path))
            ),
        };
        let earlier = earlier.as_ref().map(|earlier| format!(". Its earlier version is at {}", shown(earlier)));
        messages.push(format!("left {}, because {why}{}", name(path), earlier.unwrap_or_default()));
    }
    messages.extend(
        undone.left.len().checked_sub(20).filter(|more| *more > 0).map(|more| format!("left {}", count(more, "other"))),
    );
    Ok(Reply { messages, code: (!undone.left.is_empty()).into(), is_empty: !undone.has_found, ..Reply::default() })
}
