//! The private files that lie beside programs: in a folder on PATH, or in a toolchain's installation.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Denies, Grant, Guard};

use super::places::entries;
use crate::plan::Draft;
use crate::workspace::is_secret;

/// A program may load one of these from beside itself.
const LIBRARIES: [&str; 10] = ["jar", "so", "dylib", "dll", "py", "js", "mjs", "cjs", "rb", "pm"];

impl Draft {
    /// Hides the host's file at `path`, if a toolchain's grant shows it.
    pub(super) fn hide_beside_programs(&mut self, path: PathBuf) {
        let Some(file) = path.symlink_metadata().ok().filter(|file| !file.is_symlink()) else { return };
        let grant = self.policy.grant_for(&path).filter(|grant| grant.source.is_none() && grant.path != path);
        let is_lent = grant.is_some_and(|grant| grant.access == Access::Borrowed);
        let is_toolchains = is_lent || grant.is_some_and(|grant| grant.access == Access::Read);
        if !is_toolchains || self.is_granted_by_name(&path) {
            return;
        }
        // A guard refuses a file with other hard links, as conda's have, and a tool may want to write a file that it is lent.
        if file.is_file() && (is_lent || file.nlink() > 1) && self.backend.capabilities().remaps_paths {
            self.add_file(path, "");
        } else if file.is_file() && file.nlink() > 1 {
            self.policy.grants.push(Grant::new(path, Access::Empty));
        } else {
            self.policy.guards.push(Guard { path, denies: Denies::Reading });
        }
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
