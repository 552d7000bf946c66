//! seccomp's user notification: the kernel holds a system call of the jail's until the supervisor answers it.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::{c_long, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use nix::errno::Errno;
use seccompiler::BpfProgram;

/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS`, and its flag that runs the supervisor on the caller's CPU.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// Loads `program` in the command's process. Returns the descriptor on which the supervisor is asked.
pub fn listen(mut program: BpfProgram) -> nix::Result<OwnedFd> {
    let header = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel reads `header` and the instructions that it counts, which have the C layout.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &header) })?;
    // SAFETY: this request takes a number. Before Linux 6.6 it fails, and answers are only slower.
    unsafe { libc::ioctl(fd as RawFd, SET_FLAGS, SYNC_WAKE_UP) };
    // SAFETY: with NEW_LISTENER the call returns a new descriptor, which nothing else knows.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub enum Reply {
    /// The kernel goes on with the call, and reads its memory and descriptors anew. So this is only for a call that
    /// was judged by its registers, or that is harmless whatever its arguments are by then.
    Continue,
    /// The supervisor has done the call, with this result.
    Done(i64),
    /// The call would block, and is to be tried again.
    Later,
    /// The result is a copy of this descriptor, close-on-exec if the flags have `O_CLOEXEC`.
    Descriptor(OwnedFd, i32),
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub listener: BorrowedFd<'a>,
    pub id: u64,
    pub thread: i32,
    pub number: c_long,
    pub args: [u64; 6],
}

impl<'a> Call<'a> {
    /// Takes one call from `listener`, unless the caller has gone meanwhile.
    pub fn receive(listener: BorrowedFd<'a>) -> Option<Call<'a>> {
        // SAFETY: the struct holds only integers.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `seccomp_notif`, and `call` is one.
        let is_received = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } == 0;
        let (thread, number, args) = (call.pid as i32, call.data.nr.into(), call.data.args);
        is_received.then_some(Call { listener, id: call.id, thread, number, args })
    }

    /// An argument that the kernel reads as 32 bits.
    pub fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    /// Fails if the caller has gone, so that what was opened by its id may be another's.
    pub fn confirm(&self) -> nix::Result<()> {
        // SAFETY: this request reads one `u64`.
        Errno::result(unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.id) })
            .map(drop)
    }

    /// Gives the caller a copy of `fd`, and returns its number there.
    pub fn hand_in(&self, fd: &OwnedFd, flags: i32) -> nix::Result<i32> {
        let (srcfd, newfd_flags) = (fd.as_raw_fd() as u32, (flags & libc::O_CLOEXEC) as u32);
        self.add_descriptor(seccomp_notif_addfd { id: self.id, flags: 0, srcfd, newfd: 0, newfd_flags })
    }

    /// Makes the caller's descriptor `number` a close-on-exec copy of `fd`.
    pub fn replace(&self, number: i32, fd: &OwnedFd) -> nix::Result<()> {
        let (srcfd, newfd, newfd_flags) = (fd.as_raw_fd() as u32, number as u32, libc::O_CLOEXEC as u32);
        let flags = libc::SECCOMP_ADDFD_FLAG_SETFD as u32;
        self.add_descriptor(seccomp_notif_addfd { id: self.id, flags, srcfd, newfd, newfd_flags }).map(drop)
    }

    fn add_descriptor(&self, request: seccomp_notif_addfd) -> nix::Result<i32> {
        // A signal may interrupt the wait for the caller to take it.
        crate::channel::retry(|| {
            // SAFETY: this request reads one `seccomp_notif_addfd`, and `request` is one.
            Errno::result(unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
        })
    }

    pub fn reply(&self, reply: nix::Result<Reply>) {
        let (val, error, flags) = match reply {
            Ok(Reply::Later) => return,
            Ok(Reply::Descriptor(fd, flags)) => {
                let number = self.hand_in(&fd, flags);
                // A program that is still open for writing here could not be run.
                drop(fd);
                return self.reply(number.map(|number| Reply::Done(number.into())));
            }
            Ok(Reply::Continue) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Reply::Done(value)) => (value, 0, 0),
            Err(errno) => (0, -(errno as i32), 0),
        };
        let response = seccomp_notif_resp { id: self.id, val, error, flags };
        let _ = crate::channel::retry(|| {
            // SAFETY: this request reads one `seccomp_notif_resp`, and `response` is one.
            Errno::result(unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) })
        });
    }
}
