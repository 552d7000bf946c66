//! Reading git's index, and writing one anew.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use gix::index::entry::{Flags, Mode, Stat, stat::Time};
use gix::index::write::{Extensions, Options};
use gix::index::{Entry, State};

use super::layout::Checkout;
use super::snapshot::{HashKind, Stage};
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::threads::locked;
use crate::host::tree::{HOST, Tree};

pub const MAX_BYTES: u64 = 512 << 20;
const MAX_HASHED_BYTES: u64 = 16 << 20;

/// An entry whose stat data is all zero makes git look at the file itself.
#[derive(Clone)]
pub struct Index(pub State);

pub fn parse(bytes: &[u8], hash: HashKind) -> Result<State> {
    let options = gix::index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_BYTES as usize),
        ..Default::default()
    };
    let decode = |bytes: &[u8]| State::from_bytes(bytes, std::time::UNIX_EPOCH.into(), hash.gix(), options).ok();
    let parsed = super::index_bytes::checked(bytes, hash.gix().len_in_bytes()).and_then(|bytes| decode(&bytes));
    Ok(parsed.context("its index is damaged")?.0)
}

/// What git would note of this file, were it owned by `owner`.
pub fn stat_of(node: &Node, (uid, gid): (u32, u32)) -> Stat {
    let time = |ns: i64| Time { secs: ns.div_euclid(1_000_000_000) as u32, nsecs: ns.rem_euclid(1_000_000_000) as u32 };
    let (mtime, ctime) = (time(node.modified_ns), time(node.changed_ns));
    Stat { mtime, ctime, dev: 0, ino: node.inode as u32, uid, gid, size: node.size as u32 }
}

pub fn stage_of(entry: &Entry) -> Stage {
    Stage {
        number: entry.stage_raw() as u8,
        mode: entry.mode.bits(),
        id: entry.id.to_string(),
        skips_worktree: entry.flags.contains(Flags::SKIP_WORKTREE),
        intends_to_add: entry.flags.contains(Flags::INTENT_TO_ADD),
    }
}

impl Index {
    /// `file` is the index's own file.
    pub fn of(mut state: State, file: &Node) -> Index {
        // Git trusts no entry from the second in which its index was written, and a later index must not either.
        let written = stat_of(file, (0, 0)).mtime.secs;
        let racy = state.entries_mut().iter_mut().filter(|entry| entry.stat.mtime.secs >= written);
        racy.for_each(|entry| entry.stat = Stat::default());
        Index(state)
    }

    /// Gives each path these stages. Other entries keep their stat data.
    pub fn replace(&mut self, stages: &BTreeMap<&[u8], &[Stage]>) -> Result<()> {
        // The `TREE` extension only holds for the entries as they were.
        self.0.remove_tree();
        self.0.remove_entries(|_, path, _| stages.contains_key(&**path));
        for (path, stage) in stages.iter().flat_map(|(path, stages)| stages.iter().map(move |stage| (*path, stage))) {
            let mut flags = Flags::from_bits_retain(u32::from(stage.number & 3) << 12);
            flags.set(Flags::SKIP_WORKTREE, stage.skips_worktree);
            flags.set(Flags::INTENT_TO_ADD, stage.intends_to_add);
            flags.set(Flags::EXTENDED, stage.skips_worktree || stage.intends_to_add);
            let id = gix::ObjectId::from_hex(stage.id.as_bytes()).ok().context("an id is damaged")?;
            self.0.dangerously_push_entry(Stat::default(), id, flags, Mode::from_bits_retain(stage.mode), path.into());
        }
        self.0.sort_entries();
        Ok(())
    }

    /// `--assume-unchanged` for `path` and all that is in it: git does not look at those files at all.
    pub fn assume_unchanged(&mut self, path: &Name) {
        let (entries, paths) = self.0.entries_mut_and_pathbacking();
        let first = entries.partition_point(|entry| entry.path_in(paths) < path.bytes());
        for entry in entries[first..].iter_mut().take_while(|entry| entry.path_in(paths).starts_with(path.bytes())) {
            if Name::from_bytes(entry.path_in(paths).to_vec()).starts_with(path) {
                entry.flags.insert(Flags::ASSUME_VALID);
            }
        }
    }

