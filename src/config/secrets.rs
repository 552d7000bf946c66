//! The values in a config that had better not be shown.

use serde_json::Value;

use super::{Config, without_unset};

pub const MASK: &str = "<hidden>";
/// The words that mark the name of a secret.
pub const SECRET_WORDS: [&str; 7] = ["key", "token", "secret", "pass", "auth", "credential", "cookie"];

/// Whether a variable or header of this name and value is likely to be a credential.
pub fn looks_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let has_login =
        value.split_once("://").is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|host| host.contains('@')));
    has_login || SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// As in `--token=...` or `?api_key=...`.
fn assigns_secret(text: &str) -> bool {
    text.split(['?', '&']).filter_map(|part| part.split_once('=')).any(|(name, value)| looks_secret(name, value))
}

/// Masks what looks secret in every `env`, `headers` and URL below `value`, and collects it.
fn mask(value: &mut Value, key: &str, parent: &str, found: &mut Vec<String>) {
    match value {
        Value::Object(map) => map.iter_mut().for_each(|(name, value)| mask(value, name, key, found)),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, key, parent, found)),
        Value::String(text)
            if (matches!(parent, "env" | "headers") || key.ends_with("url") || key == "args")
                && (looks_secret(key, text) || assigns_secret(text)) =>
        {
            found.push(std::mem::replace(text, MASK.into()));
        }
        _ => {}
    }
}

impl Config {
    /// The config as it may be shown, and the secrets that were taken out of it.
    pub fn masked(&self) -> (Value, Vec<String>) {
        let (mut shown, mut found) = (without_unset(self, 4), Vec::new());
        mask(&mut shown, "", "", &mut found);
        (shown, found)
    }
}
