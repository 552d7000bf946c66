//! What the jail takes from the host, as detached mounts.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;

use super::mount;
use crate::error::{During, Result, Step};
use crate::{Access, Grant, Policy};

pub struct Source<'a> {
    pub grant: &'a Grant,
    /// The host's path, if the grant has one.
    pub tree: Option<OwnedFd>,
    /// The folder that keeps the changes to an [`Access::Cached`] or [`Access::Layered`] grant.
    pub changes: Option<OwnedFd>,
}

/// Runs while this process still has the launcher's own way through the host's folders.
pub fn open(policy: &Policy) -> Result<Vec<Source<'_>>> {
    let open = |grant| Ok(Source { grant, tree: open_tree(grant)?, changes: open_changes(grant)? });
    policy.grants.iter().map(open).collect()
}

fn open_tree(grant: &Grant) -> Result<Option<OwnedFd>> {
    let Some(path) = grant.host_path() else { return Ok(None) };
    match mount::clone_path(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && grant.access.is_overlay() => Ok(None),
        tree => tree.map(Some).at(Step::Mount, path),
    }
}

fn open_changes(grant: &Grant) -> Result<Option<OwnedFd>> {
    let (Access::Cached { changes } | Access::Layered { changes }) = &grant.access else { return Ok(None) };
    mount::clone_path(changes).map(Some).at(Step::Mount, changes)
}
