//! Making project folders, and removing those of old sessions.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::host::files::{create_private, remove_tree};
use crate::host::machine::Machine;
use crate::plan::{is_project_name, projects_folder};

const PROJECT_LIFE: Duration = Duration::from_secs(7 * 86_400);

/// /tmp is shared, so another user may have taken the name first.
fn is_own_folder(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|meta| meta.is_dir() && meta.uid() == nix::unistd::geteuid().as_raw() && meta.mode() & 0o022 == 0)
}

/// Makes sure of the folder that holds the projects, and that it is this user's alone.
pub fn make_projects_folder(folder: &Path) -> Result<()> {
    create_private(folder)?;
    ensure!(is_own_folder(folder), "{} is not yours alone; remove it, or set TMPDIR", folder.display());
    Ok(())
}

/// Makes a new folder inside that one.
pub fn make_project(path: &Path) -> Result<()> {
    make_projects_folder(path.parent().unwrap_or(path))?;
    Ok(fs::create_dir(path)?)
}

/// A project folder, its lock, or a fixture's note.
fn is_ours(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let digest = name.to_str().and_then(|name| name.strip_prefix("fixture-"));
    let is_note = digest.is_some_and(|digest| digest.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let is_lock = path.extension().is_some_and(|it| it == "lock") && path.file_stem().is_some_and(is_project_name);
    !path.is_symlink() && if path.is_dir() { is_project_name(name) } else { is_note || is_lock }
}

/// Removes brig's project folders in which nothing has changed for a week, and returns how many.
pub fn remove_old_projects(machine: &Machine) -> usize {
    let folder = projects_folder(machine);
    let is_stale =
        |part: walkdir::DirEntry| part.metadata().ok()?.modified().ok()?.elapsed().ok().map(|age| age > PROJECT_LIFE);
    let is_old =
        |path: &PathBuf| walkdir::WalkDir::new(path).into_iter().flatten().all(|part| is_stale(part) == Some(true));
    let entries = fs::read_dir(&folder).into_iter().filter(|_| is_own_folder(&folder)).flatten().flatten();
    let old: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(|path| is_ours(path)).filter(is_old).collect();
    old.iter().filter(|path| remove_tree(path).is_ok()).count()
}
