//! Readying the copy before the jail starts: all of it the first time, and after that what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::Copy;
use super::ledger::{Entry, Ledger, Mirror, View};
use super::refresh::MOMENT;
use super::relocate::{self, PNPM_NOTES};
use crate::host::name::{Name, paths_at_or_inside};
use crate::host::node::Kind;
use crate::host::progress::Bar;
use crate::host::text::{shell_word, shown};
use crate::host::threads;
use crate::host::tree::HOST;
use crate::workspace::git::{layout, objects};
use crate::workspace::hash;
use crate::workspace::ignores::Ignores;
use crate::workspace::scope::Scope;
use crate::workspace::watch::{Dirty, Side};

/// An ignored folder of which more than this would have to be copied is left out.
const IGNORED_LIMIT: u64 = 4 << 30;
/// A nested repository with more objects than this has them lent, up to a number of mounts.
const WORTH_LENDING: u64 = 1 << 20;
const MAX_LENDERS: usize = 64;
const REMEDY: &str = "make room there, set XDG_STATE_HOME, or share the folder without a copy: --allow-write .";

impl Copy {
    /// Makes the copy in `folder` the same as the user's files. It may hold one that an earlier session kept.
    /// With `may_be_early`, what lies below the top of the folder may be left to the first round.
    /// `secrets` is the file in which all copies of this folder remember its secret files.
    /// A file that holds one of `logins` is hidden.
    pub fn start(
        folder: &Path,
        scope: Scope,
        record: &Path,
        may_be_early: bool,
        secrets: Option<PathBuf>,
        logins: &[&str],
    ) -> Result<Copy> {
        let ledger = match Ledger::load(&folder.join("ledger")) {
            Some(ledger) => ledger,
            None => crate::host::files::remove_tree(folder).map(|()| Ledger::empty(&folder.join("ledger")))?,
        };
        let mut copy = Copy::at(folder, record, ledger)
            .with_context(|| format!("cannot make a copy in {}; {REMEDY}", shown(folder)))?;
        if scope.jail_prefix.is_some() && rustix::process::geteuid().is_root() {
            // With no mount to map it, root's jail owns its copy. What is made in it takes after its folder.
            HOST.place(&folder.join(super::TREE))?.give_to(scope.jail_ids);
        }
        // A crash or a disk cleaner may have changed a kept copy, and that must not land as the agent's work.
        copy.scan_all(Side::Copy, None)?;
        let is_whole = copy.copy_changes.is_empty();
        copy.reset()?;
        copy.is_behind = may_be_early && is_whole && copy.is_nearly_current(&scope);
        copy.adopt(scope)?;
        copy.recall_secrets(secrets);
        let scanned = if copy.is_behind { copy.scan_top_level() } else { copy.scan_all(Side::Host, None) };
        scanned.with_context(|| format!("cannot look through {}", shown(copy.scope().workspace())))?;
        copy.doubt_excuses();
        copy.leave_out_large_folders();
        copy.wait_beside_secrets()?;
        copy.learn_logins(logins);
        copy.check_room()?;
        copy.fill().with_context(|| {
            format!("cannot copy {} to {}; {REMEDY}", shown(copy.scope().workspace()), shown(folder))
        })?;
        Ok(copy)
    }

    /// Whether the rules are the same, no guard needs a deep file, and git has neither moved HEAD nor stored an object
    /// since the copy was put back. An object can be judged only once every secret is known.
    fn is_nearly_current(&self, scope: &Scope) -> bool {
        let workspace = scope.workspace();
        let put_back = HOST.find(&self.folder.join(super::CLOSED));
        let checkout = layout::Checkout::around(workspace);
        let heads =
            checkout.iter().flat_map(|checkout| ["HEAD", "logs/HEAD", "reftable"].map(|name| checkout.own.join(name)));
        let stored = checkout.iter().flat_map(|checkout| objects::stamps(&HOST, &checkout.common));
        let mut changes = heads.filter_map(|file| HOST.find(&file)).map(|head| head.changed_ns).chain(stored);
        self.scope().copies_like(scope)
            && scope.denied.paths.iter().all(|path| workspace.starts_with(path) || path.parent() == Some(workspace))
            && put_back.is_some_and(|put_back| changes.all(|time| time <= put_back.changed_ns))
    }

