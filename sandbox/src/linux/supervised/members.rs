//! Finding and ending the jail's processes. The supervisor is a subreaper, so whatever forks away stays its descendant.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgrp};

use crate::linux::tracing::{descends_from, status_field};

const FILTERS: &str = "Seccomp_filters:";

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub group: Pid,
    parent: Pid,
}

pub struct Members {
    supervisor: Pid,
    /// How many seccomp filters the supervisor has. Its helpers have no more, and the jail's processes do.
    filters: Option<i32>,
}

fn processes() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name before it is the process's own choice. Then come the state, the parent and the group.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let mut ids = fields.split_whitespace().skip(1).map_while(|id| id.parse().ok().map(Pid::from_raw));
        Some(Process { pid, parent: ids.next()?, group: ids.next()? })
    })
}

/// Each descriptor's number, with what /proc says that it holds.
pub fn descriptors(process: i32) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path().read_link().ok()?)))
}

impl Members {
    pub fn of_this_process() -> Members {
        Members { supervisor: Pid::this(), filters: status_field(Pid::this().as_raw(), FILTERS) }
    }

    fn is_confined(&self, thread: i32) -> bool {
        status_field(thread, FILTERS) > self.filters
    }

    pub fn has(&self, thread: i32) -> bool {
        descends_from(thread, self.supervisor.as_raw()) && self.is_confined(thread)
    }

    pub fn all(&self) -> Vec<Process> {
        let mut children = BTreeMap::<Pid, Vec<Process>>::new();
        processes().for_each(|process| children.entry(process.parent).or_default().push(process));
        let (mut found, mut parents) = (Vec::new(), vec![self.supervisor]);
        while let Some(parent) = parents.pop() {
            let below = children.remove(&parent).unwrap_or_default();
            parents.extend(below.iter().map(|process| process.pid));
            found.extend(below);
        }
        found.retain(|process| self.is_confined(process.pid.as_raw()));
        found
    }
}

/// Kills all that is below this process, and waits until it is gone.
///
/// A process could fork and exit faster than it can be found. But `killpg` reaches a group's newest member too, and
/// nothing can leave its group now, since `setsid` and `setpgid` wait for an answer. Only children are killed by
/// their pids, which cannot pass to another process before they are reaped.
pub fn end_descendants() {
    while reap() != Err(Errno::ECHILD) {
        for child in processes().filter(|process| process.parent == Pid::this()) {
            let _ = kill(child.pid, Signal::SIGKILL);
            if child.group != getpgrp() && child.group.as_raw() > 1 {
                let _ = killpg(child.group, Signal::SIGKILL);
            }
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Collects the children that have ended, but so few that one that keeps forking cannot hold up the next round.
fn reap() -> nix::Result<()> {
    for _ in 0..4096 {
        // SAFETY: the call takes a null pointer in place of the status.
        if Errno::result(unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) })? == 0 {
            break;
        }
    }
    Ok(())
}