    /// Notes the stat data of each file that has none, if it is just what its entry says. Git's plumbing and
    /// `git sparse-checkout` would take it for changed. `owner` is whom git will see as its owner, if not the true one.
    pub fn fill_stats(&mut self, tree: &Tree, top: &Name, owner: Option<(u32, u32)>) {
        let stat = |entry: &Entry, path: Name| {
            let place = tree.place(&top.child(&path)).ok().filter(|_| path.iter().all(|part| part != ".."))?;
            let node = place.node().ok().filter(|node| node.size <= MAX_HASHED_BYTES)?;
            let content = place.content(node.kind, MAX_HASHED_BYTES).ok()?;
            HashKind::is_exact_blob(&entry.id.to_string(), &content)
                .then(|| stat_of(&node, owner.unwrap_or(node.owner)))
        };
        for (entry, path) in self.0.entries_mut_with_paths() {
            if entry.stat == Stat::default() && !entry.flags.intersects(Flags::STAGE_MASK | Flags::SKIP_WORKTREE) {
                entry.stat = stat(entry, Name::from_bytes(path.to_vec())).unwrap_or_default();
            }
        }
    }

    /// In version 2 of git's format, or 3 if an entry needs it.
    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let extensions = Extensions::Given { tree_cache: true, untracked_cache: false, end_of_index_entry: false };
        let mut bytes = Vec::new();
        gix::index::File::from_state(self.0, "").write_to(&mut bytes, Options { extensions, skip_hash: false })?;
        Ok(bytes)
    }
}

pub fn of_host(checkout: &Checkout) -> Option<State> {
    let bytes = HOST.read(&checkout.own.join("index"), MAX_BYTES).ok()?;
    // An index does not say which hash it uses, but it parses with only one.
    [HashKind::Sha1, HashKind::Sha256].into_iter().find_map(|hash| parse(&bytes, hash).ok())
}

fn open(checkout: &Checkout) -> Option<gix::Repository> {
    gix::open::Options::isolated().open_path_as_is(true).open(&checkout.own).ok()
}

/// The host's indexes, each read when it is first asked about.
#[derive(Default)]
pub struct Tracked(Mutex<HashMap<PathBuf, Option<State>>>);

impl Tracked {
    /// The blob that the index has for the host's file at `path`.
    pub fn id(&self, path: &Path) -> Option<String> {
        let checkout = Checkout::around(path.parent()?)?;

        let mut indexes = locked(&self.0);
        let index = indexes.entry(checkout.own.join("index")).or_insert_with(|| of_host(&checkout)).as_ref()?;
        let name = path.strip_prefix(&checkout.top).ok()?.as_os_str().as_encoded_bytes();
        Some(index.entry_by_path(name.into())?.id.to_string())
    }

    /// The blob that HEAD has there. Of a HEAD that cannot be read here, as in a reftable, the index speaks.
    fn at_head(&self, path: &Path) -> Option<String> {
        let checkout = Checkout::around(path.parent()?)?;
        let git = open(&checkout).filter(|_| !HOST.is_folder(&checkout.common.join("reftable")));
        let Some(git) = git else { return self.id(path) };
        let entry = git.head_tree().ok()?.lookup_entry_by_path(path.strip_prefix(&checkout.top).ok()?).ok()??;
        Some(entry.object_id().to_string())
    }

    /// The blob that both the index and HEAD have there.
    pub fn committed(&self, path: &Path) -> Option<String> {
        self.id(path).filter(|id| self.at_head(path).as_ref() == Some(id))
    }

    /// The content of a tracked file at HEAD, if that has no more than `limit` bytes.
    pub fn committed_content(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        let id = gix::ObjectId::from_hex(self.id(path).and_then(|_| self.at_head(path))?.as_bytes()).ok()?;
        let git = open(&Checkout::around(path.parent()?)?)?;
        (git.find_header(id).ok()?.size() <= limit).then(|| Some(git.find_blob(id).ok()?.take_data()))?
    }

    /// Whether exactly this content is committed at `path`, so that the jail could read it there anyway.
    /// An agent can commit any name, but not content that it never saw.
    pub fn has(&self, path: &Path, content: &[u8]) -> bool {
        self.id(path).is_some_and(|id| HashKind::is_blob(&id, content)) && self.committed(path).is_some()
    }
}
