//! Hooks for Claude Code and Codex.

use std::path::Path;

use serde_json::{Value, json};

/// The Claude Code settings that turn on the formatter and the status line of the brig at this path.
pub fn jail_settings(brig: &Path, format: bool, status_line: bool) -> Value {
    let program = crate::text::shell_word(&brig.to_string_lossy()).into_owned();
    let mut settings = json!({});
    if format {
        let hook = json!({"type": "command", "command": format!("{program} claude hook post-tool-use")});
        settings["hooks"] = json!({"PostToolUse": [{"matcher": "Write|Edit", "hooks": [hook]}]});
    }
    if status_line {
        settings["statusLine"] = json!({"type": "command", "command": format!("{program} claude status-line")});
    }
    settings
}
