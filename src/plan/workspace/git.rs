//! What git in the jail needs beyond the workspace: the user's settings, and the stores that a repository borrows from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brig_sandbox::Access;

use crate::host::paths::{Resolved, real, tidy};
use crate::host::text::{shell_word, shown};
use crate::host::tree::HOST;
use crate::plan::Draft;
use crate::plan::files::grant_resolved;
use crate::store::Store;
use crate::workspace::{Checkout, JailSettings, Network, alternates, key_notes};

impl Draft {
    pub(in crate::plan) fn add_git_settings(&mut self) {
        let rules = &self.config.sandbox.network.allowed_domains;
        let network = match rules.iter().any(|rule| rule.to_string().ends_with(":22")) {
            true => Network::Ssh,
            false if rules.is_empty() => Network::None,
            false => Network::Web,
        };
        let gitconfig = self.places.home.join(".gitconfig");
        let settings = JailSettings::of(&self.machine, &self.record.facts, network, gitconfig, &self.places.run);
        self.notes.extend(settings.notes);
        for (path, content) in settings.files {
            self.add_file(path, content);
        }
    }

    /// Says what the jail lacks of the repository around the workspace.
    pub(super) fn note_repository(&mut self) {
        let workspace = &self.record.facts.workspace;
        let Some(checkout) = (!self.is_fresh).then(|| Checkout::around(workspace)).flatten() else { return };
        if let Some(layout) = self.layout.as_ref().filter(|layout| layout.scope.covers(&checkout.own)) {
            self.notes.extend(key_notes(&checkout, |key| layout.scope.revealed.contains(key.as_os_str())));
        }
        // A repository that holds HOME is for dotfiles.
        let top = &checkout.top;
        if top != workspace && !self.machine.home.starts_with(top) && !self.policy.shows_host_at(&checkout.own) {
            self.notes.push(format!(
                "the jail has this folder, but not its repository, {}; to use git, add --repo",
                shown(top)
            ));
        }
    }

    /// Grants the stores that the workspace's repository and its submodules name as alternates, read-only.
    pub(super) fn grant_alternates(&mut self) {
        let checkout = Checkout::around(&self.record.facts.workspace);
        let Some(checkout) = checkout.filter(|it| self.writable_folders().any(|own| it.common.starts_with(own))) else {
            return;
        };
        let (mut stores, mut seen) = (alternates::stores_in(&checkout.common), BTreeSet::new());
        for _ in 0..=alternates::MAX_DEPTH {
            for store in std::mem::take(&mut stores).into_iter().filter(|store| seen.insert(store.clone())) {
                for written in alternates::named_by(&store) {
                    stores.extend(self.grant_alternate(&store, &written));
                }
            }
        }
    }

    /// Returns the real path of the store, if the jail has it.
    fn grant_alternate(&mut self, store: &Path, written: &Path) -> Option<PathBuf> {
        let path = store.join(written);
        let found = match self.check_alternate(&alternates::file_of(store), &path) {
            Ok(found) => found,
            Err(why) => {
                self.notes.push(format!("git in the jail lacks the objects in {}, {why}", shown(&tidy(&path))));
                return None;
            }
        };
        // git-lfs looks beside each store.
        let lfs = Path::new("../lfs/objects");
        let stores = [(tidy(&path), found.real.clone()), (tidy(&path.join(lfs)), tidy(&found.real.join(lfs)))];
        for (path, real) in stores.into_iter().filter(|(_, real)| HOST.is_folder(real)) {
            let lent = self.layout.as_ref().filter(|_| written.is_relative()).map(|it| it.loan_at(&path, &real));
            self.policy.grants.extend(lent.filter(|grant| grant.source.is_some()));
            if !self.is_in_copy(&real) {
                grant_resolved(
                    &mut self.policy,
                    Resolved { real, links: found.links.clone(), exists: true },
                    Access::Read,
                );
            }
        }
        Some(found.real)
    }

    /// The store at `path`, if the user's own `file` names it or a rule of theirs does. Otherwise why not.
    fn check_alternate(&self, file: &Path, path: &Path) -> Result<Resolved, String> {
        let found = self.trust().trace(path).map_err(|error| format!("because {error}"))?;
        if !HOST.is_folder(&found.real.join("pack")) || self.machine.home.starts_with(&found.real) {
            return Err(format!("which is no object store; mend {}", shown(file)));
        }
        let mut named = self.config.sandbox.filesystem.allow_read.iter();
        let is_named =
            named.any(|rule| found.real.starts_with(real(&self.machine.absolute(rule, &self.record.facts.workspace))));
        if !is_named && Store::of(&self.machine).may_be_agents(file) {
            let (file, store) = (shown(file), shown(&found.real));
            return Err(format!(
                "because an agent could have written {file}. To grant them: --allow-read {}",
                shell_word(&store)
            ));
        }
        Ok(found)
    }
}
