//! Leaving the copy fit for the next session: nothing of the jail's stays in it unless it landed.

use std::io;

use super::Copy;
use super::ledger::{Entry, View};
use crate::host::name::Name;
use crate::host::node::Node;
use crate::workspace::git::layout;
use crate::workspace::merge::Bases;

impl Copy {
    /// Call it once no jailed process is left, and the copy has been scanned.
    pub(super) fn reset(&mut self) -> io::Result<()> {
        for folder in std::mem::take(&mut self.shut) {
            if let Some(node) = self.tree.find(&folder).filter(|node| node.is_folder()) {
                self.tree.place(&folder)?.set_mode(node.mode | 0o700)?;
            }
        }
        let changes = std::mem::take(&mut self.copy_changes);
        for (path, now) in &changes {
            match self.ledger.get(path).copy.filter(Node::is_folder).zip(now.filter(Node::is_folder)) {
                Some((was, _)) => self.tree.place(path)?.set_mode(was.mode | 0o700)?,
                None => self.forget(path)?,
            }
        }
        // Placeholders, and files that differ from the host's in what did not count as a change.
        let is_leftover = |entry: &Entry| {
            let Some(copy) = entry.copy else { return false };
            let is_linked = !copy.is_folder() && copy.links > 1;
            let has_other_time =
                |host: Node| !host.is_folder() && host.inode != 0 && host.modified_ns != copy.modified_ns;
            entry.view == View::Absent || is_linked || entry.host.is_none_or(has_other_time)
        };
        let leftovers = self.ledger.entries().iter().filter(|(_, entry)| is_leftover(entry)).map(|(path, _)| path);
        let leftovers = Vec::from_iter(leftovers.chain(&self.strays).chain(&self.scope().shared.paths).cloned());
        leftovers.iter().try_for_each(|path| self.forget(path))?;
        self.strays.clear();
        self.pass_folder_times(changes.keys().chain(&leftovers), (&crate::host::tree::HOST, &self.tree));

        for folder in self.ledger.header.git_folders.clone() {
            match self.ledger.mirrors().get(&folder).map(|mirror| mirror.built_fingerprint) {
                Some(built) if built == 0 || built == layout::fingerprint(&self.tree, &folder, true) => {}
                Some(_) => self.ledger.edit_mirror(&folder, |mirror| mirror.built_fingerprint = 0),
                None => self.forget_managed(&folder)?,
            }
        }
        self.temporaries.clear()
    }

    /// The agent may have made a repository of a folder whose files have such names.
    fn forget_managed(&mut self, folder: &Name) -> io::Result<()> {
        layout::remove_managed(&self.tree, folder)?;
        let inner = crate::host::name::inside(self.ledger.entries(), folder).map(|(path, _)| path);
        let managed =
            Vec::from_iter(inner.filter(|path| path.strip_prefix(folder).is_ok_and(layout::is_managed)).cloned());
        self.ledger.header.git_folders.remove(folder);
        managed.iter().try_for_each(|path| self.forget(path))
    }

    /// Drops the bases that no entry needs, once they are most of the file.
    fn compact_bases(&mut self) -> io::Result<()> {
        let needed: u64 =
            self.ledger.entries().values().filter_map(|entry| entry.base).map(|base| u64::from(base.length)).sum();
        if self.bases.size() < 2 * needed + (4 << 20) {
            return Ok(());
        }
        let file = self.folder.join("bases");
        std::fs::remove_file(&file)?;
        let old = std::mem::replace(&mut self.bases, Bases::open(&file)?);
        for (path, entry) in self.ledger.entries().clone().into_iter().filter(|(_, entry)| entry.base.is_some()) {
            let base = old.get(entry.base).and_then(|content| self.bases.add(&content));
            self.ledger.set(&path, Entry { base, ..entry });
        }
        Ok(())
    }

    /// After an error, the copy must not be used again.
    pub fn close(mut self) -> io::Result<()> {
        // Much that must be copied again is better copied before the next agent starts.
        let is_current = self.copy_changes.is_empty() && !self.is_behind && self.scope().branch.is_none();
        let stamp = self.folder.join(super::CLOSED);
        if is_current {
            std::fs::write(stamp, "\n")?
        } else {
            crate::host::files::remove_tree(&stamp)?
        }
        self.reset()?;
        self.compact_bases()?;
        self.ledger.save()
    }
}
