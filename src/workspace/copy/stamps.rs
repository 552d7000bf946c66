//! uv's notes of which version of a project it has installed, made true for the copy.
//!
//! uv goes by ctimes and birth times, which no copy can keep. Left alone, it would build the project again in the
//! jail, and for that it needs its index. So a stamp that is up to date on the host gets the copy's times.

use std::path::Path;

use serde_json::{Value, json};

use super::Copy;
use super::ledger::{Entry, View};
use crate::host::name::{Name, inside};
use crate::host::node::{Kind, Node};
use crate::host::place::Content;
use crate::host::tree::{HOST, Tree};
use crate::workspace::merge::MAX_TEXT_BYTES;
use crate::workspace::scope::{Rules, glob_escaped};

const DEFAULT_KEYS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
const MAX_KEYS: usize = 100;

pub fn is_stamp(path: &Name) -> bool {
    path.bytes().ends_with(b".dist-info/uv_cache.json")
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_slice(&HOST.read(path, MAX_TEXT_BYTES).ok()?).ok()
}

/// The folder from which the package with this stamp was installed.
fn project_of(stamp: &Path) -> Option<Name> {
    let origin = read_json(&stamp.with_file_name("direct_url.json"))?;
    let path = origin["url"].as_str()?.strip_prefix("file://")?;
    Some(Name::from_bytes(Vec::from_iter(percent_encoding::percent_decode_str(path))))
}

/// The patterns of files under the project's `tool.uv.cache-keys`, if it has any.
fn own_keys(project: &Path) -> Option<Vec<String>> {
    let text = String::from_utf8(HOST.read(&project.join("pyproject.toml"), MAX_TEXT_BYTES).ok()?).ok()?;
    let settings = text.parse::<toml::Table>().ok()?;
    let keys = settings.get("tool")?.get("uv")?.get("cache-keys")?.as_array()?.iter().take(MAX_KEYS);
    Some(keys.filter_map(|key| Some(key.get("file").unwrap_or(key).as_str()?.to_owned())).collect())
}

fn time(ns: i64) -> Value {
    json!({"secs_since_epoch": ns / 1_000_000_000, "nanos_since_epoch": ns % 1_000_000_000})
}

/// `stamp` as uv would write it on one side: with the latest ctime of `files`, and the birth of each of its folders.
fn as_on(tree: &Tree, stamp: &Value, project: &Path, files: &[&Name]) -> Option<Value> {
    let mut stamp = stamp.clone();
    let latest = files.iter().filter_map(|file| tree.find(file)).map(|node| node.changed_ns).max()?;
    *stamp.get_mut("timestamp")? = time(latest);
    for (name, value) in stamp.get_mut("directories").and_then(Value::as_object_mut).into_iter().flatten() {
        *value = match tree.find(&project.join(name)) {
            Some(folder) if folder.born_ns == 0 => folder.inode.into(),
            Some(folder) => time(folder.born_ns),
            None => Value::Null,
        };
    }
    Some(stamp)
}

impl Copy {
    pub(super) fn mend_stamps(&mut self) {
        for path in Vec::from_iter(self.ledger.entries().keys().filter(|path| is_stamp(path)).cloned()) {
            if let Some(copy) = self.mend_stamp(&path) {
                self.ledger.set(&path, Entry { copy: Some(copy), ..self.ledger.get(&path) });
            }
        }
    }

    /// Returns the copy's new file, if one was needed.
    fn mend_stamp(&self, path: &Name) -> Option<Node> {
        let entry = self.ledger.get(path);
        // One with a base is not ignored, and git would show it as changed.
        let copy = entry.copy.filter(|_| self.is_agreed(path) && entry.base.is_none())?;
        let (stamp, project) = (read_json(path)?, project_of(path).filter(|it| self.scope().covers(it))?);
        let files = self.key_files(&project);
        if !files.iter().all(|file| self.is_agreed(file)) || as_on(&HOST, &stamp, &project, &files)? != stamp {
            return None;
        }
        let mended = as_on(&self.tree, &stamp, &project, &files)?.to_string().into_bytes();
        if self.tree.read(path, MAX_TEXT_BYTES).ok()? == mended {
            return None;
        }
        self.put(path, Some(copy), |place| place.make(Content::Bytes(&mended), &copy)).ok()
    }

    /// The files whose change makes uv build `project` again.
    fn key_files(&self, project: &Name) -> Vec<&Name> {
        let keys = own_keys(project).unwrap_or_else(|| DEFAULT_KEYS.map(String::from).into());
        let top = Name::from_bytes(glob_escaped(project));
        let (patterns, paths): (Vec<_>, Vec<_>) = keys.iter().partition(|key| key.contains(['*', '?', '[']));
        let rules = Rules {
            paths: paths.iter().map(|key| crate::host::paths::tidy(&project.join(key)).into()).collect(),
            patterns: patterns.iter().map(|key| top.child(key.trim_start_matches("./"))).collect(),
        };
        let entries = inside(self.ledger.entries(), self.scope().workspace());
        let files = entries.filter(|(_, entry)| entry.host.is_some_and(|host| host.kind == Kind::File));
        files.map(|(path, _)| path).filter(|path| rules.name(path)).collect()
    }

    /// Whether the copy has the host's file, and neither side has changed it since.
    fn is_agreed(&self, path: &Name) -> bool {
        let Entry { host, copy, view, .. } = self.ledger.get(path);
        let is_as_noted = |tree: &Tree, noted: Option<Node>| {
            tree.find(path).zip(noted).is_some_and(|(now, noted)| now.is_unchanged(&noted))
        };
        view == View::Whole && is_as_noted(&HOST, host) && is_as_noted(&self.tree, copy)
    }
}
