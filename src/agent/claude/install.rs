//! Finding Claude Code, and what it needs around it.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::host::machine::Machine;

/// `BRIG_CLAUDE`, or `claude` on PATH.
pub fn find(machine: &Machine) -> Result<PathBuf> {
    let program = match machine.var("BRIG_CLAUDE") {
        Some(path) if path.contains('/') => Some(machine.absolute(Path::new(path), &machine.cwd)),
        name => machine.which(name.unwrap_or("claude")),
    };
    let program = program.context("cannot find Claude Code. Install it (npm install -g @anthropic-ai/claude-code), or set BRIG_CLAUDE to its path")?;
    ensure!(
        program.is_file(),
        "BRIG_CLAUDE is {}, and there is no such program; fix it or unset it",
        program.display()
    );
    Ok(program)
}

/// The folder of code that the program at the path `real` loads, if it is a script of an npm package and not the native program.
pub fn package(real: &Path) -> Option<PathBuf> {
    let mut start = [0; 2];
    std::fs::File::open(real).and_then(|mut file| file.read_exact(&mut start)).ok().filter(|()| start == *b"#!")?;
    let scope = real.ancestors().find(|folder| folder.ends_with("node_modules/@anthropic-ai"));
    scope
        .map(Path::to_owned)
        .or_else(|| Some(real.with_file_name("node_modules")).filter(|modules| modules.join("@anthropic-ai").is_dir()))
}
