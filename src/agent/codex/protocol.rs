//! The protocol of `codex app-server`. The agent is not trusted, so any field may be absent or of any type.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::calls::Calls;
use super::items;
use crate::agent::protocol::{Choice, Event, Protocol, Question, Recent, Start, ToolCall, ToolResult};
use crate::agent::rpc::{self, Message};
use crate::host::json::{items, text};
use crate::model::CallOutcome;

const QUESTION_LIMIT: usize = 16;
/// brig has no use for these, and each piece of a long output would be a line.
const UNWANTED: [&str; 5] = [
    "item/agentMessage/delta",
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
];

#[derive(Default)]
pub struct AppServer {
    thread: Option<String>,
    /// The first message, until there is a thread for it.
    waiting: Option<String>,
    calls: Calls,
    /// The call that started each subagent, by its thread.
    parents: Recent<String>,
    /// Codex does not wait for answers. So this turn's questions, with the last one's call, are put at its end.
    questions: (String, Vec<Question>),
    /// The answers that start the next turn.
    answered: Option<ToolResult>,
}

impl Protocol for AppServer {
    fn read(&mut self, line: &[u8]) -> Option<Vec<Event>> {
        Some(match rpc::read(line)? {
            Message::Result(method, result) => self.on_result(&method, &result),
            Message::Notification(method, params) => self.on_notification(&method, &params),
            Message::Request(id, ..) => vec![rpc::unsupported(id)],
            Message::Error(why) => vec![rpc::failure(&why)],
        })
    }

    fn greeting(&mut self) -> Vec<Value> {
        let client = json!({"name": "brig", "version": env!("CARGO_PKG_VERSION")});
        vec![rpc::request(
            "initialize",
            json!({"clientInfo": client, "capabilities": {"experimentalApi": true, "optOutNotificationMethods": UNWANTED}}),
        )]
    }

    fn user_message(&mut self, text: &str) -> Option<Value> {
        self.waiting = self.thread.is_none().then(|| text.to_owned());
        let params = json!({"threadId": self.thread.as_ref()?, "input": [{"type": "text", "text": text}]});
        Some(rpc::request("turn/start", params))
    }

    fn answer(&mut self, call: Value, answers: Map<String, Value>) -> Option<Value> {
        let lines = answers.iter().map(|(question, answer)| format!("{question}\n{}", text(answer)));
        let message = Vec::from_iter(lines).join("\n\n");
        self.answered = Some(ToolResult { call: text(&call).into(), outcome: CallOutcome::Ok, text: message.clone() });
        self.user_message(&message)
    }
}

impl AppServer {
    fn on_result(&mut self, method: &str, result: &Value) -> Vec<Event> {
        match method {
            "initialize" => [
                rpc::notification("initialized", json!({})),
                rpc::request("thread/start", json!({"experimentalRawEvents": true})),
            ]
            .map(Event::Respond)
            .into(),
            "thread/start" if self.thread.is_none() => {
                let thread = &result["thread"];
                let given = |value: &Value| value.as_str().map(str::to_owned);
                self.thread = Some(text(&thread["id"]).to_owned());
                let start = Start {
                    session: given(&thread["id"]),
                    version: given(&thread["cliVersion"]),
                    model: given(&result["model"]),
                    log: log_path(text(&thread["path"])),
                    warnings: Vec::new(),
                };
                let first = self.waiting.take().and_then(|message| self.user_message(&message));
                [Event::Started(start)].into_iter().chain(first.map(Event::Respond)).collect()
            }
            "turn/start" => Vec::from_iter(self.answered.take().map(Event::Returned)),
            _ => Vec::new(),
        }
    }

    fn on_notification(&mut self, method: &str, params: &Value) -> Vec<Event> {
        let (thread, item) = (text(&params["threadId"]), &params["item"]);
        let is_main = self.thread.as_deref() == Some(thread);
        let parent = (!is_main).then(|| self.parents.get(thread).cloned().unwrap_or_default());
        match method {
            "rawResponseItem/completed" => self.calls.on_raw(item, &parent),
            "item/started" => self.calls.on_started(item, &parent),
            "item/completed" => {
                let mut events = self.calls.on_completed(item, &parent);
                if events.iter().any(|event| matches!(event, Event::Returned(_))) {
                    items::subagents(item).for_each(|thread| self.parents.put(thread, text(&item["id"]).to_owned()));
                }
                events.extend(is_main.then(|| self.on_words(item)).flatten());
                events
            }
            "turn/completed" if is_main => {
                self.calls.left().into_iter().chain([self.on_end(&params["turn"])]).collect()
            }
            _ => Vec::new(),
        }
    }

    fn on_words(&mut self, item: &Value) -> Option<Event> {
        let some = |words: String| Some(words).filter(|words| !words.trim().is_empty());
        match text(&item["type"]) {
            "agentMessage" if !items(&item["questions"]).is_empty() => {
                let (call, asked) = &mut self.questions;
                *call = text(&item["id"]).to_owned();
                self.calls.close(call);
                asked.extend(items(&item["questions"]).iter().map(question));
                asked.truncate(QUESTION_LIMIT);
                Some(Event::Called(ToolCall::question(call, &json!({"questions": item["questions"]}))))
            }
            "agentMessage" | "plan" => some(text(&item["text"]).to_owned()).map(Event::Said),
            "reasoning" => {
                let parts = items(&item["summary"]).iter().chain(items(&item["content"])).map(text);
                some(Vec::from_iter(parts).join("\n")).map(Event::Thought)
            }
            "contextCompaction" => Some(Event::Compacted { trigger: "auto".into(), tokens_before: None }),
            _ => None,
        }
    }

    fn on_end(&mut self, turn: &Value) -> Event {
        let (call, questions) = std::mem::take(&mut self.questions);
        match text(&turn["status"]) {
            "completed" if questions.is_empty() => Event::Idle,
            "completed" => Event::Asked { request: json!(call), call, questions },
            status => rpc::failure(turn["error"]["message"].as_str().unwrap_or(status)),
        }
    }
}

fn question(asked: &Value) -> Question {
    let choice = |label: &Value| Choice { label: text(label).into(), description: String::new() };
    let options = items(&asked["options"]).iter().map(choice).collect();
    Question { question: text(&asked["title"]).into(), header: String::new(), multi_select: false, options }
}

/// The end of `path`, if that is where Codex keeps a log in its own folder.
fn log_path(path: &str) -> Option<PathBuf> {
    let pattern = regex_lite::Regex::new(r"sessions/\d{4}/\d\d/\d\d/rollout-[\w-]{1,100}\.jsonl$").ok()?;
    Some(pattern.find(path)?.as_str().into())
}
