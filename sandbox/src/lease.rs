//! Asking the kernel whether a file is open for writing.

use std::os::fd::BorrowedFd;

/// Whether any process has the file open for writing. `file` must be open for reading only.
///
/// The kernel refuses a read lease on such a file. It refuses one on another user's file too, and
/// the answer is then no.
#[cfg(target_os = "linux")]
pub fn has_writer(file: BorrowedFd<'_>) -> bool {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: these commands take an integer, and the descriptor is open.
    let control =
        |command, value: libc::c_int| nix::Error::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) });
    // A writer that comes while the lease is held sends us a signal: SIGIO would end us, and SIGURG is ignored.
    let leased = control(F_SETSIG, libc::SIGURG).and_then(|_| control(libc::F_SETLEASE, libc::F_RDLCK));
    if leased.is_ok() {
        let _ = control(libc::F_SETLEASE, libc::F_UNLCK);
    }
    leased == Err(nix::Error::EAGAIN)
}

/// macOS cannot say.
#[cfg(not(target_os = "linux"))]
pub fn has_writer(_file: BorrowedFd<'_>) -> bool {
    false
}
