//! Joining the user's terminal to the jail's own. The jail never holds the user's, so it cannot type
//! into it or keep reading it afterwards.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use brig_sandbox::terminal::{self, Settings};
use brig_sandbox::{Stdio, Stream};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{self, LocalFlags, OutputFlags, SetArg, Termios};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::Session;
use super::console::{Console, turns_to_alternate};
use super::keys::{Key, Keys};
use crate::host::threads::locked;

/// Undoes what a full-screen program that was killed may have left on: attributes, a hidden cursor,
/// the alternate screen, bracketed paste, focus and mouse reports, and extended key reports.
const RESET: &str =
    "\x1b[0m\x1b[?25h\x1b[?1047l\x1b[?2004l\x1b[?1004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[<u\x1b[>4m";

/// Input that the jail has not read waits up to this size, and the rest is dropped. To stop reading the
/// user's terminal instead would let the jail block the menu's key.
const UNREAD_LIMIT: usize = 16 << 20;

/// The user's terminal, as it was found.
pub struct UserTerminal {
    screen: File,
    keyboard: Option<File>,
    modes: nix::libc::termios,
    /// Keys go to the jail as they are typed. In a pipeline they do not, as another program may want the terminal too.
    is_interactive: bool,
    /// The jail has sent the terminal something that it might answer.
    may_have_asked: AtomicBool,
    /// Whether the jail has turned to the alternate screen. Whoever holds this may draw.
    is_alternate: Mutex<bool>,
}

/// Copies both ways until dropped, and then leaves the user's terminal as it was found.
pub struct Relay {
    user: Arc<UserTerminal>,
    master: Arc<File>,
    /// Closing it ends both threads.
    stop: Option<io::PipeWriter>,
    threads: Vec<JoinHandle<()>>,
    is_raw: bool,
}

/// The launcher's own streams for a jail, with a terminal of the jail's in place of each terminal.
pub fn inherit_streams() -> io::Result<(Stdio, Option<UserTerminal>)> {
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let fds = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
    let is_terminal = fds.map(|fd| fd.is_terminal());
    let stream = |number: usize| {
        if is_terminal[number] { Ok(Stream::Terminal) } else { fds[number].try_clone_to_owned().map(Stream::Fd) }
    };
    let streams = [stream(0)?, stream(1)?, stream(2)?];
    let Some(screen) = [1, 2, 0].into_iter().find(|number| is_terminal[*number]).map(|number| fds[number]) else {
        return Ok((Stdio { streams, terminal: None }, None));
    };
    let user = UserTerminal {
        screen: screen.try_clone_to_owned()?.into(),
        keyboard: is_terminal[0].then(|| fds[0].try_clone_to_owned().map(File::from)).transpose()?,
        modes: termios::tcgetattr(screen)?.into(),
        is_interactive: is_terminal[0] && is_terminal[1],
        may_have_asked: AtomicBool::new(false),
        is_alternate: Mutex::new(false),
    };
    let mut modes = Termios::from(user.modes);
    if !user.is_interactive {
        // The user's terminal goes on doing these itself.
        modes.local_flags.remove(LocalFlags::ECHO);
        modes.output_flags.remove(OutputFlags::OPOST);
    }
    Ok((Stdio { streams, terminal: Some(Settings { modes, size: terminal::size(screen)? }) }, Some(user)))
}

/// Waits until `fd` is ready. False if `stop` closed first.
pub(super) fn wait(fd: BorrowedFd<'_>, flags: PollFlags, stop: Option<BorrowedFd<'_>>) -> bool {
    let mut fds: Vec<PollFd<'_>> =
        [PollFd::new(fd, flags)].into_iter().chain(stop.map(|stop| PollFd::new(stop, PollFlags::POLLIN))).collect();
    while poll(&mut fds, PollTimeout::NONE) == Err(nix::Error::EINTR) {}
    fds.get(1).is_none_or(|stop| stop.any() != Some(true))
}

