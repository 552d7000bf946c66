//! The items of a Codex thread, as the calls and results that a transcript has for every agent.

use serde_json::Value;

use crate::agent::protocol::{ToolCall, ToolResult, patch_sides};
use crate::host::json::{items, text};
use crate::model::CallOutcome;

/// The calls that an item stands for. A patch is one for each of its files.
pub fn calls(item: &Value) -> Vec<ToolCall> {
    let id = text(&item["id"]);
    vec![match text(&item["type"]) {
        "commandExecution" => ToolCall::shell(id, &script(text(&item["command"]))),
        "fileChange" => return items(&item["changes"]).iter().map(|change| change_of_file(id, change)).collect(),
        "imageView" => ToolCall::read(id, text(&item["path"])),
        "mcpToolCall" => {
            ToolCall::other(id, &format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"])), &item["arguments"])
        }
        "subAgentActivity" if item["kind"] == "started" => ToolCall::subagent(id, &item["agentPath"]),
        "collabAgentToolCall" if item["tool"] == "spawnAgent" => ToolCall::subagent(id, &item["prompt"]),
        "collabAgentToolCall" => ToolCall::other(id, text(&item["tool"]), &item["prompt"]),
        _ => return Vec::new(),
    }]
}

pub fn command(item: &Value) -> Option<String> {
    item["command"].as_str().map(script)
}

/// What Codex ran is `SHELL -c SCRIPT`.
fn script(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([_, flag, script]) if flag == "-c" || flag == "-lc" => script.clone(),
        _ => command.to_owned(),
    }
}

fn change_of_file(id: &str, change: &Value) -> ToolCall {
    let (path, diff) = (text(&change["path"]), text(&change["diff"]));
    match text(&change["kind"]["type"]) {
        "add" => ToolCall::write(id, path, diff),
        "delete" => ToolCall::edit(id, path, diff, ""),
        _ => {
            let (old, new) = patch_sides(diff);
            ToolCall::edit(id, path, &old, &new)
        }
    }
}

/// The result of a completed item that stands for a call.
pub fn result(item: &Value) -> ToolResult {
    let of_server = items(&item["result"]["content"]).iter().map(|part| &part["text"]);
    let parts = [&item["aggregatedOutput"], &item["error"]["message"]].into_iter().chain(of_server);
    let output = Vec::from_iter(parts.filter_map(Value::as_str)).join("\n");
    let call = text(&item["id"]);
    match item["exitCode"].as_i64() {
        Some(code) => ToolResult::of_command(call, code, &output),
        None => {
            let is_error = item["status"] == "failed" || item["status"] == "declined";
            ToolResult { call: call.into(), outcome: CallOutcome::of(is_error), text: output }
        }
    }
}

/// The threads of the subagents that an item has started.
pub fn subagents(item: &Value) -> impl Iterator<Item = &str> {
    [&item["agentThreadId"]].into_iter().chain(items(&item["receiverThreadIds"])).filter_map(Value::as_str)
}
