//! OpenCode's tools, under the names that a config and a transcript have for every agent.

use serde_json::{Map, Value, json};

use crate::agent::protocol::{ToolCall, patch_calls};
use crate::config::Config;
use crate::host::json::text;

/// The tool that starts a subagent.
pub const TASK: &str = "task";
const QUESTIONS: &str = "AskUserQuestion";
/// Each with the permission that gives it.
const TOOLS: [(&str, &str); 11] = [
    ("Bash", "bash"),
    ("Read", "read"),
    ("Write", "edit"),
    ("Edit", "edit"),
    ("Glob", "glob"),
    ("Grep", "grep"),
    ("WebFetch", "webfetch"),
    ("TodoWrite", "todowrite"),
    ("Skill", "skill"),
    ("Agent", TASK),
    (QUESTIONS, "question"),
];

pub fn offered(is_headless: bool) -> Vec<&'static str> {
    TOOLS.iter().map(|(name, _)| *name).filter(|name| !(is_headless && *name == QUESTIONS)).collect()
}

/// What the names of a server's tools start with.
fn prefix(server: &str) -> String {
    format!("{}_", server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"))
}

/// The jail is the boundary, so nothing asks. The last rule that fits counts, and a denied tool is not offered.
pub fn permissions<'a>(config: &Config, servers: impl Iterator<Item = &'a String>) -> Map<String, Value> {
    let word = |is_allowed: bool| json!(if is_allowed { "allow" } else { "deny" });
    let mut rules = Map::from_iter([("*".to_owned(), word(config.tools.is_none()))]);
    let checks = ["external_directory", "doom_loop"].map(String::from);
    rules.extend(servers.map(|server| prefix(server) + "*").chain(checks).map(|name| (name, word(true))));
    rules.extend(TOOLS.map(|(name, permission)| (permission.to_owned(), word(config.has_tool(name)))));
    rules
}

/// The calls that one of its own stands for. A patch is one for each of its files.
pub fn calls(config: &Config, id: &str, tool: &str, input: &Value) -> Vec<ToolCall> {
    let field = |key: &str| text(&input[key]);
    let showing = |name: &str, key: &'static str| ToolCall {
        shown: vec![(key, input[key].clone())],
        ..ToolCall::other(id, name, input)
    };
    let call = match tool {
        "bash" => ToolCall::shell(id, field("command")),
        "read" => ToolCall::read(id, field("filePath")),
        "write" => ToolCall::write(id, field("filePath"), field("content")),
        "edit" => ToolCall::edit(id, field("filePath"), field("oldString"), field("newString")),
        "apply_patch" if field("patchText").contains(" File: ") => return patch_calls(id, field("patchText")),
        "glob" => showing("Glob", "pattern"),
        "grep" => showing("Grep", "pattern"),
        "todowrite" => showing("TodoWrite", "todos"),
        TASK => ToolCall::subagent(id, input),
        _ => ToolCall::other(id, &common_name(config, tool), input),
    };
    vec![call.or_whole(input)]
}

fn common_name(config: &Config, tool: &str) -> String {
    let servers = config.sdk.mcp_servers.keys().map(String::as_str).chain(config.gate.as_ref().map(|_| "gate"));
    let of_server = |server: &str| Some(format!("mcp__{server}__{}", tool.strip_prefix(&prefix(server))?));
    let own = TOOLS.iter().find(|(_, own)| *own == tool).map(|(name, _)| name.to_string());
    own.or(servers.filter_map(of_server).max_by_key(|name| name.rfind("__"))).unwrap_or(tool.to_owned())
}
