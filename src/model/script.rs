//! The model script: the format that `--script` plays and `--record` writes.

use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::reply::Usage;
use crate::config::yaml::{Document, Problem};
use crate::config::{Answer, Version};

/// Stands for the work folder, which differs from one run to the next.
pub const WORKSPACE: &str = "{{workspace}}";

/// Gives the tool and the input that run a command.
type ShellCall<'a> = dyn Fn(&str) -> (&'static str, Value) + 'a;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    pub version: Version,
    /// `--record` wrote it, so it says which replies answer a notice of background work.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub recorded: bool,
    pub agent: Vec<Reply>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subagents: Vec<Subagent>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oracle: Vec<OracleReply>,
    /// The summaries with which a long conversation is compacted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compactions: Vec<Reply>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub judge: Vec<Judgement>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// A command for the running agent's own shell tool, in place of `tool` and `input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Map<String, Value>>,
    /// How the call must end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<CallOutcome>,
    /// How the calls that this call's code makes must end, as those of Codex's `exec`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inner: Vec<InnerCall>,
    /// How the work that the call leaves running must end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background: Option<CallOutcome>,
    /// The call's number in `after` and `after_background`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<usize>,
    /// Further blocks of the same reply, such as more tool calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Reply>,
    /// The model and the tokens that it is charged for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// It answers a notice of background work, which woke the agent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub woken: bool,
    /// It waits until these calls of other agents have returned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<usize>,
    /// It waits until the background work of these calls has ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_background: Vec<usize>,
    /// The seconds that the model took while a command ran in the background, such as a server that was starting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<f64>,
    /// The names that the model had just been shown, by kind and place. A replay looks there for its own.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub names: IndexMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    Ok,
    /// A command such as `grep` or `test` said no, which the agent does not report as an error.
    Negative,
    Error,
}

/// A call that the model did not make itself, and so has no step of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InnerCall {
    /// The command; or else the tool's name, and the file that it names.
    pub call: String,
    pub outcome: CallOutcome,
}

/// What a judge returns, whether scripted or real.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Judgement {
    /// What was judged. With it, the verdict is not played for another statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statement: Option<String>,
    /// The name of the check that it is for. Those without one are taken in order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    pub passed: bool,
    #[serde(default)]
    pub reasoning: String,
    /// The model and the tokens that it is charged for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Subagent {
    /// Text in the subagent's prompt. Subagents may start in any order, and this tells them apart.
    pub prompt: String,
    pub replies: Vec<Reply>,
}

/// What the oracle returns, whether scripted or real.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OracleReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<Vec<Answer>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    /// The model and the tokens that it is charged for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl Script {
    pub fn read(path: &Path) -> Result<Script> {
        let mut document = Document::read(path)?;
        if let Value::Object(sections) = &mut document.value {
            sections.retain(|_, section| !section.is_null());
        }
        document.mend_for::<Script>();
        let script: Script = document.to()?;
        let subagents = script
            .subagents
            .iter()
            .enumerate()
            .map(|(index, subagent)| (format!("subagents.{index}.replies"), &subagent.replies));
        for (list, replies) in [("agent".to_owned(), &script.agent), ("compactions".to_owned(), &script.compactions)]
            .into_iter()
            .chain(subagents)
        {
            if let Some(index) = replies.iter().position(|reply| !reply.is_valid()) {
                return Err(document.blame(&Problem::at(
                    &format!("{list}.{index}"),
                    "a reply needs `text`, or a `tool` with its `input`, or in place of those two a `shell`",
                )));
            }
        }
        let is_valid = |reply: &OracleReply| {
            matches!(
                (&reply.answers, reply.decision.as_deref(), &reply.message),
                (Some(_), None, _) | (None, Some("end"), _) | (None, Some("continue"), Some(_))
            )
        };
        match script.oracle.iter().position(|reply| !is_valid(reply)) {
            Some(index) => Err(document.blame(&Problem::at(
                &format!("oracle.{index}"),
                "give `answers`, or `decision: end`, or `decision: continue` with a `message`",
            ))),
            None => Ok(script),
        }
    }

    /// This script with each `shell` as the call that an agent has for it.
    pub fn with_shell(mut self, call: &ShellCall<'_>) -> Script {
        self.replies_mut().for_each(|reply| reply.spell_out_shell(call));
        self
    }

    /// This script with `from` replaced by `to` in all its text.
    pub fn replacing(&self, from: &str, to: &str) -> Script {
        rewritten(self, &|text| text.replace(from, to))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let text = crate::host::yaml_out::document(&serde_json::to_value(self)?);
        crate::host::files::write_atomic(path, text.as_bytes())
            .with_context(|| format!("cannot write the recording {}", path.display()))
    }

    /// The replies of the agent and of every subagent.
    pub(super) fn replies_mut(&mut self) -> impl Iterator<Item = &mut Reply> {
        self.agent.iter_mut().chain(self.subagents.iter_mut().flat_map(|subagent| &mut subagent.replies))
    }
}

/// A part of a script, with `change` applied to each of its texts.
pub(super) fn rewritten<T: Serialize + DeserializeOwned + Clone>(part: &T, change: &dyn Fn(&str) -> String) -> T {
    fn rewrite(value: &mut Value, change: &dyn Fn(&str) -> String) {
        match value {
            Value::String(text) => *text = change(text),
            Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, change)),
            Value::Object(map) => {
                // Codex names a command that is still running by a number.
                if let Some(id) = map.get_mut("session_id").filter(|id| id.is_u64()) {
                    *id = change(&id.to_string()).parse::<u64>().map_or(id.clone(), Value::from);
                }
                map.values_mut().for_each(|value| rewrite(value, change))
            }
            _ => {}
        }
    }
    let mut value = serde_json::to_value(part).unwrap_or_default();
    rewrite(&mut value, change);
    serde_json::from_value(value).unwrap_or_else(|_| part.clone())
}

impl CallOutcome {
    pub fn of(is_error: bool) -> CallOutcome {
        if is_error { CallOutcome::Error } else { CallOutcome::Ok }
    }
}

impl Reply {
    /// Its blocks that call a tool, in order.
    pub(super) fn calls(&self) -> Vec<&Reply> {
        Some(self).filter(|_| self.tool.is_some()).into_iter().chain(self.also.iter().flat_map(Reply::calls)).collect()
    }

    fn spell_out_shell(&mut self, call: &ShellCall<'_>) {
        if let Some((tool, input)) = self.shell.take().map(|command| call(&command)) {
            (self.tool, self.input) = (Some(tool.to_owned()), input.as_object().cloned());
        }
        self.also.iter_mut().for_each(|part| part.spell_out_shell(call));
    }

    pub(super) fn is_valid(&self) -> bool {
        let is_whole = match (&self.tool, &self.input) {
            (Some(_), _) => self.shell.is_none(),
            (None, Some(_)) => false,
            (None, None) => self.shell.is_some() || self.text.is_some() || self.thinking.is_some(),
        };
        is_whole && self.also.iter().all(Reply::is_valid)
    }
}
