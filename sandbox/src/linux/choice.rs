//! Whether this host lets brig build a jail of namespaces.

use std::sync::OnceLock;

use caps::{CapSet, Capability};
use nix::mount::{MsFlags, mount};
use nix::sys::wait::{WaitStatus, waitpid};

use super::{NAMESPACES, remedy};
use crate::process;

/// Found out once. A trial costs as much as a launch, so it is made only on a host that shows a sign of refusing.
pub fn refuses_namespaces() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let is_admin = caps::has_cap(None, CapSet::Permitted, Capability::CAP_SYS_ADMIN).unwrap_or(false);
        match nix::unistd::geteuid().is_root() {
            true if !is_admin && super::identity::is_hosts_root() => true,
            // Under sudo the supervisor gets the capability, which a trial here would lack.
            false if is_admin => false,
            _ => remedy::may_refuse_namespaces() && !passes_trial(),
        }
    })
}

/// Ubuntu lets the namespaces be made and then refuses a mount, and a container's masks refuse a new /proc.
fn passes_trial() -> bool {
    match process::fork_into(NAMESPACES) {
        Ok(Some(child)) => crate::channel::retry(|| waitpid(child, None)) == Ok(WaitStatus::Exited(child, 0)),
        Ok(None) => {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            let mounted = mount(Some(c"proc"), c"/proc", Some(c"proc"), flags, None::<&std::ffi::CStr>);
            process::exit(mounted.is_err().into())
        }
        Err(_) => false,
    }
}
