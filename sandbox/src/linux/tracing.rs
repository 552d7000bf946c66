//! Letting a process trace its descendants and no one else, with or without Yama.
//!
//! A second seccomp filter hands init each call that attaches to a process, changes it or reads its
//! memory. The target's pid is in a register, so the caller cannot change it once init has looked.
//!
//! The target could end, and another process get its pid, between init's answer and the call. So the
//! calls that change a tracee are judged as well as the one that attaches.

use std::os::fd::{AsFd, OwnedFd};

use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};
use nix::errno::Errno;
use seccompiler::BpfProgram;

use super::notify::{self, Call, Reply};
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

/// The filter that hands the supervisor the calls to judge.
pub fn questions() -> BpfProgram {
    filter(SECCOMP_RET_USER_NOTIF, &UNJUDGED, SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF)
}

/// In the command's process. Returns the descriptor on which init is asked.
pub fn restrict() -> Result<Option<OwnedFd>> {
    match notify::listen(questions()) {
        Ok(listener) => Ok(Some(listener)),
        // A process can have one listener, and some containers have taken it. Then nothing may attach.
        Err(Errno::EBUSY) => seccomp::load(&filter(REFUSED, &ATTACHING, REFUSED, SECCOMP_RET_ALLOW)).map(|()| None),
        Err(errno) => Err(errno).during(Step::Seccomp),
    }
}

/// In init: takes one call from `listener`, and lets it go on or fail. The caller may have gone meanwhile.
pub fn answer(listener: &OwnedFd) {
    Call::receive(listener.as_fd()).into_iter().for_each(|call| call.reply(judge(&call)));
}

pub fn judge(call: &Call<'_>) -> nix::Result<Reply> {
    let target = call.int(usize::from(call.number == libc::SYS_ptrace));
    let process = status_field(call.thread, "Tgid:").ok_or(Errno::ESRCH)?;
    status_field(target, "PPid:").ok_or(Errno::ESRCH)?;
    if descends_from(target, process) || share_memory(call.thread, target) {
        Ok(Reply::Continue)
    } else {
        Err(Errno::EPERM)
    }
}

pub fn descends_from(thread: i32, process: i32) -> bool {
    let ancestors = std::iter::successors(Some(thread), |pid| status_field(*pid, "PPid:"));
    ancestors.skip(1).take(DEEPEST).any(|pid| pid == process)
}

/// A thread chooses its own name, which need not be UTF-8. The kernel escapes a line break in it.
pub fn status_text(thread: i32, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

pub fn status_field(thread: i32, name: &str) -> Option<i32> {
    status_text(thread, name)?.parse().ok()
}

/// LeakSanitizer stops a program's threads from a child that shares their memory, and so gains nothing by it.
fn share_memory(one: i32, other: i32) -> bool {
    // SAFETY: this kind of `kcmp` takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0usize, 0usize) == 0 }
}
