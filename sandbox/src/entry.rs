//! Starting the supervisor, which is the launcher's own program, executed afresh.
//!
//! A fork would keep the launcher's memory, with its environment, logins and keys. The new process
//! gets nothing but a socket, and over that an [`Order`]. A constructor takes it over before `main`,
//! so a program that links this crate needs no hook.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::unistd::{dup2_stdin, getegid, geteuid, getgid, getuid, setsid};
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Event};
use crate::error::{During, Result, Step};
use crate::supervisor::{Supervisor, receive_streams};
use crate::{Policy, macos, process, switches, unconfined};

/// Set in the supervisor's environment. Not an argument, since sudo lets its users choose those.
const MARK: &str = "BRIG_IS_SUPERVISOR";
const NAME: &str = "brig-supervisor";

/// The first message to a supervisor. Three more follow, one for each of the command's streams.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub kind: Kind,
    pub policy: Policy,
    pub has_terminal: bool,
}

/// A backend, with what the launcher has prepared for it.
#[derive(Serialize, Deserialize)]
pub(crate) enum Kind {
    #[cfg(target_os = "linux")]
    Linux,
    #[cfg(target_os = "linux")]
    Landlock,
    /// No jail: it opens the one grant of its policy for a jail that runs already.
    #[cfg(target_os = "linux")]
    LateGrant,
    Macos(macos::Seatbelt),
    Unconfined,
}

/// Starts a supervisor, which waits for its order on `socket`.
pub(crate) fn spawn(socket: OwnedFd) -> Result<Child> {
    let program = own_program().during(Step::Supervisor)?;
    let mut command = Command::new(&program);
    command.arg0(NAME).env_clear().env(MARK, "1").envs(switches::all()).current_dir("/");
    command.stdin(socket).stdout(Stdio::null()).stderr(Stdio::null());
    #[cfg(target_os = "linux")]
    let _passed_on = crate::linux::PassedOn::raise();
    command.spawn().at(Step::Supervisor, &program)
}

/// This link leads to the running file, even if that was replaced or lies in a closed folder.
#[cfg(target_os = "linux")]
fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// macOS runs a program only by its path, where a jail may have put another since the first launch.
#[cfg(not(target_os = "linux"))]
fn own_program() -> io::Result<PathBuf> {
    use std::os::unix::fs::MetadataExt;
    static FIRST: std::sync::OnceLock<(u64, u64, i64)> = std::sync::OnceLock::new();
    let path = std::env::current_exe()?;
    let file = path.metadata().map(|file| (file.dev(), file.ino(), file.mtime()))?;
    if *FIRST.get_or_init(|| file) != file {
        return Err(io::Error::other(format!("{} was replaced while it ran; start it again", path.display())));
    }
    Ok(path)
}

// SAFETY: the loader calls each pointer in this section as a C function, and this is one.
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
#[used]
static CONSTRUCTOR: extern "C" fn() = take_over;

extern "C" fn take_over() {
    if std::env::var_os(MARK).is_none() {
        return;
    }
    // A setuid program would carry out any user's order with its owner's rights.
    let is_setid = getuid() != geteuid() || getgid() != getegid();
    if !is_setid
        && let Ok(channel) = take_channel()
        && let Err(error) = carry_out(&channel)
    {
        let _ = channel.send(&Event::Failed(error), None);
    }
    process::exit(125)
}

/// Sheds what `execve` keeps of the launcher, and moves the channel off standard input.
fn take_channel() -> io::Result<Channel> {
    // Leaves the host's terminal, which /dev/tty would otherwise open.
    setsid()?;
    process::reset_signals();
    // SAFETY: `main` has not run and never will, so nothing of ours holds a descriptor.
    unsafe { process::close_inherited() }?;
    let channel = io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(io::stdout())?;
    Ok(channel.into())
}

fn carry_out(channel: &Channel) -> Result<()> {
    let (Order { kind, policy, has_terminal }, _) = channel.receive().during(Step::Supervisor)?;
    let streams = receive_streams(channel)?;
    let supervisor = Supervisor { policy: &policy, channel, streams, has_terminal };
    match kind {
        #[cfg(target_os = "linux")]
        Kind::Linux => crate::linux::run(supervisor),
        #[cfg(target_os = "linux")]
        Kind::Landlock => crate::linux::supervised::run(supervisor),
        #[cfg(target_os = "linux")]
        Kind::LateGrant => crate::linux::open_late_grant(&policy, channel),
        Kind::Macos(seatbelt) => supervisor.run(seatbelt),
        Kind::Unconfined => supervisor.run(unconfined::NoWalls),
    }
}
