//! A jail as the async side of the launcher sees it.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use brig_sandbox::{Event, Grant, Jail, Limit, Limits, Status};
use nix::sys::signal::Signal;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpSocket, UnixStream};
use tokio::sync::{mpsc, oneshot};

use crate::config::Size;
use crate::host::threads::off_runtime;
use crate::store::audit::{Audit, Entry};

enum Wish {
    /// Whether for IPv6, and where to send it.
    Socket(bool, oneshot::Sender<Option<OwnedFd>>),
    Mount(Grant, OwnedFd, oneshot::Sender<Result<(), String>>),
    Guest(OwnedFd),
    HostPort(u16),
    Kill,
}

/// The way to a jail for the tasks that do not own it. It works while [`RunningJail::next`] is polled.
#[derive(Clone)]
pub struct Remote {
    wishes: mpsc::UnboundedSender<Wish>,
    /// Where the jail's servers are.
    pub localhost: [IpAddr; 2],
}

/// Dropping it ends every process in the jail.
pub struct RunningJail {
    jail: Jail,
    /// Only ever waited on: it is the jail's own socket.
    news: UnixStream,
    audit: Arc<Audit>,
    limits: Limits,
    has_ended: bool,
    pub(super) remote: Remote,
    wishes: mpsc::UnboundedReceiver<Wish>,
    mounting: VecDeque<oneshot::Sender<Result<(), String>>>,
    waiting: VecDeque<oneshot::Sender<Option<OwnedFd>>>,
}

#[derive(Debug)]
pub enum JailEvent {
    Stopped,
    NotStarted(io::Error),
    Ended(Status),
}

impl Remote {
    /// An unconnected TCP socket on the jail's loopback.
    pub async fn socket(&self, ipv6: bool) -> io::Result<TcpSocket> {
        let (sender, answer) = oneshot::channel();
        let _ = self.wishes.send(Wish::Socket(ipv6, sender));
        let socket = std::net::TcpStream::from(answer.await.ok().flatten().ok_or(io::ErrorKind::NotConnected)?);
        socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true))?;
        Ok(TcpSocket::from_std_stream(socket))
    }

    /// Any port can be had, since the launcher's user owns the jail's namespaces.
    pub async fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.socket(address.is_ipv6()).await?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    }

    pub async fn add_route(&self, index: usize, route: (Ipv4Addr, u8)) -> Result<()> {
        Ok(brig_sandbox::add_route(self.socket(false).await?.as_fd(), index, route)?)
    }

    /// The error says why the jail could not take it.
    pub async fn mount(&self, grant: Grant) -> Result<(), String> {
        let opened = off_runtime(move || brig_sandbox::open_grant(&grant).map(|tree| (grant, tree))).await;
        let (grant, tree) = opened.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        let (sender, answer) = oneshot::channel();
        let _ = self.wishes.send(Wish::Mount(grant, tree, sender));
        answer.await.unwrap_or_else(|_| Err("the jail has ended".into()))
    }

    pub fn admit_guest(&self, socket: OwnedFd) {
        let _ = self.wishes.send(Wish::Guest(socket));
    }

    /// Once it returns, the supervisor has the port: it answers requests in order.
    pub async fn allow_host_port(&self, port: u16) -> io::Result<()> {
        let _ = self.wishes.send(Wish::HostPort(port));
        self.socket(false).await.map(drop)
    }

    pub fn kill(&self) {
        let _ = self.wishes.send(Wish::Kill);
    }
}

impl RunningJail {
    pub fn new(jail: Jail, audit: Arc<Audit>, limits: Limits) -> io::Result<RunningJail> {
        let (sender, wishes) = mpsc::unbounded_channel();
        let news = std::os::unix::net::UnixStream::from(jail.as_fd().try_clone_to_owned()?);
        news.set_nonblocking(true)?;
        Ok(RunningJail {
            remote: Remote { wishes: sender, localhost: jail.localhost() },
            jail,
            news: UnixStream::from_std(news)?,
            audit,
            limits,
            mounting: VecDeque::new(),
            wishes,
            waiting: VecDeque::new(),
            has_ended: false,
        })
    }

    /// Whether the supervisor has said that no process is left.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn signal(&self, signal: Signal) {
        self.jail.signal(signal);
    }

    pub fn signal_all(&self, signal: Signal) {
        self.jail.signal_all(signal);
    }

    /// The next thing that the caller must act on. Safe to cancel.
    pub async fn next(&mut self) -> Result<JailEvent> {
        loop {
            let (event, fd) = tokio::select! {
                news = self.news.async_io(Interest::READABLE, || self.jail.poll().ok_or(io::ErrorKind::WouldBlock.into())) => news?,
                // A few at a time, so that neither side can fill the socket and block the other.
                Some(wish) = self.wishes.recv(), if self.waiting.len() < 16 => {
                    self.grant(wish);
                    continue;
                }
            };
            match event {
                Event::Ended(status) => {
                    // A supervisor that was killed is told as a death by SIGKILL, and vouches for nothing.
                    self.has_ended = matches!(status, Status::Exited(_));
                    return Ok(JailEvent::Ended(status));
                }
                Event::Stopped => return Ok(JailEvent::Stopped),
                Event::NotStarted(errno) => return Ok(JailEvent::NotStarted(io::Error::from_raw_os_error(errno))),
                Event::Failed(error) => return Err(error.into()),
                Event::Socket => drop(self.waiting.pop_front().map(|waiter| waiter.send(fd))),
                Event::Mounted(result) => drop(self.mounting.pop_front().map(|waiter| waiter.send(result))),
                Event::Guarded(path) => self.audit.log(Entry::Guard { path }),
                Event::Reached(limit) => self.audit.notice(self.describe(limit)),
                Event::Listening(_) | Event::Loopback(_) | Event::Ready => {}
            }
        }
    }

    fn grant(&mut self, wish: Wish) {
        match wish {
            Wish::Socket(ipv6, waiter) => {
                self.jail.request_socket(ipv6);
                self.waiting.push_back(waiter);
            }
            Wish::Mount(grant, tree, waiter) => {
                self.jail.request_mount(grant, tree);
                self.mounting.push_back(waiter);
            }
            Wish::Guest(socket) => self.jail.admit_guest(socket),
            Wish::HostPort(port) => self.jail.allow_host_port(port),
            Wish::Kill => self.signal_all(Signal::SIGKILL),
        }
    }

    fn describe(&self, limit: Limit) -> String {
        let size = |bytes: Option<u64>| bytes.map(|bytes| Size(bytes).to_string());
        let (what, key, value) = match limit {
            Limit::Memory => ("memory, and a process was killed", "memory", size(self.limits.memory_bytes)),
            Limit::Processes => {
                ("processes and threads", "processes", self.limits.processes.map(|count| count.to_string()))
            }
            Limit::Scratch => ("the size of /tmp", "tmp_size", size(self.limits.scratch_bytes)),
        };
        format!(
            "the jail reached its limit on {what}. To raise it: sandbox.limits.{key} (now {})",
            value.as_deref().unwrap_or("the default")
        )
    }
}
