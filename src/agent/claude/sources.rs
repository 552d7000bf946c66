//! Claude Code's config folder in the jail, and which sources of instructions and settings it loads.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value};

use super::CONFIG_FOLDER;
use super::setup::Builder;
use crate::config::{FromUser, Project};
use crate::host::text::word;

pub const SETTINGS: &str = "settings.json";

impl Builder<'_> {
    /// A path in CLAUDE_CONFIG_DIR, as the host sees it.
    pub fn on_host(&self, name: impl AsRef<Path>) -> PathBuf {
        self.at.home_on_host.join(CONFIG_FOLDER).join(name)
    }

    pub fn add_sources(&mut self) -> Result<()> {
        let (at, config) = (self.at, self.at.config);
        let has_project = config.project.is_some();
        let mut sources = match &config.sdk.setting_sources {
            Some(sources) => sources.iter().map(word).collect(),
            None if has_project && at.is_fresh => ["project".to_owned()].into(),
            None => indexmap::IndexSet::new(),
        };
        let has_subagent_files = !config.sdk.agents.is_empty() && !at.is_headless();
        let takes_files = !config.from_project.is_empty() || !config.from_user.is_empty() || self.names_users_folder();
        if takes_files || has_subagent_files || at.choices.is_some() || has_project && !at.is_fresh {
            sources.insert("user".into());
        }
        let project = config.project.clone().unwrap_or_default();
        self.add_users_files()?;
        self.add_project(&project)?;
        self.add_own_settings(&project)?;
        if !sources.contains("project") {
            self.link_from_project();
        }
        self.setup.args.push(format!("--setting-sources={}", Vec::from_iter(sources).join(",")));
        Ok(())
    }

    /// In a folder of the user's, these go into the config folder, and the folder is left as it is.
    fn add_project(&mut self, project: &Project) -> Result<()> {
        let at = self.at;
        match project.claude_md.clone().filter(|text| !text.is_empty()) {
            Some(text) if at.is_fresh => self.setup.project_files.push(("CLAUDE.md".into(), text)),
            Some(text) => drop(self.setup.files.insert(self.in_config("CLAUDE.md"), text)),
            None => {}
        }
        if let Some(settings) = project.settings.as_ref().filter(|_| at.is_fresh) {
            self.setup.project_files.push((".claude/settings.json".into(), serde_json::to_string_pretty(settings)?));
        }
        if let Some(folder) = project.claude_dir.as_ref().filter(|_| !self.names_users_folder()) {
            for entry in std::fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name() != ".git") {
                self.copy(folder, &entry.file_name().to_string_lossy());
            }
        }
        let skills = if at.is_fresh { at.workspace.join(".claude/skills") } else { self.on_host("skills") };
        let place = |from: &PathBuf| (from.clone(), skills.join(from.file_name().unwrap_or_default()));
        self.setup.copies.extend(project.skills.iter().map(place));
        Ok(())
    }

    /// The settings at the "user" level. A later source replaces the keys of an earlier one.
    fn add_own_settings(&mut self, project: &Project) -> Result<()> {
        let mut layers = Vec::new();
        if self.takes(FromUser::Settings) {
            layers.push(self.users_settings()?);
        }
        if let Some(folder) = project.claude_dir.as_ref().filter(|_| !self.names_users_folder()) {
            layers.push(self.moved_in(&self.read_json(&folder.join(SETTINGS))?, folder));
        }
        layers.extend(project.settings.clone().filter(|_| !self.at.is_fresh).map(Value::Object));
        layers.extend(self.at.choices.clone().map(Value::Object));
        let mut settings: Map<String, Value> =
            layers.iter().filter_map(Value::as_object).flat_map(Map::clone).collect();
        settings.retain(|_, value| !value.is_null());
        if !settings.is_empty() {
            self.setup.files.insert(self.in_config(SETTINGS), serde_json::to_string_pretty(&settings)?);
        }
        Ok(())
    }
}
