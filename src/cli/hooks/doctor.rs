//! `brig doctor`.

use anyhow::Result;

use super::setup::{Agents, Report};
use crate::doctor::{self, Severity};
use crate::hooks::events::Agent;
use crate::machine::Machine;

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    agents: Agents,
    #[command(flatten)]
    report: Report,
}

impl Doctor {
    pub fn run(self, name: &str) -> Result<u8> {
        let named = self.agents.named();
        let agents = if named.is_empty() { &Agent::ALL[..] } else { &named };
        let findings = match Machine::current() {
            Ok(machine) => doctor::wiring::examine(&machine, name, agents, self.report.scopes()),
            Err(error) => vec![doctor::Finding::new(Severity::Error, "scope", format!("{error:#}"))],
        };
        crate::text::print(if self.report.json { doctor::json(&findings) } else { doctor::text(&findings) })?;
        Ok(findings.iter().any(|finding| finding.severity == Severity::Error).into())
    }
}
