//! The folder that `project.from` names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gix::bstr::ByteSlice;
use walkdir::WalkDir;

use super::own_files::OwnFiles;
use super::walk::{copy_tree, walk};
use crate::config::Config;
use crate::eval::batch::output::holds_runs;
use crate::eval::digest::Digest;
use crate::host::machine::Machine;
use crate::host::node::Node;
use crate::host::paths::real;
use crate::host::tree::Tree;
use crate::plan::{Plan, Trust, is_system_root, projects_folder};
use crate::workspace::{Checkout, alternates, blank_hidden, is_import_path, originals};

const FILE_LIMIT: usize = 2_000_000;

pub struct Source {
    pub folder: PathBuf,
    /// What is left out, from the top of the folder.
    hidden: HashSet<PathBuf>,
    /// Those of them that are the sessions' own files and the checks', by their real paths.
    private: Vec<PathBuf>,
}

impl Source {
    /// `hidden` has the real paths that no agent may see.
    pub fn new(machine: &Machine, named: &Path, hidden: &[PathBuf]) -> Result<Source> {
        let folder = Trust::of(machine).follow(named).context("`project.from`")?;
        ensure!(
            !machine.home.starts_with(&folder) && !is_system_root(&folder),
            "`project.from`: {} holds your home folder or the system's; name the project's own folder",
            folder.display()
        );
        let own = [machine.state_dir(), machine.config_dir(), projects_folder(machine)].map(|path| real(&path));
        let private = hidden.iter().filter(|path| path.starts_with(&folder)).cloned().collect();
        let hidden = hidden.iter().chain(&own).filter_map(|path| path.strip_prefix(&folder).ok()).map(Path::to_owned);
        Ok(Source { hidden: hidden.collect(), private, folder })
    }

    /// That of a session, if it has one.
    pub fn of(machine: &Machine, config: &Config, hidden: &[PathBuf]) -> Result<Option<Source>> {
        let Some(named) = config.fixture_folder() else { return Ok(None) };
        let source = Source::new(machine, named, hidden)?;
        source.check_repository(config.project.as_ref().is_some_and(|project| project.git_init))?;
        Ok(Some(source))
    }

    /// Refuses a folder in whose copy git would fail, for which the agent would get the blame.
    fn check_repository(&self, git_init: bool) -> Result<()> {
        let (dot_git, shown) = (self.folder.join(".git"), self.folder.display());
        ensure!(
            git_init || dot_git.symlink_metadata().map_or(true, |it| it.is_dir()),
            "`project.from`: the repository of {shown} lies outside it, as a worktree's or a submodule's does; \
             name a clone of it, or set `project.git_init` and `project.git_commit` to have a new one"
        );
        ensure!(
            alternates::named_by(&dot_git.join("objects")).is_empty(),
            "`project.from`: {shown} borrows git's objects from another repository; \
             run this in it: git repack -a -d && rm .git/objects/info/alternates"
        );
        Ok(())
    }

    /// Another checkout of the same repository has the hidden files too.
    fn has_hidden_twins(&self, folder: &Path) -> bool {
        let is_worktree = |it: Checkout| it.own != it.common && it.common.starts_with(&self.folder);
        !self.hidden.is_empty() && folder.join(".git").is_file() && Checkout::around(folder).is_some_and(is_worktree)
    }

    /// A `.git` that is no folder points to a repository that the jail does not have. A batch's output has solutions.
    fn is_wanted(&self, path: &Path, node: &Node) -> bool {
        let is_left_out = |folder: PathBuf| holds_runs(&folder) || self.has_hidden_twins(&folder);
        !self.hidden.contains(path)
            && !originals(path).any(|original| self.hidden.contains(&original))
            && if node.is_folder() { !is_left_out(self.folder.join(path)) } else { path != Path::new(".git") }
    }

    /// Whether the file at `path` is that of an editable install of this very folder.
    fn imports_from_itself(&self, tree: &Tree, path: &Path) -> bool {
        let names_folder = |text: Vec<u8>| text.contains_str(self.folder.as_os_str().as_encoded_bytes());
        is_import_path(path) && tree.read(path, 1 << 20).is_ok_and(names_folder)
    }

    /// A digest that changes whenever a file does. It reads none of them.
    pub fn state(&self) -> Result<String> {
        let (mut digest, mut files) = (Digest::new(), 0);
        digest.add(self.folder.as_os_str().as_encoded_bytes());
        let visit = |path: &Path, node: &Node| {
            if !self.is_wanted(path, node) {
                return Ok(false);
            }
            let (inode, time) = if node.is_folder() { (0, 0) } else { (node.inode, node.changed_ns) };
            digest.add(path.as_os_str().as_encoded_bytes());
            [0, node.mode.into(), inode, time as u64].iter().for_each(|number| digest.add(number.to_le_bytes()));
            files += 1;
            if files > FILE_LIMIT {
                return Err(std::io::Error::other(format!("it is over the limit of {FILE_LIMIT} files")));
            }
            Ok(true)
        };
        let walked = Tree::at(&self.folder).and_then(|tree| walk(&tree, Path::new(""), visit));
        walked.with_context(|| format!("cannot read the fixture {}", self.folder.display()))?;
        Ok(digest.hex())
    }

    /// Leaves out what `plan` hides, whether the rule names this folder or the project.
    pub fn copy_to(&self, to: &Tree, plan: &Plan) -> Result<()> {
        let mut denied = plan.hidden_paths();
        denied.extend(plan.private_files.iter().map(|file| real(file)));
        let denied = HashSet::<PathBuf>::from_iter(denied);
        let is_denied = |path: &Path| {
            let (on_host, in_project) = (self.folder.join(path), plan.record.facts.workspace.join(path));
            [on_host, in_project].iter().any(|path| denied.contains(path) || plan.hides_by_kind(path))
        };
        let mut left_out = Vec::from_iter(self.hidden.iter().cloned());
        let tops = [&self.folder, &plan.record.facts.workspace];
        left_out.extend(
            denied.iter().flat_map(|path| tops.map(|top| path.strip_prefix(top))).flatten().map(Path::to_owned),
        );
        let own = OwnFiles::read(&plan.private_files);
        let mut copy = || {
            let (from, mut editable) = (Tree::at(&self.folder)?, None);
            copy_tree(&from, to, Path::new(""), |path, node| {
                let is_wanted = self.is_wanted(path, node) && !is_denied(path) && !own.are_told_by(&from, path, node);
                left_out.extend((!is_wanted).then(|| path.to_owned()));
                editable =
                    editable.take().or((is_wanted && self.imports_from_itself(&from, path)).then(|| path.to_owned()));
                is_wanted
            })?;
            // A set-up may install it anew.
            if let Some(file) = editable.filter(|_| plan.config.setup.is_none()) {
                bail!(
                    "{} makes Python import the project from that folder, and not from the agent's copy; \
                     remove that environment or name it in `deny_read`, and make one in `setup` if the task needs it",
                    file.display()
                );
            }
            let private = self.private.iter().chain(&plan.private_files).filter(|path| !holds_runs(path));
            let originals = Vec::from_iter(private.flat_map(WalkDir::new).flatten().map(walkdir::DirEntry::into_path));
            blank_hidden(to, &left_out, &originals, plan.trust().git().as_deref())
        };
        let copied = copy();
        copied.with_context(|| format!("cannot copy the fixture {}", self.folder.display()))
    }
}
