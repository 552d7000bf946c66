//! Reading one side's repository. Whatever the agent left in its files, only well-formed rows come out.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;

use super::config::{self, Config};
use super::index::{self, Index};
use super::layout::{self, MAX_REF_DEPTH};
use super::quarantine::Quarantine;
use super::reftable;
use super::snapshot::{HashKind, Item, RESCUED, Snapshot, Target, Value};
use crate::host::name::Name;
use crate::host::node::Kind;
use crate::host::tree::{Tree, if_present};
use crate::workspace::secrets::without_logins;

pub const MAX_PACKED_BYTES: u64 = 256 << 20;
const MAX_STASH_ENTRIES: usize = 2000;

/// The repository of `quarantine`, on the host or in the copy.
#[derive(Clone, Copy)]
pub struct Repository<'a> {
    pub tree: &'a Tree,
    pub quarantine: &'a Quarantine<'a>,
}

/// A repository as it was at one moment.
#[derive(Default)]
pub struct Reading {
    pub snapshot: Snapshot,
    pub fingerprint: u64,
    /// The top folder of each checkout that has one.
    pub tops: BTreeMap<Name, Name>,
    pub indexes: BTreeMap<Name, Index>,
    pub has_reftable: bool,
    /// The files that could not be read. Their rows are those of the earlier snapshot.
    pub damaged: Vec<Name>,
}

fn is_ref_name(name: &Name) -> bool {
    name.bytes().starts_with(b"refs/")
        && name.bytes().len() < 1000
        && gix::validate::reference::name(name.bytes().as_bstr()).is_ok()
}

fn parse_target(hash: HashKind, content: &[u8]) -> Option<Target> {
    match content.trim_ascii_end().strip_prefix(b"ref:") {
        Some(name) => Some(Name::from_bytes(name.trim_ascii())).filter(is_ref_name).map(Target::Symbolic),
        None => hash.parse(content.trim_ascii_end()).map(Target::Id),
    }
}

impl Quarantine<'_> {
    /// Its repository as `tree` has it.
    pub fn side<'a>(&'a self, tree: &'a Tree) -> Repository<'a> {
        Repository { tree, quarantine: self }
    }
}

