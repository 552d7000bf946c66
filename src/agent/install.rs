//! Finding an agent's program on the host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Agent;
use crate::host::machine::Machine;

/// What `BRIG_<COMMAND>` names, or else the command on PATH. npm has it as `package`.
pub fn find(agent: &dyn Agent, machine: &Machine, package: &str) -> Result<PathBuf> {
    let variable = format!("BRIG_{}", agent.command().to_uppercase());
    let program = match machine.var(&variable) {
        Some(path) if path.contains('/') => Some(machine.absolute(Path::new(path), &machine.cwd)),
        name => machine.which(name.unwrap_or(agent.command())),
    };
    let program = program.with_context(|| {
        format!("cannot find {}. Install it (npm install -g {package}), or set {variable} to its path", agent.name())
    })?;
    ensure!(program.is_file(), "{variable} is {}, and there is no such program; fix it or unset it", program.display());
    Ok(program)
}
