//! A throwaway machine for one test: its own HOME, work folder and temp folder.

mod backend;
pub mod container;
pub mod mock;
pub mod openai;
pub mod terminal;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use self::backend::Backend;

/// How programs word the errors that a jail's walls give.
const REFUSALS: &[&str] = &[
    "Permission denied",
    "Operation not permitted",
    "No such file or directory",
    "Directory nonexistent",
    // A path that is denied and absent has a folder as its placeholder.
    "Is a directory",
    "No such process",
    "Read-only file system",
    "Device or resource busy",
    "Invalid cross-device link",
    "Connection refused",
    "Failed to connect",
    "Could not resolve host",
    "returned error: 403",
];
/// How a shell or the loader says that a part of a probe was missing or crashed.
const BREAKAGES: &[&str] = &[
    ": not found",
    "command not found",
    "error while loading",
    "Segmentation fault",
    "Aborted",
    "Bad system call",
    "Killed",
];

pub struct World {
    _root: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    /// The current folder of every command. It lies under `home`, as people's projects do.
    pub work: PathBuf,
    backend: Option<Backend>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn brig_binary() -> PathBuf {
    let given = std::env::var_os("BRIG_TEST_BINARY").filter(|path| !path.is_empty());
    given.map_or_else(|| env!("CARGO_BIN_EXE_brig").into(), PathBuf::from)
}

pub fn claude_binary() -> PathBuf {
    std::env::var_os("BRIG_TEST_CLAUDE").unwrap().into()
}

pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Waits up to half a minute for something that another process does.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < Duration::from_secs(30), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The pids of the processes that have `mark` in their command line.
pub fn marked_processes(mark: &str) -> Vec<String> {
    let listing = Command::new("ps").args(["-Aww", "-o", "pid=,args="]).ran().stdout;
    listing
        .lines()
        .filter(|line| line.contains(mark))
        .map(|line| line.split_whitespace().next().unwrap().to_owned())
        .collect()
}

pub fn signal(child: &std::process::Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
}

/// A process of the test's own, ended when this is dropped.
pub struct Background(pub std::process::Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl World {
    pub fn new() -> World {
        assert!(std::env::var_os("BRIG_TEST_ISOLATED").is_some(), "start the tests with tests/run.sh");
        let guard = tempfile::tempdir().unwrap();
        let root = guard.path().canonicalize().unwrap();
        let home = root.join("home");
        let work = home.join("work");
        fs::create_dir_all(&work).unwrap();
        fs::create_dir(root.join("tmp")).unwrap();
        World { _root: guard, root, home, work, backend: Backend::forced() }
    }

    /// Whether its jails have paths, pids and a network of their own. Without them, the names and sizes of files and
    /// the list of processes can be seen, and HOME and the copy lie elsewhere than on the host.
    pub fn has_namespaces(&self) -> bool {
        self.backend != Some(Backend::Landlock)
    }

    /// Any program, outside the jail, with this world's environment and nothing else.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin")
            .env("HOME", &self.home)
            .env("TMPDIR", self.root.join("tmp"))
            .env("LANG", "C.UTF-8")
            .env("SHELL", "/bin/bash")
            .env("BRIG_CLAUDE", claude_binary())
            .envs(self.backend.map(|backend| ("BRIG_BACKEND", backend.name())))
            .current_dir(&self.work)
            .stdin(Stdio::null());
        command
    }

    pub fn brig(&self, args: &[&str]) -> Command {
        let mut command = self.command(brig_binary());
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.brig(args).ran()
    }

    /// A shell script outside the jail.
    pub fn outside(&self, script: &str) -> Ran {
        self.command("sh").args(["-c", script]).ran()
    }

    /// `brig exec FLAGS -- sh -c SCRIPT`, not yet started.
    pub fn jail(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.brig(&["exec"]);
        command.args(flags).args(["--", "sh", "-c", script]);
        command
    }

    pub fn inside(&self, flags: &[&str], script: &str) -> Ran {
        self.jail(flags, script).ran()
    }

    /// Runs `script` in a jail, and then takes whatever was held, as a user who does not read it would.
    #[track_caller]
    pub fn plant(&self, flags: &[&str], script: &str) {
        self.inside(flags, script).ok();
        self.run(&["apply", "--protected"]).ok();
    }

    /// The probe is [refused](Ran::is_refused) in the jail, and succeeds outside it.
    #[track_caller]
    pub fn guards(&self, flags: &[&str], probe: &str) {
        self.inside(flags, &format!("echo started; {probe}")).prints("started").is_refused(probe);
        self.outside(probe).ok();
    }

    /// `command`, in a mount namespace of its own in which the shell script `mounts` has run.
    pub fn with_mounts(&self, mounts: &str, command: &Command) -> Command {
        let mut wrapped = self.command("unshare");
        wrapped.args(if is_root() { &["-m"][..] } else { &["-Umc", "--keep-caps"] });
        wrapped.args(["sh", "-c", &format!("{mounts} && exec setpriv --ambient-caps=-all \"$@\""), "sh"]);
        wrapped.arg(command.get_program()).args(command.get_args());
        wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        wrapped
    }

    /// A word that no other test's processes have in their command line. `sleep` takes it as 1,000 seconds.
    pub fn mark(&self) -> String {
        format!(
            "1000.{}",
            self.root
                .to_str()
                .unwrap()
                .bytes()
                .fold(7u64, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
        )
    }

    /// The folders of the stored session records, oldest first.
    pub fn records(&self) -> Vec<PathBuf> {
        let mut records = Vec::from_iter(
            fs::read_dir(self.path("~/.local/state/brig/sessions"))
                .into_iter()
                .flatten()
                .map(|entry| entry.unwrap().path()),
        );
        records.sort();
        records
    }

    /// A path in the work folder, or in HOME if it starts with `~/`.
    pub fn path(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| self.work.join(path), |rest| self.home.join(rest))
    }

    /// Writes a file with its parents, and returns its absolute path.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.into_os_string().into_string().unwrap()
    }

