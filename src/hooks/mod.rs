//! What Claude Code and Codex call while they work: hooks, the formatter and the status line,
//! with the settings that wire them up and their logs.

pub mod call;
pub mod events;
pub mod format;
pub mod handler;
pub mod log;
mod project;
pub mod settings;
pub mod status_line;

use std::io::Read;

use anyhow::{Context, Result, ensure};

use crate::host::files::read_limited;

/// The most that a hook or the status line reads from the agent.
const PAYLOAD_LIMIT: u64 = 128 << 20;

/// `text` as its byte order mark, if it has one, and the rest.
fn split_mark(text: &str) -> (&str, &str) {
    text.split_at(if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 })
}

/// The line ending that `text` starts out with.
fn line_ending(text: &str) -> &'static str {
    if text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r')) { "\r\n" } else { "\n" }
}

/// The JSON object that the agent sends.
fn read_payload<T: serde::de::DeserializeOwned>(stdin: impl Read) -> Result<T> {
    let parse = || {
        let text = String::from_utf8(read_limited(stdin, PAYLOAD_LIMIT)?)?;
        let text = split_mark(&text).1;
        ensure!(text.trim_start().starts_with('{'), "the agent sends one; by hand, try `echo '{{}}' | brig ...`");
        Ok(serde_json::from_str(text)?)
    };
    parse().context("cannot read a JSON object from stdin")
}
