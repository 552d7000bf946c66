//! Calls that name another process: to set its priority, CPUs, limits or group, or, where Landlock does not scope
//! signals, to signal it. The target's id is in a register, which the caller cannot change once it has been judged.

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::members::Members;
use crate::linux::notify::{Call, Reply};
use crate::linux::tracing::status_field;

pub fn answer(call: &Call<'_>, members: &Members) -> nix::Result<Reply> {
    match (call.number, call.int(0)) {
        (libc::SYS_setsid, _) => Ok(()),
        // The supervisor's group is in the command's session, and a signal to one's own group is not judged.
        (libc::SYS_setpgid, _) => judge_process(call.int(1), members).or_else(|_| judge_group(call.int(1), members)),
        (libc::SYS_kill, -1) => return signal_others(call, members),
        (libc::SYS_kill, target) => judge_either(target, members),
        (libc::SYS_fcntl, _) => judge_either(call.int(2), members),
        (libc::SYS_setpriority | libc::SYS_ioprio_set, _) => judge_process(call.int(1), members),
        (_, target) => judge_process(target, members),
    }
    .map(|()| Reply::Continue)
}

/// 0 stands for the caller.
fn judge_process(thread: i32, members: &Members) -> nix::Result<()> {
    match thread {
        _ if thread == 0 || members.has(thread) => Ok(()),
        _ if status_field(thread, "PPid:").is_some() => Err(Errno::EPERM),
        _ => Err(Errno::ESRCH),
    }
}

/// A group lies in one session, and the jail shares none with the host.
fn judge_group(group: i32, members: &Members) -> nix::Result<()> {
    match judge_process(group, members) {
        Err(Errno::ESRCH) if members.all().iter().any(|member| member.group.as_raw() == group) => Ok(()),
        by_leader => by_leader,
    }
}

fn judge_either(target: i32, members: &Members) -> nix::Result<()> {
    if target < 0 { judge_group(target.wrapping_neg(), members) } else { judge_process(target, members) }
}

/// `kill(-1)`, as a pid namespace would have it.
fn signal_others(call: &Call<'_>, members: &Members) -> nix::Result<Reply> {
    let signal = (call.int(1) != 0).then(|| Signal::try_from(call.int(1))).transpose()?;
    let caller = status_field(call.thread, "Tgid:").map(Pid::from_raw);
    let others = members.all().into_iter().filter(|member| Some(member.pid) != caller);
    match others.filter(|member| kill(member.pid, signal).is_ok()).count() {
        0 => Err(Errno::ESRCH),
        _ => Ok(Reply::Done(0)),
    }
}
