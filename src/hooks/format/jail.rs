//! The jail of an outside formatter: that of `brig exec`, with nothing of the host's to write, no
//! listeners, and no record.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brig_sandbox::{Access, Policy};
use tempfile::TempDir;

use crate::config::Config;
use crate::hooks::project;
use crate::host::backend;
use crate::host::machine::Machine;
use crate::plan::{Job, Task, is_system_root};

/// The search for secret files runs after each edit, so it ends after this many names, and passes over these folders.
const MAX_NAMES: usize = 5000;
const UNSEARCHED: [&str; 5] = [".git", "node_modules", "site-packages", "target", "__pycache__"];

/// The secret files in `folders`, and below them as far as the search goes. The shallowest come first.
fn secrets_in(folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let (mut seen, mut found, mut names) = (BTreeSet::from_iter(folders.clone()), Vec::new(), 0);
    let mut left = VecDeque::from(folders.clone());
    while let Some(folder) = left.pop_front() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            names += 1;
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                found.extend(crate::workspace::is_secret(&path).then_some(path));
            } else if !UNSEARCHED.iter().any(|name| path.ends_with(name)) && seen.insert(path.clone()) {
                left.push_back(path);
            }
        }
        if names > MAX_NAMES {
            left.retain(|other| folders.contains(other));
        }
    }
    found
}

/// The policy for running `argv` in `folder`. Where the backend cannot remap paths, it comes with the
/// folder that holds the jail's HOME and /tmp.
pub fn policy(machine: &Machine, argv: Vec<OsString>, folder: &Path) -> Result<(Policy, Option<TempDir>)> {
    crate::launch::require_probes(machine, backend::chosen())?;
    let candidates = [project::root(folder), Some(&machine.cwd), Some(folder)].into_iter().flatten();
    let mut fit = candidates.filter(|root| folder.starts_with(root) && !machine.home.starts_with(root));
    let root = fit.find(|root| !is_system_root(root));

    // No profile is read, so nothing can widen this jail or turn it off.
    let mut config = Config::default();
    let rules = &mut config.sandbox.filesystem;
    // Planned as writable, since a plan distrusts the links in such a folder.
    rules.allow_write.extend(root.map(Path::to_owned));
    let on_the_way = folder.ancestors().filter(|above| root.is_some_and(|root| above.starts_with(root)));
    rules.deny_read.extend(secrets_in(on_the_way.clone().map(Path::to_owned).collect()));
    let private = on_the_way.flat_map(|above| [above.join(".env"), above.join(".git")]);
    // A folder named `.env` is a Python environment, which may hold the formatter.
    rules.deny_read.extend(private.filter(|path| path.is_file() || path.ends_with(".git") && path.exists()));

    let mut machine = machine.clone();
    let scratch = (!backend::chosen().capabilities().remaps_paths).then(tempfile::tempdir).transpose()?;
    machine.env.extend(scratch.iter().map(|dir| ("XDG_STATE_HOME".into(), dir.path().to_string_lossy().into())));
    let (plan, mut policy) = crate::launch::one_shot::plan(&machine, config, &Job::new(Task::Command(argv)))?;

    // The plan's fresh workspace is never made.
    policy.grants.retain(|grant| grant.path != plan.record.facts.workspace);
    for grant in policy.grants.iter_mut().filter(|grant| grant.access == Access::Write) {
        if !grant.path.starts_with(&plan.record.dir) {
            grant.access = Access::Read;
        }
    }
    policy.cwd = root.map_or(plan.places.tmp.clone(), |_| folder.into());
    policy.env.insert("PWD".into(), policy.cwd.to_string_lossy().into());
    Ok((policy, scratch))
}
