//! Making the user's tools work in the jail as they do outside: their installations, caches and settings,
//! as [`table`] lists them, and the programs on PATH.

mod clean;
mod formats;
mod kept;
mod places;
mod private;
mod programs;
pub mod settings;
mod table;
#[cfg(test)]
mod tests;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Denies, Grant, Guard};

pub use self::kept::Kept;
use self::places::Values;
pub use self::places::expand;
use self::settings::{Settings, SettingsFile};
use self::table::{Folder, PNPM_STORE, TOOLS, Use};
use super::Draft;
use super::files::{grant_links, grant_resolved, is_system_root};
use crate::host::paths::{real, resolve};
use crate::host::text::shown;
use crate::workspace::words::{is_among, words};

/// A setting with one of these words in its name may be the path of something that the tool reads.
const READ_PATHS: &str = "cafile cainfo cert ca verify links index registry directory url channels";

fn has_logged_secret(top: &Path, parts: &[(&str, Use)]) -> bool {
    let logs = parts.iter().filter(|(_, how)| *how == Use::Log);
    logs.filter_map(|(part, _)| std::fs::read_to_string(top.join(part)).ok()).any(|log| clean::lists_secret(&log))
}

impl Draft {
    pub(super) fn add_tools(&mut self) {
        if !self.config.sandbox.enabled {
            return;
        }
        self.kept = Kept::of(self);
        let mut settings = settings::read(self, &self.machine);
        self.pin_pnpm_store(&mut settings);
        let mut bins = Vec::new();
        for (tool, values) in TOOLS.iter().zip(&settings.values) {
            let is_used = tool.programs.iter().any(|program| self.machine.which(program).is_some());
            for folder in tool.folders {
                let Some(top) = self.find_folder(folder, values) else { continue };
                bins.extend(self.add_folder(folder, &top, is_used, settings.taints(tool)));
            }
        }
        self.add_programs(bins);
        self.add_settings(settings);
    }

    fn find_folder(&self, folder: &Folder, values: &Values) -> Option<PathBuf> {
        let top = places::find(&self.machine, values, folder.at)?;
        // Its shims on PATH tell where a version manager is, if its variable does not.
        let shims = top.strip_prefix(&self.machine.home).ok().filter(|_| folder.parts.contains(&("shims", Use::Lent)));
        let on_path = |shims: &Path| self.machine.path_folders().find(|it| it.ends_with(shims.join("shims")));
        Some(
            shims.filter(|_| !top.exists()).and_then(on_path).and_then(|it| it.parent().map(Into::into)).unwrap_or(top),
        )
    }

    /// Returns the folders in which the tool installs programs, each on the host and in the jail.
    fn add_folder(&mut self, folder: &Folder, top: &Path, is_used: bool, is_tainted: bool) -> Vec<(PathBuf, PathBuf)> {
        let exists = top.exists();
        if folder.is_kept && (exists || is_used) {
            self.add_own_folder(folder, top);
        }
        let (mut bins, is_tainted) = (Vec::new(), is_tainted || has_logged_secret(top, folder.parts));
        for &(part, how) in folder.parts {
            if how == Use::Programs && (exists || is_used) {
                let bin = PathBuf::from_iter(top.join(part).components());
                bins.extend(self.place_in_jail(folder, top, &bin).map(|in_jail| (bin, in_jail)));
            }
            for path in places::expand(top, part).into_iter().filter(|_| exists) {
                self.add_part(&path, self.place_in_jail(folder, top, &path), how, is_tainted);
            }
            if how == Use::Cache && !part.contains('*') {
                self.make_room_for_cache(folder, top, part);
            }
        }
        let is_installation = folder.parts.iter().any(|(_, how)| matches!(how, Use::Lent | Use::Installs | Use::Shown));
        let variable = folder.at.first().and_then(|place| places::named(place)).filter(|(_, below)| below.is_empty());
        let is_elsewhere =
            !self.has_users_home() || places::find(&self.machine, &Values::new(), folder.at).as_deref() != Some(top);
        if let Some((variable, _)) = variable.filter(|_| exists && is_installation && is_elsewhere && !folder.is_kept) {
            self.set_var(variable, top);
        }
        bins
    }

    /// Where the jail has `path`, which lies at or below the folder's place on the host, `top`.
    fn place_in_jail(&self, folder: &Folder, top: &Path, path: &Path) -> Option<PathBuf> {
        let is_installation = folder.parts.iter().any(|(_, how)| *how == Use::Lent);
        if self.has_users_home() || is_installation {
            return Some(path.to_owned());
        }
        Some(places::usual(&self.places.home, folder.at)?.join(path.strip_prefix(top).ok()?).components().collect())
    }

