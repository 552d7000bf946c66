//! What to do about a step that failed on this host.

use crate::error::{Error, Step};

pub fn remedy(error: &Error) -> Option<String> {
    let remedy = match (error.step, error.errno) {
        (Step::Namespaces, Some(libc::ENOSPC)) => {
            "This host allows no more namespaces. As root: sysctl user.max_user_namespaces=15000"
        }
        (Step::Namespaces | Step::Identity, Some(_)) => {
            "This host forbids unprivileged user namespaces. Allow them, or run brig as root."
        }
        (Step::IdmappedMount, _) => {
            "Root needs a filesystem with idmapped mounts, such as ext4, XFS or Btrfs. Move the folder, or run brig as an ordinary user."
        }
        (Step::Landlock, _) => "Use Linux 6.1 or later, with `landlock` in the kernel's `lsm=` list.",
        (Step::Limits, _) => {
            "Memory and CPU limits need a cgroup that you may write: start brig with `systemd-run --user --scope`, or remove the limit."
        }
        _ => return None,
    };
    Some(remedy.into())
}
