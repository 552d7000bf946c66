//! Letting a process trace its descendants and no one else, with or without Yama.
//!
//! A second seccomp filter hands init each call that attaches to a process, changes it or reads its
//! memory. The target's pid is in a register, so the caller cannot change it once init has looked.
//!
//! The target could end, and another process get its pid, between init's answer and the call. So the
//! calls that change a tracee are judged as well as the one that attaches.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, seccomp_notif, seccomp_notif_resp};
use nix::errno::Errno;
use seccompiler::BpfProgram;

use super::seccomp::{self, FIRST_ARGUMENT, NUMBER, jump_if, load_word, verdict};
use crate::error::{During, Result, Step};

/// The requests of `ptrace` that offer the caller to its parent, or only read, stop or resume a tracee.
const UNJUDGED: [u32; 13] = [
    libc::PTRACE_TRACEME as _,
    libc::PTRACE_PEEKTEXT as _,
    libc::PTRACE_PEEKDATA as _,
    libc::PTRACE_CONT as _,
    libc::PTRACE_SINGLESTEP as _,
    libc::PTRACE_SYSCALL as _,
    libc::PTRACE_DETACH as _,
    libc::PTRACE_INTERRUPT as _,
    libc::PTRACE_LISTEN as _,
    libc::PTRACE_GETEVENTMSG as _,
    libc::PTRACE_GETSIGINFO as _,
    libc::PTRACE_GETREGSET as _,
    libc::PTRACE_GET_SYSCALL_INFO as _,
];
const ATTACHING: [u32; 2] = [libc::PTRACE_ATTACH as _, libc::PTRACE_SEIZE as _];
const REFUSED: u32 = SECCOMP_RET_ERRNO | libc::EPERM as u32;
/// A longer chain of parents than this is refused.
const DEEPEST: usize = 256;
const KCMP_VM: libc::c_long = 1;

/// Answers `process_vm_readv` with `reading`, these `requests` of `ptrace` with `listed`, and any other
/// request with `others`. The main filter has dealt with other architectures.
fn filter(reading: u32, requests: &[u32], listed: u32, others: u32) -> BpfProgram {
    let mut program = vec![
        load_word(NUMBER),
        jump_if(libc::BPF_JEQ, libc::SYS_process_vm_readv as u32, 0, 1),
        verdict(reading),
        jump_if(libc::BPF_JEQ, libc::SYS_ptrace as u32, 1, 0),
        verdict(SECCOMP_RET_ALLOW),
        load_word(FIRST_ARGUMENT),
    ];
    for request in requests {
        program.extend([jump_if(libc::BPF_JEQ, *request, 0, 1), verdict(listed)]);
    }
    program.push(verdict(others));
    program
}

/// In the command's process. Returns the descriptor on which init is asked.
pub fn restrict() -> Result<Option<OwnedFd>> {
    let mut program = filter(SECCOMP_RET_USER_NOTIF, &UNJUDGED, SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF);
    let header = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel reads `header` and the instructions that it counts, which have the C layout.
    match Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &header) }) {
        // SAFETY: with NEW_LISTENER the call returns a new descriptor, which nothing else knows.
        Ok(listener) => Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })),
        // A process can have one listener, and some containers have taken it. Then nothing may attach.
        Err(Errno::EBUSY) => seccomp::load(&filter(REFUSED, &ATTACHING, REFUSED, SECCOMP_RET_ALLOW)).map(|()| None),
        Err(errno) => Err(errno).during(Step::Seccomp),
    }
}

/// In init: takes one call from `listener`, and lets it go on or fail. The caller may have gone meanwhile.
pub fn answer(listener: &OwnedFd) {
    // SAFETY: the struct holds only integers.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request writes one `seccomp_notif`, and `call` is one.
    if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } != 0 {
        return;
    }
    let target = call.data.args[usize::from(libc::c_long::from(call.data.nr) == libc::SYS_ptrace)];
    // The kernel reads a pid as 32 bits.
    let (error, flags) = match judge(call.pid as i32, target as i32) {
        Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Err(errno) => (-(errno as i32), 0),
    };
    let response = seccomp_notif_resp { id: call.id, val: 0, error, flags };
    // SAFETY: this request reads one `seccomp_notif_resp`, and `response` is one.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
}

/// Both are ids of threads.
fn judge(caller: i32, target: i32) -> nix::Result<()> {
    let process = status_field(caller, "Tgid:").ok_or(Errno::ESRCH)?;
    let parent = status_field(target, "PPid:").ok_or(Errno::ESRCH)?;
    let mut ancestors = std::iter::successors(Some(parent), |pid| status_field(*pid, "PPid:")).take(DEEPEST);
    if ancestors.any(|pid| pid == process) || share_memory(caller, target) { Ok(()) } else { Err(Errno::EPERM) }
}

/// A thread chooses its own name, which need not be UTF-8. The kernel escapes a line break in it.
fn status_field(thread: i32, name: &str) -> Option<i32> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

/// LeakSanitizer stops a program's threads from a child that shares their memory, and so gains nothing by it.
fn share_memory(one: i32, other: i32) -> bool {
    // SAFETY: this kind of `kcmp` takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0usize, 0usize) == 0 }
}
