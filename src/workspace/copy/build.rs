//! Making a repository's managed files in the copy, from the user's.

use std::path::Path;

use anyhow::Result;

use super::Copy;
use super::ledger::{Mirror, View};
use crate::host::name::Name;
use crate::host::tree::HOST;
use crate::workspace::git::index::{Index, stat_of};
use crate::workspace::git::quarantine::Quarantine;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{Item, Snapshot, Target, Value};
use crate::workspace::git::transaction::{settings_in, stash_files};
use crate::workspace::git::{layout, tips};
use crate::workspace::secrets::without_logins;

const MAX_LOG_BYTES: u64 = 16 << 20;

impl Copy {
    pub(super) fn quarantine<'a>(&'a self, folder: &'a Name) -> Quarantine<'a> {
        Quarantine::new(self.scope(), &self.record, folder, self.lenders())
    }

    pub(super) fn read_jail(&self, folder: &Name, earlier: &Snapshot) -> Result<Reading> {
        self.quarantine(folder).side(&self.tree).read(earlier)
    }

    /// The user's repository, less what a rule hides.
    pub(super) fn read_host(&self, folder: &Name, earlier: &Snapshot) -> Result<Reading> {
        let (mut reading, hidden) = (self.quarantine(folder).side(&HOST).read(earlier)?, &self.scope().hidden);
        if hidden.lie_inside(folder) || !hidden.patterns.is_empty() {
            let is_shown =
                |item: &Item| matches!(item, Item::Entry { .. }) || !hidden.cover(&folder.child(item.file()));
            reading.snapshot.0.retain(|item, _| is_shown(item));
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
        self.tree.find(&folder.join("objects")).unwrap_or_default().identity()
    }

    /// Whatever an earlier jail left there goes first.
    pub(super) fn build(&self, folder: &Name, is_lent: bool) -> Result<Mirror> {
        layout::remove_managed(&self.tree, folder)?;
        let host = self.read_host(folder, &Snapshot::default())?;
        let hash = host.snapshot.hash_kind().ok_or_else(|| anyhow::anyhow!("it is no longer a repository"))?;
        let write = |inner: &Name, content: &[u8]| self.tree.write(&folder.child(inner), content);
        layout::make_folders(&self.tree, folder)?;
        let withheld = self.build_objects(folder, &host, is_lent)?;

        let mut packed = Vec::new();
        for (item, value) in host.snapshot.without_entries() {
            match (item, value) {
                (Item::Ref(name), Value::Ref(Target::Id(id))) => {
                    packed.extend([id.as_bytes(), b" ", name.bytes(), b"\n"].concat())
                }
                (Item::Ref(name), Value::Ref(target)) => write(name, &target.to_bytes())?,
                (Item::Head { checkout }, Value::Head { target, .. }) => {
                    self.build_checkout(folder, checkout, &host)?;
                    write(&item.file(), &target.to_bytes())?;
                }
                _ => {}
            }
        }
        write(&Name::of("packed-refs"), &packed)?;
        // After the other reflogs, which have the host's own.
        if let Some(Value::Lines(lines)) = host.snapshot.0.get(&Item::Stash) {
            stash_files(hash, lines).iter().try_for_each(|(file, content)| write(file, content))?;
        }
        self.save_base(folder, &host.snapshot)?;
        Ok(Mirror {
            host_fingerprint: host.fingerprint,
            copy_fingerprint: layout::fingerprint(&self.tree, folder, false),
            built_fingerprint: layout::fingerprint(&self.tree, folder, true),
            rules_fingerprint: 0,
            is_lent,
            identity: self.objects_identity(folder),
            start_tips: tips::of_user(self.scope(), folder, &host.snapshot),
            withheld,
        })
    }

    fn build_checkout(&self, folder: &Name, checkout: &Name, host: &Reading) -> Result<()> {
        let own = folder.child(checkout);
        for file in ["config", "config.worktree"].map(|name| checkout.child(name)) {
            let settings = settings_in(&host.snapshot, &file);
            if !settings.0.is_empty() {
                self.tree.write(&folder.child(file), &settings.to_bytes())?;
            }
        }
        // A reflog quotes the command, and so any token in its URL.
        let logs = HOST.files(&own.join("logs"), layout::MAX_REF_DEPTH).into_iter();
        let logs = logs.map(|(path, _)| own.child("logs").child(path));
        for path in logs.chain(["ORIG_HEAD", "REBASE_HEAD", "locked"].map(|name| own.child(name))) {
            if let Some(content) = HOST.read(&path, MAX_LOG_BYTES).ok().filter(|_| !self.scope().hidden.cover(&path)) {
                self.tree.write(&path, &without_logins(&content))?;
            }
        }
        match host.indexes.get(checkout).zip(host.tops.get(checkout)) {
            Some(_) if self.scope().hidden.cover(&own.join("index")) => {}
            Some((index, top)) => {
                let mut index = index.clone();
                self.translate(top, &mut index);
                self.tree.write(&own.join("index"), &index.into_bytes()?)?;
            }
            None => self.lock_worktree(folder, checkout)?,
        }
        Ok(())
    }

    /// To git in the jail, a worktree outside it looks deleted and fit for pruning.
    pub(super) fn lock_worktree(&self, folder: &Name, checkout: &Name) -> std::io::Result<()> {
        let lock = folder.join(checkout).join("locked");
        if checkout.bytes().is_empty() { Ok(()) } else { self.tree.write(&lock, b"outside the jail\n") }
    }

    /// Gives each entry the stat data of the copy's file, so that git in the jail need not hash them all.
    fn translate(&self, top: &Name, index: &mut Index) {
        for (entry, path) in index.0.entries_mut_with_paths() {
            let known = self.ledger.get(&top.child(Name::from_bytes(path.to_vec())));
            let noted = gix::index::entry::Stat { dev: 0, ..entry.stat };
            let is_same =
                known.view == View::Whole && known.host.is_some_and(|host| stat_of(&host, host.owner) == noted);
            entry.stat =
                known.copy.filter(|_| is_same).map(|copy| stat_of(&copy, self.scope().jail_ids)).unwrap_or_default();
        }
        index.fill_stats(&self.tree, top, Some(self.scope().jail_ids));
        self.flag_hidden(top, index);
    }

    /// Keeps git in the jail from taking a tracked, hidden file for changed or removed.
    pub(super) fn flag_hidden(&self, top: &Name, index: &mut Index) {
        self.hidden_in(top).for_each(|path| index.assume_unchanged(&Name::of(path)));
    }

    /// The hidden paths in a checkout, from its top.
    pub(super) fn hidden_in(&self, top: &Name) -> impl Iterator<Item = &Path> {
        self.hidden().filter_map(move |path| path.strip_prefix(top).ok())
    }
}
