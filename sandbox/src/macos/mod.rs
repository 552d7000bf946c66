//! The macOS backend: the command runs under `sandbox-exec`, with the policy as its profile. The
//! supervisor stays outside that profile, and so beyond the command's reach.

mod arguments;
mod members;
mod profile;

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio as Piping;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, geteuid, ttyname};
use serde::{Deserialize, Serialize};

pub use self::arguments::arguments_and_variables;
use self::members::Mark;
pub use self::profile::compile;
use crate::entry::Kind;
use crate::error::{During, Error, Result, Step};
use crate::jail::Resources;
use crate::supervisor::Walls;
use crate::{Policy, switches, unconfined};

const IS_MAC: bool = cfg!(target_os = "macos");
const NO_TERMINAL: &str = "/dev/null";
/// A command that cannot be run then exits with a shell's 126 or 127, not with a code of `sandbox-exec`'s.
const RUN_COMMAND: &str = r#"exec "$0" "$@""#;

#[derive(Serialize, Deserialize)]
pub(crate) struct Seatbelt {
    program: PathBuf,
    profile: String,
    mark: Mark,
}

impl Resources for Mark {
    fn clear(&mut self) {
        self.end_all();
    }
}

pub(crate) fn prepare(policy: &Policy) -> Result<(Kind, Box<dyn Resources>)> {
    let program = if IS_MAC { Some("/usr/bin/sandbox-exec".into()) } else { switches::value("BRIG_TEST_SANDBOX_EXEC") };
    let program = program.ok_or_else(|| Error::new(Step::Seatbelt, "this is not macOS"))?.into();
    if IS_MAC && geteuid().is_root() {
        return Err(Error::new(Step::Identity, "on macOS the jail would be root too; run brig without sudo"));
    }
    let mark = Mark::new();
    let seatbelt = Seatbelt { program, profile: compile(policy)?, mark: mark.clone() };
    seatbelt.rehearse()?;
    unconfined::write_files(policy)?;
    Ok((Kind::Macos(seatbelt), Box::new(mark)))
}

impl Seatbelt {
    /// The arguments that run a shell script under the profile.
    fn arguments(&self, terminal: &Path, script: &str) -> [OsString; 9] {
        let (mark, terminal) = (format!("MARK={}", self.mark.0), format!("TERMINAL={}", terminal.display()));
        ["-p", &self.profile, "-D", &mark, "-D", &terminal, "/bin/sh", "-c", script].map(OsString::from)
    }

    /// Once the command has started, a failure of `sandbox-exec` would look like the command's own.
    /// So a shell tries the profile first, and shows that its processes can be found again.
    fn rehearse(&self) -> Result<()> {
        switches::checkpoint(Step::Seatbelt)?;
        let mut shell = std::process::Command::new(&self.program)
            .args(self.arguments(Path::new(NO_TERMINAL), "echo; read line"))
            .env_clear()
            .current_dir("/")
            .stdin(Piping::piped())
            .stdout(Piping::piped())
            .stderr(Piping::piped())
            .spawn()
            .at(Step::Seatbelt, &self.program)?;
        let has_started = shell.stdout.as_mut().is_some_and(|out| out.read_exact(&mut [0]).is_ok());
        let is_found = self.mark.is_on(Pid::from_raw(shell.id() as i32)) && !self.mark.is_on(Pid::this());
        let output = shell.wait_with_output().during(Step::Seatbelt)?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let cause = match complaint.trim() {
            _ if has_started && (is_found || !IS_MAC) => return Ok(()),
            _ if has_started => "this macOS does not tell which processes are in a jail, so none could be ended".into(),
            said if said.contains("sandbox_apply") => {
                format!("{said}. Seatbelt cannot be nested; start brig outside any other sandbox")
            }
            said => format!("a shell did not start under it ({}): {said}. `--print` shows the profile", output.status),
        };
        Err(Error::new(Step::Seatbelt, cause))
    }
}

impl Walls for Seatbelt {
    fn wrapper(&self, terminal: Option<&OwnedFd>) -> Vec<OsString> {
        let terminal = terminal.and_then(|terminal| ttyname(terminal).ok()).unwrap_or(NO_TERMINAL.into());
        [self.program.clone().into()].into_iter().chain(self.arguments(&terminal, RUN_COMMAND)).collect()
    }

    fn clear(&mut self, command: Pid) {
        self.signal_all(command, Signal::SIGKILL);
        self.mark.end_all();
    }
}
