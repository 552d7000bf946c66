//! Running a fixture's `setup`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::Unprepared;
use crate::config::{Config, Seconds, Setup};
use crate::eval::command::{End, Jailed, last_characters};
use crate::host::machine::Machine;
use crate::host::text::{clip, say};
use crate::plan::{FIXTURE_DATES, Job, Prepared};

const TIME_LIMIT: Seconds = Seconds(1800);

/// The session's sandbox and variables, with the set-up's own hosts.
pub fn config_for(session: &Config, setup: &Setup) -> Config {
    let mut config = Config { sandbox: session.sandbox.clone(), ..Config::default() };
    config.sdk.env.extend(FIXTURE_DATES.map(|(name, date)| (name.to_owned(), date.to_owned())));
    config.sdk.env.extend(session.sdk.env.clone());
    let sandbox = &mut config.sandbox;
    sandbox.network.allowed_domains.clone_from(&setup.allowed_domains);
    sandbox.network.host_ports.extend(&setup.host_ports);
    (sandbox.network.allow_local_binding, sandbox.network.publish) = (true, Vec::new());
    // What it fetched into a cache would not be there for the checks.
    sandbox.cache = None;
    sandbox.filesystem.deny_write.retain(|path| path.is_absolute() || path.starts_with("~"));
    config
}

/// Runs each command in `folder`, and writes what they print to `log`.
pub fn run(machine: &Machine, job: &Job, session: &Config, folder: &Prepared, log: &Path) -> Result<()> {
    let Some(setup) = &session.setup else { return Ok(()) };
    let (mut log, limit) = (std::fs::File::create(log)?, setup.timeout.unwrap_or(TIME_LIMIT));
    for command in &setup.run {
        let shown = clip(command.trim(), 200);
        say(format_args!("setting up: {shown}"));
        let (config, folder) = (config_for(session, setup), folder.clone());
        let jailed = Jailed { machine, session: job, config, folder, time_limit: limit.duration() };
        let ran = jailed.run(command).with_context(|| format!("the set-up could not run `{shown}`"))?;
        write!(log, "$ {command}\n{}", ran.output)?;
        let failure = match ran.end {
            End::Exited(0) => continue,
            End::Exited(code) => format!("exited with {code}"),
            End::TimedOut => format!("took over {} seconds; raise `setup.timeout`", limit.0),
            End::Interrupted => bail!(Unprepared::Interrupted),
        };
        // Those flags are the agent's.
        let said = last_characters(&ran.output, 1500)
            .replace("--allow-domain", "add to `setup.allowed_domains`:")
            .replace("--host-port", "add to `setup.host_ports`:");
        bail!("the set-up failed: `{shown}` {failure}{}{said}", if said.is_empty() { "" } else { ". It said:\n" });
    }
    Ok(())
}
