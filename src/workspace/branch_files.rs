//! The files that a jail will have under `--branch`, for what must be read of them before the copy is made.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::branch::Branch;
use super::copy::{Files, files_of};
use super::git::quarantine::Quarantine;
use super::git::snapshot::{GITLINK, HashKind, SYMLINK};
use super::ignores::Ignores;
use super::merge::MAX_TEXT_BYTES;
use super::scope::Scope;
use crate::host::name::{Name, at_or_inside};
use crate::host::text::shown;
use crate::host::tree::HOST;

/// Its paths start from the top of the checkout.
pub struct BranchFiles {
    scope: Scope,
    repository: Name,
    hash: HashKind,
    files: Files,
    /// For git to work in, since the session has no record yet.
    scratch: tempfile::TempDir,
}

impl BranchFiles {
    /// `git` is the program that brig may run.
    pub fn of(branch: &Branch, scope: &Scope, git: Option<PathBuf>) -> Result<BranchFiles> {
        let (scope, scratch) = (Scope { git: git.map(Name::from), ..scope.clone() }, tempfile::tempdir()?);
        let host = branch.read_refs(&scope, scratch.path())?.snapshot;
        let hash = host.hash_kind().unwrap_or_default();
        let quarantine = Quarantine::new(&scope, scratch.path(), &branch.folder, Vec::new());
        let files = files_of(&quarantine, hash, &branch.first_commit(&host)?)?;
        Ok(BranchFiles { scope, repository: branch.folder.clone(), hash, files, scratch })
    }

    /// The branch's own files at or below `path`.
    pub fn below<'a>(&'a self, path: &'a Path) -> Vec<&'a Path> {
        match path.as_os_str().is_empty() {
            true => self.files.keys().map(|file| &**file).collect(),
            false => at_or_inside(&self.files, path).map(|(file, _)| &**file).collect(),
        }
    }

    /// Whether the jail has what the user has at `path`: it is ignored, or lies behind a link or in a submodule.
    pub fn keeps_users(&self, path: &Path) -> bool {
        let on_host = self.scope.workspace().join(path);
        let is_ignored = || Ignores::new(&HOST, &self.scope).is_ignored(&on_host, HOST.is_folder(&on_host));
        let leads_on =
            |above: &Path| self.files.get(above.as_os_str()).is_some_and(|it| [SYMLINK, GITLINK].contains(&it.0));
        path.ancestors().any(leads_on) || (!self.files.contains_key(path.as_os_str()) && is_ignored())
    }

    /// The text of a plain file, if the branch has one there.
    pub fn read(&self, path: &Path) -> Option<Result<String>> {
        let (_, id) = self.files.get(path.as_os_str()).filter(|(mode, _)| ![SYMLINK, GITLINK].contains(mode))?;
        let read = || {
            let bytes =
                Quarantine::new(&self.scope, self.scratch.path(), &self.repository, Vec::new()).blob(self.hash, id)?;
            ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "it is too large");
            Ok(str::from_utf8(&bytes)?.trim_start_matches('\u{feff}').to_owned())
        };
        Some(read().with_context(|| format!("cannot read the branch's {}", shown(path))))
    }
}
