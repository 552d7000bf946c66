//! Taking the steps that land files, in an order in which each finds room.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use super::journal::{Journal, MAX_SUMMED_BYTES, Row, checksum};
use super::put::{put, take};
use super::step::{Action, Step};
use super::verdict::Verdict;
use crate::host::name::Name;
use crate::host::node::{Node, now_ns};
use crate::host::place::{Content, Place};
use crate::host::tree::{HOST, if_present};
use crate::workspace::blobs::Blob;
use crate::workspace::changes::{Change, Changes, Subject};
use crate::workspace::classify::Reason;
use crate::workspace::classify::list::fold;
use crate::workspace::freshness::{self, Recent, Times};
use crate::workspace::swap;

/// What the host has at each path that has landed. It is [`Node::unknown`] where that is not the agent's own version.
pub type Landed = BTreeMap<Name, Option<Node>>;

struct Lander<'a> {
    changes: &'a Changes,
    journal: &'a mut Journal,
    times: Times,
}

pub fn land(changes: &Changes, verdict: &mut Verdict, journal: &mut Journal, recent: &Recent) -> Landed {
    let stays = |path: &Name| {
        let hold = verdict.holds.get(&Subject::File(path.clone()));
        hold.is_some_and(|hold| !hold.reason.is_users_call() && !hold.reason.is_temporary())
    };
    let mut times = freshness::of_late_sources(changes, recent);
    times.append(&mut freshness::of_outputs(changes, stays));
    let steps = std::mem::take(&mut verdict.steps);
    let ready = steps.iter().filter(|(path, _)| verdict.lands(&Subject::File((*path).clone())));
    let (removals, additions): (Vec<_>, Vec<_>) = ready.partition(|(_, step)| step.action == Action::Remove);
    // What is removed goes last, so that a rename that fails leaves the old name. Only what is in the way goes first.
    let replaced =
        additions.iter().filter(|(_, it)| it.now.is_some_and(|now| now.is_folder()) && it.action == Action::Replace);
    let respelled = changes.renames().into_iter().filter(|(to, from)| fold(to) == fold(from)).map(|(_, from)| from);
    let in_the_way = Vec::from_iter(replaced.map(|(path, _)| *path).chain(respelled));
    let (early, late): (Vec<_>, Vec<_>) =
        removals.into_iter().rev().partition(|(path, _)| in_the_way.iter().any(|top| path.starts_with(top)));

    let (mut lander, mut landed) = (Lander { changes, journal, times }, Landed::new());
    for stage in [early, additions, late] {
        let mut has_failed = false;
        for (path, step) in stage {
            let subject = Subject::File(path.clone());
            let Some(change) = changes.files.get(path).filter(|_| verdict.lands(&subject)) else { continue };
            match HOST.despite_mode(path, || lander.take_step(path, change, step)) {
                Ok(now) => drop(landed.insert(path.clone(), now)),
                Err(error) => {
                    verdict.holds.insert(subject, Reason::from(error).into());
                    has_failed = true;
                }
            }
        }
        if has_failed {
            verdict.spread(changes);
        }
    }
    verdict.holds.retain(|subject, _| !matches!(subject, Subject::File(path) if landed.contains_key(path)));
    landed
}

