//! Stand-ins: a file of variables or settings with a placeholder for each secret, so that it still loads.

use std::collections::{HashMap, VecDeque};
use std::sync::LazyLock;

use gix::bstr::ByteSlice;
use regex_lite::Regex;

use super::kinds::Secret;
use crate::config::looks_secret;

const HEADER: &str = "# brig has hidden the secret values in this file.\n";
const PLACEHOLDER: &str = "hidden-by-brig";
const HARMLESS_WORDS: &str = "true false yes no on off dev development test testing staging prod production local localhost debug info warn error";

/// One line of a file, or several if a quoted value runs on.
struct Record<'a> {
    real: &'a [u8],
    /// The line that stands for it, if it is hidden.
    shown: Option<String>,
    /// Its name and its value, if it has them.
    setting: Option<(String, String)>,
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

fn is_plainly_harmless(name: &str, value: &str) -> bool {
    static LOCAL: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^([0-9]{1,5}|([a-z]+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0)(:[0-9]+)?/?)$").ok()
    });
    let is_word = HARMLESS_WORDS.split(' ').any(|word| value.eq_ignore_ascii_case(word));
    let is_switch = value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
    value.is_empty()
        || is_switch
        || (!looks_secret(name, "") && (is_word || LOCAL.as_ref().is_some_and(|local| local.is_match(value))))
}

/// As in `${NPM_TOKEN}`.
fn is_reference(value: &str) -> bool {
    let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}

/// The length of the record at the start of `text`: a line, or up to the line on which its value's quote closes.
fn record_length(text: &[u8]) -> usize {
    let line_end = |from: usize| text[from..].find_byte(b'\n').map_or(text.len(), |at| from + at + 1);
    let line = &text[..line_end(0)];
    let Some(equals) = line.find_byte(b'=').filter(|_| !line.trim_ascii_start().starts_with(b"#")) else {
        return line.len();
    };
    let start = line.len() - line[equals + 1..].trim_ascii_start().len();
    let Some(&quote @ (b'"' | b'\'' | b'`')) = line.get(start) else { return line.len() };
    let closes = |at: &usize| text[*at] == quote && (quote == b'\'' || text[at - 1] != b'\\');
    (start + 1..text.len()).find(closes).map_or(line.len(), line_end)
}

fn variable(real: &[u8], number: usize) -> Record<'_> {
    static NAME: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^\s*(export\s+)?[A-Za-z_][A-Za-z0-9_.-]{0,62}\s*$").ok());
    let text = real.to_str_lossy();
    let text = text.trim_start_matches('\u{feff}');
    // The last line of a key in base64 looks like a name with no value.
    let is_base64 = |name: &str, value: &str| {
        value.trim().trim_matches('=').is_empty() && !name.contains([' ', '_']) && name.contains(char::is_lowercase)
    };
    let is_setting =
        |(name, value): &(&str, &str)| NAME.as_ref().is_some_and(|it| it.is_match(name)) && !is_base64(name, value);
    let Some((name, value)) = text.split_once('=').filter(is_setting) else {
        // A comment often holds an old value, and a command a password.
        let shown = (!text.trim().is_empty()).then(|| format!("# {PLACEHOLDER} {number}\n"));
        return Record { real, shown, setting: None };
    };
    let value = value.trim().trim_matches(['"', '\'', '`']);
    // A program that parses a URL would stop at a bare word.
    let scheme = value
        .split_once("://")
        .map(|(scheme, _)| scheme)
        .filter(|it| it.len() < 24 && it.bytes().all(|byte| byte.is_ascii_lowercase() || b"+23".contains(&byte)));
    let placeholder = scheme.map_or(PLACEHOLDER.to_owned(), |scheme| format!("{scheme}://{PLACEHOLDER}.invalid/"));
    let shown = (!is_plainly_harmless(name, value)).then(|| format!("{name}={placeholder}\n"));
    Record { real, shown, setting: Some((name.trim().to_owned(), value.to_owned())) }
}

fn setting(real: &[u8], number: usize) -> Record<'_> {
    let text = real.to_str_lossy();
    let line = text.trim_end();
    let separator = line
        .find(": ")
        .into_iter()
        .chain(line.find('='))
        .min()
        .or_else(|| line.trim_start().find(' ').map(|at| at + line.len() - line.trim_start().len()));
    let (name, rest) = line.split_at(separator.map_or(line.len(), |at| at + 1));
    let value = rest.trim().trim_matches(['"', '\'']);
    let is_credential =
        looks_secret(name, "") || name.contains("BUNDLE_") && value.contains(':') && !value.contains("://");
    // As in `scope = { token = "..." }` and `<password>...</password>`.
    let is_nested = line.contains(['{', '<']) && !is_reference(value) && looks_secret(line, "");
    let cleaned = without_logins(real);
    let shown = if is_nested || (is_credential && line.trim_start().starts_with(['#', ';'])) {
        Some(if line.contains('<') {
            format!("<!-- {PLACEHOLDER} {number} -->\n")
        } else {
            format!("# {PLACEHOLDER} {number}\n")
        })
    } else if is_credential && !is_reference(value) && !is_plainly_harmless(name, value) {
        let space = if rest.starts_with(' ') { " " } else { "" };
        let quote = if rest.trim_start().starts_with(['"', '\'']) { "\"" } else { "" };
        Some(format!("{}{space}{quote}{PLACEHOLDER}{quote}\n", without_logins(name.as_bytes()).to_str_lossy()))
    } else {
        (cleaned != real).then(|| format!("{}\n", cleaned.to_str_lossy().trim_end()))
    };
    Record { real, shown, setting: Some((name.trim().to_owned(), value.to_owned())) }
}

fn records(kind: Secret, mut rest: &[u8]) -> Vec<Record<'_>> {
    let mut records = Vec::new();
    while !rest.is_empty() {
        let real;
        (real, rest) = rest.split_at(record_length(rest));
        records.push(if kind == Secret::Environment {
            variable(real, records.len())
        } else {
            setting(real, records.len())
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

/// The hidden values by which a copy of this file gives itself away. A short or plain one, such as the
/// password `postgres`, is in too many other files to tell anything.
pub fn telling_values(kind: Secret, content: &[u8]) -> Vec<String> {
    let is_telling = |(name, value): &(String, String)| {
        let is_mixed = value.contains(|c: char| c.is_ascii_digit() || c == '-');
        let is_random =
            value.len() >= 20 && is_mixed && value.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=".contains(c));
        let is_local = ["localhost", "127.0.0.1"].iter().any(|host| value.contains(host));
        is_random || (value.len() >= 8 && is_mixed && !is_local && looks_secret(name, value))
    };
    let hidden = records(kind, content).into_iter().filter(|record| record.shown.is_some());
    hidden.filter_map(|record| record.setting).filter(is_telling).map(|(_, value)| value).collect()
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

    #[test]
    fn only_unusual_values_tell() {
        let file = b"DB_PASSWORD=postgres\nNAME=my-project-1\nAPI_KEY=made-up-key\nX=0123456789abcdef0123456789\n";
        assert_eq!(telling_values(Secret::Environment, file), ["made-up-key", "0123456789abcdef0123456789"]);
    }
}
