//! The jail's HOME. It is the jail's own, and lies at the path of the user's wherever that can be.

use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Grant, Policy};

use super::files::{grant_links, is_system_root};
use super::{Draft, Prepared, Scaffold};
use crate::host::paths::{real, resolve};

impl Draft {
    /// Whether a path under HOME means the same in the jail as on the host.
    pub fn has_users_home(&self) -> bool {
        self.places.home == self.machine.home
    }

    /// The jail's HOME must stand aside where the config grants the user's own, or the agent's folder in it.
    fn can_have_users_home(&self) -> bool {
        let (home, rules) = (&self.machine.home, &self.config.sandbox.filesystem);
        let workspace = &self.record.facts.workspace;
        let agents = home.join(self.agent.config_folder());
        let mut granted =
            rules.allow_read.iter().chain(&rules.allow_write).map(|it| self.machine.absolute(it, workspace));
        let is_taken = granted.any(|path| agents.starts_with(&path) || real(&agents).starts_with(real(&path)));
        let has_place = home.is_dir() || !self.policy.shows_host_at(home);
        !is_taken && has_place && !workspace.starts_with(&agents) && !is_system_root(home) && home.to_str().is_some()
    }

    /// Until the launch, the plan has HOME as a scratch folder, so that no rule takes it for the user's.
    pub(super) fn add_home(&mut self) {
        self.scaffold.extend(self.record.facts.home.clone().map(|path| Scaffold::Folder { path }));
        let remaps_paths = self.backend.capabilities().remaps_paths;
        let earlier = self.prepared.as_ref().and_then(Prepared::earlier_home).filter(|_| remaps_paths);
        if let Some(earlier) = &earlier {
            self.places.home.clone_from(earlier);
        }
        if remaps_paths && earlier.is_none() && self.can_have_users_home() {
            self.places.home = self.machine.home.clone();
        } else if self.policy.grant_for(&self.machine.home).is_some_and(|grant| grant.path != self.machine.home) {
            // The user's stays absent even where it lies in a folder that the jail has.
            self.policy.grants.push(Grant::new(&self.machine.home, Access::Empty));
        }
        self.backed.extend(self.record.facts.home.clone().map(|folder| (self.places.home.clone(), folder)));
        self.policy
            .grants
            .push(Grant::new(&self.places.home, if remaps_paths { Access::Scratch } else { Access::Write }));
    }

    /// The value of HOME. Tools write it down as it is spelled, links and all.
    pub(super) fn spelled_home(&mut self) -> PathBuf {
        let Some(spelled) = self.machine.var("HOME").map(PathBuf::from) else { return self.places.home.clone() };
        let resolved = resolve(&spelled);
        if resolved.real != self.places.home {
            return self.places.home.clone();
        }
        grant_links(&mut self.policy, resolved.links);
        spelled
    }

    /// Fits the files that brig writes under HOME to the grants, which are now all known.
    pub(super) fn settle_home(&mut self) {
        let (home, agents) = (self.places.home.clone(), self.places.home.join(self.agent.config_folder()));
        self.policy.grants.retain(|grant| grant.path != agents || !matches!(grant.access, Access::Link { .. }));
        let links =
            Vec::from_iter(self.policy.grants.iter().filter(|grant| matches!(grant.access, Access::Link { .. })));
        let mut files = std::mem::take(&mut self.policy.files);
        for file in files.iter_mut().filter(|file| file.path.starts_with(&home)) {
            if links.iter().any(|link| file.path.starts_with(&link.path)) {
                file.path = real(&file.path);
            }
        }
        // The user has asked for their own.
        files.retain(|file| {
            !(file.path.starts_with(&home) && self.is_granted_by_name(&file.path) && file.path.exists())
        });
        self.policy.files = files;
    }

    /// Backs the scratch folder at `path` with the host's `folder`.
    pub fn back(policy: &mut Policy, path: &Path, folder: PathBuf) {
        if let Some(grant) =
            policy.grants.iter_mut().find(|grant| grant.path == path && grant.access == Access::Scratch)
        {
            (grant.access, grant.source) = (Access::Write, Some(folder));
        }
    }
}
