//! The agents of a workflow. Claude Code's output leaves out their calls, so those are taken from the broker.

use indexmap::IndexMap;
use serde_json::Value;

use super::content;
use crate::agent::protocol::Event;
use crate::host::json::{items, text};
use crate::host::text::clip;
use crate::model::Overheard;

const KNOWN_LIMIT: usize = 10_000;
const UNPLACED_LIMIT: usize = 256;

#[derive(Default)]
pub struct Subagents {
    /// By id: the workflow's call that started it, or `None` for one whose calls are in the output.
    parents: IndexMap<String, Option<String>>,
    /// The broker may hear of an agent before the output names it.
    unplaced: Vec<(String, Overheard)>,
}

impl Subagents {
    /// Learns of agents from a system message, and returns what they had done by then.
    pub fn note(&mut self, message: &Value) -> Vec<Event> {
        let id = |value: &Value| clip(text(value), 100).into_owned();
        if message["subtype"] == "task_started" {
            self.parents.insert(id(&message["task_id"]), None);
        }
        let of_workflow = items(&message["workflow_progress"]).iter().map(|step| id(&step["agentId"]));
        self.parents.extend(of_workflow.map(|agent| (agent, Some(id(&message["tool_use_id"])))));
        self.parents.drain(..self.parents.len().saturating_sub(KNOWN_LIMIT));
        std::mem::take(&mut self.unplaced).into_iter().flat_map(|(agent, seen)| self.overhear(agent, seen)).collect()
    }

    pub fn overhear(&mut self, agent: String, seen: Overheard) -> Vec<Event> {
        match self.parents.get(&agent) {
            Some(parent) => Vec::from_iter(parent.as_ref().and_then(|parent| content::of_overheard(seen, parent))),
            None => {
                self.unplaced.push((agent, seen));
                // Too many to keep are listed without their parent.
                let oldest = self.unplaced.drain(..self.unplaced.len().saturating_sub(UNPLACED_LIMIT));
                oldest.filter_map(|(_, seen)| content::of_overheard(seen, "")).collect()
            }
        }
    }
}
