//! The launcher's handle on a jail, the same for every backend.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::stat::{SFlag, fstat};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::channel::{Channel, Event, Request, Status, retry};
use crate::error::{During, Error, Result, Step};
use crate::terminal::Settings;
use crate::{Backend, Policy};

/// One of the command's standard streams.
#[derive(Debug)]
pub enum Stream {
    Null,
    /// Never a terminal or a folder: either would be a way out.
    Fd(OwnedFd),
    /// The jail's own terminal.
    Terminal,
}

#[derive(Debug)]
pub struct Stdio {
    /// Input, output and errors.
    pub streams: [Stream; 3],
    /// Needed if any stream is [`Stream::Terminal`].
    pub terminal: Option<Settings>,
}

/// The launcher's ends of the ways into a jail.
#[derive(Debug)]
pub struct Endpoints {
    /// Sockets, each with its index in the policy. IPv6 ones are missing on a host without IPv6.
    pub listeners: Vec<(usize, OwnedFd)>,
    /// The master side of the jail's terminal.
    pub terminal: Option<OwnedFd>,
}

/// A running jail. Dropping it, or the launcher's death, ends every process in it.
pub struct Jail {
    channel: Channel,
    supervisor: Pid,
    resources: Box<dyn Resources>,
}

/// What a backend keeps on the launcher's side, and releases once the supervisor has ended.
pub(crate) trait Resources: Send {
    /// News that only the launcher can see, asked for until there is none before the jail's end is told.
    fn news(&mut self) -> Option<Event> {
        None
    }

    /// Ends what a killed supervisor has left running, unless the kernel does.
    fn clear(&mut self) {}
}

impl Resources for () {}

impl Stdio {
    pub(crate) fn fds(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        self.streams.iter().enumerate().filter_map(|(number, stream)| match stream {
            Stream::Fd(fd) => Some((number, fd.as_fd())),
            _ => None,
        })
    }

    fn check(&self) -> Result<()> {
        for (number, fd) in self.fds() {
            let kind = fstat(fd).during(Step::Supervisor)?.st_mode & SFlag::S_IFMT.bits();
            if kind == SFlag::S_IFDIR.bits() || std::io::IsTerminal::is_terminal(&fd) {
                let cause =
                    format!("descriptor {number} is a folder or the host's terminal; redirect it to a file or a pipe");
                return Err(Error::new(Step::Supervisor, cause));
            }
        }
        Ok(())
    }
}

impl Jail {
    /// Starts building the jail, and returns at once. The command waits for [`Jail::ready`].
    pub fn spawn(backend: Backend, policy: &Policy, stdio: Stdio) -> Result<Jail> {
        stdio.check()?;
        let (channel, far_end) = Channel::pair().during(Step::Supervisor)?;
        let (supervisor, resources) = match backend {
            #[cfg(target_os = "linux")]
            Backend::Linux => crate::linux::spawn(policy, stdio, far_end)?,
            #[cfg(not(target_os = "linux"))]
            Backend::Linux => return Err(Error::new(Step::Supervisor, "this is not Linux")),
            Backend::Macos => crate::macos::spawn(policy, stdio, far_end)?,
            Backend::Unconfined => crate::unconfined::spawn(policy, stdio, far_end)?,
        };
        let jail = Jail { channel, supervisor, resources };
        // If the supervisor has failed already, `ready` reads why.
        let _ = jail.channel.send(&Request::Proceed, None);
        Ok(jail)
    }

    /// Waits until the walls stand, and lets the command run. Call it once, before [`Jail::poll`].
    pub fn ready(&mut self) -> Result<Endpoints> {
        let _ = self.channel.send(&Request::Start, None);
        let mut listeners = Vec::new();
        loop {
            match self.channel.receive().map_err(|_| Error::new(Step::Supervisor, "it was killed during set-up"))? {
                (Event::Listening(index), Some(socket)) => listeners.push((index, socket)),
                (Event::Ready, terminal) => return Ok(Endpoints { listeners, terminal }),
                (Event::Failed(error), _) => return Err(error),
                _ => {}
            }
        }
    }

    /// The next event, if one is waiting; this handle is then readable as a descriptor.
    pub fn poll(&mut self) -> Option<(Event, Option<OwnedFd>)> {
        let waiting = retry(|| poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO));
        if waiting == Ok(0) {
            return None;
        }
        if let Some(event) = self.resources.news() {
            return Some((event, None));
        }
        Some(self.channel.receive().unwrap_or_else(|_| {
            self.resources.clear();
            (Event::Ended(Status::Signalled(Signal::SIGKILL as u8)), None)
        }))
    }

    /// Signals the command's process group, if it is still there.
    pub fn signal(&self, signal: Signal) {
        let _ = self.channel.send(&Request::Signal(signal as i32), None);
    }

    /// Signals every process in the jail, as far as the backend can find them.
    pub fn signal_all(&self, signal: Signal) {
        let _ = self.channel.send(&Request::SignalAll(signal as i32), None);
    }

    /// Asks for an unconnected TCP socket on the jail's loopback. [`Event::Socket`]s answer in order.
    pub fn request_socket(&self, ipv6: bool) {
        let _ = self.channel.send(&Request::Socket { ipv6 }, None);
    }
}

impl AsFd for Jail {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Jail {
    fn drop(&mut self) {
        self.channel.close();
        let _ = retry(|| waitpid(self.supervisor, None));
    }
}
