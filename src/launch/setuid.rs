//! Programs that lend their owner's rights, in the folders that root's jail shares with the host.
//!
//! The kernel takes a file's setuid bit and capabilities away on `write`, but not on a write through `mmap`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Backend, Denies, Grant, Guard, Policy};

use crate::host::node::SETS_ID;
use crate::host::text::{count, inert_line, say};
use crate::plan::{Plan, projects_folder};

/// Makes each such program read-only, if the launcher is root.
pub fn guard(plan: &Plan, policy: &mut Policy) {
    if !nix::unistd::geteuid().is_root() || plan.backend == Backend::Unconfined {
        return;
    }
    // What brig copies there has no such bit, and the jail cannot set one.
    let own = [crate::host::paths::real(&plan.machine.state_dir()), projects_folder(&plan.machine)];
    let is_shared = |grant: &&Grant| {
        grant.access == Access::Write
            && grant.host_path().is_some_and(|host| !own.iter().any(|folder| host.starts_with(folder)))
    };
    let found = Vec::from_iter(policy.grants.iter().filter(is_shared).flat_map(|grant| programs_in(policy, grant)));
    if let Some(first) = found.first() {
        let (files, first) = (count(found.len(), "setuid or setgid file"), first.to_string_lossy());
        say(format!("the jail cannot change {files} in its shared folders, such as {}", inert_line(&first)));
    }
    policy.guards.extend(found.into_iter().map(|path| Guard { path, denies: Denies::Writing }));
}

/// By their paths in the jail, and without those that another rule decides.
fn programs_in(policy: &Policy, grant: &Grant) -> Vec<PathBuf> {
    let top = grant.source.as_ref().unwrap_or(&grant.path);
    let in_jail = |host: &Path| Some(PathBuf::from_iter(grant.path.iter().chain(host.strip_prefix(top).ok()?)));
    let is_writable = |path: &PathBuf| {
        policy.grant_for(path) == Some(grant) && !policy.guards.iter().any(|guard| path.starts_with(&guard.path))
    };
    let files = walkdir::WalkDir::new(top).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let programs = files.filter(|file| file.metadata().is_ok_and(|meta| lends_rights(file.path(), meta.mode())));
    programs.filter_map(|file| in_jail(file.path())).filter(is_writable).collect()
}

fn lends_rights(file: &Path, mode: u32) -> bool {
    let has_capabilities = || rustix::fs::lgetxattr(file, "security.capability", &mut [0u8; 64]).is_ok();
    mode & SETS_ID != 0 || mode & 0o111 != 0 && has_capabilities()
}
