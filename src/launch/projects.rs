//! Removing the project folders of old sessions.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::scaffold::is_own_folder;
use crate::host::files::remove_tree;
use crate::host::machine::Machine;
use crate::plan::projects_folder;

const PROJECT_LIFE: Duration = Duration::from_secs(7 * 86_400);

/// Removes brig's project folders in which nothing has changed for a week, and returns how many.
pub fn remove_old_projects(machine: &Machine) -> usize {
    let folder = projects_folder(machine);
    let is_ours = |path: &PathBuf| {
        let id = path.file_name().and_then(|name| name.to_str()?.strip_prefix("project-"));
        id.is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())) && !path.is_symlink() && path.is_dir()
    };
    let is_stale =
        |part: walkdir::DirEntry| part.metadata().ok()?.modified().ok()?.elapsed().ok().map(|age| age > PROJECT_LIFE);
    let is_old =
        |path: &PathBuf| walkdir::WalkDir::new(path).into_iter().flatten().all(|part| is_stale(part) == Some(true));
    let entries = fs::read_dir(&folder).into_iter().filter(|_| is_own_folder(&folder)).flatten().flatten();
    let old: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_ours).filter(is_old).collect();
    old.iter().filter(|path| remove_tree(path).is_ok()).count()
}
