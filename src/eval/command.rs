//! One shell command of a set-up or a check, in a jail of its own.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Result, bail};
use brig_sandbox::{Stdio, Stream};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::config::{Config, Loaded};
use crate::host::files::remove_tree;
use crate::host::machine::Machine;
use crate::launch::{JailEvent, Launch};
use crate::plan::{Job, Plan, Prepared, Task};

/// This much is kept from each end of a command's output.
const KEPT_BYTES: usize = 256 << 10;
/// How long output may still take to arrive once the command has ended.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Ran {
    pub end: End,
    /// Both streams, as they came.
    pub output: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(u8),
    TimedOut,
    Interrupted,
}

/// What a command's jail is made of. `session` lends its backend, and what it hides.
pub struct Jailed<'a> {
    pub machine: &'a Machine,
    pub session: &'a Job,
    pub config: Config,
    pub folder: Prepared,
    pub time_limit: Duration,
}

#[derive(Default)]
struct Output {
    start: Vec<u8>,
    end: VecDeque<u8>,
    omitted: usize,
}

impl Output {
    async fn read(&mut self, pipe: &mut pipe::Receiver) {
        let mut chunk = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            let (start, end) = chunk[..length].split_at(length.min(KEPT_BYTES - self.start.len()));
            self.start.extend(start);
            self.end.extend(end);
            self.omitted += self.end.drain(..self.end.len().saturating_sub(KEPT_BYTES)).len();
        }
    }

    fn text(mut self) -> String {
        if self.omitted > 0 {
            self.start.extend(format!("\n[... {} bytes omitted ...]\n", self.omitted).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into_owned()
    }
}

impl Jailed<'_> {
    /// The error says why it could not be started.
    pub fn run(self, command: &str) -> Result<Ran> {
        let (backend, hidden) = (self.session.backend, self.session.hidden.clone());
        let job = Job {
            prepared: Some(self.folder),
            backend,
            hidden,
            is_in_batch: self.session.is_in_batch,
            ..Job::new(Task::Script(command.into()))
        };
        let plan = Plan::build(self.machine, Loaded { config: self.config, files: Vec::new(), profile: None }, &job)?;
        let (ours, theirs) = std::io::pipe()?;
        let streams = [Stream::Null, Stream::Fd(theirs.try_clone()?.into()), Stream::Fd(theirs.into())];
        let mut launch = Launch::start(&plan, Stdio { streams, terminal: None }, None, |_| {})?;
        let Launch { runtime, running, signals, .. } = &mut launch;
        let mut output = Output::default();
        let end = runtime.block_on(async {
            let mut pipe = pipe::Receiver::from_owned_fd(OwnedFd::from(ours))?;
            let end = tokio::select! {
                biased;
                () = super::session::interrupted(signals) => End::Interrupted,
                () = tokio::time::sleep(self.time_limit) => End::TimedOut,
                code = exit_code(running) => End::Exited(code?),
                end = async { output.read(&mut pipe).await; std::future::pending().await } => end,
            };
            let _ = tokio::time::timeout(LAST_WORDS, output.read(&mut pipe)).await;
            anyhow::Ok(end)
        });
        let mut output = output.text();
        launch.finish(|services, _| {
            output.extend(services.audit.summary().iter().map(|line| format!("brig: {line}\n")));
            0
        })?;
        // It is no session of the user's, and must not pass for the latest one.
        let _ = remove_tree(&plan.record.dir);
        Ok(Ran { end: end?, output })
    }
}

async fn exit_code(running: &mut crate::launch::RunningJail) -> Result<u8> {
    loop {
        match running.next().await? {
            JailEvent::Ended(status) => return Ok(status.code()),
            JailEvent::NotStarted(error) => bail!("cannot start a shell in the jail: {error}"),
            JailEvent::Stopped => {}
        }
    }
}

/// The end of an output, where a failure is usually explained.
pub fn last_characters(output: &str, limit: usize) -> &str {
    let output = output.trim_end();
    &output[output.char_indices().rev().nth(limit).map_or(0, |(index, _)| index)..]
}
