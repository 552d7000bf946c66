//! The jail's first process: on Linux, its init. It starts the command, reaps, forwards signals,
//! reports, and ends everything when the command or the launcher ends.

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigHandler, Signal, killpg, signal};
use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, listen, socket};
use nix::unistd::{ForkResult, Pid, chdir, fork, setpgid};

use crate::channel::{Channel, Event, Request, Status, retry};
use crate::error::{During, Error, Result, Step};
use crate::switches::checkpoint;
use crate::{Grant, Listener, Policy, guest, process, terminal};

/// How often [`Walls::patrol`] runs at the least.
const PATROL_MS: u8 = 100;

/// The command's input, output and errors. One that is `None` is the jail's terminal.
pub(crate) type Streams = [Option<OwnedFd>; 3];

pub(crate) fn receive_streams(channel: &Channel) -> Result<Streams> {
    let mut streams = Streams::default();
    for stream in &mut streams {
        ((), *stream) = channel.receive().during(Step::Supervisor)?;
    }
    Ok(streams)
}

/// A backend's part in the supervisor.
pub(crate) trait Walls {
    /// Confines the command's process, before `execve`. May return a descriptor on which the kernel asks
    /// the supervisor about the jail's system calls.
    fn confine(&mut self, _terminal: Option<&OwnedFd>) -> Result<Option<OwnedFd>> {
        Ok(None)
    }

    /// Answers one question from the descriptor that [`Walls::confine`] returned.
    fn answer(&mut self, _questions: &OwnedFd) {}

    /// Takes up again the questions that could not be answered without waiting.
    fn retry_postponed(&mut self) {}

    /// In a guest's supervisor: lets go of what is held for the questions of the supervisor that forked it.
    fn forget_calls(&mut self) {}

    /// Lets the jail connect to a port of the host's loopback, if that is this backend's to decide.
    fn allow_host_port(&mut self, _port: u16) {}

    /// The words that go before the command's own, if a program confines it.
    fn wrapper(&self, _terminal: Option<&OwnedFd>) -> Vec<OsString> {
        Vec::new()
    }

    /// A descriptor whose urgent data calls for a patrol at once.
    fn alarm(&self) -> Option<&OwnedFd> {
        None
    }

    /// Mends what the host has undone, and reports what is new. An error ends the jail.
    fn patrol(&mut self) -> Result<Vec<Event>> {
        Ok(Vec::new())
    }

    /// Adds a grant, whose files are the detached mount `tree`.
    fn mount(&mut self, _grant: Grant, _tree: OwnedFd) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn signal_all(&self, command: Pid, signal: Signal) {
        let _ = killpg(command, signal);
    }

    /// Kills what is left in the jail, and waits until it is gone.
    fn clear(&mut self, command: Pid) {
        self.signal_all(command, Signal::SIGKILL);
    }
}

pub(crate) struct Supervisor<'a> {
    pub policy: &'a Policy,
    pub channel: &'a Channel,
    pub streams: Streams,
    pub has_terminal: bool,
}

impl Supervisor<'_> {
    /// Runs the command inside `walls`, and reports its end.
    pub fn run(self, mut walls: impl Walls) -> Result<()> {
        let channel = self.channel;
        let child_news = take_signals().during(Step::Supervisor)?;
        open_listeners(self.policy, channel)?;
        // A process inherits its controlling terminal when it is forked, so that must come first.
        let (master, terminal) = self.has_terminal.then(terminal::open).transpose().during(Step::Terminal)?.unzip();
        // The child has the channel to itself until it has sent on this one, or closed it.
        let (started, starting) = Channel::pair().during(Step::Supervisor)?;
        // SAFETY: the supervisor has one thread.
        let ForkResult::Parent { child } = unsafe { fork() }.during(Step::Supervisor)? else {
            let command = self.prepare_command(&walls, terminal.as_ref())?;
            let questions = walls.confine(terminal.as_ref())?;
            channel.send(&Event::Ready, master.as_ref().map(AsFd::as_fd)).during(Step::Supervisor)?;
            channel.receive::<Request>().during(Step::Supervisor)?;
            Channel::from(starting).send(&(), questions.as_ref().map(AsFd::as_fd)).during(Step::Supervisor)?;
            return exec(command, channel);
        };
        drop((starting, master, self.streams));
        let questions = started.receive::<()>().ok().and_then(|((), questions)| questions);

        let status = watch(child, self.policy, channel, &child_news, questions.as_ref(), &mut walls);
        walls.clear(child);
        channel.send(&Event::Ended(status?), None).during(Step::Supervisor)
    }

    /// In the command's process: its folder, process group, signals and streams.
    fn prepare_command(self, walls: &impl Walls, terminal: Option<&OwnedFd>) -> Result<Command> {
        chdir(&self.policy.cwd).at(Step::Mount, &self.policy.cwd)?;
        // The supervisor stays in the session, outside the group: the kernel ignores Ctrl-Z in an orphaned one.
        setpgid(Pid::from_raw(0), Pid::from_raw(0)).during(Step::Supervisor)?;
        terminal.map(terminal::take_foreground).transpose().during(Step::Terminal)?;
        process::reset_signals();

        let argv = [walls.wrapper(terminal), self.policy.argv.clone()].concat();
        let (program, arguments) =
            argv.split_first().ok_or_else(|| Error::new(Step::Supervisor, "there is no command"))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.policy.env);
        let [input, output, errors] = self.streams.map(|stream| match stream {
            Some(fd) => Ok(fd),
            None => terminal.ok_or(Errno::ENOTTY)?.try_clone(),
        });
        command.stdin(input.during(Step::Terminal)?);
        command.stdout(output.during(Step::Terminal)?);
        command.stderr(errors.during(Step::Terminal)?);
        Ok(command)
    }
}

