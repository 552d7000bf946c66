//! Keeping the copy's repositories in step with the user's, and staging what the agent does in them.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Copy;
use super::ledger::Mirror;
use super::refresh::Blocked;
use super::scan::TICK;
use super::stage::{Staged, Staging};
use crate::host::name::{Name, paths_at_or_inside};
use crate::host::node::{Node, now_ns};
use crate::host::text::shown;
use crate::host::tree::{HOST, Tree};
use crate::workspace::branch::Branch;
use crate::workspace::changes::{Changes, RepositoryChange};
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{Edit, Edits, Item, Snapshot, Standing, Value, entry_edits, needs};
use crate::workspace::git::transaction::{Busy, Transaction};
use crate::workspace::git::{layout, objects, tips};
use crate::workspace::ignores::Ignores;

/// What a repository in the copy is to take from the user's.
pub struct Update {
    folder: Name,
    /// Zero if some of the user's edits clash with the agent's, and must be looked at again.
    host_fingerprint: u64,
    /// Absent if the copy has no repository there yet.
    jail: Option<Reading>,
    base: Snapshot,
    edits: Edits,
}

/// What staging found in a repository.
enum Found {
    Nothing,
    News,
    /// It is still changing, and must be looked at again soon.
    Unsettled,
}

/// Whether a checkout is another one on each side, given the user's move of HEAD that cannot cross.
/// If the agent has only staged something on the branch, the user's commits there are edits like any other.
fn has_diverged(users: &Edit, jails: Option<&Value>) -> bool {
    let [old, new] = [&users.old, &users.new].map(Option::as_ref);
    jails != new && (jails != old || old.and_then(Value::branch) != new.and_then(Value::branch))
}

impl Copy {
    pub(super) fn note_failure(&mut self, folder: &Name, error: &anyhow::Error) {
        self.notes.insert(format!("git's data did not cross for {}: {error:#}", shown(folder)));
    }

    fn update_mirror(&mut self, folder: &Name, change: impl FnOnce(&mut Mirror)) {
        let new = || Mirror { identity: self.objects_identity(folder), ..Mirror::default() };
        let mut mirror = self.ledger.mirrors().get(folder).cloned().unwrap_or_else(new);
        change(&mut mirror);
        self.ledger.set_mirror(folder, Some(Mirror { built_fingerprint: 0, ..mirror }));
        self.unstaged_repositories.insert(folder.clone());
    }

    pub(super) fn plan_updates(&mut self, urgent: &mut BTreeSet<Name>) -> Vec<Update> {
        let mut updates = Vec::new();
        for folder in std::mem::take(&mut self.dirty_repositories) {
            self.unstaged_repositories.insert(folder.clone());
            let mut blocked = Blocked::default();
            match self.plan_update(&folder, urgent, &mut blocked) {
                Ok(update) => {
                    updates.extend(update);
                    self.blocked.insert(folder, blocked);
                }
                Err(error) => self.note_failure(&folder, &error),
            }
        }
        updates
    }

