//! What gives away a file that was made from a hidden one: its unusual values, or all its bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use aho_corasick::AhoCorasick;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::kinds::Secret;
use super::stand_in::hidden_settings;
use super::words::{is_abbreviation, is_random, names_description, regex, words};
use crate::workspace::hash;

/// Anything shorter is in too many other files to tell anything.
const MIN_LENGTH: usize = 8;

#[derive(Default)]
pub struct Telling {
    values: BTreeSet<String>,
    searcher: Option<AhoCorasick>,
    /// The hashes of hidden files, by their size.
    files: BTreeMap<u64, BTreeSet<u64>>,
}

/// What has been learnt that an earlier search did not look for.
pub struct News {
    has_values: bool,
    sizes: BTreeSet<u64>,
}

impl News {
    pub fn is_empty(&self) -> bool {
        !self.has_values && self.sizes.is_empty()
    }

    pub fn bears_on(&self, size: u64) -> bool {
        self.has_values || self.sizes.contains(&size)
    }
}

impl Telling {
    /// Takes note of a hidden file. It counts once [`Telling::prepare`] has been called.
    pub fn learn(&mut self, kind: Secret, content: &[u8]) {
        if content.trim_ascii().len() >= MIN_LENGTH {
            self.files.entry(content.len() as u64).or_default().insert(hash(content));
        }
        if kind.has_stand_in() {
            self.values.extend(telling_values(kind, content));
        }
    }

    /// Takes note of a login, unless it is a word such as local servers take for a key.
    pub fn learn_login(&mut self, value: &str) {
        if value.len() >= 2 * MIN_LENGTH && value.contains(|letter: char| letter.is_ascii_digit()) {
            self.values.insert(value.to_owned());
        }
    }

    /// Whether it has a value that is not among the hashes in `searched`.
    pub fn has_unsearched(&self, searched: &BTreeSet<u64>) -> bool {
        self.values.iter().any(|value| !searched.contains(&hash(value)))
    }

    /// Readies the search, and replaces `searched`, the hashes of what the last one looked for.
    pub fn prepare(&mut self, searched: &mut BTreeSet<u64>) -> News {
        if self.searcher.as_ref().map_or(0, AhoCorasick::patterns_len) < self.values.len() {
            self.searcher = AhoCorasick::new(&self.values).ok();
        }
        let values = BTreeSet::from_iter(self.values.iter().map(hash));
        let sizes = self.files.iter().filter(|(_, hashes)| !hashes.is_subset(searched)).map(|(size, _)| *size);
        let news = News { has_values: !values.is_subset(searched), sizes: sizes.collect() };
        *searched = self.files.values().flatten().copied().chain(values).collect();
        news
    }

    pub fn finds_value(&self, content: &[u8]) -> bool {
        self.searcher.as_ref().is_some_and(|searcher| searcher.is_match(content))
    }

    /// Whether `content` has a value that `other` lacks.
    pub fn finds_value_beyond(&self, content: &[u8], other: &[u8]) -> bool {
        let Some(searcher) = &self.searcher else { return false };
        let found = |text: &[u8]| BTreeSet::from_iter(searcher.find_overlapping_iter(text).map(|it| it.pattern()));
        !found(content).is_subset(&found(other))
    }

    pub fn has_values(&self) -> bool {
        self.searcher.is_some()
    }

    /// As [`Telling::finds_value`], for a file that is too large to hold in memory.
    pub fn finds_value_in(&self, mut source: impl Read) -> std::io::Result<bool> {
        let (overlap, mut window) = (self.searcher.as_ref().map_or(0, AhoCorasick::max_pattern_len), Vec::new());
        while source.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            if self.finds_value(&window) {
                return Ok(true);
            }
            window.drain(..window.len().saturating_sub(overlap));
        }
        Ok(false)
    }

    pub fn is_copy(&self, content: &[u8]) -> bool {
        self.files.get(&(content.len() as u64)).is_some_and(|hashes| hashes.contains(&hash(content)))
    }
}

/// Whether this is surely a credential, as `API_KEY` is and `TOKENIZER` and `KEY_FILE` are not.
fn is_credential(name: &str) -> bool {
    const ENDS: [&str; 9] = ["key", "token", "secret", "pass", "password", "passwd", "passphrase", "auth", "cookie"];
    let is_credential = |word: &str| is_abbreviation(word) || ENDS.iter().any(|end| word.to_lowercase().ends_with(end));
    words(name).any(is_credential) && !names_description(name)
}

/// A plain one, such as `postgres`, is in too many other files to tell anything.
fn is_unusual_password(value: &str) -> bool {
    value.len() >= MIN_LENGTH
        && value.contains(|letter: char| letter.is_ascii_digit() || letter == '-')
        && !value.starts_with(['/', '.', '~', '$'])
        && !["://", "localhost", "127.0.0.1"].iter().any(|mark| value.contains(mark))
}

