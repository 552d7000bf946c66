//! The facts about this machine and its user that a launch starts from, read once.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use brig_sandbox::Backend;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{User, getuid};

#[derive(Clone)]
pub struct Machine {
    /// The launcher's variables. They hold real credentials, hence no `Debug`.
    pub env: BTreeMap<String, String>,
    /// The real HOME, with links resolved.
    pub home: PathBuf,
    pub cwd: PathBuf,
}

static IS_BRIG: AtomicBool = AtomicBool::new(false);

/// Tells [`Machine::brig_program`] that this process is brig itself, and not a user of its library.
pub fn note_running_as_brig() {
    IS_BRIG.store(true, Ordering::Relaxed);
}

impl Machine {
    pub fn current() -> Result<Machine> {
        let env: BTreeMap<String, String> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let home = std::env::home_dir().context("cannot find your home folder; set HOME")?;
        ensure!(home.is_absolute(), "HOME is `{}`; set it to an absolute path", home.display());
        let cwd = std::env::current_dir().context("cannot find the current folder; change to one that exists")?;
        Ok(Machine { env, home: home.canonicalize().unwrap_or(home), cwd })
    }

    /// A variable that is set and not blank.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The folder that a variable names, or else `fallback` under HOME.
    pub fn folder(&self, variable: &str, fallback: &str) -> PathBuf {
        self.var(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .unwrap_or_else(|| self.home.join(fallback))
    }

    pub fn config_dir(&self) -> PathBuf {
        self.folder("XDG_CONFIG_HOME", ".config").join("brig")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder("XDG_STATE_HOME", ".local/state").join("brig")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder("XDG_DATA_HOME", ".local/share").join("brig")
    }

    /// `path` with a leading `~` expanded, and made absolute against `base`.
    pub fn absolute(&self, path: &Path, base: &Path) -> PathBuf {
        crate::host::paths::absolute(path, base, &self.home)
    }

    /// The absolute folders on PATH.
    pub fn path_folders(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.var("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin"))
            .filter(|path| path.is_absolute())
    }

    /// The real path of the `brig` that runs the gate, the oracle and hooks inside a jail.
    pub fn brig_program(&self) -> Result<PathBuf> {
        let program = if IS_BRIG.load(Ordering::Relaxed) { std::env::current_exe().ok() } else { self.which("brig") };
        program.and_then(|path| path.canonicalize().ok()).context("cannot find the `brig` program; install it on PATH")
    }

    /// Whether this process is in a brig jail. A project's settings can set any variable, so the
    /// kernel must bear it out.
    pub fn is_jailed(&self) -> bool {
        if self.var("BRIG_JAIL") != Some("1") {
            return false;
        }
        let capabilities = Backend::NATIVE.capabilities();
        if capabilities.private_pids && capabilities.remaps_paths {
            let is_read_only = |path| statvfs(path).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_RDONLY));
            // Any process may name itself, unless Landlock keeps it from writing /proc.
            let is_landlocked = || {
                let name = std::fs::File::options().write(true).open("/proc/self/comm");
                name.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
            };
            return ["/proc", "/run/brig"].into_iter().all(is_read_only) || is_landlocked();
        }
        let real_home = User::from_uid(getuid()).ok().flatten().map(|user| user.dir);
        real_home.is_some_and(|home| home.read_dir().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied))
    }

    /// The first program of this name on PATH.
    pub fn which(&self, name: &str) -> Option<PathBuf> {
        let runs = |path: &PathBuf| path.is_file() && nix::unistd::access(path, nix::unistd::AccessFlags::X_OK).is_ok();
        self.path_folders().map(|folder| folder.join(name)).find(runs)
    }
}
