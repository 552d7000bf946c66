//! No jail at all: the same supervisor and messages, around a command with its user's full rights.

use std::os::fd::AsFd;
use std::path::Path;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::channel::Channel;
use crate::error::{During, Result, Step};
use crate::jail::{Resources, Stdio};
use crate::supervisor::{self, Walls};
use crate::{Policy, files, process};

struct NoWalls;

impl Walls for NoWalls {
    fn confine(&mut self) -> Result<()> {
        Ok(())
    }

    fn clear(&mut self, command: Pid) {
        let _ = killpg(command, Signal::SIGKILL);
    }
}

/// Writes the policy's files at their own paths, for a backend that remaps nothing.
pub(crate) fn write_files(policy: &Policy) -> Result<()> {
    let root = std::fs::File::open("/").at(Step::Files, Path::new("/"))?;
    for file in &policy.files {
        files::write(root.as_fd(), &file.path, &file.content).at(Step::Files, &file.path)?;
    }
    Ok(())
}

pub(crate) fn spawn(policy: &Policy, stdio: Stdio, channel: Channel) -> Result<(Pid, Box<dyn Resources>)> {
    write_files(policy)?;
    let pid = process::fork(|| supervisor::run(policy, stdio, channel, Vec::new(), || Ok(NoWalls)));
    Ok((pid.during(Step::Supervisor)?, Box::new(())))
}
