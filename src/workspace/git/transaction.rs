//! Writing edits into a repository as git would: under its locks, and each file by a rename.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gix::bstr::ByteSlice;

use super::config::{self, Config, Setting};
use super::index::Index;
use super::layout;
use super::logins::Logins;
use super::reftable;
use super::repository::{MAX_PACKED_BYTES, Reading, Repository};
use super::snapshot::{Edit, Edits, HashKind, Item, Snapshot, Standing, Target, Value, entry_edits, stash_id};
use crate::host::name::Name;
use crate::host::node::{Node, now_ns};
use crate::host::place::Place;
use crate::host::tree::{HOST, if_present};

/// In a session's record: the locks that it holds in the user's repositories.
const LOCKS_FILE: &str = "git-locks.jsonl";

/// Git has taken a lock, or has changed the repository since it was read. It is worth trying again.
#[derive(Debug)]
pub struct Busy {
    pub lock: Option<Name>,
}

impl std::fmt::Display for Busy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.lock {
            Some(lock) => write!(f, "git is at work in it; if not, remove {}", crate::host::text::shown(lock)),
            None => f.write_str("git is at work in it"),
        }
    }
}

impl std::error::Error for Busy {}

/// Holds the locks for a set of edits. Dropping it lets them go, with nothing changed.
pub struct Transaction<'a> {
    repository: Repository<'a>,
    reading: &'a Reading,
    /// Each `old` is what the repository holds.
    pub edits: Edits,
    hash: HashKind,
    /// The lock of each file within the repository. It holds the file's next content.
    locks: BTreeMap<Name, Place>,
    journal: Option<PathBuf>,
}

/// The locks that a journal names, and that are still held. One without an identity has a name that only brig uses.
fn held_locks(journal: &Path) -> Vec<Name> {
    let lines = std::fs::read(journal).unwrap_or_default();
    let locks = lines.lines().filter_map(|line| serde_json::from_slice::<(Name, Option<(u64, i64)>)>(line).ok());
    let is_held = |(path, identity): &(Name, Option<(u64, i64)>)| {
        HOST.find(path).is_some_and(|it| identity.is_none_or(|identity| (it.inode, it.born_ns) == identity))
    };
    locks.filter(is_held).map(|(path, _)| path).collect()
}

/// Takes the lock at `path` so that `journal` knows it at every instant: the file is made under another name, noted,
/// and then linked into place.
fn take_noted(journal: &Path, path: &Name, lock: &Place) -> io::Result<()> {
    let note = |path: &Name, node: Option<Node>| {
        let line = serde_json::to_string(&(path, node.map(|node| (node.inode, node.born_ns))))? + "\n";
        std::fs::File::options().create(true).append(true).open(journal)?.write_all(line.as_bytes())
    };
    let name = format!("brig-{}.lock", crate::host::random::hex(8).map_err(io::Error::other)?);
    note(&path.with_file_name(&name).into(), None)?;
    let draft = lock.beside(name)?;
    draft.create()?;
    let linked = draft.node().and_then(|node| note(path, Some(node))).map(|()| draft.link_as(lock));
    let _ = draft.remove();
    match linked? {
        // FAT and some shared folders have no hard links.
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            note(path, Some(Node::of(lock.create()?)?)).inspect_err(|_| drop(lock.remove()))
        }
        linked => linked,
    }
}

/// Lets go of the locks that a killed command left in the user's repositories.
pub fn release_locks(record: &Path) {
    let journal = record.join(LOCKS_FILE);
    held_locks(&journal).iter().for_each(|path| drop(HOST.place(path).and_then(|lock| lock.remove())));
    let _ = std::fs::remove_file(journal);
}

/// The settings that `snapshot` has in `file`.
pub fn settings_in(snapshot: &Snapshot, file: &Name) -> Config {
    let mut settings = Vec::new();
    for (item, value) in snapshot.without_entries().filter(|(item, _)| item.file() == *file) {
        let Item::Setting { section, subsection, name, .. } = item else { continue };
        settings.extend(Value::lines(Some(value)).iter().map(|value| Setting {
            key: format!("{section}.{name}"),
            subsection: subsection.as_ref().map(|name| name.bytes().into()),
            value: value.bytes().into(),
        }));
    }
    Config(settings)
}

/// The stash's reflog, in which each line begins with the id of the one before, and then its ref.
pub fn stash_files(hash: HashKind, lines: &[Name]) -> [(Name, Vec<u8>); 2] {
    let earlier = std::iter::once(hash.null()).chain(lines.iter().map(stash_id));
    let log = earlier.zip(lines).flat_map(|(earlier, line)| [earlier.as_bytes(), b" ", line.bytes(), b"\n"].concat());
    let top = Target::Id(lines.last().map(stash_id).unwrap_or_default());
    [(Name::of("logs/refs/stash"), log.collect()), (Item::Stash.file(), top.to_bytes())]
}

