//! One call and one result from Codex's two accounts of them.
//!
//! An item tells most, but there is none for a call that Codex rejects, nor for some tools, and a command's item is
//! not completed while it runs. The raw calls and outputs lack the calls that `exec` makes.

use serde_json::Value;

use super::{items, raw};
use crate::agent::protocol::{Event, Recent, ToolCall, ToolKind, ToolResult};
use crate::host::json::text;
use crate::host::text::clip;
use crate::model::InnerCall;

enum Stage {
    /// The model has made it, and an item may follow.
    Made(Vec<ToolCall>),
    /// It has been told of, and only its raw output will end it.
    WithoutItem,
    WithItem,
    /// It has returned, and its command goes on.
    Yielded,
    Over,
}

#[derive(Default)]
pub struct Calls {
    stages: Recent<Stage>,
    /// The commands under way, until they have been told of as left running.
    running: Recent<Option<String>>,
    /// The latest `exec` of each agent, by the call that started the agent.
    latest_exec: Recent<String>,
    /// For each item that the model did not call for: the `exec` whose code did, and what the item does.
    inner: Recent<(String, String)>,
}

/// Codex decides only later whether a command goes on after its first result.
fn called(calls: Vec<ToolCall>, parent: &Option<String>) -> Vec<ToolCall> {
    let is_lasting = |call: &ToolCall| call.is_lasting || call.kind == ToolKind::Shell;
    calls.into_iter().map(|call| ToolCall { parent: parent.clone(), is_lasting: is_lasting(&call), ..call }).collect()
}

fn told(calls: Vec<ToolCall>) -> Vec<Event> {
    calls.into_iter().map(Event::Called).collect()
}

/// What tells an inner call from the others of its `exec`, in any run.
fn description(item: &Value, calls: &[ToolCall]) -> String {
    let words = calls.iter().flat_map(|call| [Some(call.name.as_str()), call.path.as_deref()]).flatten();
    items::command(item).unwrap_or_else(|| Vec::from_iter(words).join(" "))
}

impl Calls {
    pub fn on_raw(&mut self, item: &Value, parent: &Option<String>) -> Vec<Event> {
        let Some(id) = item["call_id"].as_str() else { return Vec::new() };
        if text(&item["type"]).ends_with("_output") {
            return self.on_output(id, item);
        }
        let calls = called(raw::calls(item), parent);
        if calls.iter().any(raw::is_runner) {
            if item["name"] == raw::EXEC {
                self.latest_exec.put(parent.as_deref().unwrap_or_default(), id.to_owned());
            }
            self.stages.put(id, Stage::WithoutItem);
            return told(calls);
        }
        self.stages.put(id, Stage::Made(calls));
        Vec::new()
    }

    fn on_output(&mut self, id: &str, item: &Value) -> Vec<Event> {
        let returned = |is_rejected: bool| Event::Returned(raw::result(item, is_rejected));
        let (stage, events) = match self.stages.take(id) {
            Some(Stage::Made(calls)) => {
                let result = returned(calls.iter().any(raw::needs_item));
                (Stage::Over, told(calls).into_iter().chain([result]).collect())
            }
            Some(Stage::WithoutItem) => (Stage::Over, vec![returned(false)]),
            Some(Stage::WithItem) if raw::is_running(item) => (Stage::Yielded, vec![returned(false)]),
            stage => {
                self.running.take(id);
                (stage.unwrap_or(Stage::Over), Vec::new())
            }
        };
        self.stages.put(id, stage);
        events
    }

    pub fn on_started(&mut self, item: &Value, parent: &Option<String>) -> Vec<Event> {
        let (id, calls) = (text(&item["id"]), items::calls(item));
        if calls.is_empty() || !matches!(self.stages.get(id), None | Some(Stage::Made(_))) {
            return Vec::new();
        }
        if let (None, Some(outer)) = (self.stages.get(id), self.latest_exec.get(parent.as_deref().unwrap_or_default()))
        {
            self.inner.put(id, (outer.clone(), description(item, &calls)));
        }
        self.stages.put(id, Stage::WithItem);
        if let Some(command) = items::command(item) {
            self.running.put(id, Some(clip(&command, 200).into_owned()));
        }
        told(called(calls, parent))
    }

    pub fn on_completed(&mut self, item: &Value, parent: &Option<String>) -> Vec<Event> {
        let (id, mut events) = (text(&item["id"]), self.on_started(item, parent));
        events.push(match self.stages.get(id) {
            Some(Stage::WithItem) => Event::Returned(items::result(item)),
            Some(Stage::Yielded) => Event::BackgroundEnded(items::result(item)),
            _ => return events,
        });
        if let Some((outer, call)) = self.inner.take(id) {
            let ToolResult { outcome, text, .. } = items::result(item);
            events.push(Event::InnerEnded { outer, inner: InnerCall { call, outcome }, text });
        }
        self.close(id);
        events
    }

    /// There is no more to tell of this call.
    pub fn close(&mut self, id: &str) {
        self.stages.put(id, Stage::Over);
        self.running.take(id);
    }

    /// What is left when a turn ends: calls that nothing has answered, and commands that still run.
    pub fn left(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for stage in self.stages.values_mut() {
            if let Stage::Made(calls) = stage {
                events.extend(told(std::mem::take(calls)));
                *stage = Stage::WithoutItem;
            }
        }
        events.extend(self.running.values_mut().filter_map(Option::take).map(Event::LeftRunning));
        events
    }
}
