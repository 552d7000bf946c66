//! Making a repository's managed files in the copy, from the user's.

use std::path::Path;

use anyhow::Result;

use super::ledger::{Mirror, View};
use super::{Copy, lent_path};
use crate::host::name::Name;
use crate::host::tree::HOST;
use crate::workspace::git::index::{Index, stat_of};
use crate::workspace::git::quarantine::{Quarantine, alternate};
use crate::workspace::git::repository::{Reading, Repository};
use crate::workspace::git::snapshot::{HashKind, Item, Snapshot, Target, Value, stash_id};
use crate::workspace::git::transaction::{settings_in, stash_log};
use crate::workspace::git::{layout, objects};
use crate::workspace::secrets::without_logins;

const MAX_LOG_BYTES: u64 = 16 << 20;

impl Copy {
    /// Runs `work` on a repository of the host's and on the same one in the copy.
    pub(super) fn with_repository<T>(
        &self,
        record: &Path,
        folder: &Name,
        work: impl FnOnce(Repository<'_>, Repository<'_>) -> T,
    ) -> T {
        let lenders = self.lenders();
        let quarantine =
            Quarantine::new(self.scope(), record.join("git").join(crate::host::paths::key(folder)), folder, &lenders);
        work(
            Repository { tree: &HOST, quarantine: &quarantine },
            Repository { tree: &self.tree, quarantine: &quarantine },
        )
    }

    /// The user's repository, less what a rule hides.
    pub(super) fn read_host(&self, host: Repository<'_>, earlier: &Snapshot) -> Result<Reading> {
        let (mut reading, hidden) = (host.read(earlier)?, &self.scope().hidden);
        if hidden.lie_inside(host.folder()) || !hidden.patterns.is_empty() {
            reading.snapshot.0.retain(|item, _| {
                matches!(item, Item::Entry { .. }) || !hidden.cover(&host.folder().child(item.file()))
            });
        }
        Ok(reading)
    }

    fn base_file(&self, folder: &Name) -> std::path::PathBuf {
        self.folder.join("git").join(crate::host::paths::key(folder))
    }

    /// The snapshot on which both sides last agreed. It is empty if they never have.
    pub(super) fn base(&self, folder: &Name) -> Result<Snapshot> {
        if !self.ledger.mirrors().contains_key(folder) {
            return Ok(Snapshot::default());
        }
        Ok(postcard::from_bytes(&std::fs::read(self.base_file(folder))?)?)
    }

    pub(super) fn save_base(&self, folder: &Name, base: &Snapshot) -> Result<()> {
        crate::host::files::create_private(&self.folder.join("git"))?;
        let file = self.base_file(folder);
        // Renaming over a file makes ext4 write the new one out at once.
        let new = file.with_extension("new");
        std::fs::write(&new, postcard::to_stdvec(base)?)?;
        let _ = std::fs::remove_file(&file);
        Ok(std::fs::rename(new, file)?)
    }

    pub(super) fn drop_mirror(&mut self, folder: &Name) -> std::io::Result<()> {
        layout::remove_managed(&self.tree, folder)?;
        self.ledger.set_mirror(folder, None);
        let _ = std::fs::remove_file(self.base_file(folder));
        Ok(())
    }

    pub(super) fn objects_identity(&self, folder: &Name) -> (u64, i64) {
        self.tree.node(&folder.join("objects")).ok().flatten().unwrap_or_default().identity()
    }

