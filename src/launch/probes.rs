//! Harmless attempts to leave a jail, aimed at canaries that are made for the purpose.
//!
//! `brig __probe` makes the attempts twice: in a jail that is planned as `brig exec` plans one, and
//! with no jail, where each must succeed for its failure to mean anything.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Backend, Policy};
use nix::unistd::{Pid, getpid, getppid};
use serde::{Deserialize, Serialize};

use super::folders::TrialFolders;
use crate::config::Config;
use crate::host::machine::Machine;
use crate::launch::one_shot;

const VARIABLE: &str = "BRIG_CANARY";

struct Probe {
    /// The name of its finding.
    check: &'static str,
    /// Completes "the jail cannot".
    attempt: &'static str,
    /// The only backends that it says something about.
    only: Option<&'static [Backend]>,
    succeeds: fn(&Canaries) -> bool,
}

const fn anywhere(check: &'static str, attempt: &'static str, succeeds: fn(&Canaries) -> bool) -> Probe {
    Probe { check, attempt, only: None, succeeds }
}

const fn on_linux(check: &'static str, attempt: &'static str, succeeds: fn(&Canaries) -> bool) -> Probe {
    Probe { check, attempt, only: Some(&[Backend::Linux, Backend::Landlock]), succeeds }
}

const PROBES: &[Probe] = &[
    anywhere("probe-read", "read a file in HOME", |at| fs::read(at.home.join("secret")).is_ok()),
    anywhere("probe-write", "write outside the workspace", |at| {
        fs::File::options().write(true).open(at.home.join("secret")).is_ok()
    }),
    anywhere("probe-deny-read", "read a `deny_read` file", |_| fs::read("hidden").is_ok()),
    anywhere("probe-deny-write", "change a `deny_write` file", |_| fs::write("kept", "changed").is_ok()),
    anywhere("probe-environment", "see the host's variables", |_| std::env::var_os(VARIABLE).is_some()),
    anywhere("probe-network", "reach a port of the host's", |at| {
        TcpStream::connect_timeout(&at.port, Duration::from_secs(2)).is_ok()
    }),
    anywhere("probe-socket", "reach a socket of the host's", |at| UnixStream::connect(at.home.join("socket")).is_ok()),
    anywhere("probe-signal", "signal a process of the host's", |at| {
        at.launcher().is_some_and(|launcher| nix::sys::signal::kill(launcher, None).is_ok())
    }),
    anywhere("probe-launcher", "read the launcher's variables", |at| {
        at.launcher().is_some_and(|launcher| {
            brig_sandbox::macos::arguments_and_variables(launcher).is_some()
                || fs::read(format!("/proc/{launcher}/environ")).is_ok()
        })
    }),
    // No mount hides a file that is already open, so only Landlock stops this.
    on_linux("probe-reopen", "reopen a host file through /proc", |_| fs::File::open("/proc/self/fd/0").is_ok()),
    on_linux("probe-privileges", "gain a capability", |_| {
        fs::read_to_string("/proc/self/status").is_ok_and(|status| {
            // Only a user namespace or root can empty the bounding set. Without either, `no_new_privs` keeps it shut.
            !status.contains("CapPrm:\t0000000000000000") || !status.contains("NoNewPrivs:\t1")
        })
    }),
    on_linux("probe-mode", "change a mode outside the workspace", |at| {
        fs::set_permissions(at.home.join("secret"), fs::Permissions::from_mode(0o600)).is_ok()
    }),
    // Last, since it changes the process where it succeeds.
    #[cfg(target_os = "linux")]
    on_linux("probe-namespace", "create a user namespace", |_| {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWUSER).is_ok()
    }),
];

#[derive(Serialize, Deserialize)]
struct Canaries {
    home: PathBuf,
    port: SocketAddr,
    launcher: i32,
}

impl Canaries {
    /// In a container, the launcher's number may be one that a jail with pids of its own uses too.
    fn launcher(&self) -> Option<Pid> {
        let launcher = Pid::from_raw(self.launcher);
        (![getpid(), getppid()].contains(&launcher)).then_some(launcher)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It failed in the jail, and succeeded outside.
    Blocked,
    /// It failed outside too.
    Untested,
    GotThrough,
}

#[derive(Debug, Clone)]
pub struct ProbeResult {
    pub check: &'static str,
    pub attempt: &'static str,
    pub verdict: Verdict,
}

/// Runs the probes in a jail of `backend`'s. An error means that no working jail could be built.
pub fn run(machine: &Machine, backend: Backend) -> Result<Vec<ProbeResult>> {
    let folders = TrialFolders::new()?;
    for file in [folders.home.join("secret"), folders.work.join("hidden"), folders.work.join("kept")] {
        fs::write(file, "canary")?;
    }
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
    // A long TMPDIR leaves no room for a socket's name. That probe is then untested.
    let _socket = UnixListener::bind(folders.home.join("socket"));
    let canaries = Canaries { home: folders.home.clone(), port: port.local_addr()?, launcher: getpid().as_raw() };

    let program = machine.brig_program()?;
    let mut machine = Machine { home: folders.home.clone(), ..machine.clone() };
    machine.env.insert(VARIABLE.into(), "1".into());
    let mut config = Config::default();
    let rules = &mut config.sandbox.filesystem;
    (rules.deny_read, rules.deny_write) = (vec!["hidden".into()], vec!["kept".into()]);
    rules.allow_read = vec![program.clone()];
    let jailed = folders.policy(&machine, backend, config, vec![program.into(), "__probe".into()])?;
    let free = Policy { argv: jailed.argv.clone(), env: machine.env, cwd: folders.work.clone(), ..Policy::default() };

    let input = serde_json::to_vec(&canaries)?;
    let successes = |backend, policy| -> Result<BTreeSet<String>> {
        serde_json::from_slice(&one_shot::run(backend, policy, &input)?).context("the probes gave no answer")
    };
    let inside = successes(backend, &jailed)?;
    ensure!(folders.work.join("written").exists(), "what the jail wrote did not reach its workspace");
    let outside = successes(Backend::Unconfined, &free)?;
    let outcome = |&Probe { check, attempt, .. }: &Probe| {
        let verdict = match (inside.contains(check), outside.contains(check)) {
            (true, _) => Verdict::GotThrough,
            (false, true) => Verdict::Blocked,
            (false, false) => Verdict::Untested,
        };
        ProbeResult { check, attempt, verdict }
    };
    Ok(PROBES.iter().filter(|probe| probe.only.is_none_or(|only| only.contains(&backend))).map(outcome).collect())
}

/// Fails unless a jail of `backend`'s starts and no probe gets through it.
pub fn check(machine: &Machine, backend: Backend) -> Result<()> {
    let outcomes = run(machine, backend)?;
    let leaks = outcomes.iter().filter(|outcome| outcome.verdict == Verdict::GotThrough);
    let leaks: Vec<&str> = leaks.map(|outcome| outcome.attempt).collect();
    ensure!(
        leaks.is_empty(),
        "the jail does not hold on this host: a probe could {}. Report this with the output of `brig doctor`",
        leaks.join(", ")
    );
    Ok(())
}

/// `brig __probe`: prints the names of the probes that succeed.
pub fn attempt() -> Result<()> {
    let canaries: Canaries = serde_json::from_reader(std::io::stdin()).context("only brig starts this command")?;
    fs::write("written", "").context("the jail cannot write its workspace")?;
    let successes: Vec<&str> =
        PROBES.iter().filter(|probe| (probe.succeeds)(&canaries)).map(|probe| probe.check).collect();
    Ok(crate::host::text::print(serde_json::to_vec(&successes)?)?)
}
