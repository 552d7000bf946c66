//! Listing a part of the workspace or of its copy.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::git::layout;
use super::scope::Scope;
use super::watch::{Side, Watcher};
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::threads;
use crate::host::tree::{self, Tree};

const FOLDERS_WORTH_A_THREAD: usize = 16;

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
    /// Folders that are yet to be read.
    unread: Vec<Task>,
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

pub struct Walk<'a> {
    pub tree: &'a Tree,
    pub scope: &'a Scope,
    /// Those that are known already. One stays a git folder while its HEAD is being replaced.
    pub git_folders: &'a BTreeSet<Name>,
    /// Watches each folder before it is read.
    pub watcher: Option<(&'a Watcher, Side)>,
}

/// A folder to read, and the git folder that it lies in.
type Task = (Name, Option<Name>);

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
        let git_folder = git_folder_of(self.git_folders, top).map(|(folder, _)| folder.clone());
        node.into_iter().for_each(|node| self.add(top.clone(), node, &git_folder, &mut listing));
        while !listing.unread.is_empty() {
            let level = std::mem::take(&mut listing.unread);
            for part in threads::map(&level, FOLDERS_WORTH_A_THREAD, |task| self.read(task)) {
                let part = part?;
                listing.nodes.extend(part.nodes);
                listing.git_folders.extend(part.git_folders);
                listing.closed.extend(part.closed);
                listing.too_deep.extend(part.too_deep);
                listing.unread.extend(part.unread);
            }
        }
        // Each folder's part is sorted, and this sort only merges such runs.
        listing.nodes.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(listing)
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

    fn read(&self, task: &Task) -> io::Result<Listing> {
        let ((path, mut git_folder), mut listing) = (task.clone(), Listing::default());
        let list = |folder: OwnedFd| {
            self.watcher.iter().for_each(|(watcher, side)| watcher.add(*side, &path, folder.as_fd()));
            tree::entries(folder)
        };
        let mut entries = match self.tree.open_folder(&path).and_then(list).or_else(|_| self.open(&path).and_then(list))
        {
            Err(error) if tree::is_absent(&error) => return Ok(listing),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Ok(Listing { closed: vec![path], ..listing });
            }
            entries => entries?,
        };
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let kind = |wanted: &str| entries.iter().find(|(name, _)| name == wanted).map(|(_, node)| node.kind);
        if path.bytes().ends_with(b"/.git") || layout::has_repository_parts(kind) || self.git_folders.contains(&path) {
            listing.git_folders.push(path.clone());
            git_folder = Some(path.clone());
        }
        for (name, node) in entries.iter().filter(|(name, _)| !is_temporary(name) || !self.tree.is_host()) {
            // In the copy it is the agent's, and like a socket it never crosses.
            let kind = if is_temporary(name) { Kind::Special } else { node.kind };
            self.add(path.child(name), Node { kind, ..*node }, &git_folder, &mut listing);
        }
        Ok(listing)
    }

    fn add(&self, path: Name, node: Node, git_folder: &Option<Name>, listing: &mut Listing) {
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
            listing.unread.push((path.clone(), git_folder.clone()));
        }
        listing.nodes.push((path, node));
    }
}
