//! The gate's memory: rules that refuse a call, or let it through with a reminder.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::Call;
use super::registry::{Registry, Tool};
use crate::config::Version;
use crate::config::yaml::{Document, Problem};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    #[serde(rename = "version")]
    _version: Version,
    rules: Option<Vec<Rule>>,
}

/// It applies when all the patterns that it has match.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    tool: Option<Pattern<true>>,
    intent: Option<Pattern>,
    arguments: IndexMap<String, Pattern>,
    refuse: Option<String>,
    remind: Option<String>,
}

/// A regular expression that ignores case, and matches anywhere unless it must match the `WHOLE` text.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern<const WHOLE: bool = false>(Regex);

impl<const WHOLE: bool> TryFrom<String> for Pattern<WHOLE> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let pattern = if WHOLE { &format!("^(?:{text})$") } else { &text };
        let compiled = RegexBuilder::new(pattern).case_insensitive(true).build();
        compiled.map(Pattern).map_err(|error| format!("`{text}` is not a regular expression: {error}"))
    }
}

impl Pattern {
    /// Text may be a path, so it is also tried as the plainest path from the workspace that it could mean.
    fn is_in(&self, value: &Value, workspace: &Path) -> bool {
        match value {
            Value::String(text) => {
                let path = crate::host::paths::tidy(&workspace.join(text));
                self.0.is_match(text)
                    || path.strip_prefix(workspace).is_ok_and(|path| self.0.is_match(&path.to_string_lossy()))
            }
            Value::Array(items) => items.iter().any(|item| self.is_in(item, workspace)),
            other => self.0.is_match(&other.to_string()),
        }
    }
}

impl Rule {
    fn is_for(&self, tool: &str) -> bool {
        self.tool.as_ref().is_none_or(|pattern| pattern.0.is_match(tool))
    }

    fn applies(&self, call: &Call<'_>, workspace: &Path) -> bool {
        let is_in = |name, pattern: &Pattern| call.arguments.get(name).is_some_and(|it| pattern.is_in(it, workspace));
        self.is_for(call.tool)
            && self.intent.as_ref().is_none_or(|pattern| pattern.0.is_match(call.intent))
            && self.arguments.iter().all(|(name, pattern)| is_in(name, pattern))
    }
}

impl Memory {
    /// With a registry, a rule that fits none of its tools is an error: it would never apply.
    pub fn parse(document: &Document, registry: Option<&Registry>) -> Result<Memory> {
        let memory: Memory = document.to()?;
        for (index, rule) in memory.rules.iter().flatten().enumerate() {
            let fits = |tool: &Tool| {
                rule.is_for(&tool.name) && rule.arguments.keys().all(|name| tool.schema.properties.contains_key(name))
            };
            let complaint = match registry {
                _ if rule.refuse.is_some() == rule.remind.is_some() => {
                    "give either `refuse` or `remind`, with the reason"
                }
                Some(registry) if !registry.tools().any(fits) => {
                    "no tool in the registry has this name and these arguments; check their spelling"
                }
                _ => continue,
            };
            return Err(document.blame(&Problem::at(&format!("rules.{index}"), complaint)));
        }
        Ok(memory)
    }

    /// The reason to refuse a call, or else its reminders, if it has any.
    pub(super) fn judge(&self, call: &Call<'_>, workspace: &Path) -> Result<Option<String>, String> {
        let rules = Vec::from_iter(self.rules.iter().flatten().filter(|rule| rule.applies(call, workspace)));
        if let Some(reason) = rules.iter().find_map(|rule| rule.refuse.clone()) {
            return Err(reason);
        }
        Ok(rules.iter().filter_map(|rule| rule.remind.clone()).reduce(|all, next| format!("{all}\n{next}")))
    }
}
