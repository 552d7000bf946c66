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
    let is_old = |entry: &fs::DirEntry| {
        let is_ours = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix("project-"))
            .is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let is_stale =
            |meta: fs::Metadata| meta.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > PROJECT_LIFE));
        let below = || walkdir::WalkDir::new(entry.path()).into_iter().flatten();
        is_ours
            && entry.metadata().is_ok_and(|meta| meta.is_dir() && is_stale(meta))
            && below().all(|part| part.metadata().is_ok_and(is_stale))
    };
    let entries = fs::read_dir(&folder).into_iter().filter(|_| is_own_folder(&folder)).flatten().flatten();
    let old: Vec<PathBuf> = entries.filter(is_old).map(|entry| entry.path()).collect();
    old.iter().filter(|path| remove_tree(path).is_ok()).count()
}
