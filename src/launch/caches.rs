//! Giving a jail the caches that are kept for its project.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brig_sandbox::{Access, Policy};

use crate::host::files::{create_private, remove_tree};
use crate::host::paths::{key, resolve};
use crate::plan::{Draft, Kept, Plan, expand};
use crate::store::caches::Slot;

/// It must be held until the jail has ended.
pub struct Attached {
    _slot: Slot,
    work_folders: Vec<PathBuf>,
}

impl Drop for Attached {
    /// overlayfs makes these with no mode at all, which would trip the user's `find`, `du` and backups.
    fn drop(&mut self) {
        self.work_folders
            .iter()
            .for_each(|folder| drop(std::fs::set_permissions(folder, Permissions::from_mode(0o700))));
    }
}

/// Backs the plan's kept folders with a slot that no other jail has.
pub fn attach(plan: &Plan, policy: &mut Policy) -> Result<Option<Attached>> {
    let Some(kept) = plan.kept.as_ref() else { return Ok(None) };
    let slot = Slot::take(&kept.folder, &plan.record.facts.workspace)?;
    let (mut on_host, mut work_folders) = (Vec::new(), Vec::new());
    for path in &kept.own {
        let folder = slot.path.join(key(path));
        create_private(&folder)?;
        on_host.push((path, folder.clone()));
        Draft::back(policy, path, folder);
    }
    for grant in policy.grants.iter_mut().filter(|grant| grant.access == Access::Borrowed) {
        if let Some(path) = kept.layers.iter().find(|path| **path == grant.path) {
            let changes = slot.path.join(format!("{}-changes", key(path)));
            create_private(&changes)?;
            on_host.push((path, changes.join("upper")));
            work_folders.push(changes.join("work/work"));
            grant.access = Access::Cached { changes };
        }
    }
    drop_leftovers(plan, kept, &on_host)?;
    Ok(Some(Attached { _slot: slot, work_folders }))
}

/// Removes the settings that an earlier jail wrote, and its programs that have the name of one of the user's.
fn drop_leftovers(plan: &Plan, kept: &Kept, on_host: &[(&PathBuf, PathBuf)]) -> Result<()> {
    let find = |path: &Path| {
        let around = on_host.iter().filter_map(|(top, folder)| Some((path.strip_prefix(top).ok()?, folder)));
        around.min_by_key(|(below, _)| below.as_os_str().len()).map(|(below, folder)| folder.join(below))
    };
    for (folder, pattern) in kept.settings.iter().filter_map(|(folder, pattern)| Some((find(folder)?, pattern))) {
        expand(&folder, pattern).iter().try_for_each(|path| remove(path))?;
    }
    for bin in kept.bins.iter().filter_map(|bin| find(bin)) {
        if let Some(link) = resolve(&bin).link_paths().next() {
            remove_tree(link)?;
        }
        let names = std::fs::read_dir(&bin).into_iter().flatten().flatten().map(|entry| entry.file_name());
        for name in names.filter(|name| name.to_str().is_some_and(|name| plan.machine.which(name).is_some())) {
            remove_tree(&bin.join(name))?;
        }
    }
    Ok(())
}

/// Removes `path`, or else the link that an earlier jail left on the way to it. No jail can race with this.
fn remove(path: &Path) -> std::io::Result<()> {
    remove_tree(resolve(path).link_paths().next().map_or(path, |link| link))
}