/// As `write_all`, for a descriptor that may be non-blocking.
pub(super) fn send(mut to: &File, mut bytes: &[u8], stop: Option<BorrowedFd<'_>>) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if is_passing(&error) && wait(to.as_fd(), PollFlags::POLLOUT, stop) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(super) fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Waits for the keyboard, and meanwhile gives the jail what it will take of `unread`. False if `stop` closed first.
fn wait_for_keys(keyboard: &File, mut master: &File, unread: &mut VecDeque<u8>, stop: BorrowedFd<'_>) -> bool {
    while !unread.is_empty() {
        match master.write(unread.as_slices().0) {
            Ok(written) => drop(unread.drain(..written)),
            Err(error) if is_passing(&error) => {
                let wanted = [
                    (keyboard.as_fd(), PollFlags::POLLIN),
                    (stop, PollFlags::POLLIN),
                    (master.as_fd(), PollFlags::POLLOUT),
                ];
                let mut fds = wanted.map(|(fd, flags)| PollFd::new(fd, flags));
                if poll(&mut fds, PollTimeout::NONE).is_ok() && fds[..2].iter().any(|fd| fd.any() == Some(true)) {
                    break;
                }
            }
            Err(_) => return false,
        }
    }
    wait(keyboard.as_fd(), PollFlags::POLLIN, Some(stop))
}

impl UserTerminal {
    /// Gives the screen to the menu, while the jail's output waits. True if the menu's key is meant for the jail.
    fn open_menu(&self, session: &Session, keys: &mut Keys, master: &File, stop: BorrowedFd<'_>) -> bool {
        let Some(keyboard) = &self.keyboard else { return true };
        let is_alternate = locked(&self.is_alternate);
        let mut console = Console { screen: &self.screen, keyboard, keys, stop };
        let is_for_jail = console.cover(*is_alternate, |console| super::menu::run(session, console));
        if *is_alternate && let Ok(size) = terminal::size(&self.screen) {
            drop(is_alternate);
            // No screen is left to put back, so the program must draw it anew, as it does for another size.
            let _ = terminal::resize(master, &terminal::Winsize { ws_col: size.ws_col.saturating_sub(1), ..size });
            std::thread::sleep(Duration::from_millis(100));
            let _ = terminal::resize(master, &size);
        }
        is_for_jail
    }

    /// A job in the background that read or set the terminal would be stopped.
    fn is_ours(&self) -> bool {
        tcgetpgrp(&self.screen).map_or(true, |group| group == getpgrp())
    }

    fn copy_output(&self, mut master: &File, stop: BorrowedFd<'_>) {
        let (mut buffer, mut is_stopped) = (vec![0; 64 << 10], false);
        loop {
            match master.read(&mut buffer) {
                // Even with the user's terminal gone, the jail's must be emptied, or its programs would block.
                Ok(length @ 1..) => {
                    self.may_have_asked
                        .fetch_or(memchr::memchr3(0x1b, 0x05, 0x9b, &buffer[..length]).is_some(), Ordering::Relaxed);
                    let mut is_alternate = locked(&self.is_alternate);
                    *is_alternate = turns_to_alternate(&buffer[..length]).unwrap_or(*is_alternate);
                    let _ = send(&self.screen, &buffer[..length], None);
                }
                // What a shell has left running in the jail may keep the terminal open.
                Err(error) if is_passing(&error) && !is_stopped => {
                    is_stopped = !wait(master.as_fd(), PollFlags::POLLIN, Some(stop))
                }
                _ => return,
            }
        }
    }

    fn copy_keys(&self, master: &File, stop: BorrowedFd<'_>, session: Option<&Session>) {
        let (mut keys, session) = (Keys::default(), session.filter(|_| self.is_interactive));
        let (Some(mut keyboard), mut buffer) = (self.keyboard.as_ref(), [0; 4096]) else { return };
        let mut unread = VecDeque::new();
        while wait_for_keys(keyboard, master, &mut unread, stop) {
            if !self.is_ours() {
                std::thread::sleep(Duration::from_millis(50));
                continue;
            }
            match keyboard.read(&mut buffer) {
                Ok(0) => {
                    unread.push_back(self.modes.c_cc[nix::libc::VEOF]);
                    return drop(send(master, unread.make_contiguous(), Some(stop)));
                }
                Ok(length) => match (keys.read(&buffer[..length], Instant::now()), session) {
                    (Some(Key::Menu), Some(session)) if !self.open_menu(session, &mut keys, master, stop) => {}
                    _ if unread.len() < UNREAD_LIMIT => unread.extend(&buffer[..length]),
                    _ => {}
                },
                Err(error) if is_passing(&error) => {}
                Err(_) => return,
            }
        }
    }
}

impl Relay {
    /// With a `session`, one key opens its menu.
    pub fn start(user: UserTerminal, master: OwnedFd, session: Option<Session>) -> io::Result<Relay> {
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let (user, master, (stopped, stop)) = (Arc::new(user), Arc::new(File::from(master)), io::pipe()?);
        let mut relay =
            Relay { user: user.clone(), master: master.clone(), stop: Some(stop), threads: Vec::new(), is_raw: false };
        relay.take_over();
        let (for_keys, keys_to, also_stopped) = (user.clone(), master.clone(), stopped.try_clone()?);
        relay.threads.push(
            std::thread::Builder::new()
                .spawn(move || for_keys.copy_keys(&keys_to, stopped.as_fd(), session.as_ref()))?,
        );
        relay.threads.push(std::thread::Builder::new().spawn(move || user.copy_output(&master, also_stopped.as_fd()))?);
        Ok(relay)
    }

    /// At the start, and on coming back to the foreground.
    pub fn take_over(&mut self) {
        if self.user.is_interactive && self.user.is_ours() {
            let mut raw = Termios::from(self.user.modes);
            termios::cfmakeraw(&mut raw);
            self.is_raw = termios::tcsetattr(&self.user.screen, SetArg::TCSADRAIN, &raw).is_ok();
        }
        self.resize();
    }

    /// Input that is waiting is dropped: it may be the terminal's answer to something that the jail
    /// asked, and the user's shell would take it for typing.
    pub fn hand_back(&mut self) {
        let (was_raw, screen) = (std::mem::take(&mut self.is_raw), &self.user.screen);
        if self.user.may_have_asked.swap(false, Ordering::Relaxed) && self.user.is_ours() {
            // Time for an answer to arrive. One that comes later, over a slow link, is missed.
            std::thread::sleep(Duration::from_millis(20));
            let _ = termios::tcflush(screen, termios::FlushArg::TCIFLUSH);
        }
        if was_raw && self.user.is_ours() {
            let _ = termios::tcsetattr(screen, SetArg::TCSADRAIN, &self.user.modes.into());
        }
    }

    /// Whether the menu, or for a moment the jail's output, has the screen.
    pub fn is_drawing(&self) -> bool {
        matches!(self.user.is_alternate.try_lock(), Err(std::sync::TryLockError::WouldBlock))
    }

    pub fn resize(&self) {
        let _ = terminal::size(&self.user.screen).and_then(|size| terminal::resize(&*self.master, &size));
    }

    /// Once the jail has ended: shows its last output. `was_killed` also resets the screen's modes.
    pub fn finish(mut self, was_killed: bool) {
        self.stop = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        if was_killed && self.is_raw {
            let _ = send(&self.user.screen, RESET.as_bytes(), None);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.hand_back();
    }
}
