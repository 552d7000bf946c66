//! `brig doctor`.

use anyhow::Result;

use super::setup::{Agents, Report};
use crate::cli::doctor::{self, Severity};
use crate::hooks::events::Agent;
use crate::host::machine::Machine;

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    agents: Agents,
    #[command(flatten)]
    report: Report,
    /// As root: show and install the AppArmor profile that brig needs on Ubuntu
    #[arg(long, conflicts_with = "json")]
    fix: bool,
}

impl Doctor {
    pub fn run(self, name: &str) -> Result<u8> {
        if self.fix {
            return doctor::apparmor::fix(&Machine::current()?).map(|()| 0);
        }
        let named = self.agents.named();
        let agents = if named.is_empty() { &Agent::ALL[..] } else { &named };
        let findings = match Machine::current() {
            Ok(machine) => {
                // scut has no jail, and its scripts expect its findings alone.
                let host = if name == "scut" { Vec::new() } else { doctor::host::examine(&machine) };
                [host, doctor::wiring::examine(&machine, name, agents, self.report.scopes())].concat()
            }
            Err(error) => vec![doctor::Finding::new(Severity::Error, "scope", format!("{error:#}"))],
        };
        crate::host::text::print(if self.report.json { doctor::json(&findings) } else { doctor::text(&findings) })?;
        Ok(findings.iter().any(|finding| finding.severity == Severity::Error).into())
    }
}
