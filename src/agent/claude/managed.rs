//! The administrator's policy for Claude Code. It applies in the jail too, and may clash with a config.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::config::{Config, PermissionMode};

const FOLDER: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };

#[derive(Debug, Default)]
pub struct Managed {
    /// The policy alone chooses the MCP servers, and Claude Code will not start if given any.
    pub fixes_mcp: bool,
    pub notes: Vec<String>,
}

pub fn settings_file() -> PathBuf {
    Path::new(FOLDER).join("managed-settings.json")
}

pub fn check(config: &Config) -> Result<Managed> {
    let (mcp, file) = (Path::new(FOLDER).join("managed-mcp.json"), settings_file());
    let mut managed = Managed { fixes_mcp: mcp.exists(), notes: Vec::new() };
    if managed.fixes_mcp {
        let policy = format!("the administrator's {} chooses the MCP servers", mcp.display());
        ensure!(
            config.gate.is_none() && config.sdk.mcp_servers.is_empty(),
            "{policy}, so the gate and `sdk.mcp_servers` cannot be used; use a profile without them, or ask the administrator"
        );
        managed.notes.push(policy);
    }
    let settings: Value =
        std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    ensure!(
        config.permission_mode != PermissionMode::BypassPermissions
            || settings["permissions"]["disableBypassPermissionsMode"] != "disable",
        "the administrator's {} forbids bypassing permissions; set `permission_mode: acceptEdits` in your profile",
        file.display()
    );
    for name in ["ANTHROPIC_BASE_URL", "HTTPS_PROXY"].into_iter().filter(|name| settings["env"][name].is_string()) {
        managed.notes.push(format!("the administrator's {} sets {name}, which leads the agent away from brig's broker; the model may be out of reach", file.display()));
    }
    Ok(managed)
}
