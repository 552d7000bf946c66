//! Placing a subagent's calls after the `task` call that started it.
//!
//! Only the broker sees a subagent's calls, and it may see them before OpenCode tells of the task. OpenCode names a
//! task's subagent only at the task's end, so until then the prompt tells which is whose.

use serde_json::Value;

use super::tools;
use crate::agent::protocol::{Event, Recent, ToolCall};
use crate::config::Config;
use crate::host::json::text;
use crate::model::Overheard;

/// With more than this waiting, all is listed at once.
const WAITING_LIMIT: usize = 1000;
const TASK_LIMIT: usize = 256;
/// Of a prompt or an opening, this many characters are compared.
const COMPARED: usize = 16 << 10;

/// A call of `task` that has been told of, and has not returned.
struct Task {
    call: String,
    /// Until its subagent is known.
    prompt: Option<String>,
}

#[derive(Default)]
pub struct Subagents {
    tasks: Vec<Task>,
    /// The start of each subagent's first message.
    openings: Recent<String>,
    /// The latest call that gave each subagent work.
    parents: Recent<String>,
    waiting: Vec<(String, Overheard)>,
}

fn start_of(words: &str) -> String {
    words.trim().chars().take(COMPARED).collect()
}

impl Subagents {
    /// With a `task_id`, the task goes to a subagent that has worked before.
    pub fn begin_task(&mut self, call: &str, input: &Value) {
        let earlier = input["task_id"].as_str().filter(|id| self.openings.get(id).is_some());
        if let Some(subagent) = earlier {
            self.parents.put(subagent, call.to_owned());
        }
        let prompt = earlier.is_none().then(|| start_of(text(&input["prompt"])));
        self.tasks.push(Task { call: call.to_owned(), prompt });
        self.tasks.drain(..self.tasks.len().saturating_sub(TASK_LIMIT));
    }

    /// Gives what is left of the task's calls. `subagent` is the one that OpenCode names for it.
    pub fn end_task(&mut self, config: &Config, call: &str, subagent: Option<&str>) -> Vec<Event> {
        if let Some(subagent) = subagent.filter(|_| self.is_open(call)) {
            self.parents.put(subagent, call.to_owned());
        }
        let events = self.placed(config);
        self.tasks.retain(|task| task.call != call);
        events
    }

    pub fn overhear(&mut self, config: &Config, subagent: String, seen: Overheard) -> Vec<Event> {
        match seen {
            Overheard::Opening(words) => self.openings.put(&subagent, start_of(&words)),
            seen => self.waiting.push((subagent, seen)),
        }
        if self.waiting.len() > WAITING_LIMIT { self.all(config) } else { self.placed(config) }
    }

    /// What waited for a task that has now been told of.
    pub fn placed(&mut self, config: &Config) -> Vec<Event> {
        let mut events = Vec::new();
        for (subagent, seen) in std::mem::take(&mut self.waiting) {
            self.claim_task(&subagent);
            if self.parents.get(&subagent).is_some_and(|call| self.is_open(call)) {
                events.extend(self.tell(config, &subagent, seen));
            } else {
                self.waiting.push((subagent, seen));
            }
        }
        events
    }

    /// All that waits, even without its task, since a transcript must have every call.
    pub fn all(&mut self, config: &Config) -> Vec<Event> {
        let waiting = std::mem::take(&mut self.waiting);
        waiting.into_iter().flat_map(|(subagent, seen)| self.tell(config, &subagent, seen)).collect()
    }

    fn is_open(&self, call: &str) -> bool {
        self.tasks.iter().any(|task| task.call == call)
    }

    /// Gives a new subagent the task with its prompt. Of several that fit, it gets the longest and then the first.
    fn claim_task(&mut self, subagent: &str) {
        let (None, Some(opening)) = (self.parents.get(subagent), self.openings.get(subagent)) else { return };
        let fits = |task: &&mut Task| task.prompt.as_ref().is_some_and(|prompt| opening.contains(prompt));
        let length = |task: &&mut Task| task.prompt.as_ref().map(String::len);
        if let Some(task) = self.tasks.iter_mut().rev().filter(fits).max_by_key(length) {
            task.prompt = None;
            self.parents.put(subagent, task.call.clone());
        }
    }

    fn tell(&mut self, config: &Config, subagent: &str, seen: Overheard) -> Vec<Event> {
        let parent = self.parents.get(subagent).cloned().unwrap_or_default();
        match seen {
            Overheard::Call(call) => {
                if call.tool == tools::TASK {
                    self.begin_task(&call.id, &call.input);
                }
                let calls = tools::calls(config, &call.id, &call.tool, &call.input).into_iter();
                calls.map(|call| Event::Called(ToolCall { parent: Some(parent.clone()), ..call })).collect()
            }
            Overheard::Result(result) => {
                self.tasks.retain(|task| task.call != result.call);
                vec![Event::Returned(result.into())]
            }
            Overheard::Opening(_) => Vec::new(),
        }
    }
}
