//! The oracle's jail.

use std::path::PathBuf;

use anyhow::Result;
use brig_sandbox::{Access, Grant, Listener, Policy};

use super::agent::grant_program;
use super::files::grant_system;
use super::network::door_address;
use super::{Blank, Draft, Scaffold, Service};
use crate::store::Kind;

/// The second, smaller jail in which the synthetic user runs. It has no workspace.
#[derive(Debug, Clone)]
pub struct OracleJail {
    /// Its one listener is the broker's, and its `argv` the program alone.
    pub policy: Policy,
    /// A subscription is for the agent's own use, so with one the oracle asks through the agent.
    pub uses_agent: bool,
}

impl Draft {
    pub(super) fn plan_oracle(&mut self) -> Result<()> {
        let Some(model) = self.model.as_ref().filter(|_| self.record.facts.kind == Kind::Session) else {
            return Ok(());
        };
        let uses_agent = model.is_subscription();
        let program: PathBuf =
            if uses_agent { self.policy.argv[0].clone().into() } else { self.machine.brig_program()? };
        let resolved = crate::host::paths::resolve(&program);
        let remaps_paths = self.backend.capabilities().remaps_paths;
        let home = if remaps_paths { PathBuf::from("/tmp") } else { self.record.dir.join("oracle") };
        let mut policy = Policy {
            argv: vec![program.clone().into()],
            cwd: home.clone(),
            listeners: vec![Listener::Tcp(door_address(Service::Broker))],
            ..Policy::default()
        };
        policy.grants.push(Grant::new(&home, if remaps_paths { Access::Scratch } else { Access::Write }));
        grant_system(&mut policy, self.backend);
        if uses_agent {
            // A script needs its interpreter.
            let is_tool = |grant: &&Grant| {
                matches!(grant.access, Access::Read | Access::Borrowed | Access::Link { .. })
                    && grant.source.is_none()
                    && grant.path != self.policy.cwd
            };
            let is_script = self.agent.package(&resolved.real).is_some();
            let tools =
                self.policy.grants.iter().filter(is_tool).filter(|grant| is_script && !policy.grants.contains(grant));
            let tools = Vec::from_iter(tools.cloned());
            let is_in_tool =
                |path: &PathBuf| tools.iter().any(|tool| tool.host_path().is_some_and(|top| path.starts_with(top)));
            policy.guards.extend(self.policy.guards.iter().filter(|guard| is_in_tool(&guard.path)).cloned());
            policy.files.extend(self.policy.files.iter().filter(|file| is_in_tool(&file.path)).cloned());
            policy.grants.extend(tools);
        }
        grant_program(self.agent, &mut policy, resolved);
        let (placeholder, address) = (self.leave(Blank::OraclePlaceholder), self.leave(Blank::Address(0)));
        let mut variables = self.agent.oracle_variables(&home, placeholder, &address, uses_agent);
        variables.extend(["HOME", "TMPDIR"].map(|name| (name, home.display().to_string())));
        variables.extend(self.policy.env.get("PATH").map(|path| ("PATH", path.clone())));
        policy.env.extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value)));
        self.scaffold.extend((!remaps_paths).then_some(Scaffold::Folder { path: home }));
        self.oracle = Some(OracleJail { policy, uses_agent });
        Ok(())
    }
}
