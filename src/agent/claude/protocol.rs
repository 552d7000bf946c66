//! The stream-json protocol. The agent is not trusted, so any field may be absent or of any type.

use serde_json::{Map, Value, json};

use super::subagents::Subagents;
use super::{content, rejected};
use crate::agent::protocol::{Event, HookRun, Protocol, Question, Start, Task, ToolResult, parse};
use crate::config::Config;
use crate::host::json::{items, text};
use crate::host::text::clip;
use crate::model::{CallOutcome, FILLER, Overheard};

const TASK_LIMIT: usize = 1000;
const GET_SETTINGS: &str = "get_settings";

pub struct StreamJson<'a> {
    config: &'a Config,
    has_started: bool,
    /// Whether the agent says when it is idle. If it does, a result is not the end of its turn.
    tells_idle: bool,
    has_result: bool,
    has_background_work: bool,
    /// The latest tasks that ran in the background. A notification also comes for those that did not.
    background: indexmap::IndexSet<String>,
    /// The id of the main agent's latest reply, whose blocks come one a line.
    last_reply: Option<String>,
    subagents: Subagents,
}

impl Protocol for StreamJson<'_> {
    fn read(&mut self, line: &[u8]) -> Option<Vec<Event>> {
        let message = parse(line)?;
        Some(match text(&message["type"]) {
            "assistant" => self.on_assistant(&message),
            "user" => content::of_user(&message),
            "system" => self.subagents.note(&message).into_iter().chain(self.on_system(&message)).collect(),
            "control_response" if message["response"]["request_id"] == format!("brig-{GET_SETTINGS}") => {
                Vec::from_iter(rejected::settings(self.config, &message["response"]["response"]).map(Event::Failed))
            }
            "control_request" => vec![on_request(message)],
            "result" => Vec::from_iter(self.on_result(&message)),
            _ => Vec::new(),
        })
    }

    fn overhear(&mut self, subagent: String, seen: Overheard) -> Vec<Event> {
        self.subagents.overhear(subagent, seen)
    }

    /// Without `forwardSubagentText`, its output lacks the calls of a subagent's own subagents.
    fn greeting(&mut self) -> Vec<Value> {
        vec![request("initialize", json!({"forwardSubagentText": true})), request(GET_SETTINGS, json!({}))]
    }

    fn user_message(&mut self, text: &str) -> Option<Value> {
        self.has_result = false;
        Some(json!({"type": "user", "message": {"role": "user", "content": text}}))
    }

    fn answer(&mut self, request: Value, answers: Map<String, Value>) -> Option<Value> {
        let mut input = request["request"]["input"].as_object().cloned().unwrap_or_default();
        input.insert("answers".into(), answers.into());
        Some(allow(&request["request_id"], &input.into()))
    }

    fn decline(&mut self, request: Value) -> Option<Value> {
        Some(deny_questions(&request["request_id"]))
    }

    fn has_parting_work(&self) -> bool {
        true
    }

    /// Closing its input is the quicker way, but is not heeded while work goes on.
    fn farewell(&mut self, is_idle: bool) -> Option<Value> {
        (self.has_background_work || !is_idle).then(|| request("end_session", json!({})))
    }
}

impl StreamJson<'_> {
    pub fn new(config: &Config) -> StreamJson<'_> {
        StreamJson {
            config,
            has_started: false,
            tells_idle: false,
            has_result: false,
            has_background_work: false,
            background: Default::default(),
            last_reply: None,
            subagents: Subagents::default(),
        }
    }

    fn on_assistant(&mut self, message: &Value) -> Vec<Event> {
        let reply = &message["message"];
        if reply["content"][0]["text"] == FILLER {
            return Vec::new();
        }
        let id = reply["id"].as_str().map(|id| clip(id, 100).into_owned());
        // Claude Code words an error of the API as a reply of its own.
        let is_turn = message["parent_tool_use_id"].is_null() && reply["model"] != "<synthetic>";
        let is_new = is_turn && (std::mem::replace(&mut self.last_reply, id.clone()) != id || id.is_none());
        is_new.then_some(Event::Replied).into_iter().chain(content::of_assistant(message)).collect()
    }

    fn on_system(&mut self, message: &Value) -> Vec<Event> {
        let given = |key: &str| message[key].as_str().map(str::to_owned);
        let field = |key: &str| given(key).unwrap_or_default();
        let event = match text(&message["subtype"]) {
            "init" if !self.has_started => {
                self.has_started = true;
                let started = Event::Started(Start {
                    session: given("session_id"),
                    version: given("claude_code_version"),
                    model: given("model"),
                    log: None,
                    warnings: shortfalls(self.config, message),
                });
                return [started].into_iter().chain(rejected::plugins(message).map(Event::Failed)).collect();
            }
            "hook_response" if message["hook_event"] != "SessionEnd" => Some(Event::HookRan(HookRun {
                name: field("hook_name"),
                outcome: field("outcome"),
                exit_code: message["exit_code"].as_i64(),
                stdout: field("stdout"),
                stderr: field("stderr"),
            })),
            "task_started" => {
                self.has_background_work = true;
                None
            }
            "background_tasks_changed" => {
                let tasks = tasks(message);
                self.background.extend(tasks.iter().map(|task| task.id.clone()));
                self.background.drain(..self.background.len().saturating_sub(TASK_LIMIT));
                Some(Event::Background(tasks))
            }
            "compact_boundary" => Some(Event::Compacted {
                trigger: clip(text(&message["compact_metadata"]["trigger"]), 20).into_owned(),
                tokens_before: message["compact_metadata"]["pre_tokens"].as_u64(),
            }),
            "task_notification" if self.background.contains(&field("task_id")) => {
                Some(Event::BackgroundEnded(ToolResult {
                    call: field("tool_use_id"),
                    outcome: CallOutcome::of(message["status"] != "completed"),
                    text: field("summary"),
                }))
            }
            "model_fallback" => {
                let [from, to] = ["original_model", "fallback_model"].map(|key| clip(text(&message[key]), 100));
                Some(Event::Failed(format!(
                    "Claude Code changed the model from {from} to {to}; name one that the account can use"
                )))
            }
            "session_state_changed" => {
                self.tells_idle = true;
                match text(&message["state"]) {
                    "idle" => std::mem::take(&mut self.has_result).then_some(Event::Idle),
                    "running" => Some(Event::Woke),
                    _ => None,
                }
            }
            _ => None,
        };
        Vec::from_iter(event)
    }

    fn on_result(&mut self, result: &Value) -> Option<Event> {
        if result["subtype"] == "error_max_turns" || result["terminal_reason"] == "max_turns" {
            return Some(Event::OutOfTurns);
        }
        // An error from the API arrives as a `success` with `is_error`.
        if result["is_error"] == true || result["subtype"] != "success" {
            let said: Vec<&str> =
                [&result["result"]].into_iter().chain(items(&result["errors"])).filter_map(Value::as_str).collect();
            return Some(Event::Failed(format!("the agent failed: {}", clip(&said.join("; "), 2000))));
        }
        self.has_result = self.tells_idle;
        (!self.tells_idle).then_some(Event::Idle)
    }
}

