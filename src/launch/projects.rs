//! Making project folders, and removing those of old sessions.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::host::files::{create_private, remove_tree};
use crate::host::machine::Machine;
use crate::plan::projects_folder;

const PROJECT_LIFE: Duration = Duration::from_secs(7 * 86_400);

/// /tmp is shared, so another user may have taken the name first.
fn is_own_folder(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|meta| meta.is_dir() && meta.uid() == nix::unistd::geteuid().as_raw() && meta.mode() & 0o022 == 0)
}

/// Makes a new folder inside one that is this user's alone.
pub fn make_project(path: &Path) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    create_private(parent)?;
    ensure!(is_own_folder(parent), "{} is not yours alone; remove it, or set TMPDIR", parent.display());
    Ok(fs::create_dir(path)?)
}

/// Removes brig's project folders in which nothing has changed for a week, and returns how many.
pub fn remove_old_projects(machine: &Machine) -> usize {
    let folder = projects_folder(machine);
    let is_ours = |path: &PathBuf| {
        let kind = if path.is_dir() { "project-" } else { "fixture-" };
        let id = path.file_name().and_then(|name| name.to_str()?.strip_prefix(kind));
        id.is_some_and(|id| {
            id.trim_end_matches(crate::plan::PROJECT_HOME_ENDING).bytes().all(|byte| byte.is_ascii_hexdigit())
        }) && !path.is_symlink()
    };
    let is_stale =
        |part: walkdir::DirEntry| part.metadata().ok()?.modified().ok()?.elapsed().ok().map(|age| age > PROJECT_LIFE);
    let is_old =
        |path: &PathBuf| walkdir::WalkDir::new(path).into_iter().flatten().all(|part| is_stale(part) == Some(true));
    let entries = fs::read_dir(&folder).into_iter().filter(|_| is_own_folder(&folder)).flatten().flatten();
    let old: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_ours).filter(is_old).collect();
    old.iter().filter(|path| remove_tree(path).is_ok()).count()
}
