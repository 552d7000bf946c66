//! Under `--branch`: turning the copy of the user's files into a checkout of the branch. Ignored files stay.

use std::collections::{BTreeMap, BTreeSet};
use std::io::empty;
use std::path::{Component, Path};

use anyhow::{Context, Result};
use gix::index::entry::{Flags, Stat};

use super::Copy;
use super::ledger::View;
use crate::host::name::{Name, inside, paths_at_or_inside};
use crate::host::node::{Kind, Node, now_ns};
use crate::host::tree::HOST;
use crate::workspace::branch::Branch;
use crate::workspace::git::index::{Index, stat_of};
use crate::workspace::git::layout::OPERATIONS;
use crate::workspace::git::objects;
use crate::workspace::git::program::{git, output};
use crate::workspace::git::quarantine::Quarantine;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{GITLINK, HashKind, Item, SYMLINK, Snapshot, Stage, Target, Value};
use crate::workspace::ignores::Ignores;

/// The mode and id of each file of a commit, by its path from the top.
pub type Files = BTreeMap<Name, (u32, String)>;

/// No path in it leaves the checkout, whoever made the commit.
pub fn files_of(quarantine: &Quarantine<'_>, hash: HashKind, commit: &str) -> Result<Files> {
    let mut files = quarantine.files_at(hash, commit, &[])?;
    files.retain(|path, _| path.components().all(|part| matches!(part, Component::Normal(name) if name != ".git")));
    Ok(files)
}

impl Copy {
    /// `start` is the commit to begin at, if the copy's repository lacks the branch.
    pub fn check_out(&mut self, branch: &Branch, start: &str) -> Result<()> {
        let jail = self.read_jail(&branch.folder, &Snapshot::default())?;
        let hash = jail.snapshot.hash_kind().context("the jail does not have the repository")?;
        let (tip, index) = (branch.tip(&jail.snapshot).unwrap_or(start), jail.indexes.get(&branch.checkout));
        // It gets attributes, which must not bear on what `brig diff` shows from the session's own.
        let (scope, scratch) = (self.scope().clone(), self.record.join("checkout"));
        let quarantine = Quarantine::new(&scope, &scratch, &branch.folder, self.lenders());
        quarantine.import(hash, &self.tree)?;
        let files = files_of(&quarantine, hash, tip)?;

        let differing = files.iter().filter(|(path, file)| !self.has_version(path, file, index));
        let differing = Vec::from_iter(differing.map(|(path, _)| path));
        self.remove_users_files(&files, index)?;
        self.end_operations(&branch.folder.child(&branch.checkout))?;
        if !differing.is_empty() {
            self.write_files(&quarantine, branch, (hash, tip), &differing)?;
            differing.iter().try_for_each(|path| self.fill_from_lfs(&branch.folder, &scope.workspace().join(path)))?;
        }
        let wanted = self.checked_out(branch, &jail, tip, files);
        self.write_to_jail(&branch.folder, &jail, &jail.snapshot.edits_to(&wanted))?;
        crate::host::files::remove_tree(&scratch)?;
        Ok(self.ledger.save()?)
    }

    /// Whether the jail gets what the rules say at `path`, whatever the branch has there.
    pub(super) fn is_ruled(&self, path: &Name) -> bool {
        let scope = self.scope();
        !scope.covers(path)
            || scope.hidden.cover(path)
            || scope.revealed.contains(path)
            || self.ledger.get(path).view != View::Whole
    }

    /// What the copy has at `path`, as of the last scan.
    pub(super) fn current(&self, path: &Name) -> Option<Node> {
        self.copy_changes.get(path).copied().unwrap_or_else(|| self.ledger.get(path).copy)
    }

    /// Whether the copy has this version of the file `inner` of a commit, or is not meant to.
    pub(super) fn has_version(&self, inner: &Name, (mode, id): &(u32, String), index: Option<&Index>) -> bool {
        let path = Name::of(self.scope().workspace()).child(inner);
        let entry = index.and_then(|index| index.0.entry_by_path(inner.bytes().into()));
        if self.is_ruled(&path) {
            return true;
        }
        let Some(node) = self.current(&path) else {
            return entry.is_some_and(|entry| entry.flags.contains(Flags::SKIP_WORKTREE));
        };
        let is_noted = entry.is_some_and(|entry| {
            (entry.mode.bits(), entry.stage_raw()) == (*mode, 0)
                && entry.id == id.as_str()
                && Stat { dev: 0, ..entry.stat } == stat_of(&node, self.scope().jail_ids)
        });
        let is_stored_so = || self.tree.place(&path).is_ok_and(|place| objects::is_stored_as(&place, &node, id));
        is_noted || (git_mode(&node) == *mode && (node.is_folder() || is_stored_so()))
    }

