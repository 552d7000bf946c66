//! Putting an earlier session's held changes into a new copy, so that the agent carries on with them.

use anyhow::Result;

use super::Copy;
use super::ledger::{Entry, View};
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::tree::Tree;
use crate::workspace::changes::Changes;
use crate::workspace::git::objects;
use crate::workspace::git::snapshot::{Edit, Edits, Item, Snapshot};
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

    pub fn replay(&mut self, held: &Changes, record: &std::path::Path) -> Result<()> {
        let files = Vec::from_iter(held.files.iter());
        if let Some((path, _)) = files.iter().find(|(path, _)| !self.scope().covers(path)) {
            anyhow::bail!("{} is no longer in the copy; apply or discard it first", crate::host::text::shown(path));
        }
        for (path, change) in files.iter().rev().filter(|(_, change)| change.new.is_none()) {
            let _ = self
                .tree
                .place(path)
                .and_then(|place| if change.is_folder() { place.remove_empty_folder() } else { place.remove() });
        }
        for (path, change) in &files {
            match change.new {
                Some(new) if new.is_folder() && self.tree.node(path)?.is_some_and(|now| now.is_folder()) => {
                    self.tree.place(path)?.set_mode(new.mode | 0o700)?
                }
                Some(new) if new.is_folder() => drop(self.put(path, None, |place| place.make_folder(Some(new.mode)))?),
                Some(new) => drop(self.put(path, None, |place| place.make_copy(&held.source(change)?, &new))?),
                None => {}
            }
            self.rebase(path, change.old, held.base(change).as_deref());
        }
        for (folder, repository) in &held.repositories {
            if let Ok(quarantine) = Tree::at(&held.quarantine(folder).folder) {
                objects::copy_all((&quarantine, "".as_ref()), (&self.tree, folder))?;
            }
            self.replay_edits(record, folder, &repository.edits, &repository.start_tips, repository.is_replaced)?;
        }
        self.scan(Dirty::everything(), None)?;
        self.refresh(record);
        Ok(self.ledger.save()?)
    }

    fn replay_edits(
        &mut self,
        record: &std::path::Path,
        folder: &Name,
        edits: &Edits,
        start_tips: &[String],
        is_replaced: bool,
    ) -> Result<()> {
        if edits.get(&Item::Repository).is_some_and(|edit| edit.new.is_none()) {
            return Ok(crate::workspace::git::layout::remove_managed(&self.tree, folder)?);
        }
        let (mut base, jail) =
            (self.base(folder)?, self.with_repository(record, folder, |_, copy| copy.read(&Snapshot::default()))?);
        let forced = edits.iter().map(|(item, edit)| {
            (item.clone(), Edit { old: jail.snapshot.0.get(item).cloned(), new: edit.new.clone() })
        });
        self.write_to_jail(record, folder, &jail, &forced.collect())?;
        if let Some(mut mirror) = self.ledger.mirrors().get(folder).cloned() {
            edits.iter().for_each(|(item, edit)| base.set(item, edit.old.clone()));
            self.save_base(folder, &base)?;
            mirror.start_tips.extend_from_slice(start_tips);
            (mirror.host_fingerprint, mirror.built_fingerprint) = (0, 0);
            mirror.identity = if is_replaced { (0, 0) } else { mirror.identity };
            self.ledger.set_mirror(folder, Some(mirror));
        }
        Ok(())
    }
}
