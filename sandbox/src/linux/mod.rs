//! The Linux backend. One file a layer; this one puts them in order.

mod capabilities;
mod cgroup;
mod guards;
mod host_sockets;
mod identity;
mod landlock;
mod limits;
mod loopback;
mod mount;
mod namespaces;
mod remedy;
mod seccomp;
mod sudo;
mod tree;

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

pub use self::identity::jail_ids;
pub use self::landlock::abi as landlock_abi;
pub use self::limits::DEFAULT_PROCESSES;
pub use self::remedy::apparmor_restricts;
pub(crate) use self::remedy::remedy;
pub use self::sudo::become_user;
use crate::Policy;
use crate::channel::{Channel, Event};
use crate::error::{During, Result, Step};
use crate::jail::{Resources, Stdio};
use crate::supervisor::{self, Walls};

struct LinuxWalls<'a> {
    policy: &'a Policy,
    identity: identity::Identity,
    /// The mounts that a root launcher made, until the tree is built of them.
    lent: BTreeMap<PathBuf, OwnedFd>,
    guards: guards::Guards<'a>,
    host_sockets: Option<host_sockets::HostSockets>,
    limits: limits::Gauges,
    rules: landlock::Rules,
}

pub(crate) fn spawn(policy: &Policy, stdio: Stdio, channel: Channel) -> Result<(Pid, Box<dyn Resources>)> {
    let abi = landlock::abi()?;
    let identity = identity::Identity::choose()?;
    let cgroups = cgroup::Cgroups::create(&policy.limits)?;
    let lent = identity.lend(policy, &stdio)?;
    let host_sockets = host_sockets::HostSockets::unless_landlock_covers(abi)?;

    let mut kept: Vec<_> = lent.values().map(AsRawFd::as_raw_fd).collect();
    kept.extend(host_sockets.as_ref().map(AsRawFd::as_raw_fd));
    let init = namespaces::clone(|| {
        supervisor::run(policy, stdio, channel, kept, || {
            let (guards, limits) = (guards::Guards::new(policy), limits::Gauges::new(&policy.limits));
            Ok(LinuxWalls {
                policy,
                identity,
                lent,
                guards,
                host_sockets,
                limits,
                rules: landlock::Rules::new(abi, policy)?,
            })
        })
    })?;

    // Init waits for the launcher's word, which follows these.
    if let Err(error) = identity.map(init).and_then(|()| cgroups.admit(init)) {
        let _ = (kill(init, Signal::SIGKILL), waitpid(init, None));
        return Err(error);
    }
    Ok((init, Box::new(cgroups)))
}

impl LinuxWalls<'_> {
    fn mask_host_sockets(&mut self) -> Result<()> {
        let Some(host_sockets) = &mut self.host_sockets else { return Ok(()) };
        host_sockets.exposed(self.policy)?.iter().try_for_each(|path| guards::mask_socket(path))
    }
}

impl Walls for LinuxWalls<'_> {
    fn build(&mut self, stdio: &Stdio) -> Result<()> {
        let sources = tree::Sources::open(self.policy, std::mem::take(&mut self.lent))?;
        self.identity.assume()?;
        let opened = tree::build(self.policy, sources)?;
        self.guards.mount()?;
        self.mask_host_sockets()?;
        self.rules.allow(opened, stdio)
    }

    /// Init itself stays outside seccomp and Landlock, and keeps its capabilities, since it must be able
    /// to mount a guard again. That also puts it beyond the command's reach: Landlock lets no one
    /// inspect a process outside its domain.
    fn prepare(&mut self, listen: impl FnOnce() -> Result<()>) -> Result<Option<OwnedFd>> {
        namespaces::unshare_the_rest()?;
        self.identity.assume()?;
        nix::unistd::sethostname("brig").during(Step::Namespaces)?;
        let network = loopback::raise(&self.policy.routes)?;
        listen()?;
        self.limits.enforce()?;
        capabilities::drop_all()?;
        seccomp::load(&seccomp::compile(self.identity.is_lent())?)?;
        Ok(Some(network))
    }

    fn join(&mut self, network: Option<OwnedFd>) -> Result<()> {
        let network = network.ok_or(Errno::EBADF).during(Step::Namespaces)?;
        nix::sched::setns(network, nix::sched::CloneFlags::CLONE_NEWNET).during(Step::Namespaces)
    }

    fn confine(&mut self) -> Result<()> {
        self.rules.enter()
    }

    fn alarm(&self) -> Option<&OwnedFd> {
        self.guards.mount_table()
    }

    fn patrol(&mut self) -> Result<Vec<Event>> {
        self.mask_host_sockets()?;
        let mended = self.guards.mend()?.into_iter().map(Event::Guarded);
        Ok(mended.chain(self.limits.newly_reached().into_iter().map(Event::Reached)).collect())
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
