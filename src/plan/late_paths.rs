//! Which paths a jail can take while it runs.
//!
//! Landlock's rules cannot be widened, but a mount inherits those of the folder that it lies in. So a path can
//! be added below the jail's own HOME or /tmp, if no other rule has a say in it.

use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Grant, Policy};

use super::Draft;
use crate::host::paths::resolve;

pub struct LatePaths {
    /// Only its grants are set.
    policy: Policy,
    /// Paths that a rule, the copy or brig itself has a say in.
    ruled: Vec<PathBuf>,
}

/// The folder in which all that a path with wildcards matches lies.
fn before_wildcards(path: PathBuf) -> PathBuf {
    let is_plain = |name: &&std::ffi::OsStr| !name.to_string_lossy().contains(['*', '?', '[']);
    path.iter().take_while(is_plain).collect()
}

impl Draft {
    pub fn late_paths(&self) -> LatePaths {
        let (rules, workspace) = (&self.config.sandbox.filesystem, &self.record.facts.workspace);
        let denied = rules.deny_read.iter().chain(&rules.deny_write);
        let mut ruled = Vec::from_iter(denied.map(|path| before_wildcards(self.machine.absolute(path, workspace))));
        ruled.extend([self.machine.config_dir(), self.machine.state_dir(), workspace.clone()]);
        ruled.push(self.machine.home.join(self.agent.config_folder()));
        ruled.extend(self.private_files.iter().chain(&self.config.brief).cloned());
        ruled.extend(self.gate.iter().flat_map(|gate| gate.registry_files()).cloned());
        ruled.extend(self.policy.files.iter().map(|file| file.path.clone()));
        ruled.retain(|path| path.is_absolute());
        LatePaths { policy: Policy { grants: self.policy.grants.clone(), ..Policy::default() }, ruled }
    }
}

impl LatePaths {
    /// The grant that adds `path`, or none if the jail has it already. The error says why it must wait.
    pub fn grant(&self, path: &Path, access: Access) -> Result<Option<Grant>, &'static str> {
        let resolved = resolve(path);
        let path = resolved.real;
        let overlaps = |other: &PathBuf| other.starts_with(&path) || path.starts_with(other);
        if !resolved.links.is_empty() {
            return Err("a link leads to it");
        }
        // Whoever can replace a link on the way to a ruled path decides what the rule means at the next launch.
        let is_ruled = |ruled: &PathBuf| {
            let way = resolve(ruled);
            way.link_paths().chain([ruled, &way.real]).any(overlaps)
        };
        if self.ruled.iter().any(is_ruled) {
            return Err("it overlaps the work folder, a denial or brig's own files");
        }
        let suffices = |grant: &Grant| match grant.access {
            _ if grant.source.is_some() => false,
            Access::Read | Access::System => access == Access::Read,
            _ => grant.access == Access::Write,
        };
        match self.policy.grant_for(&path) {
            Some(grant) if suffices(grant) => Ok(None),
            _ if self.policy.grants.iter().any(|grant| grant.path.starts_with(&path)) => {
                Err("the jail has a part of it already")
            }
            Some(grant) if grant.access == Access::Scratch => Ok(Some(Grant::new(path, access))),
            Some(_) => Err("the jail has a folder above it already"),
            None => Err("a running jail can take paths only below HOME and /tmp, and only with namespaces"),
        }
    }

    pub fn note(&mut self, grant: Grant) {
        self.policy.grants.push(grant);
    }
}