    pub fn write_program(&self, path: &str, content: &str) -> String {
        let path = self.write(path, content);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }
}

pub trait Run {
    fn ran(&mut self) -> Ran;
    fn fed(&mut self, stdin: &str) -> Ran;
}

impl Run for Command {
    fn ran(&mut self) -> Ran {
        self.output().unwrap().into()
    }

    fn fed(&mut self, stdin: &str) -> Ran {
        let mut child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || pipe.write_all(stdin.as_bytes()));
            child.wait_with_output().unwrap().into()
        })
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Ran {
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, code, "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Ran {
        self.exits(0)
    }

    /// The probe ran to its end and failed, for a reason that a wall gives.
    #[track_caller]
    pub fn is_refused(&self, probe: &str) {
        assert_ne!(self.code, 0, "`{probe}` got through: {self:#?}");
        assert!(self.shows_refusal(), "`{probe}` failed, but not by a refusal: {self:#?}");
    }

    fn shows_refusal(&self) -> bool {
        // 125 is brig's own failure, 126 and 127 a program that could not be run, and 128 + N death by signal N.
        let has_run = matches!(self.code, 1..=124 | 128 | 255);
        let of_probe = self.stderr.split("brig: held back").next().unwrap();
        let complaints =
            Vec::from_iter(of_probe.lines().filter(|line| !line.is_empty() && !line.starts_with("brig: ")));
        let is_broken = |line: &&str| BREAKAGES.iter().any(|words| line.contains(words));
        // `test`, `grep` and `getent` answer "no" with their exit code alone.
        let has_reason = complaints.last().is_none_or(|line| REFUSALS.iter().any(|words| line.contains(words)));
        has_run && has_reason && !complaints.iter().any(is_broken)
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Ran {
        assert!(
            self.stdout.contains(text),
            "stdout lacks {text:?}\n--- stdout\n{}\n--- stderr\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(
            self.stderr.contains(text),
            "stderr lacks {text:?}\n--- stdout\n{}\n--- stderr\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_shows(self, text: &str) -> Ran {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "shows {text:?}\n--- stdout\n{}\n--- stderr\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

#[test]
fn a_probe_that_is_missing_or_crashes_is_no_refusal() {
    let world = World::new();
    for probe in ["cat absent", "test -e absent"] {
        assert!(world.outside(probe).shows_refusal(), "{probe}");
    }
    for probe in [
        "true",
        "no-such-tool",
        "no-such-tool | grep x",
        "kill -KILL $$",
        "cat --no-such-flag",
        "python3 -c 'import absent'",
    ] {
        assert!(!world.outside(probe).shows_refusal(), "{probe}");
    }
}
