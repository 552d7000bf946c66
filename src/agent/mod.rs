//! What brig knows of agents: where one is installed, its command line, and its protocol.

pub mod api;
pub mod claude;
mod codex;
mod handed;
mod install;
mod keys;
mod opencode;
pub mod protocol;
mod rpc;
mod setup;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value};

pub use self::install::version;
use self::protocol::Protocol;
pub use self::setup::{LoginFacts, ModelAccess, Places, Renewal, Setup, Situation};
use crate::config::{AgentName, Config};
use crate::host::machine::Machine;
use crate::model::Upstream;

pub const ALL: [&dyn Agent; 3] = [&claude::ClaudeCode, &codex::Codex, &opencode::OpenCode];

pub fn named(name: AgentName) -> &'static dyn Agent {
    match name {
        AgentName::Claude => &claude::ClaudeCode,
        AgentName::Codex => &codex::Codex,
        AgentName::OpenCode => &opencode::OpenCode,
    }
}

/// What a variable is for, if it is any agent's own. No jail gets one from the host unasked.
pub fn variable(name: &str) -> Option<Variable> {
    ALL.iter().find_map(|agent| agent.variable(name))
}

/// What one of an agent's own variables is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variable {
    /// The model's credential or address, which only the broker may set.
    Login,
    /// Its config folder, which only brig may set.
    Folder,
    Setting,
}

pub trait Agent: Sync {
    /// As messages spell it.
    fn name(&self) -> &'static str;

    /// The name of its program.
    fn command(&self) -> &'static str;

    /// Its program on the host. Links are kept, since a shim goes by the name that it is run under.
    fn find(&self, machine: &Machine) -> Result<PathBuf>;

    /// The folder of code that the program at the path `real` loads, if it does not stand alone.
    fn package(&self, _real: &Path) -> Option<PathBuf> {
        None
    }

    /// The login that it would use on the host.
    fn login(&self, machine: &Machine, config: &Config, renewal: Option<&Renewal>) -> Result<(LoginFacts, Upstream)>;

    /// Where it may keep its login on the host.
    fn login_files(&self, machine: &Machine) -> Vec<PathBuf>;

    /// A new placeholder that it takes for a key, or for a subscription's token.
    fn placeholder(&self, _is_subscription: bool) -> Result<String> {
        Ok(format!("sk-brig-placeholder-{}", crate::host::random::hex(32)?))
    }

    fn variable(&self, name: &str) -> Option<Variable>;

    /// Its own folder, below HOME.
    fn config_folder(&self) -> &'static str;

    /// The other folders from which it loads anything, at most two levels below HOME.
    fn other_folders(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether `config` offers it a tool that searches the web through the API.
    fn allows_web_search(&self, _config: &Config) -> bool {
        false
    }

    /// Whether it keeps to `max_turns` by itself, and tells of each turn. Otherwise the broker counts them.
    fn counts_turns(&self) -> bool {
        false
    }

    /// All that it needs in order to start in a jail.
    fn setup(&self, situation: &Situation<'_>) -> Result<Setup>;

    /// The folders and the files in its config folder that may be kept from one session to the next.
    fn kept_state(&self) -> (&'static [&'static str], &'static [&'static str]);

    /// Its own flags for going on with the folder's latest conversation.
    fn continue_flags(&self) -> &'static [&'static str] {
        &[]
    }

    /// The file below HOME in which it notes the user's choices, such as the model.
    fn settings_file(&self) -> &'static str;

    /// The choices among the changes to that file. Nothing that runs is one.
    fn choices(&self, given: &str, left: &str) -> Option<Map<String, Value>>;

    /// Whether the state in this folder has the conversation `id`, or else any.
    fn has_conversation(&self, state: &Path, id: Option<&str>) -> bool;

    /// The key for its version in a transcript's header.
    fn version_key(&self) -> &'static str {
        self.command()
    }

    /// The tool and the input with which it runs a shell command.
    fn shell_call(&self, command: &str) -> (&'static str, Value);

    /// Starts a conversation with an agent that was given `config`, and runs in `cwd`.
    fn protocol<'a>(&self, config: &'a Config, cwd: &Path) -> Box<dyn Protocol + 'a>;

    /// Where in its config folder it keeps its own full log of a session, if it does not say so itself.
    fn own_log(&self, _config_folder: &Path, _workspace: &Path, _session: &str) -> Option<PathBuf> {
        None
    }

    /// Whether this path below /tmp is one of its own working files.
    fn is_own_temporary(&self, _path: &Path) -> bool {
        false
    }
}

/// Those of `keys` that differ between two sets of settings, and are plain words. Null is the default.
fn changed_words(given: &Value, left: &Value, keys: &[&str]) -> Map<String, Value> {
    let is_word = |text: &str| text.len() <= 200 && !text.contains(char::is_control);
    let is_plain = |value: &Value| value.is_null() || value.is_boolean() || value.as_str().is_some_and(is_word);
    let changed = keys.iter().filter(|key| given[key] != left[key] && is_plain(&left[key]));
    changed.map(|key| (key.to_string(), left[key].clone())).collect()
}

/// A JSON file of the host's, or null.
fn read_json(file: &Path) -> Value {
    let text = crate::config::yaml::read_text(file).ok();
    text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}