/// Replaces this process through `execvp`, or ends it with the code that a shell would give.
fn exec(mut command: Command, channel: &Channel) -> Result<()> {
    let (errno, code) = match command.exec().raw_os_error() {
        Some(libc::ENOENT | libc::ENOTDIR) => (libc::ENOENT, 127),
        Some(errno) => (errno, 126),
        None => return Err(Error::new(Step::Supervisor, "an argument or variable holds a NUL byte; remove it")),
    };
    let _ = channel.send(&Event::NotStarted(errno), None);
    process::exit(code)
}

fn open_listeners(policy: &Policy, channel: &Channel) -> Result<()> {
    checkpoint(Step::Network)?;
    for (index, listener) in policy.listeners.iter().enumerate() {
        let (Listener::Tcp(address) | Listener::Udp(address)) = *listener;
        let socket = match bind(*listener) {
            Err(error) if lacks_ipv6(address, &error) => continue,
            bound => bound.at(Step::Network, address.to_string().as_ref())?,
        };
        channel.send(&Event::Listening(index), Some(socket.as_fd())).during(Step::Supervisor)?;
    }
    Ok(())
}

fn bind(listener: Listener) -> io::Result<OwnedFd> {
    match listener {
        Listener::Tcp(address) => {
            let socket = TcpListener::bind(address)?;
            listen(&socket, Backlog::MAXCONN)?;
            Ok(socket.into())
        }
        Listener::Udp(address) => Ok(UdpSocket::bind(address)?.into()),
    }
}

fn lacks_ipv6(address: SocketAddr, error: &io::Error) -> bool {
    address.is_ipv6() && matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL))
}

/// Waits until one of the descriptors has its event, or it is time for a patrol. Says which have.
fn wait<const N: usize>(awaited: [(Option<BorrowedFd<'_>>, PollFlags); N]) -> nix::Result<[bool; N]> {
    let mut fds = Vec::from_iter(awaited.iter().filter_map(|(fd, event)| Some(PollFd::new((*fd)?, *event))));
    retry(|| poll(&mut fds, PATROL_MS))?;
    let mut events = fds.iter().map(|fd| fd.revents().unwrap_or(PollFlags::empty()));
    Ok(awaited.map(|(fd, event)| fd.and_then(|_| events.next()).is_some_and(|events| events.intersects(event))))
}

fn watch(
    child: Pid,
    policy: &Policy,
    channel: &Channel,
    child_news: &UnixStream,
    questions: Option<&OwnedFd>,
    walls: &mut impl Walls,
) -> Result<Status> {
    let report = |event: &Event| channel.send(event, None).during(Step::Supervisor);
    let mut patrolled = std::time::Instant::now();
    loop {
        // A supervisor that cannot watch must not let the jail go on.
        let [asked, _, questioned, alarmed] = wait([
            (Some(channel.as_fd()), PollFlags::POLLIN | PollFlags::POLLHUP | PollFlags::POLLERR),
            (Some(child_news.as_fd()), PollFlags::POLLIN),
            (questions.map(AsFd::as_fd), PollFlags::POLLIN),
            (walls.alarm().map(AsFd::as_fd), PollFlags::POLLPRI),
        ])
        .during(Step::Supervisor)?;
        if let Some(questions) = questions.filter(|_| questioned) {
            walls.answer(questions);
        }
        let _ = (&*child_news).read(&mut [0; 256]);
        let ended = reap(child, || report(&Event::Stopped))?;
        if ended.is_some() || alarmed || patrolled.elapsed().as_millis() >= PATROL_MS.into() {
            walls.patrol()?.iter().try_for_each(report)?;
            walls.retry_postponed();
            patrolled = std::time::Instant::now();
        }
        if let Some(status) = ended {
            return Ok(status);
        }
        if asked {
            obey(child, policy, channel, walls)?;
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

fn obey(child: Pid, policy: &Policy, channel: &Channel, walls: &mut impl Walls) -> Result<()> {
    let (request, fd) = channel.receive().during(Step::Supervisor)?;
    match request {
        Request::Guest => fd.into_iter().for_each(|socket| guest::admit(socket, policy, walls)),
        Request::Mount(grant) => {
            let mounted = fd.ok_or(io::ErrorKind::InvalidInput.into()).and_then(|tree| walls.mount(grant, tree));
            channel.send(&Event::Mounted(mounted.map_err(|error| error.to_string())), None).during(Step::Supervisor)?;
        }
        Request::Start => {}
        Request::HostPort(port) => walls.allow_host_port(port),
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

/// Returns a socket that is readable when a child has news.
fn take_signals() -> io::Result<UnixStream> {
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
