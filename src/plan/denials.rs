//! What the jail must not read or write, whatever is granted.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brig_sandbox::{Access, Denies, Grant, Guard};

use super::Draft;
use crate::config::ENV_FILE;
use crate::host::name::Name;
use crate::host::paths::{Resolved, resolve};
use crate::workspace::{Rules, glob_escaped, originals};

/// A rule with wildcards.
pub(super) struct Pattern {
    pub glob: Name,
    /// The real folder in which all its matches lie, and how deep.
    top: PathBuf,
    depth: usize,
}

/// The swap files and backups that editors have left beside `files`, and Python's bytecode of them.
fn backups_of(files: BTreeSet<&PathBuf>) -> Vec<PathBuf> {
    let folders = BTreeSet::from_iter(files.iter().filter(|file| file.is_file()).filter_map(|file| file.parent()));
    let folders = folders.into_iter().flat_map(|folder| [folder.to_owned(), folder.join("__pycache__")]);
    let beside = folders.flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    beside.filter(|path| originals(path).any(|original| files.contains(&original))).collect()
}

impl Draft {
    /// What a rule matches, if it has wildcards. As in `.gitignore`, one without a slash holds at any depth.
    pub(super) fn pattern(&self, written: &Path) -> Option<Pattern> {
        let has_wildcard = |path: &Path| path.as_os_str().as_bytes().iter().any(|byte| b"*?[".contains(byte));
        let path =
            Some(self.machine.absolute(written, &self.record.facts.workspace)).filter(|_| has_wildcard(written))?;
        // What exists is meant as it is written, whatever is in its name.
        let top = path.ancestors().find(|above| above.symlink_metadata().is_ok())?;
        let rest = path
            .strip_prefix(top)
            .ok()
            .filter(|rest| has_wildcard(rest) && !rest.to_string_lossy().contains(['{', '$', ',']))?;
        let rest = if written.iter().count() == 1 { Path::new("**").join(rest) } else { rest.to_owned() };
        let (top, depth) =
            (resolve(top).real, if rest.iter().any(|part| part == "**") { usize::MAX } else { rest.iter().count() });
        Some(Pattern { glob: Name::from_bytes(glob_escaped(&top)).child(rest), top, depth })
    }

    /// The files that a pattern matches now, among those of the host's that the jail has outside its copy.
    fn matches(&self, pattern: &Pattern) -> Vec<PathBuf> {
        let rules = Rules { patterns: [pattern.glob.clone()].into(), ..Rules::default() };
        let is_hosts = |grant: &&Grant| grant.source.is_none() || grant.access == Access::Borrowed;
        let grants = self.policy.grants.iter().filter(is_hosts).filter_map(Grant::host_path);
        let start = |granted: &PathBuf| {
            Some(if granted.starts_with(&pattern.top) { granted } else { &pattern.top }.clone())
                .filter(|start| start.starts_with(granted))
        };
        let mut found = Vec::new();
        for start in grants.filter_map(start) {
            let mut walk = walkdir::WalkDir::new(start).into_iter();
            while let Some(entry) = walk.next() {
                let Ok(entry) = entry else { continue };
                let is_match = !self.is_in_copy(entry.path()) && rules.cover(entry.path());
                let is_deep = entry.path().iter().count() - pattern.top.iter().count() >= pattern.depth;
                if entry.file_type().is_dir() && (is_match || is_deep || self.is_in_copy(entry.path())) {
                    walk.skip_current_dir();
                }
                found.extend(is_match.then(|| entry.into_path()));
            }
        }
        found
    }

    pub(super) fn add_denials(&mut self, of_batch: &[PathBuf]) -> Result<()> {
        let rules = self.config.sandbox.filesystem.clone();
        for written in &rules.deny_read {
            let paths = match self.pattern(written) {
                Some(pattern) => {
                    self.layout.iter_mut().for_each(|it| _ = it.scope.hidden.patterns.insert(pattern.glob.clone()));
                    self.matches(&pattern)
                }
                None => vec![self.rule_path(written, "deny_read")?],
            };
            paths.iter().try_for_each(|path| self.deny(path, Denies::Reading, "deny_read").map(drop))?;
        }
        for written in &rules.deny_write {
            // Tools would trip over a folder named `.env`. A fresh project is nobody's, and in a copy a new one is held.
            let is_default = rules.is_env_rule_default && written == Path::new(ENV_FILE);
            if is_default && self.is_fresh && !self.starts_with_env_file() {
                continue;
            }
            let path = self.rule_path(written, "deny_write")?;
            self.deny(&path, Denies::Writing, "deny_write")?;
            if !(is_default && (self.layout.is_some() || self.is_fresh)) {
                self.add_placeholder(&path);
            }
        }
        // An agent could otherwise give its next self other tools or instructions.
        let registries = self.gate.iter().flat_map(|gate| gate.registry_files());
        for file in Vec::from_iter(registries.chain(&self.config.brief).filter(|file| file.is_absolute()).cloned()) {
            self.check_handed(&file)?;
            self.deny(&file, Denies::Writing, "brig's own config")?;
        }
        self.hide_own_files(of_batch)?;
        self.hide_what_is_not_handed()?;
        self.hide_projects();
        self.policy.guards.sort();
        self.policy.guards.dedup();
        Ok(())
    }

