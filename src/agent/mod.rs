//! What brig knows of agents: where one is installed, its command line, and its protocol.

pub mod call;
pub mod claude;
pub mod command;
pub mod events;
pub mod install;
pub mod managed;
pub mod protocol;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::protocol::Protocol;
use crate::config::Config;
use crate::model::{OracleOutcome, OracleRequest};

/// An agent that a session can drive.
pub trait Agent {
    /// As messages spell it.
    fn name(&self) -> &'static str;

    /// The key for its version in a transcript's header.
    fn version_key(&self) -> &'static str;

    /// Starts a conversation with an agent that was given `config`.
    fn protocol<'a>(&self, config: &'a Config) -> Box<dyn Protocol + 'a>;

    /// Where in its config folder it keeps its own full log of a session, if that is one file.
    fn own_log(&self, config_folder: &Path, workspace: &Path, session: &str) -> Option<PathBuf>;

    /// The arguments that have it answer the prompt on its input as the oracle, with no tool, in one line of JSON.
    fn oracle_args(&self, request: &OracleRequest) -> Vec<String>;

    /// What that line says.
    fn oracle_outcome(&self, reply: &Value) -> OracleOutcome;
}
