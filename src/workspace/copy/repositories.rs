//! Keeping the copy's repositories in step with the user's, and staging what the agent does in them.

use std::path::Path;

use anyhow::Result;

use super::Copy;
use super::ledger::Mirror;
use super::refresh::Checkouts;
use super::stage::{Staged, Staging};
use crate::host::name::{Name, at_or_inside};
use crate::host::text::shown;
use crate::host::tree::HOST;
use crate::workspace::changes::{Changes, RepositoryChange};
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{Edit, Edits, Item, Snapshot, Standing, Value};
use crate::workspace::git::transaction::{Busy, Transaction};
use crate::workspace::git::{layout, objects};

/// What a repository in the copy is to take from the user's.
pub struct Update {
    folder: Name,
    host_fingerprint: u64,
    /// Absent if the copy has no repository there yet.
    jail: Option<Reading>,
    base: Snapshot,
    edits: Edits,
    /// Some of the user's edits clash with the agent's, and must be looked at again.
    is_partial: bool,
}

impl Copy {
    fn note_failure(&mut self, folder: &Name, error: &anyhow::Error) {
        self.notes.insert(format!("git's data did not cross for {}: {error:#}", shown(folder)));
    }

    fn update_mirror(&mut self, folder: &Name, change: impl FnOnce(&mut Mirror)) {
        let mut mirror = self
            .ledger
            .mirrors()
            .get(folder)
            .cloned()
            .unwrap_or_else(|| Mirror { identity: self.objects_identity(folder), ..Mirror::default() });
        change(&mut mirror);
        self.ledger.set_mirror(folder, Some(Mirror { built_fingerprint: 0, ..mirror }));
        self.unstaged_repositories.insert(folder.clone());
    }

    pub(super) fn plan_updates(&mut self, record: &Path, checkouts: &mut Checkouts) -> Vec<Update> {
        let mut updates = Vec::new();
        for folder in std::mem::take(&mut self.dirty_repositories) {
            self.unstaged_repositories.insert(folder.clone());
            match self.plan_update(record, &folder, checkouts) {
                Ok(update) => updates.extend(update),
                Err(error) => self.note_failure(&folder, &error),
            }
        }
        updates
    }

