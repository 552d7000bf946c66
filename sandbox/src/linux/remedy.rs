//! Why a step failed on this host, and what to do about it.
//!
//! Hosts refuse a jail in many ways that all answer EPERM. So the step that failed is read together
//! with the host's settings.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use caps::{CapSet, Capability};
use libc::{EACCES, EBUSY, EINVAL, ENOSPC, ENOSYS, EOPNOTSUPP, EPERM};

use crate::error::{Error, Step};

const NAMESPACE_KINDS: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
const CONTAINER_OPTIONS: &str =
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined";

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().to_owned()
}

/// Whether this kernel gives a program with no AppArmor profile no capabilities in a user namespace.
pub fn apparmor_restricts() -> bool {
    match fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") {
        Ok(value) => value.trim() != "0",
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    }
}

/// The path of this program as a shell word, since sudo has a PATH of its own.
fn program() -> String {
    let path = std::env::current_exe().ok();
    let word = path.as_deref().and_then(Path::to_str).and_then(|path| shlex::try_quote(path).ok());
    word.map_or("brig".into(), Into::into)
}

fn has_filter() -> bool {
    read("/proc/self/status").contains("Seccomp:\t2")
}

/// A mount that hides a part of /proc. The kernel keeps empty folders for those that do no harm.
fn proc_mask() -> Option<String> {
    let mounts = read("/proc/self/mountinfo");
    let mut points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
    let is_mask =
        |point: &&str| point.starts_with("/proc/") && !["/proc/sys/fs/binfmt_misc", "/proc/fs/nfsd"].contains(point);
    points.find(is_mask).map(Into::into)
}

/// Whether this host has any of the settings that [`remedy`] would blame for a refusal.
pub fn may_refuse_namespaces() -> bool {
    has_filter()
        || apparmor_restricts()
        || read("/proc/self/attr/current").ends_with("(enforce)")
        || read("/proc/sys/kernel/unprivileged_userns_clone") == "0"
        || NAMESPACE_KINDS
            .iter()
            .any(|kind| ["", "0"].contains(&&*read(format!("/proc/sys/user/max_{kind}_namespaces"))))
        || proc_mask().is_some()
}

pub fn remedy(error: &Error) -> Option<String> {
    // EACCES for a path comes from that path's own permissions.
    let is_refused =
        matches!(error.errno, Some(EPERM | ENOSYS)) || error.errno == Some(EACCES) && !error.cause.starts_with('/');
    Some(match (error.step, error.errno) {
        (Step::Namespaces, Some(ENOSPC)) => or_landlock(&namespace_limit()),
        (Step::Namespaces, Some(EINVAL)) => {
            or_landlock("This kernel lacks a kind of namespace. Use one with CONFIG_USER_NS, CONFIG_PID_NS and CONFIG_NET_NS.")
        }
        (Step::Namespaces | Step::Identity | Step::Mount | Step::Proc | Step::Network, _) if is_refused => or_landlock(&refusal(error.step)?),
        (Step::IdmappedMount, Some(EPERM)) => {
            "Root may not idmap this mount: it belongs to the host outside this container, or is idmapped already. Pass `--backend landlock`, or run brig as an ordinary user.".into()
        }
        (Step::IdmappedMount, _) => {
            "Root's jail needs a filesystem with idmapped mounts, such as ext4, XFS or Btrfs. Move the folder to one, pass `--backend landlock`, or run brig as an ordinary user, with or without sudo.".into()
        }
        (Step::Lending, _) => {
            "Root's jail needs a container's default capabilities, and POSIX access lists on the way to its folders. Run brig as an ordinary user, or move the folder.".into()
        }
        (Step::Seccomp, Some(EBUSY)) => {
            "Another program, such as the container's runtime or a jail around this one, has seccomp's one listener. Start brig outside it.".into()
        }
        (Step::Landlock, errno) => {
            format!("{} brig does not run on namespaces and seccomp alone.", landlock(errno))
        }
        (Step::Limits, Some(EBUSY | EOPNOTSUPP)) => {
            "This container's top cgroup has processes, so it can have no limited ones below it. Limit the container instead, and remove the limit here.".into()
        }
        (Step::Limits, _) => {
            "Memory and CPU limits need a cgroup that you may write: start brig with `systemd-run --user --scope`, or remove the limit.".into()
        }
        _ => return None,
    })
}

