//! Yarn 1 keeps root's cache outside HOME. The jail is never root, so it is told where that is.

use std::path::Path;

use super::places;
use super::settings::Settings;
use super::table::{TOOLS, YARN_CACHE};
use crate::plan::Draft;

const ROOTS_CACHE: &str = "/usr/local/share/.cache/yarn";

impl Draft {
    pub(super) fn pin_yarn_cache(&self, settings: &mut Settings) -> Option<()> {
        let values = settings.values_of(TOOLS.iter().find(|tool| tool.name == "yarn")?);
        let is_usual =
            places::find(&self.machine, &values, YARN_CACHE) == places::usual(&self.machine.home, YARN_CACHE);
        if nix::unistd::geteuid().is_root() && is_usual && self.has_users_home() && Path::new(ROOTS_CACHE).is_dir() {
            settings.set(
                self.machine.home.join(".yarnrc"),
                "cache-folder",
                format!("cache-folder \"{ROOTS_CACHE}\"\n"),
            );
            settings.values.push(("yarn", "cache-folder".into(), ROOTS_CACHE.into()));
        }
        Some(())
    }
}
