//! The agent's state that is kept for a folder: its conversations, history, memory and choices.

use std::path::PathBuf;

use brig_sandbox::{Access, Grant};
use serde_json::{Map, Value};

use super::{Draft, Job, Scaffold, Task};
use crate::host::paths::real;
use crate::store::Store;

impl Draft {
    /// Returns the choices of earlier sessions, if state is kept.
    pub(super) fn add_state(&mut self, job: &Job) -> Option<Map<String, Value>> {
        let of_folder = || real(&Store::of(&self.machine).agent_state(&self.record.facts.workspace, self.config.agent));
        let state = match &job.task {
            Task::Agent { resumes: Some(earlier), .. } => earlier.facts.state.clone(),
            Task::Agent { .. } => (self.config.keep_state && !self.is_fresh).then(of_folder),
            _ => None,
        };
        let (folders, files) = self.agent.kept_state();
        if let (Task::Agent { resumes: Some(_), .. }, Some(home)) = (&job.task, &self.record.facts.home) {
            // The agent may have left hooks, settings or servers there for its next self.
            let others = self.agent.other_folders().iter().map(|folder| (*folder, Vec::new()));
            let cleared = others.chain([(self.agent.config_folder(), [folders, files].concat())]);
            self.scaffold.extend(cleared.map(|(folder, except)| Scaffold::Clear { path: home.join(folder), except }));
        }
        self.record.facts.state.clone_from(&state);
        let state = state?;
        self.scaffold.extend(folders.iter().map(|name| Scaffold::Folder { path: state.join(name) }));
        self.scaffold.extend(files.iter().map(|name| Scaffold::Touch { path: state.join(name) }));
        folders.iter().chain(files).for_each(|name| self.share_state(name, state.join(name)));
        Some(crate::store::choices_in(&state))
    }

    fn share_state(&mut self, name: &str, on_host: PathBuf) {
        let path = self.places.home.join(self.agent.config_folder()).join(name);
        if self.backend.capabilities().remaps_paths {
            self.policy.grants.retain(|grant| !grant.path.starts_with(&path));
            self.policy.grants.push(Grant::new(&path, Access::Scratch));
            self.backed.push((path, on_host));
        } else {
            self.policy.grants.push(Grant::new(&on_host, Access::Write));
            self.scaffold.push(Scaffold::Link { path, target: on_host });
        }
    }
}