fn or_landlock(for_namespaces: &str) -> String {
    format!(
        "With `--backend landlock`, brig needs no namespaces and no change to this host. To keep them: {for_namespaces}"
    )
}

fn namespace_limit() -> String {
    let is_zero = |kind: &&str| read(format!("/proc/sys/user/max_{kind}_namespaces")) == "0";
    match NAMESPACE_KINDS.into_iter().find(is_zero) {
        Some(kind) => format!(
            "This host's limit on {kind} namespaces is 0, for root too. To raise it: sudo sysctl user.max_{kind}_namespaces=15000"
        ),
        None => "This host's limit on namespaces is reached. End some jails or containers, or raise the limits that `sysctl user` lists.".into(),
    }
}

fn landlock(errno: Option<i32>) -> &'static str {
    match errno {
        Some(EOPNOTSUPP) => {
            "This kernel has Landlock turned off. Add `landlock` to the `lsm=` list on its command line, and reboot."
        }
        Some(EPERM | ENOSYS) if has_filter() => {
            "Either this kernel has no Landlock, or a seccomp filter hides it. Use Linux 6.1 or later with CONFIG_SECURITY_LANDLOCK, and a filter that allows the landlock_* calls."
        }
        Some(ENOSYS) => "This kernel has no Landlock. Use Linux 6.1 or later with CONFIG_SECURITY_LANDLOCK.",
        _ => "Use Linux 6.1 or later, with `landlock` in the kernel's `lsm=` list.",
    }
}

/// The causes that can be told for certain come first.
fn refusal(step: Step) -> Option<String> {
    let is_admin = caps::has_cap(None, CapSet::Permitted, Capability::CAP_SYS_ADMIN).unwrap_or(false);
    if nix::unistd::geteuid().is_root() && !is_admin && step == Step::Mount {
        return Some(format!(
            "Root has no CAP_SYS_ADMIN here, as in most containers, and needs it to keep the jail from being root. Run brig as an ordinary user, in a container started with: {CONTAINER_OPTIONS}"
        ));
    }
    if !is_admin && step == Step::Namespaces && read("/proc/sys/kernel/unprivileged_userns_clone") == "0" {
        return Some(format!(
            "This host keeps user namespaces for root. Start brig as `sudo {}`, which still acts as you, or allow them: sudo sysctl kernel.unprivileged_userns_clone=1",
            program()
        ));
    }
    let label = read("/proc/self/attr/current");
    if !is_admin && apparmor_restricts() && !label.ends_with(')') && !has_filter() {
        return Some(apparmor());
    }
    if let (Step::Proc, Some(mask)) = (step, proc_mask()) {
        return Some(format!(
            "A mount hides {mask}, as in most containers, and the kernel then gives out no new /proc. Start the container with `--security-opt systempaths=unconfined`, or in Kubernetes with `procMount: Unmasked`."
        ));
    }
    let refused = match step {
        Step::Namespaces | Step::Identity => "new user namespaces",
        Step::Network => "setting up a network",
        _ => "mounts",
    };
    if has_filter() {
        let or_else = if !is_admin && apparmor_restricts() {
            format!(" Outside a container: {}", apparmor())
        } else {
            String::new()
        };
        return Some(format!(
            "brig runs under a seccomp filter, such as a container's, which seems to refuse {refused}. Start the container with: {CONTAINER_OPTIONS}.{or_else}"
        ));
    }
    if let Some(profile) = label.strip_suffix(" (enforce)") {
        return Some(format!(
            "The AppArmor profile `{profile}` refuses {refused}. Start brig outside it, or the container with `--security-opt apparmor=unconfined`."
        ));
    }
    matches!(step, Step::Namespaces | Step::Identity).then(|| {
        format!(
            "This host refuses {refused}, as it does in a chroot or by a security module's rule. Leave the chroot, or start brig as `sudo {}`, which still acts as you.",
            program()
        )
    })
}

fn apparmor() -> String {
    format!(
        "AppArmor restricts user namespaces on this host, as on Ubuntu. Give brig a profile of its own, once: `sudo {0} doctor --fix`. Or start it as `sudo {0}`, which still acts as you. The last resort lifts the rule for every program: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
        program()
    )
}
