//! The last steps before the command: its streams, its process group, the walls, and `execve`.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Pid};

use crate::error::{During, Error, Result, Step};
use crate::jail::{Stdio, Stream};
use crate::{Policy, process};

/// A command in the form that `execve` takes.
pub(crate) struct Command {
    /// Where the program may be, in the order of the jail's PATH.
    places: Vec<CString>,
    argv: Vec<CString>,
    env: Vec<CString>,
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| Error::new(Step::Supervisor, "an argument or variable holds a NUL byte; remove it"))
}

impl Command {
    pub fn new(policy: &Policy) -> Result<Command> {
        let program = policy.argv.first().ok_or_else(|| Error::new(Step::Supervisor, "there is no command"))?;
        let places = if program.as_bytes().contains(&b'/') || program.is_empty() {
            vec![c_string(program)?]
        } else {
            let path = policy.env.get("PATH").map_or("/usr/bin:/bin", String::as_str);
            path.split(':').map(|folder| c_string(Path::new(folder).join(program))).collect::<Result<_>>()?
        };
        Ok(Command {
            places,
            argv: policy.argv.iter().map(c_string).collect::<Result<_>>()?,
            env: policy.env.iter().map(|(name, value)| c_string(format!("{name}={value}"))).collect::<Result<_>>()?,
        })
    }

    /// Replaces this process, or returns why it could not, by a shell's rules.
    pub fn exec(&self) -> Errno {
        let mut verdict = Errno::ENOENT;
        for place in &self.places {
            let Err(errno) = unistd::execve(place, &self.argv, &self.env);
            match errno {
                Errno::ENOENT | Errno::ENOTDIR => {}
                Errno::EACCES => verdict = errno,
                Errno::ENOEXEC => {
                    let rest = self.argv[1..].iter().map(CString::as_c_str);
                    let argv: Vec<&CStr> = [c"sh", place].into_iter().chain(rest).collect();
                    let Err(errno) = unistd::execve(c"/bin/sh", &argv, &self.env);
                    return errno;
                }
                _ => return errno,
            }
        }
        verdict
    }
}

/// Points the standard streams at `fds`.
pub(crate) fn redirect([input, output, errors]: [BorrowedFd<'_>; 3]) -> nix::Result<()> {
    unistd::dup2_stdin(input)?;
    unistd::dup2_stdout(output)?;
    unistd::dup2_stderr(errors)
}

/// Gives this process its streams, and a process group that is in the foreground of `terminal`.
/// The supervisor stays in the session, outside the group: the kernel ignores Ctrl-Z in an orphaned one.
pub(crate) fn attach(stdio: &Stdio, null: &OwnedFd, terminal: Option<&OwnedFd>) -> Result<()> {
    unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0)).during(Step::Supervisor)?;
    if let Some(terminal) = terminal {
        SigSet::from(Signal::SIGTTOU).thread_block().during(Step::Terminal)?;
        unistd::tcsetpgrp(terminal, unistd::getpid()).during(Step::Terminal)?;
    }
    process::reset_signals();
    let fds = stdio.streams.each_ref().map(|stream| match stream {
        Stream::Null => null.as_fd(),
        Stream::Fd(fd) => fd.as_fd(),
        Stream::Terminal => terminal.unwrap_or(null).as_fd(),
    });
    redirect(fds).during(Step::Supervisor)
}