    /// A plan that is only shown has no fixture yet, so the folder that it would be made from counts too.
    fn starts_with_env_file(&self) -> bool {
        let is_in_source = self.config.fixture_folder().is_some_and(|folder| folder.join(ENV_FILE).exists());
        self.project_has(ENV_FILE.as_ref(), None) || self.is_for_show && is_in_source
    }

    fn hide_own_files(&mut self, of_batch: &[PathBuf]) -> Result<()> {
        let config = self.machine.config_dir();
        let mut own = vec![(config.clone(), "brig's own config"), (self.machine.state_dir(), "brig's own records")];
        let projects = Some(super::projects_folder(&self.machine)).filter(|folder| self.is_in_copy(folder));
        own.extend(projects.map(|folder| (folder, "the projects of other sessions")));
        let files = self.private_files.iter().filter(|file| file.is_file() || !file.exists());
        own.extend(files.map(|file| (file.clone(), "brig's own config")));
        let granted = self.policy.grants.iter().filter_map(Grant::host_path);
        let granted = Vec::from_iter(granted.chain([&self.record.facts.workspace]));
        let is_near = |path: &&PathBuf| granted.iter().any(|grant| path.starts_with(grant) || grant.starts_with(path));
        let of_others = of_batch.iter().filter(is_near).filter(|path| path.exists());
        own.extend(of_others.map(|path| (path.clone(), "the batch's own files")));
        let outside = own.iter().map(|(path, _)| path).filter(|path| is_near(path) && !self.is_in_copy(path));
        own.extend(backups_of(outside.collect()).into_iter().map(|path| (path, "a backup of brig's own config")));
        for (path, rule) in own {
            let real = self.deny(&path, Denies::Reading, rule)?;
            if let Some(layout) = self.layout.as_mut().filter(|layout| layout.scope.covers(&real)) {
                layout.scope.denied.paths.insert(real.into());
            }
        }
        if !self.is_in_copy(&resolve(&config).real) {
            self.add_placeholder(&config);
        }
        self.private_files.extend_from_slice(of_batch);
        Ok(())
    }

    /// A guard is a mount, so an absent path in a writable folder needs something to be mounted on.
    fn add_placeholder(&mut self, path: &Path) {
        let real = resolve(path).real;
        let path = self.in_jail(&real);
        if !real.exists() && self.policy.grant_for(&path).is_some_and(|grant| grant.access == Access::Borrowed) {
            self.notes.push(format!(
                "deny_write: the jail can still make {} in its own layer of that cache; name a folder that exists",
                real.display()
            ));
        }
        let is_writable =
            self.policy.shows_host_at(&path) && self.policy.grant_for(&path).is_some_and(|it| it.access.is_writable());
        match self.layout.as_mut().filter(|layout| layout.scope.covers(&real)) {
            Some(layout) => layout.scope.placeholders.extend(is_writable.then(|| real.into())),
            None if self.prepared.as_ref().is_some_and(|prepared| prepared.has_below(&real)) => {}
            None => self.placeholders.extend(is_writable.then_some(real)),
        }
    }

    /// Enforces one rule, and returns the real path that it is about.
    fn deny(&mut self, path: &Path, denies: Denies, rule: &str) -> Result<PathBuf> {
        let Resolved { real, links, .. } = resolve(path);
        self.check_denial(&real, denies, rule)?;
        self.narrow_grants(&real, denies, rule);
        // A link on the way is pinned, so that the rule cannot be pointed elsewhere for the next session.
        links.iter().for_each(|(link, _)| self.guard(link, Denies::Writing));
        self.guard(&real, denies);
        Ok(real)
    }

