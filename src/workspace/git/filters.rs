//! Git's clean and smudge filters in the jail. LFS works there. Any other works or fails, but is never passed over,
//! since git would then commit raw content.

use std::collections::BTreeSet;
use std::path::Path;

use gix::bstr::{BString, ByteSlice};

use super::config::{Config, MAX_BYTES, Setting};
use super::index;
use super::layout::Checkout;
use crate::host::name::Name;
use crate::host::text::{inert_line, shell_word};
use crate::host::tree::HOST;

const COMMANDS: [&str; 3] = ["filter.clean", "filter.smudge", "filter.process"];

pub struct Filters<'a> {
    /// The settings that the jail lacks.
    pub outside: &'a Config,
    /// Those of the repository, which it has.
    pub own: &'a Config,
}

/// The filters for which `config` has one of these commands.
fn defined<'a>(config: &'a Config, commands: &[&str]) -> BTreeSet<&'a BString> {
    let given = config.0.iter().filter(|setting| commands.contains(&&*setting.key) && !setting.value.is_empty());
    given.filter_map(|setting| setting.subsection.as_ref()).collect()
}

impl Filters<'_> {
    /// For the jail's global config. Only LFS's commands come along, since another's may hold a key.
    pub fn settings(&self) -> Vec<Setting> {
        let is_lfs = |it: &&Setting| COMMANDS.contains(&&*it.key) && it.subsection.iter().any(|name| name == "lfs");
        let mut settings = Vec::from_iter(self.outside.0.iter().filter(is_lfs).cloned());
        let with = |commands: &[&str]| &defined(self.outside, commands) | &defined(self.own, commands);
        for name in with(&COMMANDS) {
            let set = |key, value| Setting { subsection: Some(name.clone()), ..Setting::new(key, value) };
            settings.push(set("filter.required", "true"));
            // A required filter needs both directions, also where the user's has only one.
            for direction in ["filter.clean", "filter.smudge"] {
                if !with(&[direction, "filter.process"]).contains(name) {
                    settings.push(set(direction, "cat"));
                }
            }
        }
        settings
    }

    /// A line for each filter that the repository uses and that will fail. `attributes` are the user's global ones.
    pub fn notes(&self, workspace: &Path, attributes: &str) -> Vec<String> {
        let Some(checkout) = Checkout::around(workspace).filter(|it| it.top == workspace) else { return Vec::new() };
        let mut lacking = &defined(self.outside, &COMMANDS) - &defined(self.own, &COMMANDS);
        lacking.retain(|name| *name != "lfs");
        if !lacking.is_empty() {
            let used = used_filters(&checkout, attributes);
            lacking.retain(|name| used.contains(*name));
        }
        let note = |name: &BString| {
            format!(
                "git in the jail refuses the files of the filter `{0}`, whose command stays outside because it may \
                 hold a key. To use it, set filter.{0}.clean and .smudge in the repository's own config",
                inert_line(&name.to_str_lossy())
            )
        };
        lacking.into_iter().map(note).collect()
    }
}

/// The names that follow `filter=` in the attributes that hold in a checkout.
fn used_filters(checkout: &Checkout, global: &str) -> BTreeSet<BString> {
    let mut files = vec![checkout.common.join("info/attributes"), checkout.top.join(".gitattributes")];
    if let Some(index) = index::of_host(checkout) {
        let nested = index.entries().iter().map(|entry| entry.path(&index));
        let nested = nested.filter(|path| path.ends_with(b"/.gitattributes"));
        files.extend(nested.map(|path| checkout.top.join(Name::from_bytes(path.to_vec()))));
    }
    let texts = files.iter().filter_map(|file| HOST.read(file, MAX_BYTES).ok()).chain([global.into()]);
    let text = Vec::from_iter(texts).join(&b'\n');
    let words = text.lines().filter(|line| !line.starts_with(b"#")).flat_map(|line| line.fields());
    words.filter_map(|word| word.strip_prefix(b"filter=")).map(BString::from).collect()
}

/// A line for each of git-crypt's keys that the copy will lack. `is_revealed` says whether a rule hands one in.
pub fn key_notes(checkout: &Checkout, is_revealed: impl Fn(&Path) -> bool) -> Vec<String> {
    let folder = checkout.own.join("git-crypt/keys");
    let note = |key: std::path::PathBuf| {
        format!(
            "git in the jail refuses the files that git-crypt encrypts, because their key is hidden. \
             To hand it in: --allow-read {}",
            inert_line(&shell_word(&key.to_string_lossy()))
        )
    };
    HOST.names(&folder).map(|name| folder.join(name)).filter(|key| !is_revealed(key)).map(note).collect()
}
