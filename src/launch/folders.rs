//! A throwaway home and workspace, and the policy of a trial jail in them.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use brig_sandbox::{Backend, Policy};
use tempfile::TempDir;

use crate::config::Config;
use crate::host::machine::Machine;
use crate::plan::{Job, Task};

pub struct TrialFolders {
    _folder: TempDir,
    pub home: PathBuf,
    pub work: PathBuf,
}

impl TrialFolders {
    pub fn new() -> Result<TrialFolders> {
        let folder = tempfile::tempdir().context("cannot make a folder for a trial jail; check TMPDIR")?;
        let home = folder.path().canonicalize()?.join("home");
        let work = home.join("work");
        std::fs::create_dir_all(&work)?;
        Ok(TrialFolders { _folder: folder, home, work })
    }

    /// What `brig exec` would enforce here under `config`, with no listeners and no copy.
    pub fn policy(
        &self,
        machine: &Machine,
        backend: Backend,
        mut config: Config,
        argv: Vec<OsString>,
    ) -> Result<Policy> {
        config.sandbox.filesystem.allow_write.push(self.work.clone());
        let mut machine = machine.clone();
        machine.env.insert("XDG_STATE_HOME".into(), self.home.join("state").to_string_lossy().into());
        let job = Job { folder: Some(self.work.clone()), backend, ..Job::new(Task::Command(argv)) };
        super::one_shot::plan(&machine, config, &job).map(|(_, policy)| policy)
    }
}

impl Drop for TrialFolders {
    fn drop(&mut self) {
        // A probe may leave a folder that its owner may not enter.
        let _ = crate::host::files::remove_tree(&self.home);
    }
}
