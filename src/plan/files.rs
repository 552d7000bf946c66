//! The jail's files: system folders, its own folders, and what the config grants.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Access, Backend, Grant, Policy};

use super::{Draft, Scaffold};
use crate::host::paths::{Resolved, resolve};
use crate::store::Kind;

const LINUX_SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/sys/devices/system/cpu",
];
const MACOS_SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/opt",
    "/System",
    "/Library",
    "/Applications",
    "/private/etc",
    "/private/var/db/dyld",
    "/private/var/db/timezone",
    "/private/var/db/xcode_select_link",
    "/private/var/select",
    "/nix/store",
];
/// Within those: keys, and the data of Homebrew's servers, which the user owns.
const MACOS_PRIVATE: [&str; 3] = ["/Library/Keychains", "/opt/homebrew/var", "/usr/local/var"];
/// Below these, a root launcher shows the jail only what any user may read.
const MACHINE_STATE: [&str; 5] = ["/var", "/run", "/sys", "/boot", "/private/var"];

/// A folder that the jail has of its own, or that holds the system's.
pub fn is_system_root(path: &Path) -> bool {
    let own = ["/tmp", "/private/tmp", "/var/tmp", "/dev/shm", "/run/brig", "/proc", "/var"];
    LINUX_SYSTEM.iter().chain(MACOS_SYSTEM).chain(&own).any(|folder| Path::new(folder).starts_with(path))
        || path.starts_with("/proc")
}

/// Has these links of the host's in the jail too, unless a grant shows them already.
pub fn grant_links(policy: &mut Policy, links: Vec<(PathBuf, PathBuf)>) {
    for (link, target) in links {
        if policy.grant_for(&link).is_none_or(|grant| grant.host_path().is_none() && grant.path != link) {
            policy.grants.push(Grant::new(link, Access::Link { target }));
        }
    }
}

/// Grants `real`, unless it is granted already, and the links that lead to it.
pub fn grant_resolved(policy: &mut Policy, Resolved { real, links, .. }: Resolved, access: Access) {
    grant_links(policy, links);
    let covering = policy.grant_for(&real).filter(|grant| grant.host_path().is_some());
    let is_covered = covering.is_some_and(|grant| match access {
        Access::System | Access::Read => true,
        Access::Write => grant.access.is_writable(),
        _ => grant.access == access,
    });
    if !is_covered {
        // What is read-only below a new grant was granted on the way, and must not narrow it.
        policy.grants.retain(|grant| {
            grant.path != real
                && !(access == Access::Write
                    && grant.access == Access::Read
                    && grant.source.is_none()
                    && grant.path.starts_with(&real))
        });
        policy.grants.push(Grant::new(real, access));
    }
}

pub fn grant_system(policy: &mut Policy, backend: Backend) {
    if backend == Backend::Macos {
        // A rule for an absent path does no harm, so any host can show this plan.
        policy.grants.extend(MACOS_SYSTEM.iter().map(|folder| Grant::new(folder, Access::System)));
        return policy.grants.extend(MACOS_PRIVATE.map(|folder| Grant::new(folder, Access::Empty)));
    }
    for folder in LINUX_SYSTEM.iter().map(|folder| resolve(Path::new(folder))).filter(|folder| folder.exists) {
        grant_resolved(policy, folder, Access::System);
    }
}

impl Draft {
    pub(super) fn add_own_folders(&mut self) {
        let (places, grants) = (&self.places, &mut self.policy.grants);
        if self.backend.capabilities().remaps_paths {
            grants.extend(["/tmp", "/var/tmp", "/dev/shm"].map(|path| Grant::new(path, Access::Scratch)));
        } else {
            self.scaffold.extend([&places.run, &places.tmp].map(|path| Scaffold::Folder { path: path.clone() }));
            grants.extend([Grant::new(&places.tmp, Access::Write), Grant::new(&places.run, Access::Read)]);
        }
        grant_system(&mut self.policy, self.backend);
        // Root's jail is not root, so it could not pass through a closed system folder to its workspace.
        if nix::unistd::geteuid().is_root() && self.backend.capabilities().remaps_paths {
            let is_closed = |folder: &&Path| {
                self.policy.grant_for(folder).is_some_and(|grant| grant.access == Access::System)
                    && folder.metadata().is_ok_and(|meta| meta.mode() & 1 == 0)
            };
            let closed = self.record.facts.workspace.ancestors().skip(1).filter(is_closed).last();
            self.policy.grants.extend(closed.map(|folder| Grant::new(folder, Access::Empty)));
        }
        self.add_home();
    }

    /// How `path` is to be read: as its owner would, or as any user.
    pub(super) fn read_access(&self, path: &Path) -> Access {
        let is_machine_state =
            MACHINE_STATE.iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/var/tmp");
        let is_above_home = self.machine.home.parent().is_some_and(|parent| parent.starts_with(path));
        if (is_machine_state || is_above_home) && !path.starts_with(&self.machine.home) {
            Access::System
        } else {
            Access::Read
        }
    }