impl<'a> Transaction<'a> {
    /// Locks what `edits` change, and fails with [`Busy`] if a change since `reading` could bear on them.
    /// `record` is where to note the locks, if a kill must not leave them.
    pub fn begin(
        repository: Repository<'a>,
        reading: &'a Reading,
        edits: &Edits,
        record: Option<&Path>,
    ) -> Result<Transaction<'a>> {
        let now = &reading.snapshot;
        let actual = |item: &Item, edit| Edit { old: now.0.get(item).cloned(), new: now.after(item, edit) };
        let edits = Edits::from_iter(edits.iter().map(|(item, edit)| (item.clone(), actual(item, edit))));
        let created = edits.get(&Item::Repository).and_then(|edit| edit.new.as_ref());
        let Some(&Value::Repository(hash)) = now.0.get(&Item::Repository).or(created) else {
            anyhow::bail!("it is no longer a repository")
        };
        ensure!(!reading.has_reftable || repository.tree.is_host(), "brig cannot write a reftable in the jail");
        if let Some(file) = edits.keys().map(Item::file).find(|file| reading.damaged.contains(file)) {
            anyhow::bail!("its {} is damaged", file.display());
        }
        let journal = record.map(|record| record.join(LOCKS_FILE));
        let mut transaction = Transaction { repository, reading, edits, hash, locks: BTreeMap::new(), journal };
        if now.0.is_empty() {
            layout::make_folders(repository.tree, repository.folder())?;
        }
        transaction.files_to_lock().iter().try_for_each(|file| transaction.lock(file))?;
        ensure!(
            repository.fingerprint() == reading.fingerprint || transaction.are_refs_unaffected()?,
            Busy { lock: None }
        );
        Ok(transaction)
    }

    /// Whether it only moves refs, which no change since the reading bears on. Others can then commit without a pause.
    fn are_refs_unaffected(&self) -> Result<bool> {
        if !self.edits.keys().all(|item| matches!(item, Item::Ref(_))) {
            return Ok(false);
        }
        let (was, now) = (&self.reading.snapshot, self.repository.read(&Snapshot::default())?.snapshot);
        Ok(self.edits.iter().all(|(item, edit)| {
            now.standing(item, edit, &self.edits) == Standing::Ready && now.checkout_of(item) == was.checkout_of(item)
        }))
    }

    /// A new ref is locked later, once those that are in its way have gone.
    fn files_to_lock(&self) -> BTreeSet<Name> {
        let mut files = BTreeSet::new();
        for (item, edit) in &self.edits {
            match item {
                Item::Setting { .. } | Item::Entry { .. } => drop(files.insert(item.file())),
                Item::Repository => {}
                _ if self.reading.has_reftable => {}
                Item::Head { .. } => drop(files.insert(item.file())),
                Item::Ref(_) | Item::Stash => {
                    files.extend(edit.old.as_ref().map(|_| item.file()));
                    files.extend(edit.new.is_none().then(|| Name::of("packed-refs")));
                }
            }
        }
        files
    }

    fn lock(&mut self, file: &Name) -> Result<()> {
        let path = Name::from(self.repository.folder().join(file).with_added_extension("lock"));
        let lock = self.repository.tree.make_place(&path)?;
        let taken = match &self.journal {
            Some(journal) => take_noted(journal, &path, &lock),
            None => lock.create().map(drop),
        };
        match taken {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Err(Busy { lock: Some(path) }.into()),
            taken => taken?,
        }
        Ok(self.locks.entry(file.clone()).or_insert(lock).inherit_owner()?)
    }

    /// Puts the next content of `file` in its lock.
    fn fill(&mut self, file: &Name, content: &[u8]) -> Result<()> {
        if !self.locks.contains_key(file) {
            self.lock(file)?;
        }
        let lock = self.locks.get(file).context("it is not locked")?;
        lock.open_to_append()?.write_all(content)?;
        let old = self.repository.tree.node(&self.repository.folder().join(file))?;
        Ok(old.map_or(Ok(()), |old| lock.set_mode(old.mode | 0o600))?)
    }

    fn publish(&mut self, file: &Name) -> Result<()> {
        let lock = self.locks.get(file).context("it is not locked")?;
        let (tree, path) = (self.repository.tree, self.repository.folder().join(file));
        let place = tree.place(&path)?;
        if tree.is_folder(&path) && tree.files(&path, layout::MAX_REF_DEPTH).is_empty() {
            place.remove_tree()?;
        }
        lock.move_over(&place)?;
        self.locks.remove(file);
        Ok(())
    }

    fn write(&mut self, file: &Name, content: &[u8]) -> Result<()> {
        self.fill(file, content).and_then(|()| self.publish(file))
    }

    fn remove(&mut self, file: &Name) -> Result<()> {
        let (tree, folder) = (self.repository.tree, self.repository.folder());
        for path in [folder.join(file), folder.join("logs").join(file)] {
            if_present(tree.place(&path).and_then(|place| place.remove()))?;
        }
        Ok(self.locks.remove(file).map_or(Ok(()), |lock| lock.remove())?)
    }

    /// Makes the edits. `reason` goes into the reflogs, and `adjust` may change each index before it is written.
    pub fn commit(mut self, reason: &str, adjust: &dyn Fn(&Name, &mut Index)) -> Result<()> {
        let edits = std::mem::take(&mut self.edits);
        // All that takes room is written before anything is renamed, so a full disk changes nothing.
        let mut filled = BTreeSet::new();
        for item in edits.keys() {
            let content = match item {
                _ if filled.contains(&item.file()) => continue,
                Item::Setting { file, .. } => self.next_config(file, &edits)?,
                Item::Entry { checkout, .. } => self.next_index(checkout, &edits, adjust)?,
                _ => continue,
            };
            self.fill(&item.file(), &content)?;
            filled.insert(item.file());
        }
        let is_ref = |(item, _): &(&Item, &Edit)| matches!(item, Item::Ref(_) | Item::Stash | Item::Head { .. });
        let refs = Vec::from_iter(edits.iter().filter(is_ref).filter(|(_, edit)| edit.old != edit.new));
        if self.reading.has_reftable {
            self.write_tables(&refs, reason)?;
        } else {
            self.write_refs(&refs, reason)?;
        }
        filled.iter().try_for_each(|file| self.publish(file))?;
        for (item, _) in refs.iter().filter(|(_, edit)| edit.new.is_none()) {
            if let Item::Head { checkout } = item {
                self.locks.retain(|file, _| !file.starts_with(checkout));
                layout::remove_managed_folder(self.repository.tree, &self.repository.folder().child(checkout))?;
            }
        }
        Ok(())
    }

    fn write_tables(&mut self, refs: &[(&Item, &Edit)], reason: &str) -> Result<()> {
        let (tree, folder) = (self.repository.tree, self.repository.folder());
        for (item, _) in refs.iter().filter(|(_, edit)| edit.old.is_none()) {
            if let Item::Head { checkout } = item {
                tree.write(&folder.join(item.file()), b"ref: refs/heads/.invalid\n")?;
                ["refs", "reftable"].iter().try_for_each(|name| tree.make_folder(&folder.join(checkout).join(name)))?;
            }
        }
        reftable::write(self.repository.quarantine.scope, folder, self.hash, refs, reason)
    }

    fn write_refs(&mut self, refs: &[(&Item, &Edit)], reason: &str) -> Result<()> {
        let is_removed = |(item, edit): &&(&Item, &Edit)| edit.new.is_none() && !matches!(item, Item::Head { .. });
        let removed: BTreeSet<Name> = refs.iter().filter(is_removed).map(|(item, _)| item.file()).collect();
        if !removed.is_empty() {
            self.unpack(&removed)?;
            removed.iter().try_for_each(|file| self.remove(file))?;
        }
        for (item, edit) in refs {
            match &edit.new {
                Some(Value::Ref(target) | Value::Head { target, .. }) => {
                    self.write(&item.file(), &target.to_bytes())?;
                    // A reflog that cannot be written is no reason to leave the rest.
                    let _ = self.log(item, edit, reason);
                }
                Some(Value::Lines(lines)) => {
                    stash_files(self.hash, lines).iter().try_for_each(|(file, content)| self.write(file, content))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes these refs out of `packed-refs`.
    fn unpack(&mut self, removed: &BTreeSet<Name>) -> Result<()> {
        let file = Name::of("packed-refs");
        let packed = self.repository.file(&file, MAX_PACKED_BYTES)?.unwrap_or_default();
        let (mut kept, mut is_removed) = (Vec::new(), false);
        for line in packed.lines_with_terminator() {
            // A line with `^` belongs to the tag before it.
            if let Some((_, name)) = line.trim_ascii_end().split_once_str(" ") {
                is_removed = removed.contains(&Name::from_bytes(name));
            }
            kept.extend_from_slice(if is_removed { b"" } else { line });
        }
        if kept == packed { Ok(()) } else { self.write(&file, &kept) }
    }

    fn log(&self, item: &Item, edit: &Edit, reason: &str) -> io::Result<()> {
        let [old, new] = [&edit.old, &edit.new].map(|value| value.as_ref().and_then(Value::id));
        let branch = |value: &Option<Value>| {
            let name = value.as_ref()?.branch().map(|name| name.text().trim_start_matches("refs/heads/").to_owned());
            name.or_else(|| value.as_ref()?.id().map(str::to_owned))
        };
        let (log, message) = match (item, branch(&edit.old), branch(&edit.new)) {
            (Item::Ref(name), ..) if name.starts_with("refs/tags") => return Ok(()),
            // `git switch -` reads this very wording.
            (Item::Head { checkout }, Some(from), Some(to)) if from != to => {
                (checkout.child("logs/HEAD"), format!("checkout: moving from {from} to {to}"))
            }
            (Item::Head { checkout }, ..) => (checkout.child("logs/HEAD"), reason.to_owned()),
            _ => (Name::of("logs").child(item.file()), reason.to_owned()),
        };
        let Some(new) = new else { return Ok(()) };
        let place = self.repository.tree.make_place(&self.repository.folder().join(log))?;
        let mut file = place.open_to_append().or_else(|_| place.create().inspect(|_| drop(place.inherit_owner())))?;
        let (old, seconds) = (old.map_or_else(|| self.hash.null(), str::to_owned), now_ns() / 1_000_000_000);
        file.write_all(format!("{old} {new} brig <brig@example.com> {seconds} +0000\t{message}\n").as_bytes())
    }

    /// The user's own file keeps its layout, its comments and its credentials. Any other is written anew.
    fn next_config(&self, file: &Name, edits: &Edits) -> Result<Vec<u8>> {
        let Repository { tree, quarantine } = self.repository;
        let edits = Vec::from_iter(edits.iter().filter(|(item, _)| item.file() == *file));
        let own = self.repository.file(file, config::MAX_BYTES)?;
        let Some(own) = own.filter(|_| tree.is_host()) else {
            let rows = self.reading.snapshot.without_entries().map(|(item, value)| (item.clone(), value.clone()));
            let mut settings = Snapshot(rows.collect());
            edits.iter().for_each(|(item, edit)| settings.set(item, edit.new.clone()));
            return Ok(settings_in(&settings, file).to_bytes());
        };
        let record = self.journal.as_deref().and_then(Path::parent).context("it has no record")?;
        let logins = Logins::keep((quarantine, self.hash), record, (file, &own), &edits)?;
        let (ours, edited) = (quarantine.tree(self.hash)?, Name::of("edited-config"));
        ours.write(&edited, &own)?;
        let path = Name::from(ours.real_path(&edited));
        for (item, edit) in &edits {
            let run = |action: &str, value: Option<&Name>| {
                let value = value.map(|value| logins.restore(item, value));
                let words = [Name::of("config"), Name::of("--file"), path.clone(), Name::of(action), Name::of("--")];
                let words = Vec::from_iter(words.into_iter().chain(item.key()).chain(value));
                quarantine.run(self.hash, &words, io::empty())
            };
            let mut values = Value::lines(edit.new.as_ref()).iter();
            match values.next() {
                Some(first) => run("--replace-all", Some(first))?,
                None if edit.old.is_some() => run("--unset-all", None)?,
                None => continue,
            };
            values.try_for_each(|value| run("--add", Some(value)).map(drop))?;
        }
        let content = ours.read(&edited, 2 * config::MAX_BYTES)?;
        ours.remove_tree(&edited)?;
        Ok(content)
    }

    /// Entries that stay keep this side's stat data.
    fn next_index(&self, checkout: &Name, edits: &Edits, adjust: &dyn Fn(&Name, &mut Index)) -> Result<Vec<u8>> {
        let empty = || Index(gix::index::State::new(self.hash.gix()));
        let mut index = self.reading.indexes.get(checkout).cloned().unwrap_or_else(empty);
        let stages = entry_edits(edits, checkout).map(|(path, edit)| (path.bytes(), Value::stages(edit.new.as_ref())));
        index.replace(&stages.collect())?;
        let Repository { tree, quarantine } = self.repository;
        let owner = (!tree.is_host()).then_some(quarantine.scope.jail_ids);
        self.reading.tops.get(checkout).into_iter().for_each(|top| index.fill_stats(tree, top, owner));
        adjust(checkout, &mut index);
        index.into_bytes()
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.locks.values().for_each(|lock| drop(lock.remove()));
        // Another transaction of this record may still hold its own.
        if let Some(journal) = self.journal.as_ref().filter(|journal| held_locks(journal).is_empty()) {
            let _ = std::fs::remove_file(journal);
        }
    }
}
