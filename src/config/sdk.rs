//! The `sdk` section: what is handed on to the agent.

use std::num::NonZeroU32;
use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sdk {
    pub system_prompt: Option<SystemPrompt>,
    pub thinking: Option<Thinking>,
    /// Servers by name. A `command` runs inside the jail.
    pub mcp_servers: IndexMap<String, McpServer>,
    /// Subagents by name.
    pub agents: IndexMap<String, Subagent>,
    pub plugins: Vec<Plugin>,
    /// Variables for the jail.
    pub env: IndexMap<String, String>,
    pub setting_sources: Option<Vec<SettingSource>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected text, or the keys `preset: claude_code` and `append`")]
pub enum SystemPrompt {
    /// Replaces the agent's own.
    Custom(String),
    Preset {
        preset: Preset,
        append: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    ClaudeCode,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Thinking {
    Adaptive {},
    Disabled {},
    Enabled { budget_tokens: Option<u32> },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct McpServer {
    #[serde(rename = "type", default)]
    pub transport: Transport,
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub env: Option<IndexMap<String, String>>,
    pub url: Option<String>,
    pub headers: Option<IndexMap<String, String>>,
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    #[default]
    Stdio,
    Sse,
    Http,
    Sdk,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subagent {
    pub description: String,
    pub prompt: String,
    pub tools: Option<Vec<String>>,
    pub disallowed_tools: Option<Vec<String>>,
    pub model: Option<String>,
    pub skills: Option<Vec<String>>,
    pub max_turns: Option<NonZeroU32>,
    pub background: Option<bool>,
    pub memory: Option<SettingSource>,
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    #[serde(rename = "type")]
    pub kind: PluginKind,
    pub path: PathBuf,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PluginKind {
    Local,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SettingSource {
    User,
    Project,
    Local,
}

/// `value` as JSON, without the keys of its first `levels` levels that are not set.
pub fn without_unset(value: &impl Serialize, levels: usize) -> Value {
    fn prune(value: &mut Value, levels: usize) {
        if let (Value::Object(map), 1..) = (value, levels) {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(|value| prune(value, levels - 1));
        }
    }
    let mut value = serde_json::to_value(value).unwrap_or_default();
    prune(&mut value, levels);
    value
}
