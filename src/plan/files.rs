//! The jail's files: system folders, its own folders, what the config grants, and what it denies.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Access, Backend, Denies, Grant, Guard, Policy};

use super::{Plan, Scaffold};
use crate::paths::{Resolved, resolve};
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

/// Grants `real`, unless it is granted already, and the links that lead to it.
pub fn grant_resolved(policy: &mut Policy, Resolved { real, links, .. }: Resolved, access: Access) {
    for (link, target) in links {
        if policy.grant_for(&link).is_none_or(|grant| grant.host_path().is_none() && grant.path != link) {
            policy.grants.push(Grant::new(link, Access::Link { target }));
        }
    }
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

impl Plan {
    pub(super) fn add_own_folders(&mut self) {
        let (places, grants) = (&self.places, &mut self.policy.grants);
        let home_on_host = self.record.facts.home.clone();
        self.scaffold.extend(home_on_host.clone().map(|path| Scaffold::Folder { path }));
        if self.backend.remaps() {
            grants.extend(["/tmp", "/var/tmp", "/dev/shm"].map(|path| Grant::new(path, Access::Scratch)));
            let access = if home_on_host.is_some() { Access::Write } else { Access::Scratch };
            grants.push(Grant { path: places.home.clone(), access, source: home_on_host });
        } else {
            self.scaffold.extend([&places.run, &places.tmp].map(|path| Scaffold::Folder { path: path.clone() }));
            grants.extend([
                Grant::new(&places.home, Access::Write),
                Grant::new(&places.tmp, Access::Write),
                Grant::new(&places.run, Access::Read),
            ]);
        }
        grant_system(&mut self.policy, self.backend);
        // Root's jail is not root, so it could not pass through a closed system folder to its workspace.
        if nix::unistd::geteuid().is_root() && self.backend.remaps() {
            let is_closed = |folder: &&Path| {
                self.policy.grant_for(folder).is_some_and(|grant| grant.access == Access::System)
                    && folder.metadata().is_ok_and(|meta| meta.mode() & 1 == 0)
            };
            let closed = self.record.facts.workspace.ancestors().skip(1).filter(is_closed).last();
            self.policy.grants.extend(closed.map(|folder| Grant::new(folder, Access::Empty)));
        }
        // HOME stays absent even where it lies in a folder that the jail has.
        let home = &self.machine.home;
        if self.policy.grant_for(home).is_some_and(|grant| grant.path != *home) {
            self.policy.grants.push(Grant::new(home, Access::Empty));
        }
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

    fn rule_path(&self, written: &Path, key: &str) -> Result<PathBuf> {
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
        // Session files grant /tmp out of habit, and the jail has one. A fresh workspace has nothing to grant yet.
        if self.survey.is_none() && real.starts_with(&self.record.facts.workspace)
            || ["/tmp", "/private/tmp", "/dev/null"].iter().any(|own| real == Path::new(own))
        {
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
        match access {
            Access::Socket => {
                let is_stranger = nix::unistd::geteuid().is_root() && self.backend.remaps();
                let caveat =
                    if is_stranger { ". Root's jail is another user, so an SSH agent will refuse it" } else { "" };
                self.notes.push(format!("the jail can do all that the server behind {shown} allows{caveat}"));
            }
            // Naming the very file is how to show a `.env` that would be hidden.
            Access::Read | Access::Write if !self.trust().doubts(resolved.link_paths()) => self
                .policy
                .guards
                .iter_mut()
                .filter(|guard| guard.path == *real)
                .for_each(|guard| guard.denies = Denies::Writing),
            _ => {}
        }
        let access = if access == Access::Read { self.read_access(real) } else { access };
        // HOME's empty stand-in gives way to a grant that holds HOME.
        self.policy.grants.retain(|grant| grant.access != Access::Empty || !grant.path.starts_with(real));
        grant_resolved(&mut self.policy, resolved, access);
        Ok(())
    }

    pub(super) fn add_denials(&mut self, of_batch: &[PathBuf]) -> Result<()> {
        let rules = self.config.sandbox.filesystem.clone();
        for written in &rules.deny_read {
            self.deny(&self.rule_path(written, "deny_read")?, Denies::Reading, "deny_read")?;
        }
        for written in &rules.deny_write {
            // In a folder of the user's, the sweep sees to the default `.env`, with no placeholder.
            let is_swept =
                self.survey.is_some() && self.record.facts.kind == Kind::Session && written == Path::new(".env");
            let path = self.rule_path(written, "deny_write")?;
            if self.deny(&path, Denies::Writing, "deny_write")? && !is_swept {
                self.placeholders.push(resolve(&path).real);
            }
        }
        // An agent could otherwise give its next self other tools or instructions.
        let registries = self.gate.iter().flat_map(|gate| gate.registry_files());
        for file in registries.chain(&self.config.brief).filter(|file| file.is_absolute()).cloned().collect::<Vec<_>>()
        {
            self.check_handed(&file)?;
            self.deny(&file, Denies::Writing, "brig's own config")?;
        }
        let (config, state) = (self.machine.config_dir(), self.machine.state_dir());
        if self.deny(&config, Denies::Reading, "brig's own config")? {
            self.placeholders.push(resolve(&config).real);
        }
        self.deny(&state, Denies::Reading, "brig's own records")?;
        for file in self.private_files.clone().iter().filter(|file| file.is_file() || !file.exists()) {
            self.deny(file, Denies::Reading, "brig's own config")?;
        }
        let granted = self.policy.grants.iter().filter_map(Grant::host_path).chain([&self.record.facts.workspace]);
        let granted = Vec::from_iter(granted.cloned());
        let is_near = |path: &&PathBuf| granted.iter().any(|grant| path.starts_with(grant) || grant.starts_with(path));
        for path in of_batch.iter().filter(is_near).filter(|path| path.exists()) {
            self.deny(path, Denies::Reading, "the batch's own files")?;
        }
        self.private_files.extend_from_slice(of_batch);
        self.policy.guards.sort();
        self.policy.guards.dedup();
        if let Some(survey) = &mut self.survey {
            let hidden = self
                .policy
                .guards
                .iter()
                .filter(|guard| guard.denies == Denies::Reading && !survey.guards.contains(guard));
            let hidden: Vec<PathBuf> = hidden.map(|guard| guard.path.clone()).collect();
            if !hidden.is_empty() {
                survey.keep_from_git(&self.machine, &self.record, &hidden);
            }
            self.notes.extend(survey.note_on_repository(&self.machine, &self.policy));
            self.policy.grants.extend(survey.stand_in_grants(&self.record, &self.policy));
            self.policy.files.extend_from_slice(&survey.files);
            self.policy.env.extend(survey.env.clone());
        }
        Ok(())
    }

    /// Narrows the grants at or below `path`, and guards it in those above. Returns whether one of
    /// those is writable.
    fn deny(&mut self, path: &Path, denies: Denies, rule: &str) -> Result<bool> {
        let Resolved { real, links, .. } = resolve(path);
        let (workspace, own) =
            (&self.record.facts.workspace, [Some(&self.record.dir), self.record.facts.home.as_ref()]);
        ensure!(
            denies == Denies::Writing || !workspace.starts_with(&real),
            "the workspace lies in {}, which is hidden ({rule}); work in another folder",
            real.display()
        );
        let is_scratch = |grant: &Grant| grant.access == Access::Scratch && grant.path == real;
        ensure!(
            !if denies == Denies::Reading {
                real.starts_with("/proc")
            } else {
                self.policy.grants.iter().any(is_scratch)
            },
            "{rule}: the jail has a {} of its own, not the host's, so the rule would do nothing; remove it",
            real.display()
        );
        self.survey.iter_mut().for_each(|survey| survey.deny(&real, denies));
        // A package store that is lent appears at another path.
        let lent =
            self.policy.grants.iter().filter(|grant| grant.access == Access::Borrowed && denies == Denies::Reading);
        let inside = lent.filter_map(|grant| Some(grant.path.join(real.strip_prefix(grant.source.as_ref()?).ok()?)));
        let inside = inside.filter(|path| self.policy.grants.iter().all(|grant| grant.path != *path));
        self.policy.guards.extend(inside.map(|path| Guard { path, denies }).collect::<Vec<_>>());
        // What lies in the session's record is there for the jail. A review clone stands for the workspace.
        let is_below = |grant: &Grant| match grant.host_path() {
            Some(_) if grant.path == self.policy.cwd => workspace.starts_with(&real),
            Some(host) => host.starts_with(&real) && !own.iter().flatten().any(|folder| host.starts_with(folder)),
            None => false,
        };
        let (below, mut kept): (Vec<Grant>, Vec<Grant>) =
            std::mem::take(&mut self.policy.grants).into_iter().partition(is_below);
        for grant in below {
            match (denies, &grant.access) {
                (Denies::Reading, _) => {
                    self.notes.push(format!("{} stays hidden, though it is granted: {rule} wins", grant.path.display()))
                }
                (Denies::Writing, Access::Write | Access::Review { .. }) => {
                    kept.push(Grant { access: Access::Read, ..grant })
                }
                (Denies::Writing, _) => kept.push(grant),
            }
        }
        self.policy.grants = kept;

        let mut is_in_writable = false;
        // A link on the way is pinned, so that the rule cannot be pointed elsewhere for the next session.
        for (host, denies) in links.into_iter().map(|(link, _)| (link, Denies::Writing)).chain([(real, denies)]) {
            let path = self.survey.as_ref().map_or_else(|| host.clone(), |survey| survey.in_jail(&host));
            let access =
                self.policy.grant_for(&path).filter(|grant| grant.host_path().is_some()).map(|grant| &grant.access);
            is_in_writable = access.is_some_and(Access::is_writable);
            if is_in_writable || access.is_some() && denies == Denies::Reading {
                self.guard(path, denies);
            }
        }
        Ok(is_in_writable)
    }

    /// Where paths are not remapped, the jail's own folders lie in its record, and a guard above
    /// them would close them too. A narrower grant does not.
    fn guard(&mut self, path: PathBuf, denies: Denies) {
        if self.backend.remaps() || !self.record.dir.starts_with(&path) {
            return self.policy.guards.push(Guard { path, denies });
        }
        self.policy.grants.push(Grant::new(path, if denies == Denies::Reading { Access::Empty } else { Access::Read }));
    }
}