impl Repository<'_> {
    pub fn folder(&self) -> &Name {
        self.quarantine.repository
    }

    /// A file of the repository's, if it has one.
    pub fn file(&self, inner: impl AsRef<Path>, limit: u64) -> std::io::Result<Option<Vec<u8>>> {
        if_present(self.tree.read(&self.folder().join(inner), limit))
    }

    pub fn fingerprint(&self) -> u64 {
        layout::fingerprint(self.tree, self.folder(), false)
    }

    /// Reads it until it holds still. A damaged part is taken to be as in `earlier`.
    pub fn read(&self, earlier: &Snapshot) -> Result<Reading> {
        for _ in 0..20 {
            let mut reading = Reading { fingerprint: self.fingerprint(), ..Reading::default() };
            let exists = layout::is_repository(self.tree, self.folder());
            let read = if exists { self.read_into(&mut reading, earlier) } else { Ok(()) };
            if self.fingerprint() == reading.fingerprint {
                return read.map(|()| reading);
            }
        }
        Err(super::transaction::Busy { lock: None }.into())
    }

    fn read_into(&self, reading: &mut Reading, earlier: &Snapshot) -> Result<()> {
        let config = self.read_settings(reading, earlier, Name::of("config")).unwrap_or_default();
        let is_set = |key: &str, value: &str| config.get(key).is_some_and(|setting| setting.value == value);
        let named = if is_set("extensions.objectformat", "sha256") { HashKind::Sha256 } else { HashKind::Sha1 };
        let hash = earlier.hash_kind().filter(|_| config.0.is_empty()).unwrap_or(named);
        reading.snapshot.0.insert(Item::Repository, Value::Repository(hash));
        reading.has_reftable = is_set("extensions.refstorage", "reftable");
        if !reading.has_reftable {
            self.read_refs(reading, earlier, hash)?;
        }

        for checkout in layout::checkouts(self.tree, self.folder()) {
            let own = self.folder().child(&checkout);
            let is_main = checkout.bytes().is_empty();
            let head = match reading.has_reftable {
                true => self.read_tables(reading, hash, &own, is_main)?,
                false => self.tree.read(&own.join("HEAD"), 4096).unwrap_or_default(),
            };
            match parse_target(hash, &head) {
                Some(target) => {
                    let head = Value::Head { commit: resolve(&reading.snapshot, &target), target };
                    reading.snapshot.0.insert(Item::head(&checkout), head);
                }
                None => reading.keep(earlier, checkout.child("HEAD")),
            }
            let own_config =
                self.read_settings(reading, earlier, checkout.child("config.worktree")).unwrap_or_default();
            let settings = Config(config.0.iter().filter(|_| is_main).cloned().chain(own_config.0).collect());
            let Some(top) = self.top(&own, is_main, &settings) else { continue };
            if self.quarantine.scope.has_checkout(&top) {
                self.read_entries(reading, earlier, hash, &checkout);
            }
            reading.tops.insert(checkout, top);
        }
        Ok(())
    }

    /// Where git finds the files of the checkout whose own folder is `own`.
    fn top(&self, own: &Name, is_main: bool, settings: &Config) -> Option<Name> {
        let scope = self.quarantine.scope;
        let at = |path: &Path| Name::from(crate::host::paths::tidy(&own.join(scope.on_host(path))));
        if !is_main {
            return Some(Name::of(at(&layout::pointer(self.tree, &own.join("gitdir"))?).parent()?));
        }
        if let Some(setting) = settings.get("core.worktree") {
            return Some(at(setting.path()));
        }
        // As `git init --separate-git-dir` leaves it, and a link named `.git`.
        let workspace = layout::Checkout::around(scope.workspace()).filter(|checkout| checkout.own == **own);
        let beside = own.parent().filter(|_| own.ends_with(".git")).map(Name::of);
        beside.or_else(|| workspace.map(|checkout| checkout.top.into()))
    }

    /// Adds the settings in `file`, less its credentials, and returns them all.
    fn read_settings(&self, reading: &mut Reading, earlier: &Snapshot, file: Name) -> Option<Config> {
        let bytes = self.file(&file, config::MAX_BYTES).transpose()?;
        let Some(config) = bytes.ok().and_then(|bytes| Config::parse(&bytes)) else {
            reading.keep(earlier, file);
            return None;
        };
        let shown = if self.tree.is_host() { config.without_credentials() } else { config.clone() };
        // How refs are stored is each side's own affair.
        for setting in shown.0.into_iter().filter(|setting| setting.key != "extensions.refstorage") {
            let Some((section, name)) = setting.key.rsplit_once('.') else { continue };
            let subsection = setting.subsection.map(Name::from_bytes);
            let item =
                Item::Setting { file: file.clone(), section: section.to_owned(), subsection, name: name.to_owned() };
            if let Value::Lines(values) = reading.snapshot.0.entry(item).or_insert(Value::Lines(Vec::new())) {
                values.push(Name::from_bytes(setting.value));
            }
        }
        Some(config)
    }

    /// Loose refs are read first, as git does, so that none is missed while they are being packed.
    fn read_refs(&self, reading: &mut Reading, earlier: &Snapshot, hash: HashKind) -> Result<()> {
        let folder = self.folder();
        let loose = self.tree.files(&folder.join("refs"), MAX_REF_DEPTH).into_iter();
        let loose = loose.map(|(path, _)| Name::of("refs").child(path));
        let loose =
            Vec::from_iter(loose.map(|name| (self.tree.read(&folder.join(&name), 4096).unwrap_or_default(), name)));
        let packed = self.file("packed-refs", MAX_PACKED_BYTES).context("cannot read packed-refs")?;
        let packed = packed.iter().flat_map(|packed| packed.lines()).filter_map(|line| line.split_once_str(" "));
        for (id, name) in packed {
            reading.add_ref(hash, Name::from_bytes(name), id);
        }
        for (content, name) in loose {
            if !reading.add_ref(hash, name.clone(), &content) {
                reading.keep(earlier, name);
            }
        }
        let log = self.tree.read(&folder.join("logs/refs/stash"), 64 << 20).unwrap_or_default();
        reading.add_stash(hash, log.lines().filter_map(|line| Some(line.split_once_str(" ")?.1)));
        Ok(())
    }

    /// Returns HEAD.
    fn read_tables(&self, reading: &mut Reading, hash: HashKind, own: &Path, is_main: bool) -> Result<Vec<u8>> {
        if !self.tree.is_host() {
            self.quarantine.import(hash, self.tree)?;
        }
        let tables = reftable::read(self.quarantine, hash, self.tree, own).context("cannot read its reftable")?;
        if is_main {
            tables.refs.into_iter().for_each(|(name, content)| _ = reading.add_ref(hash, name, &content));
            reading.add_stash(hash, tables.stash.iter().map(Vec::as_slice));
        }
        Ok(tables.head)
    }

    fn read_index(&self, hash: HashKind, own: &Path) -> Result<Index> {
        let path = own.join("index");
        let Some(file) = self.tree.node(&path)? else { return Ok(Index(gix::index::State::new(hash.gix()))) };
        anyhow::ensure!(file.kind == Kind::File, "its index is no file");
        let bytes = self.tree.read(&path, index::MAX_BYTES)?;
        let mut state = index::parse(&bytes, hash)?;
        if state.is_sparse() || state.link().is_some() {
            if !self.tree.is_host() {
                self.quarantine.import(hash, self.tree)?;
            }
            state = index::parse(&self.quarantine.expand_index(hash, &bytes, self.tree, own)?, hash)?;
        }
        if !self.tree.is_host() {
            state.remove_tree();
        }
        Ok(Index::of(state, &file))
    }

    fn read_entries(&self, reading: &mut Reading, earlier: &Snapshot, hash: HashKind, checkout: &Name) {
        let Ok(index) = self.read_index(hash, &self.folder().child(checkout)) else {
            return reading.keep(earlier, checkout.child("index"));
        };
        let path = |entry: &gix::index::Entry| entry.path(&index.0);
        let row = |stages: &[gix::index::Entry]| {
            let item = Item::Entry { checkout: checkout.clone(), path: Name::from_bytes(path(&stages[0]).to_vec()) };
            (item, Value::Stages(stages.iter().map(index::stage_of).collect()))
        };
        reading.snapshot.0.append(&mut index.0.entries().chunk_by(|a, b| path(a) == path(b)).map(row).collect());
        reading.indexes.insert(checkout.clone(), index);
    }
}

