//! Finding where each side differs from the ledger.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use super::Copy;
use super::ledger::Header;
use crate::host::name::{Name, at_or_inside, paths_at_or_inside};
use crate::host::node::{Kind, Node, is_unchanged};
use crate::host::text::{clip, shown};
use crate::host::tree::{HOST, Tree};
use crate::workspace::git::layout;
use crate::workspace::walk::{self, Listing, Walk};
use crate::workspace::watch::{Dirty, Side, Watcher};

/// Before Linux 6.13, two writes this close may leave a file with the same ctime.
pub(super) const TICK: Duration = Duration::from_millis(11);

impl Copy {
    fn tree_of(&self, side: Side) -> &Tree {
        if side == Side::Host { &HOST } else { &self.tree }
    }

    /// Looks at what is `dirty`, and watches each folder that it meets.
    pub fn scan(&mut self, mut dirty: Dirty, watcher: Option<&Watcher>) -> io::Result<()> {
        for (side, folder) in std::mem::take(&mut dirty.touched) {
            if !self.has_same_access(side, &folder) {
                dirty.add(side, folder);
            }
        }
        for (side, paths) in [(Side::Copy, dirty.copy), (Side::Host, dirty.host)] {
            if dirty.is_everything {
                self.scan_all(side, watcher)?;
            } else {
                let (tops, repositories) = self.tops_of(side, paths);
                tops.iter().try_for_each(|top| self.scan_top(side, top, watcher))?;
                repositories.into_iter().for_each(|folder| self.note_repository(side, folder, watcher));
            }
        }
        if dirty.is_everything && std::mem::take(&mut self.is_behind) {
            self.leave_out_large_folders();
        }
        self.wait_for_tick();
        Ok(())
    }

    /// Every landing and refresh sets a folder's time, and that must not cost a walk of all that is in it.
    fn has_same_access(&self, side: Side, folder: &Name) -> bool {
        let entry = self.ledger.get(folder);
        let (changes, agreed) =
            if side == Side::Host { (&self.host_changes, entry.host) } else { (&self.copy_changes, entry.copy) };
        let access = |node: Node| (node.kind, node.mode, node.owner);
        changes.get(folder).copied().unwrap_or(agreed).map(access) == self.tree_of(side).find(folder).map(access)
    }

    pub fn scan_all(&mut self, side: Side, watcher: Option<&Watcher>) -> io::Result<()> {
        let roots = Vec::from_iter(self.scope().outer_roots().cloned());
        roots.iter().try_for_each(|root| self.scan_top(side, root, watcher))
    }

    /// Looks at the host's paths that are `dirty`, or at all of them if it was not watched.
    pub fn scan_host(&mut self, dirty: Option<Dirty>) -> io::Result<()> {
        match dirty.filter(|dirty| !dirty.is_everything) {
            Some(dirty) => self.scan(Dirty { copy: BTreeSet::new(), ..dirty }, None),
            None => self.scan_all(Side::Host, None),
        }
    }

    /// A file is read only once its next change is sure to show in its ctime.
    pub(super) fn wait_for_tick(&self) {
        let moving = self.host_changes.values().chain(self.copy_changes.values().filter(|_| self.is_live));
        let youngest = moving.flatten().filter(|node| !node.is_folder()).map(|node| node.age()).min();
        std::thread::sleep(TICK.saturating_sub(youngest.unwrap_or(TICK)));
    }

    /// The fewest paths below which all of `paths` lie, and the git folders that manage the others.
    fn tops_of(&self, side: Side, paths: BTreeSet<Name>) -> (BTreeSet<Name>, BTreeSet<Name>) {
        let (scope, git_folders) = (self.scope(), &self.ledger.header.git_folders);
        let (mut tops, mut repositories) = (BTreeSet::<Name>::new(), BTreeSet::new());
        let is_seen = |path: &Name| scope.covers(path) && !walk::is_temporary(path.file_name().unwrap_or_default());
        for path in paths.into_iter().filter(is_seen) {
            if side == Side::Host && path.parent().is_some_and(|folder| scope.hidden.cover(folder)) {
                continue;
            }
            repositories.extend(walk::git_folder_of(git_folders, &path).map(|(folder, _)| folder.clone()));
            match walk::managing(git_folders, &path) {
                Some(folder) => drop(repositories.insert(folder.clone())),
                // Its folder may have become a repository.
                None if ["HEAD", "objects", "refs"].iter().any(|name| path.ends_with(name)) => {
                    tops.extend(path.parent().map(Name::of).filter(|folder| scope.covers(folder)))
                }
                None => drop(tops.insert(path)),
            }
        }
        let is_outermost = |path: &&Name| !path.ancestors().skip(1).any(|above| tops.contains(above.as_os_str()));
        (tops.iter().filter(is_outermost).cloned().collect(), repositories)
    }

