//! What Claude Code keeps in its config folder, and which of that may outlive a session.

use serde_json::{Map, Value};

/// Conversations, memory and what they refer to. Claude Code runs none of it.
pub const KEPT_FOLDERS: [&str; 5] = ["projects", "file-history", "plans", "tasks", "paste-cache"];
pub const KEPT_FILES: [&str; 1] = ["history.jsonl"];
/// The rest of what it writes there as it works, logins included. A name here also covers its backups.
const WORKING: &str = ".credentials.json .claude.json sessions session-env shell-snapshots todos teams image-cache \
    agent-memory debug statsig telemetry cache backups ide usage-data logs jobs daemon uploads downloads feedback \
    transcripts stats-cache.json mcp-needs-auth-cache.json";
/// The settings that `/model` and `/config` write, each of which is a plain word.
const CHOICES: [&str; 7] =
    ["model", "effortLevel", "alwaysThinkingEnabled", "theme", "editorMode", "outputStyle", "verbose"];

/// Whether this name in a config folder holds conversations or logins, and not set-up.
pub fn is_private(name: &str) -> bool {
    let mut names = WORKING.split(' ').chain(KEPT_FOLDERS).chain(KEPT_FILES);
    names.any(|private| name.strip_prefix(private).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
}

/// The choices that differ between the settings that a session was given and those that it left. Null is the default.
pub fn choices(given: &Value, left: &Value) -> Map<String, Value> {
    let is_word = |text: &str| text.len() <= 200 && !text.contains(char::is_control);
    let is_plain = |value: &Value| value.is_null() || value.is_boolean() || value.as_str().is_some_and(is_word);
    let changed = CHOICES.into_iter().filter(|key| given[key] != left[key] && is_plain(&left[key]));
    changed.map(|key| (key.to_owned(), left[key].clone())).collect()
}