    /// Looks at what an agent reads as it starts: the files at the top, its own folders there, and git's data.
    fn scan_top_level(&mut self) -> std::io::Result<()> {
        let workspace = Name::of(self.scope().workspace());
        let is_read =
            |name: &std::ffi::OsStr, is_folder: bool| !is_folder || [".git", ".claude"].iter().any(|own| name == *own);
        let on_host = HOST.list(&workspace)?.into_iter().filter(|(name, node)| is_read(name, node.is_folder()));
        let in_copy = self.tree.list(&workspace)?.into_iter().filter(|(name, node)| is_read(name, node.is_folder()));
        let top = on_host.chain(in_copy).map(|(name, _)| workspace.child(name));
        let repositories = self.ledger.mirrors().keys().map(|folder| folder.child("HEAD"));
        self.scan(Dirty::on_host(top.chain(repositories)), None)
    }

    /// Drops from the copy all that the new rules treat otherwise than the last session's did.
    fn adopt(&mut self, scope: Scope) -> Result<()> {
        let old = std::mem::replace(&mut self.ledger.header.scope, scope);
        old.neighbours.iter().try_for_each(|link| self.tree.remove_tree(link))?;
        if old.pnpm_stores != self.scope().pnpm_stores {
            let notes = self.ledger.entries().keys().filter(|path| path.bytes().ends_with(PNPM_NOTES.as_bytes()));
            Vec::from_iter(notes.cloned()).iter().try_for_each(|path| self.forget(path))?;
        }
        let new = self.scope();
        if old.copies_like(new) {
            return Ok(());
        }
        let differs = |path: &&Name| {
            let Entry { host, copy, .. } = self.ledger.get(path);
            let file = host.filter(|host| host.kind == Kind::File);
            let is_relocated = host.zip(copy).is_some_and(|(host, copy)| {
                relocate::may_differ(path, host.kind) || (!host.is_folder() && host.size != copy.size)
            });
            let treatment = |scope: &Scope| (scope.covers(path), scope.hides(path), scope.revealed.contains(*path));
            treatment(&old) != treatment(new)
                || (old.jail_prefix != new.jail_prefix && is_relocated)
                || (file.is_some_and(|file| file.links > 1) && old.hidden != new.hidden)
        };
        let differing = Vec::from_iter(self.ledger.entries().keys().filter(differs).cloned());
        Ok(differing.iter().try_for_each(|path| self.forget(path))?)
    }

    fn bytes_to_copy(&self) -> impl Iterator<Item = (&Name, u64)> {
        let copied = self.host_changes.iter().filter(|(path, _)| !self.scope().hidden.cover(path));
        copied.filter_map(|(path, node)| Some((path, node.as_ref()?.blocks * 512)))
    }

    pub(super) fn leave_out_large_folders(&mut self) {
        if self.bytes_to_copy().map(|(_, bytes)| bytes).sum::<u64>() <= IGNORED_LIMIT {
            return;
        }
        let (mut ignores, mut sizes) = (Ignores::new(&HOST, &self.ledger.header.scope), BTreeMap::<Name, u64>::new());
        for (path, bytes) in self.bytes_to_copy() {
            let folder = path.parent().and_then(|folder| ignores.outermost(folder, true));
            folder.into_iter().for_each(|folder| *sizes.entry(folder).or_default() += bytes);
        }
        let is_asked_for = |folder: &Name| {
            self.scope().revealed.iter().any(|path| folder.starts_with(path) || path.starts_with(folder))
        };
        sizes.retain(|folder, bytes| *bytes > IGNORED_LIMIT && !is_asked_for(folder));
        for (folder, bytes) in sizes {
            let name = shown(self.scope().relative(&folder));
            let word = shell_word(&name);
            self.notes.insert(format!("left out {name}, which git ignores and which takes {}. To copy it: --allow-read {word}. To share it: --allow-write {word}", ByteSize(bytes)));
            self.host_changes.retain(|path, _| {
                !path.starts_with(&folder) || *path == folder || self.ledger.entries().contains_key(path)
            });
            self.left_out.insert(folder);
        }
    }

