//! The launcher's handle on a jail, the same for every backend.

use std::io::IsTerminal;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::stat::{SFlag, fstat};

use crate::channel::{Channel, Event, Request, Status, retry};
use crate::entry::{self, Kind, Order};
use crate::error::{During, Error, Result, Step};
use crate::terminal::Settings;
use crate::{Backend, Grant, Guest, Policy};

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

const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

type Listeners = Vec<(usize, OwnedFd)>;

/// The launcher's ends of the ways into a jail.
#[derive(Debug)]
pub struct Endpoints {
    /// Sockets, each with its index in the policy. IPv6 ones are missing on a host without IPv6.
    pub listeners: Listeners,
    /// The master side of the jail's terminal.
    pub terminal: Option<OwnedFd>,
}

/// A running jail. Dropping it, or the launcher's death, ends every process in it.
pub struct Jail {
    channel: Channel,
    /// A guest has none of its own.
    supervisor: Option<Child>,
    terminal: Option<Settings>,
    resources: Box<dyn Resources>,
    localhost: [IpAddr; 2],
}

/// What a backend keeps on the launcher's side, and releases once the supervisor has ended.
pub(crate) trait Resources: Send {
    /// Takes in a supervisor that has not yet got its order.
    fn admit(&self, _supervisor: u32) -> Result<()> {
        Ok(())
    }

    /// News that only the launcher can see, asked for until there is none before the jail's end is told.
    fn news(&mut self) -> Option<Event> {
        None
    }

    /// Ends what a killed supervisor has left running, unless the kernel does.
    fn clear(&mut self) {}
}

impl Resources for () {}

impl Stream {
    /// The descriptor for the stream `number`, or none for the jail's terminal.
    fn open(self, number: usize) -> Result<Option<OwnedFd>> {
        let fd = match self {
            Stream::Null => {
                std::fs::File::options().read(true).write(true).open("/dev/null").during(Step::Supervisor)?.into()
            }
            Stream::Fd(fd) => fd,
            Stream::Terminal => return Ok(None),
        };
        let kind = fstat(&fd).during(Step::Supervisor)?.st_mode & SFlag::S_IFMT.bits();
        if kind == SFlag::S_IFDIR.bits() || fd.is_terminal() {
            let cause =
                format!("descriptor {number} is a folder or the host's terminal; redirect it to a file or a pipe");
            return Err(Error::new(Step::Supervisor, cause));
        }
        Ok(Some(fd))
    }
}

/// The launcher's part of a backend's work.
fn prepare(backend: Backend, policy: &Policy) -> Result<(Kind, Box<dyn Resources>)> {
    match backend {
        #[cfg(target_os = "linux")]
        Backend::Linux => Ok((Kind::Linux, Box::new(crate::linux::Cgroups::create(&policy.limits)?))),
        #[cfg(target_os = "linux")]
        Backend::Landlock => {
            backend.check(policy)?;
            crate::unconfined::write_files(policy)?;
            Ok((Kind::Landlock, Box::new(crate::linux::Cgroups::create(&policy.limits)?)))
        }
        #[cfg(not(target_os = "linux"))]
        Backend::Linux | Backend::Landlock => Err(Error::new(Step::Supervisor, "this is not Linux")),
        Backend::Macos => crate::macos::prepare(policy),
        Backend::Unconfined => crate::unconfined::write_files(policy).map(|()| (Kind::Unconfined, Box::new(()) as _)),
    }
}

fn open_streams(streams: [Stream; 3]) -> Result<Vec<Option<OwnedFd>>> {
    streams.into_iter().zip(0..).map(|(stream, number)| stream.open(number)).collect()
}

/// The host's side of `grant`, for [`Jail::request_mount`].
#[cfg(target_os = "linux")]
pub fn open_grant(grant: &Grant) -> Result<OwnedFd> {
    let policy = Policy { grants: vec![grant.clone()], ..Policy::default() };
    let order = Order { kind: Kind::LateGrant, policy, has_terminal: false };
    let mut opener = Jail::start(&order, &[None, None, None], None, Box::new(()))?;
    opener.wait_until_ready()?.1.ok_or_else(|| Error::new(Step::Mount, "the grant has no files"))
}

#[cfg(not(target_os = "linux"))]
pub fn open_grant(_grant: &Grant) -> Result<OwnedFd> {
    Err(Error::new(Step::Mount, "this is not Linux"))
}

/// Adds to a running jail's [`Policy::routes`], of which it has `index` so far. `socket` is one of that jail's.
#[cfg(target_os = "linux")]
pub fn add_route(socket: BorrowedFd<'_>, index: usize, route: (Ipv4Addr, u8)) -> Result<()> {
    crate::linux::add_route(socket, index, route)
}

