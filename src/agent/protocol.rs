//! The stream-json protocol. The agent is not trusted, so any field may be absent or of any type.

use serde_json::{Value, json};

use crate::config::Config;
use crate::host::text::clip;

/// One line of the agent's output, if it is a JSON object.
pub fn parse(line: &[u8]) -> Option<Value> {
    // JavaScript cuts text between the halves of a surrogate pair, and writes the half as an escape.
    let mend = || {
        let escapes = regex_lite::Regex::new(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..").ok()?;
        let whole = |found: &regex_lite::Captures<'_>| found.get(1).map_or("\u{fffd}", |kept| kept.as_str()).to_owned();
        serde_json::from_str(&escapes.replace_all(&String::from_utf8_lossy(line), whole)).ok()
    };
    let may_be_mended = || line.starts_with(b"{") && memchr::memmem::find(line, b"\\ud").is_some();
    serde_json::from_slice(line).ok().or_else(|| may_be_mended().then(mend).flatten()).filter(Value::is_object)
}

/// What the config asked for that the agent's first message does not show.
pub fn shortfalls(config: &Config, init: &Value) -> Vec<String> {
    let mut shortfalls = Vec::new();
    // The Agent tool goes by its older name there.
    let is_offered =
        |name: &str| items(&init["tools"]).iter().any(|tool| tool == name || name == "Agent" && tool == "Task");
    for name in
        config.tools.iter().flatten().filter(|name| !is_offered(name) && !config.disallowed_tools.contains(name))
    {
        shortfalls.push(format!("the tool `{name}` was asked for, but this Claude Code does not offer it"));
    }
    for server in items(&init["mcp_servers"])
        .iter()
        .filter(|server| server["status"] != "connected" && server["status"] != "pending")
    {
        let [name, status] = ["name", "status"].map(|key| clip(text(&server[key]), 100));
        shortfalls.push(format!("the MCP server `{name}` did not start ({status}); check that the jail can read its program and reach its host"));
    }
    let command = config.prompt.as_deref().and_then(|prompt| prompt.strip_prefix('/')?.split_whitespace().next());
    let known: Vec<&str> = items(&init["slash_commands"]).iter().map(text).collect();
    if let Some(command) = command.filter(|command| !command.contains('/') && !known.contains(command)) {
        shortfalls.push(format!(
            "the prompt starts with /{command}, which is no command here. These are: {}",
            clip(&known.join(", "), 2000)
        ));
    }
    shortfalls
}

pub fn user_message(text: &str) -> Value {
    json!({"type": "user", "message": {"role": "user", "content": text}})
}

pub fn request(subtype: &str) -> Value {
    json!({"type": "control_request", "request_id": format!("brig-{subtype}"), "request": {"subtype": subtype}})
}

fn response(id: &Value, response: Value) -> Value {
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": response}})
}

pub fn allow(id: &Value, input: &Value) -> Value {
    response(id, json!({"behavior": "allow", "updatedInput": input}))
}

pub fn deny(id: &Value, message: &str) -> Value {
    response(id, json!({"behavior": "deny", "message": message}))
}

pub fn unsupported(id: &Value) -> Value {
    json!({"type": "control_response", "response": {"subtype": "error", "request_id": id, "error": "brig does not serve this request"}})
}

/// A field's text, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A field's items, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A tool's result as text. Other parts appear by their type, as `[image]`.
pub fn result_text(content: &Value) -> String {
    let part = |part: &Value| part["text"].as_str().map_or_else(|| format!("[{}]", text(&part["type"])), str::to_owned);
    content.as_str().map_or_else(|| items(content).iter().map(part).collect::<Vec<_>>().join("\n"), str::to_owned)
}

/// One question of an AskUserQuestion call.
#[derive(Debug, Clone, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub question: String,
    #[serde(default)]
    pub header: String,
    #[serde(default)]
    pub multi_select: bool,
    #[serde(default)]
    pub options: Vec<Choice>,
}

#[derive(Debug, Clone, serde::Deserialize, serde::Serialize)]
pub struct Choice {
    pub label: String,
    #[serde(default)]
    pub description: String,
}

/// The questions of an AskUserQuestion call, if they are well formed.
pub fn questions(input: &Value) -> Option<Vec<Question>> {
    let questions: Vec<Question> = serde::Deserialize::deserialize(&input["questions"]).ok()?;
    Some(questions).filter(|questions| {
        (1..=4).contains(&questions.len()) && questions.iter().all(|question| question.options.len() <= 4)
    })
}