impl Lander<'_> {
    fn take_step(&mut self, path: &Name, change: &Change, Step { now, action }: &Step) -> io::Result<Option<Node>> {
        let is_linked = |now: &Node| now.links > 1 && !now.is_folder();
        let now = &now.filter(is_linked).and_then(|now| Some(swap::relinked(&HOST.place(path).ok()?, now))).or(*now);
        let time = self.times.get(path).copied();
        match (action, change.new.map(|new| Node { modified_ns: time.unwrap_or(new.modified_ns), ..new })) {
            (Action::Nothing, _) => Ok(*now),
            (Action::Remove, _) | (_, None) => self.remove(path, *now),
            (Action::MakeFolder, Some(new)) => self.make_folder(path, *now, &new),
            (Action::Replace, Some(new)) => {
                let source = self.changes.source(change)?;
                time.into_iter().try_for_each(|time| source.set_modified(time))?;
                self.replace(path, *now, &source, &new)
            }
            (Action::Append(offset), Some(new)) => {
                self.append(path, change, (now.ok_or_else(swap::changed_meanwhile)?, new), *offset)
            }
            (Action::Write { content, mode }, Some(new)) => {
                let source = self.changes.staged.place(Blob::new())?;
                let like = Node { mode: *mode, size: content.len() as u64, modified_ns: now_ns(), ..new };
                source.make(Content::Bytes(content), &like)?;
                self.replace(path, *now, &source, &like).inspect_err(|_| drop(source.remove()))?;
                // At once, so that a kill cannot have it land twice.
                self.changes.staged.remove(change.staged);
                Ok(Some(Node::unknown()))
            }
        }
    }

    /// Journals the change of a file, and makes it. `step` gets the place at which to keep the old file.
    fn journalled(
        &mut self,
        path: &Name,
        old: Option<Node>,
        (new, checksum): (Option<Node>, Option<u64>),
        step: impl FnOnce(&Place) -> io::Result<()>,
    ) -> io::Result<()> {
        let blob = Blob::new();
        let kept = old.filter(|old| !self.journal.is_agents(path, old)).map(|_| blob);
        self.journal.record(Row::File { path: path.clone(), old, kept, new, checksum }, |blobs| {
            let aside = blobs.place(blob)?;
            step(&aside).map(|()| drop(old.filter(|_| kept.is_none()).map(|_| aside.remove())))
        })
    }

    fn remove(&mut self, path: &Name, now: Option<Node>) -> io::Result<Option<Node>> {
        // It may have gone with its repository.
        let Some((place, now)) = if_present(HOST.place(path))?.filter(|place| place.node().is_ok()).zip(now) else {
            return Ok(None);
        };
        if !now.is_folder() {
            return self.journalled(path, Some(now), (None, None), |aside| take(&place, &now, aside)).map(|()| None);
        }
        let row = Row::File { path: path.clone(), old: Some(now), kept: None, new: None, checksum: None };
        match self.journal.record(row, |_| place.remove_empty_folder()) {
            // It holds files of the user's, and stays.
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(Some(Node::unknown())),
            removed => removed.map(|()| None),
        }
    }

    /// The place for something new. The folders above it are made if they are held, or if the user has removed them.
    fn make_place(&mut self, path: &Name) -> io::Result<Place> {
        let folder = path.parent().map(Name::of).filter(|folder| !self.changes.scope.roots.contains(folder));
        match (HOST.place(path), folder) {
            (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
                let like = self.changes.files.get(&folder).and_then(|change| change.new);
                let above = self.make_place(&folder)?;
                let like = like.map_or_else(|| above.folder_node(), Ok)?;
                self.make_folder(&folder, None, &like)?;
                HOST.place(path)
            }
            (place, _) => place,
        }
    }

    fn make_folder(&mut self, path: &Name, now: Option<Node>, new: &Node) -> io::Result<Option<Node>> {
        if now.is_some_and(|now| !now.is_folder()) {
            self.remove(path, now)?;
        }
        let (place, old) = (self.make_place(path)?, now.filter(Node::is_folder));
        self.journal.record(
            Row::File { path: path.clone(), old, kept: None, new: Some(*new), checksum: None },
            |_| match place.node() {
                Ok(made) if made.is_folder() && old.is_none() => Ok(()),
                Ok(made) if made.is_folder() => place.set_mode(new.mode | 0o700),
                _ => place.make_folder(Some(new.mode)),
            },
        )?;
        place.node().map(Some)
    }

    fn replace(&mut self, path: &Name, now: Option<Node>, source: &Place, new: &Node) -> io::Result<Option<Node>> {
        if now.is_some_and(|now| now.is_folder()) && self.remove(path, now)?.is_some() {
            return Err(swap::changed_meanwhile());
        }
        let (place, old) = (self.make_place(path)?, now.filter(|now| !now.is_folder()));
        let owner = old.map_or_else(|| place.folder_node(), Ok)?.owner;
        let version = (Some(*new), checksum(source, new));
        self.journalled(path, old, version, |aside| put(source, &place, old.as_ref(), aside, owner))?;
        Ok(Some(place.node_if(|node| node.looks_like(new))))
    }

    fn append(
        &mut self,
        path: &Name,
        change: &Change,
        (old, new): (Node, Node),
        offset: u64,
    ) -> io::Result<Option<Node>> {
        let (place, source, is_alone) = (HOST.place(path)?, self.changes.source(change)?, old.size == offset);
        let modified_ns = if is_alone { new.modified_ns } else { now_ns() };
        let after = Node { size: old.size + new.size - offset, modified_ns, ..old };
        let is_kept = !self.journal.is_agents(path, &old);
        let sum = || {
            let read = |place: &Place| place.content(old.kind, MAX_SUMMED_BYTES).ok();
            let start = (after.size <= MAX_SUMMED_BYTES).then(|| read(&place))??;
            Some(crate::workspace::hash([&start[..], read(&source)?.get(offset as usize..)?].concat()))
        };
        self.journalled(path, Some(old), (Some(after), sum()), |aside| {
            if is_kept {
                aside.make_copy(&place, &old)?;
            }
            // Others may go on appending, but the file must still be the same one.
            let has_grown = place.node().is_ok_and(|node| node.inode == old.inode && node.size > old.size);
            if !(place.is_unchanged(&old) || has_grown && place.is_open_for_writing()) {
                return Err(swap::changed_meanwhile());
            }
            swap::append(&place, &source, offset..new.size)?;
            // Only its owner may set a file's time.
            let _ = place.node().map(|node| (node.size == after.size).then(|| place.set_modified(after.modified_ns)));
            Ok(())
        })?;
        self.changes.staged.remove(change.staged);
        Ok(Some(place.node_if(|node| is_alone && node.looks_like(&new))))
    }
}
