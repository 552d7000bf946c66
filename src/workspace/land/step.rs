//! What it would take to land one change, given what the host has at its path now.

use std::io;

use crate::host::name::Name;
use crate::host::node::{Kind, Node, is_unchanged};
use crate::host::place::{Place, same_content, same_start};
use crate::host::tree::HOST;
use crate::workspace::changes::{Change, Changes, database_files, database_of};
use crate::workspace::classify::Reason;
use crate::workspace::git::index::Tracked;
use crate::workspace::merge::{MAX_TEXT_BYTES, merge, merge_modes};
use crate::workspace::secrets::{self, Secret};
use crate::workspace::swap;

#[derive(Debug)]
pub struct Step {
    /// What the host has.
    pub now: Option<Node>,
    pub action: Action,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// The host has it already.
    Nothing,
    Remove,
    MakeFolder,
    Replace,
    /// The staged bytes from this offset on.
    Append(u64),
    /// Not the agent's own bytes: a merge, or a stand-in with its secrets back.
    Write {
        content: Vec<u8>,
        mode: u32,
    },
}

impl From<io::Error> for Reason {
    fn from(error: io::Error) -> Reason {
        let is_clash = crate::host::tree::is_absent(&error)
            || matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::DirectoryNotEmpty);
        if is_clash { Reason::Clash } else { Reason::Failed(error.to_string()) }
    }
}

/// `renamed_from` is the path that the agent moved it from.
pub fn find(changes: &Changes, path: &Name, change: &Change, renamed_from: Option<&Name>) -> Result<Step, Reason> {
    // A filesystem that ignores case finds the old name under the new one.
    let source =
        renamed_from.and_then(|from| changes.files.get(from)).and_then(|from| from.old.filter(|_| from.new.is_none()));
    let is_shared = |now: &Node| now.links > 1 && !now.is_folder();
    let is_old_name = |now: &Node| change.old.is_none() && source.is_some_and(|source| source.inode == now.inode);
    let now = HOST.node(path)?.filter(|now| is_shared(now) || !is_old_name(now));
    let action = match (now, change.new) {
        (None, None) => Action::Nothing,
        (None, Some(_)) if change.old.is_some() && !change.is_hidden => {
            change.is_folder().then_some(Action::Nothing).ok_or(Reason::Clash)?
        }
        (None, Some(_)) if !has_room(changes, path) => return Err(Reason::Clash),
        (_, Some(_)) if change.is_stand_in => {
            let original = renamed_from.filter(|from| now.is_none() && from.file_name() == path.file_name());
            restored(changes, original.unwrap_or(path), change)?
        }
        (Some(_), Some(_)) if is_reset_by_git(changes, path, change) => return Err(Reason::ResetStandIn),
        (None, Some(new)) if new.is_folder() => Action::MakeFolder,
        (None, Some(_)) => Action::Replace,
        (Some(now), _) if now.is_folder() => for_folder(changes, path, change, &now)?,
        (Some(now), _) => for_file(changes, &HOST.place(path)?, change, &now)?,
    };
    if action != Action::Nothing {
        check_writers(changes, path, change, now.filter(|_| !matches!(action, Action::Append(_))))?;
    }
    Ok(Step { now, action })
}

/// Whether a hidden file has become its committed version, as it does when the agent stashes or resets.
fn is_reset_by_git(changes: &Changes, path: &Name, change: &Change) -> bool {
    change.is_hidden && changes.content(change, MAX_TEXT_BYTES).is_some_and(|it| Tracked::default().has(path, &it))
}

/// Whether the nearest thing above `path` is a folder, or will be one.
fn has_room(changes: &Changes, path: &Name) -> bool {
    let nearest = path.ancestors().skip(1).find_map(|above| Some((above, HOST.kind(above)?)));
    nearest.is_some_and(|(above, kind)| {
        kind == Kind::Folder || changes.files.get(above.as_os_str()).is_some_and(|change| change.leaves_folder())
    })
}

fn restored(changes: &Changes, original: &Name, change: &Change) -> Result<Action, Reason> {
    let kind = secrets::kind_of(changes.scope.relative(original)).unwrap_or(Secret::Environment);
    let was_hidden = changes.files.get(original).filter(|change| change.is_hidden).ok_or(Reason::StandIn)?;
    let now =
        HOST.node(original)?.filter(|now| is_unchanged(Some(now), was_hidden.old.as_ref())).ok_or(Reason::Clash)?;
    let edited = changes.content(change, MAX_TEXT_BYTES).ok_or(Reason::StandIn)?;
    let content = secrets::restore(kind, &HOST.read(original, MAX_TEXT_BYTES)?, &edited).ok_or(Reason::StandIn)?;
    Ok(Action::Write { content, mode: now.mode })
}

