//! Where an agent's state is kept for each folder. The jail has the parts that the agent names, and never the choices.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::Store;
use crate::host::agent_name::AgentName;
use crate::host::files::write_atomic;
use crate::host::text::word;

const CHOICES_FILE: &str = "choices.json";

impl Store {
    pub fn all_agent_state(&self) -> PathBuf {
        self.root.join("agents")
    }

    pub fn agent_state(&self, workspace: &Path, agent: AgentName) -> PathBuf {
        let ending = if agent.is_default() { String::new() } else { format!("-{}", word(&agent)) };
        self.all_agent_state().join(crate::host::paths::key(workspace) + &ending)
    }
}

/// What the user chose in earlier sessions, such as the model.
pub fn choices_in(state: &Path) -> Map<String, Value> {
    let stored =
        std::fs::read(state.join(CHOICES_FILE)).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    stored.and_then(|stored| stored["choices"].as_object().cloned()).unwrap_or_default()
}

pub fn add_choices(state: &Path, new: Map<String, Value>) -> std::io::Result<()> {
    let mut choices = choices_in(state);
    choices.extend(new);
    write_atomic(&state.join(CHOICES_FILE), json!({"version": 1, "choices": choices}).to_string().as_bytes())
}