    /// Whether the host's file at the real path `real` is the workspace's, or the user's rules decide about it.
    fn leaves_alone(&self, real: &Path) -> bool {
        real.starts_with(&self.record.facts.workspace)
            || self.is_granted_by_name(real) && self.has_users_home()
            || self.hides(real)
    }

    /// Whether the host's folder at `path` may stand for a tool's in the jail.
    fn is_fit(&self, path: &Path) -> bool {
        let resolved = resolve(path);
        let real = &resolved.real;
        // WSL puts Windows' folders on PATH; their programs would run outside the jail, if at all.
        !(self.machine.home.starts_with(real)
            || is_system_root(real)
            || real.starts_with("/mnt/c")
            || self.trust().doubts(resolved.link_paths()))
    }

    /// Gives the jail a writable folder of its own where the tool expects one.
    fn add_own_folder(&mut self, folder: &Folder, top: &Path) {
        let Some(path) = self.place_in_jail(folder, top, top) else { return };
        if !self.backend.capabilities().remaps_paths {
            return;
        }
        let resolved = self.has_users_home().then(|| resolve(&path));
        let path = resolved.as_ref().map_or(path, |resolved| resolved.real.clone());
        // As /usr/local is, where a variable has made it a tool's folder.
        let is_shared_prefix = !path.starts_with(&self.places.home) && path.join("share").exists();
        if self.leaves_alone(&path)
            || is_shared_prefix
            || !self.is_fit(top)
            || self.policy.shows_host_at(&path) && !path.exists()
        {
            return self.lend_granted(&path);
        }
        resolved.into_iter().for_each(|resolved| grant_links(&mut self.policy, resolved.links));
        let is_writable = self.policy.grant_for(&path).is_some_and(|grant| grant.access == Access::Scratch);
        let is_new_to_keep = self.kept.as_ref().is_some_and(|kept| !kept.holds(&path));
        if !is_writable || is_new_to_keep {
            self.policy.grants.push(Grant::new(&path, Access::Scratch));
            self.kept.iter_mut().for_each(|kept| kept.add_folder(&path, folder));
        }
    }

    /// A tool's folder that is granted for reading would stop the tool, which writes there too.
    fn lend_granted(&mut self, real: &Path) {
        let is_around = |grant: &&mut Grant| grant.access == Access::Read && real.starts_with(&grant.path);
        let home = self.places.home.clone();
        let grants =
            self.policy.grants.iter_mut().filter(|grant| grant.path.starts_with(&home) && grant.source.is_none());
        grants.filter(is_around).for_each(|grant| grant.access = Access::Borrowed);
    }

    /// A cache that the host has not made yet must still be writable, and kept.
    fn make_room_for_cache(&mut self, folder: &Folder, top: &Path, part: &str) {
        let Some(path) = self.place_in_jail(folder, top, &top.join(part)) else { return };
        if !self.backend.capabilities().remaps_paths {
            self.link_to_kept(path);
        } else if !folder.is_kept && part.is_empty() && !top.exists() {
            let is_moved = places::usual(&self.machine.home, folder.at).is_none_or(|usual| usual != top);
            if is_moved {
                self.add_own_folder(folder, top);
            }
        }
    }

    fn add_part(&mut self, path: &Path, in_jail: Option<PathBuf>, how: Use, is_tainted: bool) {
        match how {
            Use::Cache if self.has_setup_home() => {}
            Use::Cache if is_tainted => self.hints.push(format!(
                "{} is not lent, since a registry's address has a secret in it, which may be written there",
                shown(path)
            )),
            Use::Shown => _ = self.show(path),
            Use::Hidden => self.hide_beside_programs(real(path)),
            Use::Lent | Use::Installs if !self.has_users_home() => _ = self.show(path),
            Use::Lent | Use::Installs | Use::Cache => {
                in_jail.into_iter().for_each(|at| self.lend(path, at, how != Use::Lent))
            }
            Use::Programs | Use::Settings(_) | Use::Log => {}
        }
    }

