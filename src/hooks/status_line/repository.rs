//! What the status line shows of a git repository. It is only read: no lock is taken, the index is not
//! refreshed, and nothing here can start a filter, a monitor or a hook.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::index::File as Index;
use gix::remote::Direction;

use super::{staged, worktree};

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

    pub(super) fn at(root: &Path) -> Option<Repository> {
        let git_dir = Some(root.join(".git")).filter(|path| path.exists())?;
        let git = gix::open::Options::default().open_path_as_is(true).open(git_dir).ok()?;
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
            let (staged, changed) = self.changes(commit)?;
            let (ahead, behind) = match name.and_then(|name| self.upstream(name)) {
                Some(upstream) if upstream != commit => (self.lead(commit, upstream)?, self.lead(upstream, commit)?),
                _ => (0, 0),
            };
            Ok(Counts { staged, changed, ahead, behind })
        };
        Some(Branch { name: name.map_or("HEAD".into(), |name| name.shorten().to_string()), counts: counts() })
    }

    /// Whether a submodule is at another commit than `recorded`, or has changes of its own.
    pub(super) fn differs_from(&self, recorded: gix::ObjectId) -> Result<bool> {
        Ok(self.git.head_id()? != recorded || self.changes(recorded)? != (0, 0))
    }

    fn changes(&self, commit: gix::ObjectId) -> Result<(usize, usize)> {
        let (path, hash) = (self.git.index_path(), self.git.object_hash());
        // git does not verify the index's checksum for a status either.
        let index = Index::at_or_default(path, hash, true, Default::default()).context("cannot read the index")?;
        let tree = self.git.find_commit(commit)?.tree_id()?.detach();
        Ok((staged::count(&self.git, &index, tree)?, worktree::count(&self.git, &index, &self.root)?))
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
