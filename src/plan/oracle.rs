//! The oracle's jail.

use std::path::PathBuf;

use anyhow::{Context, Result};
use brig_sandbox::{Access, Grant, Listener, Policy};

use super::agent::grant_program;
use super::files::{grant_resolved, grant_system};
use super::network::door_address;
use super::{Blank, Draft, Scaffold, Service};
use crate::agent::{LoginFacts, api, claude};
use crate::config::{ApiName, DEFAULT_ORACLE_MODEL};
use crate::host::paths::resolve;
use crate::model::openai;
use crate::store::Kind;

/// The second, smaller jail in which the synthetic user runs. It has no workspace.
#[derive(Debug, Clone)]
pub struct OracleJail {
    /// Its one listener is the broker's, and its `argv` brig's own client.
    pub policy: Policy,
    /// Claude Code, if the login is a subscription, which is for its use alone.
    pub claude: Option<PathBuf>,
}

impl OracleJail {
    pub const BROKER_VARIABLE: &str = "BRIG_BROKER";
    pub const KEY_VARIABLE: &str = "BRIG_BROKER_KEY";
}

impl Draft {
    fn login(&self) -> Option<&LoginFacts> {
        self.model.as_ref()?.source.login()
    }

    /// The model of the oracle, and of a judge that names none.
    pub fn oracle_model(&self) -> &str {
        let own = self.login().and_then(|login| match login.api {
            ApiName::Anthropic => login.small_model.as_deref(),
            // Nothing tells what else a server of the user's own has.
            ApiName::OpenAi => {
                login.small_model.as_deref().or(self.config.model.as_deref()).or(Some(openai::SMALL_MODEL))
            }
        });
        self.config.user.oracle_model.as_deref().or(own).unwrap_or(DEFAULT_ORACLE_MODEL)
    }

    /// Finds the other maker's key, if the oracle or a judge has a model of theirs. A gateway may serve any model.
    fn add_second_login(&mut self) -> Result<()> {
        let Some(own) = self.login().filter(|login| login.is_official).map(|login| login.api) else { return Ok(()) };
        let judges = self.config.checks.iter().filter_map(|check| check.model.as_deref());
        let of_other = |model: &str| Some((model.to_owned(), ApiName::of_model(model).filter(|api| *api != own)?));
        let Some((model, other)) = judges.chain([self.oracle_model()]).find_map(of_other) else { return Ok(()) };
        let found = api::login(other, &self.machine).map(|(facts, _)| Some(facts));
        let found = found.with_context(|| format!("the oracle or a judge has the model `{model}`"));
        let second = self.or_for_show(found, None)?;
        if let Some(model) = &mut self.model {
            model.second = second;
        }
        Ok(())
    }

    pub(super) fn plan_oracle(&mut self) -> Result<()> {
        if self.record.facts.kind != Kind::Session {
            return Ok(());
        }
        self.add_second_login()?;
        let uses_claude = self.login().is_some_and(|login| login.is_subscription && login.api == ApiName::Anthropic);
        let claude = uses_claude.then(|| PathBuf::from(&self.policy.argv[0]));
        let brig = self.machine.brig_program()?;
        let remaps_paths = self.backend.capabilities().remaps_paths;
        let home = if remaps_paths { PathBuf::from("/tmp") } else { self.record.dir.join("oracle") };
        let mut policy = Policy {
            argv: vec![brig.clone().into(), "__oracle".into()],
            cwd: home.clone(),
            listeners: vec![Listener::Tcp(door_address(Service::Broker))],
            ..Policy::default()
        };
        policy.grants.push(Grant::new(&home, if remaps_paths { Access::Scratch } else { Access::Write }));
        grant_system(&mut policy, self.backend);
        grant_resolved(&mut policy, resolve(&brig), Access::Read);
        if let Some(resolved) = claude.as_deref().map(resolve) {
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
            grant_program(self.agent, &mut policy, resolved);
        }
        let (placeholder, address) = (self.leave(Blank::OraclePlaceholder), self.leave(Blank::Address(0)));
        let mut variables = claude::oracle::variables(&home, placeholder.clone(), &address);
        variables.extend([(OracleJail::BROKER_VARIABLE, address), (OracleJail::KEY_VARIABLE, placeholder)]);
        variables.extend(["HOME", "TMPDIR"].map(|name| (name, home.display().to_string())));
        variables.extend(self.policy.env.get("PATH").map(|path| ("PATH", path.clone())));
        policy.env.extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value)));
        self.scaffold.extend((!remaps_paths).then_some(Scaffold::Folder { path: home }));
        self.oracle = Some(OracleJail { policy, claude });
        Ok(())
    }
}