/// Those that are `ambient` are Claude Code's own watchers, which never end.
fn tasks(message: &Value) -> Vec<Task> {
    let task = |task: &Value| Task {
        id: clip(text(&task["task_id"]), 100).into_owned(),
        description: clip(text(&task["description"]), 100).into_owned(),
        is_command: task["task_type"] == "local_bash",
    };
    items(&message["tasks"]).iter().filter(|task| task["ambient"] != true).take(TASK_LIMIT).map(task).collect()
}

fn request(subtype: &str, mut fields: Value) -> Value {
    fields["subtype"] = subtype.into();
    json!({"type": "control_request", "request_id": format!("brig-{subtype}"), "request": fields})
}

/// The jail is the boundary, so every tool is allowed. Only a question needs the user.
fn on_request(message: Value) -> Event {
    let (id, request) = (&message["request_id"], &message["request"]);
    match (text(&request["subtype"]), text(&request["tool_name"])) {
        ("can_use_tool", "AskUserQuestion") => match questions(&request["input"]) {
            Some(questions) => Event::Asked { call: text(&request["tool_use_id"]).into(), questions, request: message },
            None => Event::Respond(deny_questions(id)),
        },
        ("can_use_tool", _) => Event::Respond(allow(id, &request["input"])),
        _ => Event::Respond(unsupported(id)),
    }
}

/// What the config asked for that the agent's first message does not show.
fn shortfalls(config: &Config, init: &Value) -> Vec<String> {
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

fn response(id: &Value, response: Value) -> Value {
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": response}})
}

fn allow(id: &Value, input: &Value) -> Value {
    response(id, json!({"behavior": "allow", "updatedInput": input}))
}

fn deny_questions(id: &Value) -> Value {
    response(id, json!({"behavior": "deny", "message": "Ask one to four questions, each with up to four options."}))
}

fn unsupported(id: &Value) -> Value {
    let error = json!({"subtype": "error", "request_id": id, "error": "brig does not serve this request"});
    json!({"type": "control_response", "response": error})
}

/// The questions of an AskUserQuestion call, if they are well formed.
fn questions(input: &Value) -> Option<Vec<Question>> {
    let questions: Vec<Question> = serde::Deserialize::deserialize(&input["questions"]).ok()?;
    Some(questions).filter(|questions| {
        (1..=4).contains(&questions.len()) && questions.iter().all(|question| question.options.len() <= 4)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESULT: &[u8] = br#"{"type":"result","subtype":"success","num_turns":2}"#;
    const IDLE: &[u8] = br#"{"type":"system","subtype":"session_state_changed","state":"idle"}"#;

    #[test]
    fn a_result_ends_the_turn_unless_the_agent_says_when_it_is_idle() {
        let config = Config::default();
        let mut protocol = StreamJson::new(&config);
        assert_eq!(protocol.read(RESULT).unwrap(), [Event::Idle]);
        assert_eq!(protocol.read(IDLE).unwrap(), []);
        assert_eq!(protocol.read(RESULT).unwrap(), []);
        assert_eq!(protocol.read(IDLE).unwrap(), [Event::Idle]);
        assert_eq!(protocol.read(IDLE).unwrap(), []);
    }
}
