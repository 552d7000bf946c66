//! The value of the key `agent`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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
    /// What a scripted session has unless its config says otherwise. Codex and OpenCode keep their own model and tools.
    pub(super) fn session_defaults(self) -> Value {
        match self {
            AgentName::Claude => json!({
                "model": "claude-haiku-4-5", "effort": "high",
                "tools": ["Read", "Write", "Edit", "Bash", "Glob", "Grep", "AskUserQuestion", "Skill", "Agent"],
            }),
            AgentName::Codex => json!({}),
            AgentName::OpenCode => json!({"sandbox": {"network": {"allow_local_binding": true}}}),
        }
    }

    /// It is left out of records and of a batch's digests, since stored ones do not have it.
    pub fn is_default(&self) -> bool {
        *self == AgentName::default()
    }
}
