//! One call of a hook: the agent's payload in, the reply out. No reply ever holds a decision.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::format::{Formatters, Formatting};
use super::log::{Level, Log};
use crate::hooks::events::{Agent, Event, Work};
use crate::host::machine::Machine;

/// The fields that are serialized are the ones that a log may hold.
#[derive(Deserialize, Serialize)]
struct Payload {
    session_id: Option<String>,
    turn_id: Option<String>,
    tool_name: Option<String>,
    agent_type: Option<Value>,
    source: Option<Value>,
    reason: Option<Value>,
    trigger: Option<Value>,
    #[serde(skip_serializing)]
    error: Option<Box<RawValue>>,
    #[serde(skip_serializing)]
    tool_calls: Option<Vec<IgnoredAny>>,
    #[serde(skip_serializing)]
    cwd: Option<PathBuf>,
    #[serde(skip_serializing)]
    tool_input: Option<Box<RawValue>>,
}

/// Handles `event`, and returns what the agent should read on stdout.
pub fn handle(agent: Agent, event: &Event, stdin: impl Read, log: &Log) -> Result<String> {
    let payload: Payload = super::read_payload(stdin)?;
    let changed = if event.work == Work::Format { format_edits(agent, &payload, log)? } else { Vec::new() };
    log.write(if event.work == Work::Warn { Level::Warn } else { Level::Info }, "handled", || {
        let mut fields = json!(payload);
        fields["tool_calls"] = json!(payload.tool_calls.as_ref().map(Vec::len));
        // Elsewhere `error` holds a tool's output, which may be private.
        let error = payload.error.as_ref().filter(|_| event.work == Work::Warn);
        fields["error"] = error.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
        fields
    });
    if event.work == Work::Unfit {
        return Ok(String::new());
    }
    if changed.is_empty() {
        return Ok("{}\n".into());
    }
    let note = format!(
        "The formatter rewrote {}. The text on disk now differs from what you wrote, so read it before your next edit.",
        changed.join(", ")
    );
    Ok(format!("{:#}\n", json!({"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": note}})))
}

/// Formats the files that the tool wrote, and returns the quoted names of those that changed.
fn format_edits(agent: Agent, payload: &Payload, log: &Log) -> Result<Vec<String>> {
    // A wider matcher than brig's own must not make reading a file change it.
    let reads = payload.tool_name.as_deref() == Some("Read");
    let input = payload.tool_input.as_ref().filter(|_| !reads);
    let paths = input.map(|input| edited_paths(agent, input)).transpose()?.unwrap_or_default();
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let mut machine = Machine::current()?;
    machine.cwd.extend(&payload.cwd);
    let formatters = Formatters::load(&machine)?;
    let mut changed = Vec::new();
    for path in paths {
        let (level, message, mut fields) = match formatters.rewrite(path.as_ref(), false) {
            Ok(Formatting::Formatted(formatter)) => {
                changed.push(json!(path).to_string());
                (Level::Info, "formatted", json!({"formatter": formatter}))
            }
            Ok(Formatting::Unchanged) => (Level::Debug, "unchanged", json!({})),
            Ok(Formatting::Skipped(reason)) => (Level::Debug, "skipped", json!({"reason": reason})),
            Err(error) => {
                crate::host::text::say(format_args!("left {path} as it is: {error:#}"));
                (Level::Warn, "format failed", json!({"error": format!("{error:#}")}))
            }
        };
        log.write(level, message, || {
            fields["session_id"] = json!(payload.session_id);
            fields["tool_name"] = json!(payload.tool_name);
            fields["file_path"] = json!(path);
            fields
        });
    }
    Ok(changed)
}

fn edited_paths(agent: Agent, input: &RawValue) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Edit {
        file_path: Option<String>,
    }
    let mut paths = BTreeSet::new();
    if input.get().starts_with('{') {
        let edit: Edit = serde_json::from_str(input.get()).context("cannot read `tool_input.file_path`")?;
        paths.extend(edit.file_path);
    }
    if agent == Agent::Codex {
        let input: Value = serde_json::from_str(input.get()).context("cannot read `tool_input`")?;
        for field in [&input, &input["command"], &input["patch"], &input["input"]] {
            let words = field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice);
            paths.extend(words.iter().filter_map(Value::as_str).flat_map(patched_paths).map(String::from));
        }
    }
    Ok(paths)
}

/// The files that a Codex patch leaves behind.
pub fn patched_paths(patch: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for (verb, path) in patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(": ")) {
        if verb == "Move to" {
            paths.pop();
        }
        if matches!(verb, "Add File" | "Update File" | "Move to") {
            paths.push(path.trim());
        }
    }
    paths
}
