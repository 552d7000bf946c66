//! Refusing the keys of a config that an agent cannot honour.

use anyhow::{Result, bail};

use super::Agent;
use crate::config::{COMMON_TOOLS, Config, FromProject, PermissionMode, Transport};

/// Claude Code's other tools, which a config that serves every agent may disallow.
const MORE_TOOLS: [&str; 11] = [
    "EnterPlanMode",
    "ExitPlanMode",
    "Monitor",
    "Task",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskStop",
    "TaskUpdate",
    "TodoWrite",
    "Workflow",
];

/// An error that names `key`, if it `is_set`. `why` completes "it ...".
pub fn refuse(agent: &dyn Agent, key: &str, is_set: bool, why: &str) -> Result<()> {
    if is_set {
        bail!("{} cannot honour `{key}`: it {why}. Change the key, or choose another `agent`", agent.name());
    }
    Ok(())
}

/// Refuses the keys that only Claude Code has a use for.
pub fn refuse_those_of_claude(agent: &dyn Agent, config: &Config) -> Result<()> {
    let (sdk, project) = (&config.sdk, config.project.clone().unwrap_or_default());
    let takes = |part: FromProject| config.from_project.contains(&part);
    let keys = [
        ("permission_mode", config.permission_mode != PermissionMode::BypassPermissions),
        ("background_timeout", config.background_timeout.is_some()),
        ("from_user", !config.from_user.is_empty()),
        ("from_project: commands", takes(FromProject::Commands)),
        ("from_project: agents", takes(FromProject::Agents)),
        ("from_project: mcp", takes(FromProject::Mcp)),
        ("hooks.format", config.hooks.format),
        ("hooks.status_line", config.hooks.status_line),
        ("project.plugins", !project.plugins.is_empty()),
        ("project.settings", project.settings.is_some()),
        ("project.claude_dir", project.claude_dir.is_some()),
        ("sdk.thinking", sdk.thinking.is_some()),
        ("sdk.agents", !sdk.agents.is_empty()),
        ("sdk.plugins", !sdk.plugins.is_empty()),
    ];
    keys.into_iter().try_for_each(|(key, is_set)| refuse(agent, key, is_set, "is a setting of Claude Code's"))?;
    for (name, server) in &sdk.mcp_servers {
        let key = |key: &str| format!("sdk.mcp_servers.{name}.{key}");
        refuse(agent, &key("type"), server.transport == Transport::Sdk, "needs a program that embeds Claude Code")?;
        server.more.keys().try_for_each(|more| refuse(agent, &key(more), true, "is a setting of Claude Code's"))?;
    }
    Ok(())
}

/// Refuses a list of tools that an agent with the tools `offered` cannot follow. One tool both writes and edits.
pub fn check_tools(agent: &dyn Agent, config: &Config, offered: &[&str]) -> Result<()> {
    let asked =
        [("tools", config.tools.as_deref().unwrap_or_default()), ("additional_tools", &config.additional_tools)];
    for (key, name) in asked.iter().flat_map(|(key, names)| names.iter().map(move |name| (key, name))) {
        let why = format!("names `{name}`, and there are only {}", offered.join(", "));
        refuse(agent, key, !offered.contains(&name.as_str()), &why)?;
    }
    // A tool that it lacks is disallowed already. A typo, a rule such as `Bash(rm:*)` or an MCP tool's name would do nothing.
    for name in &config.disallowed_tools {
        let is_known = COMMON_TOOLS.iter().chain(&MORE_TOOLS).chain(offered).any(|tool| tool == name);
        let why = format!("has `{name}`, and the built-in tools are {}", offered.join(", "));
        refuse(agent, "disallowed_tools", !is_known, &why)?;
    }
    let is_split = config.has_tool("Write") != config.has_tool("Edit");
    refuse(agent, config.tools_key("Write"), is_split, "parts Write from Edit, and one tool does both")
}
