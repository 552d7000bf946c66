//! Whether a jail holds on this host, layer by layer, and whether the agent can run in one.

use std::ffi::OsString;

use anyhow::{Context, Result};
use brig_sandbox::{Backend, Policy};

use super::Finding;
use super::Severity::{self, Error, Info, Warn};
use crate::agent::{self, Agent};
use crate::config::Config;
use crate::host::backend;
use crate::host::machine::Machine;
use crate::host::text::{clip, word};
use crate::launch::folders::TrialFolders;
use crate::launch::one_shot;
use crate::launch::probes::{self, ProbeResult, Verdict};

pub fn examine(machine: &Machine) -> Vec<Finding> {
    let outcomes = probes::run(machine, backend::chosen());
    let mut findings = Vec::new();
    match &outcomes {
        Ok(outcomes) => {
            findings.push(Finding::new(Severity::Ok, "jail", "a jail starts, and can write its workspace"));
            findings.push(in_use(backend::chosen()));
            #[cfg(target_os = "linux")]
            findings.extend(linux::layers(machine));
            findings.extend(outcomes.iter().map(judge));
        }
        Err(error) => findings.push(Finding::new(Error, "jail", format!("{error:#}"))),
    }
    // An agent that is not installed is of interest only if none is.
    let installed = Vec::from_iter(agent::ALL.into_iter().filter(|agent| agent.find(machine).is_ok()));
    for agent in if installed.is_empty() { &agent::ALL[..1] } else { &installed } {
        findings.push(examine_agent(*agent, machine, outcomes.is_ok()));
        let login = agent.login(machine, &Config::default(), None);
        findings.push(found(
            "login",
            login.map(|(login, _)| format!("found: {}, for {}", login.kind, agent.name())),
            Warn,
        ));
    }
    findings
}

fn in_use(backend: Backend) -> Finding {
    let why = backend::fallback_note(backend).map(|note| format!(": {note}")).unwrap_or_default();
    Finding::new(Severity::Ok, "backend", format!("{}{why}", word(&backend)))
}

fn found(check: &'static str, result: Result<impl Into<String>>, failure: Severity) -> Finding {
    match result {
        Ok(message) => Finding::new(Severity::Ok, check, message),
        Err(error) => Finding::new(failure, check, format!("{error:#}")),
    }
}

fn judge(&ProbeResult { check, attempt, verdict }: &ProbeResult) -> Finding {
    match verdict {
        Verdict::Blocked => Finding::new(Severity::Ok, check, format!("the jail cannot {attempt}")),
        Verdict::Untested => Finding::new(Info, check, format!("the jail cannot {attempt}, but nor can you")),
        Verdict::GotThrough => {
            Finding::new(Error, check, format!("the jail can {attempt}; run no agent here, and report this"))
        }
    }
}

/// What `program --version` prints in a jail whose policy `adjust` has changed.
fn trial(
    machine: &Machine,
    program: OsString,
    adjust: impl FnOnce(&TrialFolders, &mut Policy) -> Result<()>,
) -> Result<String> {
    let (folders, mut config) = (TrialFolders::new()?, Config::default());
    let real = crate::host::paths::real(program.as_ref());
    let packages = agent::ALL.iter().filter_map(|agent| agent.package(&real));
    config.sandbox.filesystem.allow_read = packages.chain([(&program).into()]).collect();
    let mut policy = folders.policy(machine, backend::chosen(), config, vec![program, "--version".into()])?;
    adjust(&folders, &mut policy)?;
    let output = one_shot::run(backend::chosen(), &policy, &[])?;
    Ok(clip(String::from_utf8_lossy(&output).trim(), 100).into())
}

fn examine_agent(agent: &dyn Agent, machine: &Machine, has_jail: bool) -> Finding {
    match agent.find(machine) {
        // `brig exec` and the hooks work without it.
        Err(error) => Finding::new(Warn, "agent", format!("{error:#}")),
        Ok(program) if !has_jail => Finding::new(Info, "agent", "found, and not run without a jail").at(&program),
        Ok(program) => {
            let version = trial(machine, program.clone().into(), |_, _| Ok(()));
            let version = version.with_context(|| format!("{} does not start in a jail", agent.name()));
            found("agent", version.map(|version| format!("{version} starts in a jail")), Error).at(&program)
        }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// For a host on which a jail has started, as none does without the first three.
    pub fn layers(machine: &Machine) -> [Finding; 4] {
        let abi = brig_sandbox::linux::landlock_abi().map(|abi| format!("ABI {abi}"));
        let with = |adjust: fn(&TrialFolders, &mut Policy) -> Result<()>| {
            trial(machine, machine.brig_program()?.into(), adjust)
        };
        [
            match backend::chosen() {
                Backend::Linux => {
                    Finding::new(Severity::Ok, "namespaces", "user, mount, pid, network, ipc, uts and cgroup")
                }
                _ => Finding::new(
                    Info,
                    "namespaces",
                    "not used, so the jail sees the names of files and the list of processes",
                ),
            },
            found("landlock", abi.map_err(Into::into), Error),
            Finding::new(Severity::Ok, "seccomp", "the filter loads"),
            // Only a config that sets one of these limits needs a cgroup.
            found("cgroups", with(limits).map(|_| "memory and CPU can be limited"), Info),
        ]
    }

    fn limits(_: &TrialFolders, policy: &mut Policy) -> Result<()> {
        (policy.limits.memory_bytes, policy.limits.cpus) = (Some(1 << 30), Some(1.0));
        Ok(())
    }
}
