//! Giving a jail the caches that are kept for its project.

use std::fs::Permissions;
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brig_sandbox::{Access, Policy};

use crate::host::files::{create_private, remove_tree, reopen_folder};
use crate::host::paths::key;
use crate::host::text::say;
use crate::host::tree::{HOST, if_present};
use crate::plan::{Draft, Kept, Plan};
use crate::store::Kind;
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
    if !slot.is_first && plan.record.facts.kind != Kind::Session && io::stderr().is_terminal() {
        say("another session has this project's caches and installed programs, so this one has a second set");
    }
    let (mut on_host, mut work_folders) = (Vec::new(), Vec::new());
    for path in &kept.own {
        let folder = slot.path.join(key(path));
        create_private(&folder)?;
        reopen_folder(&folder)?;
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

/// Removes the settings that an earlier jail wrote, and its programs and packages that have the name of one of the user's.
fn drop_leftovers(plan: &Plan, kept: &Kept, on_host: &[(&PathBuf, PathBuf)]) -> io::Result<()> {
    for (folder, pattern) in &kept.settings {
        let first = pattern.split('/').next().unwrap_or(pattern);
        let fits = |name: &str| first.strip_suffix('*').map_or(name == first, |start| name.starts_with(start));
        remove_from(folder, on_host, fits)?;
    }
    for folder in &kept.installs {
        remove_from(folder, on_host, |name| folder.join(name).symlink_metadata().is_ok())?;
    }
    kept.bins.iter().try_for_each(|bin| remove_from(bin, on_host, |name| plan.machine.which(name).is_some()))
}

/// Removes the names that `fit` from what is kept of the jail's `folder`.
fn remove_from(folder: &Path, on_host: &[(&PathBuf, PathBuf)], fit: impl Fn(&str) -> bool) -> io::Result<()> {
    let around = on_host.iter().filter_map(|(top, kept)| Some((folder.strip_prefix(top).ok()?, kept)));
    let Some((below, kept)) = around.min_by_key(|(below, _)| below.as_os_str().len()) else { return Ok(()) };
    let mut path = kept.clone();
    reopen_folder(&path)?;
    for name in below {
        path.push(name);
        reopen_folder(&path)?;
    }
    for (name, _) in if_present(HOST.list(&path))?.unwrap_or_default() {
        if name.to_str().is_some_and(&fit) {
            remove_tree(&path.join(name))?;
        }
    }
    Ok(())
}
