//! Putting an earlier session's held changes into a new copy, so that the agent carries on with them.

use anyhow::Result;

use super::ledger::{Entry, View};
use super::{Copy, relocate};
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::place::{Content, Place};
use crate::host::tree::Tree;
use crate::workspace::changes::{Changes, RepositoryChange};
use crate::workspace::git::objects;
use crate::workspace::git::snapshot::{Item, Snapshot, removes_repository};
use crate::workspace::merge::MAX_TEXT_BYTES;
use crate::workspace::watch::Dirty;

impl Copy {
    /// The copy's own files, for a caller that stands in for the agent.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Says what the agent's change at `path` began from. If the user has changed the file since, the two then merge or clash.
    pub fn rebase(&mut self, path: &Name, old: Option<Node>, base: Option<&[u8]>) {
        let entry = self.ledger.get(path);
        let copy = old.map(|old| if old.is_folder() { old } else { Node { mode: old.mode, ..Node::unknown() } });
        let copy = if entry.view == View::Absent { None } else { copy };
        self.ledger.set(path, Entry { host: old, copy, base: base.and_then(|base| self.bases.add(base)), ..entry });
    }

    pub fn replay(&mut self, held: &Changes) -> Result<()> {
        self.check_branches(held)?;
        self.replay_files(held)?;
        held.files.iter().for_each(|(path, change)| self.rebase(path, change.old, held.base(change).as_deref()));
        self.replay_repositories(held)?;
        self.scan(Dirty::everything(), None)?;
        self.refresh();
        Ok(self.ledger.save()?)
    }

    /// The copy has the user's files. If they have switched, those would pass for the agent's work on its own branch.
    fn check_branches(&self, held: &Changes) -> Result<()> {
        for (folder, repository) in &held.repositories {
            let base = self.base(folder)?;
            for (item, edit) in repository.edits.iter().filter(|(item, _)| matches!(item, Item::Head { .. })) {
                let (Some(now), Some(old), Some(new)) = (base.0.get(item), &edit.old, &edit.new) else { continue };
                anyhow::ensure!(
                    now.branch() == old.branch() || now.branch() == new.branch(),
                    "you have switched away from {}; switch back, or drop the changes: brig discard {}",
                    old.branch().map_or_else(|| old.id().unwrap_or_default().into(), |name| name.text()),
                    held.session_id()
                );
            }
        }
        Ok(())
    }

    pub(super) fn replay_files(&self, held: &Changes) -> Result<()> {
        let files = Vec::from_iter(held.files.iter());
        if let Some((path, _)) = files.iter().find(|(path, _)| !self.scope().covers(path)) {
            anyhow::bail!("{} is no longer in the copy; apply or discard it first", crate::host::text::shown(path));
        }
        for (path, change) in files.iter().rev().filter(|(_, change)| change.new.is_none()) {
            let remove = if change.is_folder() { Place::remove_empty_folder } else { Place::remove };
            let _ = self.tree.place(path).and_then(|place| remove(&place));
        }
        let times = crate::workspace::freshness::of_late_sources(held, &self.recent_on_host());
        for (path, change) in &files {
            let timed = |new: Node| Node { modified_ns: times.get(*path).copied().unwrap_or(new.modified_ns), ..new };
            match change.new.map(timed) {
                Some(new) if new.is_folder() && self.tree.is_folder(path) => {
                    self.tree.place(path)?.set_mode(new.mode | 0o700)?
                }
                Some(new) if new.is_folder() => drop(self.put(path, None, |place| place.make_folder(Some(new.mode)))?),
                Some(new) => {
                    let may_differ = self.scope().jail_prefix.is_some() && relocate::may_differ(path, new.kind);
                    let content = may_differ.then(|| held.content(change, MAX_TEXT_BYTES)).flatten();
                    let is_ignored = change.next_base.is_none();
                    let moved =
                        content.and_then(|it| relocate::for_jail(self.scope(), (path, new.kind), &it, is_ignored));
                    self.put(path, None, |place| match &moved {
                        Some(bytes) => place.make(Content::Bytes(bytes), &new),
                        None => place.make_copy(&held.source(change)?, &new),
                    })?;
                }
                None => {}
            }
        }
        Ok(())
    }

    pub fn replay_repositories(&mut self, held: &Changes) -> Result<()> {
        for (folder, repository) in &held.repositories {
            if let Ok(quarantine) = Tree::at(&held.quarantine(folder).folder) {
                objects::copy_all((&quarantine, "".as_ref()), (&self.tree, folder))?;
            }
            self.replay_edits(folder, repository)?;
        }
        Ok(())
    }

    fn replay_edits(&mut self, folder: &Name, held: &RepositoryChange) -> Result<()> {
        if removes_repository(&held.edits) {
            return Ok(crate::workspace::git::layout::remove_managed(&self.tree, folder)?);
        }
        let (mut base, jail) = (self.base(folder)?, self.read_jail(folder, &Snapshot::default())?);
        let mut forced = held.edits.clone();
        forced.iter_mut().for_each(|(item, edit)| edit.old = jail.snapshot.0.get(item).cloned());
        self.write_to_jail(folder, &jail, &forced)?;
        held.edits.iter().for_each(|(item, edit)| base.set(item, edit.old.clone()));
        self.save_base(folder, &base)?;
        self.ledger.edit_mirror(folder, |mirror| {
            mirror.start_tips.extend_from_slice(&held.start_tips);
            (mirror.host_fingerprint, mirror.built_fingerprint) = (0, 0);
            mirror.identity = if held.is_replaced { (0, 0) } else { mirror.identity };
        });
        Ok(())
    }
}