    fn check_denial(&self, real: &Path, denies: Denies, rule: &str) -> Result<()> {
        let shown = real.display();
        let is_own = match denies {
            Denies::Reading => real.starts_with("/proc"),
            Denies::Writing => {
                self.policy.grants.iter().any(|grant| grant.access == Access::Scratch && grant.path == real)
                    && !real.starts_with(&self.places.home)
            }
        };
        ensure!(
            denies == Denies::Writing || !self.record.facts.workspace.starts_with(real),
            "the workspace lies in {shown}, which is hidden ({rule}); work in another folder"
        );
        ensure!(
            !is_own,
            "{rule}: the jail has a {shown} of its own, not the host's, so the rule would do nothing; remove it"
        );
        Ok(())
    }

    /// Drops the grants at or below `real`, or makes them read-only.
    fn narrow_grants(&mut self, real: &Path, denies: Denies, rule: &str) {
        let facts = &self.record.facts;
        // What lies in the session's record is there for the jail, and the copy stands for the workspace.
        let own = [
            Some(&self.record.dir),
            facts.home.as_ref(),
            facts.state.as_ref(),
            self.kept.as_ref().map(|kept| &kept.folder),
            self.layout.as_ref().map(|layout| &layout.place),
        ];
        let is_below = |grant: &Grant| match grant.host_path() {
            Some(_) if grant.path == self.policy.cwd => facts.workspace.starts_with(real),
            Some(host) => host.starts_with(real) && !own.iter().flatten().any(|folder| host.starts_with(folder)),
            None => false,
        };
        let (below, mut kept): (Vec<Grant>, Vec<Grant>) =
            std::mem::take(&mut self.policy.grants).into_iter().partition(is_below);
        for grant in below {
            match (denies, &grant.access) {
                (Denies::Reading, _) => {
                    self.notes.push(format!("{} stays hidden, though it is granted: {rule} wins", grant.path.display()))
                }
                (Denies::Writing, Access::Write | Access::Borrowed) => {
                    kept.push(Grant { access: Access::Read, ..grant })
                }
                (Denies::Writing, _) => kept.push(grant),
            }
        }
        self.policy.grants = kept;
    }

    /// Hides `real` in each folder that is lent, which may be at another path. Says whether one has it at its own.
    fn hide_in_loans(&mut self, real: &Path) -> bool {
        let lent = self.policy.grants.iter().filter(|grant| grant.access == Access::Borrowed);
        let places =
            Vec::from_iter(lent.filter_map(|grant| Some(grant.path.join(real.strip_prefix(grant.host_path()?).ok()?))));
        for path in places.clone() {
            // A guard refuses a file with other hard links, which caches are full of.
            if real.metadata().is_ok_and(|file| file.is_file() && file.nlink() > 1) {
                self.add_file(path, "");
            } else {
                self.policy.guards.push(Guard { path, denies: Denies::Reading });
            }
        }
        places.iter().any(|path| path == real)
            && self.policy.grant_for(real).is_some_and(|it| it.access == Access::Borrowed)
    }

    /// Enforces a rule on `real` wherever a grant above it shows it.
    pub(super) fn guard(&mut self, real: &Path, denies: Denies) {
        if let Some(scope) = self.layout.as_mut().map(|layout| &mut layout.scope) {
            let is_near = scope.roots.iter().any(|root| root.starts_with(real) || real.starts_with(root));
            let rules = if denies == Denies::Reading { &mut scope.hidden } else { &mut scope.denied };
            rules.paths.extend(is_near.then(|| Name::of(real)));
        }
        if denies == Denies::Reading && self.hide_in_loans(real) {
            return;
        }
        let path = self.in_jail(real);
        let Some(grant) = self.policy.grant_for(&path).filter(|grant| grant.host_path().is_some()) else { return };
        let is_needed = match denies {
            Denies::Reading => !self.is_in_copy(real),
            Denies::Writing => grant.access.is_writable() || grant.access == Access::Borrowed,
        };
        if is_needed && (self.backend.capabilities().remaps_paths || !self.record.dir.starts_with(&path)) {
            self.policy.guards.push(Guard { path, denies });
        } else if is_needed {
            // Without remapping, the jail's own folders lie below it, and a guard would close them too.
            self.policy
                .grants
                .push(Grant::new(path, if denies == Denies::Reading { Access::Empty } else { Access::Read }));
        }
    }
}
