//! The three ways in which the jail has a tool's folder: shown, lent, or as a folder of its own.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Grant};

use super::table::Folder;
use crate::host::paths::resolve;
use crate::plan::Draft;
use crate::plan::files::{grant_links, grant_resolved, is_system_root};

impl Draft {
    /// Whether the host's file at the real path `real` is the workspace's, or the user's rules decide about it.
    pub(super) fn leaves_alone(&self, real: &Path) -> bool {
        real.starts_with(&self.record.facts.workspace)
            || self.is_granted_by_name(real) && self.has_users_home()
            || self.hides(real)
    }

    /// Whether the host's folder at `path` may stand for a tool's in the jail.
    pub(super) fn is_fit(&self, path: &Path) -> bool {
        let resolved = resolve(path);
        let real = &resolved.real;
        // WSL puts Windows' folders on PATH; their programs would run outside the jail, if at all.
        !(self.machine.home.starts_with(real)
            || is_system_root(real)
            || real.starts_with("/mnt/c")
            || self.trust().doubts(resolved.link_paths()))
    }

    /// Grants a tool's folder or file for reading, and says whether the jail then has it.
    pub(super) fn show(&mut self, path: &Path) -> bool {
        let resolved = resolve(path);
        if resolved.exists && self.is_in_copy(&resolved.real) && !self.backend.capabilities().remaps_paths {
            return true;
        }
        let may_show = resolved.exists && (self.policy.shows_host_at(&resolved.real) || self.is_fit(path));
        if may_show {
            let access = self.read_access(&resolved.real);
            grant_resolved(&mut self.policy, resolved, access);
        }
        may_show
    }

    /// Lets the jail change what it sees of the host's folder at `path`, and never the folder itself.
    pub(super) fn lend(&mut self, path: &Path, in_jail: PathBuf, keeps_changes: bool) {
        let resolved = resolve(path);
        let real = resolved.real;
        if self.leaves_alone(&real) {
            return self.lend_granted(&real);
        }
        let holds_workspace = keeps_changes && self.record.facts.workspace.starts_with(&real);
        if !self.backend.capabilities().remaps_paths || !self.is_fit(path) || holds_workspace {
            return;
        }
        if !real.metadata().is_ok_and(|meta| meta.is_dir() && meta.uid() == nix::unistd::geteuid().as_raw()) {
            self.show(path);
            return;
        }
        let mut place = in_jail;
        if self.has_users_home() {
            grant_links(&mut self.policy, resolved.links);
            place.clone_from(&real);
        }
        if self.policy.grant_for(&place).is_some_and(|grant| grant.access == Access::Borrowed && grant.path != place) {
            return;
        }
        if let (Some(kept), true) = (&mut self.kept, keeps_changes) {
            kept.add_layer(&place);
        }
        self.policy.grants.retain(|grant| grant.path != place);
        let source = Some(real).filter(|real| *real != place);
        self.policy.grants.push(Grant { path: place, access: Access::Borrowed, source });
    }

    /// A tool's folder that is granted for reading would stop the tool, which writes there too.
    fn lend_granted(&mut self, real: &Path) {
        for grant in &mut self.policy.grants {
            let is_around = real.starts_with(&grant.path) && grant.path.starts_with(&self.places.home);
            if is_around && grant.access == Access::Read && grant.source.is_none() {
                grant.access = Access::Borrowed;
            }
        }
    }

    /// Gives the jail a writable folder of its own at `in_jail`, where the host has a tool's folder at `top`.
    pub(super) fn add_own_folder(&mut self, folder: &Folder, top: &Path, in_jail: PathBuf) {
        if self.kept.is_none() && in_jail.starts_with(&self.places.home) && !top.exists() {
            return;
        }
        let (path, links) = match self.has_users_home().then(|| resolve(&in_jail)) {
            Some(resolved) => (resolved.real, resolved.links),
            None => (in_jail, Vec::new()),
        };
        if self.leaves_alone(&path) {
            return self.lend_granted(&path);
        }
        // As /usr/local is, where a variable has made it a tool's folder.
        let is_shared_prefix = !path.starts_with(&self.places.home) && path.join("share").exists();
        let has_mount_point = path.exists() || !self.policy.shows_host_at(&path);
        if !self.backend.capabilities().remaps_paths || is_shared_prefix || !has_mount_point || !self.is_fit(top) {
            return;
        }
        grant_links(&mut self.policy, links);
        let is_writable = self.policy.grant_for(&path).is_some_and(|grant| grant.access == Access::Scratch);
        if is_writable && self.kept.as_ref().is_none_or(|kept| kept.holds(&path)) {
            return;
        }
        if let Some(kept) = &mut self.kept {
            kept.add_folder(&path, folder);
        }
        self.policy.grants.push(Grant::new(path, Access::Scratch));
    }
}
