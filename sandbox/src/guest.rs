//! One more command in a running jail.
//!
//! The supervisor forks another like itself, which serves one caller over that caller's own socket. The command
//! is confined like the first. On Linux its Landlock domain is its own, so neither can signal or trace the other.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;

use nix::unistd::{ForkResult, fork, setsid};
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Event};
use crate::error::{During, Result, Step};
use crate::supervisor::{Supervisor, Walls, receive_streams};
use crate::{Policy, process};

#[derive(Debug, Serialize, Deserialize)]
pub struct Guest {
    pub argv: Vec<OsString>,
    /// These go on top of the jail's own.
    pub env: BTreeMap<String, String>,
}

/// Walls that another supervisor patrols, and clears.
struct Borrowed<'a>(&'a mut dyn Walls);

impl Walls for Borrowed<'_> {
    fn confine(&mut self, terminal: Option<&OwnedFd>) -> Result<Option<OwnedFd>> {
        self.0.confine(terminal)
    }

    fn answer(&mut self, questions: &OwnedFd) {
        self.0.answer(questions);
    }

    fn retry_postponed(&mut self) {
        self.0.retry_postponed();
    }

    fn wrapper(&self, terminal: Option<&OwnedFd>) -> Vec<OsString> {
        self.0.wrapper(terminal)
    }
}

/// In the supervisor. If it cannot fork, the caller finds its socket closed.
pub(crate) fn admit(socket: OwnedFd, policy: &Policy, walls: &mut dyn Walls) {
    // SAFETY: the supervisor has one thread.
    let Ok(ForkResult::Child) = (unsafe { fork() }) else { return };
    let channel = Channel::from(socket);
    if let Err(error) = serve(&channel, policy, walls) {
        let _ = channel.send(&Event::Failed(error), None);
    }
    process::exit(0)
}

fn serve(channel: &Channel, policy: &Policy, walls: &mut dyn Walls) -> Result<()> {
    // Only a session's leader can take a terminal.
    setsid().during(Step::Supervisor)?;
    // Yama lets it read the calls of its descendants alone.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true).during(Step::Supervisor)?;
    walls.forget_calls();
    let ((Guest { argv, env }, has_terminal), _) = channel.receive().during(Step::Supervisor)?;
    let mut policy = Policy { argv, listeners: Vec::new(), ..policy.clone() };
    policy.env.extend(env);
    Supervisor { policy: &policy, channel, streams: receive_streams(channel)?, has_terminal }.run(Borrowed(walls))
}
