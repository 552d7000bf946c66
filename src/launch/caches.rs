//! Giving a jail the caches that are kept for its project.

use std::fs::Permissions;
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brig_sandbox::{Access, Policy};

use crate::host::files::{create_private, remove_tree, reopen_folder};
use crate::host::name::Name;
use crate::host::paths::key;
use crate::host::text::say;
use crate::host::tree::{HOST, if_present};
use crate::plan::{Draft, Kept, Plan};
use crate::store::Kind;
use crate::store::caches::Slot;
use crate::workspace::database_files;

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
    for (index, hosts) in &kept.indexes {
        let Some((folder, name)) = index.parent().zip(index.file_name()) else { continue };
        kept_at(folder, on_host)?.into_iter().for_each(|own| drop_outdated(own.join(name).into(), Name::of(hosts)));
    }
    kept.bins.iter().try_for_each(|bin| remove_from(bin, on_host, |name| plan.machine.which(name).is_some()))
}

/// Removes each file at or below `own` of which the host has a newer version. A database goes with its journals.
fn drop_outdated(own: Name, hosts: Name) {
    let newest = |path: &Name| database_files(path).iter().filter_map(|it| Some(HOST.find(it)?.modified_ns)).max();
    let mut pairs = vec![(own, hosts)];
    while let Some((own, hosts)) = pairs.pop() {
        match HOST.kind(&own).filter(|_| hosts.exists()) {
            Some(crate::host::node::Kind::Folder) => {
                let names = HOST.list(&own).unwrap_or_default();
                pairs.extend(names.iter().map(|(name, _)| (own.child(name), hosts.child(name))));
            }
            Some(_) if newest(&hosts) > newest(&own) => {
                database_files(&own).iter().for_each(|file| drop(HOST.place(file).and_then(|place| place.remove())))
            }
            _ => {}
        }
    }
}

/// Where the host keeps what a jail has written at `in_jail`. The folders on the way are opened.
fn kept_at(in_jail: &Path, on_host: &[(&PathBuf, PathBuf)]) -> io::Result<Option<PathBuf>> {
    let around = on_host.iter().filter_map(|(top, kept)| Some((in_jail.strip_prefix(top).ok()?, kept)));
    let Some((below, kept)) = around.min_by_key(|(below, _)| below.as_os_str().len()) else { return Ok(None) };
    let mut path = kept.clone();
    reopen_folder(&path)?;
    for name in below {
        path.push(name);
        reopen_folder(&path)?;
    }
    Ok(Some(path))
}

/// Removes the names that `fit` from what is kept of the jail's `folder`.
fn remove_from(folder: &Path, on_host: &[(&PathBuf, PathBuf)], fit: impl Fn(&str) -> bool) -> io::Result<()> {
    let Some(path) = kept_at(folder, on_host)? else { return Ok(()) };
    for (name, _) in if_present(HOST.list(&path))?.unwrap_or_default() {
        if name.to_str().is_some_and(&fit) {
            remove_tree(&path.join(name))?;
        }
    }
    Ok(())
}