    fn plan_update(&mut self, record: &Path, folder: &Name, checkouts: &mut Checkouts) -> Result<Option<Update>> {
        let mirror = self.ledger.mirrors().get(folder);
        let is_unchanged =
            mirror.is_some_and(|mirror| mirror.host_fingerprint == layout::fingerprint(&HOST, folder, false));
        let is_unknown = mirror.is_none() && (!layout::is_repository(&HOST, folder) || !self.is_copied(folder));
        if is_unchanged || is_unknown {
            return Ok(None);
        }
        let base = self.base(folder)?;
        let host = self.with_repository(record, folder, |host, _| self.read_host(host, &base))?;
        let mut edits = base.edits_to(&host.snapshot);
        let mut update = Update {
            folder: folder.clone(),
            host_fingerprint: host.fingerprint,
            jail: None,
            base,
            edits: Edits::new(),
            is_partial: false,
        };
        if edits.is_empty() {
            self.ledger.set_mirror(
                folder,
                mirror.map(|mirror| Mirror { host_fingerprint: host.fingerprint, ..mirror.clone() }),
            );
            return Ok(None);
        }
        let jail = self.with_repository(record, folder, |_, copy| copy.read(&update.base))?;
        if host.snapshot.0.is_empty() {
            // With work of the agent's in it, it is now the agent's own repository.
            if jail.snapshot == update.base {
                self.drop_mirror(folder)?
            } else {
                self.ledger.set_mirror(folder, None)
            }
            return Ok(None);
        }

        let clashing = Vec::from_iter(
            edits
                .iter()
                .filter(|(item, edit)| jail.snapshot.standing(item, edit, &edits) == Standing::Clash)
                .map(|(item, _)| item.clone()),
        );
        for (item, head) in Vec::from_iter(
            edits
                .iter()
                .filter(|(item, _)| matches!(item, Item::Head { .. }))
                .map(|(item, edit)| (item.clone(), edit.clone())),
        ) {
            let Item::Head { checkout } = &item else { continue };
            let is_member = |other: &Item| match other {
                Item::Head { checkout: of } | Item::Entry { checkout: of, .. } => of == checkout,
                other => jail
                    .snapshot
                    .head(checkout)
                    .and_then(Value::branch)
                    .is_some_and(|branch| *other == Item::Ref(branch.clone())),
            };
            let paths = edits
                .keys()
                .filter(|item| is_member(item))
                .filter_map(|item| if let Item::Entry { path, .. } = item { Some(path) } else { None });
            let files = Vec::from_iter(
                host.tops.get(checkout).into_iter().flat_map(|top| paths.clone().map(|path| top.child(path))),
            );
            if head.old.is_none() && mirror.is_some() && !host.indexes.contains_key(checkout) {
                self.lock_worktree(folder, checkout)?;
            }
            if !clashing.iter().any(is_member) {
                checkouts.urgent.extend(files);
                continue;
            }
            // The user's commits on the same branch are edits like any other, but another branch's files are not.
            if head.old.as_ref().and_then(Value::branch) != head.new.as_ref().and_then(Value::branch) {
                checkouts.blocked.extend(files);
            }
            let operation = layout::OPERATIONS
                .iter()
                .flat_map(|name| at_or_inside(&self.host_changes, &folder.child(checkout).join(name)));
            checkouts.blocked.extend(operation.map(|(path, _)| path.clone()));
            edits.retain(|item, _| !is_member(item));
        }
        edits.retain(|item, _| !clashing.contains(item));
        (update.edits, update.is_partial) = (edits, !clashing.is_empty());
        update.jail = Some(jail).filter(|jail| mirror.is_some() || !jail.snapshot.0.is_empty());
        Ok(Some(update))
    }

    /// Whether the jail is to have this folder of the host's.
    pub(super) fn is_copied(&self, folder: &Name) -> bool {
        let is_known =
            self.host_changes.get(folder).is_some_and(Option::is_some) || self.ledger.get(folder).copy.is_some();
        is_known
            && self.scope().covers(folder)
            && HOST.node(folder).ok().flatten().is_some_and(|node| !self.is_withheld(folder, &node))
    }

    /// Returns whether git in the jail was at work in any of them.
    pub(super) fn apply_updates(&mut self, record: &Path, updates: Vec<Update>) -> bool {
        let mut is_busy = false;
        for update in updates {
            let folder = update.folder.clone();
            match self.apply_update(record, update) {
                Ok(()) => {}
                Err(error) if error.is::<Busy>() => is_busy |= self.dirty_repositories.insert(folder),
                Err(error) => self.note_failure(&folder, &error),
            }
        }
        is_busy
    }

    fn apply_update(
        &mut self,
        record: &Path,
        Update { folder, host_fingerprint, jail, mut base, edits, is_partial }: Update,
    ) -> Result<()> {
        let Some(jail) = jail else {
            let mirror = self.is_copied(&folder).then(|| self.build(record, &folder, false)).transpose()?;
            self.ledger.set_mirror(&folder, mirror);
            return Ok(());
        };
        let ready: Edits = edits
            .iter()
            .filter(|(item, edit)| jail.snapshot.standing(item, edit, &edits) == Standing::Ready)
            .map(|(item, edit)| (item.clone(), edit.clone()))
            .collect();
        if !ready.is_empty() {
            if !self.ledger.mirrors().get(&folder).is_some_and(|mirror| mirror.is_lent) {
                objects::copy_all((&HOST, &folder), (&self.tree, &folder))?;
            }
            self.write_to_jail(record, &folder, &jail, &ready)?;
        }
        let tips = Snapshot(edits.iter().filter_map(|(item, edit)| Some((item.clone(), edit.new.clone()?))).collect())
            .branch_tips();
        edits.into_iter().for_each(|(item, edit)| base.set(&item, edit.new));
        self.save_base(&folder, &base)?;
        self.update_mirror(&folder, |mirror| {
            mirror.start_tips.extend(tips);
            (mirror.host_fingerprint, mirror.copy_fingerprint) = (if is_partial { 0 } else { host_fingerprint }, 0)
        });
        Ok(())
    }

