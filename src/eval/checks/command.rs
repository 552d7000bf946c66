//! A check that runs a command, on a copy of the result, in a jail that has nothing of the agent's but that.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{Examiner, Finding, output_file};
use crate::config::{Check, Config, Seconds, looks_secret};
use crate::eval::command::{End, Jailed, Ran, last_characters};
use crate::eval::project::{Changes, Folder, Location, archive};
use crate::plan::{Prepared, Trust};

const TIME_LIMIT: Seconds = Seconds(600);
/// The characters of a command's output that the footer has.
const SHOWN: usize = 4000;
/// The shell's code for a program that SIGPIPE ended, which says nothing about the agent's work.
const BROKEN_PIPE: u8 = 141;
const TOO_DEEP: &str = "the agent left a path that is longer than the system allows";

/// Where a copy of the result gets the agent's changes.
pub enum Rebuild<'a> {
    Folder(&'a Changes<'a>),
    Archive(&'a Path),
    /// The agent left a path that is too long to copy.
    TooDeep,
    /// With the reason.
    Impossible(String),
}

/// The session's limits and what it may read. It has no credential, and nothing that outlives it is writable, since
/// the agent's code runs here beside the hidden files.
fn config_for(session: &Config, check: &Check) -> Config {
    let (mut config, given) = (Config::default(), &session.sandbox);
    config.sdk.env = session.sdk.env.clone().into_iter().filter(|(name, value)| !looks_secret(name, value)).collect();
    let sandbox = &mut config.sandbox;
    (sandbox.enabled, sandbox.limits) = (given.enabled, given.limits.clone());
    sandbox.filesystem.allow_read = [&given.filesystem.allow_read[..], &given.filesystem.allow_write].concat();
    sandbox.filesystem.allow_devices.clone_from(&given.filesystem.allow_devices);
    let outside = given
        .filesystem
        .deny_read
        .iter()
        .filter(|path| path.is_absolute() || path.starts_with("~") || path.to_string_lossy().contains('*'));
    sandbox.filesystem.deny_read = outside.cloned().collect();
    sandbox.network.allowed_domains.clone_from(&check.allowed_domains);
    sandbox.network.allow_local_binding = true;
    config
}

impl Examiner<'_> {
    pub(super) fn run_command(
        &mut self,
        index: usize,
        check: &Check,
        command: &str,
        shown: &mut String,
    ) -> Result<Finding> {
        if let Rebuild::TooDeep = self.rebuild {
            return Ok(Finding { holds: false, reason: TOO_DEEP.into() });
        }
        let is_whole = self.config.project.as_ref().is_some_and(|project| project.copy);
        let location = Location::of_run(self.machine, self.job.remaps_paths(self.config), self.seen_at)?;
        let mut folder = Folder::new(self.machine, &location, self.fixture, is_whole)?;
        let (ran, is_layered) = (self.run_in(&mut folder, check, command), folder.lower.is_some());
        folder.remove();
        let ran = ran?;
        *shown = last_characters(&ran.output, SHOWN).to_owned();
        if let Some(file) = self.keep_in.map(|run| output_file(run, index)) {
            std::fs::create_dir_all(file.parent().unwrap_or(&file))
                .and_then(|()| std::fs::write(&file, &ran.output))?;
        }
        match ran.end {
            End::Exited(0) => Ok(Finding { holds: true, reason: String::new() }),
            End::Exited(code @ (126 | 127)) => {
                let said = last_characters(&ran.output, 300).lines().last().unwrap_or_default();
                let has_crlf = ["\\r'", "\r: ", "^M"].iter().any(|sign| ran.output.contains(sign));
                let hint = if has_crlf { "; give the script Unix line ends, not CRLF" } else { "" };
                bail!("a program is missing or cannot be run (exit code {code}): {said}{hint}")
            }
            End::Exited(BROKEN_PIPE) => {
                bail!("a pipe was closed early, as `grep -q` and `head` do; write the output to a file first")
            }
            End::Exited(_) if is_layered && crate::eval::project::shows_failed_rename(&ran.output) => {
                Ok(Finding { holds: false, reason: crate::eval::project::CANNOT_RENAME.into() })
            }
            End::Exited(code) => Ok(Finding { holds: false, reason: format!("exit code {code}") }),
            End::TimedOut => {
                let limit = check.timeout.unwrap_or(TIME_LIMIT).0;
                Ok(Finding { holds: false, reason: format!("it took over its `timeout` of {limit} seconds") })
            }
            End::Interrupted => Err(self.interrupt()),
        }
    }

    fn run_in(&self, folder: &mut Folder, check: &Check, command: &str) -> Result<Ran> {
        match &self.rebuild {
            Rebuild::Folder(changes) => changes.apply_to(folder).context("cannot copy the result")?,
            Rebuild::Archive(file) => archive::apply(file, folder, self.fixture.map_or(0, |it| it.ready_ns))
                .with_context(|| format!("cannot unpack {}", file.display()))?,
            Rebuild::TooDeep => bail!(TOO_DEEP),
            Rebuild::Impossible(why) => bail!("{why}"),
        }
        folder.ready_home(crate::agent::named(self.config.agent).config_folder())?;
        let lay = |files: &Path| {
            let trust = Trust::of(self.machine);
            folder.lay_over(&trust.follow(files)?, &trust).with_context(|| format!("cannot copy {}", files.display()))
        };
        let read_only = check.files.as_deref().map(lay).transpose()?.unwrap_or_default();
        let mut machine = self.machine.clone();
        if !self.config.sandbox.enabled {
            // Without a jail, a command inherits every variable.
            machine.env.retain(|name, value| !looks_secret(name, value));
        }
        let jailed = Jailed {
            machine: &machine,
            session: self.job,
            config: config_for(self.config, check),
            folder: Prepared { read_only, ..folder.prepared() },
            time_limit: check.timeout.unwrap_or(TIME_LIMIT).duration(),
        };
        jailed.run(command)
    }
}
