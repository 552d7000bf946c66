//! Stand-ins: a file of variables or settings with a placeholder for each secret, so that it still loads.

use std::collections::{HashMap, VecDeque};

use gix::bstr::ByteSlice;

use super::kinds::Secret;
use super::words::{is_among, names_credential, regex};
use super::{script, settings};

pub const HEADER: &str = "# brig has hidden the secret values in this file.\n";
pub const PLACEHOLDER: &str = "hidden-by-brig";
const HARMLESS_WORDS: &str = "true false yes no on off dev development test testing staging prod production local localhost debug info warn error";

/// One line of a file, or several if a value runs on.
pub struct Record<'a> {
    pub real: &'a [u8],
    /// The line that stands for it, if it is hidden.
    pub shown: Option<String>,
    /// Its name and its value, if it has them.
    pub setting: Option<(String, String)>,
}

/// `text` with the user and password taken out of each URL. Over HTTP, the user alone is often a token.
pub fn without_logins(text: &[u8]) -> Vec<u8> {
    let mut clean = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find("://") {
        let (before, after) = rest.split_at(at + 3);
        let authority = &after[..after.find_byteset(b"/ \t\r\n").unwrap_or(after.len())];
        let is_http = before.ends_with(b"http://") || before.ends_with(b"https://");
        let login = authority.rfind_byte(b'@').filter(|at| is_http || authority[..*at].contains(&b':'));
        clean.extend_from_slice(before);
        rest = &after[login.map_or(0, |at| at + 1)..];
    }
    [&clean, rest].concat()
}

pub fn is_plainly_harmless(name: &str, value: &str) -> bool {
    let local = regex!(r"^([0-9]{1,5}|([a-z]+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0)(:[0-9]+)?/?)$");
    let is_common = is_among(HARMLESS_WORDS, value) || local.is_some_and(|local| local.is_match(value));
    value.is_empty() || is_among("true false", value) || (is_common && !names_credential(name))
}

/// A program that parses a URL would stop at a bare word.
pub fn placeholder_for(value: &str) -> String {
    let scheme = value
        .split_once("://")
        .map(|(scheme, _)| scheme)
        .filter(|it| it.len() < 24 && it.bytes().all(|byte| byte.is_ascii_lowercase() || b"+23".contains(&byte)));
    scheme.map_or(PLACEHOLDER.to_owned(), |scheme| format!("{scheme}://{PLACEHOLDER}.invalid/"))
}

/// The length of the line at the start of `text`, or up to the line on which its value's quote closes.
fn quoted_length(text: &[u8]) -> usize {
    let line_end = |from: usize| text[from..].find_byte(b'\n').map_or(text.len(), |at| from + at + 1);
    let line = &text[..line_end(0)];
    let Some(equals) = line.find_byte(b'=').filter(|_| !line.trim_ascii_start().starts_with(b"#")) else {
        return line.len();
    };
    let start = line.len() - line[equals + 1..].trim_ascii_start().len();
    let quotes = ["\"\"\"", "'''", "\"", "'", "`"].map(str::as_bytes);
    let Some(quote) = quotes.into_iter().find(|quote| line[start..].starts_with(quote)) else { return line.len() };
    let closes = |at: &usize| text[*at..].starts_with(quote) && (quote[0] == b'\'' || text[at - 1] != b'\\');
    (start + quote.len()..text.len()).find(closes).map_or(line.len(), line_end)
}

fn record_length(kind: Secret, text: &[u8]) -> usize {
    let mut length = quoted_length(text);
    let may_continue = kind != Secret::Environment && !text.trim_ascii_start().starts_with(b"#");
    while may_continue
        && (text[..length].ends_with(b"\\\n") || text[..length].ends_with(b"\\\r\n"))
        && length < text.len()
    {
        length += quoted_length(&text[length..]);
    }
    let (first, rest) = text.split_at(length);
    length + if kind == Secret::Settings { settings::continuation(first, rest) } else { 0 }
}

fn variable(kind: Secret, real: &[u8], number: usize) -> Record<'_> {
    let text = real.to_str_lossy();
    let text = text.trim_start_matches('\u{feff}');
    // The last line of a key in base64 looks like a name with no value.
    let is_base64 = |name: &str, value: &str| {
        value.trim().trim_matches('=').is_empty() && !name.contains([' ', '_']) && name.contains(char::is_lowercase)
    };
    let is_setting = |(name, value): &(&str, &str)| {
        regex!(r"^\s*(export\s+)?[A-Za-z_][A-Za-z0-9_.-]{0,62}\s*$").is_some_and(|it| it.is_match(name))
            && !is_base64(name, value)
    };
    let Some((name, value)) = text.split_once('=').filter(is_setting) else {
        // A comment often holds an old value, and a command a password.
        let shown = match kind {
            Secret::Script => script::shown(text, number),
            _ => (!text.trim().is_empty()).then(|| format!("# {PLACEHOLDER} {number}\n")),
        };
        return Record { real, shown, setting: None };
    };
    let value = value.trim().trim_matches(['"', '\'', '`']);
    // With a placeholder for PATH, no program would be found.
    let is_search_path =
        name.ends_with("PATH") && value.contains('$') && !value.contains(' ') && script::has_only_names(value);
    let is_kept = is_plainly_harmless(name, value) || (is_search_path && !names_credential(name));
    let shown = (!is_kept).then(|| format!("{name}={}\n", placeholder_for(value)));
    Record { real, shown, setting: Some((name.trim().to_owned(), value.to_owned())) }
}

