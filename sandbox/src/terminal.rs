//! The jail's own terminal, and the size of any terminal.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
pub use nix::pty::Winsize;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, killpg, raise, sigaction};
use nix::sys::termios::{SetArg, Termios, tcsetattr};

/// What the jail's terminal starts with.
#[derive(Debug, Clone)]
pub struct Settings {
    pub modes: Termios,
    pub size: Winsize,
}

impl Settings {
    pub(crate) fn apply(&self, master: &OwnedFd) -> io::Result<()> {
        tcsetattr(master, SetArg::TCSANOW, &self.modes)?;
        resize(master, &self.size)
    }
}

pub fn size(terminal: impl AsFd) -> io::Result<Winsize> {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: TIOCGWINSZ writes one `winsize`, and `size` is one.
    nix::Error::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) })?;
    Ok(size)
}

/// Also sends SIGWINCH to the terminal's foreground job.
pub fn resize(terminal: impl AsFd, size: &Winsize) -> io::Result<()> {
    // SAFETY: TIOCSWINSZ reads one `winsize`, and `size` is one.
    nix::Error::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, size) })?;
    Ok(())
}

/// Opens a terminal as the caller's controlling one. Returns the master side, then the other.
pub(crate) fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    let pty = nix::pty::openpty(None, None)?;
    for fd in [&pty.master, &pty.slave] {
        fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    // SAFETY: TIOCSCTTY takes a number, not a pointer.
    nix::Error::result(unsafe { libc::ioctl(pty.slave.as_raw_fd(), libc::TIOCSCTTY as _, 0) })?;
    Ok((pty.master, pty.slave))
}

/// Puts this process's group in the foreground of `terminal`, which a group in the background may
/// do only while it blocks SIGTTOU.
pub(crate) fn take_foreground(terminal: &OwnedFd) -> nix::Result<()> {
    SigSet::from(Signal::SIGTTOU).thread_block()?;
    nix::unistd::tcsetpgrp(terminal, nix::unistd::getpgrp())
}

/// Stops this process, or its whole job, as Ctrl-Z would even if SIGTSTP has a handler. Returns when it
/// is continued, or at once if there is no shell that could do that.
pub fn stop_job(whole_job: bool) {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code of ours.
    let Ok(handler) = (unsafe { sigaction(Signal::SIGTSTP, &default) }) else { return };
    let _ = if whole_job { killpg(nix::unistd::getpgrp(), Signal::SIGTSTP) } else { raise(Signal::SIGTSTP) };
    // SAFETY: this puts back the very action that was there.
    let _ = unsafe { sigaction(Signal::SIGTSTP, &handler) };
}
