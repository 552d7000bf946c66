//! Starting the jail's init in new namespaces.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;

use nix::sched::CloneFlags;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::sudo::privileged;
use crate::channel::retry;
use crate::error::{During, Result, Step};
use crate::process;
use crate::switches::checkpoint;

const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER.union(CloneFlags::CLONE_NEWNS).union(CloneFlags::CLONE_NEWPID);

/// The namespaces that mounting does not need, which the command's process makes while init mounts.
/// Init joins the network afterwards, and has no use for the others.
pub fn unshare_the_rest() -> Result<()> {
    let flags =
        CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWCGROUP;
    nix::sched::unshare(flags).during(Step::Namespaces)
}

/// Runs `init` as pid 1 of new namespaces, and as a child of this process.
pub fn clone(init: impl FnOnce() -> u8) -> Result<Pid> {
    checkpoint(Step::Namespaces)?;
    // The task folder has a link for each thread, and two more.
    if std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 3) {
        // SAFETY: this is the only thread, so no other can start or hold a lock.
        return privileged(|| unsafe { raw_clone(NAMESPACES, init) }).during(Step::Namespaces);
    }

    // Another thread may hold the allocator's lock, which only the C library's fork knows to release.
    // So a go-between forks first, and makes init its sibling.
    let (mut reader, mut writer) = std::io::pipe().during(Step::Supervisor)?;
    let go_between = process::fork(move || {
        // SAFETY: a fresh child of `fork` has one thread and a usable allocator.
        let cloned = privileged(|| unsafe { raw_clone(NAMESPACES | CloneFlags::CLONE_PARENT, init) });
        let _ = writer.write_all(&cloned.map_or_else(|errno| -(errno as i32), Pid::as_raw).to_ne_bytes());
        0
    })
    .during(Step::Supervisor)?;
    let mut answer = [0; 4];
    let answered = reader.read_exact(&mut answer);
    let _ = retry(|| waitpid(go_between, None));
    answered.during(Step::Supervisor)?;
    match i32::from_ne_bytes(answer) {
        pid @ 1.. => Ok(Pid::from_raw(pid)),
        errno => Err(nix::Error::from_raw(-errno)).during(Step::Namespaces),
    }
}

/// # Safety
///
/// The calling process has one thread.
unsafe fn raw_clone(flags: CloneFlags, body: impl FnOnce() -> u8) -> nix::Result<Pid> {
    let flags = libc::c_long::from(flags.bits() | libc::SIGCHLD);
    // SAFETY: with no new stack and no shared memory this acts as `fork`. The caller vouches that no
    // lock is held, and the child never returns from here.
    match nix::Error::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })? {
        0 => process::finish(body),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}
