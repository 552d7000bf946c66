//! The work folders of evals, which are filled before a plan is built: for the set-up, for the agent, for a check.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brig_sandbox::{Access, Denies, Grant, Guard};

use super::{Draft, Job, Scaffold};
use crate::config::SettingSource;
use crate::host::paths::real;
use crate::store::Kind;

/// Where a jail that can remap paths has a fixture's project, since tools write down the path at which they were set up.
pub const FIXTURE_PATH: &str = "/run/brig/project";
/// A fixture that is prepared anew must have the same commits, since those of a kept run build on them.
pub const FIXTURE_DATES: [(&str, &str); 2] =
    [("GIT_AUTHOR_DATE", "2025-01-01T00:00:00Z"), ("GIT_COMMITTER_DATE", "2025-01-01T00:00:00Z")];
/// Comes before the user's own settings, which so win.
const GIT_IDENTITY: &str = "[user]\n\tname = brig\n\temail = brig@example.com\n";

#[derive(Debug, Clone)]
pub struct Prepared {
    /// On the host. With `lower`, it is the `upper` of [`Access::Layered`].
    pub folder: PathBuf,
    pub lower: Option<PathBuf>,
    /// Its path in a jail that can remap paths.
    pub seen_at: PathBuf,
    pub home: Option<SetupHome>,
    /// The files in it that cannot be changed, moved or removed.
    pub read_only: Vec<PathBuf>,
}

/// The HOME of a fixture's set-up, where package managers keep what they fetch.
#[derive(Debug, Clone)]
pub enum SetupHome {
    /// It is this jail's HOME.
    Kept(PathBuf),
    /// This jail borrows the folders in it.
    Lent(PathBuf),
}

impl Prepared {
    pub(super) fn kept_home(&self) -> Option<PathBuf> {
        if let Some(SetupHome::Kept(home)) = &self.home { Some(home.clone()) } else { None }
    }

    /// Where a jail that could not remap paths had the set-up's HOME, if this project has the path of such a run.
    pub(super) fn earlier_home(&self) -> Option<PathBuf> {
        (self.home.is_some() && self.seen_at != Path::new(FIXTURE_PATH)).then(|| super::project_home(&self.seen_at))
    }

    /// The place in the lower folder for what `real` names in the upper one.
    pub(super) fn below(&self, real: &Path) -> Option<PathBuf> {
        Some(self.lower.as_ref()?.join(real.strip_prefix(&self.folder).ok()?))
    }

    pub(super) fn has_below(&self, real: &Path) -> bool {
        self.below(real).is_some_and(|path| path.symlink_metadata().is_ok())
    }
}

impl Draft {
    pub(super) fn check_evals(&mut self, job: &Job) -> Result<()> {
        let config = &mut self.config;
        let has_commands = config.has_fixture() || config.checks.iter().any(|check| check.run.is_some());
        ensure!(
            job.task.kind() == Kind::Session || !config.has_fixture(),
            "`project.from` and `setup` are for `brig session` and `brig batch`; remove them, or run one of those"
        );
        ensure!(
            job.task.kind() != Kind::Session || !has_commands || job.folder.is_none() && !config.review,
            "`project.from`, `setup` and checks with `run` need a project of brig's own; name the folder under `project.from`, in place of --workdir and review"
        );
        for files in config.check_files() {
            ensure!(
                !config.fixture_folder().is_some_and(|fixture| real(fixture).starts_with(real(files))),
                "a check's `files`, {}, holds the whole fixture, so it cannot be hidden; give the tests a folder of their own",
                files.display()
            );
        }
        if config.has_fixture() {
            config.sdk.setting_sources.get_or_insert_with(|| vec![SettingSource::Project]);
        }
        Ok(())
    }

    /// The real paths that the job hides, and the checks' own files.
    pub(super) fn hidden_for(&self, job: &Job) -> Vec<PathBuf> {
        job.hidden.iter().cloned().chain(self.config.check_files().map(|path| real(path))).collect()
    }

    /// Covers the projects of other runs and checks, where a granted folder holds them. Grants inside it stay.
    pub(super) fn hide_projects(&mut self) {
        let path = super::projects_folder(&self.machine);
        let is_above = self.policy.grant_for(&path).is_some_and(|grant| grant.path != path);
        if is_above && self.policy.shows_host_at(&path) && !self.is_in_copy(&path) {
            self.scaffold.push(Scaffold::Folder { path: path.clone() });
            self.policy.grants.push(Grant::new(path, Access::Empty));
        }
    }

    pub(super) fn add_prepared(&mut self, prepared: &Prepared) {
        if self.backend.capabilities().remaps_paths {
            self.policy.cwd.clone_from(&prepared.seen_at);
        }
        let (path, folder) = (self.policy.cwd.clone(), &prepared.folder);
        let guards = prepared.read_only.iter().map(|file| Guard { path: path.join(file), denies: Denies::Writing });
        self.policy.guards.extend(guards);
        let grant = match &prepared.lower {
            Some(lower) => {
                let changes = folder.parent().unwrap_or(folder).to_owned();
                Grant { path, access: Access::Layered { changes }, source: Some(lower.clone()) }
            }
            None => Grant {
                source: Some(folder.clone()).filter(|folder| *folder != path),
                ..Grant::new(path, Access::Write)
            },
        };
        self.policy.grants.push(grant);
    }

    /// `-e` makes a script of several lines fail with the first line that does, and `pipefail` a pipeline with any part.
    pub(super) fn add_script(&mut self, script: &str) {
        let has_bash = Path::new("/bin/bash").exists();
        let shell: &[&str] = if has_bash { &["/bin/bash", "-o", "pipefail", "-e"] } else { &["/bin/sh", "-e"] };
        let file = self.places.run.join("command");
        self.policy.argv = shell.iter().map(Into::into).chain([file.clone().into()]).collect();
        self.add_file(file, script);
    }

    /// Comes after the other grants, so that none takes these folders for the host's own at their paths.
    pub(super) fn add_for_evals(&mut self) {
        if self.is_fresh {
            let gitconfig = self.places.home.join(".gitconfig");
            let files = self.policy.files.iter_mut().filter(|file| file.path == gitconfig);
            files.for_each(|file| file.content.insert_str(0, GIT_IDENTITY));
        }
        if let Some(kept) = self.kept_tmp() {
            Draft::back(&mut self.policy, &self.places.tmp, kept.clone());
            self.scaffold.push(Scaffold::Folder { path: kept });
        }
        if let Some(SetupHome::Lent(home)) = self.prepared.as_ref().and_then(|prepared| prepared.home.clone()) {
            self.lend_home(&home);
        }
    }

    /// If so, the user's package caches are not lent. They would swallow what the set-up fetches, or cover it.
    pub(super) fn has_setup_home(&self) -> bool {
        self.prepared.as_ref().is_some_and(|prepared| prepared.home.is_some())
    }

    fn lend_home(&mut self, home: &Path) {
        for entry in home.read_dir().into_iter().flatten().flatten() {
            let path = self.places.home.join(entry.file_name());
            let is_taken =
                entry.file_name() == self.agent.config_folder() || self.policy.grants.iter().any(|it| it.path == path);
            if !is_taken && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.policy.grants.push(Grant { path, access: Access::Borrowed, source: Some(entry.path()) });
            }
        }
    }

    /// Where on the host the jail's /tmp is kept, if that was asked for.
    pub fn kept_tmp(&self) -> Option<PathBuf> {
        (self.config.keep_tmp && self.config.sandbox.enabled).then(|| self.record.dir.join("tmp"))
    }
}
