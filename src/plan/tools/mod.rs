//! Making the user's tools work in the jail as they do outside: their installations, caches and settings,
//! as [`table`] lists them, and the programs on PATH.

mod clean;
mod formats;
mod kept;
mod lend;
mod places;
mod pnpm;
mod private;
mod programs;
pub mod settings;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod wrappers;
mod yarn;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Denies, File, Grant, Guard};

pub use self::kept::Kept;
use self::places::Values;
use self::programs::Bin;
use self::settings::{Settings, SettingsFile};
use self::table::{Folder, NOT_PASSED, TOOLS, Use};
use super::Draft;
use crate::host::paths::real;
use crate::host::text::shown;
use crate::host::tree::HOST;
use crate::workspace::words::has_word;

/// A setting with one of these words in its name may be the path of something that the tool reads.
const READ_PATHS: &str = "cafile cainfo cert ca verify links index registry directory url channels";
const LOG_LIMIT: u64 = 16 << 20;

fn has_logged_secret(top: &Path, parts: &[(&str, Use)]) -> bool {
    let mut logs = parts.iter().filter(|(_, how)| *how == Use::Log).map(|(part, _)| top.join(part));
    let may_have_secret = |log: PathBuf| {
        HOST.read(&real(&log), LOG_LIMIT)
            .map_or(log.exists(), |log| clean::lists_secret(&String::from_utf8_lossy(&log)))
    };
    logs.any(may_have_secret)
}

impl Draft {
    pub(super) fn add_tools(&mut self) {
        if !self.config.sandbox.enabled {
            return;
        }
        self.kept = Kept::of(self);
        let mut settings = settings::read(self, &self.machine);
        self.pin_pnpm_store(&mut settings);
        self.pin_yarn_cache(&mut settings);
        let mut bins = Vec::new();
        for tool in TOOLS {
            let is_used = tool.programs.iter().any(|program| self.machine.which(program).is_some());
            let values = settings.values_of(tool);
            for folder in tool.folders {
                let Some(top) = self.find_folder(folder, &values) else { continue };
                let exists = top.exists();
                self.make_room(folder, &top, exists || is_used);
                if exists {
                    self.add_parts(folder, &top, settings.taints(tool));
                    self.point_to_installation(folder, &top);
                }
                if exists || is_used {
                    bins.extend(self.bins(folder, &top));
                }
            }
        }
        self.add_programs(bins);
        self.add_settings(settings);
        self.note_variables_left_out();
    }

    fn note_variables_left_out(&mut self) {
        let is_set = |name: &str| self.machine.var(name).is_some_and(|value| !value.is_empty());
        let hint =
            |name| format!("left out {name}, since it can load code that the jail lacks. To pass it in: --env {name}");
        let hints =
            Vec::from_iter(NOT_PASSED.into_iter().filter(|name| is_set(name) && !self.is_given(name)).map(hint));
        self.hints.extend(hints);
    }

    fn find_folder(&self, folder: &Folder, values: &Values) -> Option<PathBuf> {
        let top = places::find(&self.machine, values, folder.at)?;
        // Its shims on PATH tell where a version manager is, if its variable does not.
        if folder.parts.contains(&("shims", Use::Lent))
            && !top.exists()
            && let Ok(usual) = top.strip_prefix(&self.machine.home)
            && let Some(shims) = self.machine.path_folders().find(|it| it.ends_with(usual.join("shims")))
        {
            return shims.parent().map(Into::into);
        }
        Some(top)
    }

    /// Where the jail has `path`, which lies at or below the folder's place on the host, `top`.
    fn place_in_jail(&self, folder: &Folder, top: &Path, path: &Path) -> Option<PathBuf> {
        if self.has_users_home() || folder.has(Use::Lent) {
            return Some(path.components().collect());
        }
        Some(places::usual(&self.places.home, folder.at)?.join(path.strip_prefix(top).ok()?).components().collect())
    }

    /// Makes sure that the tool can write its folder and its caches, whether or not the host has them.
    fn make_room(&mut self, folder: &Folder, top: &Path, is_used: bool) {
        if !self.backend.capabilities().remaps_paths {
            for (part, _) in folder.parts.iter().filter(|(_, how)| *how == Use::Cache) {
                self.place_in_jail(folder, top, &top.join(part)).into_iter().for_each(|path| self.link_to_kept(path));
            }
            return;
        }
        // In its usual place, a cache lies in a folder that the jail has of its own already.
        let is_moved_cache = folder.parts.contains(&("", Use::Cache))
            && places::usual(&self.machine.home, folder.at).as_deref() != Some(top);
        if (folder.is_kept && is_used || is_moved_cache)
            && let Some(in_jail) = self.place_in_jail(folder, top, top)
        {
            self.add_own_folder(folder, top, in_jail);
        }
    }

    fn add_parts(&mut self, folder: &Folder, top: &Path, is_tainted: bool) {
        let is_tainted = is_tainted || has_logged_secret(top, folder.parts);
        for &(part, how) in folder.parts {
            for path in places::expand(top, part) {
                self.add_part(&path, self.place_in_jail(folder, top, &path), how, is_tainted);
            }
        }
    }

