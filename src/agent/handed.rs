//! What a config hands to any agent, before its folder puts that into its own flags and files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use super::{Setup, Situation};
use crate::config::{FromProject, McpServer, SettingSource, SystemPrompt, read_resource};

/// Linux's MAX_ARG_STRLEN, less the final NUL.
const ARGUMENT_LIMIT: usize = (128 << 10) - 1;
/// The name of the gate among the MCP servers.
pub const GATE: &str = "gate";
/// No limit, in effect, for a call of the gate, which has limits of its own.
pub const GATE_TIMEOUT_S: u64 = 7 * 24 * 3600;
/// Where a project keeps skills that are for more than one agent.
pub const SHARED_SKILLS: &str = ".agents/skills";
pub const CLAUDE_SKILLS: &str = ".claude/skills";

impl Situation<'_> {
    /// The text that replaces the agent's own system prompt.
    pub fn system_prompt(&self) -> Option<&str> {
        if let Some(SystemPrompt::Custom(prompt)) = &self.config.sdk.system_prompt { Some(prompt) } else { None }
    }

    /// What is added to the system prompt.
    pub fn appended_prompt(&self) -> Result<Option<String>> {
        let mut parts = Vec::new();
        if let Some(SystemPrompt::Preset { append, .. }) = &self.config.sdk.system_prompt {
            parts.extend(append.clone());
        }
        parts.extend(self.briefing.clone());
        parts.extend(self.config.brief.as_deref().map(read_resource).transpose()?);
        Ok((!parts.is_empty()).then(|| parts.join("\n\n")))
    }

    /// The first message, as an argument. One that is too long for that goes into a file.
    pub fn first_message(&self, setup: &mut Setup) -> Option<String> {
        // A profile's own prompt opens an interactive conversation.
        let message = self.prompt.or(self.config.prompt.as_deref().filter(|_| !self.is_scripted && !self.resumes))?;
        if message.len() <= ARGUMENT_LIMIT - "--prompt=".len() {
            return Some(message.to_owned());
        }
        Some(format!("Do what this says: @{}", self.hand(setup, "prompt.md", message).display()))
    }

    /// Puts a read-only file in the jail, and returns its path there.
    pub fn hand(&self, setup: &mut Setup, name: &str, content: impl ToString) -> PathBuf {
        let path = self.places.run.join(name);
        setup.files.insert(path.clone(), content.to_string());
        path
    }

    /// The config's MCP servers, and the gate.
    pub fn mcp_servers(&self) -> Result<IndexMap<String, McpServer>> {
        let mut servers = self.config.sdk.mcp_servers.clone();
        let replaced = self.gate.clone().and_then(|gate| servers.insert(GATE.into(), gate));
        ensure!(replaced.is_none(), "`sdk.mcp_servers.gate` has the name of brig's own gate; rename it");
        Ok(servers)
    }

    /// The way from the work folder to each folder down to the one in which the agent starts.
    pub fn way_down(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.subfolder.ancestors().map(Path::to_owned)).into_iter().rev().collect()
    }

    /// Whether the project's own settings count as handed to the agent, as those of an eval's project do.
    pub fn loads_project(&self) -> bool {
        match &self.config.sdk.setting_sources {
            Some(sources) => sources.contains(&SettingSource::Project),
            None => self.config.project.is_some() && self.is_fresh,
        }
    }

    pub fn takes_from_project(&self, part: FromProject) -> bool {
        self.loads_project() || self.config.from_project.contains(&part)
    }

    /// Puts `project.claude_md` and `project.skills` into the folder below HOME from which the agent takes an
    /// `AGENTS.md` and `skills/`.
    pub fn add_project_keys(&self, setup: &mut Setup, folder: &str) {
        let Some(project) = &self.config.project else { return };
        if let Some(text) = project.claude_md.clone().filter(|text| !text.is_empty()) {
            setup.files.insert(self.places.home.join(folder).join("AGENTS.md"), text);
        }
        let skills = self.home_on_host.join(folder).join("skills");
        let place = |from: &PathBuf| (from.clone(), skills.join(from.file_name().unwrap_or_default()));
        setup.copies.extend(project.skills.iter().map(place));
    }

    /// For each folder on the way down, the first of `names` that it has, by its path from the work folder.
    pub fn first_in_each_folder(&self, names: &[&str]) -> Vec<PathBuf> {
        let first = |folder: PathBuf| names.iter().map(|name| folder.join(name)).find(|path| (self.has)(path));
        self.way_down().into_iter().filter_map(first).collect()
    }
}
