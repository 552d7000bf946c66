//! The model script: the format that `--script` plays and `--record` writes.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::reply::Usage;
use crate::config::yaml::{Document, Problem};
use crate::config::{Answer, Version};

/// Stands for the work folder, which differs from one run to the next.
pub const WORKSPACE: &str = "{{workspace}}";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    pub version: Version,
    pub agent: Vec<Reply>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subagents: Vec<Subagent>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oracle: Vec<OracleReply>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Map<String, Value>>,
    /// Further blocks of the same reply, such as more tool calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Reply>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Subagent {
    /// Text in the subagent's prompt. Subagents may start in any order, and this tells them apart.
    pub prompt: String,
    pub replies: Vec<Reply>,
}

/// What the oracle returns, whether scripted or real.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
}

impl Script {
    pub fn read(path: &Path) -> Result<Script> {
        let mut document = Document::read(path)?;
        if let Value::Object(sections) = &mut document.value {
            sections.retain(|_, section| !section.is_null());
        }
        let script: Script = document.to()?;
        let subagents = script
            .subagents
            .iter()
            .enumerate()
            .map(|(index, subagent)| (format!("subagents.{index}.replies"), &subagent.replies));
        for (list, replies) in [("agent".to_owned(), &script.agent)].into_iter().chain(subagents) {
            if let Some(index) = replies.iter().position(|reply| !reply.is_valid()) {
                return Err(document.blame(&Problem::at(
                    &format!("{list}.{index}"),
                    "a reply needs `text`, or a `tool` with its `input`",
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

    /// This script with `from` replaced by `to` in all its text.
    pub fn replacing(&self, from: &str, to: &str) -> Script {
        fn replace(value: &mut Value, from: &str, to: &str) {
            match value {
                Value::String(text) if text.contains(from) => *text = text.replace(from, to),
                Value::Array(items) => items.iter_mut().for_each(|item| replace(item, from, to)),
                Value::Object(map) => map.values_mut().for_each(|value| replace(value, from, to)),
                _ => {}
            }
        }
        let mut value = serde_json::to_value(self).unwrap_or_default();
        replace(&mut value, from, to);
        serde_json::from_value(value).unwrap_or_default()
    }
}

impl Reply {
    pub(super) fn is_valid(&self) -> bool {
        (self.tool.is_some() || self.input.is_none() && (self.text.is_some() || self.thinking.is_some()))
            && self.also.iter().all(Reply::is_valid)
    }
}
