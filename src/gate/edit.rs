//! `brig __edit`: the gate's one tool that no standard program provides. It runs in the jail.

use anyhow::{Context, Result, ensure};

#[derive(serde::Deserialize)]
struct Edit {
    path: String,
    old: String,
    new: String,
}

/// Replaces one occurrence of a text in a file, as the JSON on stdin says.
pub fn run() -> Result<()> {
    let Edit { path, old, new } = serde_json::from_reader(std::io::stdin().lock())?;
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let found = text.matches(&old).count();
    ensure!(found > 0, "`old` is not in {path}; read the file, and copy the text exactly");
    ensure!(found == 1, "`old` is in {path} {found} times; include more of the lines around it");
    std::fs::write(&path, text.replacen(&old, &new, 1)).with_context(|| format!("cannot write {path}"))?;
    Ok(crate::host::text::print(format!("Edited {path}.\n"))?)
}
