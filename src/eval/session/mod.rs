//! A scripted session: the driver that talks to the agent, the synthetic user, and the transcript.

mod changes;
mod driver;
mod entries;
mod lines;
mod oracle;
pub mod oracle_client;
mod stdout;
pub mod transcript;
mod user;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use brig_sandbox::{Stdio, Stream};
use serde_json::{Value, json};

use self::changes::Snapshot;
use self::driver::Driver;
use self::transcript::Format;
use crate::agent::claude::ClaudeCode;
use crate::host::text::say;
use crate::launch::{Launch, Services, remove_old_projects};
use crate::model::batch_link::Link;
use crate::plan::Plan;

/// How long an interrupted session may look for changed files. Its caller may kill it after 500 ms.
const HASTY_SCAN: Duration = Duration::from_millis(150);

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub format: Format,
    pub verbose: bool,
}

/// How a session ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Completed,
    Error(String),
    Budget,
    Timeout,
    MaxTurns,
    Interrupted,
}

impl Ending {
    /// The footer's `status`, and the exit code.
    fn status(&self) -> (&'static str, u8) {
        match self {
            Ending::Completed => ("completed", 0),
            Ending::Error(_) => ("error", 2),
            Ending::Budget => ("budget_exceeded", 5),
            Ending::Timeout => ("timeout", 6),
            Ending::MaxTurns => ("max_turns", 7),
            Ending::Interrupted => ("interrupted", 130),
        }
    }

    fn message(&self) -> Option<&str> {
        match self {
            Ending::Completed | Ending::Interrupted => None,
            Ending::Error(message) => Some(message),
            Ending::Budget => Some(crate::model::BUDGET_SPENT),
            Ending::Timeout => Some("the session timed out; raise `timeout`"),
            Ending::MaxTurns => Some("the agent used all its turns; raise `max_turns`"),
        }
    }
}

/// The jail's end and ours. A socket, since a pipe could be opened anew through /proc and written to.
fn socket_pair() -> std::io::Result<(OwnedFd, UnixStream)> {
    let (theirs, ours) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((theirs.into(), ours))
}

/// Streams for a jailed program: one socket for its input and output, and one for its errors.
fn piped_stdio() -> std::io::Result<(Stdio, UnixStream, UnixStream)> {
    let ((talk, our_talk), (errors, our_errors)) = (socket_pair()?, socket_pair()?);
    Ok((
        Stdio { streams: [Stream::Fd(talk.try_clone()?), Stream::Fd(talk), Stream::Fd(errors)], terminal: None },
        our_talk,
        our_errors,
    ))
}

/// Runs the session, with its transcript on stdout, and returns its exit code.
pub fn run(plan: Plan, options: Options, batch: Option<Arc<Link>>) -> Result<u8> {
    let (stdio, talk, errors) = piped_stdio()?;
    let mut before = None;
    let note_files =
        |plan: &Plan| before = plan.layout.is_none().then(|| Snapshot::take(&plan.record.facts.workspace, None));
    let mut launch = Launch::start(&plan, stdio, batch, note_files)?;
    let started = Instant::now();
    let machine = plan.machine.clone();
    let sweeper = std::thread::Builder::new().spawn(move || remove_old_projects(&machine));
    if options.verbose {
        say(format_args!("project {}", plan.record.facts.workspace.display()));
    }

    let services = launch.services.clone();
    let mut driver = Driver::new(&ClaudeCode, &plan, &services, options);
    let driven = launch.runtime.block_on(driver.drive(&mut launch.running, &mut launch.signals, talk, errors));
    let ending = driven.unwrap_or_else(|error| Ending::Error(format!("{error:#}")));

    let code = launch.finish(|services, conclusion| {
        let ending = match services.save_recording() {
            Err(error) if ending == Ending::Completed => Ending::Error(format!("{error:#}")),
            saved => {
                saved.err().iter().for_each(|error| say(format_args!("{error:#}")));
                ending.clone()
            }
        };
        let deadline = (ending == Ending::Interrupted).then(|| Instant::now() + HASTY_SCAN);
        let changed = match &before {
            Some(before) => before.changed_since(&plan.record.facts.workspace, deadline),
            None => conclusion.map(|conclusion| conclusion.changed.clone()),
        };
        let changed = changed.map(changes::listed);
        let footer = footer(&ending, &driver, services, started.elapsed(), changed);
        let written = driver.finish(footer, ending == Ending::Interrupted).context("cannot write the transcript");
        let ending = written.map_or_else(
            |error| if ending == Ending::Completed { Ending::Error(format!("{error:#}")) } else { ending.clone() },
            |()| ending.clone(),
        );
        ending.message().map(crate::host::text::inert_line).iter().for_each(say);
        ending.status().1
    })?;
    if let (Ok(sweeper), false) = (sweeper, ending == Ending::Interrupted) {
        let removed = sweeper.join().unwrap_or(0);
        options
            .verbose
            .then(|| say(format_args!("removed {}", crate::host::text::count(removed, "old project folder"))));
    }
    Ok(code)
}

fn footer(
    ending: &Ending,
    driver: &Driver<'_>,
    services: &Services,
    duration: Duration,
    changed: Option<Vec<String>>,
) -> Value {
    let (agent, oracle) = services.broker.api.as_ref().map(|api| api.spend()).unwrap_or_default();
    // Rounded up, so that a cost is never told as none.
    let usd = |cost: f64| (cost > 0.0).then(|| (cost * 1e4 - 1e-6).ceil().max(1.0) / 1e4);
    let if_true = |flag: bool| flag.then_some(true);
    let denied = services.audit.denials().into_iter().map(|(denial, count)| {
        let mut denial = json!(denial);
        denial["count"] = count.into();
        denial
    });
    let (status, exit_code) = ending.status();
    let oracle_usage = json!({
        "input_tokens": oracle.usage.input_tokens, "output_tokens": oracle.usage.output_tokens, "calls": oracle.calls,
        "cache_creation_input_tokens": oracle.usage.cache_creation_input_tokens, "cache_read_input_tokens": oracle.usage.cache_read_input_tokens,
        "cost_usd": usd(oracle.cost_usd).unwrap_or_default(),
    });
    let mut footer = json!({
        "turns": driver.turns,
        "tool_calls": driver.entries.tool_calls,
        "duration_s": (duration.as_secs_f64() * 10.0).round() / 10.0,
        "cost_usd": usd(agent.cost_usd + oracle.cost_usd),
        "oracle_cost_usd": usd(oracle.cost_usd),
        "cost_incomplete": if_true(agent.is_estimate || oracle.is_estimate),
        "transcript_incomplete": if_true(driver.transcript.is_incomplete(*ending == Ending::Completed)),
        "timed_out": if_true(*ending == Ending::Timeout),
        "files_written": driver.entries.written,
        "files_edited": driver.entries.edited,
        "files_read": driver.entries.read,
        "oracle_usage": (oracle.calls > 0).then_some(oracle_usage),
        "status": status,
        "exit_code": exit_code,
        "error": ending.message(),
        "files_changed_incomplete": if_true(changed.is_none()),
        "files_changed": changed,
        "denied": denied.collect::<Vec<_>>(),
        "warnings": driver.warnings,
    });
    footer.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null() && *value != json!([])));
    footer
}