#[cfg(not(target_os = "linux"))]
pub fn add_route(_socket: BorrowedFd<'_>, _index: usize, _route: (Ipv4Addr, u8)) -> Result<()> {
    Err(Error::new(Step::Network, "this is not Linux"))
}

impl Jail {
    /// Starts building the jail, and returns at once. The command waits for [`Jail::ready`].
    pub fn spawn(backend: Backend, policy: &Policy, Stdio { streams, terminal }: Stdio) -> Result<Jail> {
        let streams = open_streams(streams)?;
        let (kind, resources) = prepare(backend, policy)?;
        let order = Order { kind, policy: policy.clone(), has_terminal: terminal.is_some() };
        Jail::start(&order, &streams, terminal, resources)
    }

    fn start(
        order: &Order,
        streams: &[Option<OwnedFd>],
        terminal: Option<Settings>,
        resources: Box<dyn Resources>,
    ) -> Result<Jail> {
        let (channel, far_end) = Channel::pair().during(Step::Supervisor)?;
        let supervisor = entry::spawn(far_end)?;
        let id = supervisor.id();
        let jail = Jail { channel, supervisor: Some(supervisor), terminal, resources, localhost: LOCALHOST };
        jail.resources.admit(id)?;
        jail.send_order(order, streams)
    }

    /// As [`Jail::spawn`], for one more command in the jail to whose [`Jail::admit_guest`] the other end of `socket`
    /// went. Dropping the result ends that command alone.
    pub fn join(socket: OwnedFd, guest: Guest, Stdio { streams, terminal }: Stdio) -> Result<Jail> {
        let order = (guest, terminal.is_some());
        let jail =
            Jail { channel: socket.into(), supervisor: None, terminal, resources: Box::new(()), localhost: LOCALHOST };
        jail.send_order(&order, &open_streams(streams)?)
    }

    fn send_order(self, order: &impl serde::Serialize, streams: &[Option<OwnedFd>]) -> Result<Jail> {
        self.channel.send(order, None).during(Step::Supervisor)?;
        for stream in streams {
            self.channel.send(&(), stream.as_ref().map(AsFd::as_fd)).during(Step::Supervisor)?;
        }
        Ok(self)
    }

    /// Waits until the walls stand, and lets the command run. Call it once, before [`Jail::poll`].
    pub fn ready(&mut self) -> Result<Endpoints> {
        let (listeners, terminal) = self.wait_until_ready()?;
        if let (Some(settings), Some(master)) = (&self.terminal, &terminal) {
            settings.apply(master).during(Step::Terminal)?;
        }
        self.channel.send(&Request::Start, None).during(Step::Supervisor)?;
        Ok(Endpoints { listeners, terminal })
    }

    /// The listeners, and the descriptor that came with [`Event::Ready`].
    fn wait_until_ready(&mut self) -> Result<(Listeners, Option<OwnedFd>)> {
        let mut listeners = Vec::new();
        loop {
            match self.channel.receive().map_err(|_| Error::new(Step::Supervisor, "it was killed during set-up"))? {
                (Event::Listening(index), Some(socket)) => listeners.push((index, socket)),
                (Event::Loopback(addresses), _) => self.localhost = addresses,
                (Event::Ready, fd) => return Ok((listeners, fd)),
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

    /// Where a socket from [`Jail::request_socket`] finds the jail's servers, once the jail is ready.
    pub fn localhost(&self) -> [IpAddr; 2] {
        self.localhost
    }

    /// Adds to the running jail's [`crate::Shared::host_ports`]. Seatbelt's rules stay as they are.
    pub fn allow_host_port(&self, port: u16) {
        let _ = self.channel.send(&Request::HostPort(port), None);
    }

    /// Asks for an unconnected TCP socket on the jail's loopback. [`Event::Socket`]s answer in order.
    pub fn request_socket(&self, ipv6: bool) {
        let _ = self.channel.send(&Request::Socket { ipv6 }, None);
    }

    /// Asks for `tree`, from [`open_grant`], to be mounted. It must lie in a scratch folder or in one that is the
    /// jail's own, and no guard is put in it. [`Event::Mounted`]s answer in order.
    pub fn request_mount(&self, grant: Grant, tree: OwnedFd) {
        let _ = self.channel.send(&Request::Mount(grant), Some(tree.as_fd()));
    }

    /// Lets whoever has the other end of `socket` run a command in the jail, with [`Jail::join`].
    pub fn admit_guest(&self, socket: OwnedFd) {
        let _ = self.channel.send(&Request::Guest, Some(socket.as_fd()));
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
        let _ = self.supervisor.as_mut().map(Child::wait);
    }
}
