//! What a model says, in one form for every API, and its place in a model script.

use serde_json::{Value, json};

use super::dialect::Call;
use super::reply::Usage;
use super::script::Reply;

/// The one key of a script's `input` for a tool that takes plain text and not JSON.
pub const FREEFORM: &str = "freeform";

#[derive(Debug, Clone, PartialEq)]
pub enum Block {
    Thinking(String),
    Text(String),
    /// Its input is JSON as the model wrote it, which may be cut short.
    Call {
        id: String,
        tool: String,
        input: String,
    },
    /// It only keeps the place of something that brig has no use for.
    Other,
}

impl Block {
    /// Adds the next piece of a stream.
    pub fn extend(&mut self, more: &str) {
        if let Block::Thinking(text) | Block::Text(text) | Block::Call { input: text, .. } = self {
            text.push_str(more);
        }
    }

    /// Its words, or a call's input.
    pub fn text(&self) -> &str {
        match self {
            Block::Thinking(text) | Block::Text(text) | Block::Call { input: text, .. } => text,
            Block::Other => "",
        }
    }

    fn call(&self) -> Option<Call> {
        let Block::Call { id, tool, input } = self else { return None };
        Some(Call { id: id.clone(), tool: tool.clone(), input: serde_json::from_str(input).unwrap_or(json!({})) })
    }
}

pub fn calls(content: &[Block]) -> Vec<Call> {
    content.iter().filter_map(Block::call).collect()
}

/// All that was said in words.
pub fn words(content: &[Block]) -> String {
    content.iter().filter(|block| matches!(block, Block::Text(_))).map(Block::text).collect()
}

/// What a script's reply stands for. `id` makes each tool call's id unique.
pub fn scripted(reply: &Reply, id: &str) -> Vec<Block> {
    let input = Value::from(reply.input.clone().unwrap_or_default()).to_string();
    let call = reply.tool.clone().map(|tool| Block::Call { id: format!("toolu_{id}"), tool, input });
    let own = [reply.thinking.clone().map(Block::Thinking), reply.text.clone().map(Block::Text), call];
    let more = reply.also.iter().enumerate().flat_map(|(index, part)| scripted(part, &format!("{id}_{index}")));
    own.into_iter().flatten().chain(more).collect()
}

/// The script's reply that gives this content again.
pub fn recorded(content: &[Block], usage: Usage) -> Reply {
    let (mut parts, mut part) = (Vec::new(), Reply::default());
    for block in content {
        // A part holds at most one of each, in the order of thinking, text and call.
        let is_too_late = match block {
            Block::Thinking(_) => part.thinking.is_some() || part.text.is_some() || part.tool.is_some(),
            Block::Text(_) => part.text.is_some() || part.tool.is_some(),
            Block::Call { .. } => part.tool.is_some(),
            Block::Other => false,
        };
        if is_too_late {
            parts.push(std::mem::take(&mut part));
        }
        match (block, block.call()) {
            (Block::Thinking(thinking), _) => part.thinking = Some(thinking.clone()).filter(|it| !it.is_empty()),
            (Block::Text(text), _) => part.text = Some(text.clone()),
            (_, Some(call)) => (part.tool, part.input) = (Some(call.tool), call.input.as_object().cloned()),
            _ => {}
        }
    }
    let mut parts = parts.into_iter().chain([part]).filter(Reply::is_valid);
    let first = parts.next().unwrap_or(Reply { text: Some(String::new()), ..Reply::default() });
    Reply { also: parts.collect(), usage: Some(usage), ..first }
}
