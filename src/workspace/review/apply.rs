//! Landing changes in the user's folder, or dropping them.
//!
//! Each file arrives by a rename, and the record lets go of a change only once it is on disk. So
//! after a crash every file is whole, and the same command finishes the job.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rustix::io::Errno;

use super::change::{Change, Changes, Standing, store_of};
use crate::text::shown;
use crate::workspace::nolink::{self, Kind, Node, Place};

/// In the record while a temporary file may be in the user's folder.
const UNDER_WAY: &str = "applying";

pub struct Selection {
    /// Absolute paths. Without any, all changes are meant.
    pub paths: Vec<PathBuf>,
    /// Take the files that run by themselves too, without their being named one by one.
    pub protected: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub applied: Vec<Change>,
    /// Left because the user has changed them.
    pub conflicts: Vec<PathBuf>,
    /// Git's history was left as a whole, because the user's has moved too.
    pub git_conflict: bool,
    /// Some of git's objects did not land, so no ref did.
    pub lacks_objects: bool,
    /// Left because they run by themselves.
    pub withheld: Vec<PathBuf>,
    pub failures: Vec<(PathBuf, io::Error)>,
}

/// Removals go from the inside out, then additions from the outside in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Remove(Reverse<usize>),
    Add(usize),
}

/// A change to make, with what lay at its path when it was judged.
struct Ready {
    /// Git's refs and index wait for the objects that they name.
    waits: bool,
    step: Step,
    index: usize,
    seen: Option<Node>,
}

impl Changes {
    pub fn apply(&mut self, selection: &Selection) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let (ready, mut done) = self.plan(selection, &mut outcome)?;
        self.clear_temporaries();
        std::fs::write(self.record.join(UNDER_WAY), "")?;

