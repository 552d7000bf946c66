//! The keys of a config. Their doc comments are the descriptions in `brig schema`.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::{ByteSize, EB, MB};
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::sdk::Sdk;
use super::{AgentName, Check, Prices, Sandbox, Seconds, Setup};

/// A brig profile or session file.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The format's version: 1.
    pub version: Option<Version>,
    /// Shown by `brig list`.
    pub description: Option<String>,
    /// The profile that this one builds on: a name or a path.
    pub extends: Option<String>,
    /// The agent to run.
    #[serde(skip_serializing_if = "AgentName::is_default")]
    pub agent: AgentName,
    /// The first message to the agent.
    pub prompt: Option<String>,
    /// A file that is appended to the system prompt.
    pub brief: Option<PathBuf>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    /// The most turns that the agent may take for one message.
    pub max_turns: Option<NonZeroU32>,
    /// The most that agent and oracle together may spend.
    pub max_budget_usd: Option<f64>,
    /// What models cost, by name, in place of brig's own list.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub prices: Prices,
    /// The most wall clock that the agent may take.
    pub timeout: Option<Seconds>,
    /// How long a session waits for a command that the agent left running.
    pub background_timeout: Option<Seconds>,
    /// The built-in tools that the agent is offered.
    pub tools: Option<Vec<String>>,
    /// Appended to `tools`.
    pub additional_tools: Vec<String>,
    pub disallowed_tools: Vec<String>,
    pub permission_mode: PermissionMode,
    /// Which of the host's logins to use.
    pub auth: Auth,
    /// Hold the changes for `brig diff` and `brig apply`.
    pub review: bool,
    /// What the agent may load from the work folder.
    pub from_project: Vec<FromProject>,
    /// The parts of your own set-up that the agent gets. None has your conversations or logins.
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(schema_with = "one_or_more_schema")]
    pub from_user: Vec<FromUser>,
    /// Keep the agent's conversations, history, memory and chosen model for each folder.
    pub keep_state: bool,
    pub hooks: Hooks,
    pub gate: Option<Gate>,
    pub user: User,
    pub project: Option<Project>,
    pub setup: Option<Setup>,
    /// What decides whether a session passed. The agent never sees them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// Keep what the agent writes under /tmp.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_tmp: bool,
    pub sdk: Sdk,
    pub sandbox: Sandbox,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PermissionMode {
    Default,
    AcceptEdits,
    #[default]
    BypassPermissions,
    Plan,
    DontAsk,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Auth {
    #[default]
    Auto,
    Subscription,
    ApiKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FromProject {
    ClaudeMd,
    Skills,
    Commands,
    Agents,
    Mcp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FromUser {
    All,
    ClaudeMd,
    Skills,
    Commands,
    Agents,
    Plugins,
    Settings,
    Mcp,
}

fn one_or_more<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<FromUser>, D::Error> {
    let parts = match Value::deserialize(deserializer)? {
        Value::String(list) => list.split(',').map(str::trim).collect(),
        parts => parts,
    };
    Vec::deserialize(parts).map_err(serde::de::Error::custom)
}

fn one_or_more_schema(generator: &mut SchemaGenerator) -> Schema {
    let part = generator.subschema_for::<FromUser>();
    json_schema!({"anyOf": [part, {"type": "array", "items": part}]})
}

/// brig's own hooks, inside the jail.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// Format each file that the agent writes.
    pub format: bool,
    pub status_line: bool,
}

/// Tools that brig serves to the agent, judging and recording each call.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gate {
    /// The file that defines the tools.
    pub registry: PathBuf,
    /// A file of rules that refuse a call, or add a reminder to it.
    pub memory: Option<PathBuf>,
    /// Each call's record is posted here.
    pub trail_url: Option<String>,
}

/// The synthetic user of a scripted session.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    /// The model of the oracle and the judges. If absent, a small one on the agent's own API.
    pub oracle_model: Option<String>,
    /// The most follow-ups that the oracle may send.
    pub max_turns: u32,
    pub persona: Option<String>,
    /// Fixed answers. A key answers each question that contains it, whatever the case.
    pub answers: IndexMap<String, Answer>,
    /// Fixed follow-ups, sent before any from the oracle.
    pub messages: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text (put it in quotes), or a list of choices")]
pub enum Answer {
    One(String),
    Several(Vec<String>),
}

impl Answer {
    /// As Claude Code takes it.
    pub fn text(&self) -> String {
        match self {
            Answer::One(text) => text.clone(),
            Answer::Several(choices) => choices.join(", "),
        }
    }
}

/// What the work folder and the agent start with.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    /// A folder whose files the project starts with.
    pub from: Option<PathBuf>,
    /// Give each run a whole copy of a large project, in place of an overlay.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub copy: bool,
    pub claude_md: Option<String>,
    /// Folders that each hold a SKILL.md.
    pub skills: Vec<PathBuf>,
    pub plugins: Vec<PathBuf>,
    /// Claude Code's settings.
    pub settings: Option<Map<String, Value>>,
    /// Relative paths and their contents.
    pub files: IndexMap<String, String>,
    /// A folder that is copied to become the agent's CLAUDE_CONFIG_DIR.
    pub claude_dir: Option<PathBuf>,
    pub git_init: bool,
    /// Commit all of the above. Needs `git_init`.
    pub git_commit: bool,
}

/// A number of bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Size(pub u64);

const UNITS: [(&str, u64); 4] = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

impl TryFrom<Value> for Size {
    type Error = String;

    fn try_from(value: Value) -> Result<Size, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        // `8G` means 8GiB, as it does to Docker and systemd. bytesize would read it as 8GB.
        let binary = if text.to_lowercase().ends_with(['k', 'm', 'g', 't']) { "i" } else { "" };
        match format!("{text}{binary}").parse() {
            Ok(ByteSize(bytes)) if (MB..EB).contains(&bytes) => Ok(Size(bytes)),
            _ => Err(format!("`{text}` is not a size of 1MB or more; write it like 512MiB or 8GiB")),
        }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (unit, factor) = UNITS.into_iter().find(|(_, factor)| self.0.is_multiple_of(*factor)).unwrap_or(("B", 1));
        write!(f, "{}{unit}", self.0 / factor)
    }
}

impl Serialize for Size {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer"], "description": "Bytes, or a size such as 512MiB or 8GiB."})
    }
}

/// The version of a file format of which there is one so far. `1` is as good as `"1"`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Version;

impl TryFrom<Value> for Version {
    type Error = String;

    fn try_from(value: Value) -> Result<Version, String> {
        if value == 1 || value == "1" {
            Ok(Version)
        } else {
            Err(format!("this brig reads version 1, not {value}; change it, or upgrade brig"))
        }
    }
}

impl Serialize for Version {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(1)
    }
}

impl JsonSchema for Version {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"enum": [1, "1"]})
    }
}

impl Config {
    /// Whether the agent is to have this built-in tool, if it is one of its usual ones.
    pub fn has_tool(&self, name: &str) -> bool {
        let names = |list: &[String]| list.iter().any(|tool| tool == name);
        self.tools.as_deref().is_none_or(names) && !names(&self.disallowed_tools)
    }

    /// The key that decides whether the agent has this tool, or its like.
    pub fn tools_key(&self, name: &str) -> &'static str {
        let is_listed = self.tools.as_ref().is_none_or(|tools| tools.iter().any(|tool| tool == name));
        if is_listed && !self.disallowed_tools.is_empty() { "disallowed_tools" } else { "tools" }
    }

    pub fn time_limit(&self) -> Duration {
        self.timeout.map_or(Duration::MAX, Seconds::duration)
    }
}
