//! A grant that is added while the jail runs.
//!
//! Init has left the host's tree behind, so a process of its own opens the path, and the launcher hands the
//! detached mount in. Landlock gives it the rights of the folder that it is mounted in.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::wait::waitpid;
use rustix::fs::CWD;

use super::identity::Identity;
use super::{mount, sources};
use crate::channel::{Channel, Event};
use crate::error::{During, Result, Step};
use crate::files::make_parent;
use crate::supervisor::Streams;
use crate::{Access, Grant, Policy, process};

/// Sends the launcher the policy's one grant, as a detached mount.
pub fn open(policy: &Policy, channel: &Channel) -> Result<()> {
    let identity = Identity::choose()?;
    let sources = if identity.is_lent() {
        identity.lend(policy, &Streams::default())?
    } else {
        // `open_tree` needs CAP_SYS_ADMIN over the mount namespace.
        if let Some(child) = process::fork_into(libc::CLONE_NEWUSER | libc::CLONE_NEWNS).during(Step::Namespaces)? {
            return waitpid(child, None).map(drop).during(Step::Supervisor);
        }
        sources::open(policy)?
    };
    let tree = sources.first().and_then(|source| source.tree.as_ref());
    channel.send(&Event::Ready, tree.map(AsFd::as_fd)).during(Step::Supervisor)
}

/// In init. The way to the mount point lies in the jail's own folders, so no link on it is followed.
pub fn attach(grant: &Grant, tree: &OwnedFd) -> io::Result<()> {
    mount::restrict(tree, if grant.access == Access::Write { mount::INERT } else { mount::READ_ONLY })?;
    let (parent, name) = make_parent(mount::locate(CWD, "/")?, &grant.path)?;
    mount::attach_at(tree, &parent, name)
}
