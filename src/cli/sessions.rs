//! `brig shell` and `brig stop`, and finding the running session that a command means.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::flags::Launching;
use crate::config::{Layers, Profile};
use crate::host::machine::Machine;
use crate::host::text::{clip, inert_line, say, shown};
use crate::launch::{Session, with_held};
use crate::plan::{Job, Task};
use crate::store::{Kind, Record, Store};

/// The user's own shell if the jail has it.
const SHELL: [&str; 3] = ["sh", "-c", r#"exec "$(command -v "${SHELL:-sh}" || echo sh)""#];

/// Open a shell in a running session's jail, or on the changes that an ended one holds
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  brig shell\n  brig shell 3fa9 -- cargo test")]
pub struct Shell {
    /// The session, or the start of its id [default: the one in this folder]
    id: Option<String>,
    /// Run this in place of a shell
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// End a running session, and land or hold its changes as usual
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  brig stop\n  brig stop 3fa9")]
pub struct Stop {
    /// The session, or the start of its id [default: the one that is running]
    id: Option<String>,
}

/// The machine, unless this is a jail, from which no session can be reached.
pub fn outside_machine() -> Result<Machine> {
    ensure!(!Machine::current()?.is_jailed(), "this is a jail; only the user can run that, in a terminal outside it");
    super::tidied_machine()
}

pub fn is_here(machine: &Machine, Record { facts, .. }: &Record) -> bool {
    machine.cwd.starts_with(&facts.workspace) || facts.started_in.as_ref() == Some(&machine.cwd)
}

/// A command in a fresh folder is the set-up or a check of a scripted session.
pub fn is_unscripted(Record { facts, .. }: &Record) -> bool {
    facts.kind == Kind::Run || (facts.kind == Kind::Exec && facts.started_in.is_none())
}

/// The `wanted` sessions that run in this folder, or else those that run anywhere.
pub fn running(machine: &Machine, wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
    let store = Store::of(machine);
    let running = store.running().filter(|record| store.is_running(record) && wanted(record));
    let (here, elsewhere): (Vec<_>, Vec<_>) = running.partition(|record| is_here(machine, record));
    if here.is_empty() { elsewhere } else { here }
}

/// The one among `records`, if there is any. `how` says how the user names one of several.
pub fn only(mut records: Vec<Record>, how: &str) -> Result<Option<Record>> {
    if records.len() < 2 {
        return Ok(records.pop());
    }
    records.sort_by_key(|record| record.facts.started_ms);
    let line = |Record { facts, .. }: &Record| {
        let branch = facts.branch.as_ref().map(|branch| format!(" on {branch}")).unwrap_or_default();
        let row = format!("{}  {}{branch}  {}", facts.id, shown(&facts.workspace), clip(&facts.title, 50));
        format!("\n  {}", inert_line(&row))
    };
    bail!(
        "{} sessions are running; name one, as in `{how}`:{}",
        records.len(),
        String::from_iter(records.iter().map(line))
    )
}

impl Stop {
    pub fn run(self) -> Result<u8> {
        let machine = outside_machine()?;
        let record = match &self.id {
            Some(id) => Store::of(&machine).by_id(id)?,
            None => only(running(&machine, |_| true), "brig stop ID")?.context("no session is running")?,
        };
        let session = Session { machine, record };
        session.stop()?;
        while session.is_running() {
            std::thread::sleep(Duration::from_millis(10));
        }
        let (id, folder) = (&session.record.facts.id, shown(&session.record.facts.workspace));
        let held = session.record.holds_changes().then(|| format!(". To read what it holds: brig diff {id}"));
        say(format_args!("stopped session {id} in {folder}{}", held.unwrap_or_default()));
        Ok(0)
    }
}

impl Shell {
    /// One that runs here comes first, then one that holds changes here, then one that runs elsewhere.
    fn find(&self, machine: &Machine) -> Result<Record> {
        let store = Store::of(machine);
        if let Some(id) = &self.id {
            return store.by_id(id);
        }
        let running = running(machine, is_unscripted);
        let held = || store.records().find(|it| is_here(machine, it) && it.holds_changes() && !store.is_running(it));
        match running.iter().all(|record| !is_here(machine, record)).then(held).flatten() {
            Some(record) => Ok(record),
            None => only(running, "brig shell ID")?
                .context("no session is running, and none holds changes here; for a new jail: brig exec -- bash"),
        }
    }

    pub fn run(self) -> Result<u8> {
        let machine = outside_machine()?;
        let session = Session { record: self.find(&machine)?, machine };
        let argv = if self.command.is_empty() { SHELL.map(OsString::from).into() } else { self.command };
        let id = &session.record.facts.id;
        if session.is_running() {
            ensure!(is_unscripted(&session.record), "session {id} is scripted, and a shell would change its result");
            return crate::launch::shell::run(&session, argv);
        }
        ensure!(
            session.record.holds_changes(),
            "session {id} has ended and holds no changes; for a new jail in its folder: brig exec -- bash"
        );
        on_held_changes(&session, argv)
    }
}

/// Runs `argv` in a new jail that has the session's rules and its held changes.
fn on_held_changes(Session { machine, record }: &Session, argv: Vec<OsString>) -> Result<u8> {
    let facts = &record.facts;
    let _lock = with_held(machine, record, |held| held.lock())?;
    let profile = facts.profile.as_ref().map(|name| Profile::find(machine, name)).transpose()?;
    let mut layers = Layers::of(machine, profile, &[])?;
    layers.extend("sandbox.filesystem.deny_read", facts.deny_read.iter().filter_map(|path| path.to_str()));
    layers.extend("sandbox.filesystem.deny_write", facts.deny_write.iter().filter_map(|path| path.to_str()));
    let job = Job { folder: Some(facts.workspace.clone()), ..Job::new(Task::Command(argv)) };
    let plan = Launching::like(record).plan_after(machine, layers, job, Some(record))?;
    plan.map_or(Ok(0), |plan| crate::launch::run(plan.continuing(record)))
}
