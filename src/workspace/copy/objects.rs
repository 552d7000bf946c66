//! Giving a repository in the copy the user's objects, less those that are withheld.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use gix::ObjectId;

use super::Copy;
use super::withheld::{Suspects, Withheld};
use crate::host::name::Name;
use crate::host::tree::HOST;
use crate::workspace::git::objects;
use crate::workspace::git::packs::Pack;
use crate::workspace::git::quarantine::alternate;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::Snapshot;
use crate::workspace::git::supply::Supply;

/// `git gc` may move objects while they are being brought.
const TRIES: usize = 3;

fn ids(all: &[Withheld]) -> HashSet<ObjectId> {
    all.iter().filter_map(Withheld::object_id).collect()
}

impl Copy {
    /// Fills a repository that has no objects yet, and returns what is withheld.
    pub(super) fn build_objects(&self, folder: &Name, host: &Reading, is_lent: bool) -> Result<Vec<Withheld>> {
        let (store, file) = (self.lent_store(folder), folder.join("objects/info/alternates"));
        if self.scope().hidden.cover(&folder.join("objects")) {
            return Ok(Vec::new());
        } else if is_lent {
            store.prepare(host.snapshot.hash_kind().unwrap_or_default(), &self.ledger.header.secrets.searched)?;
            self.tree.write(&file, &alternate(&store.in_jail().join("objects")))?;
        } else if let Ok(lines) = HOST.read(&file, 1 << 20) {
            self.tree.write(&file, &lines)?;
        }
        self.bring_objects(folder, host, is_lent, false)
    }

    /// Brings in the objects that have come without any edit, as they do when a shallow clone is deepened.
    pub(super) fn refresh_stores(&mut self, folders: &BTreeSet<Name>) {
        for folder in folders {
            let is_current = || self.object_stamps.get(folder) == Some(&objects::stamps(&HOST, folder));
            if self.ledger.mirrors().contains_key(folder)
                && !is_current()
                && let Err(error) = self.refresh_objects(folder)
            {
                self.note_failure(folder, &error);
            }
        }
    }

    /// Brings in the objects that the user's repository has gained since it was built.
    pub(super) fn refresh_objects(&mut self, folder: &Name) -> Result<()> {
        if self.scope().hidden.cover(&folder.join("objects")) {
            return Ok(());
        }
        self.object_stamps.insert(folder.clone(), objects::stamps(&HOST, folder));
        let host = self.read_host(folder, &Snapshot::default())?;
        let is_lent = self.ledger.mirrors().get(folder).is_some_and(|mirror| mirror.is_lent);
        let now = self.bring_objects(folder, &host, is_lent, true)?;
        self.ledger.edit_mirror(folder, |mirror| mirror.withheld = now);
        Ok(())
    }

    /// Judges and adds what the jail lacks, and returns what is withheld. Unless the repository `is_in_use`, what the
    /// user no longer has is dropped.
    fn bring_objects(&self, folder: &Name, host: &Reading, is_lent: bool, is_in_use: bool) -> Result<Vec<Withheld>> {
        let Some(hash) = host.snapshot.hash_kind() else { return Ok(Vec::new()) };
        let lent = is_lent.then(|| self.lent_store(folder).tree()).transpose()?;
        let store = lent.as_ref().map_or(Supply::copies(&self.tree, folder), |tree| Supply::links(tree, "".as_ref()));
        let git = self.quarantine(folder);
        let last = self.ledger.mirrors().get(folder).map_or(&[][..], |mirror| &mirror.withheld);
        let (mut withheld, doubted) = if is_in_use { (last.to_vec(), HashSet::new()) } else { (Vec::new(), ids(last)) };
        for _ in 0..TRIES {
            // In this order, since git writes a pack before it removes what is in it.
            let mut loose = objects::loose_ids(&HOST, folder);
            let packs = Vec::from_iter(Pack::all(&HOST, folder, hash).into_iter().flatten());
            let cruft = packs.iter().filter(|pack| pack.is_cruft && !store.has_pack(pack, &ids(last)));
            let others = cruft.flat_map(Pack::ids).chain(doubted.iter().copied()).collect();
            let suspects = Suspects { loose: &loose - &store.loose_ids(), others, earlier: &withheld };
            let mut now = self.uncommitted_secrets(folder, host, hash, suspects)?;
            now.iter().for_each(|object| _ = loose.remove(&object.id));
            let unwanted = ids(&now);
            // The agent made what the jail has already, and may commit it. The user's file stays out all the same.
            now.retain(|it| {
                withheld.iter().any(|old| old.id == it.id) || self.tree.kind(&folder.join(it.file())).is_none()
            });
            self.replace_objects(folder, &withheld, &now)?;
            withheld = now;

            if is_lent && !is_in_use {
                store.keep_only(&loose, &packs, &unwanted)?;
            }
            let mut is_whole = store.add_loose(folder, loose.difference(&store.loose_ids()))?;
            for pack in &packs {
                is_whole &= store.add_pack(&git, hash, pack, &unwanted)?;
            }
            if is_whole {
                break;
            }
        }
        if !is_lent {
            objects::copy_lfs((&HOST, folder), (&self.tree, folder))?;
        }
        Ok(withheld)
    }

    /// Puts a replacement for each object that is withheld `now` in the jail's own store. That of an `earlier` one goes
    /// once the user has committed it, or dropped its stash.
    fn replace_objects(&self, folder: &Name, earlier: &[Withheld], now: &[Withheld]) -> std::io::Result<()> {
        let is_outdated = |old: &&Withheld| now.iter().all(|it| (&it.id, it.is_stashed) != (&old.id, old.is_stashed));
        earlier.iter().filter(is_outdated).try_for_each(|object| self.tree.remove_tree(&folder.join(object.file())))?;
        let mut missing = now.iter().filter(|object| self.tree.kind(&folder.join(object.file())).is_none());
        missing.try_for_each(|object| self.tree.write(&folder.join(object.file()), &object.replacement()?))
    }
}
