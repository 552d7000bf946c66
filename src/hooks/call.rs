//! The shell commands by which a settings file calls brig: writing them, and knowing them again.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::events::{Agent, Event, POST_TOOL_USE, Work};
use crate::host::machine::Machine;
use crate::host::text::shell_word;

/// Something that can be installed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    Hook(&'static Event),
    StatusLine,
}

impl Feature {
    pub fn named(agent: Agent, slug: &str) -> Result<Feature> {
        match (agent, slug) {
            (Agent::Claude, "status-line") => Ok(Feature::StatusLine),
            _ => agent.event(slug).map(Feature::Hook),
        }
    }

    pub fn defaults(agent: Agent) -> Vec<Feature> {
        let status_line = (agent == Agent::Claude).then_some(Feature::StatusLine);
        status_line.into_iter().chain([Feature::Hook(&POST_TOOL_USE)]).collect()
    }

    pub fn event_name(self) -> Option<&'static str> {
        match self {
            Feature::Hook(event) => Some(event.name),
            Feature::StatusLine => None,
        }
    }
}

fn is_brig(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name == "brig" || name == "scut")
}

/// How the installed commands start.
pub struct Caller {
    pub program: String,
    pub log: bool,
    pub log_level: Option<&'static str>,
}

impl Caller {
    /// The bare `name`, which suits a file that a team shares, unless PATH would not find it.
    pub fn program(machine: &Machine, name: &str) -> String {
        let own = std::env::current_exe().ok().filter(|own| machine.which(name).is_none() && is_brig(own));
        own.and_then(|own| own.into_os_string().into_string().ok()).unwrap_or(name.into())
    }

    pub fn command(&self, agent: Agent, feature: Feature) -> String {
        let logging = match self.log_level {
            Some(level) => format!(" --log-level={level}"),
            None if self.log => " --log".into(),
            None => String::new(),
        };
        let job = match feature {
            Feature::Hook(event) => format!("hook {}", event.slug()),
            Feature::StatusLine => "status-line".into(),
        };
        format!("{} {}{logging} {job}", shell_word(&self.program), agent.word())
    }
}

pub struct Call {
    pub program: String,
    pub feature: Feature,
}

impl Call {
    /// `None` for any other program, and for a command line that does more than call brig.
    pub fn parse(agent: Agent, command: &str) -> Option<Call> {
        let mut words = shlex::split(command)?.into_iter();
        let program = words.next().filter(|program| is_brig(program.as_ref()))?;
        let mut job = Vec::new();
        while let Some(word) = words.next() {
            if word == "--log-level" {
                words.next();
            } else if word != "--log" && !word.starts_with("--log-level=") {
                job.push(word);
            }
        }
        let feature = match job.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [word, "status-line"] if word == agent.word() => Feature::named(agent, "status-line").ok()?,
            [word, "hook", slug] if word == agent.word() => Feature::Hook(agent.event(slug).ok()?),
            _ => return None,
        };
        Some(Call { program, feature })
    }
}

/// The value of `statusLine`, or a group for an event's list.
pub fn setting(agent: Agent, feature: Feature, caller: &Caller) -> Value {
    let mut command = json!({"type": "command", "command": caller.command(agent, feature)});
    let Feature::Hook(event) = feature else { return command };
    if event.work == Work::Format {
        command["statusMessage"] = "Formatting...".into();
    }
    json!({"matcher": event.matcher(agent), "hooks": [command]})
}
