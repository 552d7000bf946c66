//! Taking the secrets out of one value or command line, and leaving the rest as it is.

use regex_lite::Captures;

use super::stand_in::PLACEHOLDER;
use super::words::{has_unreadable_run, has_word, is_among, is_random, names_credential, names_description, regex};

/// The password of every JDK's own trust store.
const NO_SECRET: &str = "true false changeit \"changeit\"";
/// Their values look random, and name a version.
const VERSIONS: &str = "rev ref tag branch commit sha256 sumdb gosumdb";

#[derive(Debug, Default)]
pub struct Cleaned {
    pub text: String,
    /// A placeholder stands for something that is lost.
    pub has_hidden: bool,
    /// That was in the path or the query of an address.
    pub was_in_address: bool,
}

/// Given an address and the login in it, says what is to stand for that login, if anything.
pub type Swap<'a> = &'a mut dyn FnMut(&str, String) -> Option<String>;

/// `name` is that of the setting which has this value.
pub fn without_secrets(name: &str, value: &str, swap: Swap<'_>) -> Cleaned {
    let mut cleaned = Cleaned::default();
    // As in `-Dpassword=x`, `--token x`, `TOKEN=x` `"apiKey": "x"` and `Authorization: Bearer x`.
    let named = regex!(
        r#"(^|[\s"'(])(--[\w-]+\s+|[\w.\\-]+=|[\w-]+"\s*:\s*|[\w-]+:\s*(?:(?i:bearer|basic|token)\s+)?)("[^"]*"|'[^']*'|[^\s"'-][^\s"']*)"#
    );
    let (Some(named), Some(word)) = (named, regex!(r#"[^\s,|"']+"#)) else {
        return Cleaned { text: cleaned.hide(), ..cleaned };
    };
    let value = named.replace_all(value, |found: &Captures<'_>| {
        let given = &found[3];
        let is_harmless = is_among(NO_SECRET, given) || given.trim_start_matches('"').starts_with(['/', '$']);
        match names_credential(&found[2]) && !is_harmless {
            true => format!("{}{}{}", &found[1], &found[2], cleaned.hide()),
            false => found[0].to_owned(),
        }
    });
    let is_described = names_description(name) && !has_word(name, "user username") || has_word(name, VERSIONS);
    let text = word.replace_all(&value, |found: &Captures<'_>| match found[0].split_once("://") {
        Some((scheme, rest)) if !scheme.ends_with("file") => {
            format!("{scheme}://{}", cleaned.address(scheme, rest, swap))
        }
        _ if is_random(&found[0]) && !found[0].contains('/') && !is_described => cleaned.hide(),
        _ => found[0].to_owned(),
    });
    Cleaned { text: text.into_owned(), ..cleaned }
}

impl Cleaned {
    fn hide(&mut self) -> String {
        self.has_hidden = true;
        PLACEHOLDER.into()
    }

    fn hide_in_address(&mut self) -> String {
        self.was_in_address = true;
        self.hide()
    }

    /// All of an address after its scheme.
    fn address(&mut self, scheme: &str, address: &str, swap: Swap<'_>) -> String {
        let (authority, rest) = address.split_at(address.find(['/', '?']).unwrap_or(address.len()));
        let (path, query) = rest.split_once('?').map_or((rest, None), |(path, query)| (path, Some(query)));
        let authority = match authority.rsplit_once('@') {
            // Over SSH, a user's name alone is no secret.
            Some((login, host)) if login.contains(':') || scheme.contains("http") => {
                let login = percent_encoding::percent_decode_str(login).decode_utf8_lossy();
                let swapped = swap(&format!("{scheme}://{host}{path}"), login.into_owned());
                format!("{}@{host}", swapped.unwrap_or_else(|| self.hide()))
            }
            // A password with a slash in it, which should have been percent-encoded.
            None if authority.contains(':') && rest.contains('@') && !rest.contains("/@") => {
                return format!("{}.invalid/", self.hide_in_address());
            }
            _ => authority.into(),
        };
        let path = self.path(path);
        let query =
            query.map(|query| format!("?{}", Vec::from_iter(query.split('&').map(|pair| self.pair(pair))).join("&")));
        format!("{authority}{path}{}", query.unwrap_or_default())
    }

    fn path(&mut self, path: &str) -> String {
        let segments = Vec::from_iter(path.split('/'));
        // Azure's feeds and projects go by random ids.
        let has_ids = segments.contains(&"_packaging");
        let clean = |(index, segment): (usize, &&str)| {
            // conda's tokens follow `/t/`.
            let is_token = index > 0 && segments[index - 1] == "t"
                || has_unreadable_run(segment) && !has_ids
                || segment.len() > 12 && has_word(segment, "token secret key");
            self.was_in_address |= segment.starts_with('$');
            if is_token && !segment.starts_with('$') { self.hide_in_address() } else { segment.to_string() }
        };
        Vec::from_iter(segments.iter().enumerate().map(clean)).join("/")
    }

    fn pair(&mut self, pair: &str) -> String {
        match pair.split_once('=') {
            Some((name, _)) if is_among(VERSIONS, name) || name == "subdirectory" => pair.into(),
            _ => self.hide_in_address(),
        }
    }
}
