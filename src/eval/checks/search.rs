//! A check that looks for a pattern in the transcript.

use std::path::Path;

use anyhow::Result;
use regex_lite::Regex;
use serde_json::Value;

use super::Finding;
use crate::config::{Search, pattern};
use crate::eval::session::transcript::{UNCUT, entries};
use crate::host::text::{clip, word};
use crate::host::tree::if_present;

/// The prompt often names what it forbids, so the user's side counts only when asked for.
fn is_searched(entry: &Value, search: &Search) -> bool {
    match search.within {
        Some(kind) => entry.get(word(&kind)).is_some(),
        None => entry.get("user").is_none() && entry.get("oracle").is_none(),
    }
}

/// Each value of an entry as it is, and as `key: value`.
fn texts(key: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(map) => map.iter().for_each(|(key, value)| texts(key, value, found)),
        Value::Array(items) => items.iter().for_each(|item| texts(key, item, found)),
        Value::String(text) => found.extend([text.clone(), format!("{key}: {text}")]),
        _ => found.push(format!("{key}: {value}")),
    }
}

/// The line in which the pattern first matches.
fn first_match(pattern: &Regex, entry: &Value) -> Option<String> {
    let mut all = Vec::new();
    texts("", entry, &mut all);
    all.iter().find_map(|text| {
        let start = text[..pattern.find(text)?.start()].rfind('\n').map_or(0, |newline| newline + 1);
        Some(clip(text[start..].lines().next().unwrap_or_default(), 300).into_owned())
    })
}

pub fn run(search: &Search, transcript: &Path) -> Result<Finding> {
    let find = |written: &str| -> Result<Option<String>> {
        let pattern = pattern(written)?;
        Ok(entries(transcript)?
            .chain(if_present(entries(&transcript.with_file_name(UNCUT)))?.into_iter().flatten())
            .filter(|entry| is_searched(entry, search))
            .find_map(|entry| first_match(&pattern, &entry)))
    };
    if let Some(wanted) = &search.has
        && find(wanted)?.is_none()
    {
        return Ok(Finding { holds: false, reason: format!("nothing matches `{wanted}`") });
    }
    Ok(match search.lacks.as_deref().map(find).transpose()?.flatten() {
        Some(line) => Finding { holds: false, reason: format!("the transcript has: {line}") },
        None => Finding { holds: true, reason: String::new() },
    })
}
