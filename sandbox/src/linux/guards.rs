//! Guards: a read-only or masking mount on each guarded path, kept there for the jail's whole life.
//!
//! A mount point cannot be renamed or removed, but its parent folders can, so they are pinned too.
//! The kernel asks only whether a folder is a mount point *somewhere* in the namespace. So the pins
//! go on a second view of the grant, which is covered over: in the view that the command uses, the
//! folders stay on one mount, and files can still be renamed between them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};

use super::mount;
use crate::error::{During, Result, Step};
use crate::switches::checkpoint;
use crate::{Access, Denies, Guard, Policy};

/// An empty folder that nobody may enter: the mask for folders, and the cover of the second views.
pub const CLOSED: &str = "/run/brig/.closed";

pub struct Guards<'a> {
    policy: &'a Policy,
    /// The second view of each writable grant that has pins.
    views: BTreeMap<&'a Path, OwnedFd>,
    closed: Option<OwnedFd>,
    mount_table: Option<OwnedFd>,
}

impl<'a> Guards<'a> {
    pub fn new(policy: &'a Policy) -> Guards<'a> {
        Guards { policy, views: BTreeMap::new(), closed: None, mount_table: None }
    }

    pub fn mount(&mut self) -> Result<()> {
        checkpoint(Step::Guard)?;
        let policy = self.policy;
        self.closed = Some(mount::locate(CWD, Path::new(CLOSED)).during(Step::Guard)?);
        // A grant inside a writable one must stay where it is, or another folder could take its path.
        for grant in
            policy.grants.iter().filter(|grant| grant.host_path().is_some() && grant.access != Access::Borrowed)
        {
            self.pin_parents(&grant.path).at(Step::Guard, &grant.path)?;
        }
        if policy.guards.is_empty() {
            return Ok(());
        }
        // Parents first, and of two guards on one path the stricter.
        let mut ordered: Vec<&Guard> = policy.guards.iter().collect();
        ordered.sort_by_key(|guard| (&guard.path, std::cmp::Reverse(guard.denies)));
        ordered.dedup_by_key(|guard| &guard.path);
        for guard in &ordered {
            self.pin_parents(&guard.path).at(Step::Guard, &guard.path)?;
        }
        for guard in &ordered {
            self.cover(guard, true).at(Step::Guard, &guard.path)?;
        }
        self.mount_table = Some(std::fs::File::open("/proc/self/mountinfo").during(Step::Guard)?.into());
        Ok(())
    }

    /// Polls as `POLLPRI` when a mount comes or goes.
    pub fn mount_table(&self) -> Option<&OwnedFd> {
        self.mount_table.as_ref()
    }

    /// When the host replaces a guarded file, the mount goes with the old one. This guards the new
    /// one, and returns the paths that needed it.
    pub fn mend(&mut self) -> Result<Vec<PathBuf>> {
        let mut mended = Vec::new();
        let policy = self.policy;
        for denies in [Denies::Reading, Denies::Writing] {
            for guard in policy.guards.iter().filter(|guard| guard.denies == denies) {
                if self.cover(guard, false).at(Step::Guard, &guard.path)? {
                    self.pin_parents(&guard.path).at(Step::Guard, &guard.path)?;
                    mended.push(guard.path.clone());
                }
            }
        }
        Ok(mended)
    }

    /// Mounts the guard, unless its path is gone, or has a mount already and this is not `at_start`.
    fn cover(&self, guard: &Guard, at_start: bool) -> io::Result<bool> {
        let Some(place) = find(CWD, &guard.path)? else { return Ok(false) };
        let facts = mount::inspect(place.as_fd())?;
        if facts.is_mount && !at_start {
            return Ok(false);
        }
        let is_writable = self.policy.grant_for(&guard.path).is_some_and(|grant| grant.access.is_writable());
        if at_start
            && facts.kind == FileType::RegularFile
            && facts.links > 1
            && (is_writable || guard.denies == Denies::Reading)
        {
            return Err(io::Error::other(format!(
                "it has {} hard links, and the others would get round the rule; replace it with a copy of itself",
                facts.links
            )));
        }
        let tree = match (guard.denies, facts.kind, &self.closed) {
            (Denies::Writing, ..) | (_, FileType::Symlink, _) => mount::clone(place.as_fd()),
            (Denies::Reading, FileType::Directory, Some(closed)) => mount::clone_alone(closed.as_fd()),
            // A device on a `nodev` mount cannot be opened, so no one mistakes the mask for an empty file.
            (Denies::Reading, ..) => mount::clone_path(Path::new("/dev/null")),
        }?;
        mount::restrict(tree.as_fd(), mount::READ_ONLY)?;
        unless_gone(mount::attach(tree.as_fd(), place.as_fd()))
    }

    fn pin_parents(&mut self, path: &Path) -> io::Result<()> {
        // A folder can be renamed through any writable grant above it, not only the nearest.
        for grant in self.policy.grants.iter().filter(|grant| grant.access.is_writable() && grant.host_path().is_some())
        {
            let Some(below) = path.parent().and_then(|parent| parent.strip_prefix(&grant.path).ok()) else { continue };
            if below.as_os_str().is_empty() {
                continue;
            }
            let view = match self.views.entry(&grant.path) {
                Entry::Occupied(view) => view.into_mut(),
                Entry::Vacant(slot) => slot.insert(second_view(&grant.path, self.closed.as_ref())?),
            };
            let mut folder = PathBuf::new();
            for name in below {
                folder.push(name);
                let Some(place) = find(view.as_fd(), &folder)? else { break };
                if !mount::inspect(place.as_fd())?.is_mount {
                    unless_gone(mount::bind(place.as_fd(), place.as_fd(), mount::READ_ONLY).map(drop))?;
                }
            }
        }
        Ok(())
    }
}

/// Mounts `folder` again on the closed folder, and the closed folder over that.
fn second_view(folder: &Path, closed: Option<&OwnedFd>) -> io::Result<OwnedFd> {
    let closed = closed.ok_or(io::ErrorKind::NotFound)?.as_fd();
    let view = mount::bind(
        mount::locate(CWD, folder)?.as_fd(),
        mount::locate(CWD, Path::new(CLOSED))?.as_fd(),
        mount::READ_ONLY,
    )?;
    mount::attach(mount::clone_alone(closed)?.as_fd(), view.as_fd())?;
    Ok(view)
}

/// A path that is absent, or that lies behind a mask or a folder that even init cannot enter, has nothing to guard.
fn find(base: std::os::fd::BorrowedFd<'_>, path: &Path) -> io::Result<Option<OwnedFd>> {
    match mount::locate(base, path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::EACCES)) => Ok(None),
        found => found.map(Some),
    }
}

/// The host may remove a path between our finding it and mounting on it.
fn unless_gone(mounted: io::Result<()>) -> io::Result<bool> {
    match mounted {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        mounted => mounted.map(|()| true),
    }
}

/// Masks `path` if it is a socket.
pub fn mask_socket(path: &Path) -> Result<()> {
    let mask = || -> io::Result<()> {
        let Some(place) = find(CWD, path)? else { return Ok(()) };
        if mount::inspect(place.as_fd())?.kind == FileType::Socket {
            let null = mount::locate(CWD, Path::new("/dev/null"))?;
            unless_gone(mount::bind(null.as_fd(), place.as_fd(), mount::READ_ONLY).map(drop))?;
        }
        Ok(())
    };
    mask().at(Step::Guard, path)
}