    fn note_repository(&mut self, side: Side, folder: Name, watcher: Option<&Watcher>) {
        if let Some(watcher) = watcher {
            let tree = self.tree_of(side);
            let tables = layout::checkouts(tree, &folder).into_iter().map(|own| folder.child(own).child("reftable"));
            let mut folders = Vec::from_iter(tables.chain([folder.child("refs")]));
            while let Some(path) = folders.pop().filter(|path| !walk::is_too_deep(path)) {
                let Ok(open) = tree.open_folder(&path) else { continue };
                watcher.add(side, &path, open.as_fd());
                let entries = crate::host::tree::entries(open).unwrap_or_default().into_iter();
                folders.extend(entries.filter(|(_, node)| node.is_folder()).map(|(name, _)| path.child(name)));
            }
        }
        self.ledger.header.git_folders.insert(folder.clone());
        self.dirty_repositories.insert(folder);
    }

    fn scan_top(&mut self, side: Side, top: &Name, watcher: Option<&Watcher>) -> io::Result<()> {
        let (tree, Header { scope, git_folders: known, .. }) = (self.tree_of(side), &self.ledger.header);
        let walk = Walk { tree, scope, git_folders: known, watcher: watcher.map(|watcher| (watcher, side)) };
        let Listing { mut nodes, git_folders, closed, too_deep, .. } = walk.list(top)?;
        for folder in BTreeSet::from_iter(known.iter().filter(|it| it.starts_with(top)).cloned().chain(git_folders)) {
            self.note_repository(side, folder, watcher);
        }
        if let Some(path) = too_deep.first() {
            let whose = if side == Side::Host { "the jail does not have" } else { "nothing lands of" };
            self.notes.insert(format!("{whose} what lies too deep in {}", clip(&shown(path), 150)));
        }
        if side == Side::Copy {
            let shut = nodes.iter().filter(|(_, node)| node.is_folder() && node.mode & 0o700 != 0o700);
            self.shut.extend(shut.map(|(path, _)| path.clone()));
            let special = nodes.extract_if(.., |(_, node)| node.kind == Kind::Special);
            self.strays.extend(special.map(|(path, _)| path).chain(too_deep));
        }
        let mut differences = self.differences(side, top, nodes);
        // What the walk did not look at has not gone.
        let is_closed = |path: &Name| closed.iter().any(|folder| path.starts_with(folder));
        differences.retain(|(path, now)| {
            now.is_some() || (walk::managing(self.git_folders(), path).is_none() && !is_closed(path))
        });
        let changes = if side == Side::Host { &mut self.host_changes } else { &mut self.copy_changes };
        paths_at_or_inside(changes, top).iter().for_each(|path| _ = changes.remove(path));
        changes.extend(differences);
        Ok(())
    }

    /// Where `nodes`, a sorted listing of `top`, differs from the ledger.
    fn differences(&self, side: Side, top: &Name, nodes: Vec<(Name, Node)>) -> Vec<(Name, Option<Node>)> {
        let mut known = at_or_inside(self.ledger.entries(), top)
            .map(|(path, entry)| (path, if side == Side::Host { entry.host } else { entry.copy }))
            .peekable();
        let mut differences = Vec::new();
        for (path, node) in nodes {
            while let Some((gone, was)) = known.next_if(|(other, _)| **other < path) {
                differences.extend(was.map(|_| (gone.clone(), None)));
            }
            let was = known.next_if(|(other, _)| **other == path);
            let is_left_out = || {
                side == Side::Host
                    && was.is_none()
                    && path.ancestors().skip(1).any(|above| self.left_out.contains(above.as_os_str()))
            };
            if !is_unchanged(was.and_then(|(_, was)| was).as_ref(), Some(&node)) && !is_left_out() {
                differences.push((path, Some(node)));
            }
        }
        differences.extend(known.filter(|(_, was)| was.is_some()).map(|(gone, _)| (gone.clone(), None)));
        differences
    }
}
