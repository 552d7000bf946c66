//! Forking, and shedding what a child inherits from the launcher.

use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid};

/// Ends a forked child without running the destructors or exit handlers of the launcher.
pub(crate) fn finish(body: impl FnOnce() -> u8) -> ! {
    let code = catch_unwind(AssertUnwindSafe(body)).unwrap_or(125);
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

/// Runs `body` in a child, which exits with its result. `body` may allocate, but must not print or
/// take any other lock: a thread that held it does not exist in the child.
pub(crate) fn fork(body: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: the C library's fork leaves its allocator usable in the child, and our bodies take no
    // other lock. The child never returns into the launcher's code.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => finish(body),
    }
}

/// Puts every signal back to its default and unblocks it.
pub(crate) fn reset_signals() {
    for signal in nix::sys::signal::Signal::iterator() {
        // SAFETY: the default action runs no code of ours. SIGKILL and SIGSTOP refuse, harmlessly.
        unsafe { libc::signal(signal as i32, libc::SIG_DFL) };
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// Closes every descriptor above the standard three but `kept`.
///
/// # Safety
///
/// Only in a forked child that will use or drop no other descriptor of its parent's.
pub(crate) unsafe fn close_all_but(mut kept: Vec<RawFd>) -> io::Result<()> {
    kept.sort_unstable();
    let mut first: u32 = 3;
    for end in kept.into_iter().map(|fd| fd as u32).chain([u32::MAX]) {
        if first < end {
            // SAFETY: the caller gives up these descriptors.
            unsafe { close_range(first, end - 1) }?;
        }
        first = first.max(end.saturating_add(1));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
unsafe fn close_range(first: u32, last: u32) -> io::Result<()> {
    // SAFETY: the call takes only numbers, and the caller gives up these descriptors.
    nix::Error::result(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
unsafe fn close_range(first: u32, last: u32) -> io::Result<()> {
    let names = std::fs::read_dir("/dev/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<u32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| (first..=last).contains(fd)) {
        // SAFETY: the caller gives up these descriptors.
        unsafe { libc::close(fd as RawFd) };
    }
    Ok(())
}

/// Whether this process ignores `signal`, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: nix::sys::signal::Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills in `action`, for which all zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Gives SIGINT and SIGTERM their default action again, for a wait that no handler could end.
pub fn let_signals_end_us() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}
