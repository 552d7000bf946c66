//! The work folder on the host: what to protect in it, and what to do with it afterwards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brig_sandbox::{Backend, File, Grant, Guard};

use crate::machine::Machine;
use crate::store::{Record, Store};

/// What a launch must know about a folder that the user named.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// The workspace itself, and the git folders outside it that it needs.
    pub grants: Vec<Grant>,
    /// Existing files that run by themselves, and untracked `.env` files.
    pub guards: Vec<Guard>,
    /// The jail's working folder: the workspace, or its clone where paths cannot be remapped.
    pub cwd: PathBuf,
    /// With `env`, these keep git in the jail from staging what is masked.
    pub files: Vec<File>,
    pub env: BTreeMap<String, String>,
}

/// Looks at `record.facts.workspace`, which is a real path, and changes nothing.
pub fn survey(_machine: &Machine, record: &Record, _backend: Backend) -> Result<Survey> {
    let grants = vec![Grant::new(&record.facts.workspace, brig_sandbox::Access::Write)];
    Ok(Survey { grants, cwd: record.facts.workspace.clone(), ..Survey::default() })
}

/// The `.gitconfig` for the jail's HOME: the user's name and address, and nothing secret.
pub fn jail_gitconfig(_machine: &Machine, _workspace: &Path) -> String {
    String::new()
}

/// Readies the host for a launch, journalling whatever [`leave`] must undo. `survey` is absent for a
/// folder that brig made. `placeholders` are absent `deny_write` paths that need a mount point.
pub fn enter(_store: &Store, _record: &Record, _survey: Option<&Survey>, _placeholders: &[PathBuf]) -> Result<()> {
    Ok(())
}

/// Tidies up once the jail has ended, from the journal alone, and tells the user what it found.
/// Any later command calls it again if this one is killed. `ask` allows a question on the terminal.
pub fn leave(_store: &Store, _record: &Record, _ask: bool) -> Result<()> {
    Ok(())
}

/// Whether the record holds changes that have been neither applied nor discarded.
pub fn holds_changes(_record: &Record) -> bool {
    false
}
