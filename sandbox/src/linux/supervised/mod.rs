//! The `landlock` backend, for hosts that refuse namespaces. The jail shares the host's files, network and processes.
//! Landlock guards the files' contents, and the supervisor does for the jail the few calls that Landlock cannot judge.
//!
//! Two processes stay outside the walls. The supervisor starts the command and answers its calls. Its parent, the
//! keeper, only waits. Each ends the jail if the other dies.

mod accounts;
mod acl;
mod addresses;
mod attributes;
mod caller;
mod datagrams;
mod entries;
mod filter;
mod lending;
mod loopback;
mod members;
mod procfs;
mod reach;
mod slot;
mod sockets;
mod targets;
mod terminals;
mod unix;

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{ForkResult, Pid, fork, getppid, setsid};
use rustix::process::{PidfdFlags, pidfd_open};

use self::caller::Caller;
use self::filter::Topic;
use self::lending::Loan;
pub use self::lending::usual_owner;
use self::members::Members;
use self::reach::{Mediation, Reach};
use self::slot::Slot;
use self::sockets::Sockets;
use super::notify::{self, Call, Reply};
use super::seccomp::{self, Options};
use super::{capabilities, identity, landlock, limits, tracing};
use crate::channel::{Channel, Event, retry};
use crate::error::{During, Error, Result, Step};
use crate::supervisor::{Supervisor, Walls};
use crate::switches::checkpoint;
use crate::{Listener, Policy};

/// An error is a rule that this backend cannot enforce.
pub fn check(policy: &Policy) -> Result<()> {
    let refuse = |cause: &str| Err(Error::new(Step::Rule, format!("{cause}, or run brig where it may use namespaces")));
    if policy.limits.scratch_bytes.is_some() {
        return refuse("`sandbox.limits.tmp_size` needs a mount; remove it");
    }
    if policy.limits.processes.is_some() && !nix::unistd::geteuid().is_root() {
        return refuse("`sandbox.limits.processes` would count all of your processes; remove it");
    }
    match policy.grants.iter().find(|grant| grant.needs_mount()) {
        Some(grant) => refuse(&format!("{} needs a mount; grant a real folder", grant.path.display())),
        None => Ok(()),
    }
}

struct SupervisedWalls<'a> {
    policy: &'a Policy,
    abi: u32,
    reach: &'a Reach,
    rules: landlock::Rules,
    members: Members,
    sockets: Sockets,
    /// The calls that would have blocked, each with its id, thread, number and arguments.
    postponed: Vec<(OwnedFd, u64, i32, libc::c_long, [u64; 6])>,
    loan: Option<&'a Loan<'a>>,
    keeper: Pid,
    /// A byte on it tells the keeper that nothing is left to do.
    cleared: PipeWriter,
}

pub(crate) fn run(supervisor: Supervisor<'_>) -> Result<()> {
    let (policy, channel) = (supervisor.policy, supervisor.channel);
    // Not "brig", so that it outlives a `killall brig`.
    prctl::set_name(c"jail-keeper").during(Step::Supervisor)?;
    let abi = landlock::abi()?;
    caller::check_memory_can_be_read()?;
    identity::refuse_disguised_root()?;
    let slot =
        Slot::take(policy.shared.lasting_folder.as_ref().map_or(&policy.cwd, AsRef::as_ref)).during(Step::Network)?;
    let mut reach = Reach::of(policy)?;
    if lending::shares_a_folder(policy, &reach) {
        reach.mediation = Mediation::Everything;
    }
    let loan = Loan::for_root(policy, &reach, &slot)?;
    let (is_cleared, cleared) = io::pipe().during(Step::Supervisor)?;
    prctl::set_child_subreaper(true).during(Step::Supervisor)?;
    let keeper = Pid::this();
    // SAFETY: the supervisor has one thread.
    if let ForkResult::Parent { child } = unsafe { fork() }.during(Step::Supervisor)? {
        drop((supervisor, cleared));
        return keep(child, channel, is_cleared, loan.as_ref());
    }

    setsid().during(Step::Supervisor)?;
    prctl::set_name(c"brig").and_then(|()| prctl::set_child_subreaper(true)).during(Step::Supervisor)?;
    let mut rules = landlock::Rules::without_tcp(abi, &supervisor.streams)?;
    reach.add_rules(policy, &mut rules)?;
    match &loan {
        Some(loan) => loan.begin(&supervisor.streams)?,
        None => capabilities::drop_held()?,
    }
    prctl::set_dumpable(false).during(Step::Identity)?;
    channel.send(&Event::Loopback(slot.loopback.addresses()), None).during(Step::Supervisor)?;
    let mut at_own_address = policy.clone();
    for Listener::Tcp(address) | Listener::Udp(address) in &mut at_own_address.listeners {
        address.set_ip(slot.loopback.main.into());
    }
    let walls = SupervisedWalls {
        policy,
        abi,
        reach: &reach,
        rules,
        members: Members::of_this_process(),
        sockets: Sockets::new(policy, &slot).during(Step::Network)?,
        postponed: Vec::new(),
        loan: loan.as_ref(),
        keeper,
        cleared,
    };
    Supervisor { policy: &at_own_address, ..supervisor }.run(walls)
}

