//! Playing a model script as the Messages API would answer, and writing one from real answers.

use std::collections::HashMap;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::reply::Usage;
use super::script::{Reply, Script, Subagent};
use crate::host::text::count;
use crate::net::http::{Response, respond};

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

/// The texts of a request's first message. A subagent's prompt is the last of them that is no reminder.
fn opening_texts(body: &[u8]) -> Vec<String> {
    let request: Value = serde_json::from_slice(body).unwrap_or_default();
    match &request["messages"][0]["content"] {
        Value::Array(blocks) => blocks.iter().filter_map(|block| block["text"].as_str().map(str::to_owned)).collect(),
        content => content.as_str().map(str::to_owned).into_iter().collect(),
    }
}

impl Player {
    /// The next reply for `speaker`, or what the script lacks.
    pub fn next(&mut self, script: &Script, speaker: &Speaker, body: &[u8]) -> Result<Reply, String> {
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
                    .part_for(script, id, body)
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

    fn part_for(&mut self, script: &Script, id: &str, body: &[u8]) -> Option<usize> {
        if let Some(part) = self.parts.get(id) {
            return Some(*part);
        }
        let opening = opening_texts(body).concat();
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
    pub fn add(&mut self, speaker: &Speaker, body: &[u8], reply: Reply) {
        match speaker {
            Speaker::Agent => self.script.agent.push(reply),
            Speaker::Subagent(id) => {
                let subagents = &mut self.script.subagents;
                let part = *self.parts.entry(id.clone()).or_insert_with(|| {
                    let prompt = opening_texts(body).into_iter().rfind(|text| !text.starts_with("<system-reminder>"));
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

/// The content blocks of the API that a reply stands for. `id` makes each tool call's id unique.
pub fn content(reply: &Reply, id: &str) -> Vec<Value> {
    let thinking = reply
        .thinking
        .as_ref()
        .map(|thinking| json!({"type": "thinking", "thinking": thinking, "signature": "scripted"}));
    let text = reply.text.as_ref().map(|text| json!({"type": "text", "text": text}));
    let input = reply.input.clone().unwrap_or_default();
    let call = reply
        .tool
        .as_ref()
        .map(|name| json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input}));
    let more = reply.also.iter().enumerate().flat_map(|(index, part)| content(part, &format!("{id}_{index}")));
    [thinking, text, call].into_iter().flatten().chain(more).collect()
}

pub fn response(content: &[Value], usage: &Usage, model: &str, id: &str, is_stream: bool) -> Response {
    let stop_reason = if content.iter().any(|block| block["type"] == "tool_use") { "tool_use" } else { "end_turn" };
    let message = |content: &[Value], stop_reason: Option<&str>| json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": model, "content": content, "stop_reason": stop_reason, "stop_sequence": null, "usage": usage});
    if !is_stream {
        return respond(StatusCode::OK, "application/json", message(content, Some(stop_reason)).to_string());
    }
    let mut events = vec![json!({"type": "message_start", "message": message(&[], None)})];
    for (index, block) in content.iter().enumerate() {
        let mut start = block.clone();
        let delta = match block["type"].as_str() {
            Some("text") => json!({"type": "text_delta", "text": std::mem::replace(&mut start["text"], "".into())}),
            Some("thinking") => {
                json!({"type": "thinking_delta", "thinking": std::mem::replace(&mut start["thinking"], "".into())})
            }
            _ => {
                json!({"type": "input_json_delta", "partial_json": std::mem::replace(&mut start["input"], json!({})).to_string()})
            }
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason, "stop_sequence": null}, "usage": usage}),
    );
    events.push(json!({"type": "message_stop"}));
    let stream: String = events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default()))
        .collect();
    respond(StatusCode::OK, "text/event-stream", stream)
}
