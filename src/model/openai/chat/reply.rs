//! The usage and content in a reply of the Chat Completions API.

use serde_json::Value;

use super::USAGE;
use crate::host::json::{items, text};
use crate::model::content::Block;
use crate::model::reply::Reading;

/// Takes a whole reply, whose choices each have a `message`, or a piece of one, whose choices have a `delta`.
pub fn read(reply: &Value, key: &str, reading: &mut Reading) {
    for choice in items(&reply["choices"]) {
        let said = &choice[key];
        let calls = items(&said["tool_calls"]);
        let thought = said["reasoning_content"].as_str().unwrap_or(text(&said["reasoning"]));
        let arguments = calls.iter().map(|call| text(&call["function"]["arguments"]).len()).sum::<usize>();
        reading.content_bytes += thought.len() + text(&said["content"]).len() + arguments;
        // Further choices are paid for, and not kept.
        if choice["index"].as_u64().unwrap_or(0) > 0 {
            continue;
        }
        add_words(&mut reading.content, Block::Thinking(thought.into()));
        add_words(&mut reading.content, Block::Text(text(&said["content"]).into()));
        calls.iter().for_each(|call| add_call(&mut reading.content, call));
        if !text(&said["refusal"]).is_empty() {
            reading.stopped_early = Some("refusal".into());
        }
        if let Some(reason) = choice["finish_reason"].as_str() {
            reading.has_stopped = true;
            if !matches!(reason, "stop" | "tool_calls") {
                reading.stopped_early = Some(reason.into());
            }
        }
    }
    // Some servers tell the usage so far with every piece.
    reading.is_whole |= USAGE.read(reply, reading) && reading.has_stopped;
}

fn add_words(content: &mut Vec<Block>, words: Block) {
    match content.last_mut() {
        _ if words.text().is_empty() => {}
        Some(last) if std::mem::discriminant(last) == std::mem::discriminant(&words) => last.extend(words.text()),
        _ => content.push(words),
    }
}

/// A call's first piece has its name, and the rest only its `index`.
fn add_call(content: &mut Vec<Block>, call: &Value) {
    let (tool, input) = (text(&call["function"]["name"]), text(&call["function"]["arguments"]));
    let mut calls = content.iter_mut().filter(|block| matches!(block, Block::Call { .. }));
    match call["index"].as_u64().and_then(|index| calls.nth(index as usize)) {
        Some(begun) if tool.is_empty() => begun.extend(input),
        _ => content.push(Block::Call { id: text(&call["id"]).into(), tool: tool.into(), input: input.into() }),
    }
}
