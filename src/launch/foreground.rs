//! Running a plan as the user's own command would run: with its streams, its signals and its exit code.

use std::fs::File;
use std::io::{IsTerminal, PipeWriter};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use brig_sandbox::{Access, Status, Stdio, Stream};
use nix::sys::signal::Signal;

use super::terminal::{Relay, inherit_streams};
use super::{JailEvent, Launch, RunningJail, Session, Signals};
use crate::host::machine::Machine;
use crate::host::text::{inert_line, say};
use crate::model::{BUDGET_SPENT, Stop};
use crate::plan::Plan;
use crate::store::socket::note_suspended;

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;

/// Returns the command's exit code.
pub fn run(plan: Plan) -> Result<u8> {
    let (mut stdio, user_terminal) = inherit_streams()?;
    let input = pipe_in_place_of_file(&mut stdio, |path| is_writable(&plan, &path))?;
    let session = Session { machine: Machine::current()?, record: plan.record.clone() };
    let mut launch = Launch::start(&plan, stdio, None, |_| {})?;
    feed(input)?;
    let mut has_started = true;
    let watched = launch.runtime.block_on(async {
        let mut relay = user_terminal
            .zip(launch.terminal.take())
            .map(|(user, master)| Relay::start(user, master, Some(session)))
            .transpose()?;
        [Signal::SIGCONT, Signal::SIGTSTP].into_iter().try_for_each(|signal| launch.signals.also(signal))?;
        let limit = plan.config.time_limit();
        let watching = watch(&plan, &mut launch.running, &mut launch.signals, &mut relay, &mut has_started);
        let status = tokio::time::timeout(limit, watching).await;
        anyhow::Ok((status.ok().transpose()?, relay))
    });

    let may_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let (mut failure, mut has_blocked) = (None, false);
    let code = launch.finish(|services, _| {
        let (status, relay) = watched.unwrap_or_else(|error| {
            failure = Some(error);
            (Some(Status::Exited(125)), None)
        });
        relay.into_iter().for_each(|relay| relay.finish(!matches!(status, Some(Status::Exited(_)))));
        match services.broker.api.as_ref().and_then(|api| api.stop.borrow().clone()) {
            Some(Stop::Budget) => say(BUDGET_SPENT),
            Some(Stop::Script(why) | Stop::Refused(why)) => say(why),
            None => {}
        }
        has_blocked = services.has_blocked();
        failure = failure.take().or(services.save_recording().err());
        match status {
            None => say("stopped at the time limit; raise `timeout`"),
            Some(Status::Exited(_)) if has_started => {
                status.and_then(|it| what_was_lacking(&plan, it.code())).into_iter().for_each(say)
            }
            Some(_) => {}
        }
        status.map_or(TIMED_OUT, Status::code)
    })?;
    super::conversation::keep_choices(&plan);
    if may_ask && has_blocked && !plan.is_fresh {
        say("to choose what this folder may reach from now on: brig allow --save");
    }
    if may_ask && plan.record.holds_changes() {
        Machine::current()
            .and_then(|machine| super::held::offer(&machine, &plan.record))
            .unwrap_or_else(|error| say(format_args!("{error:#}")));
    }
    // The agent's own parting advice names a conversation that the host does not have.
    if may_ask && super::has_conversation(&plan.record) {
        let (agent, id) = (plan.agent.command(), &plan.record.facts.id);
        say(format_args!("to continue in the jail, not with `{agent}` itself: brig resume {id}"));
    }
    if plan.is_fresh {
        say(format_args!("the work is in {}", plan.record.facts.workspace.display()));
    }
    failure.map_or(Ok(code), Err)
}

fn is_writable(plan: &Plan, path: &Path) -> bool {
    plan.policy.grant_for(path).is_some_and(|grant| grant.access == Access::Write && grant.source.is_none())
        && !plan.policy.guards.iter().any(|guard| path.starts_with(&guard.path))
}

pub(super) fn feed(input: Option<(File, PipeWriter)>) -> std::io::Result<()> {
    let Some((mut file, mut pipe)) = input else { return Ok(()) };
    std::thread::Builder::new().spawn(move || std::io::copy(&mut file, &mut pipe)).map(drop)
}

