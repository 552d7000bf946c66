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
use crate::{Denies, Guard, Policy};

/// An empty folder that nobody may enter: the mask for folders, and the cover of the second views.
pub const CLOSED: &str = "/run/brig/.closed";
/// A device on a `nodev` mount cannot be opened, so no one mistakes this mask for an empty file.
const MASK: &str = "/dev/null";

pub struct Guards<'a> {
    policy: &'a Policy,
    /// The second view of each writable grant that has pins.
    views: BTreeMap<&'a Path, OwnedFd>,
    closed: OwnedFd,
    mount_table: Option<OwnedFd>,
}

impl<'a> Guards<'a> {
    pub fn mount(policy: &'a Policy) -> Result<Guards<'a>> {
        checkpoint(Step::Guard)?;
        let closed = mount::locate(CWD, CLOSED).during(Step::Guard)?;
        let mut guards = Guards { policy, views: BTreeMap::new(), closed, mount_table: None };
        // A grant inside a writable one must stay where it is, or another folder could take its path.
        let grants = policy.grants.iter().filter(|grant| grant.host_path().is_some() && !grant.access.is_overlay());
        // Parents first, and of two guards on one path the stricter.
        let mut ordered: Vec<&Guard> = policy.guards.iter().collect();
        ordered.sort_by_key(|guard| (&guard.path, std::cmp::Reverse(guard.denies)));
        ordered.dedup_by_key(|guard| &guard.path);
        for path in grants.map(|grant| &grant.path).chain(ordered.iter().map(|guard| &guard.path)) {
            guards.pin_parents(path).at(Step::Guard, path)?;
        }
        for guard in &ordered {
            guards.cover(guard, true).at(Step::Guard, &guard.path)?;
        }
        if !ordered.is_empty() {
            guards.mount_table = Some(std::fs::File::open("/proc/self/mountinfo").during(Step::Guard)?.into());
        }
        Ok(guards)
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
        let facts = mount::inspect(&place)?;
        if facts.is_mount && !at_start {
            return Ok(false);
        }
        if at_start {
            refuse_other_links(self.policy, guard, &facts)?;
        }
        let tree = match (guard.denies, facts.kind) {
            (Denies::Writing, _) | (_, FileType::Symlink) => mount::clone(&place),
            (Denies::Reading, FileType::Directory) => mount::clone_alone(&self.closed),
            (Denies::Reading, _) => mount::clone_path(MASK),
        }?;
        mount_read_only(tree, &place)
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
                Entry::Vacant(slot) => slot.insert(second_view(&grant.path, &self.closed)?),
            };
            let mut folder = PathBuf::new();
            for name in below {
                folder.push(name);
                let Some(place) = find(&*view, &folder)? else { break };
                if !mount::inspect(&place)?.is_mount {
                    mount_read_only(mount::clone(&place)?, &place)?;
                }
            }
        }
        Ok(())
    }
}

pub fn refuse_other_links(policy: &Policy, guard: &Guard, facts: &mount::Facts) -> io::Result<()> {
    let is_writable = policy.grant_for(&guard.path).is_some_and(|grant| grant.access.is_writable());
    if facts.kind == FileType::RegularFile && facts.links > 1 && (is_writable || guard.denies == Denies::Reading) {
        return Err(io::Error::other(format!(
            "it has {} hard links, and the others would get round the rule; replace it with a copy of itself",
            facts.links
        )));
    }
    Ok(())
}

/// Mounts `folder` again on the closed folder, and the closed folder over that.
fn second_view(folder: &Path, closed: &OwnedFd) -> io::Result<OwnedFd> {
    let view = mount::bind(mount::locate(CWD, folder)?, mount::locate(CWD, CLOSED)?, mount::READ_ONLY)?;
    mount::attach(mount::clone_alone(closed)?, &view)?;
    Ok(view)
}

/// A path that is absent, or that lies behind a mask or a folder that even init cannot enter, has nothing to guard.
fn find(base: impl AsFd, path: &Path) -> io::Result<Option<OwnedFd>> {
    match mount::locate(base, path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::EACCES)) => Ok(None),
        found => found.map(Some),
    }
}

/// Returns false if the host has removed `place` since we found it.
fn mount_read_only(tree: OwnedFd, place: &OwnedFd) -> io::Result<bool> {
    mount::restrict(&tree, mount::READ_ONLY)?;
    match mount::attach(tree, place) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        mounted => mounted.map(|()| true),
    }
}

/// Masks `path` if it is a socket.
pub fn mask_socket(path: &Path) -> io::Result<()> {
    if let Some(place) = find(CWD, path)?
        && mount::inspect(&place)?.kind == FileType::Socket
    {
        mount_read_only(mount::clone_path(MASK)?, &place)?;
    }
    Ok(())
}
