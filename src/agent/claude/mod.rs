//! Claude Code.

mod cloud;
pub mod command;
mod console;
pub mod content;
mod install;
mod keychain;
mod login;
mod managed;
pub mod oracle;
mod project;
mod protocol;
mod rejected;
mod renewer;
mod setup;
mod sources;
mod state;
mod subagents;
mod subscription;
mod user;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use self::command::project_folder_name;
pub(super) use self::login::NO_KEY;
use super::{Agent, LoginFacts, Protocol, Renewal, Setup, Situation, Variable};
use crate::config::Config;
use crate::host::machine::Machine;
use crate::model::Upstream;

const CONFIG_FOLDER: &str = ".claude";

pub struct ClaudeCode;

/// The user's own config folder on the host.
fn users_folder(machine: &Machine) -> PathBuf {
    machine.folder("CLAUDE_CONFIG_DIR", CONFIG_FOLDER)
}

fn users_state_file(machine: &Machine) -> PathBuf {
    machine.folder("CLAUDE_CONFIG_DIR", "").join(".claude.json")
}

/// Null if there is none.
fn users_state(machine: &Machine) -> Value {
    let text = crate::config::yaml::read_text(&users_state_file(machine)).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

impl Agent for ClaudeCode {
    fn name(&self) -> &'static str {
        "Claude Code"
    }

    fn command(&self) -> &'static str {
        "claude"
    }

    fn find(&self, machine: &Machine) -> Result<PathBuf> {
        super::install::find(self, machine, "@anthropic-ai/claude-code")
    }

    fn package(&self, real: &Path) -> Option<PathBuf> {
        install::package(real)
    }

    fn login(&self, machine: &Machine, config: &Config, renewal: Option<&Renewal>) -> Result<(LoginFacts, Upstream)> {
        login::find(machine, config, renewal)
    }

    fn login_files(&self, machine: &Machine) -> Vec<PathBuf> {
        login::files(machine)
    }

    fn placeholder(&self, is_subscription: bool) -> Result<String> {
        let kind = if is_subscription { "oat01" } else { "api03" };
        Ok(format!("sk-ant-{kind}-brig-placeholder-{}", crate::host::random::hex(32)?))
    }

    fn variable(&self, name: &str) -> Option<Variable> {
        match name {
            "CLAUDE_CONFIG_DIR" => Some(Variable::Folder),
            _ if login::BROKERED.contains(&name) => Some(Variable::Login),
            _ => name.starts_with("CLAUDE").then_some(Variable::Setting),
        }
    }

    fn config_folder(&self) -> &'static str {
        CONFIG_FOLDER
    }

    fn allows_web_search(&self, config: &Config) -> bool {
        command::allows_web_search(config)
    }

    fn setup(&self, situation: &Situation<'_>) -> Result<Setup> {
        setup::build(situation)
    }

    fn kept_state(&self) -> (&'static [&'static str], &'static [&'static str]) {
        (&state::KEPT_FOLDERS, &state::KEPT_FILES)
    }

    fn continue_flags(&self) -> &'static [&'static str] {
        &["--continue", "-c"]
    }

    fn settings_file(&self) -> &'static str {
        ".claude/settings.json"
    }

    fn choices(&self, given: &str, left: &str) -> Option<Map<String, Value>> {
        let given = serde_json::from_str(given).unwrap_or_default();
        Some(super::changed_words(&given, &serde_json::from_str(left).ok()?, &state::CHOICES))
    }

    fn has_conversation(&self, state: &Path, id: Option<&str>) -> bool {
        let logs = walkdir::WalkDir::new(state.join("projects")).min_depth(2).max_depth(2).into_iter().flatten();
        let mut ids = logs.filter_map(|log| Some(log.file_name().to_str()?.strip_suffix(".jsonl")?.to_owned()));
        ids.any(|found| id.is_none_or(|id| id == found))
    }

    fn version_key(&self) -> &'static str {
        "claude_code"
    }

    fn counts_turns(&self) -> bool {
        true
    }

    fn shell_call(&self, command: &str) -> (&'static str, Value) {
        ("Bash", json!({"command": command}))
    }

    fn protocol<'a>(&self, config: &'a Config, _: &Path) -> Box<dyn Protocol + 'a> {
        Box::new(protocol::StreamJson::new(config))
    }

    fn own_log(&self, config_folder: &Path, workspace: &Path, session: &str) -> Option<PathBuf> {
        Some(config_folder.join("projects").join(project_folder_name(workspace)).join(format!("{session}.jsonl")))
    }

    fn is_own_temporary(&self, path: &Path) -> bool {
        let name = path.to_string_lossy();
        // The rest of `claude-UID` is the agent's scratchpad, which is worth keeping.
        name == "cc-socks" || name.starts_with("claude-") && path.ends_with("tasks")
    }
}