    fn add_part(&mut self, path: &Path, in_jail: Option<PathBuf>, how: Use, is_tainted: bool) {
        match (how, in_jail) {
            (Use::Cache, _) if self.has_setup_home() => {}
            (Use::Cache, _) if is_tainted => self.hints.push(format!(
                "{} is not lent, since a registry's address has a secret in it, which may be written there",
                shown(path)
            )),
            (Use::Hidden, _) => self.hide_beside_programs(real(path)),
            (Use::Shown, _) => _ = self.show(path),
            (Use::Lent | Use::Installs, _) if !self.has_users_home() => _ = self.show(path),
            (Use::Lent | Use::Cache, Some(in_jail)) => self.lend(path, in_jail, how == Use::Cache),
            (Use::Index, Some(in_jail)) => {
                let place = if self.has_users_home() { real(path) } else { in_jail };
                self.kept.iter_mut().for_each(|kept| kept.indexes.push((place.clone(), real(path))));
            }
            (Use::Installs, Some(in_jail)) => {
                self.lend(path, in_jail, true);
                if let Some(kept) = &mut self.kept {
                    kept.installs.push(real(path));
                }
            }
            _ => {}
        }
    }

    /// Sets the variable that names an installation, where the tool would not find it by itself.
    fn point_to_installation(&mut self, folder: &Folder, top: &Path) {
        let Some((variable, "")) = folder.at.first().and_then(|place| places::named(place)) else { return };
        let is_installation =
            !folder.is_kept && [Use::Lent, Use::Installs, Use::Shown].into_iter().any(|how| folder.has(how));
        let is_found =
            self.has_users_home() && places::find(&self.machine, &Values::new(), folder.at).as_deref() == Some(top);
        if is_installation && !is_found {
            self.set_var(variable, top);
        }
    }

    fn bins(&self, folder: &Folder, top: &Path) -> Vec<Bin> {
        let paths = folder.parts.iter().filter(|(_, how)| *how == Use::Programs).map(|(part, _)| top.join(part));
        paths.filter_map(|on_host| Some(Bin { in_jail: self.place_in_jail(folder, top, &on_host)?, on_host })).collect()
    }

    fn add_settings(&mut self, settings: Settings) {
        for (name, value) in &settings.variables {
            if self.has_users_home() || !TOOLS.iter().any(|tool| tool.is_moved_by(name)) {
                self.set_var(name, value);
            }
            self.show_named_paths(name, value);
        }
        for (name, value) in TOOLS.iter().flat_map(|tool| tool.defaults) {
            self.policy.env.entry(name.to_string()).or_insert(value.to_string());
        }
        settings.values.iter().for_each(|(_, key, value)| self.show_named_paths(key, value));
        settings.files.into_iter().for_each(|file| self.add_settings_file(file));
        self.registry_logins = settings.logins.into_iter().map(|(login, _)| login).collect();
        self.hints.extend(settings.notes);
    }

    /// A setting may name the company's certificate authority, or a registry that is a folder.
    fn show_named_paths(&mut self, key: &str, value: &str) {
        for word in value.split_whitespace() {
            let path = Path::new(word.split_once("file://").map_or(word, |(_, path)| path));
            let name = key.rsplit('.').next().unwrap_or(key);
            if !path.is_absolute() || !has_word(name, READ_PATHS) || has_word(name, "cache dir") {
                continue;
            }
            if path.is_file() && !crate::workspace::is_secret(path) {
                self.authorities.push(path.to_owned());
                self.show(path);
            } else if path.is_dir() {
                self.show(path);
            }
        }
    }

    fn add_settings_file(&mut self, file: SettingsFile) {
        let real = real(&file.on_host);
        let shown_as =
            self.policy.grant_for(&real).filter(|grant| grant.host_path().is_some()).map(|it| it.access.clone());
        // What stands in the system's folders is any user's to read, comments and all.
        let differs = file.is_edited || file.is_rewritten && shown_as != Some(Access::System);
        let is_replaced = shown_as.is_some() && differs && !self.is_granted_by_name(&real) && !self.is_in_copy(&real);
        // Without remapping, a tool whose folder is lent reads its settings at the host's path.
        let is_read_in_place = !self.has_users_home() && shown_as.is_none() && file.in_jail == file.on_host;
        if is_read_in_place && !file.is_rewritten {
            self.show(&file.on_host);
        } else if is_read_in_place || is_replaced && !self.backend.capabilities().remaps_paths {
            self.policy.shared.stand_ins.push(File { path: file.on_host.clone(), content: file.content.clone() });
        }
        if is_replaced {
            if self.backend.capabilities().remaps_paths {
                self.add_file(real, file.content.clone());
            } else if real.metadata().is_ok_and(|file| file.nlink() > 1) {
                // A guard refuses a file with other hard links.
                self.policy.grants.push(Grant::new(real, Access::Empty));
            } else {
                self.policy.guards.push(Guard { path: real, denies: Denies::Reading });
            }
        }
        let is_jails_own = match self.has_users_home() {
            true => shown_as.is_none() || file.in_jail.is_symlink() && !self.policy.shows_host_at(&file.in_jail),
            false => file.in_jail.starts_with(&self.places.home),
        };
        if is_jails_own && !file.content.is_empty() {
            self.add_file(file.in_jail, file.content);
        }
    }
}
