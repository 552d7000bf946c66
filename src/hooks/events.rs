//! The agents, and the one table of their hook events.

use anyhow::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Claude,
    Codex,
}

/// What brig does when an event fires.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Log,
    /// Logs at the level `warn`.
    Warn,
    Format,
    /// The agent leaves the job itself to any hook for this event, and takes its output as a path.
    Unfit,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    pub name: &'static str,
    pub work: Work,
    /// The matcher that each agent's settings get, or `None` if that agent lacks the event.
    claude: Option<&'static str>,
    codex: Option<&'static str>,
}

const fn claude(name: &'static str) -> Event {
    Event { name, work: Work::Log, claude: Some("*"), codex: None }
}

const fn both(name: &'static str) -> Event {
    Event { codex: Some("*"), ..claude(name) }
}

pub const POST_TOOL_USE: Event = Event {
    name: "PostToolUse",
    work: Work::Format,
    claude: Some("Write|Edit"),
    codex: Some("apply_patch|Edit|Write"),
};

static EVENTS: [Event; 35] = [
    Event { claude: Some("init|maintenance"), ..claude("Setup") },
    Event { codex: Some("startup|resume|clear"), ..claude("SessionStart") },
    both("SessionEnd"),
    claude("InstructionsLoaded"),
    both("UserPromptSubmit"),
    claude("UserPromptExpansion"),
    both("PreToolUse"),
    POST_TOOL_USE,
    claude("PostToolUseFailure"),
    claude("PostToolBatch"),
    claude("PreSkillShellCommand"),
    both("PermissionRequest"),
    claude("PermissionDenied"),
    claude("Notification"),
    claude("MessageDisplay"),
    both("SubagentStart"),
    both("SubagentStop"),
    both("Stop"),
    Event { work: Work::Warn, ..claude("StopFailure") },
    both("Interrupt"),
    claude("TaskCreated"),
    claude("TaskCompleted"),
    claude("TeammateIdle"),
    claude("ConfigChange"),
    claude("CwdChanged"),
    claude("DirectoryAdded"),
    claude("FileChanged"),
    Event { work: Work::Unfit, ..claude("WorktreeCreate") },
    claude("WorktreeRemove"),
    both("PreCompact"),
    both("PostCompact"),
    claude("PreModelSwitch"),
    claude("PostModelSwitch"),
    claude("Elicitation"),
    claude("ElicitationResult"),
];

impl Event {
    /// The name as a command line spells it: `post-tool-use`.
    pub fn slug(&self) -> String {
        let mut slug = String::with_capacity(self.name.len() + 4);
        for c in self.name.chars() {
            if c.is_ascii_uppercase() && !slug.is_empty() {
                slug.push('-');
            }
            slug.push(c.to_ascii_lowercase());
        }
        slug
    }

    pub fn matcher(&self, agent: Agent) -> Option<&'static str> {
        match agent {
            Agent::Claude => self.claude,
            Agent::Codex => self.codex,
        }
    }
}

impl Agent {
    pub const ALL: [Agent; 2] = [Agent::Claude, Agent::Codex];

    /// Its program, and its word on brig's command line.
    pub fn word(self) -> &'static str {
        match self {
            Agent::Claude => "claude",
            Agent::Codex => "codex",
        }
    }

    pub fn events(self) -> impl Iterator<Item = &'static Event> {
        EVENTS.iter().filter(move |event| event.matcher(self).is_some())
    }

    pub fn event(self, slug: &str) -> Result<&'static Event> {
        if let Some(event) = self.events().find(|event| event.slug() == slug) {
            return Ok(event);
        }
        let slugs: Vec<String> = self.events().map(Event::slug).collect();
        let known = slugs.iter().map(String::as_str).chain((self == Agent::Claude).then_some("status-line"));
        let guess = crate::host::text::nearest(slug, known).filter(|guess| *guess != slug);
        let guess = guess.map_or(".".into(), |guess| format!("; did you mean `{guess}`?"));
        bail!("{} has no event `{slug}`{guess} Its events are {}", self.word(), slugs.join(", "))
    }
}
