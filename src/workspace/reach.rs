//! The protected paths, widened by all that their links and settings lead to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::git::config::{Config, MAX_INCLUDE_DEPTH};
use super::git::{self, Checkout};
use super::journal::Journal;
use super::nolink::{self, Kind};
use super::protected::{self, Inventory, is_named};
use crate::machine::Machine;

pub struct Reach<'a> {
    pub machine: &'a Machine,
    pub journal: Journal,
    pub found: BTreeMap<PathBuf, Kind>,
    /// Each git config that was read.
    pub configs: BTreeMap<PathBuf, Config>,
}

impl Reach<'_> {
    pub fn cover(&mut self, inventory: &Inventory, checkout: Option<&Checkout>) {
        for path in &inventory.paths {
            self.protect(path);
        }
        for path in &inventory.beyond_links {
            self.follow(path);
        }
        // Git also obeys the repository around the workspace, and the user's own files.
        let mut repositories: BTreeSet<&PathBuf> = inventory.repositories.iter().collect();
        repositories.extend(checkout.iter().flat_map(|checkout| [&checkout.own, &checkout.common]));
        let files = repositories.iter().flat_map(|folder| ["config", "config.worktree"].map(|name| folder.join(name)));
        for file in files.chain(Config::user_files(self.machine)).filter(|file| file.symlink_metadata().is_ok()) {
            self.read_config(&file, 0);
        }
        for path in inventory.paths.iter().filter(|path| is_named(path, ".git")) {
            let target = git::pointer(path).map_or_else(|| path.clone(), |target| path.with_file_name("").join(target));
            self.follow(&target.join("config"));
        }
        let tops = inventory.checkouts.iter().chain(checkout.map(|checkout| &checkout.top));
        let hooks: Vec<_> = tops.flat_map(|top| self.journal.hook_folders.iter().map(|name| top.join(name))).collect();
        for folder in hooks {
            self.follow(&folder);
        }
        // To git in the jail, a worktree outside it looks deleted and fit for pruning.
        for back_link in inventory.paths.iter().filter(|path| is_named(path, "gitdir")) {
            if !git::destination(back_link).is_some_and(|dot_git| self.journal.covers(&dot_git)) {
                self.found.extend(back_link.parent().map(|folder| (folder.to_owned(), Kind::Folder)));
            }
        }
    }

    /// Protects a path that leads through no link.
    fn protect(&mut self, path: &Path) {
        let is_inside = self.journal.covers(path) && !self.journal.roots.iter().any(|root| root == path);
        if !is_inside || self.found.contains_key(path) {
            return;
        }
        let Some(kind) = nolink::kind(path) else { return self.journal.watched.push(path.to_owned()) };
        self.found.insert(path.to_owned(), kind);
        // Of the folders that are protected in part, only those parts are followed.
        if kind == Kind::Link && !protected::is_protected_in_part(path) {
            self.follow(path);
        } else if kind == Kind::Folder {
            for (name, _) in nolink::list(path).into_iter().flatten().filter(|(_, kind)| *kind == Kind::Link) {
                self.follow(&path.join(name));
            }
        }
    }

    /// Protects the end of a path and every link on the way there.
    fn follow(&mut self, path: &Path) -> PathBuf {
        let resolved = crate::paths::resolve(path);
        let links = resolved.link_paths().filter(|link| self.journal.covers(link));
        self.found.extend(links.map(|link| (link.clone(), Kind::Link)));
        self.protect(&resolved.real);
        resolved.real
    }

    fn read_config(&mut self, file: &Path, depth: usize) {
        let real = if self.found.get(file) == Some(&Kind::File) { file.to_owned() } else { self.follow(file) };
        if depth > MAX_INCLUDE_DEPTH || self.configs.contains_key(&real) {
            return;
        }
        let Some(config) = Config::read(&real) else { return };
        self.configs.insert(real, config.clone());
        for setting in &config.0 {
            if setting.is_include() {
                self.read_config(&setting.path_from(file.parent().unwrap_or(file), self.machine), depth + 1);
            } else if setting.key == "core.hookspath" {
                // Husky's stubs in `.husky/_` run the scripts beside that folder.
                let folder = setting.path_from(Path::new(""), self.machine);
                let folder = if folder.ends_with(".husky/_") { folder.with_file_name("") } else { folder };
                if folder.is_absolute() {
                    self.follow(&folder);
                } else if !self.journal.hook_folders.contains(&folder) && folder.file_name().is_some() {
                    self.journal.hook_folders.push(folder);
                }
            }
        }
    }
}