fn for_folder(changes: &Changes, path: &Name, change: &Change, now: &Node) -> Result<Action, Reason> {
    let was_folder = change.old.is_some_and(|old| old.is_folder());
    let is_emptied = || {
        let is_removed = |path: Name| changes.files.get(&path).is_some_and(|change| change.new.is_none());
        HOST.files(path, 256).iter().all(|(inner, _)| is_removed(path.child(inner)))
    };
    match change.new {
        Some(new) if new.is_folder() => {
            let has_new_mode = is_unchanged(Some(now), change.old.as_ref()) && !now.looks_like(&new);
            Ok(if has_new_mode { Action::MakeFolder } else { Action::Nothing })
        }
        Some(_) if was_folder && is_emptied() => Ok(Action::Replace),
        None if was_folder => Ok(Action::Remove),
        _ => Err(Reason::Clash),
    }
}

fn for_file(changes: &Changes, place: &Place, change: &Change, now: &Node) -> Result<Action, Reason> {
    let old = change.old.filter(|old| !old.is_folder());
    let base = || changes.base(change).filter(|_| !change.is_hidden);
    let content = || place.content(now.kind, MAX_TEXT_BYTES).ok();
    // A new hard link moves the ctime, and a save may have changed nothing.
    let is_as_at_base = old.is_some_and(|old| {
        now.is_unchanged(&old)
            || match base() {
                Some(base) => (now.kind, now.mode) == (old.kind, old.mode) && content() == Some(base),
                None => now.is_same_file(&old),
            }
    });
    let Some(new) = change.new.filter(|new| !new.is_folder()) else {
        let action = if change.new.is_some() { Action::MakeFolder } else { Action::Remove };
        return if is_as_at_base { Ok(action) } else { Err(Reason::Clash) };
    };
    let source = changes.source(change)?;
    if now.mode == new.mode && same_content((place, now), (&source, &new)) {
        return Ok(Action::Nothing);
    }
    if is_as_at_base {
        let is_append = !change.is_database && swap::is_append((place, now), (&source, &new));
        return Ok(if is_append { Action::Append(now.size) } else { Action::Replace });
    }
    let is_mergeable = |old: &Node| {
        [old, now, &new].iter().all(|node| node.kind == Kind::File) && !change.is_database && !change.is_hidden
    };
    let old = old.filter(is_mergeable).ok_or(Reason::Clash)?;
    if let Some(((base, ours), theirs)) = base().zip(content()).zip(changes.content(change, MAX_TEXT_BYTES)) {
        let (content, mode) =
            (merge(&base, &ours, &theirs).ok_or(Reason::Clash)?, merge_modes(old.mode, now.mode, new.mode));
        let is_append = mode == now.mode
            && now.links == 1
            && theirs.starts_with(&base)
            && content == [&ours, &theirs[base.len()..]].concat();
        return Ok(if is_append { Action::Append(base.len() as u64) } else { Action::Write { content, mode } });
    }
    // Logs, whose base is not kept.
    let have_both_grown =
        old.size > 0 && now.size > old.size && new.size > old.size && (now.inode, now.links) == (old.inode, 1);
    let is_append = have_both_grown && ends_line_at(place, old.size)? && same_start(place, &source, old.size)?;
    if is_append { Ok(Action::Append(old.size)) } else { Err(Reason::Clash) }
}

fn ends_line_at(place: &Place, offset: u64) -> io::Result<bool> {
    let mut last = [0];
    std::os::unix::fs::FileExt::read_exact_at(&place.open()?, &mut last, offset - 1).map(|()| last == *b"\n")
}

/// A program that has the file open would go on writing to the old one. `replaced` is what would go.
fn check_writers(changes: &Changes, path: &Name, change: &Change, replaced: Option<Node>) -> Result<(), Reason> {
    if replaced.is_some_and(|node| node.kind == Kind::File) && HOST.is_open_for_writing(path) {
        return Err(Reason::Open);
    }
    for file in if change.is_database { database_files(path) } else { Default::default() } {
        if HOST.is_open_for_writing(&file) {
            return Err(Reason::Open);
        }
        // A journal that the agent has not dealt with holds the user's own commits.
        let is_journal = database_of(&file).is_some() && !file.bytes().ends_with(b"-shm");
        if is_journal && !changes.files.contains_key(&file) && HOST.node(&file)?.is_some_and(|node| node.size > 0) {
            return Err(Reason::Clash);
        }
    }
    Ok(())
}
