//! Keeping the checks' `files` from the agent.

use std::path::{Path, PathBuf};

use crate::config::Config;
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

/// A warning, if the fixture's own repository tracks a check's files.
pub fn tracked_warning(config: &Config) -> Option<String> {
    let fixture = real(config.fixture_folder()?);
    let inside = Vec::from_iter(config.check_files().map(|path| real(path)).filter(|it| it.starts_with(&fixture)));
    inside.first()?;
    let read = |hash| gix::index::File::at(fixture.join(".git/index"), hash, true, Default::default()).ok();
    let index = [gix::hash::Kind::Sha1, gix::hash::Kind::Sha256].into_iter().find_map(read)?;
    let mut tracked = index.entries().iter().map(|entry| fixture.join(entry.path(&index).to_string()));
    let file = tracked.find(|file| inside.iter().any(|files| file.starts_with(files)))?;
    Some(format!(
        "the fixture's repository tracks {}, so `git diff` shows it to the agent; keep the checks' files outside that repository",
        crate::host::text::shown(&file)
    ))
}