    fn plan_update(
        &mut self,
        folder: &Name,
        urgent: &mut BTreeSet<Name>,
        blocked: &mut Blocked,
    ) -> Result<Option<Update>> {
        let mirror = self.ledger.mirrors().get(folder);
        let is_unchanged =
            mirror.is_some_and(|mirror| mirror.host_fingerprint == layout::fingerprint(&HOST, folder, false));
        let is_unknown = mirror.is_none() && !self.is_copied_repository(folder);
        if is_unchanged || is_unknown {
            return Ok(None);
        }
        let (is_known, base) = (mirror.is_some(), self.base(folder)?);
        let host = self.read_host(folder, &base)?;
        let mut edits = base.edits_to(&host.snapshot);
        if edits.is_empty() {
            self.ledger.edit_mirror(folder, |mirror| mirror.host_fingerprint = host.fingerprint);
            return Ok(None);
        }
        let jail = self.read_jail(folder, &base)?;
        if host.snapshot.0.is_empty() {
            // With work of the agent's in it, it is now the agent's own repository.
            if jail.snapshot == base {
                self.drop_mirror(folder)?
            } else {
                self.ledger.set_mirror(folder, None)
            }
            return Ok(None);
        }

        let clashing = jail.snapshot.select(&edits, Standing::Clash);
        for (item, head) in edits.clone() {
            let Item::Head { checkout } = &item else { continue };
            if head.old.is_none() && is_known && !host.indexes.contains_key(checkout) {
                self.lock_worktree(folder, checkout)?;
            }
            let top = host.tops.get(checkout);
            let files = Vec::from_iter(entry_edits(&edits, checkout).filter_map(|(path, _)| Some(top?.child(path))));
            let branch = jail.snapshot.branch(checkout);
            let is_member = |item: &Item| item.checkout() == Some(checkout) || Some(item) == branch.as_ref();
            if clashing.keys().any(is_member) {
                let marks = layout::OPERATIONS.iter().map(|name| folder.child(checkout).child(name));
                blocked.files.extend(marks.flat_map(|mark| paths_at_or_inside(&self.host_changes, &mark)));
                if has_diverged(&head, jail.snapshot.head(checkout)) {
                    blocked.files.extend(files);
                    blocked.tops.extend(top.map(|top| (checkout.clone(), top.clone())));
                }
                edits.retain(|item, _| !is_member(item));
            } else {
                urgent.extend(files);
            }
        }
        edits.retain(|item, _| !clashing.contains_key(item));
        let host_fingerprint = if clashing.is_empty() { host.fingerprint } else { 0 };
        let jail = Some(jail).filter(|jail| is_known || !jail.snapshot.0.is_empty());
        Ok(Some(Update { folder: folder.clone(), host_fingerprint, jail, base, edits }))
    }

    /// Whether the host has a repository there, and the jail is to have it.
    pub(super) fn is_copied_repository(&self, folder: &Name) -> bool {
        (self.host_changes.get(folder).is_some_and(Option::is_some) || self.ledger.get(folder).copy.is_some())
            && self.scope().covers(folder)
            && layout::is_repository(&HOST, folder)
            && HOST.find(folder).is_some_and(|node| !self.is_withheld(folder, &node))
    }

    /// Returns whether git in the jail was at work in any of them.
    pub(super) fn apply_updates(&mut self, updates: Vec<Update>) -> bool {
        let mut is_busy = false;
        for update in updates {
            let folder = update.folder.clone();
            match self.apply_update(update) {
                Ok(()) => {}
                Err(error) if error.is::<Busy>() => is_busy |= self.dirty_repositories.insert(folder),
                Err(error) => self.note_failure(&folder, &error),
            }
        }
        is_busy
    }

    fn apply_update(&mut self, Update { folder, host_fingerprint, jail, mut base, edits }: Update) -> Result<()> {
        let Some(jail) = jail else {
            let mirror = self.is_copied_repository(&folder).then(|| self.build(&folder, false)).transpose()?;
            self.ledger.set_mirror(&folder, mirror);
            return Ok(());
        };
        let ready = jail.snapshot.select(&edits, Standing::Ready);
        self.refresh_objects(&folder)?;
        if !ready.is_empty() {
            self.write_to_jail(&folder, &jail, &ready)?;
        }
        let mut moved = Snapshot::default();
        moved.apply(&edits);
        base.apply(&edits);
        self.save_base(&folder, &base)?;
        let tips = tips::of_user(self.scope(), &folder, &moved);
        self.update_mirror(&folder, |mirror| {
            mirror.start_tips.extend(tips);
            (mirror.host_fingerprint, mirror.copy_fingerprint) = (host_fingerprint, 0)
        });
        Ok(())
    }

    pub(super) fn write_to_jail(&self, folder: &Name, jail: &Reading, edits: &Edits) -> Result<()> {
        let adjust = |checkout: &Name, index: &mut _| {
            jail.tops.get(checkout).into_iter().for_each(|top| self.flag_hidden(top, index))
        };
        let quarantine = self.quarantine(folder);
        Transaction::begin(quarantine.side(&self.tree), jail, edits, None)?.commit("brig: from the host", &adjust)
    }

