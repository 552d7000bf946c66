//! Under `--branch`: the files that differ from the branch's tip. They are held, and the next session starts with them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::Copy;
use super::checkout::{Files, files_of, git_mode};
use super::ledger::Entry;
use super::stage::{StagedFile, Staging};
use crate::host::name::Name;
use crate::host::node::{Kind, Node, is_unchanged, now_ns};
use crate::host::place::Content;
use crate::host::text::shown;
use crate::workspace::branch::Branch;
use crate::workspace::changes::Changes;
use crate::workspace::git::index::Index;
use crate::workspace::git::snapshot::{Edit, Edits, GITLINK, Item, SYMLINK, Snapshot, Stage, Target, Value};
use crate::workspace::ignores::Ignores;
use crate::workspace::merge::{MAX_TEXT_BYTES, merge, merge_with_markers};

impl Copy {
    /// Makes the files of `changes` those that the agent has not committed.
    pub(super) fn stage_uncommitted(&self, changes: &mut Changes, branch: &Branch, staging: Staging) -> Result<()> {
        let earlier = std::mem::take(&mut changes.files);
        earlier.values().for_each(|change| changes.staged.remove(change.staged));
        for (path, began) in self.uncommitted(branch)? {
            // A folder is made for the files in it.
            let now = self.current(&path).filter(|now| !now.is_folder());
            match self.stage_file(changes, (&path, &began), now, false, staging) {
                Ok(StagedFile::Change(mut change)) => {
                    let is_same = |old: Option<Node>| is_unchanged(old.as_ref(), change.new.as_ref());
                    change.is_seen = earlier.get(&path).is_some_and(|old| old.is_seen && is_same(old.new));
                    changes.files.insert(path, *change);
                }
                Err(error) if !self.is_live => anyhow::bail!("cannot keep the agent's {}: {error}", shown(&path)),
                _ => {}
            }
        }
        Ok(())
    }

    /// New branches for the commits that only a detached HEAD leads to, as in a rebase that has stopped.
    pub(super) fn detached_work(&self, folder: &Name, base: &Snapshot, jail: &Snapshot) -> Result<Edits> {
        let mut edits = Edits::new();
        let Some(branch) = self.scope().branch.as_ref().filter(|it| it.folder == *folder && !self.is_live) else {
            return Ok(edits);
        };
        let refs = jail.without_entries().filter(|(item, _)| item.checkout().is_none());
        let known = Vec::from_iter(refs.filter_map(|(_, value)| value.id()).map(str::to_owned).chain(base.tips()));
        let (quarantine, hash) = (self.quarantine(folder), jail.hash_kind().unwrap_or_default());
        for (_, head) in jail.without_entries() {
            let Value::Head { target: Target::Id(id), .. } = head else { continue };
            quarantine.import(hash, &self.tree)?;
            if !quarantine.new_commits(hash, std::slice::from_ref(id), &known).is_ok_and(|new| new.is_empty()) {
                edits
                    .insert(branch.for_detached(id), Edit { old: None, new: Some(Value::Ref(Target::Id(id.clone()))) });
            }
        }
        Ok(edits)
    }

    /// `git add -N` for each held file that git ignores, so that it counts as work in this session too.
    fn stage_ignored(&self, held: &Changes) -> Result<()> {
        let Some(branch) = &self.scope().branch else { return Ok(()) };
        let mut ignores = Ignores::new(&self.tree, self.scope());
        let ignored =
            held.files.iter().filter(|(path, change)| change.new.is_some() && ignores.is_within_ignored(path));
        let mut items = Vec::from_iter(ignored.map(|(path, change)| (self.scope().relative(path), change.new)));
        if items.is_empty() {
            return Ok(());
        }
        let (jail, mut edits) = (self.read_jail(&branch.folder, &Snapshot::default())?, Edits::new());
        let id = gix::ObjectId::empty_blob(jail.snapshot.hash_kind().unwrap_or_default().gix()).to_string();
        items.retain(|(path, _)| !jail.snapshot.0.contains_key(&Item::entry(&branch.checkout, path)));
        for (path, node) in items {
            let mode = git_mode(&node.unwrap_or_default());
            let stage = Stage { number: 0, mode, id: id.clone(), skips_worktree: false, intends_to_add: true };
            edits
                .insert(Item::entry(&branch.checkout, path), Edit { old: None, new: Some(Value::Stages(vec![stage])) });
        }
        self.write_to_jail(&branch.folder, &jail, &edits)
    }

    /// Whether the checkout's `path` is other than `old`, whose content was `base`. `None` if that cannot be told.
    fn has_moved_on(&self, path: &Name, old: Option<Node>, base: Option<&[u8]>) -> Option<bool> {
        let (now, old) = match (self.tree.find(path).filter(|now| !now.is_folder()), old) {
            (Some(now), Some(old)) if (now.kind, now.size) == (old.kind, old.size) => (now, old),
            (now, old) => return Some(now.is_some() || old.is_some()),
        };
        Some(base? != self.tree.place(path).and_then(|place| place.content(now.kind, old.size)).ok()?)
    }

