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
pub(super) fn of_overheard(seen: Overheard, parent: &str) -> Event {
    match seen {
        Overheard::Call(call) => Event::Called(tool_call(&call.id, &call.tool, &call.input, Some(parent))),
        Overheard::Result(it) => Event::Returned(ToolResult {
            call: it.call,
            outcome: CallOutcome::of(it.is_error == Some(true)),
            text: it.text,
        }),
    }
}

fn tool_call(id: &str, name: &str, input: &Value, parent: Option<&str>) -> ToolCall {
    let kind = match name {
        "Read" => ToolKind::Read,
        "Write" => ToolKind::Write,
        "Edit" => ToolKind::Edit,
        "Bash" => ToolKind::Shell,
        "AskUserQuestion" => ToolKind::Question,
        "ExitPlanMode" => ToolKind::Proposal,
        _ => ToolKind::Other,
    };
    ToolCall {
        id: id.into(),
        parent: parent.map(str::to_owned),
        name: name.into(),
        kind,
        path: input["file_path"].as_str().map(str::to_owned),
        shown: shown_input(name, input),
        is_lasting: matches!(name, "Agent" | "Task" | "Skill" | "Workflow" | "Monitor")
            || input["run_in_background"] == true,
    }
}

fn shown_input(tool: &str, input: &Value) -> Vec<(&'static str, Value)> {
    let field = |key: &str| Value::from(text(&input[key]));
    match tool {
        "Read" => vec![("path", field("file_path"))],
        "Write" => vec![("path", field("file_path")), ("content", field("content"))],
        "Edit" => vec![("path", field("file_path")), ("old", field("old_string")), ("new", field("new_string"))],
        "Bash" => vec![("command", field("command"))],
        "Glob" | "Grep" => vec![("pattern", field("pattern"))],
        "TaskCreate" => vec![("subject", field("subject")), ("description", field("description"))],
        "TaskGet" => vec![("task_id", field("taskId"))],
        "TaskUpdate" => vec![("task_id", field("taskId")), ("status", input["status"].clone())],
        "TaskList" => Vec::new(),
        "TodoWrite" => vec![("todos", input["todos"].clone())],
        _ => vec![("input", input.clone())],
    }
}
