//! The Agent Client Protocol, as `opencode acp` speaks it. Any field may be absent or of any type.

use std::path::Path;

use serde_json::{Value, json};

use super::subagents::Subagents;
use super::tools;
use crate::agent::protocol::{Event, Protocol, Recent, Start, ToolResult};
use crate::agent::rpc::{self, Message};
use crate::config::Config;
use crate::host::json::{items, text};
use crate::host::text::clip;
use crate::model::dialect::Call;
use crate::model::{CallOutcome, Overheard};

/// A longer message becomes several entries.
const WORDS_LIMIT: usize = 1 << 20;
/// The title with which a call ends if there is no such tool.
const INVALID_TOOL: &str = "Invalid Tool";

pub struct Acp<'a> {
    config: &'a Config,
    cwd: String,
    version: Option<String>,
    session: Option<String>,
    /// The first message, until there is a session for it.
    waiting: Option<String>,
    /// Words come in pieces. These are the latest, with the kind of update and the message that they came in.
    words: (String, [Value; 2]),
    /// The tool of each call under way, until the call has been told of. Its input comes later than its name.
    calls: Recent<Option<String>>,
    subagents: Subagents,
    /// It tells of a call of a tool that it lacks without the call's input, so the broker's copy is shown. These are
    /// the calls that only the broker has told of so far, and the rejected ones that only the agent has.
    overheard: Recent<Call>,
    rejected: Recent<Vec<Event>>,
}