    /// Each path that differs from the branch's tip, with what the change to it began from.
    fn uncommitted(&self, branch: &Branch) -> Result<BTreeMap<Name, Entry>> {
        let (top, base) = (Name::of(self.scope().workspace()), self.base(&branch.folder)?);
        // The agent may have damaged its repository, or removed the branch. Its files count all the same.
        let jail = self.read_jail(&branch.folder, &base).unwrap_or_default();
        let (quarantine, hash) = (self.quarantine(&branch.folder), base.hash_kind().unwrap_or_default());
        let tips = [branch.tip(&jail.snapshot), branch.tip(&base), base.head(&branch.checkout).and_then(Value::id)];
        let files = tips.iter().flatten().find_map(|tip| files_of(&quarantine, hash, tip).ok()).unwrap_or_default();

        let index = jail.indexes.get(&branch.checkout);
        let edited = files.iter().filter(|(inner, file)| file.0 != GITLINK && !self.has_version(inner, file, index));
        let (edited, mut blobs) = (Vec::from_iter(edited), HashMap::new());
        let ids = Vec::from_iter(edited.iter().map(|(_, (_, id))| id));
        quarantine.blobs_where(hash, &ids, |id, content| blobs.insert(id.to_owned(), content.to_vec()).is_none())?;
        let mut found = self.untracked(branch, &files, index);
        for (path, mode, blob) in edited.into_iter().map(|(inner, (mode, id))| (top.child(inner), *mode, blobs.get(id)))
        {
            found.insert(path.clone(), self.as_committed(&path, mode, blob));
        }
        Ok(found)
    }

    /// The changes that the commit's `files` do not speak for, less those that git ignores and `index` lacks.
    fn untracked(&self, branch: &Branch, files: &Files, index: Option<&Index>) -> BTreeMap<Name, Entry> {
        let (scope, mut found) = (self.scope(), BTreeMap::new());
        let (mut ignores, top) = (Ignores::new(&self.tree, scope), scope.workspace());
        for (path, now) in &self.copy_changes {
            let Ok(inner) = path.strip_prefix(top) else { continue };
            let is_gits =
                inner.starts_with(".git") || (branch.folder.starts_with(top) && path.starts_with(&branch.folder));
            let is_submodule = |above: &Path| files.get(above.as_os_str()).is_some_and(|(mode, _)| *mode == GITLINK);
            // These are as the user has them, and not as the branch does.
            let is_users = self.is_ruled(path) || inner.ancestors().any(is_submodule);
            let began = if is_users { self.ledger.get(path) } else { Entry::default() };
            let has_file = now.or(began.copy).is_some_and(|node| !node.is_folder());
            let is_committed = !is_users && files.contains_key(inner.as_os_str());
            let is_staged = || index.is_some_and(|it| it.0.entry_by_path(Name::of(inner).bytes().into()).is_some());
            if has_file && !is_gits && !is_committed && (!ignores.is_within_ignored(path) || is_staged()) {
                found.insert(path.clone(), began);
            }
        }
        found
    }

    /// An entry for the commit's version of `path`, as a checkout would have written it.
    fn as_committed(&self, path: &Name, mode: u32, blob: Option<&Vec<u8>>) -> Entry {
        let has_crlf = |content: &[u8]| content.contains_str("\r\n");
        let is_converted = self.tree.read(path, MAX_TEXT_BYTES).is_ok_and(|content| has_crlf(&content));
        let content = blob.map(|it| if is_converted && !has_crlf(it) { it.replace("\n", "\r\n") } else { it.clone() });
        let (kind, usual) = if mode == SYMLINK { (Kind::Link, 0o777) } else { (Kind::File, mode & 0o777) };
        let mode = self.current(path).filter(|now| git_mode(now) == mode).map_or(usual, |now| now.mode);
        let old = Node { kind, mode, size: content.as_ref().map_or(0, Vec::len) as u64, ..Node::unknown() };
        Entry { host: Some(old), base: content.and_then(|content| self.bases.add(&content)), ..Entry::default() }
    }

    /// Lays an earlier session's uncommitted files over the checkout, merged with what the branch has gained since.
    pub fn restore_uncommitted(&mut self, held: &Changes) -> Result<()> {
        let mut merges = Vec::new();
        for (path, change) in held.files.iter().filter(|(_, change)| change.old.is_none_or(|old| old.inode == 0)) {
            let base = held.base(change);
            let has_moved_on = self.has_moved_on(path, change.old, base.as_deref());
            if has_moved_on == Some(false) || change.new.is_none() && self.tree.find(path).is_none() {
                continue;
            }
            let ours = self.tree.read(path, MAX_TEXT_BYTES).ok().filter(|_| base.is_some() || change.old.is_none());
            let (sides, base) = (ours.zip(held.content(change, MAX_TEXT_BYTES)), base.unwrap_or_default());
            let clean = sides.as_ref().and_then(|(ours, theirs)| merge(&base, ours, theirs));
            let is_clean = clean.is_some();
            let merged = clean
                .or_else(|| sides.and_then(|(ours, theirs)| merge_with_markers(&base, &ours, &theirs)))
                .zip(change.new);
            let has = if merged.is_some() {
                "both, between conflict markers"
            } else {
                "the uncommitted version, and git has the other"
            };
            let name = shown(held.scope.relative(path));
            let is = if has_moved_on.is_some() { "has" } else { "is too large to compare, and may have" };
            self.notes
                .extend((!is_clean).then(|| format!("{name} {is} changed on the branch too. The jail has {has}")));
            merges.extend(merged.map(|(merged, new)| (path, merged, Node { modified_ns: now_ns(), ..new })));
        }
        self.replay_files(held)?;
        for (path, merged, like) in merges {
            self.put(path, None, |place| place.make(Content::Bytes(&merged), &like))?;
        }
        for (path, change) in held.files.iter().filter(|(_, change)| change.old.is_some_and(|old| old.inode != 0)) {
            self.rebase(path, change.old, held.base(change).as_deref());
        }
        self.stage_ignored(held)?;
        Ok(self.ledger.save()?)
    }
}
