//! Tokens in the files of a git folder that are copied as they are: hooks, and backups of the config.

use std::path::Path;

use gix::bstr::ByteSlice;

use super::without_logins;
use super::words::{is_random, names_credential, words};
use crate::workspace::git::config::Config;
use crate::workspace::merge::is_text;

/// Whether the file at `inner`, from a git folder or a worktree's own folder, may hold one.
pub fn holds_token(inner: &Path, content: &[u8]) -> bool {
    let is_hook = inner.starts_with("hooks") && inner.extension().is_none_or(|end| end != "sample");
    let is_at_top = inner.iter().count() == 1 && !inner.as_os_str().as_encoded_bytes().ends_with(b"_MSG");
    let has_login = || without_logins(content) != content;
    let is_token = |line: &str| is_random(line) && words(line).any(names_credential);
    if is_hook {
        return is_text(content) && (has_login() || content.to_str_lossy().lines().any(is_token));
    }
    is_at_top
        && (has_login()
            || match Config::parse(content).filter(|_| is_text(content)) {
                Some(config) => config.without_credentials() != config,
                // As an editor's swap file.
                None => inner.as_os_str().as_encoded_bytes().contains_str("config"),
            })
}