        let (mut written, mut in_use) = (Vec::new(), HashSet::new());
        for Ready { waits, index, seen, .. } in ready {
            let change = &self.list[index];
            if waits && outcome.lacks_objects {
                continue;
            }
            let landed = nolink::despite_mode(&change.path, || self.land(change, seen));
            outcome.lacks_objects |= landed.is_err() && change.new.is_some() && self.is_object(&change.path);
            match landed {
                Ok(()) => written.push(index),
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => drop(in_use.insert(change.path.clone())),
                Err(error) if nolink::is_absent(&error) || error.kind() == ErrorKind::AlreadyExists => {
                    outcome.conflicts.push(change.path.clone());
                }
                Err(error) => outcome.failures.push((change.path.clone(), error)),
            }
        }
        match self.flush(&written) {
            // The filesystem has no such thing.
            Ok(()) | Err(Errno::INVAL | Errno::NOTSUP) => {}
            Err(error) => bail!("the changes may not have reached the disk ({error}); make room and apply again"),
        }
        for change in written.iter().rev().map(|&index| &self.list[index]) {
            if let Some(folder) = change.new.filter(Node::is_folder)
                && let Err(error) = Place::of(&change.path).and_then(|place| place.set_mode(folder.mode))
            {
                outcome.failures.push((change.path.clone(), error));
            }
        }
        done.extend(written);
        let list = std::mem::take(&mut self.list).into_iter().enumerate();
        for (index, change) in list {
            if done.contains(&index) { outcome.applied.push(change) } else { self.list.push(change) }
        }
        self.spare_folders(in_use);
        std::fs::remove_file(self.record.join(UNDER_WAY))?;
        self.save()?;
        Ok(outcome)
    }

    pub fn discard(mut self) -> Result<()> {
        self.clear_temporaries();
        self.list.clear();
        self.save()
    }

    /// Gives up removing those of these folders that hold only the user's own files.
    fn spare_folders(&mut self, mut in_use: HashSet<PathBuf>) {
        let is_removal =
            |change: &Change, in_use: &HashSet<PathBuf>| change.new.is_none() && in_use.contains(&change.path);
        let others = self.list.iter().filter(|change| !in_use.is_empty() && !is_removal(change, &in_use));
        for folder in Vec::from_iter(others.flat_map(|change| change.path.ancestors())) {
            in_use.remove(folder);
        }
        self.list.retain(|change| !is_removal(change, &in_use));
    }

    /// The changes to make, in order, and those already made.
    fn plan(&self, selection: &Selection, outcome: &mut Outcome) -> Result<(Vec<Ready>, HashSet<usize>)> {
        if let Some(layer) = self.layers.iter().find(|layer| nolink::kind(&layer.root) != Some(Kind::Folder)) {
            bail!(
                "{} is gone; move it back, or copy the agent's files from {}",
                shown(&layer.root),
                shown(&layer.top())
            );
        }
        if let Some(path) = selection.paths.iter().find(|path| !self.list.iter().any(|it| it.path.starts_with(path))) {
            bail!("the session changed nothing at {}; `brig diff --stat` lists what it did change", shown(path));
        }
        // A named file needs the folders above it, and the removal of a file that is in their way.
        let is_selected = |change: &Change| {
            let is_needed =
                |path: &PathBuf| path.starts_with(&change.path) && (change.new.is_none() || change.old.is_none());
            selection.paths.is_empty()
                || selection.paths.iter().any(|path| change.path.starts_with(path) || is_needed(path))
        };
        // A named ref or index needs the objects that it leads to.
        let states = self.list.iter().filter(|change| is_selected(change));
        let moving: HashSet<&Path> = states.filter_map(|change| self.repository_state(change)).collect();
        let is_chosen = |change: &Change| {
            let may_be_needed = |(repository, _)| moving.contains(repository) && self.is_object(&change.path);
            is_selected(change) || (!change.runs && self.in_git(&change.path).is_some_and(may_be_needed))
        };
        let early = self.list.iter().filter(|change| change.new.is_some() && self.repository_state(change).is_none());
        let object_folders: HashSet<&Path> = early
            .filter(|change| self.in_git(&change.path).is_some())
            .flat_map(|change| change.path.ancestors())
            .collect();
        let (mut ready, mut done, mut diverged) = (Vec::new(), HashSet::new(), self.diverged()?);
        for (index, change) in self.list.iter().enumerate().filter(|(_, change)| is_chosen(change)) {
            let seen = nolink::node(&change.path).ok().flatten();
            let repository = self.repository_state(change);
            let is_put_back = self.were_swept() && change.old.is_none();
            match (self.standing(change), repository) {
                (Standing::Done, _) => drop(done.insert(index)),
                (Standing::Conflict, Some(repository)) => drop(diverged.insert(repository)),
                (Standing::Conflict, None) => outcome.conflicts.push(change.path.clone()),
                _ if change.runs && !(selection.protected || is_put_back || selection.paths.contains(&change.path)) => {
                    outcome.withheld.extend((!change.is_folder()).then(|| change.path.clone()));
                }
                _ => {
                    let step = if change.new.is_some() { Step::Add(index) } else { Step::Remove(Reverse(index)) };
                    let waits = repository.is_some() && !object_folders.contains(change.path.as_path());
                    ready.push(Ready { waits, step, index, seen });
                }
            }
        }
        let is_diverged = |change| self.repository_state(change).is_some_and(|folder| diverged.contains(folder));
        outcome.git_conflict = self.list.iter().any(|change| is_chosen(change) && is_diverged(change));
        ready.retain(|ready| !is_diverged(&self.list[ready.index]));
        ready.sort_by_key(|ready| (ready.waits, ready.step));
        Ok((ready, done))
    }

    /// The repository whose refs, index or logs this changes. Those land together or not at all.
    fn repository_state<'a>(&self, change: &'a Change) -> Option<&'a Path> {
        let is_state = self.is_bookkeeping(change) && !self.is_object(&change.path);
        self.in_git(&change.path).map(|(folder, _)| folder).filter(|_| is_state)
    }

    /// The repositories in which the user has packed the refs. A ref that the
    /// agent wrote could then override a newer one without any file being in conflict.
    fn diverged(&self) -> Result<HashSet<&Path>> {
        let repositories: HashSet<&Path> =
            self.list.iter().filter_map(|change| self.repository_state(change)).collect();
        let mut diverged = HashSet::new();
        for repository in repositories {
            let Some(origin) = self.layer(repository).origin()? else { continue };
            let packed = repository.join("packed-refs");
            let has_moved = nolink::node(&packed).ok().flatten().is_some_and(|node| origin.precedes(&node));
            if has_moved && self.list.iter().all(|change| change.path != packed) {
                diverged.insert(repository);
            }
        }
        Ok(diverged)
    }

    fn temporary(&self, folder: &Path) -> PathBuf {
        folder.join(format!(".brig-{}.tmp", self.record.file_name().unwrap_or_default().display()))
    }

    fn clear_temporaries(&self) {
        if self.record.join(UNDER_WAY).exists() {
            for folder in self.files().filter_map(|change| change.path.parent()).collect::<BTreeSet<_>>() {
                let _ = Place::of(&self.temporary(folder)).and_then(|place| place.remove(Kind::File));
            }
        }
    }

    /// The place for something new. The folders above it are made again if they have gone since the session
    /// ended, as those that git empties do. A repository that has gone stays gone.
    fn place_for_new<'a>(&self, path: &'a Path) -> io::Result<Place<'a>> {
        let may_make = |folder: &&Path| match self.in_git(folder) {
            Some((_, inner)) => inner.parent().and_then(store_of).is_some(),
            None => *folder != self.layer(path).root,
        };
        match (Place::of(path), path.parent().filter(may_make)) {
            (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
                self.place_for_new(folder)?.make_folder(&Place::of(&self.source(folder))?.node()?)?;
                Place::of(path)
            }
            (place, _) => place,
        }
    }

    fn land(&self, change: &Change, seen: Option<Node>) -> io::Result<()> {
        let place = if change.old.is_none() { self.place_for_new(&change.path)? } else { Place::of(&change.path)? };
        // Not by ctime, which moves when another hard link to the file is replaced.
        let look = |node: Node| (node.inode, node.size, node.modified_ns);
        let seen = seen.filter(|seen| seen.is_folder() == change.is_folder());
        let is_as_seen = || match place.node().ok() {
            Some(now) if now.is_folder() && change.is_folder() => Ok(()),
            now if now.map(look) == seen.map(look) => Ok(()),
            _ => Err(io::Error::from(ErrorKind::AlreadyExists)),
        };
        match &change.new {
            None => is_as_seen().and_then(|()| place.remove(change.kind())),
            Some(new) if new.is_folder() => match place.node() {
                Ok(_) => is_as_seen(),
                Err(_) => place.make_folder(new),
            },
            Some(new) => {
                let temporary = self.temporary(change.path.parent().unwrap_or(&change.path));
                let temporary = Place::of(&temporary)?;
                // Stamped now, so that a build made meanwhile is seen to be out of date.
                let like = Node { modified_ns: jiff::Timestamp::now().as_nanosecond() as i64, ..*new };
                let landed = (temporary.make_copy(&self.source(&change.path), &like))
                    .and_then(|()| is_as_seen())
                    .and_then(|()| temporary.move_to(&place));
                landed.inspect_err(|_| drop(temporary.remove(Kind::File)))
            }
        }
    }

    /// The record's copies are about to go, so these must outlast a power cut.
    fn flush(&self, written: &[usize]) -> rustix::io::Result<()> {
        let paths = written.iter().map(|&index| self.list[index].path.as_path());
        #[cfg(target_os = "linux")]
        if written.len() > 200 {
            let mut roots = self.layers.iter().filter_map(|layer| nolink::open_folder(&layer.root).ok());
            return roots.try_for_each(rustix::fs::syncfs);
        }
        let folders: BTreeSet<&Path> = paths.clone().filter_map(Path::parent).collect();
        let files = paths.filter_map(|path| nolink::open_file(path).ok().map(Into::into));
        let folders = folders.into_iter().filter_map(|folder| nolink::open_folder(folder).ok());
        files.chain(folders).try_for_each(rustix::fs::fsync::<std::os::fd::OwnedFd>)
    }
}
