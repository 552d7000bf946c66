//! What Claude Code keeps in its config folder, and which of that may outlive a session.

/// Conversations, memory and what they refer to. Claude Code runs none of it.
pub const KEPT_FOLDERS: [&str; 5] = ["projects", "file-history", "plans", "tasks", "paste-cache"];
pub const KEPT_FILES: [&str; 1] = ["history.jsonl"];
/// The rest of what it writes there as it works, logins included. A name here also covers its backups.
const WORKING: &str = ".credentials.json .claude.json sessions session-env shell-snapshots todos teams image-cache \
    agent-memory debug statsig telemetry cache backups ide usage-data logs jobs daemon uploads downloads feedback \
    transcripts stats-cache.json mcp-needs-auth-cache.json";
/// The settings that `/model` and `/config` write, each of which is a plain word.
pub const CHOICES: [&str; 7] =
    ["model", "effortLevel", "alwaysThinkingEnabled", "theme", "editorMode", "outputStyle", "verbose"];

/// Whether this name in a config folder holds conversations or logins, and not set-up.
pub fn is_private(name: &str) -> bool {
    let mut names = WORKING.split(' ').chain(KEPT_FOLDERS).chain(KEPT_FILES);
    names.any(|private| name.strip_prefix(private).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
}
