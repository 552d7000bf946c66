//! `brig shell` on a running session: one more command in its jail, on a terminal of its own.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use brig_sandbox::{Guest, Jail, Limits, Status};
use nix::sys::signal::Signal;

use super::control::Session;
use super::foreground::{feed, pipe_in_place_of_file};
use super::terminal::{Relay, inherit_streams};
use super::{JailEvent, RunningJail, Signals};
use crate::host::text::say;
use crate::store::audit::Audit;

/// Returns the command's exit code.
pub fn run(session: &Session, argv: Vec<OsString>) -> Result<u8> {
    let (mut stdio, user_terminal) = inherit_streams()?;
    let input = pipe_in_place_of_file(&mut stdio, |_| false)?;
    // This terminal may be of another kind than the session's.
    let env =
        ["TERM", "COLORTERM"].into_iter().filter_map(|name| Some((name.into(), session.machine.var(name)?.into())));
    let mut jail = Jail::join(session.enter()?.into(), Guest { argv, env: env.collect() }, stdio)?;
    let master = jail.ready()?.terminal;
    feed(input)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut running = RunningJail::new(jail, Arc::new(Audit::new(&session.record.dir)), Limits::default())?;
        let mut signals = Signals::catch()?;
        let relay = user_terminal.zip(master).map(|(user, master)| Relay::start(user, master, None)).transpose()?;
        let status = loop {
            tokio::select! {
                event = running.next() => match event? {
                    JailEvent::Ended(status) => break status,
                    JailEvent::NotStarted(error) => say(format_args!("cannot run that in the jail: {error}")),
                    JailEvent::Stopped => running.signal(Signal::SIGCONT),
                },
                signal = signals.next() => match signal {
                    Signal::SIGWINCH => relay.iter().for_each(Relay::resize),
                    Signal::SIGTERM | Signal::SIGHUP => break Status::Signalled(signal as u8),
                    signal => running.signal(signal),
                },
            }
        };
        drop(running);
        relay.into_iter().for_each(|relay| relay.finish(matches!(status, Status::Signalled(_))));
        Ok(status.code())
    })
}