    /// A new file beside a secret may be an editor's temporary copy of it, and gets its moment to go.
    fn wait_beside_secrets(&mut self) -> std::io::Result<()> {
        let files =
            self.host_changes.iter().filter_map(|(path, now)| Some((path, now.filter(|it| it.kind == Kind::File)?)));
        let mut young = Vec::from_iter(files.filter(|(_, node)| node.age() < MOMENT));
        young.retain(|(path, _)| self.ledger.get(path).host.is_none() && self.secret_kind(path).is_none());
        if !young.is_empty() {
            let secrets = self.host_changes.keys().filter(|path| self.secret_kind(path).is_some()).chain(self.hidden());
            let folders: BTreeSet<_> = secrets.map(|path| path.parent()).collect();
            young.retain(|(path, _)| folders.contains(&path.parent()));
        }
        std::thread::sleep(MOMENT.saturating_sub(young.iter().map(|(_, node)| node.age()).min().unwrap_or(MOMENT)));
        self.scan(Dirty::on_host(young.into_iter().map(|(path, _)| path.clone())), None)
    }

    fn check_room(&self) -> Result<()> {
        let replaced: u64 =
            self.host_changes.keys().filter_map(|path| self.ledger.get(path).copy).map(|copy| copy.blocks * 512).sum();
        let needed = self.bytes_to_copy().map(|(_, bytes)| bytes).sum::<u64>().saturating_sub(replaced);
        let disk = rustix::fs::statvfs(&self.folder)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        ensure!(
            needed <= free || disk.f_blocks == 0,
            "a copy of {} needs {}, and {} has {} free; {REMEDY}",
            shown(self.scope().workspace()),
            ByteSize(needed),
            shown(&self.folder),
            ByteSize(free)
        );
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        let gone = self.ledger.mirrors().keys().filter(|folder| !self.is_copied_repository(folder));
        Vec::from_iter(gone.cloned()).iter().try_for_each(|folder| self.drop_mirror(folder))?;
        // A stash is searched for the hidden values even if no file has changed.
        if self.host_changes.is_empty() {
            self.learn_secrets();
        }
        // A file that is being saved now is tried again, and left to refresh if it never holds still.
        let bar = Bar::of_bytes("copying the folder", self.host_changes.values().flatten().map(|node| node.size).sum());
        for _ in 0..3 {
            self.refresh_files(&Default::default(), &|bytes| bar.advance(bytes))?;
            self.scan(Dirty::on_host(self.host_changes.keys().cloned()), None)?;
        }
        drop(bar);
        self.build_repositories();
        self.drop_unused_stores()?;
        self.add_placeholders()?;
        self.write_excludes()?;
        self.has_new_hidden = false;
        Ok(self.ledger.save()?)
    }

    fn build_repositories(&mut self) {
        let found = Vec::from_iter(std::mem::take(&mut self.dirty_repositories));
        let stays = |it: &Name| layout::is_repository(&HOST, it) || (it.ends_with(".git") && HOST.is_folder(it));
        self.ledger.header.git_folders.retain(stays);
        let (hidden, lenders) = (Vec::from_iter(self.hidden()), AtomicUsize::new(self.lenders().len()));
        let built = threads::map(&found, 16, |folder| {
            let stamps = objects::stamps(&HOST, folder);
            let rules = || self.rules_fingerprint(folder, &hidden, &stamps);
            let has_same_rules = |mirror: &Mirror| mirror.rules_fingerprint == rules();
            let is_current = self.ledger.mirrors().get(folder).is_some_and(has_same_rules) && self.is_as_built(folder);
            let with_rules = |mirror| Mirror { rules_fingerprint: rules(), ..mirror };
            let build = || self.build(folder, self.lends(folder, &lenders)).map(with_rules);
            let mirror = (!is_current && self.is_copied_repository(folder)).then(build);
            (folder, stamps, mirror)
        });
        for (folder, stamps, mirror) in built {
            self.object_stamps.insert(folder.clone(), stamps);
            let Some(mirror) = mirror else { continue };
            if let Err(error) = &mirror {
                self.notes.insert(format!("git will not work in the jail for {}: {error:#}", shown(folder)));
                let _ = self.drop_mirror(folder);
            }
            self.ledger.set_mirror(folder, mirror.ok());
        }
    }

