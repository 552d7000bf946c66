//! /proc for a jail that must not read other processes' command lines. Landlock cannot tell one process's folder
//! from another's, so /proc then has no rule, and the supervisor opens in it what the jail may read.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, readlink};
use nix::sys::stat::fstat;

use super::caller::{Caller, by_descriptor};
use super::entries::open_at_once;
use super::members::Members;
use crate::linux::tracing::status_field;

pub const PROC: &str = "/proc";
/// What may be read of any process: enough for `ps`, and for /proc/mounts and /proc/net, which lead to the supervisor's.
const PUBLIC: [&str; 6] = ["comm", "mounts", "net", "stat", "statm", "status"];

/// Whether the file at the real path `path` may be read.
fn may_read(path: &Path, is_member: impl Fn(i32) -> bool) -> bool {
    let Ok(mut names) = path.strip_prefix(PROC).map(Path::iter) else { return false };
    match names.next().and_then(|name| name.to_str()?.parse().ok()) {
        Some(process) => names.next().is_some_and(|name| PUBLIC.iter().any(|it| name == *it)) || is_member(process),
        None => true,
    }
}

/// `path` from the root and as the supervisor must spell it, if it leads into /proc in one of the usual ways.
fn spelled_out(caller: &Caller<'_>, path: &Path) -> Option<PathBuf> {
    let (at, thread) = (caller.call.int(0), caller.call.thread);
    let path = if path.is_absolute() {
        path.to_owned()
    } else {
        Path::new(&readlink(&by_descriptor(caller.descriptor(at).ok()?)).ok()?).join(path)
    };
    let process = || status_field(thread, "Tgid:");
    if let Ok(rest) = path.strip_prefix("/proc/self") {
        Some(Path::new(&format!("/proc/{}", process()?)).join(rest))
    } else if let Ok(rest) = path.strip_prefix("/proc/thread-self") {
        Some(Path::new(&format!("/proc/{}/task/{thread}", process()?)).join(rest))
    } else {
        (path.starts_with(PROC) || path == Path::new("/etc/mtab")).then_some(path)
    }
}

/// None for a call that is left to the kernel, where Landlock refuses any file in /proc.
pub fn open(caller: &Caller<'_>, path: &Path, flags: OFlag, members: &Members) -> Option<nix::Result<OwnedFd>> {
    if flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC | OFlag::O_DIRECTORY) {
        return None;
    }
    let file = caller.find(libc::AT_FDCWD, &spelled_out(caller, path)?, 0).ok()?;
    let is_regular = fstat(&file.fd).ok()?.st_mode & libc::S_IFMT == libc::S_IFREG;
    // What is held stays the file of that process, even if its pid passes to another.
    (is_regular && may_read(&file.path, |process| members.has(process)))
        .then(|| open_at_once(&by_descriptor(&file.fd), flags & OFlag::O_NONBLOCK))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jails_own_processes_can_be_read_whole() {
        for (path, expected) in [
            ("/proc/cpuinfo", true),
            ("/proc/sys/kernel/osrelease", true),
            ("/proc/7/cmdline", true),
            ("/proc/8/status", true),
            ("/proc/8/net/tcp", true),
            ("/proc/8/cmdline", false),
            ("/proc/8/environ", false),
            ("/proc/8/task/7/cmdline", false),
            ("/etc/shadow", false),
        ] {
            assert_eq!(may_read(path.as_ref(), |process| process == 7), expected, "{path}");
        }
    }
}