impl Protocol for Acp<'_> {
    fn read(&mut self, line: &[u8]) -> Option<Vec<Event>> {
        let events = match rpc::read(line)? {
            Message::Notification(_, params) if params["sessionId"].as_str() != self.session.as_deref() => Vec::new(),
            Message::Notification(_, params) => match text(&params["update"]["sessionUpdate"]) {
                "agent_message_chunk" | "agent_thought_chunk" => return Some(self.on_piece(&params["update"])),
                "tool_call" | "tool_call_update" => self.on_call(&params["update"]),
                _ => Vec::new(),
            },
            Message::Result(method, result) => self.on_result(&method, &result),
            // The jail is the boundary, so every tool is allowed.
            Message::Request(id, method, params) if method == "session/request_permission" => {
                let once = items(&params["options"]).iter().find(|option| option["kind"] == "allow_once");
                let outcome = json!({"outcome": "selected", "optionId": once.map(|option| &option["optionId"])});
                vec![rpc::respond(id, json!({"outcome": outcome}))]
            }
            Message::Request(id, ..) => vec![rpc::unsupported(id)],
            Message::Error(why) => vec![rpc::failure(&why)],
        };
        let words = if events.is_empty() { None } else { self.take_words() };
        Some(words.into_iter().chain(events).collect())
    }

    /// Its output has nothing of a subagent's calls.
    fn overhear(&mut self, subagent: String, seen: Overheard) -> Vec<Event> {
        self.subagents.overhear(self.config, subagent, seen)
    }

    fn overhear_own(&mut self, call: Call) -> Vec<Event> {
        match self.rejected.take(&call.id) {
            Some(events) => with_input(events, &call),
            None => {
                self.overheard.put(&call.id.clone(), call);
                Vec::new()
            }
        }
    }

    fn greeting(&mut self) -> Vec<Value> {
        vec![rpc::request("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}))]
    }

    fn user_message(&mut self, text: &str) -> Option<Value> {
        self.waiting = self.session.is_none().then(|| text.to_owned());
        let params = json!({"sessionId": self.session.as_ref()?, "prompt": [{"type": "text", "text": text}]});
        Some(rpc::request("session/prompt", params))
    }
}

impl<'a> Acp<'a> {
    pub fn new(config: &'a Config, cwd: &Path) -> Acp<'a> {
        Acp {
            config,
            cwd: cwd.display().to_string(),
            version: None,
            session: None,
            waiting: None,
            words: Default::default(),
            calls: Recent::default(),
            subagents: Subagents::default(),
            overheard: Recent::default(),
            rejected: Recent::default(),
        }
    }

    fn on_result(&mut self, method: &str, result: &Value) -> Vec<Event> {
        match method {
            "initialize" => {
                self.version = result["agentInfo"]["version"].as_str().map(str::to_owned);
                vec![Event::Respond(rpc::request("session/new", json!({"cwd": self.cwd, "mcpServers": []})))]
            }
            "session/new" if self.session.is_none() => {
                self.session = Some(text(&result["sessionId"]).to_owned());
                let model = items(&result["configOptions"]).iter().find(|option| option["id"] == "model");
                let model = model.and_then(|option| Some(text(&option["currentValue"]).split_once('/')?.1.to_owned()));
                let start =
                    Start { session: self.session.clone(), version: self.version.take(), model, ..Start::default() };
                let first = self.waiting.take().and_then(|message| self.user_message(&message));
                [Event::Started(start)].into_iter().chain(first.map(Event::Respond)).collect()
            }
            "session/prompt" if result["stopReason"] == "cancelled" => vec![rpc::failure("its turn was cancelled")],
            "session/prompt" => {
                let rejected = self.rejected.values_mut().flat_map(std::mem::take);
                rejected.chain(self.subagents.all(self.config)).chain([Event::Idle]).collect()
            }
            _ => Vec::new(),
        }
    }

    fn on_piece(&mut self, update: &Value) -> Vec<Event> {
        let source = ["sessionUpdate", "messageId"].map(|key| update[key].clone());
        let is_over = source != self.words.1 || self.words.0.len() > WORDS_LIMIT;
        let earlier = if is_over { self.take_words() } else { None };
        self.words.0.push_str(text(&update["content"]["text"]));
        self.words.1 = source;
        Vec::from_iter(earlier)
    }

    fn take_words(&mut self) -> Option<Event> {
        let (words, [kind, _]) = std::mem::take(&mut self.words);
        let event = if kind == "agent_thought_chunk" { Event::Thought } else { Event::Said };
        (!words.trim().is_empty()).then(|| event(words))
    }

    fn on_call(&mut self, update: &Value) -> Vec<Event> {
        let (id, status) = (text(&update["toolCallId"]), text(&update["status"]));
        let untold = self.calls.take(id).unwrap_or_else(|| Some(clip(text(&update["title"]), 200).into_owned()));
        let is_rejected = update["title"] == INVALID_TOOL;
        if status == "pending" || status == "in_progress" && is_for_invalid_tool(&update["rawInput"]) {
            self.calls.put(id, untold);
            return Vec::new();
        }
        let calls = untold.iter().flat_map(|tool| tools::calls(self.config, id, tool, &update["rawInput"]));
        let mut events = Vec::from_iter(calls.map(Event::Called));
        if untold.as_deref() == Some(tools::TASK) {
            self.subagents.begin_task(id, &update["rawInput"]);
            events.extend(self.subagents.placed(self.config));
        }
        match status {
            "completed" | "failed" => {
                let subagent = update["rawOutput"]["metadata"]["sessionId"].as_str();
                events.extend(self.subagents.end_task(self.config, id, subagent));
                events.push(Event::Returned(result(id, update)));
            }
            _ => {
                self.calls.put(id, None);
                return events;
            }
        }
        match (is_rejected, self.overheard.take(id)) {
            (true, Some(call)) => with_input(events, &call),
            (true, None) => {
                self.rejected.put(id, events);
                Vec::new()
            }
            (false, _) => events,
        }
    }
}

/// Whether this is what it puts in the place of a rejected call's input.
fn is_for_invalid_tool(input: &Value) -> bool {
    input["tool"].is_string() && text(&input["error"]).starts_with("Model tried to call unavailable tool")
}

fn with_input(mut events: Vec<Event>, made: &Call) -> Vec<Event> {
    if let Some(Event::Called(call)) = events.first_mut() {
        call.shown = vec![("input", made.input.clone())];
    }
    events
}

fn result(call: &str, update: &Value) -> ToolResult {
    let output = &update["rawOutput"];
    let said = output["error"].as_str().unwrap_or(text(&output["output"]));
    // It reports the call of a tool that it lacks as a success, and a command that timed out with no exit code.
    let is_error = update["status"] == "failed"
        || update["title"] == INVALID_TOOL
        || output["metadata"].get("exit").is_some_and(Value::is_null);
    match output["metadata"]["exit"].as_i64() {
        Some(code) => ToolResult::of_command(call, code, said),
        None => ToolResult { call: call.into(), outcome: CallOutcome::of(is_error), text: said.to_owned() },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(acp: &mut Acp<'_>, id: &str, status: &str, input: Value) -> Vec<Event> {
        acp.on_call(&json!({"toolCallId": id, "title": "task", "status": status, "rawInput": input}))
    }

    fn runs(acp: &mut Acp<'_>, subagent: &str, prompt: &str, id: &str) -> Vec<Event> {
        let call = Call { id: id.into(), tool: "bash".into(), input: json!({"command": "true"}) };
        let seen = [Overheard::Opening(prompt.into()), Overheard::Call(call)];
        seen.into_iter().flat_map(|seen| acp.overhear(subagent.into(), seen)).collect()
    }

    /// Each call as `ID<PARENT`.
    fn calls(events: Vec<Event>) -> Vec<String> {
        let shown = |event| match event {
            Event::Called(call) => Some(format!("{}<{}", call.id, call.parent.unwrap_or_default())),
            _ => None,
        };
        events.into_iter().filter_map(shown).collect()
    }

    #[test]
    fn a_subagents_call_follows_its_own_task_whichever_is_heard_first() {
        let config = Config::default();
        let acp = &mut Acp::new(&config, Path::new("/"));
        assert_eq!(runs(acp, "second", "Two.", "b"), []);
        assert_eq!(calls(task(acp, "1", "in_progress", json!({"prompt": "One."}))), ["1<"]);
        assert_eq!(calls(task(acp, "2", "in_progress", json!({"prompt": "Two."}))), ["2<", "b<2"]);
        assert_eq!(calls(runs(acp, "first", "One.", "a")), ["a<1"]);

        task(acp, "1", "completed", Value::Null);
        assert_eq!(runs(acp, "first", "One.", "c"), []);
        let resumed = json!({"prompt": "More.", "task_id": "first"});
        assert_eq!(calls(task(acp, "3", "in_progress", resumed)), ["3<", "c<3"]);
    }

    #[test]
    fn a_call_with_no_task_is_listed_at_the_end_of_the_turn() {
        let config = Config::default();
        let acp = &mut Acp::new(&config, Path::new("/"));
        assert_eq!(runs(acp, "stray", "Unasked.", "a"), []);
        assert_eq!(calls(acp.on_result("session/prompt", &json!({}))), ["a<"]);
    }
}
