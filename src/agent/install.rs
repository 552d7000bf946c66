//! Finding an agent's program on the host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Agent, read_json};
use crate::host::machine::Machine;
use crate::host::paths::real;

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

/// The version of the agent's program, if its npm package or a folder that it lies in tells it. Running it would be slow.
pub fn version(agent: &dyn Agent, machine: &Machine) -> Option<String> {
    let program = real(&agent.find(machine).ok()?);
    let is_version = |name: &&str| {
        let is_plain = name.len() <= 60 && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_+".contains(c));
        is_plain && name.starts_with(|c: char| c.is_ascii_digit()) && name.matches('.').count() >= 2
    };
    let mut packages = program.ancestors().skip(1).filter(|it| it.parent().is_some_and(holds_packages));
    match packages.next() {
        Some(package) => {
            read_json(&package.join("package.json"))["version"].as_str().filter(is_version).map(Into::into)
        }
        None => program.iter().rev().take(3).filter_map(|name| name.to_str()).find(is_version).map(Into::into),
    }
}

/// Whether this is `node_modules`, or a scope in it.
fn holds_packages(folder: &Path) -> bool {
    let is_scope = folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
    folder.parent().filter(|_| is_scope).unwrap_or(folder).ends_with("node_modules")
}
