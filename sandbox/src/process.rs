//! Signals, descriptors and the end of a process.

use std::io;

use nix::sys::signal::SigSet;

/// Ends this process without running the exit handlers of the program that it was started from.
pub(crate) fn exit(code: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

/// As `fork`, into the new namespaces that these `CLONE_NEW*` flags name. The child gets `None`.
/// Only for the supervisor.
#[cfg(target_os = "linux")]
pub(crate) fn fork_into(namespaces: libc::c_int) -> nix::Result<Option<nix::unistd::Pid>> {
    let flags = libc::c_long::from(namespaces | libc::SIGCHLD);
    // SAFETY: with no new stack and no shared memory this acts as `fork`. The supervisor has one
    // thread, so no lock is held.
    let pid = nix::Error::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    Ok((pid != 0).then(|| nix::unistd::Pid::from_raw(pid as i32)))
}

/// Puts every signal back to its default and unblocks it.
pub(crate) fn reset_signals() {
    for signal in nix::sys::signal::Signal::iterator() {
        // SAFETY: the default action runs no code of ours. SIGKILL and SIGSTOP refuse, harmlessly.
        unsafe { libc::signal(signal as i32, libc::SIG_DFL) };
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// Closes every descriptor above the standard three.
///
/// # Safety
///
/// Nothing in this process may use or drop one of them afterwards.
pub(crate) unsafe fn close_inherited() -> io::Result<()> {
    let folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let names = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    for fd in names.iter().filter_map(|name| name.to_str()?.parse().ok()).filter(|fd| *fd > 2) {
        // SAFETY: the caller gives up these descriptors.
        unsafe { libc::close(fd) };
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
