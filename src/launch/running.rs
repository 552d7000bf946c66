//! A jail as the async side of the launcher sees it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use brig_sandbox::{Event, Jail, Limit, Limits, Status};
use nix::sys::signal::Signal;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use crate::config::Size;
use crate::store::audit::{Audit, Entry};

/// Asks for a socket on the jail's loopback: whether for IPv6, and where to send it.
pub type SocketWish = (bool, oneshot::Sender<Option<OwnedFd>>);

/// Dropping it ends every process in the jail.
pub struct RunningJail {
    jail: Jail,
    /// Only ever waited on: it is the jail's own socket.
    news: UnixStream,
    audit: Arc<Audit>,
    limits: Limits,
    has_ended: bool,
    pub(super) wish_for_socket: mpsc::UnboundedSender<SocketWish>,
    wishes: mpsc::UnboundedReceiver<SocketWish>,
    waiting: VecDeque<oneshot::Sender<Option<OwnedFd>>>,
}

#[derive(Debug)]
pub enum JailEvent {
    Stopped,
    NotStarted(io::Error),
    Ended(Status),
}

impl RunningJail {
    pub fn new(jail: Jail, audit: Arc<Audit>, limits: Limits) -> io::Result<RunningJail> {
        let (wish_for_socket, wishes) = mpsc::unbounded_channel();
        let news = std::os::unix::net::UnixStream::from(jail.as_fd().try_clone_to_owned()?);
        news.set_nonblocking(true)?;
        Ok(RunningJail {
            jail,
            news: UnixStream::from_std(news)?,
            audit,
            limits,
            wish_for_socket,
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
                Some((ipv6, waiter)) = self.wishes.recv(), if self.waiting.len() < 16 => {
                    self.jail.request_socket(ipv6);
                    self.waiting.push_back(waiter);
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
                Event::Guarded(path) => self.audit.log(Entry::Guard { path }),
                Event::Reached(limit) => self.audit.notice(self.describe(limit)),
                Event::Listening(_) | Event::Ready => {}
            }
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
