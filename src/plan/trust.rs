//! Which links and programs on the host an agent could have written. brig follows and runs none of them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::Draft;
use crate::host::machine::Machine;
use crate::host::paths::{Resolved, real, resolve};
use crate::host::text::{shell_word, shown};
use crate::store::Store;
use crate::workspace::Rules;

/// Knows the folders that agents can write, or once could.
pub struct Trust<'a> {
    machine: &'a Machine,
    /// Those of the jail that is being planned.
    writable: Vec<&'a Path>,
}

impl<'a> Trust<'a> {
    /// Goes by earlier jails alone.
    pub fn of(machine: &'a Machine) -> Trust<'a> {
        Trust { machine, writable: Vec::new() }
    }

    /// The agents' folder around the real path `path`.
    pub(super) fn agents_folder<'p>(&'p self, path: &'p Path) -> Option<&'p Path> {
        let granted = self.writable.iter().copied().find(|folder| path.starts_with(folder));
        granted.or_else(|| Store::of(self.machine).written_around(path))
    }

    /// Whether an agent could have made any of these links.
    pub fn doubts<'p>(&self, mut links: impl Iterator<Item = &'p PathBuf>) -> bool {
        links.any(|link| self.agents_folder(link).is_some())
    }

    /// Says why [`Trust::doubts`] these links, and how to change that, if an earlier jail is the reason.
    pub(super) fn explain<'p>(&self, mut links: impl Iterator<Item = &'p PathBuf>) -> Option<String> {
        let (link, folder) = links.find_map(|link| Some((link, Store::of(self.machine).written_around(link)?)))?;
        let (link, folder) = (shown(link), shown(folder));
        Some(format!(
            "an agent could have made the link {link}. If it is yours: brig clean --forget {}",
            shell_word(&folder)
        ))
    }

    /// The real path of `path`, unless an agent's link leads it out of the folder that the agent had.
    pub fn follow(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.trace(path)?.real)
    }

    /// As [`Trust::follow`], with the links on the way.
    pub(super) fn trace(&self, path: &Path) -> Result<Resolved> {
        let resolved = resolve(&self.machine.absolute(path, &self.machine.cwd));
        let leads_out =
            |link: &&PathBuf| self.agents_folder(link).is_some_and(|folder| !resolved.real.starts_with(folder));
        if let Some(link) = resolved.link_paths().find(leads_out) {
            bail!(
                "{} is a link that an agent could have made; if you mean its target, name {}",
                link.display(),
                resolved.real.display()
            );
        }
        Ok(resolved)
    }

    /// Whether brig may run this program outside a jail.
    pub fn may_run(&self, program: &Path) -> bool {
        let resolved = resolve(program);
        self.agents_folder(&resolved.real).is_none() && !self.doubts(resolved.link_paths())
    }

    /// The git that brig itself may run. A shim would need the user's variables, which it is not given.
    pub fn git(&self) -> Option<PathBuf> {
        let folders =
            self.machine.path_folders().filter(|folder| !folder.ends_with("shims")).chain(["/usr/bin".into()]);
        folders.map(|folder| folder.join("git")).find(|program| program.is_file() && self.may_run(program))
    }

    /// The folders on PATH in which no agent could have left a program.
    pub fn path_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.machine.path_folders().filter(|folder| self.may_run(&folder.join("program")))
    }
}

impl Draft {
    pub fn trust(&self) -> Trust<'_> {
        Trust { machine: &self.machine, writable: self.writable_folders().collect() }
    }

    /// The host's folders and files that the jail can write, directly or through its copy.
    pub fn writable_folders(&self) -> impl Iterator<Item = &Path> {
        let grants = self.policy.grants.iter();
        let granted =
            grants.filter(|grant| grant.access.is_writable() && grant.host_path().is_some()).map(|grant| &*grant.path);
        let place = self.layout.as_ref().map(|layout| &layout.place);
        let copied = self.layout.iter().flat_map(|layout| &layout.scope.roots).map(|root| &**root);
        granted.filter(move |folder| place.is_none_or(|place| !folder.starts_with(place))).chain(copied)
    }

    /// Fails if an agent's link would make brig hand over, as `file`, what the jail cannot read.
    pub(super) fn check_handed(&self, file: &Path) -> Result<()> {
        let trust = self.trust();
        let resolved = trust.trace(file)?;
        let (may_be_planted, target) = (file.is_symlink() || trust.doubts(resolved.link_paths()), &resolved.real);
        ensure!(
            !may_be_planted || !self.hides(target),
            "{} is a link to {}, which is hidden; name the file itself",
            file.display(),
            target.display()
        );
        Ok(())
    }

    /// Whether the jail must not read the host's file at the real path `real`.
    pub fn hides(&self, real: &Path) -> bool {
        self.hidden_paths().iter().any(|hidden| real.starts_with(hidden)) || self.hides_by_kind(real)
    }

    /// As [`Draft::hides`], by a pattern or as a secret in the workspace.
    pub fn hides_by_kind(&self, real: &Path) -> bool {
        let patterns = self.config.sandbox.filesystem.deny_read.iter().filter_map(|written| self.pattern(written));
        let rules = Rules { patterns: patterns.map(|pattern| pattern.glob).collect(), ..Rules::default() };
        rules.cover(real) || self.layout.as_ref().is_some_and(|layout| layout.hides_secret(real))
    }

    /// The host's paths that a rule keeps from the jail.
    pub fn hidden_paths(&self) -> Vec<PathBuf> {
        let listed = self.config.sandbox.filesystem.deny_read.iter();
        let listed = listed.map(|path| real(&self.machine.absolute(path, &self.record.facts.workspace)));
        let guarded = self.policy.guards.iter().filter(|guard| guard.denies == brig_sandbox::Denies::Reading);
        let uncopied = self.layout.iter().flat_map(|layout| &layout.scope.hidden.paths).map(|path| path.to_path_buf());
        listed.chain(guarded.map(|guard| guard.path.clone())).chain(uncopied).collect()
    }
}
