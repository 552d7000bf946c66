//! A launch that failed, named by the step that failed.

use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Supervisor,
    Namespaces,
    Identity,
    IdmappedMount,
    Lending,
    Rule,
    Mount,
    Proc,
    Guard,
    Files,
    Network,
    Terminal,
    Limits,
    Capabilities,
    Landlock,
    Seccomp,
    Seatbelt,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    pub step: Step,
    /// What went wrong, and with which path if there is one.
    pub cause: String,
    pub errno: Option<i32>,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(step: Step, cause: impl fmt::Display) -> Error {
        Error { step, cause: cause.to_string(), errno: None }
    }
}

impl Step {
    fn job(self) -> &'static str {
        match self {
            Step::Supervisor => "run the jail's first process",
            Step::Namespaces => "create the jail's namespaces",
            Step::Identity => "map the jail's user",
            Step::Rule => "enforce a rule with the landlock backend",
            Step::IdmappedMount | Step::Lending => "hand a folder to the jail's unprivileged user",
            Step::Mount => "build the jail's file tree",
            Step::Proc => "mount the jail's own /proc",
            Step::Guard => "protect a path",
            Step::Files => "write the jail's files",
            Step::Network => "set up the jail's loopback",
            Step::Terminal => "open the jail's terminal",
            Step::Limits => "enforce `sandbox.limits`",
            Step::Capabilities => "drop the jail's capabilities",
            Step::Landlock => "apply Landlock",
            Step::Seccomp => "load the seccomp filter",
            Step::Seatbelt => "apply the Seatbelt profile",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}.", self.step.job(), self.cause)?;
        #[cfg(target_os = "linux")]
        if let Some(remedy) = crate::linux::remedy(self) {
            write!(f, " {remedy}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Names the step that a system call belongs to.
pub(crate) trait During<T> {
    fn during(self, step: Step) -> Result<T>;
    fn at(self, step: Step, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, step: Step) -> Result<T> {
        self.map_err(Into::into).map_err(|error: io::Error| Error {
            step,
            cause: error.to_string(),
            errno: error.raw_os_error(),
        })
    }

    fn at(self, step: Step, path: &Path) -> Result<T> {
        self.during(step).map_err(|error| Error { cause: format!("{}: {}", path.display(), error.cause), ..error })
    }
}
