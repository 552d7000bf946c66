//! The content blocks of Claude Code's messages, and what its tools are.

use serde_json::Value;

use crate::agent::protocol::{Event, ToolCall, ToolKind, ToolResult};
use crate::host::json::{items, text};
use crate::model::messages::result_text;
use crate::model::{CallOutcome, Overheard};

pub(super) fn of_assistant(message: &Value) -> Vec<Event> {
    let parent = Some(&message["parent_tool_use_id"]).filter(|parent| !parent.is_null()).map(text);
    let own_text =
        |field: &Value| Some(text(field).to_owned()).filter(|text| !text.trim().is_empty() && parent.is_none());
    let event = |block: &Value| match text(&block["type"]) {
        "text" => own_text(&block["text"]).map(Event::Said),
        "thinking" => own_text(&block["thinking"]).map(Event::Thought),
        "tool_use" => Some(Event::Called(tool_call(text(&block["id"]), text(&block["name"]), &block["input"], parent))),
        _ => None,
    };
    items(&message["message"]["content"]).iter().filter_map(event).collect()
}

pub(super) fn of_user(message: &Value) -> Vec<Event> {
    let results = items(&message["message"]["content"]).iter().filter(|block| block["type"] == "tool_result");
    let result = |block: &Value| ToolResult {
        call: text(&block["tool_use_id"]).into(),
        outcome: match block["is_error"] == true {
            false if message["tool_use_result"]["returnCodeInterpretation"].is_string() => CallOutcome::Negative,
            is_error => CallOutcome::of(is_error),
        },
        text: result_text(&block["content"]),
    };
    results.map(result).map(Event::Returned).collect()
}

/// `parent` is the call that started the subagent.
pub(super) fn of_overheard(seen: Overheard, parent: &str) -> Option<Event> {
    match seen {
        Overheard::Opening(_) => None,
        Overheard::Call(call) => Some(Event::Called(tool_call(&call.id, &call.tool, &call.input, Some(parent)))),
        Overheard::Result(result) => Some(Event::Returned(result.into())),
    }
}

fn tool_call(id: &str, name: &str, input: &Value, parent: Option<&str>) -> ToolCall {
    let field = |key: &str| text(&input[key]);
    let call = match name {
        "Read" => ToolCall::read(id, field("file_path")),
        "Write" => ToolCall::write(id, field("file_path"), field("content")),
        "Edit" => ToolCall::edit(id, field("file_path"), field("old_string"), field("new_string")),
        "Bash" => ToolCall::shell(id, field("command")),
        "AskUserQuestion" => ToolCall::question(id, input),
        "ExitPlanMode" => ToolCall { kind: ToolKind::Proposal, ..ToolCall::other(id, name, input) },
        _ => ToolCall { shown: shown_input(name, input), ..ToolCall::other(id, name, &Value::Null) },
    };
    let is_lasting =
        matches!(name, "Agent" | "Task" | "Skill" | "Workflow" | "Monitor") || input["run_in_background"] == true;
    let path = input["file_path"].as_str().map(str::to_owned);
    ToolCall { parent: parent.map(str::to_owned), path, is_lasting, ..call }.or_whole(input)
}

fn shown_input(tool: &str, input: &Value) -> Vec<(&'static str, Value)> {
    let field = |key: &str| Value::from(text(&input[key]));
    match tool {
        "Glob" | "Grep" => vec![("pattern", field("pattern"))],
        "TaskCreate" => vec![("subject", field("subject")), ("description", field("description"))],
        "TaskGet" => vec![("task_id", field("taskId"))],
        "TaskUpdate" => vec![("task_id", field("taskId")), ("status", input["status"].clone())],
        "TaskList" => Vec::new(),
        "TodoWrite" => vec![("todos", input["todos"].clone())],
        _ => vec![("input", input.clone())],
    }
}
