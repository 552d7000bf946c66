//! Hiding the project's code from an agent that has no setting against loading it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use brig_sandbox::{Access, Denies, Grant, Guard};

use super::Draft;
use super::agent::grant_program;
use crate::host::node::Kind;
use crate::host::paths::{real, resolve};
use crate::workspace::Changes;

impl Draft {
    pub(super) fn hide_what_is_not_handed(&mut self) -> Result<()> {
        if self.not_handed.is_empty() {
            return Ok(());
        }
        let earlier = self.layout.as_ref().and_then(|layout| layout.continues.as_ref());
        let held = earlier.map(|earlier| Changes::load(&earlier.dir)).transpose()?.flatten();
        for path in self.paths_not_handed() {
            if self.is_in_copy(&path) {
                self.guard(&path, Denies::Reading);
                held.iter().for_each(|held| self.cover_held(&path, held));
            } else {
                self.cover_hosts(&real(&path));
            }
        }
        // Its installer may have put it in such a folder in the user's HOME.
        let program = resolve(self.policy.argv[0].as_ref());
        grant_program(self.agent, &mut self.policy, program);
        Ok(())
    }

    /// In the folder where the agent starts, and in those above it. A link is named itself, and not what it leads to.
    fn paths_not_handed(&self) -> Vec<PathBuf> {
        let facts = &self.record.facts;
        let start = facts.workspace.join(facts.subfolder.as_deref().unwrap_or(Path::new("")));
        // The jail's HOME has brig's own, in place of the user's.
        let folders = start.ancestors().filter(|folder| *folder != self.places.home);
        let paths = folders.flat_map(|folder| self.not_handed.iter().map(|name| folder.join(name)));
        paths.filter_map(|path| Some(real(path.parent()?).join(path.file_name()?))).collect()
    }

    /// The copy lacks what the user has at `path`, but gets back what an earlier session wrote there.
    fn cover_held(&mut self, path: &Path, held: &Changes) {
        let mut written = held.files.iter().filter_map(|(name, change)| Some((name, change.new?)));
        match written.find(|(name, _)| name.starts_with(path)) {
            Some((name, node)) if **name == *path && node.kind == Kind::File => {
                self.policy.guards.push(Guard { path: self.in_jail(path), denies: Denies::Reading })
            }
            Some(_) => self.show_empty(path),
            None => {}
        }
    }

    /// Hides what the host or a fixture has at the real path `path`.
    fn cover_hosts(&mut self, path: &Path) {
        let lower = self.prepared.as_ref().and_then(|prepared| prepared.below(path));
        match [path].into_iter().chain(lower.as_deref()).find_map(|path| path.metadata().ok()) {
            Some(found) if found.is_dir() => self.show_empty(path),
            Some(_) => self.guard(path, Denies::Reading),
            None => {}
        }
    }

    /// Codex does not start beside a folder of its own that it cannot read, so this is no guard.
    fn show_empty(&mut self, folder: &Path) {
        let path = self.in_jail(folder);
        if self.policy.grant_for(&path).is_some_and(|grant| grant.host_path().is_some()) {
            self.policy.grants.retain(|grant| !grant.path.starts_with(&path));
            self.policy.grants.push(Grant::new(path, Access::Empty));
        }
    }
}
