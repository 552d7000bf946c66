//! What the status line shows of a git repository. It is only read: no lock is taken, the index is not
//! refreshed, and nothing here can start a filter, a monitor or a hook.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;
use gix::remote::Direction;
use gix::status::Item;

pub struct Repository {
    git: gix::Repository,
    root: PathBuf,
}

pub struct Branch {
    pub name: String,
    pub counts: Result<Counts>,
}

/// `staged` and `changed` count the two columns of `git status --porcelain`.
pub struct Counts {
    pub staged: usize,
    pub changed: usize,
    pub ahead: usize,
    pub behind: usize,
}

impl Repository {
    pub fn around(folder: &Path) -> Option<Repository> {
        folder.ancestors().find_map(Repository::at)
    }

    fn at(root: &Path) -> Option<Repository> {
        let git_dir = Some(root.join(".git")).filter(|path| path.exists())?;
        let mut git = gix::open::Options::default().open_path_as_is(true).open(git_dir).ok()?;
        // These sections name the programs that a status would run.
        let mut config = git.config_snapshot_mut();
        let sections = ["filter", "diff"].into_iter().filter_map(|name| config.sections_by_name(name)).flatten();
        let drivers = Vec::from_iter(
            sections.filter(|section| section.header().subsection_name().is_some()).map(|section| section.id()),
        );
        drivers.into_iter().for_each(|id| drop(config.remove_section_by_id(id)));
        config.commit().ok()?;
        Some(Repository { git, root: root.into() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `None` before the first commit.
    pub fn branch(&self) -> Option<Branch> {
        let head = self.git.head().ok()?;
        let commit = head.id()?.detach();
        let name = head.referent_name();
        let counts = || {
            let (staged, changed) = self.changes()?;
            let (ahead, behind) = match name.and_then(|name| self.upstream(name)) {
                Some(upstream) if upstream != commit => (self.lead(commit, upstream)?, self.lead(upstream, commit)?),
                _ => (0, 0),
            };
            Ok(Counts { staged, changed, ahead, behind })
        };
        Some(Branch { name: name.map_or("HEAD".into(), |name| name.shorten().to_string()), counts: counts() })
    }

    /// The two columns of `git status --porcelain`.
    fn changes(&self) -> Result<(usize, usize)> {
        let index = self.git.index_or_empty().context("cannot read the index")?;
        // gix would open each submodule with the filters that its config names.
        let mut status = self.git.status(gix::progress::Discard)?.index_worktree_submodules(None);
        if index.is_sparse() {
            status = status.index(self.expand(&index)?.into());
        }
        let (mut staged, mut changed) = (0, 0);
        for item in status.into_iter([])? {
            match item? {
                Item::TreeIndex(_) => staged += 1,
                Item::IndexWorktree(item) => changed += usize::from(item.summary().is_some()),
            }
        }
        for entry in index.entries().iter().filter(|entry| entry.mode.is_submodule() && entry.stage_raw() == 0) {
            changed += usize::from(self.submodule_differs(entry.path(&index).to_path()?, entry.id)?);
        }
        Ok((staged, changed))
    }

    /// A sparse index has one entry for each folder that is not checked out, and gix needs one for each file.
    fn expand(&self, sparse: &gix::index::File) -> Result<gix::index::File> {
        let mut full = gix::index::State::new(self.git.object_hash());
        full.set_timestamp(sparse.timestamp());
        for entry in sparse.entries() {
            let path = entry.path(sparse);
            if !entry.mode.is_sparse() {
                full.dangerously_push_entry(entry.stat, entry.id, entry.flags, entry.mode, path);
                continue;
            }
            let folder = self.git.index_from_tree(&entry.id)?;
            for file in folder.entries() {
                let path = [path.as_bytes(), file.path(&folder)].concat();
                full.dangerously_push_entry(file.stat, file.id, entry.flags, file.mode, path.as_bstr());
            }
        }
        full.sort_entries();
        Ok(gix::index::File::from_state(full, sparse.path()))
    }

    /// Whether the submodule at `path` is at another commit than `recorded`, or has changes of its own.
    fn submodule_differs(&self, path: &Path, recorded: gix::ObjectId) -> Result<bool> {
        // An index that names `.` or `..` would lead round in a circle.
        let real =
            self.root.join(path).canonicalize().ok().filter(|real| real.starts_with(&self.root) && *real != self.root);
        let Some(submodule) = real.and_then(|real| Repository::at(&real)) else { return Ok(false) };
        Ok(submodule.git.head_id()? != recorded || submodule.changes()? != (0, 0))
    }

    fn upstream(&self, branch: &gix::refs::FullNameRef) -> Option<gix::ObjectId> {
        let remote = self.git.branch_remote_name(branch.shorten(), Direction::Fetch)?;
        let name = match remote.as_bstr() == "." {
            true => self.git.branch_remote_ref_name(branch, Direction::Fetch),
            false => self.git.branch_remote_tracking_ref_name(branch, Direction::Fetch),
        };
        Some(self.git.find_reference(&name?.ok()?).ok()?.peel_to_id().ok()?.detach())
    }

    /// How many commits `tip` has that `other` lacks.
    fn lead(&self, tip: gix::ObjectId, other: gix::ObjectId) -> Result<usize> {
        self.git.rev_walk([tip]).with_hidden([other]).all()?.try_fold(0, |count, commit| Ok(commit.map(|_| count + 1)?))
    }
}
