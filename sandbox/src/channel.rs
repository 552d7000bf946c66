//! The socket between launcher and supervisor, and the few messages that cross it.
//!
//! It is also the lifeline: the supervisor ends the jail when it reads end-of-file. Unlike a
//! parent-death signal, that needs no arming and does not depend on which thread forked.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Grant;
use crate::error::Error;

/// The landlock backend's filter lets this through unasked, as it must while the command's process hands over its listener.
#[cfg(target_os = "linux")]
const SENDING: MsgFlags = MsgFlags::MSG_NOSIGNAL;
#[cfg(not(target_os = "linux"))]
const SENDING: MsgFlags = MsgFlags::empty();

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// The host is ready for the command.
    Start,
    Signal(i32),
    SignalAll(i32),
    Socket {
        ipv6: bool,
    },
    HostPort(u16),
    /// Comes with a detached mount.
    Mount(Grant),
    /// Comes with the socket of a caller that has one more command to run.
    Guest,
}

/// What the supervisor reports.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Comes with the socket of the policy's listener of this index.
    Listening(usize),
    /// The addresses that stand for the jail's localhost on a loopback that it shares with the host.
    Loopback([std::net::IpAddr; 2]),
    /// The walls stand. Comes with the master side of the jail's terminal, if it has one.
    Ready,
    /// Answers [`crate::Jail::request_socket`], with a socket unless none could be made.
    Socket,
    /// Answers [`crate::Jail::request_mount`].
    Mounted(Result<(), String>),
    /// The host replaced a guarded path, and it is guarded again.
    Guarded(#[serde(with = "crate::any_path")] PathBuf),
    Reached(Limit),
    Stopped,
    /// The program could not be run, for this `errno`. [`Event::Ended`] follows.
    NotStarted(i32),
    Failed(Error),
    /// The command has ended, and so has everything that it left behind.
    Ended(Status),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Memory,
    Processes,
    Scratch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Exited(u8),
    Signalled(u8),
}

impl Status {
    /// As a shell reports it.
    pub fn code(self) -> u8 {
        match self {
            Status::Exited(code) => code,
            Status::Signalled(signal) => signal.saturating_add(128),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Channel(UnixStream);

impl Channel {
    /// One end, and the socket for another process to make the other of.
    pub fn pair() -> io::Result<(Channel, OwnedFd)> {
        UnixStream::pair().map(|(one, other)| (Channel(one), other.into()))
    }

    pub fn send(&self, message: &impl Serialize, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let frame = [&(body.len() as u32).to_ne_bytes()[..], &body].concat();
        let fds: Vec<RawFd> = fd.iter().map(AsRawFd::as_raw_fd).collect();
        let rights: Vec<ControlMessage<'_>> = fd.iter().map(|_| ControlMessage::ScmRights(&fds)).collect();
        let sent = retry(|| sendmsg::<()>(self.0.as_raw_fd(), &[IoSlice::new(&frame)], &rights, SENDING, None))?;
        (&self.0).write_all(&frame[sent..])
    }

    /// Waits for the next message. The other side's end is `UnexpectedEof`.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut length = [0u8; 4];
        let (read, raw) = retry(|| {
            let (mut space, mut buffers) = (nix::cmsg_space!(RawFd), [IoSliceMut::new(&mut length)]);
            let received = recvmsg::<()>(self.0.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::empty())?;
            let raw = received.cmsgs()?.find_map(|message| match message {
                ControlMessageOwned::ScmRights(fds) => fds.first().copied(),
                _ => None,
            });
            Ok((received.bytes, raw))
        })?;
        // SAFETY: the kernel has just installed this descriptor for us, and nothing else knows it.
        let fd = raw.map(|raw| unsafe { OwnedFd::from_raw_fd(raw) });
        if let Some(fd) = &fd {
            fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        (&self.0).read_exact(&mut length[read..])?;
        let mut body = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, fd))
    }

    pub fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Channel {
        Channel(socket.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(nix::Error::EINTR) => {}
            result => return result,
        }
    }
}