    /// Whatever an earlier jail left there goes first.
    pub(super) fn build(&self, record: &Path, folder: &Name, is_lent: bool) -> Result<Mirror> {
        layout::remove_managed(&self.tree, folder)?;
        let host = self.with_repository(record, folder, |host, _| self.read_host(host, &Snapshot::default()))?;
        let hash = host.snapshot.hash_kind().ok_or_else(|| anyhow::anyhow!("it is no longer a repository"))?;
        let write = |inner: &Name, content: &[u8]| self.tree.write(&folder.child(inner), content);
        ["objects/info", "objects/pack", "refs/heads", "refs/tags"]
            .iter()
            .try_for_each(|name| self.tree.make_folder(&folder.join(name)))?;
        if is_lent {
            write(&Name::of("objects/info/alternates"), &alternate(&lent_path(self.scope(), folder).join("objects")))?;
        } else if !self.scope().hidden.cover(&folder.join("objects")) {
            objects::copy_all((&HOST, folder), (&self.tree, folder))?;
            HOST.read(&folder.join("objects/info/alternates"), 1 << 20)
                .iter()
                .try_for_each(|lines| write(&Name::of("objects/info/alternates"), lines))?;
        }

        let mut packed = Vec::new();
        for (item, value) in host.snapshot.without_entries() {
            match (item, value) {
                (Item::Ref(name), Value::Ref(Target::Id(id))) => {
                    packed.extend([id.as_bytes(), b" ", name.bytes(), b"\n"].concat())
                }
                (Item::Ref(name), Value::Ref(target)) => write(name, &target.to_bytes())?,
                (Item::Head { checkout }, Value::Head { target, .. }) => {
                    self.build_checkout(folder, checkout, &host, hash)?;
                    write(&item.file(), &target.to_bytes())?;
                }
                _ => {}
            }
        }
        write(&Name::of("packed-refs"), &packed)?;
        // After the other reflogs, which have the host's own.
        if let Some(Value::Lines(lines)) = host.snapshot.0.get(&Item::Stash) {
            write(&Name::of("logs/refs/stash"), &stash_log(hash, lines))?;
            write(&Item::Stash.file(), &Target::Id(lines.last().map(stash_id).unwrap_or_default()).to_bytes())?;
        }
        self.save_base(folder, &host.snapshot)?;
        Ok(Mirror {
            host_fingerprint: host.fingerprint,
            copy_fingerprint: layout::fingerprint(&self.tree, folder, false),
            built_fingerprint: layout::fingerprint(&self.tree, folder, true),
            rules_fingerprint: 0,
            is_lent,
            identity: self.objects_identity(folder),
            start_tips: host.snapshot.branch_tips(),
        })
    }

    fn build_checkout(&self, folder: &Name, checkout: &Name, host: &Reading, hash: HashKind) -> Result<()> {
        let own = folder.child(checkout);
        for file in ["config", "config.worktree"].map(|name| checkout.child(name)) {
            let settings = settings_in(&host.snapshot, &file);
            if !settings.0.is_empty() {
                self.tree.write(&folder.child(file), &settings.to_bytes())?;
            }
        }
        // A reflog quotes the command, and so any token in its URL.
        let logs = HOST
            .files(&own.join("logs"), layout::MAX_REF_DEPTH)
            .into_iter()
            .map(|(path, _)| own.child("logs").child(path));
        for path in logs
            .chain(["ORIG_HEAD", "REBASE_HEAD", "locked"].map(|name| own.child(name)))
            .filter(|path| !self.scope().hidden.cover(path))
        {
            HOST.read(&path, MAX_LOG_BYTES)
                .iter()
                .try_for_each(|content| self.tree.write(&path, &without_logins(content)))?;
        }
        match host.indexes.get(checkout).zip(host.tops.get(checkout)) {
            Some(_) if self.scope().hidden.cover(&own.join("index")) => {}
            Some((index, top)) => {
                let mut index = index.clone();
                self.translate(top, &mut index);
                self.tree.write(&own.join("index"), &index.to_bytes(hash)?)?;
            }
            None => self.lock_worktree(folder, checkout)?,
        }
        Ok(())
    }

    /// To git in the jail, a worktree outside it looks deleted and fit for pruning.
    pub(super) fn lock_worktree(&self, folder: &Name, checkout: &Name) -> std::io::Result<()> {
        if checkout.bytes().is_empty() {
            Ok(())
        } else {
            self.tree.write(&folder.join(checkout).join("locked"), b"outside the jail\n")
        }
    }

    /// Gives each entry the stat data of the copy's file, so that git in the jail need not hash them all.
    fn translate(&self, top: &Name, index: &mut Index) {
        for entry in &mut index.entries {
            let known = self.ledger.get(&top.child(&entry.path));
            let is_same = known.view == View::Whole && known.host.is_some_and(|host| entry.describes(&host));
            entry.stat =
                known.copy.filter(|_| is_same).map(|copy| stat_of(&copy, self.scope().jail_ids)).unwrap_or_default();
        }
        index.fill_stats(&self.tree, top, Some(self.scope().jail_ids));
        self.flag_hidden(top, index);
    }

    /// Keeps git in the jail from taking a tracked, hidden file for changed or removed.
    pub(super) fn flag_hidden(&self, top: &Name, index: &mut Index) {
        let hidden = Vec::from_iter(self.hidden().filter_map(|path| path.strip_prefix(top).ok()).map(Name::of));
        for path in hidden {
            let first = index.entries.partition_point(|entry| entry.path < path);
            let near =
                index.entries[first..].iter_mut().take_while(|entry| entry.path.bytes().starts_with(path.bytes()));
            near.filter(|entry| entry.path.starts_with(&path)).for_each(|entry| entry.is_assumed = true);
        }
    }
}