    /// Whether neither side has changed a repository since the copy's was built.
    pub(super) fn is_as_built(&self, folder: &Name) -> bool {
        let mirror = self.ledger.mirrors().get(folder).filter(|mirror| mirror.built_fingerprint != 0);
        mirror.is_some_and(|mirror| mirror.host_fingerprint == layout::fingerprint(&HOST, folder, false))
    }

    /// Of what a built repository depends on besides the user's. `hidden` is sorted.
    fn rules_fingerprint(&self, folder: &Name, hidden: &[&Name], stamps: &BTreeSet<i64>) -> u64 {
        let scope = self.scope();
        let top = Name::of(folder.parent().filter(|_| folder.ends_with(".git")).unwrap_or(scope.workspace()));
        let later = &hidden[hidden.partition_point(|path| **path < top)..];
        let near = &later[..later.partition_point(|path| path.bytes().starts_with(top.bytes()))];
        let inside = scope.hidden.lie_inside(folder).then_some(&scope.hidden.paths);
        // A disk cleaner may have been in the lent store.
        let lent = self.lent_store(folder).tree().map(|tree| objects::stamps(&tree, "".as_ref())).ok();
        let objects = (&self.ledger.header.secrets.searched, stamps, lent);
        hash((near, inside, &scope.hidden.patterns, &scope.jail_prefix, &scope.roots, objects))
    }

    /// Whether the jail is to borrow a repository's objects. `lenders` counts the mounts that this takes.
    fn lends(&self, folder: &Name, lenders: &AtomicUsize) -> bool {
        let (scope, store) = (self.scope(), folder.join("objects"));
        let is_main = scope.roots.contains(folder) || folder.parent() == Some(scope.workspace());
        let was_lent = self.ledger.mirrors().get(folder).is_some_and(|mirror| mirror.is_lent);
        let is_worth_it = || objects::size(folder) > WORTH_LENDING && lenders.fetch_add(1, Relaxed) < MAX_LENDERS;
        HOST.is_folder(&store) && !scope.hidden.cover(&store) && (is_main || was_lent || is_worth_it())
    }

    /// Makes mount points for absent `deny_write` paths, and links to what is shared if it cannot be mounted.
    fn add_placeholders(&mut self) -> std::io::Result<()> {
        for path in self.scope().placeholders.clone() {
            let made =
                Vec::from_iter(path.ancestors().take_while(|folder| self.tree.kind(folder).is_none()).map(Name::of));
            for folder in made.into_iter().rev() {
                self.tree.make_folder(&folder)?;
                self.ledger.set(&folder, Entry { copy: self.tree.node(&folder)?, ..self.ledger.get(&folder) });
            }
        }
        let linked = self.scope().shared.paths.iter().chain(&self.scope().neighbours);
        for path in linked.filter(|_| self.scope().jail_prefix.is_some()) {
            let link = crate::host::node::Node { kind: Kind::Link, ..Default::default() };
            self.tree.make_place(path)?.make(crate::host::place::Content::Bytes(path.bytes()), &link)?;
        }
        Ok(())
    }

    /// Removes `path` from the copy and the ledger, so that it is copied anew.
    pub(super) fn forget(&mut self, path: &Name) -> std::io::Result<()> {
        self.tree.despite_mode(path, || self.tree.remove_tree(path))?;
        for inner in paths_at_or_inside(self.ledger.entries(), path) {
            self.has_new_hidden |= self.ledger.get(&inner).view != View::Whole;
            self.ledger.set(&inner, Entry::default());
        }
        paths_at_or_inside(self.ledger.mirrors(), path).iter().try_for_each(|folder| self.drop_mirror(folder))
    }
}
