//! The folder that `project.from` names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::walk::{copy_tree, walk};
use crate::eval::batch::output::holds_runs;
use crate::eval::digest::Digest;
use crate::host::machine::Machine;
use crate::host::node::Node;
use crate::host::paths::real;
use crate::host::tree::Tree;
use crate::plan::{Plan, Trust, is_system_root, projects_folder};
use crate::workspace::{blank_staged, originals};

const FILE_LIMIT: usize = 2_000_000;

pub struct Source {
    pub folder: PathBuf,
    /// What is left out, from the top of the folder.
    hidden: HashSet<PathBuf>,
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
        let hidden = hidden.iter().chain(&own).filter_map(|path| path.strip_prefix(&folder).ok()).map(Path::to_owned);
        Ok(Source { hidden: hidden.collect(), folder })
    }

    /// A `.git` that is no folder points to a repository that the jail does not have. A batch's output has solutions.
    fn is_wanted(&self, path: &Path, node: &Node) -> bool {
        !self.hidden.contains(path)
            && !originals(path).any(|original| self.hidden.contains(&original))
            && if node.is_folder() { !holds_runs(&self.folder.join(path)) } else { path != Path::new(".git") }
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
        let wanted = |path: &Path, node: &Node| self.is_wanted(path, node) && !is_denied(path);
        let copied = Tree::at(&self.folder).and_then(|from| copy_tree(&from, to, Path::new(""), wanted));
        let is_hidden = |path: &Path| path.ancestors().any(|above| self.hidden.contains(above) || is_denied(above));
        let copied = copied.and_then(|()| blank_staged(&self.folder, to, is_hidden));
        copied.with_context(|| format!("cannot copy the fixture {}", self.folder.display()))
    }
}
