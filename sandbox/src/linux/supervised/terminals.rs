//! The terminals that the jail makes. They lie among the host's in /dev/pts, for which Landlock has no rule, so the
//! supervisor opens one for a jail that holds its master side.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::OFlag;

use super::entries::open_at_once;
use super::members::{Members, descriptors};

pub fn number(path: &Path) -> Option<u32> {
    path.strip_prefix("/dev/pts").ok()?.to_str()?.parse().ok()
}

fn holds_master(process: i32, number: u32) -> bool {
    let is_master = |fd: &str| {
        let facts = std::fs::read_to_string(format!("/proc/{process}/fdinfo/{fd}")).unwrap_or_default();
        facts
            .lines()
            .any(|line| line.strip_prefix("tty-index:").is_some_and(|index| index.trim().parse() == Ok(number)))
    };
    descriptors(process).any(|(fd, target)| target.starts_with("/dev") && target.ends_with("ptmx") && is_master(&fd))
}

pub fn open_own(number: u32, flags: OFlag, caller: i32, members: &Members) -> Option<nix::Result<OwnedFd>> {
    let is_own =
        || holds_master(caller, number) || members.all().iter().any(|it| holds_master(it.pid.as_raw(), number));
    let opened = is_own().then(|| open_at_once(format!("/dev/pts/{number}").as_ref(), flags - OFlag::O_CREAT))?;
    // The number could have passed to a terminal of the host's meanwhile. Now that it is open, it cannot.
    is_own().then_some(opened)
}