fn resolve(snapshot: &Snapshot, target: &Target) -> Option<String> {
    let mut target = target;
    for _ in 0..5 {
        match target {
            Target::Id(id) => return Some(id.clone()),
            Target::Symbolic(name) => match snapshot.0.get(&Item::Ref(name.clone()))? {
                Value::Ref(next) => target = next,
                _ => return None,
            },
        }
    }
    None
}

impl Reading {
    /// Notes that `file` is damaged, and takes its rows from `earlier`.
    fn keep(&mut self, earlier: &Snapshot, file: Name) {
        let rows = earlier.0.iter().filter(|(item, _)| item.file() == file);
        self.snapshot.0.extend(rows.map(|(item, value)| (item.clone(), value.clone())));
        self.damaged.push(file);
    }

    /// Says whether `content` was sound. Refs that belong to one worktree, or to brig, do not cross.
    fn add_ref(&mut self, hash: HashKind, name: Name, content: &[u8]) -> bool {
        let is_private = ["refs/worktree", "refs/rewritten", RESCUED].iter().any(|start| name.starts_with(start));
        if is_private || !is_ref_name(&name) {
            return true;
        }
        parse_target(hash, content).map(|target| self.snapshot.0.insert(Item::Ref(name), Value::Ref(target))).is_some()
    }

    /// Turns `refs/stash` into the list of its entries, the oldest first.
    fn add_stash<'a>(&mut self, hash: HashKind, log: impl Iterator<Item = &'a [u8]>) {
        let Some(top) = self.snapshot.0.remove(&Item::Ref(Name::of("refs/stash"))) else { return };
        let is_sound = |line: &&[u8]| {
            line.split_once_str(" ").is_some_and(|(id, _)| hash.parse(id).is_some()) && !line.contains(&0)
        };
        let sound = log.filter(is_sound).take(MAX_STASH_ENTRIES);
        let mut lines = Vec::from_iter(sound.map(|line| Name::from_bytes(without_logins(line))));
        if let Some(id) = top.id().filter(|id| lines.last().is_none_or(|line| !line.bytes().starts_with(id.as_bytes())))
        {
            lines.push(Name::of(format!("{id} brig <brig@example.com> 0 +0000\tstash")));
        }
        self.snapshot.set(&Item::Stash, Some(Value::Lines(lines)).filter(|_| top.id().is_some()));
    }
}
