//! Keeping the checks' `files` from the agent.

use std::path::{Path, PathBuf};

use crate::host::paths::real;

/// A link to one of these, as a virtual environment has, names a tool that the jail needs.
const SYSTEM: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt", "/nix"];

/// The real path of a check's `files`, and those of what its links lead to.
pub fn with_link_targets(files: &Path) -> Vec<PathBuf> {
    let mut found = vec![real(files)];
    let mut walk = walkdir::WalkDir::new(&found[0]).follow_links(true).into_iter();
    while let Some(entry) = walk.next() {
        let Some(link) = entry.ok().filter(walkdir::DirEntry::path_is_symlink) else { continue };
        let target = real(link.path());
        let is_known = found.iter().any(|known| target.starts_with(known) || known.starts_with(&target));
        if !is_known && !SYSTEM.iter().any(|folder| target.starts_with(folder)) {
            found.push(target);
        } else if link.file_type().is_dir() {
            walk.skip_current_dir();
        }
    }
    found
}
