//! Text on its way to a person: nothing in it can drive their terminal.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

/// Control characters, and those that reorder the text around them.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_except<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let escapes = |c: char| is_active(c) && !kept.contains(&c);

    if !text.contains(escapes) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if escapes(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// `text` with its control characters spelled out, bar newlines and tabs.
pub fn inert(text: &str) -> Cow<'_, str> {
    escape_except(text, &['\n', '\t'])
}

/// `text` with every control character spelled out, so that it stays on one line.
pub fn inert_line(text: &str) -> Cow<'_, str> {
    escape_except(text, &[])
}

/// JSON with the same meaning, in which the characters that JSON lets stand are escapes too.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    let escapes = |c: char| c >= '\x7f' && is_active(c);
    if !json.contains(escapes) {
        return Cow::Borrowed(json);
    }
    json.chars().map(|c| if escapes(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// At most `limit` characters of `text`, with an ellipsis if it was longer.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// Whether an agent's word is nothing but an id, and so may go into a path or an argument.
pub fn is_id(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (1..=64).contains(&text.len()) && is_plain && !text.starts_with('-')
}

/// `text` as one word of a POSIX shell command.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default()
}

/// The word that a unit variant has in a config file.
pub fn word(variant: &impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

/// A path on one line.
pub fn shown(path: &Path) -> String {
    inert_line(&path.to_string_lossy()).into_owned()
}

/// An indented line for each of the first few paths.
pub fn listed<'a>(paths: impl Iterator<Item = &'a Path>, base: &Path) -> String {
    first_few(paths.map(|path| shown(path.strip_prefix(base).unwrap_or(path))))
}

/// The first few lines, indented, and the number of the others.
pub fn first_few(mut lines: impl Iterator<Item = String>) -> String {
    let first = String::from_iter(lines.by_ref().take(20).map(|line| format!("  {line}\n")));
    match lines.count() {
        0 => first,
        more => format!("{first}  and {}\n", count(more, "other")),
    }
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored =
        candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate));
    scored.filter(|(score, _)| *score > 0.78).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// Prints one of brig's own messages on stderr. A closed stderr is no reason to stop.
pub fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("brig: {}\n", inert(&message.to_string())).as_bytes());
}

/// Prints a command's result. A reader that has seen enough and left, as `head` does, is no error.
pub fn print(output: impl AsRef<[u8]>) -> std::io::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_spelled_out() {
        assert_eq!(inert("a\x1b[2J\u{9b}\u{202e}\r\n\té"), "a\\u{1b}[2J\\u{9b}\\u{202e}\\r\n\té");
        assert_eq!(inert_line("a\nb"), "a\\nb");
    }

    #[test]
    fn a_shell_reads_a_word_back_exactly() {
        for word in ["", "plain", "it's", "$(id) `id` \"x\" \\ \n *", "~"] {
            let script = format!("printf %s {}", shell_word(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, word.as_bytes());
        }
    }
}