    /// Removes the user's files that the branch lacks, unless git ignores them or a rule names them.
    fn remove_users_files(&mut self, files: &Files, index: Option<&Index>) -> std::io::Result<()> {
        let (scope, mut dealt_with) = (self.scope().clone(), BTreeSet::<&Path>::new());
        let (mut ignores, mut removed, mut folders) = (Ignores::new(&HOST, &scope), Vec::new(), Vec::new());
        for (path, entry) in inside(self.ledger.entries(), scope.workspace()) {
            if path.parent().is_some_and(|folder| dealt_with.contains(folder)) {
                dealt_with.extend(entry.copy.filter(Node::is_folder).map(|_| &**path));
                continue;
            }
            let (inner, is_folder) = (Name::of(scope.relative(path)), entry.copy.is_some_and(|it| it.is_folder()));
            let is_tracked = || index.is_some_and(|it| it.0.entry_by_path(inner.bytes().into()).is_some());
            let holds_tracked = || index.is_some_and(|it| it.0.path_is_directory(inner.bytes().into()));
            let stays = files.contains_key(&inner)
                || inner.bytes() == b".git"
                || scope.branch.iter().any(|branch| branch.folder == *path)
                || self.is_ruled(path)
                || scope.denied.name(path)
                || (ignores.is_ignored(path, is_folder) && !is_tracked() && !holds_tracked());
            if !stays && is_folder && self.ledger.get(&path.join(".git")).copy.is_none() {
                folders.push(path.clone());
                continue;
            }
            dealt_with.extend(is_folder.then_some(&**path));
            removed.extend((!stays).then(|| path.clone()));
        }
        for path in removed {
            paths_at_or_inside(self.ledger.mirrors(), &path).iter().try_for_each(|it| self.drop_mirror(it))?;
            self.tree.remove_tree(&path)?;
        }
        // Those that still hold something stay.
        folders.iter().rev().for_each(|path| drop(self.tree.place(path).and_then(|it| it.remove_empty_folder())));
        Ok(())
    }

    /// A merge or a rebase that the user is in the middle of is no part of this checkout.
    fn end_operations(&self, own: &Name) -> std::io::Result<()> {
        let mut marks =
            OPERATIONS.iter().chain(&["MERGE_MSG", "MERGE_MODE", "SQUASH_MSG", "REBASE_HEAD", "BISECT_START"]);
        marks.try_for_each(|name| self.tree.remove_tree(&own.join(name)))
    }

    /// Git converts line ends as the attributes say. It knows no filter here, and so runs none.
    fn write_files(
        &self,
        quarantine: &Quarantine<'_>,
        branch: &Branch,
        (hash, tip): (HashKind, &str),
        paths: &[&Name],
    ) -> Result<()> {
        let (ours, top) = (quarantine.tree(hash)?, self.tree.real_path(self.scope().workspace()));
        let own_attributes = HOST.read(&branch.folder.join("info/attributes"), 1 << 20).unwrap_or_default();
        ours.write("info/attributes".as_ref(), &own_attributes)?;
        ours.write("attributes".as_ref(), branch.attributes.as_bytes())?;
        quarantine.run(hash, &["read-tree", tip], empty())?;
        let mut command = git(self.scope(), &quarantine.folder, branch.conversions.iter().flat_map(|it| ["-c", it]))?;
        let global =
            [b"core.attributesFile=", quarantine.folder.join("attributes").as_os_str().as_encoded_bytes()].concat();
        command.arg("-c").arg(Name::from_bytes(global)).args(["checkout-index", "--force", "-z", "--stdin"]);
        command.env("GIT_WORK_TREE", &top).current_dir(&top);
        output(command, &Vec::from_iter(paths.iter().flat_map(|path| [path.bytes(), b"\0"].concat()))[..]).map(drop)
    }

    /// Replaces an LFS pointer with its content, if the user's repository at `folder` has that.
    fn fill_from_lfs(&self, folder: &Name, path: &Path) -> std::io::Result<()> {
        let object = self.tree.read(path, 1024).ok().and_then(|pointer| objects::lfs_object(&pointer));
        let source = object.map(|inner| folder.join(inner)).filter(|file| !self.scope().hidden.cover(file));
        let source = source.filter(|file| HOST.kind(file) == Some(Kind::File));
        let Some((source, pointer)) = source.zip(self.tree.find(path)) else { return Ok(()) };
        let like = Node { modified_ns: now_ns(), ..pointer };
        self.put(&Name::of(path), None, |place| place.make_copy(&HOST.place(&source)?, &like)).map(drop)
    }

    /// The jail's repository with HEAD on the branch, and with an index that has `files`.
    fn checked_out(&self, branch: &Branch, jail: &Reading, tip: &str, files: Files) -> Snapshot {
        let mut wanted = jail.snapshot.clone();
        wanted.0.retain(|item, _| item.checkout() != Some(&branch.checkout));
        let head = Value::Head { target: Target::Symbolic(branch.reference()), commit: Some(tip.to_owned()) };
        wanted
            .0
            .extend([(branch.item(), Value::Ref(Target::Id(tip.to_owned()))), (Item::head(&branch.checkout), head)]);
        for (inner, (mode, id)) in files {
            let (item, path) = (Item::entry(&branch.checkout, &inner), Name::of(self.scope().workspace()).child(inner));
            let was_skipped = Value::stages(jail.snapshot.0.get(&item)).iter().any(|stage| stage.skips_worktree);
            // Git must not take what a rule shows there for the agent's change.
            let skips_worktree = self.is_ruled(&path) || (was_skipped && self.current(&path).is_none());
            let stage = Stage { number: 0, mode, id, skips_worktree, intends_to_add: false };
            wanted.0.insert(item, Value::Stages(vec![stage]));
        }
        wanted
    }
}

pub fn git_mode(node: &Node) -> u32 {
    match node.kind {
        Kind::Folder => GITLINK,
        Kind::Link => SYMLINK,
        _ if node.mode & 0o100 != 0 => 0o100755,
        _ => 0o100644,
    }
}
