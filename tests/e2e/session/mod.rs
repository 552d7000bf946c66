//! `brig session`, with the real Claude Code unless a test is about an agent that misbehaves.

mod background;
pub mod checks;
mod config;
mod craboodle;
mod endings;
mod examples;
mod fairness;
mod faults;
mod fixtures;
mod oracle;
mod project;
mod replay;
mod transcript;
pub mod walls;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Ran, Run, World};

/// `brig session` on this config, not yet started. Neither file lies in the work folder.
pub fn live(world: &World, config: &str) -> Command {
    world.brig(&["session", &world.write("~/suite/session.yaml", config)])
}

/// The same with a scripted model, whose agent gives `replies` and then says "Done.".
pub fn scripted(world: &World, config: &str, replies: &[Value]) -> Command {
    let mut command = live(world, config);
    command.args(["--script", &script(world, replies)]);
    command
}

pub fn script(world: &World, replies: &[Value]) -> String {
    world.write("~/suite/script.yaml", json!({"agent": ([replies, &[json!({"text": "Done."})]].concat())}).to_string())
}

/// A session with this whole model script.
fn playing(world: &World, config: &str, script: Value) -> Command {
    let mut command = live(world, config);
    command.args(["--script", &world.write("~/suite/script.yaml", script.to_string())]);
    command
}

/// A session whose agent is this shell script.
fn with_agent(world: &World, config: &str, agent: &str) -> Command {
    let mut command = live(world, config);
    command.args(["--script", &world.write("~/suite/script.yaml", "agent: []")]);
    command.env("BRIG_CLAUDE", world.write_program("~/agent", &format!("#!/bin/sh\n{agent}")));
    command
}

pub fn question(text: &str, is_multiple: bool) -> Value {
    let options = ["Red", "Green"].map(|label| json!({"label": label, "description": format!("All in {label}")}));
    json!({"question": text, "header": "Choice", "multiSelect": is_multiple, "options": options})
}

pub fn ask(questions: &[Value]) -> Value {
    json!({"tool": "AskUserQuestion", "input": {"questions": questions}})
}

/// All of stdout, read as one YAML document.
pub struct Transcript(pub Value);

impl Ran {
    #[track_caller]
    pub fn transcript(&self) -> Transcript {
        let document: serde_yaml::Value =
            serde_yaml::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{}", self.stdout));
        Transcript(serde_json::to_value(document).unwrap())
    }
}

impl Transcript {
    /// The entries that have this key.
    pub fn entries(&self, key: &str) -> Vec<&Value> {
        self.0["conversation"].as_array().unwrap().iter().filter(|entry| entry.get(key).is_some()).collect()
    }

    pub fn texts(&self, key: &str) -> Vec<&str> {
        self.entries(key).iter().map(|entry| entry[key].as_str().unwrap()).collect()
    }

    pub fn project(&self) -> &std::path::Path {
        std::path::Path::new(self.0["project"].as_str().unwrap())
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.project().join(path)).unwrap()
    }
}

#[track_caller]
pub fn completed(mut command: Command) -> Transcript {
    command.ran().ok().transcript()
}