    pub(super) fn rule_path(&self, written: &Path, key: &str) -> Result<PathBuf> {
        let path = self.machine.absolute(written, &self.record.facts.workspace);
        if !written.to_string_lossy().trim_start_matches("~/").contains(['*', '?', '[', '{', '$', ',', '~']) {
            return Ok(path);
        }
        // What exists is meant as it is written, whatever is in its name.
        let absent = path.ancestors().take_while(|step| step.symlink_metadata().is_err()).filter_map(Path::file_name);
        let absent = String::from_iter(absent.map(|name| name.to_string_lossy()));
        let is_others_home =
            written.iter().next().is_some_and(|first| first != "~" && first.as_encoded_bytes().starts_with(b"~"));
        ensure!(
            absent.is_empty() || !(is_others_home || absent.contains(['*', '?', '[', '{', '$'])),
            "{key}: `{}` is a pattern that only a shell expands, so it cannot be enforced; name each path, or a folder above them",
            written.display()
        );
        ensure!(
            !absent.contains(','),
            "{key}: there is no `{}`; if that is a list, give each path on its own",
            written.display()
        );
        Ok(path)
    }

    /// Whether the config grants the real path `real`, or a folder above it.
    pub(super) fn is_granted_by_name(&self, real: &Path) -> bool {
        let rules = &self.config.sandbox.filesystem;
        let mut named = rules.allow_read.iter().chain(&rules.allow_write);
        named.any(|path| real.starts_with(resolve(&self.machine.absolute(path, &self.record.facts.workspace)).real))
    }

    pub(super) fn add_granted_paths(&mut self) -> Result<()> {
        let rules = self.config.sandbox.filesystem.clone();
        let lists = [
            ("allow_write", &rules.allow_write, Access::Write),
            ("allow_read", &rules.allow_read, Access::Read),
            ("allow_sockets", &rules.allow_sockets, Access::Socket),
            ("allow_devices", &rules.allow_devices, Access::Device),
        ];
        for (key, paths, access) in lists {
            for written in paths.iter().filter(|path| access != Access::Socket || !super::is_service(path)) {
                self.grant_written(key, written, access.clone())?;
            }
        }
        Ok(())
    }

    fn grant_written(&mut self, key: &str, written: &Path, access: Access) -> Result<()> {
        let path = self.rule_path(written, key)?;
        let resolved = resolve(&path);
        let (real, shown) = (&resolved.real, path.display());
        // A fresh workspace has nothing to grant yet.
        if self.is_fresh && real.starts_with(&self.record.facts.workspace) || real == Path::new("/dev/null") {
            return Ok(());
        }
        if ["/tmp", "/private/tmp"].iter().any(|own| real == Path::new(own)) {
            // Session files grant it out of habit.
            let note =
                format!("{key}: {shown} has no effect, since the jail has a /tmp of its own; name a folder below it");
            self.notes.extend((self.record.facts.kind != Kind::Session).then_some(note));
            return Ok(());
        }
        self.trust().follow(&path).with_context(|| key.to_owned())?;
        let kind = real
            .metadata()
            .with_context(|| format!("{key}: cannot grant {shown}; create it, or remove the rule"))?
            .file_type();
        let (fits, instead) = match &access {
            Access::Socket => (kind.is_socket(), "it is not a socket"),
            Access::Device => (
                kind.is_char_device() || kind.is_dir() && real.starts_with("/dev") && real != Path::new("/dev"),
                "it is not a character device",
            ),
            _ if kind.is_socket() => (false, "it is a socket; use --allow-socket"),
            _ if real.starts_with("/dev") && !real.starts_with("/dev/shm") => {
                (false, "it is a device; use --allow-device")
            }
            _ => (
                !Path::new("/run/brig").starts_with(real) && !real.starts_with("/proc"),
                "the jail has its own; name a folder below it",
            ),
        };
        ensure!(fits, "{key}: cannot grant {shown}: {instead}");
        if access == Access::Socket {
            let is_stranger = nix::unistd::geteuid().is_root() && self.backend != Backend::Unconfined;
            let caveat = if is_stranger { ". Root's jail is another user, so an SSH agent will refuse it" } else { "" };
            self.notes.push(format!("the jail can do all that the server behind {shown} allows{caveat}"));
        }
        if self.is_in_copy(real) {
            let is_named_plainly = !self.trust().doubts(resolved.link_paths());
            return self.grant_in_copy(real, access, is_named_plainly).with_context(|| key.to_owned());
        }
        let access = if access == Access::Read { self.read_access(real) } else { access };
        // HOME's empty stand-in gives way to a grant that holds HOME.
        self.policy.grants.retain(|grant| grant.access != Access::Empty || !grant.path.starts_with(real));
        grant_resolved(&mut self.policy, resolved, access);
        Ok(())
    }
}
