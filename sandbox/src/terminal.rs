//! The jail's own terminal, and the size of any terminal.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
pub use nix::pty::Winsize;
use nix::sys::termios::Termios;

/// What the jail's terminal starts with.
#[derive(Debug, Clone)]
pub struct Settings {
    pub modes: Termios,
    pub size: Winsize,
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
pub(crate) fn open(settings: &Settings) -> io::Result<(OwnedFd, OwnedFd)> {
    let pty = nix::pty::openpty(&settings.size, &settings.modes)?;
    for fd in [&pty.master, &pty.slave] {
        fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    // SAFETY: TIOCSCTTY takes a number, not a pointer.
    nix::Error::result(unsafe { libc::ioctl(pty.slave.as_raw_fd(), libc::TIOCSCTTY as _, 0) })?;
    Ok((pty.master, pty.slave))
}
