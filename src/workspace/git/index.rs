//! Reading git's index, and writing one anew.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::index::State;
use gix::index::entry::{Flags, Stat, stat::Time};

use super::layout::Checkout;
use super::snapshot::{HashKind, Stage};
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::tree::{HOST, Tree};

pub const MAX_BYTES: u64 = 512 << 20;
const MAX_HASHED_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone)]
pub struct Entry {
    pub path: Name,
    pub stage: Stage,
    /// All zero makes git look at the file itself.
    pub stat: Stat,
    /// `--assume-unchanged`: git does not look at the file at all.
    pub is_assumed: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Index {
    pub entries: Vec<Entry>,
    /// The `TREE` extension, which only holds for these very entries.
    pub cached_trees: Vec<u8>,
}

pub fn parse(bytes: &[u8], hash: HashKind) -> Result<State> {
    let options = gix::index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_BYTES as usize),
        ..Default::default()
    };
    Ok(State::from_bytes(bytes, std::time::UNIX_EPOCH.into(), hash.gix(), options)
        .ok()
        .context("its index is damaged")?
        .0)
}

/// What git would note of this file, were it owned by `owner`.
pub fn stat_of(node: &Node, (uid, gid): (u32, u32)) -> Stat {
    let time = |ns: i64| Time { secs: ns.div_euclid(1_000_000_000) as u32, nsecs: ns.rem_euclid(1_000_000_000) as u32 };
    Stat {
        mtime: time(node.modified_ns),
        ctime: time(node.changed_ns),
        dev: 0,
        ino: node.inode as u32,
        uid,
        gid,
        size: node.size as u32,
    }
}

impl Entry {
    /// Whether git noted this very version of the file.
    pub fn describes(&self, node: &Node) -> bool {
        Stat { dev: 0, ..self.stat } == stat_of(node, node.owner)
    }
}

impl Index {
    /// `file` is the index's own file.
    pub fn of(state: &State, file: &Node) -> Index {
        // Git trusts no entry from the second in which its index was written, and a later index must not either.
        let written = stat_of(file, (0, 0)).mtime.secs;
        let entry = |entry: &gix::index::Entry| Entry {
            path: Name::from_bytes(entry.path(state).to_vec()),
            stage: Stage {
                number: entry.stage_raw() as u8,
                mode: entry.mode.bits(),
                id: entry.id.to_string(),
                skips_worktree: entry.flags.contains(Flags::SKIP_WORKTREE),
                intends_to_add: entry.flags.contains(Flags::INTENT_TO_ADD),
            },
            stat: if entry.stat.mtime.secs < written { entry.stat } else { Stat::default() },
            is_assumed: entry.flags.contains(Flags::ASSUME_VALID),
        };
        let mut cached_trees = Vec::new();
        if state.tree().is_some_and(|trees| trees.write_to(&mut cached_trees).is_err()) {
            cached_trees.clear();
        }
        Index { entries: state.entries().iter().map(entry).collect(), cached_trees }
    }

    /// Notes the stat data of each file that has none, if it is just what its entry says. Git's plumbing and
    /// `git sparse-checkout` would take it for changed. `owner` is whom git will see as its owner, if not the true one.
    pub fn fill_stats(&mut self, tree: &Tree, top: &Name, owner: Option<(u32, u32)>) {
        let is_wanted = |entry: &&mut Entry| {
            entry.stat == Stat::default() && entry.stage.number == 0 && !entry.stage.skips_worktree
        };
        for entry in
            self.entries.iter_mut().filter(is_wanted).filter(|entry| entry.path.iter().all(|part| part != ".."))
        {
            let stat = || {
                let place = tree.place(&top.child(&entry.path)).ok()?;
                let node = place.node().ok().filter(|node| node.size <= MAX_HASHED_BYTES)?;
                let is_same =
                    HashKind::is_exact_blob(&entry.stage.id, &place.content(node.kind, MAX_HASHED_BYTES).ok()?);
                is_same.then(|| stat_of(&node, owner.unwrap_or(node.owner)))
            };
            entry.stat = stat().unwrap_or_default();
        }
    }

    /// In version 2 of git's format, or 3 if an entry needs it.
    pub fn to_bytes(&self, hash: HashKind) -> io::Result<Vec<u8>> {
        let extended = |stage: &Stage| u16::from(stage.skips_worktree) << 14 | u16::from(stage.intends_to_add) << 13;
        let version: u32 = if self.entries.iter().any(|entry| extended(&entry.stage) != 0) { 3 } else { 2 };
        let mut bytes = [*b"DIRC", version.to_be_bytes(), (self.entries.len() as u32).to_be_bytes()].concat();
        for Entry { path, stage, stat, is_assumed } in &self.entries {
            let start = bytes.len();
            let times = [stat.ctime.secs, stat.ctime.nsecs, stat.mtime.secs, stat.mtime.nsecs];
            for number in times.into_iter().chain([stat.dev, stat.ino, stage.mode, stat.uid, stat.gid, stat.size]) {
                bytes.extend(number.to_be_bytes());
            }
            let id = gix::ObjectId::from_hex(stage.id.as_bytes()).map_err(|_| io::Error::other("an id is damaged"))?;
            bytes.extend(id.as_bytes());
            let more = extended(stage);
            let flags = u16::from(*is_assumed) << 15 | u16::from(more != 0) << 14 | u16::from(stage.number & 3) << 12;
            bytes.extend((flags | path.bytes().len().min(0xfff) as u16).to_be_bytes());
            bytes.extend(more.to_be_bytes().into_iter().filter(|_| more != 0));
            bytes.extend(path.bytes());
            bytes.resize(start + (bytes.len() - start + 8) / 8 * 8, 0);
        }
        bytes.extend(&self.cached_trees);
        let mut hasher = gix::hash::hasher(hash.gix());
        hasher.update(&bytes);
        bytes.extend(hasher.try_finalize().map_err(|_| io::Error::other("cannot hash the index"))?.as_bytes());
        Ok(bytes)
    }
}

/// The host's indexes, each read when it is first asked about.
#[derive(Default)]
pub struct Tracked(HashMap<PathBuf, Option<State>>);

impl Tracked {
    /// The blob that the index has for the host's file at `path`.
    pub fn id(&mut self, path: &Path) -> Option<String> {
        let checkout = Checkout::around(path.parent()?)?;
        // An index does not say which hash it uses, but it parses with only one.
        let read = |file: &PathBuf| {
            let bytes = HOST.read(file, MAX_BYTES).ok()?;
            [HashKind::Sha1, HashKind::Sha256].into_iter().find_map(|hash| parse(&bytes, hash).ok())
        };
        let index = self.0.entry(checkout.own.join("index")).or_insert_with_key(read).as_ref()?;
        let name = path.strip_prefix(&checkout.top).ok()?.as_os_str().as_encoded_bytes();
        Some(index.entry_by_path(name.into())?.id.to_string())
    }

    /// Whether git has exactly this content for `path`, so that the jail could read it there anyway.
    /// An agent can put any name in the index, but not content that it never saw.
    pub fn has(&mut self, path: &Path, content: &[u8]) -> bool {
        self.id(path).is_some_and(|id| HashKind::is_blob(&id, content))
    }
}
