//! Readying the copy before the jail starts: all of it the first time, and after that what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::Copy;
use super::ledger::{Entry, Ledger, View};
use super::refresh::{Checkouts, MOMENT};
use crate::host::name::{Name, at_or_inside};
use crate::host::node::Kind;
use crate::host::text::{shell_word, shown};
use crate::host::tree::HOST;
use crate::workspace::git::{layout, objects};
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
    pub fn start(folder: &Path, scope: Scope, record: &Path, may_be_early: bool) -> Result<Copy> {
        let ledger = match Ledger::load(&folder.join("ledger")) {
            Some(ledger) => ledger,
            None => crate::host::files::remove_tree(folder).map(|()| Ledger::empty(&folder.join("ledger")))?,
        };
        let mut copy =
            Copy::at(folder, ledger).with_context(|| format!("cannot make a copy in {}; {REMEDY}", shown(folder)))?;
        // A crash or a disk cleaner may have changed a kept copy, and that must not land as the agent's work.
        copy.scan_all(Side::Copy, None)?;
        let is_whole = copy.copy_changes.is_empty();
        copy.reset()?;
        copy.is_behind = may_be_early && is_whole && copy.is_nearly_current(&scope);
        copy.adopt(scope)?;
        let scanned = if copy.is_behind { copy.scan_top_level() } else { copy.scan_all(Side::Host, None) };
        scanned.with_context(|| format!("cannot look through {}", shown(copy.scope().workspace())))?;
        copy.leave_out_large_folders();
        copy.wait_beside_secrets()?;
        copy.check_room()?;
        copy.fill(record).with_context(|| {
            format!("cannot copy {} to {}; {REMEDY}", shown(copy.scope().workspace()), shown(folder))
        })?;
        Ok(copy)
    }

    /// Whether the rules are the same, no guard needs a deep file, and HEAD has not moved since the copy was put back.
    fn is_nearly_current(&self, scope: &Scope) -> bool {
        let (old, workspace) = (self.scope(), scope.workspace());
        let put_back = HOST.node(&self.folder.join(super::CLOSED)).ok().flatten();
        let checkout = layout::Checkout::around(workspace);
        let heads =
            checkout.iter().flat_map(|checkout| ["HEAD", "logs/HEAD", "reftable"].map(|name| checkout.own.join(name)));
        let mut heads = heads.filter_map(|file| HOST.node(&file).ok().flatten());
        (&old.roots, &old.hidden, &old.shared, &old.revealed, &old.jail_prefix)
            == (&scope.roots, &scope.hidden, &scope.shared, &scope.revealed, &scope.jail_prefix)
            && scope.denied.paths.iter().all(|path| workspace.starts_with(path) || path.parent() == Some(workspace))
            && put_back.is_some_and(|put_back| heads.all(|head| head.changed_ns <= put_back.changed_ns))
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
        self.scan(Dirty { host: top.chain(repositories).collect(), ..Dirty::default() }, None)
    }

    /// Drops from the copy all that the new rules treat otherwise than the last session's did.
    fn adopt(&mut self, scope: Scope) -> Result<()> {
        let old = std::mem::replace(&mut self.ledger.header.scope, scope);
        let new = self.scope();
        let rules = |scope: &Scope| {
            (
                scope.roots.clone(),
                scope.hidden.clone(),
                scope.shared.clone(),
                scope.revealed.clone(),
                scope.jail_prefix.clone(),
            )
        };
        if rules(&old) != rules(new) {
            let treatment = |scope: &Scope, path: &Name| {
                let file = self.ledger.get(path).host.filter(|host| host.kind == Kind::File);
                let prefix = scope
                    .jail_prefix
                    .clone()
                    .filter(|_| file.is_some() && (path.ends_with(".git") || path.ends_with("gitdir")));
                let has_other_links = file.is_some_and(|file| file.links > 1);
                (
                    scope.covers(path),
                    scope.hidden.cover(path),
                    scope.revealed.contains(path),
                    prefix,
                    has_other_links.then(|| scope.hidden.clone()),
                )
            };
            let differing = self.ledger.entries().keys().filter(|path| treatment(&old, path) != treatment(new, path));
            Vec::from_iter(differing.cloned()).iter().try_for_each(|path| self.forget(path))?;
        }
        Ok(())
    }

    fn bytes_to_copy(&self) -> impl Iterator<Item = (&Name, u64)> {
        let is_copied = |path: &Name| !self.scope().hidden.cover(path);
        self.host_changes
            .iter()
            .filter(move |(path, _)| is_copied(path))
            .filter_map(|(path, node)| Some((path, node.as_ref()?.blocks * 512)))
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
        for (folder, bytes) in
            Vec::from_iter(sizes.into_iter().filter(|(folder, bytes)| *bytes > IGNORED_LIMIT && !is_asked_for(folder)))
        {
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
        let is_young = |(path, node): &(&Name, &Option<_>)| {
            node.is_some_and(|node: crate::host::node::Node| node.kind == Kind::File && node.age() < MOMENT)
                && self.ledger.get(path).host.is_none()
                && self.secret_kind(path).is_none()
        };
        let young = Vec::from_iter(self.host_changes.iter().filter(is_young));
        if !young.is_empty() {
            let secrets = self.host_changes.keys().filter(|path| self.secret_kind(path).is_some()).chain(self.hidden());
            let folders: BTreeSet<&Path> = secrets.filter_map(|path| path.parent()).collect();
            let suspects = Vec::from_iter(
                young.into_iter().filter(|(path, _)| path.parent().is_some_and(|folder| folders.contains(folder))),
            );
            if let Some(age) = suspects.iter().filter_map(|(_, node)| Some(node.as_ref()?.age())).min() {
                let host = suspects.into_iter().map(|(path, _)| path.clone()).collect();
                std::thread::sleep(MOMENT.saturating_sub(age));
                return self.scan(Dirty { host, ..Dirty::default() }, None);
            }
        }
        self.wait_for_tick();
        Ok(())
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

    fn fill(&mut self, record: &Path) -> Result<()> {
        let gone = self
            .ledger
            .mirrors()
            .keys()
            .filter(|folder| !layout::is_repository(&HOST, folder) || !self.is_copied(folder));
        Vec::from_iter(gone.cloned()).iter().try_for_each(|folder| self.drop_mirror(folder))?;
        // A file that is being saved now is tried again, and left to refresh if it never holds still.
        let bar = crate::host::progress::Bar::of_bytes(
            "copying the folder",
            self.host_changes.values().flatten().map(|node| node.size).sum(),
        );
        for _ in 0..3 {
            self.refresh_files(&Checkouts::default(), &|bytes| bar.advance(bytes))?;
            let host = self.host_changes.keys().cloned().collect();
            self.scan(Dirty { host, ..Dirty::default() }, None)?;
        }
        drop(bar);
        self.build_repositories(record);
        self.add_placeholders()?;
        self.write_excludes()?;
        self.has_new_hidden = false;
        Ok(self.ledger.save()?)
    }

    fn build_repositories(&mut self, record: &Path) {
        let found = std::mem::take(&mut self.dirty_repositories);
        self.ledger.header.git_folders.retain(|folder| {
            layout::is_repository(&HOST, folder)
                || (folder.ends_with(".git") && HOST.kind(folder) == Some(Kind::Folder))
        });
        let hidden = Vec::from_iter(self.hidden());
        let lenders = Mutex::new(self.lenders().len());
        let build = |folder: &Name| {
            // What is built depends on these too.
            let mut hasher = DefaultHasher::new();
            let top = folder.parent().filter(|_| folder.ends_with(".git")).unwrap_or(self.scope().workspace());
            let near =
                hidden[hidden.partition_point(|path| path.bytes() < top.as_os_str().as_encoded_bytes())..].iter();
            near.take_while(|path| path.bytes().starts_with(top.as_os_str().as_encoded_bytes()))
                .for_each(|path| path.hash(&mut hasher));
            (
                self.scope().hidden.lie_inside(folder).then_some(&self.scope().hidden.paths),
                &self.scope().hidden.patterns,
                &self.scope().jail_prefix,
                &self.scope().roots,
            )
                .hash(&mut hasher);
            let (rules_fingerprint, earlier) = (hasher.finish(), self.ledger.mirrors().get(folder));
            let is_current = earlier.is_some_and(|mirror| {
                mirror.built_fingerprint != 0
                    && mirror.rules_fingerprint == rules_fingerprint
                    && mirror.host_fingerprint == layout::fingerprint(&HOST, folder, false)
            });
            if is_current || !layout::is_repository(&HOST, folder) || !self.is_copied(folder) {
                return None;
            }
            let is_main = self.scope().roots.contains(folder) || folder.parent() == Some(self.scope().workspace());
            let takes_a_mount = || {
                let mut lenders = crate::host::threads::locked(&lenders);
                *lenders += 1;
                *lenders <= MAX_LENDERS
            };
            let may_lend = HOST.kind(&folder.join("objects")) == Some(Kind::Folder)
                && !self.scope().hidden.cover(&folder.join("objects"));
            let is_lent = may_lend
                && (is_main
                    || earlier.is_some_and(|mirror| mirror.is_lent)
                    || (objects::size(folder) > WORTH_LENDING && takes_a_mount()));
            Some((
                folder.clone(),
                self.build(record, folder, is_lent).map(|mirror| super::ledger::Mirror { rules_fingerprint, ..mirror }),
            ))
        };
        let queue = Mutex::new(found.iter());
        let built = crate::host::threads::share(found.len() / 16, || {
            Vec::from_iter(std::iter::from_fn(|| crate::host::threads::locked(&queue).next()).filter_map(build))
        });
        for (folder, mirror) in built.into_iter().flatten() {
            if let Err(error) = &mirror {
                self.notes.insert(format!("git will not work in the jail for {}: {error:#}", shown(&folder)));
                let _ = self.drop_mirror(&folder);
            }
            self.ledger.set_mirror(&folder, mirror.ok());
        }
    }

    /// Makes mount points for absent `deny_write` paths, and links to what is shared if it cannot be mounted.
    fn add_placeholders(&mut self) -> std::io::Result<()> {
        for path in
            self.scope().placeholders.clone().iter().filter(|path| self.tree.kind(path).is_none()).collect::<Vec<_>>()
        {
            let mut made = Vec::new();
            self.tree.make_place_with(&path.join("_"), &mut |folder| {
                made.push(Name::of(folder));
                None
            })?;
            for folder in made {
                self.ledger.set(&folder, Entry { copy: self.tree.node(&folder)?, ..self.ledger.get(&folder) });
            }
        }
        for path in self.scope().shared.paths.iter().filter(|_| self.scope().jail_prefix.is_some()) {
            let link = crate::host::node::Node { kind: Kind::Link, ..Default::default() };
            self.tree.make_place(path)?.make(crate::host::place::Content::Bytes(path.bytes()), &link)?;
        }
        Ok(())
    }

    /// Removes `path` from the copy and the ledger, so that it is copied anew.
    pub(super) fn forget(&mut self, path: &Name) -> std::io::Result<()> {
        self.tree.despite_mode(path, || self.tree.remove_tree(path))?;
        for inner in Vec::from_iter(at_or_inside(self.ledger.entries(), path).map(|(path, _)| path.clone())) {
            self.has_new_hidden |= self.ledger.get(&inner).view != View::Whole;
            self.ledger.set(&inner, Entry::default());
        }
        Vec::from_iter(at_or_inside(self.ledger.mirrors(), path).map(|(path, _)| path.clone()))
            .iter()
            .try_for_each(|folder| self.drop_mirror(folder))
    }
}
