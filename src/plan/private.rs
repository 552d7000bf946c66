//! The private files that lie beside programs: in a folder on PATH, or in a toolchain's installation.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Denies, Guard};

use super::Draft;
use crate::workspace::is_secret;

/// Within an installation: the addresses that packages came from, and variables. `*` is any one name.
const OF_INSTALLATIONS: [&str; 12] = [
    "versions/node/*/etc/npmrc",
    "node-versions/*/installation/etc/npmrc",
    "installs/*/*/etc/npmrc",
    "versions/*/pip.conf",
    "*/uv-receipt.toml",
    "venvs/*/pipx_metadata.json",
    "conda-meta/state",
    "envs/*/conda-meta/state",
    "envs/*/etc/conda/activate.d",
    "envs/*/.condarc",
    "envs/*/pip.conf",
    "envs/*/etc/npmrc",
];
/// A program may load one of these from beside itself.
const LIBRARIES: [&str; 10] = ["jar", "so", "dylib", "dll", "py", "js", "mjs", "cjs", "rb", "pm"];

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The paths below `top` that exist and fit `pattern`, whose parts may end in `*`.
pub(super) fn expand(top: &Path, pattern: &str) -> Vec<PathBuf> {
    let step = |found: Vec<PathBuf>, part: &str| match part.strip_suffix('*') {
        Some(start) => {
            let fits = |path: &PathBuf| {
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
            };
            found.iter().flat_map(|folder| entries(folder)).filter(fits).collect()
        }
        None => found.into_iter().map(|folder| folder.join(part)).filter(|path| path.exists()).collect(),
    };
    pattern.split('/').fold(vec![top.to_owned()], step)
}

impl Draft {
    /// Hides the host's file at `path`, if a toolchain's grant shows it.
    fn hide_beside_programs(&mut self, path: PathBuf) {
        let Some(file) = path.symlink_metadata().ok().filter(|file| !file.is_symlink()) else { return };
        let is_toolchains = self
            .policy
            .grant_for(&path)
            .is_some_and(|grant| grant.access == Access::Read && grant.source.is_none() && grant.path != path);
        if !is_toolchains || self.is_granted_by_name(&path) {
            return;
        }
        // A guard refuses a file with other hard links, as conda's have. An empty file covers that one.
        if file.is_file() && file.nlink() > 1 && self.backend.capabilities().remaps_paths {
            self.add_file(path, "");
        } else {
            self.policy.guards.push(Guard { path, denies: Denies::Reading });
        }
    }

    fn is_granted_by_name(&self, real: &Path) -> bool {
        let named = self.config.sandbox.filesystem.allow_read.iter();
        named
            .map(|path| crate::host::paths::real(&self.machine.absolute(path, &self.record.facts.workspace)))
            .any(|granted| real.starts_with(granted))
    }

    pub(super) fn hide_in_installation(&mut self, top: &Path) {
        let top = crate::host::paths::real(top);
        OF_INSTALLATIONS
            .iter()
            .flat_map(|pattern| expand(&top, pattern))
            .for_each(|path| self.hide_beside_programs(path));
    }

    /// Leaves of a real folder on PATH its programs, their libraries, and the folders that its links lead into.
    pub(super) fn hide_all_but_programs(&mut self, folder: &Path) {
        let all = Vec::from_iter(entries(folder).filter_map(|path| Some((path.symlink_metadata().ok()?, path))));
        let linked = all
            .iter()
            .filter(|(file, _)| file.is_symlink())
            .take(if all.iter().any(|(file, _)| file.is_dir()) { usize::MAX } else { 0 });
        let mut needed = Vec::from_iter(linked.map(|(_, path)| crate::host::paths::real(path)));
        needed.extend(self.machine.path_folders().filter(|other| other.starts_with(folder)));
        needed.push(self.record.facts.workspace.clone());
        for (file, path) in all.into_iter().filter(|(file, _)| !file.is_symlink()) {
            let is_library = file.mode() & 0o004 != 0
                && path.extension().is_some_and(|end| LIBRARIES.iter().any(|library| end == *library));
            let is_program = if file.is_dir() {
                needed.iter().any(|inner| inner.starts_with(&path))
            } else {
                (file.mode() & 0o111 != 0 || is_library) && !is_secret(&path)
            };
            if !is_program {
                self.hide_beside_programs(path);
            }
        }
    }
}
