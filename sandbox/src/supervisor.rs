//! The jail's first process: on Linux, its init. It starts the command, reaps, forwards signals,
//! reports, and ends everything when the command or the launcher ends.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigHandler, Signal, killpg, signal};
use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, listen, socket};
use nix::unistd::{Pid, chdir, setpgid, setsid};

use crate::channel::{Channel, Event, Request, Status};
use crate::command::{self, Command};
use crate::error::{During, Error, Result, Step};
use crate::jail::Stdio;
use crate::switches::checkpoint;
use crate::{Listener, Policy, process, terminal};

/// How often [`Walls::patrol`] runs at the least.
const PATROL_MS: u8 = 100;

/// A backend's part in the supervisor. To save time the command's process is forked early, and the
/// two work side by side: the supervisor in [`Walls::build`], the other in [`Walls::prepare`].
pub(crate) trait Walls {
    fn build(&mut self, _stdio: &Stdio) -> Result<()> {
        Ok(())
    }

    /// Calls `listen` once the jail's loopback exists. What it returns is handed to [`Walls::join`].
    fn prepare(&mut self, listen: impl FnOnce() -> Result<()>) -> Result<Option<OwnedFd>> {
        listen().map(|()| None)
    }

    /// In the supervisor, once both have done their part.
    fn join(&mut self, _prepared: Option<OwnedFd>) -> Result<()> {
        Ok(())
    }

    /// Confines the command's process, just before `execve`.
    fn confine(&mut self) -> Result<()>;

    /// A descriptor whose urgent data calls for a patrol at once.
    fn alarm(&self) -> Option<&OwnedFd> {
        None
    }

    /// Mends what the host has undone, and reports what is new. An error ends the jail.
    fn patrol(&mut self) -> Result<Vec<Event>> {
        Ok(Vec::new())
    }

    fn signal_all(&self, command: Pid, signal: Signal) {
        let _ = killpg(command, signal);
    }

    /// Kills what is left in the jail, and waits until it is gone.
    fn clear(&mut self, command: Pid);
}

/// The whole life of a freshly forked supervisor. `kept` are the descriptors that `walls` needs.
pub(crate) fn run<W: Walls>(
    policy: &Policy,
    stdio: Stdio,
    channel: Channel,
    kept: Vec<RawFd>,
    walls: impl FnOnce() -> Result<W>,
) -> u8 {
    let event = match supervise(policy, stdio, &channel, kept, walls) {
        Ok(status) => Event::Ended(status),
        Err(error) => Event::Failed(error),
    };
    let _ = channel.send(&event, None);
    0
}

fn supervise<W: Walls>(
    policy: &Policy,
    stdio: Stdio,
    channel: &Channel,
    mut kept: Vec<RawFd>,
    walls: impl FnOnce() -> Result<W>,
) -> Result<Status> {
    kept.extend(stdio.fds().map(|(_, fd)| fd.as_raw_fd()).chain([channel.as_fd().as_raw_fd()]));
    // SAFETY: we are a forked child that never returns to the launcher's code, and `kept` names all
    // that we go on to use.
    unsafe { process::close_all_but(kept) }.during(Step::Supervisor)?;
    // Leaves the host's terminal, which /dev/tty would otherwise open.
    setsid().during(Step::Supervisor)?;
    let child_news = take_signals().during(Step::Supervisor)?;
    let command = Command::new(policy)?;
    channel.receive::<Request>().during(Step::Supervisor)?;

    let mut walls = walls()?;
    let null = OwnedFd::from(std::fs::File::options().read(true).write(true).open("/dev/null").during(Step::Mount)?);
    command::redirect([null.as_fd(); 3]).during(Step::Supervisor)?;
    // A process inherits its controlling terminal when it is forked, so that must come first.
    let open_terminal = |settings| walls.build(&stdio).and_then(|()| terminal::open(settings).during(Step::Terminal));
    let (master, terminal) = stdio.terminal.as_ref().map(open_terminal).transpose()?.unzip();

    let (to_child, to_supervisor) = Channel::pair().during(Step::Supervisor)?;
    let mut to_child = Some(to_child);
    let child = process::fork(|| {
        to_child.take();
        let (prepared, fd) = match walls.prepare(|| open_listeners(policy, channel)) {
            Ok(fd) => (None, fd),
            Err(error) => (Some(error), None),
        };
        let told = to_supervisor.send(&prepared, fd.as_ref().map(AsFd::as_fd));
        if prepared.is_some() || told.and_then(|()| to_supervisor.receive::<Request>()).is_err() {
            return 125;
        }
        let entered = chdir(&policy.cwd).at(Step::Mount, &policy.cwd);
        let (event, code) = match entered
            .and_then(|()| command::attach(&stdio, &null, terminal.as_ref()))
            .and_then(|()| walls.confine())
        {
            Err(error) => (Event::Failed(error), 125),
            Ok(()) => match command.exec() {
                Errno::ENOENT => (Event::NotStarted(Errno::ENOENT as i32), 127),
                errno => (Event::NotStarted(errno as i32), 126),
            },
        };
        let _ = channel.send(&event, None);
        code
    })
    .during(Step::Supervisor)?;
    drop(to_supervisor);
    let to_child = to_child.ok_or(Errno::EBADF).during(Step::Supervisor)?;
    if master.is_none() {
        walls.build(&stdio)?;
    }
    match to_child.receive::<Option<Error>>().during(Step::Supervisor)? {
        (Some(error), _) => return Err(error),
        (None, prepared) => walls.join(prepared)?,
    }
    channel.receive::<Request>().during(Step::Supervisor)?;
    channel.send(&Event::Ready, master.as_ref().map(AsFd::as_fd)).during(Step::Supervisor)?;
    to_child.send(&Request::Start, None).during(Step::Supervisor)?;
    drop(master);
    // The child does this too; whichever is first, a signal to the group finds it.
    let _ = setpgid(child, child);
    drop(stdio);

    let status = watch(child, channel, &child_news, &mut walls);
    walls.clear(child);
    status
}

