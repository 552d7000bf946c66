//! Which links and programs on the host an agent could have written. brig follows and runs none of them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Plan;
use crate::paths::{Resolved, resolve};
use crate::store::Store;

impl Plan {
    /// The folder around the real path `path` that this jail can write, or that an earlier one could.
    fn agents_folder(&self, path: &Path) -> Option<PathBuf> {
        let grants =
            self.policy.grants.iter().filter(|grant| grant.access.is_writable() && grant.host_path().is_some());
        let granted = grants.map(|grant| grant.path.as_path()).find(|folder| path.starts_with(folder));
        granted.or_else(|| Store::of(&self.machine).written_around(path)).map(Path::to_owned)
    }

    /// The first link on the way that an agent could have made.
    pub(super) fn untrusted_link<'a>(&self, resolved: &'a Resolved) -> Option<&'a Path> {
        resolved.links.iter().map(|(link, _)| link.as_path()).find(|link| self.agents_folder(link).is_some())
    }

    /// The real path of `path`, unless an agent's link leads it out of the folder that the agent had.
    pub fn follow(&self, path: &Path) -> Result<PathBuf> {
        let Resolved { real, links } = resolve(path);
        let leads_out = |link: &&PathBuf| self.agents_folder(link).is_some_and(|folder| !real.starts_with(folder));
        if let Some(link) = links.iter().map(|(link, _)| link).find(leads_out) {
            bail!(
                "{} is a link that an agent could have made; if you mean its target, name {}",
                link.display(),
                real.display()
            );
        }
        Ok(real)
    }

    /// Whether brig may run this program outside a jail.
    pub fn is_trusted_program(&self, program: &Path) -> bool {
        let resolved = resolve(program);
        self.agents_folder(&resolved.real).is_none() && self.untrusted_link(&resolved).is_none()
    }

    /// The host's paths that the jail must not read.
    pub fn hidden_paths(&self) -> Vec<PathBuf> {
        let listed = self.config.sandbox.filesystem.deny_read.iter();
        let listed = listed.map(|path| resolve(&self.machine.absolute(path, &self.record.facts.workspace)).real);
        let guarded = self.policy.guards.iter().filter(|guard| guard.denies == brig_sandbox::Denies::Reading);
        listed.chain(guarded.map(|guard| guard.path.clone())).collect()
    }
}
