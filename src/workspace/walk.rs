//! Listing a part of the workspace or of its copy.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Condvar, Mutex, PoisonError};

use super::git::layout;
use super::scope::Scope;
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::threads::locked;
use crate::host::tree::{self, Tree};

/// Whether a path lies past the depth and the length that brig handles.
pub fn is_too_deep(path: &Name) -> bool {
    let bytes = path.bytes();
    let max_length = nix::libc::PATH_MAX as usize * 3 / 4;
    bytes.len() > max_length || (bytes.len() > 400 && bytes.iter().filter(|&&byte| byte == b'/').count() > 200)
}

/// What brig writes in the user's folder for a moment, when its records are on another filesystem.
pub fn is_temporary(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".brig-") && name.as_encoded_bytes().ends_with(b".tmp")
}

#[derive(Default)]
pub struct Listing {
    /// Sorted by path. What git manages in its folders is left out.
    pub nodes: Vec<(Name, Node)>,
    pub git_folders: Vec<Name>,
    /// Folders that could not be read, of which nothing is known.
    pub closed: Vec<Name>,
    pub too_deep: Vec<Name>,
}

/// The innermost of `git_folders` that holds `path`, and the way from there.
pub fn git_folder_of<'a, 'b>(git_folders: &'a BTreeSet<Name>, path: &'b Path) -> Option<(&'a Name, &'b Path)> {
    let folder = path.ancestors().skip(1).find_map(|above| git_folders.get(above.as_os_str()))?;
    Some((folder, path.strip_prefix(folder).ok()?))
}

/// The repository whose managed files hold `path`, if any does.
pub fn managing<'a>(git_folders: &'a BTreeSet<Name>, path: &Path) -> Option<&'a Name> {
    let mut folders = path.ancestors().skip(1).filter_map(|above| git_folders.get(above.as_os_str()));
    folders
        .find(|folder| path.strip_prefix(folder).is_ok_and(|inner| layout::is_managed(layout::split_checkout(inner).1)))
}

type Watch<'a> = &'a (dyn Fn(&Name, BorrowedFd<'_>) + Sync);

pub struct Walk<'a> {
    pub tree: &'a Tree,
    pub scope: &'a Scope,
    /// Those that are known already. One stays a git folder while its HEAD is being replaced.
    pub git_folders: &'a BTreeSet<Name>,
    /// Called with each folder before it is read.
    pub watch: Option<Watch<'a>>,
}

/// A folder to read, and the git folder that it lies in.
type Task = (Name, Option<Name>);

#[derive(Default)]
struct Queue {
    tasks: Vec<Task>,
    at_work: usize,
}

impl Walk<'_> {
    /// Lists `top` and all that is in it.
    pub fn list(&self, top: &Name) -> io::Result<Listing> {
        let mut listing = Listing::default();
        let node = match self.tree.node(top) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Ok(Listing { closed: vec![top.clone()], ..listing });
            }
            node => node?,
        };
        let mut tasks = Vec::new();
        let git_folder = git_folder_of(self.git_folders, top).map(|(folder, _)| folder.clone());
        if let Some(node) = node {
            self.add(top.clone(), node, &git_folder, &mut listing, &mut tasks);
        }
        // Starting a thread takes longer than reading a few folders.
        for _ in 0..32 {
            let Some(task) = tasks.pop() else { break };
            self.read(task, &mut listing, &mut tasks)?;
        }
        let (wanted, queue, news) = (tasks.len(), Mutex::new(Queue { tasks, at_work: 0 }), Condvar::new());
        for part in crate::host::threads::share(wanted, || self.work(&queue, &news)) {
            let mut part = part?;
            listing.nodes.append(&mut part.nodes);
            listing.git_folders.append(&mut part.git_folders);
            listing.closed.append(&mut part.closed);
            listing.too_deep.append(&mut part.too_deep);
        }
        // The parts are sorted, and this sort only merges such runs.
        listing.nodes.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(listing)
    }

    fn work(&self, queue: &Mutex<Queue>, news: &Condvar) -> io::Result<Listing> {
        let (mut listing, mut outcome) = (Listing::default(), Ok(()));
        let mut shared = locked(queue);
        loop {
            shared = news
                .wait_while(shared, |it| it.tasks.is_empty() && it.at_work > 0)
                .unwrap_or_else(PoisonError::into_inner);
            let Some(task) = shared.tasks.pop() else { break };
            shared.at_work += 1;
            drop(shared);
            let mut found = Vec::new();
            outcome = outcome.and(self.read(task, &mut listing, &mut found));
            shared = locked(queue);
            shared.at_work -= 1;
            if shared.tasks.is_empty() {
                news.notify_all();
            }
            shared.tasks.append(&mut found);
        }
        drop(shared);
        listing.nodes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        outcome.map(|()| listing)
    }

    /// The agent may have shut a folder of the copy, and brig is no stronger than it. Folders cross open to their owner.
    fn open(&self, path: &Name) -> io::Result<OwnedFd> {
        if !self.tree.is_host() {
            let place = self.tree.place(path)?;
            let node = place.node()?;
            if node.is_folder() && node.mode & 0o500 != 0o500 {
                place.set_mode(node.mode | 0o500)?;
            }
        }
        self.tree.open_folder(path)
    }

    fn read(&self, (path, mut git_folder): Task, listing: &mut Listing, tasks: &mut Vec<Task>) -> io::Result<()> {
        let list = |folder: OwnedFd| {
            self.watch.iter().for_each(|watch| watch(&path, folder.as_fd()));
            tree::entries(folder)
        };
        let entries = match self.tree.open_folder(&path).and_then(list).or_else(|_| self.open(&path).and_then(list)) {
            Err(error) if tree::is_absent(&error) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return {
                    listing.closed.push(path);
                    Ok(())
                };
            }
            entries => entries?,
        };
        let kind = |wanted: &str| entries.iter().find(|(name, _)| name == wanted).map(|(_, node)| node.kind);
        if path.bytes().ends_with(b"/.git") || layout::has_repository_parts(kind) || self.git_folders.contains(&path) {
            listing.git_folders.push(path.clone());
            git_folder = Some(path.clone());
        }
        for (name, node) in entries.iter().filter(|(name, _)| !is_temporary(name) || !self.tree.is_host()) {
            // In the copy it is the agent's, and like a socket it never crosses.
            let kind = if is_temporary(name) { Kind::Special } else { node.kind };
            self.add(path.child(name), Node { kind, ..*node }, &git_folder, listing, tasks);
        }
        Ok(())
    }

    fn add(&self, path: Name, node: Node, git_folder: &Option<Name>, listing: &mut Listing, tasks: &mut Vec<Task>) {
        let inner = git_folder.as_ref().and_then(|folder| path.strip_prefix(folder).ok());
        if inner.is_some_and(|inner| layout::is_managed(layout::split_checkout(inner).1))
            || self.scope.shared.name(&path)
        {
            return;
        }
        if is_too_deep(&path) {
            return listing.too_deep.push(path);
        }
        if node.kind == Kind::Folder && !(self.tree.is_host() && self.scope.hidden.name(&path)) {
            tasks.push((path.clone(), git_folder.clone()));
        }
        listing.nodes.push((path, node));
    }
}