fn open_listeners(policy: &Policy, channel: &Channel) -> Result<()> {
    checkpoint(Step::Network)?;
    for (index, listener) in policy.listeners.iter().enumerate() {
        let (Listener::Tcp(address) | Listener::Udp(address)) = *listener;
        let opened: std::io::Result<OwnedFd> = match listener {
            Listener::Tcp(_) => TcpListener::bind(address).and_then(|socket| {
                listen(&socket, Backlog::MAXCONN)?;
                Ok(socket.into())
            }),
            Listener::Udp(_) => UdpSocket::bind(address).map(OwnedFd::from),
        };
        let lacks_ipv6 =
            |error: &std::io::Error| matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL));
        if matches!(address, SocketAddr::V6(_)) && opened.as_ref().is_err_and(lacks_ipv6) {
            continue;
        }
        let socket = opened.at(Step::Network, address.to_string().as_ref())?;
        channel.send(&Event::Listening(index), Some(socket.as_fd())).during(Step::Supervisor)?;
    }
    Ok(())
}

fn watch(child: Pid, channel: &Channel, child_news: &UnixStream, walls: &mut impl Walls) -> Result<Status> {
    let report = |event: &Event| channel.send(event, None).during(Step::Supervisor);
    let mut patrolled = std::time::Instant::now();
    loop {
        let mut fds =
            vec![PollFd::new(channel.as_fd(), PollFlags::POLLIN), PollFd::new(child_news.as_fd(), PollFlags::POLLIN)];
        fds.extend(walls.alarm().map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLPRI)));
        // A supervisor that cannot watch must not let the jail go on.
        poll(&mut fds, PATROL_MS)
            .or_else(|errno| if errno == Errno::EINTR { Ok(0) } else { Err(errno) })
            .during(Step::Supervisor)?;
        let is_ready = |index: usize| fds.get(index).is_some_and(|fd| fd.any() == Some(true));
        let (asked, alarmed) = (is_ready(0), is_ready(2));

        let _ = std::io::Read::read(&mut &*child_news, &mut [0; 256]);
        let ended = reap(child, || report(&Event::Stopped))?;
        if ended.is_some() || alarmed || patrolled.elapsed().as_millis() >= PATROL_MS.into() {
            walls.patrol()?.iter().try_for_each(report)?;
            patrolled = std::time::Instant::now();
        }
        if let Some(status) = ended {
            return Ok(status);
        }
        if asked {
            obey(channel.receive().during(Step::Supervisor)?.0, child, channel, walls)?;
        }
    }
}

/// Collects every child that has news, and returns the command's status if it has ended.
fn reap(command: Pid, stopped: impl Fn() -> Result<()>) -> Result<Option<Status>> {
    loop {
        let mut status = 0;
        // SAFETY: `status` is a live integer. nix's wrapper would lose a death by a real-time signal.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) } {
            ..=0 => return Ok(None),
            pid if pid != command.as_raw() => {}
            _ if libc::WIFSTOPPED(status) => stopped()?,
            _ if libc::WIFSIGNALED(status) => return Ok(Some(Status::Signalled(libc::WTERMSIG(status) as u8))),
            _ => return Ok(Some(Status::Exited(libc::WEXITSTATUS(status) as u8))),
        }
    }
}

fn obey(request: Request, child: Pid, channel: &Channel, walls: &impl Walls) -> Result<()> {
    match request {
        Request::Proceed | Request::Start => {}
        Request::Signal(number) => drop(Signal::try_from(number).and_then(|signal| killpg(child, signal))),
        Request::SignalAll(number) => {
            Signal::try_from(number).into_iter().for_each(|signal| walls.signal_all(child, signal))
        }
        Request::Socket { ipv6 } => {
            let family = if ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
            let socket = socket(family, SockType::Stream, SockFlag::empty(), None).ok();
            channel.send(&Event::Socket, socket.as_ref().map(AsFd::as_fd)).during(Step::Supervisor)?;
        }
    }
    Ok(())
}

static CHILD_NEWS: AtomicI32 = AtomicI32::new(-1);

extern "C" fn on_child(_: i32) {
    let errno = Errno::last_raw();
    // SAFETY: `write` is async-signal-safe, the byte is static, and the socket is never closed.
    unsafe { libc::write(CHILD_NEWS.load(Ordering::Relaxed), c"".as_ptr().cast(), 1) };
    Errno::set_raw(errno);
}

/// Drops the launcher's signal handlers. Returns a socket that is readable when a child has news.
fn take_signals() -> std::io::Result<UnixStream> {
    process::reset_signals();
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    writer.set_nonblocking(true)?;
    CHILD_NEWS.store(std::os::fd::IntoRawFd::into_raw_fd(writer), Ordering::Relaxed);
    // SAFETY: `on_child` makes one async-signal-safe call, and ignoring a signal runs no code.
    unsafe {
        signal(Signal::SIGCHLD, SigHandler::Handler(on_child))?;
        signal(Signal::SIGPIPE, SigHandler::SigIgn)?;
        signal(Signal::SIGHUP, SigHandler::SigIgn)?;
    }
    Ok(reader)
}
