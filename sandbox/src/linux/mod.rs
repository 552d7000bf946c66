//! The Linux backends. One file a layer; this one puts them in order for `namespaces`, and [`supervised`] for `landlock`.

mod capabilities;
mod cgroup;
mod cgroup_view;
mod choice;
mod guards;
mod host_sockets;
mod identity;
mod landlock;
mod late_grant;
mod limits;
mod loopback;
mod mount;
mod notify;
mod remedy;
mod seccomp;
mod sources;
mod stage;
mod sudo;
pub(crate) mod supervised;
mod tracing;
mod tree;

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, sethostname, setsid};

pub(crate) use self::cgroup::Cgroups;
pub use self::choice::refuses_namespaces;
use self::identity::Identity;
pub use self::identity::jail_ids;
pub use self::landlock::abi as landlock_abi;
pub(crate) use self::late_grant::open as open_late_grant;
pub use self::limits::DEFAULT_PROCESSES;
pub(crate) use self::loopback::add_route;
pub use self::remedy::apparmor_restricts;
pub(crate) use self::remedy::remedy;
use self::seccomp::Options;
pub(crate) use self::sudo::PassedOn;
pub use self::sudo::become_user;
pub use self::supervised::usual_owner;
use crate::channel::Event;
use crate::error::{During, Result, Step};
use crate::supervisor::{Supervisor, Walls};
use crate::switches::checkpoint;
use crate::{Grant, Policy, process};

const HOST_NAME: &str = "brig";
const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Init itself stays outside seccomp and Landlock, and keeps its capabilities, since it must be able
/// to mount a guard again. That also puts it beyond the command's reach: Landlock lets no one
/// inspect a process outside its domain.
struct LinuxWalls<'a> {
    /// With the grants that were added later.
    policy: Cow<'a, Policy>,
    identity: Identity,
    guards: guards::Guards<'a>,
    host_sockets: Option<host_sockets::HostSockets>,
    limits: limits::Gauges,
    rules: landlock::Rules,
}

/// Does what must be done outside the namespaces, and then goes on inside them, as init.
pub(crate) fn run(supervisor: Supervisor<'_>) -> Result<()> {
    let policy = supervisor.policy;
    // The kernel has named us after /proc/self/exe.
    prctl::set_name(c"brig").during(Step::Supervisor)?;
    let abi = landlock::abi()?;
    let identity = Identity::choose()?;
    let lent = identity.is_lent().then(|| identity.lend(policy, &supervisor.streams)).transpose()?;
    let cgroups = cgroup_view::read(policy);
    let host_sockets = host_sockets::HostSockets::unless_landlock_covers(abi)?;

    let (mut mapped, mapping) = io::pipe().during(Step::Supervisor)?;
    checkpoint(Step::Namespaces)?;
    if let Some(init) = process::fork_into(NAMESPACES).during(Step::Namespaces)? {
        drop((supervisor, lent));
        let released = release(init, identity, mapping);
        let _ = waitpid(init, None);
        return released;
    }
    drop(mapping);
    if mapped.read_exact(&mut [0]).is_err() {
        // The parent says why.
        return Ok(());
    }

    setsid().during(Step::Supervisor)?;
    let sources = lent.map_or_else(|| sources::open(policy), Ok)?;
    identity.assume()?;
    // The launcher takes the parent's end for the jail's. A change of user would clear this.
    prctl::set_pdeathsig(Signal::SIGKILL).during(Step::Supervisor)?;
    let opened = tree::build(policy, sources, &cgroups)?;
    let guards = guards::Guards::mount(policy)?;
    sethostname(HOST_NAME).during(Step::Namespaces)?;
    loopback::raise(&policy.routes)?;
    let rules = landlock::Rules::new(abi, policy, opened, &supervisor.streams)?;
    let limits = limits::Gauges::new(&policy.limits);
    let mut walls = LinuxWalls { policy: Cow::Borrowed(policy), identity, guards, host_sockets, limits, rules };
    walls.mask_host_sockets()?;
    supervisor.run(walls)
}

/// In init's parent: maps init's user, gives up all capabilities, and lets init go on.
fn release(init: Pid, identity: Identity, mut mapping: impl Write) -> Result<()> {
    identity.map(init)?;
    capabilities::drop_held()?;
    mapping.write_all(&[0]).during(Step::Supervisor)
}

impl LinuxWalls<'_> {
    fn mask_host_sockets(&mut self) -> Result<()> {
        let Some(host_sockets) = &mut self.host_sockets else { return Ok(()) };
        host_sockets.exposed(&self.policy)?.iter().try_for_each(|path| guards::mask_socket(path).at(Step::Guard, path))
    }
}

impl Walls for LinuxWalls<'_> {
    fn confine(&mut self, _terminal: Option<&OwnedFd>) -> Result<Option<OwnedFd>> {
        self.limits.enforce()?;
        capabilities::drop_all()?;
        self.rules.enter()?;
        let may_trace_any = self.policy.may_trace_any;
        seccomp::load(&seccomp::compile(Options { deny_setuid: self.identity.is_lent(), may_trace_any })?)?;
        if may_trace_any { Ok(None) } else { tracing::restrict() }
    }

    fn answer(&mut self, questions: &OwnedFd) {
        tracing::answer(questions);
    }

    fn alarm(&self) -> Option<&OwnedFd> {
        self.guards.mount_table()
    }

    fn patrol(&mut self) -> Result<Vec<Event>> {
        self.mask_host_sockets()?;
        let mended = self.guards.mend()?.into_iter().map(Event::Guarded);
        Ok(mended.chain(self.limits.newly_reached().into_iter().map(Event::Reached)).collect())
    }

    fn mount(&mut self, grant: Grant, tree: OwnedFd) -> io::Result<()> {
        // The jail runs, so it could connect before a mask was in place.
        if let Some(sockets) = &mut self.host_sockets
            && sockets.bound().map_err(io::Error::other)?.iter().any(|socket| socket.starts_with(&grant.path))
        {
            return Err(io::Error::other("it holds one of the host's sockets"));
        }
        late_grant::attach(&grant, &tree)?;
        self.policy.to_mut().grants.push(grant);
        Ok(())
    }

    fn signal_all(&self, _command: Pid, signal: Signal) {
        // We are pid 1 of a namespace, so -1 means the jail and nothing more.
        let _ = kill(Pid::from_raw(-1), signal);
    }

    fn clear(&mut self, command: Pid) {
        self.signal_all(command, Signal::SIGKILL);
        while waitpid(None, None) != Err(Errno::ECHILD) {}
    }
}
