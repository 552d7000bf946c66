//! The changes that sessions have left: finishing a killed one's, and offering an ended one's on the terminal.

use std::io::IsTerminal;

use anyhow::Result;

use crate::host::machine::Machine;
use crate::host::text::{inert, say};
use crate::plan::Trust;
use crate::store::{Record, Store};
use crate::workspace::held::Held;
use crate::workspace::{Request, Scope, Verb, scope_for};

pub fn with_held<T>(machine: &Machine, record: &Record, act: impl FnOnce(&Held<'_>) -> T) -> T {
    let scope =
        || Scope { git: Trust::of(machine).git().map(Into::into), ..scope_for(machine, &record.facts.workspace) };
    act(&Held { store: &Store::of(machine), record, scope: &scope })
}

/// Finishes the work of launchers that were killed.
pub fn tidy_abandoned(machine: &Machine) {
    for claim in Store::of(machine).abandoned() {
        let (id, workspace) = (claim.record.facts.id.clone(), crate::host::text::shown(&claim.record.facts.workspace));
        match with_held(machine, &claim.record, |held| held.recover()).and_then(|()| claim.end(None)) {
            Ok(record) if record.holds_changes() => say(format_args!(
                "session {id} was cut short, and holds changes for {workspace}. To read them: brig diff {id}"
            )),
            Ok(_) => {}
            Err(error) => say(format_args!(
                "cannot tidy up after session {id}: {error:#}. To drop what it holds: brig discard {id}"
            )),
        }
    }
}

/// Asks whether to show or apply what a session holds, until the user leaves it.
pub(super) fn offer(machine: &Machine, record: &Record) -> Result<()> {
    use nix::sys::termios::{FlushArg, tcflush};
    let stdin = std::io::stdin();
    // What is left uncommitted on a branch cannot land before the user has switched to it.
    let is_for_later = record.facts.branch.is_some() && !record.facts.review;
    if is_for_later || !std::io::stderr().is_terminal() || nix::unistd::tcgetpgrp(&stdin) != Ok(nix::unistd::getpgrp())
    {
        return Ok(());
    }
    brig_sandbox::let_signals_end_us();
    // Keys that were meant for the agent are no answer.
    let _ = tcflush(&stdin, FlushArg::TCIFLUSH);
    let mut apply = if record.facts.review { Verb::Apply } else { Verb::ApplyProtected };
    while record.holds_changes() {
        let what = if apply == Verb::Apply { "them" } else { "them, with what could run" };
        say(format_args!("[s]how the held changes, [a]pply {what}, or press Enter to leave them held"));
        let mut answer = String::new();
        stdin.read_line(&mut answer)?;
        let verb = match answer.trim().to_lowercase().as_str() {
            "s" | "show" => Verb::Diff,
            "a" | "apply" => std::mem::replace(&mut apply, Verb::ApplyProtected),
            _ => break,
        };
        let reply = with_held(machine, record, |held| held.perform(&Request { verb, paths: Vec::new() }))?;
        // stdout may be the command's own file.
        let _ = std::io::Write::write_all(&mut std::io::stderr(), inert(&reply.output.text()).as_bytes());
        reply.messages.iter().for_each(say);
        if verb == Verb::ApplyProtected {
            break;
        }
    }
    Ok(())
}
