//! What brig knows of agents: where one is installed, its command line, and its protocol.

pub mod api;
pub mod claude;
pub mod protocol;
mod setup;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value};

use self::protocol::Protocol;
pub use self::setup::{LoginFacts, ModelAccess, Places, Renewal, Setup, Situation};
use crate::config::{Auth, Config};
use crate::host::machine::Machine;
use crate::model::Upstream;

pub const DEFAULT: &dyn Agent = &claude::ClaudeCode;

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
    fn package(&self, real: &Path) -> Option<PathBuf>;

    /// The login that it would use on the host.
    fn login(&self, machine: &Machine, auth: Auth, renewal: Option<&Renewal>) -> Result<(LoginFacts, Upstream)>;

    /// Where it may keep its login on the host.
    fn login_files(&self, machine: &Machine) -> Vec<PathBuf>;

    /// A new placeholder that it takes for a key, or for a subscription's token.
    fn placeholder(&self, is_subscription: bool) -> Result<String>;

    fn variable(&self, name: &str) -> Option<Variable>;

    /// Its own folder, below HOME.
    fn config_folder(&self) -> &'static str;

    /// Whether `config` offers it a tool that searches the web through the API.
    fn allows_web_search(&self, config: &Config) -> bool;

    /// All that it needs in order to start in a jail.
    fn setup(&self, situation: &Situation<'_>) -> Result<Setup>;

    /// The folders and the files in its config folder that may be kept from one session to the next.
    fn kept_state(&self) -> (&'static [&'static str], &'static [&'static str]);

    /// The file in its config folder in which it notes the user's choices, such as the model.
    fn settings_file(&self) -> &'static str;

    /// The choices among the changes to that file. Nothing that runs is one.
    fn choices(&self, given: &Value, left: &Value) -> Map<String, Value>;

    /// Whether the state in this folder has the conversation `id`, or else any.
    fn has_conversation(&self, state: &Path, id: Option<&str>) -> bool;

    /// The key for its version in a transcript's header.
    fn version_key(&self) -> &'static str;

    /// Starts a conversation with an agent that was given `config`.
    fn protocol<'a>(&self, config: &'a Config) -> Box<dyn Protocol + 'a>;

    /// Where in its config folder it keeps its own full log of a session, if that is one file.
    fn own_log(&self, config_folder: &Path, workspace: &Path, session: &str) -> Option<PathBuf>;

    /// Whether this path below /tmp is one of its own working files.
    fn is_own_temporary(&self, path: &Path) -> bool;
}