/// In the keeper: waits for the end of the supervisor or of the launcher, and sees that the jail ends too.
fn keep(supervisor: Pid, channel: &Channel, mut is_cleared: PipeReader, loan: Option<&Loan<'_>>) -> Result<()> {
    let wait = || -> io::Result<()> {
        let pid = rustix::process::Pid::from_raw(supervisor.as_raw()).ok_or(io::ErrorKind::InvalidInput)?;
        let ended = pidfd_open(pid, PidfdFlags::empty())?;
        // A hang-up is reported whatever is asked for.
        let mut fds = [PollFd::new(ended.as_fd(), PollFlags::POLLIN), PollFd::new(channel.as_fd(), PollFlags::empty())];
        Ok(retry(|| poll(&mut fds, PollTimeout::NONE)).map(drop)?)
    };
    let waited = wait();
    members::end_descendants();
    if is_cleared.read_exact(&mut [0]).is_err() {
        loan.into_iter().for_each(Loan::end);
    }
    waited.during(Step::Supervisor)
}

impl SupervisedWalls<'_> {
    fn serve(&mut self, call: Call<'_>) {
        let caller = Caller::new(call);
        if accounts::is_asked(&caller) {
            return accounts::serve(&caller, self.policy, self.reach);
        }
        let reply = match filter::topic(caller.call.number) {
            Topic::Attributes => attributes::answer(&caller, self.reach, self.loan),
            Topic::Entries => entries::answer(&caller, self.reach, &self.members, self.loan),
            Topic::Sockets => self.sockets.answer(&caller, self.reach, &self.members),
            Topic::Targets => targets::answer(&call, &self.members),
            Topic::Tracing => tracing::judge(&call),
        };
        if let Ok(Reply::Later) = reply
            && let Ok(listener) = call.listener.try_clone_to_owned()
        {
            return self.postponed.push((listener, call.id, call.thread, call.number, call.args));
        }
        call.reply(reply.and_then(|reply| if let Reply::Later = reply { Err(nix::Error::EAGAIN) } else { Ok(reply) }));
    }
}

impl Walls for SupervisedWalls<'_> {
    fn confine(&mut self, terminal: Option<&OwnedFd>) -> Result<Option<OwnedFd>> {
        limits::enforce_on_shared_ids(&self.policy.limits, self.loan.is_some())?;
        checkpoint(Step::Capabilities)?;
        capabilities::drop_held()?;
        terminal.map(|terminal| self.rules.add(terminal, landlock::Rights::Device)).transpose()?;
        self.rules.enter()?;
        let may_trace_any = self.policy.may_trace_any;
        seccomp::load(&seccomp::compile(Options { deny_setuid: self.loan.is_some(), may_trace_any })?)?;
        let program = filter::compile(self.abi, self.reach, may_trace_any);
        notify::listen(program).map(Some).during(Step::Seccomp)
    }

    fn answer(&mut self, questions: &OwnedFd) {
        Call::receive(questions.as_fd()).into_iter().for_each(|call| self.serve(call));
    }

    fn retry_postponed(&mut self) {
        self.sockets.release_ports();
        for (listener, id, thread, number, args) in std::mem::take(&mut self.postponed) {
            self.serve(Call { listener: listener.as_fd(), id, thread, number, args });
        }
    }

    fn forget_calls(&mut self) {
        self.postponed.clear();
        self.sockets.forget_all();
    }

    fn patrol(&mut self) -> Result<Vec<Event>> {
        if getppid() == self.keeper { Ok(Vec::new()) } else { Err(Error::new(Step::Supervisor, "it was killed")) }
    }

    fn allow_host_port(&mut self, port: u16) {
        self.sockets.allow_host_port(port);
    }

    fn signal_all(&self, _command: Pid, signal: Signal) {
        self.members.all().iter().for_each(|member| _ = nix::sys::signal::kill(member.pid, signal));
    }

    fn clear(&mut self, _command: Pid) {
        members::end_descendants();
        self.loan.into_iter().for_each(Loan::end);
        let _ = self.cleared.write_all(&[0]);
    }
}

/// Runs `create` under the caller's umask.
fn with_umask<T>(caller: &Caller<'_>, create: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    let own = umask(Mode::from_bits_truncate(caller.umask()?));
    let created = create();
    umask(own);
    created
}
