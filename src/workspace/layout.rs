//! Where a session's copy goes and what it covers, worked out before the launch. This copies nothing.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_sandbox::{Access, Backend, Grant};

use super::copy::{self, Copy, kept};
use super::git::config::Config;
use super::git::index::Tracked;
use super::git::jail::ignore_patterns;
use super::git::layout::Checkout;
use super::merge::MAX_TEXT_BYTES;
use super::scope::Scope;
use super::secrets;
use crate::host::machine::Machine;
use crate::host::name::Name;
use crate::host::paths;
use crate::host::tree::HOST;
use crate::store::{Kind, Record, Store};

#[derive(Debug, Clone)]
pub struct Layout {
    pub scope: Scope,
    /// The copy's folder while the session runs.
    pub place: PathBuf,
    /// False under `--review`.
    pub lands: bool,
    /// The command is an agent, whose tools wait for the broker, so most of the walk can overlap its start.
    pub may_start_early: bool,
    /// The session whose held changes this one carries on with.
    pub continues: Option<Record>,
    /// The names of the user's variables whose credentials brig keeps from the jail.
    pub login_variables: Vec<String>,
    /// Keeps a session that starts at the same moment from planning with the same `place`.
    _reservation: Option<Arc<File>>,
}

/// The facts of this machine that bear on what is protected in `workspace`.
pub fn scope_for(machine: &Machine, workspace: &Path) -> Scope {
    let on_path = std::env::split_paths(machine.var("PATH").unwrap_or_default());
    let path_folders = Vec::from_iter(on_path.map(|folder| Name::from(paths::tidy(&workspace.join(folder)))));
    let is_environment = |top: &&Path| {
        top.starts_with(workspace) && ["pyvenv.cfg", "conda-meta"].iter().any(|mark| top.join(mark).exists())
    };
    let named =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| Some(workspace.join(machine.var(name)?).into()));
    let found = path_folders.iter().filter_map(|folder| folder.parent()).filter(is_environment).map(Name::of);
    Scope {
        roots: vec![Name::of(workspace)],
        environments: found.chain(named).collect(),
        path_folders,
        home: Name::of(&machine.home),
        git_configs: Config::user_files(machine).into_iter().chain(["/etc/gitconfig".into()]).map(Name::from).collect(),
        ignore_patterns: ignore_patterns(machine, workspace),
        jail_ids: (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()),
        ..Scope::default()
    }
}

fn is_secret_file(kind: secrets::Secret, path: &Path) -> bool {
    let content = HOST.read(path, MAX_TEXT_BYTES).ok();
    path.is_file()
        && secrets::shown(kind, content.as_deref()) != secrets::Shown::Whole
        && !content.is_some_and(|content| Tracked::default().has(path, &content))
}

/// Whether the file at the real path `path` is of a kind that holds secrets, and git does not have it.
pub fn is_secret(path: &Path) -> bool {
    secrets::kind_of(path).is_some_and(|kind| is_secret_file(kind, path))
}

impl Layout {
    pub fn new(
        machine: &Machine,
        record: &Record,
        backend: Backend,
        outer: Option<&Checkout>,
        is_for_show: bool,
    ) -> Layout {
        let workspace = &record.facts.workspace;
        let mut scope = scope_for(machine, workspace);
        scope.roots.extend(outer.map(|checkout| Name::of(&checkout.common)));
        scope.hidden.paths.extend(outer.into_iter().flat_map(Checkout::other_worktrees).map(Name::from));
        // Where the jail sees the copy's own path, builds note it down, so it had better be the same each time.
        let stable = kept::home_of(&Store::of(machine), workspace).join("here");
        let wants_stable = !backend.capabilities().remaps_paths && record.facts.kind != Kind::Session;
        let reservation = (wants_stable && !is_for_show).then(|| kept::reserve(&stable)).flatten();
        let is_stable = (reservation.is_some() || wants_stable && is_for_show) && !stable.exists();
        let place = if is_stable { stable } else { record.dir.join("copy") };
        scope.jail_prefix = (!backend.capabilities().remaps_paths).then(|| place.join(copy::TREE).into());
        #[cfg(target_os = "linux")]
        if backend.capabilities().remaps_paths {
            scope.jail_ids = brig_sandbox::linux::jail_ids();
        } else if backend == Backend::Landlock {
            scope.jail_ids = brig_sandbox::linux::usual_owner(&place).unwrap_or(scope.jail_ids);
        }
        let (lands, may_start_early) = (!record.facts.review, record.facts.kind != Kind::Exec);
        Layout {
            scope,
            place,
            lands,
            may_start_early,
            continues: None,
            login_variables: Vec::new(),
            _reservation: reservation.filter(|_| is_stable).map(Arc::new),
        }
    }

    /// Whether the jail gets a stand-in, or nothing, for the host's file at the real path `path`, by its kind.
    pub fn hides_secret(&self, path: &Path) -> bool {
        let kind = secrets::kind_of(self.scope.relative(path))
            .filter(|_| self.scope.covers(path) && !self.scope.revealed.contains(path.as_os_str()));
        kind.is_some_and(|kind| is_secret_file(kind, path))
    }

    /// Whether a change to the file at the real path `path` would be held. It looks through the whole folder.
    pub fn protects(&self, path: &Path) -> bool {
        let facts = super::facts::of_host(&self.scope).unwrap_or_default();
        let is_protected = |path: &Path| {
            facts.is_protected(&self.scope, path, false) || facts.git_folder_of(&self.scope, path).is_some()
        };
        is_protected(path) || (path.is_dir() && is_protected(&path.join("_")))
    }

    fn grant(&self, path: PathBuf, access: Access, source: PathBuf) -> Grant {
        if self.scope.jail_prefix.is_some() {
            Grant::new(source, access)
        } else {
            Grant { path, access, source: Some(source) }
        }
    }

    /// The copy of each root, and last the ignore patterns for git in the jail.
    pub fn grants(&self) -> Vec<Grant> {
        let tree = Name::from(self.place.join(copy::TREE));
        let copy_of =
            |root: &Name| self.grant(root.to_path_buf(), Access::Write, root.moved("/".as_ref(), &tree).to_path_buf());
        let excludes = self.grant("/run/brig/git-excludes".into(), Access::Read, self.place.join(copy::EXCLUDES));
        self.scope.outer_roots().map(copy_of).chain([excludes]).collect()
    }

    /// Lends the real folder `store`, at the place among the lent stores that stands for `path`.
    pub fn loan_at(&self, path: &Path, store: &Path) -> Grant {
        self.grant(copy::lent_path(&self.scope, path), Access::Read, store.to_owned())
    }

    /// The objects that the jail's repository at `folder` borrows.
    pub fn loans(&self, copy: &Copy, folder: &Name) -> impl Iterator<Item = Grant> {
        let (store, lfs) = (copy.lent_store(folder), folder.join("lfs/objects"));
        let lfs = HOST.is_folder(&lfs).then(|| self.loan_at(&lfs, &lfs));
        lfs.into_iter().chain([self.grant(store.in_jail(), Access::Read, store.on_host())])
    }
}
