//! Codex.

mod calls;
mod install;
mod items;
mod login;
mod protocol;
mod raw;
mod setup;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Agent, LoginFacts, Protocol, Renewal, Setup, Situation, Variable};
use crate::config::Config;
use crate::host::machine::Machine;
use crate::model::Upstream;

const CONFIG_FOLDER: &str = ".codex";
const SETTINGS: &str = ".codex/config.toml";
/// The settings that `/model` writes.
const CHOICES: [&str; 2] = ["model", "model_reasoning_effort"];
/// The longest that Codex waits for a command before it lets the model go on.
const LONGEST_WAIT_MS: u64 = 30_000;

pub struct Codex;

impl Agent for Codex {
    fn name(&self) -> &'static str {
        "Codex"
    }

    fn command(&self) -> &'static str {
        "codex"
    }

    fn find(&self, machine: &Machine) -> Result<PathBuf> {
        let program = super::install::find(self, machine, "@openai/codex")?;
        Ok(install::behind_launcher(&program).unwrap_or(program))
    }

    fn package(&self, real: &Path) -> Option<PathBuf> {
        install::package(real)
    }

    fn login(&self, machine: &Machine, config: &Config, _: Option<&Renewal>) -> Result<(LoginFacts, Upstream)> {
        login::find(machine, config.auth)
    }

    fn login_files(&self, machine: &Machine) -> Vec<PathBuf> {
        // The second has the tokens of its MCP servers.
        vec![login::file(machine), login::file(machine).with_file_name(".credentials.json")]
    }

    fn variable(&self, name: &str) -> Option<Variable> {
        match name {
            "CODEX_HOME" => Some(Variable::Folder),
            _ if login::BROKERED.contains(&name) => Some(Variable::Login),
            _ => name.starts_with("CODEX_").then_some(Variable::Setting),
        }
    }

    fn config_folder(&self) -> &'static str {
        CONFIG_FOLDER
    }

    fn other_folders(&self) -> &'static [&'static str] {
        &[".agents"]
    }

    fn setup(&self, situation: &Situation<'_>) -> Result<Setup> {
        setup::build(situation)
    }

    /// It builds its databases anew from these.
    fn kept_state(&self) -> (&'static [&'static str], &'static [&'static str]) {
        (&["sessions", "archived_sessions"], &["history.jsonl"])
    }

    fn settings_file(&self) -> &'static str {
        SETTINGS
    }

    fn choices(&self, given: &str, left: &str) -> Option<Map<String, Value>> {
        Some(super::changed_words(&toml::from_str(given).unwrap_or_default(), &toml::from_str(left).ok()?, &CHOICES))
    }

    fn has_conversation(&self, state: &Path, id: Option<&str>) -> bool {
        let end = format!("{}.jsonl", id.unwrap_or_default());
        let mut logs = walkdir::WalkDir::new(state.join("sessions")).min_depth(4).max_depth(4).into_iter().flatten();
        logs.any(|log| log.file_name().to_string_lossy().ends_with(&end))
    }

    fn shell_call(&self, command: &str) -> (&'static str, Value) {
        ("exec_command", json!({"cmd": command, "yield_time_ms": LONGEST_WAIT_MS}))
    }

    fn protocol<'a>(&self, _: &'a Config, _: &Path) -> Box<dyn Protocol + 'a> {
        Box::<protocol::AppServer>::default()
    }
}
