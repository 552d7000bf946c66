//! Acting for the user who ran sudo.
//!
//! The process becomes that user for good. Of root's powers it keeps CAP_SYS_ADMIN, switched off, for
//! the supervisor to create a jail's namespaces with, which some hosts allow to no one without it. No
//! other program inherits the capability, and while it is held the user cannot trace us.

use std::ffi::{CString, OsString};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use caps::{CapSet, Capability, CapsHashSet};
use nix::sys::prctl;
use nix::unistd::{self, Gid, Uid};

const KEPT: Capability = Capability::CAP_SYS_ADMIN;
static IS_KEPT: AtomicBool = AtomicBool::new(false);

/// Turns root into the user `name`, and sets these variables. It must come before any thread starts.
pub fn become_user(name: &str, uid: Uid, gid: Gid, variables: &[(&str, OsString)]) -> io::Result<()> {
    // Capabilities belong to a thread, so another would keep root's.
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a thread is running already"));
    }
    let mut kept: CapsHashSet = caps::read(None, CapSet::Permitted).map_err(io::Error::other)?;
    kept.retain(|capability| *capability == KEPT);
    unistd::initgroups(&CString::new(name)?, gid)?;
    unistd::setresgid(gid, gid, gid)?;
    prctl::set_keepcaps(true)?;
    unistd::setresuid(uid, uid, uid)?;
    prctl::set_keepcaps(false)?;
    for set in [CapSet::Effective, CapSet::Inheritable] {
        caps::clear(None, set).map_err(io::Error::other)?;
    }
    caps::set(None, CapSet::Permitted, &kept).map_err(io::Error::other)?;
    IS_KEPT.store(!kept.is_empty(), Ordering::Relaxed);
    for (name, value) in variables {
        // SAFETY: this is the only thread, so nothing reads the environment meanwhile.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

/// While this lives, a program that this thread starts inherits the kept capability, if there is one.
pub(crate) struct PassedOn;

impl PassedOn {
    pub fn raise() -> Option<PassedOn> {
        let passed_on = IS_KEPT.load(Ordering::Relaxed).then(|| PassedOn)?;
        // If this fails, so does `clone` on a host that needs it, and says why.
        let _ = caps::raise(None, CapSet::Inheritable, KEPT).and_then(|()| caps::raise(None, CapSet::Ambient, KEPT));
        Some(passed_on)
    }
}

impl Drop for PassedOn {
    fn drop(&mut self) {
        // The ambient set goes with the inheritable one.
        if caps::clear(None, CapSet::Inheritable).is_err() {
            std::process::abort();
        }
    }
}
