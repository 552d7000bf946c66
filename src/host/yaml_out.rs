//! Writing YAML in pieces. Every string reads back exactly, in YAML 1.1 and 1.2 alike, and holds
//! nothing that could drive a terminal. A library's emitter gives neither promise for a fragment.

use std::fmt::Write;

use serde_json::Value;

use crate::host::text::is_active;

/// Longer keys must be written in another way.
const SIMPLE_KEY_LIMIT: usize = 900;

/// A whole mapping.
pub fn document(value: &Value) -> String {
    let mut out = String::new();
    write_entries(&mut out, value, 0, false);
    out
}

/// One item of a list whose dashes stand at column `indent`.
pub fn item(value: &Value, indent: usize) -> String {
    let mut out = String::new();
    write_item(&mut out, value, indent);
    out
}

fn write_item(out: &mut String, value: &Value, indent: usize) {
    let _ = write!(out, "{:indent$}-", "");
    if value.as_object().is_some_and(|map| !map.is_empty()) {
        out.push(' ');
        write_entries(out, value, indent + 2, true);
    } else {
        write_value(out, value, indent);
    }
}

fn write_entries(out: &mut String, value: &Value, indent: usize, mut is_placed: bool) {
    for (key, value) in value.as_object().into_iter().flatten() {
        if !std::mem::take(&mut is_placed) {
            let _ = write!(out, "{:indent$}", "");
        }
        let key = inline(key);
        let _ =
            if key.len() > SIMPLE_KEY_LIMIT { write!(out, "? {key}\n{:indent$}:", "") } else { write!(out, "{key}:") };
        write_value(out, value, indent);
    }
}

/// Writes what follows a `key:` or a dash at column `indent`, to the end of its last line.
fn write_value(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(map) if !map.is_empty() => {
            out.push('\n');
            write_entries(out, value, indent + 2, false);
        }
        Value::Array(items) if !items.is_empty() => {
            out.push('\n');
            items.iter().for_each(|item| write_item(out, item, indent + 2));
        }
        Value::String(text) if fits_block(text) => {
            out.push_str(if text.ends_with('\n') { " |\n" } else { " |-\n" });
            for line in text.lines() {
                let _ = writeln!(out, "{:width$}{line}", "", width = if line.is_empty() { 0 } else { indent + 2 });
            }
        }
        Value::String(text) => drop(writeln!(out, " {}", inline(text))),
        // YAML 1.1 reads `1e-6` as text, and Rust never writes an exponent.
        Value::Number(number) if number.is_f64() => drop(writeln!(out, " {}", number.as_f64().unwrap_or_default())),
        other => drop(writeln!(out, " {other}")),
    }
}

/// Also what YAML forbids, or takes for a line break or a byte order mark.
fn needs_escape(c: char) -> bool {
    is_active(c) || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// A block's first line sets its indentation, and blank lines at its end would merge with those after it.
fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\t', '\n'])
        && text.lines().last().is_some_and(|last| !last.trim_matches([' ', '\t']).is_empty())
        && !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
}

fn inline(text: &str) -> String {
    let is_word = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word));
    let is_plain = text.starts_with(|c: char| c.is_alphabetic() || c == '/')
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(needs_escape);
    if is_plain && !is_word {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            '\t' => quoted.push_str("\\t"),
            c if needs_escape(c) => drop(write!(quoted, "\\u{:04x}", u32::from(c))),
            c => quoted.push(c),
        }
    }
    quoted + "\""
}
