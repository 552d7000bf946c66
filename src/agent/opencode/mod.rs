//! OpenCode.

mod login;
mod protocol;
mod setup;
mod subagents;
mod tools;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Agent, LoginFacts, Protocol, Renewal, Setup, Situation, Variable};
use crate::config::Config;
use crate::host::machine::Machine;
use crate::model::Upstream;

const CONFIG_FOLDER: &str = ".config/opencode";
/// It loads plugins and settings from a folder of this name in HOME, and in the project.
const PLUGIN_FOLDER: &str = ".opencode";
/// brig has it keep its database here, in its config folder.
const CONVERSATIONS: &str = "conversations";
const DATABASE: &str = "conversations/opencode.db";

pub struct OpenCode;

impl Agent for OpenCode {
    fn name(&self) -> &'static str {
        "OpenCode"
    }

    fn command(&self) -> &'static str {
        "opencode"
    }

    fn find(&self, machine: &Machine) -> Result<PathBuf> {
        super::install::find(self, machine, "opencode-ai")
    }

    fn login(&self, machine: &Machine, config: &Config, _: Option<&Renewal>) -> Result<(LoginFacts, Upstream)> {
        login::find(machine, config)
    }

    fn login_files(&self, machine: &Machine) -> Vec<PathBuf> {
        // The others have the tokens of its MCP servers, and of an account with its makers.
        let others =
            ["mcp-auth.json", "opencode.db", "opencode.db-wal"].map(|name| login::file(machine).with_file_name(name));
        [login::file(machine)].into_iter().chain(others).collect()
    }

    fn variable(&self, name: &str) -> Option<Variable> {
        match name {
            "OPENCODE_CONFIG" | "OPENCODE_CONFIG_DIR" | "OPENCODE_DB" => Some(Variable::Folder),
            "OPENCODE_AUTH_CONTENT" | "OPENCODE_API_KEY" | "OPENCODE_CONSOLE_TOKEN" => Some(Variable::Login),
            _ if login::is_brokered(name) => Some(Variable::Login),
            _ => name.starts_with("OPENCODE_").then_some(Variable::Setting),
        }
    }

    fn config_folder(&self) -> &'static str {
        CONFIG_FOLDER
    }

    fn other_folders(&self) -> &'static [&'static str] {
        &[PLUGIN_FOLDER, ".cache/opencode"]
    }

    fn setup(&self, situation: &Situation<'_>) -> Result<Setup> {
        setup::build(situation)
    }

    fn kept_state(&self) -> (&'static [&'static str], &'static [&'static str]) {
        (&[CONVERSATIONS], &[])
    }

    fn continue_flags(&self) -> &'static [&'static str] {
        &["--continue", "-c"]
    }

    fn settings_file(&self) -> &'static str {
        ".local/state/opencode/model.json"
    }

    fn choices(&self, _: &str, left: &str) -> Option<Map<String, Value>> {
        let left: Value = serde_json::from_str(left).ok()?;
        Some(super::changed_words(&Value::Null, &left["recent"][0], &["providerID", "modelID"]))
    }

    /// A conversation is in the database before the request from which brig learns its id.
    fn has_conversation(&self, state: &Path, _: Option<&str>) -> bool {
        state.join(DATABASE).symlink_metadata().is_ok_and(|file| file.is_file())
    }

    fn shell_call(&self, command: &str) -> (&'static str, Value) {
        ("bash", json!({"command": command, "description": "Run a command"}))
    }

    fn protocol<'a>(&self, config: &'a Config, cwd: &Path) -> Box<dyn Protocol + 'a> {
        Box::new(protocol::Acp::new(config, cwd))
    }
}