    pub(super) fn write_to_jail(&self, record: &Path, folder: &Name, jail: &Reading, edits: &Edits) -> Result<()> {
        let adjust = |checkout: &Name, index: &mut _| {
            jail.tops.get(checkout).into_iter().for_each(|top| self.flag_hidden(top, index))
        };
        self.with_repository(record, folder, |_, copy| {
            Transaction::begin(copy, jail, edits, None)?.commit("brig: from the host", &adjust)
        })
    }

    /// Rewrites each index of the jail's that has a file which has just been hidden.
    pub(super) fn flag_hidden_entries(&self, record: &Path) {
        let holds_hidden = |folder: &&Name| {
            folder.parent().is_some_and(|top| self.hidden().any(|path| path.starts_with(top)))
                || self.scope().roots.contains(folder)
        };
        for folder in self.ledger.mirrors().keys().filter(holds_hidden) {
            let Ok(jail) = self.with_repository(record, folder, |_, copy| copy.read(&Snapshot::default())) else {
                continue;
            };
            let mut edits = Edits::new();
            for (checkout, top) in &jail.tops {
                let items = self
                    .hidden()
                    .filter_map(|path| path.strip_prefix(top).ok())
                    .map(|path| Item::Entry { checkout: checkout.clone(), path: Name::of(path) });
                let rows = items.filter_map(|item| jail.snapshot.0.get_key_value(&item));
                edits.extend(
                    rows.map(|(item, value)| {
                        (item.clone(), Edit { old: Some(value.clone()), new: Some(value.clone()) })
                    }),
                );
            }
            // If git is at work there, a commit of the stand-in is held instead.
            let _ = (!edits.is_empty()).then(|| self.write_to_jail(record, folder, &jail, &edits));
        }
    }

    pub(super) fn stage_repositories(&mut self, changes: &mut Changes, staging: Staging) -> Staged {
        let mut staged = Staged::default();
        let folders = Vec::from_iter(
            std::mem::take(&mut self.unstaged_repositories).into_iter().chain(self.dirty_repositories.iter().cloned()),
        );
        for folder in std::collections::BTreeSet::from_iter(folders) {
            match self.stage_repository(changes, &folder, staging) {
                Ok(Some(has_changed)) => staged.is_news |= has_changed,
                Ok(None) => staged.has_deferred |= self.unstaged_repositories.insert(folder),
                Err(error) if self.is_live => drop((error, self.unstaged_repositories.insert(folder))),
                Err(error) => {
                    match objects::is_disk_full(&error) {
                        true => {
                            staged.failure =
                                Some(std::io::Error::other(format!("cannot keep the agent's commits: {error:#}")))
                        }
                        false => self.note_failure(&folder, &error),
                    }
                    self.unstaged_repositories.insert(folder);
                }
            }
        }
        staged
    }

    /// Whether the jail's repository is as it was when it last had no edits.
    pub(super) fn is_untouched(&self, folder: &Name) -> bool {
        self.ledger.mirrors().get(folder).is_some_and(|mirror| {
            mirror.copy_fingerprint == layout::fingerprint(&self.tree, folder, false)
                && mirror.identity == self.objects_identity(folder)
        })
    }

