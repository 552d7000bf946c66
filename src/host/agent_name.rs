//! The agents' names, as a config and a record have them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lowercase")]
pub enum AgentName {
    #[default]
    Claude,
    Codex,
    OpenCode,
}

impl AgentName {
    /// It is left out of records and of a batch's digests, since stored ones do not have it.
    pub fn is_default(&self) -> bool {
        *self == AgentName::default()
    }
}
