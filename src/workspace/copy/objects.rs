//! Giving a repository in the copy the user's objects, less those that are withheld.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Copy;
use super::ledger::Mirror;
use super::withheld::{Suspects, Withheld, packed};
use crate::host::name::Name;
use crate::host::text::shown;
use crate::host::tree::HOST;
use crate::workspace::git::objects;
use crate::workspace::git::packs::Pack;
use crate::workspace::git::quarantine::alternate;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{HashKind, Snapshot};

/// A copy of a larger store takes long enough to be explained.
const LARGE_STORE_BYTES: u64 = 256 << 20;

fn without(mut ids: BTreeSet<String>, withheld: &[Withheld]) -> BTreeSet<String> {
    withheld.iter().for_each(|object| _ = ids.remove(&object.id));
    ids
}

impl Copy {
    /// Fills a repository that has no objects yet. Returns what is withheld, and whether the rest is lent.
    pub(super) fn build_objects(
        &self,
        folder: &Name,
        (host, hash): (&Reading, HashKind),
        may_lend: bool,
    ) -> Result<(Vec<Withheld>, bool)> {
        let (store, file) = (self.lent_store(folder), folder.join("objects/info/alternates"));
        let (searched, had) = if may_lend { (store.revalidate()?, store.loose_ids()) } else { Default::default() };
        let loose = objects::loose_ids(&HOST, folder);
        let cruft = Vec::from_iter(Pack::all(&HOST, folder, hash).into_iter().flatten().filter(|pack| pack.is_cruft));
        let packs = cruft.iter().filter(|pack| !searched.contains(&pack.path)).collect();
        let withheld =
            self.uncommitted_secrets(folder, host, hash, Suspects { loose: &loose - &had, packs, earlier: &[] })?;
        let (loose, is_lent) = (without(loose, &withheld), may_lend && packed(folder, &withheld).is_empty());
        if is_lent {
            store.fill(&had, &loose, &Vec::from_iter(cruft.iter().map(|pack| &*pack.path)))?;
            self.tree.write(&file, &alternate(&store.in_jail().join("objects")))?;
        } else if self.scope().hidden.cover(&folder.join("objects")) {
            return Ok((withheld, false));
        } else if let Ok(lines) = HOST.read(&file, 1 << 20) {
            self.tree.write(&file, &lines)?;
        }
        let own = if is_lent { BTreeSet::new() } else { loose };
        self.copy_objects(folder, hash, &own, &withheld, is_lent)?;
        Ok((withheld, is_lent))
    }

    /// Brings in the objects that the user's repository has gained since it was built.
    pub(super) fn refresh_objects(&mut self, folder: &Name) -> Result<()> {
        let host = self.read_host(folder, &Snapshot::default())?;
        let is_shown = !self.scope().hidden.cover(&folder.join("objects"));
        let Some(hash) = host.snapshot.hash_kind().filter(|_| is_shown) else { return Ok(()) };
        let Mirror { withheld: earlier, is_lent, .. } = self.ledger.mirrors().get(folder).cloned().unwrap_or_default();
        let mut loose = &objects::loose_ids(&HOST, folder) - &objects::loose_ids(&self.tree, folder);
        if is_lent {
            loose = &loose - &self.lent_store(folder).loose_ids();
        }
        let suspects = Suspects { loose: loose.clone(), packs: Vec::new(), earlier: &earlier };
        let withheld = self.uncommitted_secrets(folder, &host, hash, suspects)?;
        // The user has committed these.
        for object in earlier.iter().filter(|object| withheld.iter().all(|it| it.id != object.id)) {
            self.tree.remove_tree(&folder.join(object.file()))?;
            loose.insert(object.id.clone());
        }
        self.copy_objects(folder, hash, &without(loose, &withheld), &withheld, is_lent)?;
        self.ledger.edit_mirror(folder, |mirror| mirror.withheld = withheld);
        Ok(())
    }

    /// Adds the `loose` objects, a replacement for each of `withheld`, and all else unless that `is_lent`.
    fn copy_objects(
        &self,
        folder: &Name,
        hash: HashKind,
        loose: &BTreeSet<String>,
        withheld: &[Withheld],
        is_lent: bool,
    ) -> Result<()> {
        for object in withheld.iter().filter(|it| self.tree.kind(&folder.join(it.file())).is_none()) {
            self.tree.write(&folder.join(object.file()), &object.replacement()?)?;
        }
        objects::copy_loose(folder, loose, &self.tree)?;
        if is_lent {
            return Ok(());
        }
        let unwanted = withheld.iter().filter_map(Withheld::object_id).collect();
        self.quarantine(folder).copy_packs(hash, &unwanted, &self.tree)
    }

    /// Says why a large store was not lent.
    pub(super) fn note_own_store(&mut self, folder: &Name, mirror: &Mirror) {
        if !packed(folder, &mirror.withheld).is_empty() && objects::size(folder) > LARGE_STORE_BYTES {
            self.notes.insert(format!(
                "the objects of {} had to be copied, to leave out a secret that a `git add` or a stash left among them. \
                 For a faster start, unstage it or drop that stash, and run: git gc --prune=now",
                shown(folder)
            ));
        }
    }
}
