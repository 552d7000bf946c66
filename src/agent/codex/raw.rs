//! The calls that the model makes and the outputs that it gets, as Codex passes them on in the API's own form.

use serde_json::Value;

use crate::agent::protocol::{ToolCall, ToolKind, ToolResult, patch_calls};
use crate::host::json::text;
use crate::model::CallOutcome;
use crate::model::messages::result_text;

pub const EXEC: &str = "exec";
/// These run commands or read what they print, and have no item. `exec` takes JavaScript that calls other tools.
const RUNNERS: [&str; 3] = [EXEC, "wait", "write_stdin"];
/// How an output's first line starts or goes on if the call failed. The API has no field for that.
const FAILURES: [&str; 5] = ["unsupported ", "failed", "unable to ", "error", "aborted"];

/// A patch is one call for each of its files.
pub fn calls(item: &Value) -> Vec<ToolCall> {
    let (id, tool) = (text(&item["call_id"]), item["name"].as_str().unwrap_or(text(&item["type"])));
    let given = item.get("input").unwrap_or(&item["arguments"]);
    let input = serde_json::from_str(text(given)).ok().filter(Value::is_object).unwrap_or_else(|| given.clone());
    let call = match (text(&item["namespace"]), tool) {
        (server, _) if server.starts_with("mcp__") => ToolCall::other(id, &format!("{server}__{tool}"), &input),
        (_, "exec_command") => ToolCall::shell(id, text(&input["cmd"])),
        (_, "apply_patch") => match patch_calls(id, text(given)) {
            files if files.is_empty() => ToolCall::other(id, tool, &input),
            files => return files,
        },
        (_, "view_image") => ToolCall::read(id, text(&input["path"])),
        (_, "spawn_agent") => ToolCall::subagent(id, &input),
        ("" | "functions", _) if RUNNERS.contains(&tool) => {
            ToolCall { kind: ToolKind::Shell, ..ToolCall::other(id, tool, &input) }
        }
        _ => ToolCall::other(id, tool, &input),
    };
    vec![call.or_whole(&input)]
}

pub fn is_runner(call: &ToolCall) -> bool {
    call.kind == ToolKind::Shell && RUNNERS.contains(&call.name.as_str())
}

/// Whether Codex has an item for every such call that it does not reject.
pub fn needs_item(call: &ToolCall) -> bool {
    call.kind != ToolKind::Other && !is_runner(call)
}

/// Its head, which says how a command fares, and what the command printed.
fn parts(output: &str) -> Option<(&str, &str)> {
    output.split_once("\nOutput:\n").filter(|(head, _)| head.starts_with("Chunk ID: ") || head.starts_with("Script "))
}

/// Whether Codex has stopped waiting for a command that goes on.
pub fn is_running(item: &Value) -> bool {
    parts(text(&item["output"])).is_some_and(|(head, _)| head.contains("\nProcess running "))
}

pub fn result(item: &Value, is_rejected: bool) -> ToolResult {
    let (call, output) = (text(&item["call_id"]), result_text(&item["output"]));
    let (head, printed) = parts(&output).unwrap_or((output.lines().next().unwrap_or_default(), &output));
    if let Some(code) = head.lines().find_map(|line| line.strip_prefix("Process exited with code ")?.parse().ok()) {
        return ToolResult::of_command(call, code, printed);
    }
    let says_so = !head.starts_with(['{', '[']) && FAILURES.iter().any(|word| head.to_lowercase().contains(word));
    ToolResult { call: call.into(), outcome: CallOutcome::of(is_rejected || says_so), text: printed.trim().to_owned() }
}
