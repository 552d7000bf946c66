//! `brig ps` and `brig log`.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::host::machine::Machine;
use crate::host::text::{clip, inert_json, inert_line, print, say, word};
use crate::store::audit::{self, Line};
use crate::store::{Record, Store};

const RECENT: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List running and recent sessions
    #[command(after_help = "Examples:\n  brig ps\n  brig ps --all --json")]
    Ps {
        /// Every stored session
        #[arg(short, long)]
        all: bool,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show a session's trail: tool calls, connections and requests to the model
    #[command(after_help = "Examples:\n  brig log --follow\n  brig log --json > trail.jsonl")]
    Log {
        /// The session, or the start of its id [default: the latest in this folder]
        id: Option<String>,
        /// Keep showing it until the session ends
        #[arg(short, long)]
        follow: bool,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
}

pub fn run(command: Command) -> Result<u8> {
    let machine = super::tidied_machine()?;
    let store = Store::of(&machine);
    match command {
        Command::Ps { all, json } => print(ps(&store, all, json))?,
        Command::Log { id, follow, json } => {
            let record = find(&store, &machine, id.as_deref())?;
            if id.is_none() && std::io::stderr().is_terminal() {
                say(format_args!("session {}: {}", record.facts.id, inert_line(&clip(&record.facts.title, 60))));
            }
            match log(&store, &record, follow, json) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
                shown => shown?,
            }
        }
    }
    Ok(0)
}

/// Without an id, the latest that worked or was started in this folder, or else the latest of all.
pub fn find(store: &Store, machine: &Machine, id: Option<&str>) -> Result<Record> {
    if let Some(id) = id {
        return store.by_id(id);
    }
    let is_here = |Record { facts, .. }: &Record| {
        machine.cwd.starts_with(&facts.workspace) || facts.started_in.as_ref() == Some(&machine.cwd)
    };
    store.records().find(is_here).or_else(|| store.records().next()).context("no session has run yet; start one first")
}

fn ps(store: &Store, all: bool, as_json: bool) -> String {
    let mut records: Vec<Record> = store.records().take(if all { usize::MAX } else { RECENT }).collect();
    let oldest = records.last().map(|record| record.dir.clone());
    records.extend(store.running().filter(|record| Some(&record.dir) < oldest.as_ref()));
    let zone = TimeZone::system();
    let line = |record: &Record| {
        let facts = &record.facts;
        let state = match (facts.ended_ms, facts.exit_code) {
            (None, _) if store.is_running(record) => "running".to_owned(),
            (_, Some(code)) => format!("exit {code}"),
            (_, None) => "killed".to_owned(),
        };
        if as_json {
            let mut line = json!(facts);
            (line["state"], line["holds_changes"]) = (state.into(), record.holds_changes().into());
            return format!("{}\n", inert_json(&line.to_string()));
        }
        let started = Timestamp::from_millisecond(facts.started_ms)
            .unwrap_or_default()
            .to_zoned_datetime(zone.clone())
            .strftime("%b %d %H:%M")
            .to_string();
        let state = if record.holds_changes() { format!("{state}, held") } else { state };
        let what = facts
            .profile
            .as_ref()
            .map_or_else(|| word(&facts.kind), |profile| profile.rsplit('/').next().unwrap_or(profile).to_owned());
        let branch = facts.branch.as_ref().map(|branch| format!(" on {branch}")).unwrap_or_default();
        let row = format!(
            "{}  {started}  {state:14}  {what:9}  {}{branch}  {}",
            facts.id,
            facts.workspace.display(),
            clip(facts.title.lines().next().unwrap_or_default(), 50)
        );
        format!("{}\n", inert_line(&row))
    };
    let heading = if as_json { "" } else { "ID        STARTED       STATE           WHAT       FOLDER AND TASK\n" };
    heading.to_owned() + &records.iter().map(line).collect::<String>()
}

fn describe(line: &Line, zone: &TimeZone) -> String {
    let (verdict, what) = line.entry.describe();
    let time = line.time.parse::<Timestamp>().unwrap_or_default().to_zoned_datetime(zone.clone());
    format!("{}  {verdict:8}  {}\n", time.strftime("%H:%M:%S"), inert_line(&what))
}

fn log(store: &Store, record: &Record, follow: bool, as_json: bool) -> std::io::Result<()> {
    let (mut file, mut line, zone) = (None, String::new(), TimeZone::system());
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    loop {
        // Asked first, so that the last lines of a session that is just ending are still shown.
        let goes_on = follow && store.is_running(record);
        file = file.or_else(|| File::open(record.dir.join(audit::FILE)).ok().map(BufReader::new));
        while file.as_mut().is_some_and(|file| file.read_line(&mut line).is_ok()) && line.ends_with('\n') {
            if as_json {
                out.write_all(inert_json(&line).as_bytes())?;
            } else if let Ok(parsed) = serde_json::from_str(&line) {
                out.write_all(describe(&parsed, &zone).as_bytes())?;
            }
            line.clear();
        }
        out.flush()?;
        if !goes_on {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