/// A password as it is written here, and as it would be in a URL and outside one.
fn spellings(password: &str) -> [String; 3] {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let plain = percent_decode_str(password).decode_utf8().ok().filter(|plain| is_unusual_password(plain));
    let plain = plain.as_deref().unwrap_or(password);
    [password.to_owned(), plain.to_owned(), utf8_percent_encode(plain, RESERVED).to_string()]
}

/// The hidden passwords and tokens of a file, also where they are only a part of a value.
fn telling_values(kind: Secret, content: &[u8]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (name, value) in hidden_settings(kind, content) {
        let value = value.split(" #").next().unwrap_or_default();
        let value = value.trim_start_matches(">-").trim_start_matches("|-").trim_matches([' ', '"', '\'', '>', '|']);
        let logins = regex!(r"://[^\s/:@]*:([^\s/]+)@").into_iter().flat_map(|login| login.captures_iter(value));
        let pairs = regex!(r#"([\w.-]+)=([^\s&;"']+)"#).into_iter().flat_map(|pair| pair.captures_iter(value));
        let passwords = (logins.filter_map(|login| login.get(1)))
            .chain(pairs.filter(|pair| is_credential(&pair[1])).filter_map(|pair| pair.get(2)))
            .map(|password| password.as_str())
            .chain(is_credential(&name).then_some(value));
        found.extend(passwords.filter(|password| is_unusual_password(password)).flat_map(spellings));

        // A host's name is no secret, however random.
        let host = regex!(r"(://|@)[\w.-]+(:[0-9]+)?(/|\s|$)").filter(|_| !names_description(&name));
        let rest = host.map(|host| host.replace_all(value, " ")).unwrap_or_default();
        let parts = rest.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-+".contains(letter));
        found.extend(parts.filter(|part| is_random(part)).map(str::to_owned));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_and_tokens_tell() {
        let token = "Zk3vQ9xLm2Rt7bWc5NpY8dHs4JfA";
        for (kind, line, value) in [
            (Secret::Environment, "API_KEY=% # mine", "made-up-key"),
            (Secret::Environment, "X=%", "0123456789abcdef0123456789"),
            (Secret::Environment, "DATABASE_URL=postgres://u:%@db.example/x", token),
            (Secret::Environment, "CACHE=redis://:%@localhost", "hunter2024"),
            (Secret::Environment, "HOOK=https://example.com/services/%", token),
            (Secret::Environment, "DB=\"Server=db;Password=%;\"", "hunter2024"),
            (Secret::Settings, "npmAuthToken: >-\n  %", "made-up-key"),
            (Secret::Settings, "index = https://%@example.com/", token),
        ] {
            assert_eq!(Vec::from_iter(telling_values(kind, line.replace('%', value).as_bytes())), [value], "{line}");
        }
    }

    #[test]
    fn a_password_tells_in_a_url_and_outside_one() {
        for line in ["DB_PASSWORD=p@ss/w0rd9", "DB=postgres://u:p%40ss%2Fw0rd9@db/x"] {
            let found = telling_values(Secret::Environment, line.as_bytes());
            assert_eq!(Vec::from_iter(found), ["p%40ss%2Fw0rd9", "p@ss/w0rd9"], "{line}");
        }
    }

    #[test]
    fn other_values_do_not() {
        let file = "DB_PASSWORD=postgres\nNAME=my-project-1\nLLM=claude-sonnet-4-5-20250929\nS3=my-company-assets-2024\n\
                    TOKENIZER=bert-base-uncased\nAUTH0_DOMAIN=my-app.example.com\nKEY_FILE=keys/dev-1.pem\n\
                    URL=postgres://postgres:postgres@db:5432/app\nAPI=https://qzjvkxwpmtrhgfdlqzjv.example.com\n\
                    SHEET_ID=Zk3vQ9xLm2Rt7bWc5NpY8dHs4JfA\n";
        assert_eq!(telling_values(Secret::Environment, file.as_bytes()), BTreeSet::new());
    }

    #[test]
    fn only_what_was_not_searched_for_is_news() {
        let mut searched = BTreeSet::new();
        let mut start = |content: &str| {
            let mut telling = Telling::default();
            telling.learn(Secret::Environment, content.as_bytes());
            telling.prepare(&mut searched)
        };
        assert!(start("KEY=made-up-1").bears_on(1));
        assert!(start("KEY=made-up-1").is_empty());
        let news = start("KEY=made-up-1\n");
        assert!(news.bears_on(14) && !news.bears_on(1));
        assert!(start("KEY=made-up-2\n").bears_on(1));
    }
}