    /// Rewrites each index of the jail's that has a hidden file. Returns whether git was at work in one, which is then left.
    pub(super) fn flag_hidden_entries(&self) -> bool {
        let holds_hidden = |folder: &&Name| {
            folder.parent().is_some_and(|top| self.hidden().any(|path| path.starts_with(top)))
                || self.scope().roots.contains(folder)
        };
        let flag = |folder: &Name| -> Result<()> {
            let (jail, mut edits) = (self.read_jail(folder, &Snapshot::default())?, Edits::new());
            for (checkout, top) in &jail.tops {
                for item in self.hidden_in(top).map(|path| Item::entry(checkout, path)) {
                    let value = jail.snapshot.0.get(&item).cloned();
                    edits.extend(value.is_some().then(|| (item, Edit { old: value.clone(), new: value })));
                }
            }
            if edits.is_empty() { Ok(()) } else { self.write_to_jail(folder, &jail, &edits) }
        };
        let errors = self.ledger.mirrors().keys().filter(holds_hidden).filter_map(|folder| flag(folder).err());
        errors.filter(|error| error.is::<Busy>()).count() > 0
    }

    pub(super) fn stage_repositories(&mut self, changes: &mut Changes, staging: Staging) -> Staged {
        let mut staged = Staged::default();
        for folder in &std::mem::take(&mut self.unstaged_repositories) | &self.dirty_repositories {
            match self.stage_repository(changes, &folder, staging) {
                Ok(Found::Nothing) => continue,
                Ok(Found::News) => {
                    staged.is_news = true;
                    continue;
                }
                Ok(Found::Unsettled) => staged.has_deferred = true,
                Err(_) if self.is_live => {}
                Err(error) if objects::is_disk_full(&error) => {
                    staged.failure = Some(std::io::Error::other(format!("cannot keep the agent's commits: {error:#}")))
                }
                Err(error) => self.note_failure(&folder, &error),
            }
            self.unstaged_repositories.insert(folder);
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

    fn stage_repository(&mut self, changes: &mut Changes, folder: &Name, staging: Staging) -> Result<Found> {
        // Commits on a detached HEAD count as edits only at the end, so earlier rounds have passed over them.
        let may_have_detached = !self.is_live && self.scope().branch.as_ref().is_some_and(|it| it.folder == *folder);
        if !may_have_detached && self.is_untouched(folder) && !changes.repositories.contains_key(folder) {
            return Ok(Found::Nothing);
        }
        let (base, identity) = (self.base(folder)?, self.objects_identity(folder));
        let jail = self.read_jail(folder, &base)?;
        for file in jail.damaged.iter().filter(|_| !self.is_live).map(|file| shown(&folder.child(file))) {
            self.notes.insert(format!("the agent left {file} damaged, so that was passed over"));
        }
        // `git clone` points HEAD at no valid name until it has fetched. Without a HEAD, what landed would be no repository.
        let is_new = base.hash_kind().is_none() && jail.snapshot.hash_kind().is_some();
        let has_head = jail.snapshot.0.contains_key(&Item::head(&Name::default()));
        anyhow::ensure!(!(self.is_live && is_new) || has_head, "it is still being made");
        let mut edits = self.agents_work(folder, base.edits_to(&jail.snapshot));
        edits.extend(self.detached_work(folder, &base, &jail.snapshot)?);
        // Landing tells from HEAD's edit that the user is elsewhere, so it gets one though the agent has stayed.
        for checkout in self.blocked.get(folder).into_iter().flat_map(|blocked| blocked.tops.keys()) {
            let head = jail.snapshot.head(checkout).cloned();
            if !edits.is_empty() && head.is_some() {
                edits.entry(Item::head(checkout)).or_insert(Edit { old: head.clone(), new: head });
            }
        }
        if edits.is_empty() {
            self.ledger.edit_mirror(folder, |it| (it.copy_fingerprint, it.identity) = (jail.fingerprint, identity));
            return Ok(changes.repositories.remove(folder).map_or(Found::Nothing, |_| Found::News));
        }
        let earlier = changes.repositories.get(folder).filter(|earlier| earlier.edits == edits);
        if earlier.is_some() && self.is_live {
            return Ok(Found::Nothing);
        }
        if self.is_live && staging.lands && self.is_shrinking(folder, &jail, &edits) {
            return Ok(Found::Unsettled);
        }
        let hash = jail.snapshot.hash_kind().or(base.hash_kind()).unwrap_or_default();
        if !needs(&edits).is_empty() {
            if base.tips().is_empty() {
                self.stage_shallow(folder)?;
            }
            changes.quarantine(folder).import(hash, &self.tree)?;
        }
        let mirror = self.ledger.mirrors().get(folder);
        let is_replaced = !jail.snapshot.0.is_empty() && mirror.is_some_and(|mirror| mirror.identity != identity);
        let start_tips = mirror.map(|mirror| mirror.start_tips.clone()).unwrap_or_default();
        let withheld = mirror.iter().flat_map(|mirror| &mirror.withheld).map(|it| it.id.clone()).collect();
        let is_seen = earlier.is_some_and(|earlier| earlier.is_seen);
        let change = RepositoryChange { hash, edits, tops: jail.tops, start_tips, withheld, is_replaced, is_seen };
        changes.repositories.insert(folder.clone(), change);
        Ok(Found::News)
    }

    /// Those of the agent's edits to a repository that may land or must be held.
    fn agents_work(&self, folder: &Name, mut edits: Edits) -> Edits {
        match &self.scope().branch {
            Some(branch) if branch.folder == *folder => edits.retain(|item, edit| Branch::is_work(item, edit)),
            Some(_) if Ignores::new(&self.tree, self.scope()).is_within_ignored(folder) => edits.clear(),
            _ => {}
        }
        edits
    }

    /// Whether git in the jail has locked or written an index since the scan. What has been staged may then have a
    /// checkout's HEAD and lack its files.
    pub fn is_outrun(&self, changes: &Changes) -> bool {
        let is_recent = |it: Node| (self.seen_until_ns - TICK.as_nanos() as i64..=now_ns()).contains(&it.changed_ns);
        let locks = changes.repositories.keys().flat_map(|folder| layout::index_locks(&self.tree, folder));
        // The lock first, since it becomes the index.
        let mut files = locks.flat_map(|lock| [lock.to_path_buf(), lock.with_extension("")]);
        self.is_live && files.any(|file| self.tree.find(&file).is_some_and(is_recent))
    }

    /// Whether it has lost data and has not held still since. Half way through `rm -r .git`, its branches look deleted.
    fn is_shrinking(&self, folder: &Name, jail: &Reading, edits: &Edits) -> bool {
        let is_unstaged =
            |item: &Item| matches!(item, Item::Entry { checkout, .. } if jail.indexes.contains_key(checkout));
        edits.iter().any(|(item, edit)| edit.new.is_none() && !is_unstaged(item))
            && layout::is_in_flux(&self.tree, folder)
    }

    /// A shallow clone's commits lack their parents, and are whole all the same.
    fn stage_shallow(&mut self, folder: &Name) -> std::io::Result<()> {
        let file = folder.child("shallow");
        let Ok(shallow) = self.tree.read(&file, 64 << 20) else { return Ok(()) };
        Tree::create(&self.quarantine(folder).folder)?.write("shallow-of-jail".as_ref(), &shallow)?;
        // The file must land with the refs, though the watcher may not have reported it yet.
        if self.ledger.get(&file).copy.is_none() {
            self.copy_changes.insert(file.clone(), self.tree.node(&file)?);
        }
        Ok(())
    }

    /// Takes the agent's side of `edits` for agreed. Wherever the host differs from that, refresh puts the copy right.
    pub(super) fn settle_edits(&mut self, folder: &Name, edits: &Edits) {
        let mut settle = || -> Result<()> {
            let mut base = self.base(folder)?;
            base.apply(edits);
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
