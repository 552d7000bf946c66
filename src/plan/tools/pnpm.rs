//! pnpm keeps a store on each filesystem, and refuses a project that another store has served. To the jail, every
//! mount looks like a filesystem of its own, so it is told the store that the host would choose.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::places;
use super::settings::Settings;
use super::table::{PNPM_STORE, TOOLS};
use crate::plan::Draft;

const CONFIG: &[&str] = &["$XDG_CONFIG_HOME/pnpm"];

impl Draft {
    pub(super) fn pin_pnpm_store(&mut self, settings: &mut Settings) -> Option<()> {
        let values = settings.values_of(TOOLS.iter().find(|tool| tool.name == "pnpm")?);
        let find = |places| places::find(&self.machine, &values, places);
        let (named, usual) = PNPM_STORE.split_at(4);
        let hosts = find(named).or_else(|| self.store_beside_workspace()).or_else(|| find(usual));
        let (store, config) = match self.has_users_home() {
            true => (hosts.clone()?, find(CONFIG)?),
            false => (places::usual(&self.places.home, PNPM_STORE)?, places::usual(&self.places.home, CONFIG)?),
        };
        if let Some(layout) = self.layout.as_mut().filter(|layout| layout.scope.jail_prefix.is_some()) {
            layout.scope.pnpm_stores = hosts.map(|hosts| (hosts.into(), store.clone().into()));
        }
        let store = store.to_str()?;
        // Since version 11 it reads the second.
        settings.set(config.join("rc"), "store-dir", format!("store-dir={store}\n"));
        settings.set(config.join("config.yaml"), "storeDir", format!("storeDir: {}\n", serde_json::json!(store)));
        if self.has_users_home() {
            settings.values.push(("pnpm", "storeDir".into(), store.into()));
        }
        Some(())
    }

    /// For a workspace that is not on HOME's filesystem: in the highest folder there that the user can write.
    fn store_beside_workspace(&self) -> Option<PathBuf> {
        let device = |path: &Path| path.metadata().ok().map(|meta| meta.dev());
        let workspace = &self.record.facts.workspace;
        let own = device(workspace).filter(|own| Some(*own) != device(&self.machine.home))?;
        let on_device = workspace.ancestors().take_while(|folder| device(folder) == Some(own));
        let top = on_device.filter(|folder| access(*folder, AccessFlags::W_OK).is_ok()).last()?;
        (top != workspace).then(|| top.join(".pnpm-store"))
    }
}
