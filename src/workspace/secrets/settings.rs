//! The lines of a settings file in INI, YAML, TOML, XML or Java's properties. One that is in doubt is hidden.

use gix::bstr::ByteSlice;

use super::stand_in::{PLACEHOLDER, Record, is_plainly_harmless, placeholder_for, without_logins};
use super::words::{is_plain, is_random, names_credential, names_description, regex};

const QUOTES: [char; 2] = ['"', '\''];

/// As in `${NPM_TOKEN}`.
fn is_reference(value: &str) -> bool {
    let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}

/// The first name of a credential anywhere in `text`, and where its value starts. A part of a URL is no name.
fn credential(text: &str) -> Option<(&str, usize)> {
    regex!(r#"([/@]?[\w.-]+)["']?([ \t]*[=:>][ \t]*|[ \t]+|$)"#)?.captures_iter(text).find_map(|found| {
        let name = found.get(1)?.as_str();
        (!name.starts_with(['/', '@']) && names_credential(name)).then_some((name, found.get(0)?.end()))
    })
}

/// Where the value of a line's own setting starts. A line with no name is all value.
fn value_start(line: &str) -> usize {
    let name = regex!(r#"^(.*?(=|:\s|:$)|\s*[\w.-]+:\b|\s*[\w."@:/-]+\s)\s*"#).and_then(|name| name.find(line));
    name.map_or(0, |name| name.end())
}

/// How much of `rest` still belongs to the credential in `first`: deeper lines, and lines that start nothing new.
pub fn continuation(first: &[u8], rest: &[u8]) -> usize {
    let indent = |line: &[u8]| line.len() - line.trim_ascii_start().len();
    let is_structure = |line: &[u8]| line.trim_ascii_start().first().is_some_and(|start| b"#;[".contains(start));
    if is_structure(first) || credential(first.to_str_lossy().trim_end()).is_none() {
        return 0;
    }
    let starts_anew = |line: &[u8]| {
        let name = regex!(r#"^\s*(<|[^\s=]+\s*=\s*[^\s=]|[^\s=]+:|[\w.-]+\s*=\s*$|"?[\w@/][^\s]*\s+[^\s])"#);
        let text = line.to_str_lossy();
        let is_closing_tag = text.trim_start().starts_with("</") && names_credential(&text);
        is_structure(line) || (!is_closing_tag && name.is_some_and(|name| name.is_match(&text)))
    };
    let (mut length, mut seen) = (0, 0);
    for line in rest.lines_with_terminator() {
        seen += line.len();
        if line.trim_ascii().is_empty() {
            continue;
        }
        if indent(line) <= indent(first) && starts_anew(line) {
            break;
        }
        length = seen;
    }
    length
}

/// Whether `text` has a random word, or a URL with more than plain words after its host.
pub fn has_token(text: &str) -> bool {
    text.split(|letter: char| letter.is_whitespace() || "\"'<>".contains(letter)).any(|word| {
        let url = word.split_once("//").and_then(|(before, url)| Some((before, url.split_once(['/', '?'])?.1)));
        url.map_or_else(|| is_random(word), |(before, path)| is_random(before) || !is_plain(path))
    })
}

/// Whether a value could be a password, though its name is not known for a credential's.
fn may_be_password(name: &str, value: &str) -> bool {
    let value = value.split(" #").next().unwrap_or_default().trim().trim_matches(QUOTES);
    let is_one_word = !value.contains(char::is_whitespace) && !value.contains("://") && !is_reference(value);
    let is_path_or_syntax = value.starts_with(['/', '.', '~', '-', '[', '<', '#']) || value.contains(":\\");
    let is_login = value.contains(':') && (value.contains('@') || name.contains("BUNDLE_"));
    is_one_word && !is_path_or_syntax && (is_login || (!is_plain(value) && !names_description(name)))
}

pub fn record(real: &[u8], number: usize) -> Record<'_> {
    let cleaned = without_logins(real);
    let text = cleaned.to_str_lossy().replace("\\\r\n", "").replace("\\\n", "");
    let mut lines = text.trim_start_matches('\u{feff}').trim_end().lines();
    let line = Vec::from_iter(lines.next().into_iter().chain(lines.map(str::trim))).join(" ");
    let value_from = |start: usize| line[start..].trim().trim_matches(QUOTES);
    let own = value_start(&line);
    let is_own_credential = names_credential(&line[..own]) && !line[..own].contains(":registry");
    let named = (credential(&line).or(is_own_credential.then_some((&line[..own], own))))
        .filter(|(name, start)| !is_reference(value_from(*start)) && !is_plainly_harmless(name, value_from(*start)));
    let (name, start) = named.unwrap_or((&line[..own], own));
    let (before, value) = (&line[..start], value_from(start));
    let is_comment = line.trim_start().starts_with(['#', ';']);

    let shown = if named.is_none() && !has_token(&line) && !may_be_password(name, value) {
        (cleaned != real).then(|| format!("{line}\n"))
    } else if line.trim_start().starts_with('<') {
        Some(format!("<!-- {PLACEHOLDER} {number} -->\n"))
    } else if is_comment || start == 0 || has_token(before) || is_nested(before) || value.starts_with(['[', '{']) {
        Some(format!("# {PLACEHOLDER} {number}\n"))
    } else {
        let quote = if line[start..].starts_with(QUOTES) { "\"" } else { "" };
        Some(format!("{before}{quote}{}{quote}\n", placeholder_for(value)))
    };
    // The logins that were taken out above are secrets too.
    let value = if cleaned == real { value.to_owned() } else { real.to_str_lossy().into_owned() };
    Record { real, shown, setting: Some((name.to_owned(), value)) }
}

/// Whether a line that is cut after `start` would leave a bracket or a quote open, as in `scope = { token = `.
fn is_nested(start: &str) -> bool {
    start.contains(['{', '[', '<']) || start.matches(QUOTES).count() % 2 == 1
}

#[cfg(test)]
mod tests {
    use super::super::Secret::Settings;
    use super::super::stand_in::{make, restore};

    #[test]
    fn a_token_is_hidden_in_any_spelling() {
        for (real, kept) in [
            ("[pypi]\npassword:pypi-canary\nusername:me\n", "password:hidden-by-brig\nusername:me\n"),
            ("password =\n  pypi-canary\n\n[other]\n", "hidden-by-brig\n\n[other]\n"),
            ("npmAuthToken: >-\n  canary\n\n  canary\nnodeLinker: pnp\n", ": hidden-by-brig\nnodeLinker: pnp\n"),
            ("a:\r\n  npmAuthToken:\r\n    canary\r\n  b: c\r\n", "  npmAuthToken: hidden-by-brig\n  b: c"),
            ("spring.password=\\\ncanary=canary\na=b\n", "spring.password=hidden-by-brig\na=b\n"),
            ("nexusPwd=canary\ngithubPAT=canary\ndb.pw canary\n", "githubPAT=hidden-by-brig\n"),
            ("jvmargs=-Xmx2g -Dhttp.proxyPassword=canary\n", "=-Xmx2g -Dhttp.proxyPassword=hidden-by-brig\n"),
            ("jvmargs=-Xmx2g \\\n  -Dpassword=canary\n", "-Xmx2g"),
            ("@a:registry=https://example.com/canary1X/me/\n", "@a:registry=https://hidden-by-brig.invalid/"),
            ("//example.com/canary1X/:_authToken=x\nurl=https://example.com/?token=canary\n", "url="),
            ("unheardOf=canary42\nproxy = me:canary@proxy:80\n# canaryA1b2C3d4E5f6\n", "unheardOf="),
            ("token = \"\"\"\ncanary=canary\n\"\"\"\njobs = 2\n", "\"hidden-by-brig\"\njobs = 2\n"),
            ("tokens = [\n\"canary\",\n]\njobs = 2\n", "\njobs = 2\n"),
            ("<a>\n<password>\ncanary\n</password>\n</a>\n", "<a>\n<!-- hidden-by-brig 1 -->\n</a>"),
            ("passwords[0]=canary\nrepo/token=canary\n", "repo/token=hidden-by-brig"),
            ("BUNDLE_GEMS__EXAMPLE__COM: \"me:canary\"\n", "COM: \"hidden-by-brig\""),
        ] {
            let stand_in = String::from_utf8(make(Settings, real.as_bytes()).expect(real)).unwrap();
            assert!(!stand_in.contains("canary") && stand_in.contains(kept), "{stand_in}");
            assert_eq!(restore(Settings, real.as_bytes(), stand_in.as_bytes()).unwrap(), real.as_bytes());
        }
    }

    #[test]
    fn ordinary_settings_need_no_stand_in() {
        for real in [
            "org.gradle.jvmargs=-Xmx2048m -XX:+HeapDumpOnOutOfMemoryError -Dfile.encoding=UTF-8\n",
            "# Project-wide settings.\nversion=1.0.0-SNAPSHOT\nkotlin.code.style=official\nsdk.dir=/home/me2024/Sdk\n",
            "nodeLinker: node-modules\nyarnPath: .yarn/releases/yarn-4.1.0.cjs\n",
            "@auth0:registry=https://auth.example.com:8443/api/v4/npm/\nalways-auth=true\nsave-prefix=~\n",
            "[global]\nindex-url = https://download.pytorch.org/whl/cu118\n",
            "[target.aarch64-apple-darwin]\nrustflags = [\n  \"-C\",\n  \"target-cpu=native\",\n]\n",
        ] {
            assert_eq!(make(Settings, real.as_bytes()).map(String::from_utf8), None);
        }
    }
}