    /// Grants a tool's folder or file for reading, and says whether the jail then has it.
    fn show(&mut self, path: &Path) -> bool {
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
    fn lend(&mut self, path: &Path, in_jail: PathBuf, keeps_changes: bool) {
        let resolved = resolve(path);
        let real = resolved.real.clone();
        if self.leaves_alone(&real) {
            return self.lend_granted(&real);
        }
        let is_users = real.metadata().is_ok_and(|meta| meta.is_dir() && meta.uid() == nix::unistd::geteuid().as_raw());
        if !self.backend.capabilities().remaps_paths
            || !self.is_fit(path)
            || self.record.facts.workspace.starts_with(&real) && keeps_changes
        {
            return;
        }
        if !is_users {
            self.show(path);
            return;
        }
        let place = if self.has_users_home() { real.clone() } else { in_jail };
        if self.has_users_home() {
            grant_links(&mut self.policy, resolved.links);
        }
        if self.policy.grant_for(&place).is_none_or(|grant| grant.access != Access::Borrowed) {
            self.policy.grants.retain(|grant| grant.path != place);
            self.kept.iter_mut().filter(|_| keeps_changes).for_each(|kept| kept.add_layer(&place));
            self.policy.grants.push(Grant {
                source: Some(real).filter(|real| *real != place),
                path: place,
                access: Access::Borrowed,
            });
        }
    }

    /// pnpm keeps a store on each filesystem, and refuses a project that another store has served. To the jail,
    /// every mount looks like a filesystem of its own, so it is told the store that the host would choose.
    fn pin_pnpm_store(&mut self, settings: &mut Settings) {
        let Some(values) = settings.of("pnpm").cloned() else { return };
        let all = [settings.of("npm").cloned().unwrap_or_default(), values].concat();
        let chosen = places::find(&self.machine, &all, &PNPM_STORE[..4]).or_else(|| self.store_beside_workspace());
        let store = match self.has_users_home() {
            true => chosen.or_else(|| places::find(&self.machine, &all, PNPM_STORE)),
            false => places::usual(&self.places.home, PNPM_STORE),
        };
        let config = match self.has_users_home() {
            true => places::find(&self.machine, &all, &["$XDG_CONFIG_HOME/pnpm"]),
            false => places::usual(&self.places.home, &["$XDG_CONFIG_HOME/pnpm"]),
        };
        let (Some(store), Some(config)) = (store, config) else { return };
        let store = store.to_string_lossy();
        settings.set("pnpm", config.join("rc"), "store-dir", &store, &format!("store-dir={store}\n"));
        settings.set(
            "pnpm",
            config.join("config.yaml"),
            "storeDir",
            &store,
            &format!("storeDir: {}\n", serde_json::json!(store)),
        );
    }

    /// For a workspace that is not on HOME's filesystem: in the highest folder there that the user can write.
    fn store_beside_workspace(&self) -> Option<PathBuf> {
        let device = |path: &Path| path.metadata().ok().map(|meta| meta.dev());
        let workspace = &self.record.facts.workspace;
        let own = device(workspace).filter(|own| Some(*own) != device(&self.machine.home))?;
        let is_writable = |folder: &&Path| nix::unistd::access(*folder, nix::unistd::AccessFlags::W_OK).is_ok();
        let top = workspace.ancestors().take_while(|folder| device(folder) == Some(own)).filter(is_writable).last()?;
        Some(top.join(".pnpm-store")).filter(|_| top != workspace)
    }

    fn add_settings(&mut self, settings: Settings) {
        for (name, value) in &settings.variables {
            if self.has_users_home() || !TOOLS.iter().any(|tool| tool.is_moved_by(name)) {
                self.set_var(name, value);
            }
        }
        for (name, value) in TOOLS.iter().flat_map(|tool| tool.defaults) {
            self.policy.env.entry(name.to_string()).or_insert(value.to_string());
        }
        for (key, value) in settings.values.iter().flatten().chain(&settings.variables) {
            self.show_named_paths(key, value);
        }
        settings.files.into_iter().for_each(|file| self.add_settings_file(file));
        self.registry_logins = settings.logins.into_iter().map(|(login, _)| login).collect();
        self.hints.extend(settings.notes);
    }

    /// A setting may name the company's certificate authority, or a registry that is a folder.
    fn show_named_paths(&mut self, key: &str, value: &str) {
        let name = key.rsplit('.').next().unwrap_or(key);
        let paths =
            value.split_whitespace().map(|word| Path::new(word.split_once("file://").map_or(word, |(_, path)| path)));
        let is_read =
            words(name).any(|word| is_among(READ_PATHS, word)) && !words(name).any(|word| is_among("cache dir", word));
        for path in paths.filter(|path| is_read && path.is_absolute() && path.exists()) {
            if path.is_dir() || !crate::workspace::is_secret(path) {
                self.authorities.extend(path.is_file().then(|| path.to_owned()));
                self.show(path);
            }
        }
    }

    fn add_settings_file(&mut self, SettingsFile { on_host, in_jail, content, is_whole }: SettingsFile) {
        let real = real(&on_host);
        let is_shown = self.policy.shows_host_at(&real) && !self.is_granted_by_name(&real) && !self.is_in_copy(&real);
        if is_shown && !is_whole {
            match self.backend.capabilities().remaps_paths {
                true => drop(self.add_file(real.clone(), content.clone())),
                false => self.policy.guards.push(Guard { path: real.clone(), denies: Denies::Reading }),
            }
        }
        let is_jails_own = match self.has_users_home() {
            true => !self.policy.shows_host_at(&in_jail),
            false => in_jail.starts_with(&self.places.home),
        };
        if is_jails_own && !content.is_empty() {
            self.add_file(in_jail, content);
        }
    }
}