/// Through its descriptor the jail could change a file's mode, and in the workspace open it for writing
/// past a guard. So a file that it may not write comes through a pipe. Returns what to copy, and where.
pub(super) fn pipe_in_place_of_file(
    stdio: &mut Stdio,
    is_writable: impl FnOnce(PathBuf) -> bool,
) -> std::io::Result<Option<(File, PipeWriter)>> {
    let Stream::Fd(stdin) = &stdio.streams[0] else { return Ok(None) };
    let file = File::from(stdin.try_clone()?);
    if !file.metadata()?.is_file() || std::fs::read_link("/proc/self/fd/0").is_ok_and(is_writable) {
        return Ok(None);
    }
    let (reader, writer) = std::io::pipe()?;
    stdio.streams[0] = Stream::Fd(reader.into());
    Ok(Some((file, writer)))
}

async fn watch(
    plan: &Plan,
    running: &mut RunningJail,
    signals: &mut Signals,
    relay: &mut Option<Relay>,
    has_started: &mut bool,
) -> Result<Status> {
    // Without a terminal, only a stop that the user asked for may stop the launcher too.
    let mut was_told_to_stop = false;
    loop {
        tokio::select! {
            event = running.next() => match event? {
                JailEvent::Ended(status) => return Ok(status),
                JailEvent::NotStarted(error) => {
                    *has_started = false;
                    relay.iter_mut().for_each(Relay::hand_back);
                    say(why_not_started(plan, &error));
                }
                JailEvent::Stopped if relay.is_some() || was_told_to_stop => {
                    suspend(plan, relay, std::mem::take(&mut was_told_to_stop), running).await
                }
                JailEvent::Stopped => {}
            },
            signal = signals.next() => match (signal, relay.as_mut()) {
                (Signal::SIGWINCH, Some(relay)) => relay.resize(),
                (Signal::SIGCONT, relay) => relay.into_iter().for_each(Relay::take_over),
                (signal, _) => {
                    was_told_to_stop |= signal == Signal::SIGTSTP;
                    running.signal(signal);
                }
            },
        }
    }
}

fn why_not_started(plan: &Plan, error: &std::io::Error) -> String {
    let program = plan.policy.argv.first().map(|program| program.to_string_lossy()).unwrap_or_default();
    let advice = match plan.advice_for(&program) {
        _ if error.kind() != std::io::ErrorKind::NotFound => String::new(),
        Some(advice) => format!("; {advice}"),
        None if program.contains(' ') => "; for a shell's command line, put `sh -c` before it".into(),
        None => "; if the host has it, grant its folder with --allow-read".into(),
    };
    format!("cannot run `{program}` in the jail: {error}{advice}")
}

/// What a command that ended with `code` may have missed. 126 and 127 are a shell's codes for a program that it
/// could not start, which may be any word of the command line.
fn what_was_lacking(plan: &Plan, code: u8) -> Option<String> {
    let line = Vec::from_iter(plan.policy.argv.iter().map(|argument| argument.to_string_lossy()));
    let words = line.iter().flat_map(|argument| argument.split([' ', '\n', ';', '&', '|'])).filter(|it| !it.is_empty());
    let programs: Vec<&str> = match code {
        126 | 127 => line.first().map(|first| &**first).into_iter().chain(words.take(100)).collect(),
        1..=124 => vec![line.first()?],
        _ => return None,
    };
    programs
        .iter()
        .find_map(|name| Some(format!("`{}` may have failed because {}", inert_line(name), plan.advice_for(name)?)))
}

/// Stops the launcher as the command has stopped, so that the user's shell sees a stopped job.
async fn suspend(plan: &Plan, relay: &mut Option<Relay>, was_told: bool, running: &RunningJail) {
    // Nothing may run on while the launcher, and with it the time limit, stands still.
    running.signal_all(Signal::SIGSTOP);
    // Time for the command's last words to reach the screen, and its last edits to land.
    tokio::time::sleep(Duration::from_millis(100)).await;
    // The user's shell must not get the keys that are meant for an open menu.
    while relay.as_ref().is_some_and(Relay::is_drawing) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    relay.iter_mut().for_each(Relay::hand_back);
    // Ctrl-Z in the jail's terminal reached no one else in the user's job.
    note_suspended(&plan.record.dir, true);
    brig_sandbox::terminal::stop_job(!was_told);
    note_suspended(&plan.record.dir, false);
    relay.iter_mut().for_each(Relay::take_over);
    running.signal_all(Signal::SIGCONT);
}
