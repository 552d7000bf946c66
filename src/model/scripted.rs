//! Playing a model script in order, and writing one from real answers.

use std::collections::HashMap;

use serde_json::json;

use super::reply::Usage;
use super::script::{Reply, Script, Subagent};
use crate::host::text::count;

/// Whose request it is. Each speaker has its own place in the script, so none can put another out of step.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Speaker {
    Agent,
    /// With Claude Code's id for it.
    Subagent(String),
    Oracle,
    /// Claude Code asking for something of its own, such as a title.
    Side,
}

#[derive(Debug, Default)]
pub struct Player {
    played: HashMap<Speaker, usize>,
    /// The entry of `subagents` that each subagent has.
    parts: HashMap<String, usize>,
}

#[derive(Debug, Default)]
pub struct Recorder {
    pub script: Script,
    parts: HashMap<String, usize>,
}

impl Player {
    /// The next reply for `speaker`, or what the script lacks. `opening` gives the texts of the request's first message.
    pub fn next(
        &mut self,
        script: &Script,
        speaker: &Speaker,
        opening: impl FnOnce() -> Vec<String>,
    ) -> Result<Reply, String> {
        let text = |text: String| Reply { text: Some(text), ..Reply::default() };
        let played = self.played.get(speaker).copied().unwrap_or(0);
        let (list, reply) = match speaker {
            Speaker::Side => return Ok(Reply { usage: Some(Usage::default()), ..text("Scripted session".into()) }),
            Speaker::Agent => ("agent".to_owned(), script.agent.get(played).cloned()),
            Speaker::Oracle => {
                ("oracle".to_owned(), script.oracle.get(played).map(|reply| text(json!(reply).to_string())))
            }
            Speaker::Subagent(id) => {
                let part = self
                    .part_for(script, id, opening)
                    .ok_or("the model script has no entry under `subagents` for a subagent that started; add one")?;
                (format!("subagents.{part}.replies"), script.subagents[part].replies.get(played).cloned())
            }
        };
        self.played.insert(speaker.clone(), played + 1);
        reply.ok_or_else(|| {
            format!(
                "the model script ran out after {} under `{list}`; add another, or record it again",
                count(played, "item")
            )
        })
    }

    fn part_for(&mut self, script: &Script, id: &str, opening: impl FnOnce() -> Vec<String>) -> Option<usize> {
        if let Some(part) = self.parts.get(id) {
            return Some(*part);
        }
        let opening = opening().concat();
        let fits = |(part, subagent): &(usize, &Subagent)| {
            opening.contains(&subagent.prompt) && !self.parts.values().any(|taken| taken == part)
        };
        // The longest match, and of equal ones the first.
        let (part, _) =
            script.subagents.iter().enumerate().rev().filter(fits).max_by_key(|(_, subagent)| subagent.prompt.len())?;
        self.parts.insert(id.to_owned(), part);
        Some(part)
    }
}

impl Recorder {
    pub fn add(&mut self, speaker: &Speaker, opening: impl FnOnce() -> Vec<String>, reply: Reply) {
        match speaker {
            Speaker::Agent => self.script.agent.push(reply),
            Speaker::Subagent(id) => {
                let subagents = &mut self.script.subagents;
                let part = *self.parts.entry(id.clone()).or_insert_with(|| {
                    // A subagent's prompt is the last of the opening texts that is no reminder.
                    let prompt = opening().into_iter().rfind(|text| !text.starts_with("<system-reminder>"));
                    subagents.push(Subagent { prompt: prompt.unwrap_or_default(), replies: Vec::new() });
                    subagents.len() - 1
                });
                subagents[part].replies.push(reply);
            }
            // The oracle's are added once they have been validated.
            Speaker::Oracle | Speaker::Side => {}
        }
    }
}