fn records(kind: Secret, mut rest: &[u8]) -> Vec<Record<'_>> {
    let mut records = Vec::new();
    while !rest.is_empty() {
        let real;
        (real, rest) = rest.split_at(record_length(kind, rest));
        records.push(match kind {
            Secret::Settings => settings::record(real, records.len()),
            _ => variable(kind, real, records.len()),
        });
    }
    records
}

/// The stand-in for `content`, unless it holds nothing to hide.
pub fn make(kind: Secret, content: &[u8]) -> Option<Vec<u8>> {
    let records = records(kind, content);
    let is_xml = content.trim_ascii_start().starts_with(b"<");
    let mut stand_in = Vec::from(if is_xml { "" } else { HEADER });
    for record in &records {
        stand_in.extend_from_slice(record.shown.as_ref().map_or(record.real, String::as_bytes));
    }
    records.iter().any(|record| record.shown.is_some()).then_some(stand_in)
}

pub fn has_placeholder(content: &[u8]) -> bool {
    content.contains_str(PLACEHOLDER)
}

pub fn is_stand_in(content: &[u8]) -> bool {
    content.starts_with(HEADER.as_bytes())
}

/// The agent's edit of a stand-in, with the lines of the `real` file back in place of those that stood
/// for them. `None` if a placeholder would be left.
pub fn restore(kind: Secret, real: &[u8], edited: &[u8]) -> Option<Vec<u8>> {
    let records = records(kind, real);
    let mut originals: HashMap<&[u8], VecDeque<&[u8]>> = HashMap::new();
    for record in &records {
        if let Some(shown) = &record.shown {
            originals.entry(shown.trim_end().as_bytes()).or_default().push_back(record.real);
        }
    }
    let mut restored = Vec::new();
    for line in edited.lines_with_terminator().filter(|line| *line != HEADER.as_bytes()) {
        if !restored.is_empty() && !restored.ends_with(b"\n") {
            restored.push(b'\n');
        }
        match originals.get_mut(line.trim_ascii_end()).and_then(VecDeque::pop_front) {
            Some(original) => restored.extend_from_slice(original),
            None if line.contains_str(PLACEHOLDER) => return None,
            None => restored.extend_from_slice(line),
        }
    }
    Some(restored)
}

/// The name and the value of each setting that the stand-in hides.
pub fn hidden_settings(kind: Secret, content: &[u8]) -> impl Iterator<Item = (String, String)> {
    records(kind, content).into_iter().filter(|record| record.shown.is_some()).filter_map(|record| record.setting)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VARIABLES: &str = "\u{feff}PORT=3000\r\nexport KEY = 'canary'\n# OLD=canary\nPEM=\"-----BEGIN\ncanary=\n\"\n\
                             PIN=canary # canary\nPASSWORD=1234\ncanary==\nURL=postgres://u:canary@db/x\nMODE=test\nLAST=canary";
    const SETTINGS: &str = "registry=https://example.com/\n//example.com/:_authToken=canary\n//a.test/:_authToken=${T}\n\
                            npmAuthToken: \"canary\"\nindex = https://u:canary@example.com/\n; _auth=canary\n\
                            scope = { url = \"x\", token = \"canary\" }\n\"//a.test/:_authToken\" \"canary\"\n";

    #[test]
    fn a_stand_in_keeps_names_and_harmless_values_and_restores_to_the_original() {
        for (kind, real, kept) in [
            (Secret::Environment, VARIABLES, ["PORT=3000", "export KEY =", "MODE=test", "URL=postgres://"]),
            (
                Secret::Settings,
                SETTINGS,
                ["registry=https://example.com/", "${T}", "npmAuthToken: ", "= https://example.com/"],
            ),
        ] {
            let stand_in = make(kind, real.as_bytes()).unwrap();
            let text = stand_in.to_str().unwrap();
            assert!(!text.contains("canary") && !text.contains("1234") && is_stand_in(&stand_in), "{text}");
            assert!(kept.iter().all(|part| text.contains(part)), "{text}");
            assert_eq!(restore(kind, real.as_bytes(), &stand_in).unwrap(), real.as_bytes());
        }
    }

    #[test]
    fn an_edit_is_restored_unless_it_would_leave_a_placeholder() {
        let real = b"KEY=canary";
        let edited = |more: &str| [make(Secret::Environment, real).unwrap(), more.into()].concat();
        assert_eq!(restore(Secret::Environment, real, &edited("NEW=1\n")).unwrap(), b"KEY=canary\nNEW=1\n");
        assert_eq!(restore(Secret::Environment, real, &edited("COPY=hidden-by-brig\n")), None);
    }
}