    /// Says whether `changes` has changed, or nothing if the repository must be looked at again soon.
    fn stage_repository(&mut self, changes: &mut Changes, folder: &Name, staging: Staging) -> Result<Option<bool>> {
        let mirror = self.ledger.mirrors().get(folder).cloned();
        if self.is_untouched(folder) && !changes.repositories.contains_key(folder) {
            return Ok(Some(false));
        }
        let base = self.base(folder)?;
        let jail = self.with_repository(&changes.record, folder, |_, copy| copy.read(&base))?;
        let (edits, hash) =
            (base.edits_to(&jail.snapshot), jail.snapshot.hash_kind().or(base.hash_kind()).unwrap_or_default());
        for file in jail.damaged.iter().filter(|_| !self.is_live) {
            self.notes
                .insert(format!("the agent left {} damaged, so that was passed over", shown(&folder.child(file))));
        }
        if edits.is_empty() {
            self.ledger.set_mirror(
                folder,
                mirror.map(|mirror| Mirror {
                    copy_fingerprint: jail.fingerprint,
                    identity: self.objects_identity(folder),
                    ..mirror
                }),
            );
            return Ok(Some(changes.repositories.remove(folder).is_some()));
        }
        let earlier = changes.repositories.get(folder).filter(|earlier| earlier.edits == edits);
        if earlier.is_some() && self.is_live {
            return Ok(Some(false));
        }
        // Half way through `rm -r .git`, it looks like a repository whose branches were deleted.
        let has_lost_data = edits.iter().any(|(item, edit)| {
            edit.new.is_none()
                && match item {
                    Item::Entry { checkout, .. } => !jail.indexes.contains_key(checkout),
                    _ => true,
                }
        });
        if self.is_live
            && staging.lands
            && has_lost_data
            && self.shrinking.insert(folder.clone(), jail.fingerprint) != Some(jail.fingerprint)
        {
            return Ok(None);
        }
        if edits.iter().any(|(item, edit)| !edit.needs(item).is_empty()) {
            let quarantine = changes.quarantine(folder);
            // A shallow clone's commits lack their parents, and are whole all the same.
            if let (true, Ok(shallow)) = (base.tips().is_empty(), self.tree.read(&folder.join("shallow"), 64 << 20)) {
                crate::host::tree::Tree::create(&quarantine.folder)?.write("shallow-of-jail".as_ref(), &shallow)?;
                // The file must land with the refs, though the watcher may not have reported it yet.
                let file = folder.child("shallow");
                if self.ledger.get(&file).copy.is_none() {
                    self.copy_changes.insert(file.clone(), self.tree.node(&file)?);
                }
            }
            quarantine.import(hash, &self.tree)?;
        }
        let is_replaced = !jail.snapshot.0.is_empty()
            && mirror.as_ref().is_some_and(|mirror| mirror.identity != self.objects_identity(folder));
        let (is_seen, start_tips) = (
            earlier.is_some_and(|earlier| earlier.is_seen),
            mirror.map(|mirror| mirror.start_tips).unwrap_or_default(),
        );
        changes.repositories.insert(
            folder.clone(),
            RepositoryChange { hash, edits, tops: jail.tops, start_tips, is_replaced, is_seen },
        );
        Ok(Some(true))
    }

    /// Takes the agent's side of `edits` for agreed. Wherever the host differs from that, refresh puts the copy right.
    pub(super) fn settle_edits(&mut self, folder: &Name, edits: &Edits) {
        let mut settle = || -> Result<()> {
            let mut base = self.base(folder)?;
            edits.iter().for_each(|(item, edit)| base.set(item, edit.new.clone()));
            if base.hash_kind().is_none() {
                self.ledger.set_mirror(folder, None);
                return Ok(());
            }
            self.save_base(folder, &base)?;
            let identity = self.objects_identity(folder);
            self.update_mirror(folder, |mirror| {
                (mirror.host_fingerprint, mirror.copy_fingerprint, mirror.identity) = (0, 0, identity)
            });
            Ok(())
        };
        if let Err(error) = settle() {
            self.note_failure(folder, &error);
        }
        self.dirty_repositories.insert(folder.clone());
    }
}
