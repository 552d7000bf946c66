//! `brig diff`, `apply`, `discard` and `clean`: the changes that session records hold.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::machine::Machine;
use crate::store::{Record, Store};
use crate::text::{self, count, listed, say, shown};
use crate::workspace::review::{Changes, Outcome, Selection};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the changes that a session holds, as a patch
    #[command(after_help = "Examples:\n  brig diff --stat\n  brig diff > changes.patch")]
    Diff {
        #[command(flatten)]
        session: Session,
        /// Show one line for each file
        #[arg(long)]
        stat: bool,
    },
    /// Land a session's changes in your folder
    #[command(after_help = "Examples:\n  brig apply\n  brig apply src README.md\n  brig apply --protected .mcp.json")]
    Apply {
        /// Only these files and folders
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The session [default: the latest in this folder that holds changes]
        #[arg(short, long, value_name = "ID")]
        session: Option<String>,
        /// Include the files that git, editors and agents run by themselves
        #[arg(long)]
        protected: bool,
    },
    /// Drop a session's changes
    #[command(after_help = "Examples:\n  brig diff --stat\n  brig discard")]
    Discard(Session),
    /// Remove the records of sessions that have ended
    #[command(after_help = "Examples:\n  brig clean\n  brig clean --discard")]
    Clean {
        /// Also remove those that hold unapplied changes, in every folder
        #[arg(long)]
        discard: bool,
        /// Instead, forget that a jail could write this folder, so that brig trusts its links and programs again
        #[arg(long, value_name = "DIR", conflicts_with = "discard")]
        forget: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Session {
    /// The session [default: the latest in this folder that holds changes]
    id: Option<String>,
    /// The same, as `apply` takes it.
    #[arg(short, long, hide = true, conflicts_with = "id")]
    session: Option<String>,
}

impl Session {
    fn id(self) -> Option<String> {
        self.id.or(self.session)
    }
}

pub fn run(command: Command) -> Result<u8> {
    let machine = Machine::current()?;
    let store = Store::of(&machine);
    let open = |id: Option<String>| -> Result<(Record, Changes)> {
        let record = find(&store, id.as_deref(), &machine.cwd)?;
        let is_other = |other: &Record| {
            other.dir != record.dir && other.facts.workspace == record.facts.workspace && other.holds_changes()
        };
        // Only the recent ones, so that this does not slow down as records pile up.
        if let Some(other) = store.records().take(100).filter(|_| id.is_none()).find(is_other) {
            say(format_args!("this is session {}; session {} holds changes here too", record.facts.id, other.facts.id));
        }
        Changes::open(&store, &record).map(|changes| (record, changes))
    };
    match command {
        Command::Diff { session, stat: true } => text::print(open(session.id())?.1.unlocked().stat())?,
        Command::Diff { session, stat: false } => {
            // A pipe gets the exact bytes, which `git apply` needs.
            let is_terminal = std::io::stdout().is_terminal();
            for part in open(session.id())?.1.unlocked().patch() {
                text::print(if is_terminal {
                    text::inert(&String::from_utf8_lossy(&part)).as_bytes().into()
                } else {
                    part
                })?;
            }
        }
        Command::Apply { paths, session, protected } => {
            if let [word] = paths.as_slice()
                && let Some(id) = word.to_str().filter(|id| session.is_none() && id.len() == 8 && !word.exists())
                && store.by_id(id).is_ok()
            {
                bail!("{id} is a session, not a path; run `brig apply -s {id}`");
            }
            let (record, mut changes) = open(session)?;
            let workspace = &record.facts.workspace;
            let base = if machine.cwd.starts_with(workspace) { &machine.cwd } else { workspace };
            let paths = paths.iter().map(|path| crate::paths::tidy(&base.join(path))).collect();
            let outcome = changes.apply(&Selection { paths, protected })?;
            return Ok(report(&record, &changes, &outcome));
        }
        Command::Discard(session) => open(session.id()).and_then(|(record, changes)| drop_changes(&record, changes))?,
        Command::Clean { discard, forget: None } => clean(&store, discard)?,
        Command::Clean { forget: Some(folder), .. } => {
            let folder = crate::paths::real(&machine.absolute(&folder, &machine.cwd));
            ensure!(store.forget_written(&folder)?, "no jail is known to have had {}; check the path", shown(&folder));
            say(format_args!("forgot that a jail could write {}", shown(&folder)));
        }
    }
    Ok(0)
}

fn drop_changes(record: &Record, changes: Changes) -> Result<()> {
    let summary = changes.summary();
    changes.discard()?;
    say(format_args!("discarded {summary} of session {} in {}", record.facts.id, shown(&record.facts.workspace)));
    Ok(())
}

fn find(store: &Store, id: Option<&str>, folder: &Path) -> Result<Record> {
    let found = store.find(id, folder, Record::holds_changes);
    if id.is_some() {
        return found;
    }
    let running = |_| store.find(None, folder, |record| record.facts.review && store.is_running(record));
    found.or_else(running).ok().with_context(|| {
        let remedy = match store.records().take(100).find(Record::holds_changes).map(|other| other.facts) {
            Some(other) => format!("session {} holds some for {}", other.id, shown(&other.workspace)),
            None => "start one with --review, or give an id".to_owned(),
        };
        format!("no session holds changes for {}; {remedy}", shown(folder))
    })
}

/// Says what `apply` did and what it left, and gives the exit code.
fn report(record: &Record, changes: &Changes, outcome: &Outcome) -> u8 {
    let (id, workspace) = (&record.facts.id, &record.facts.workspace);
    let names = |paths: &[PathBuf]| listed(paths.iter().map(PathBuf::as_path), workspace);
    if !outcome.applied.is_empty() {
        say(format_args!("applied {}", changes.describe(outcome.applied.iter())));
    }
    if !outcome.withheld.is_empty() {
        say(format_args!(
            "left these, which could run by themselves:\n{}Read them with `brig diff {id}`. To take them: brig apply -s {id} --protected",
            names(&outcome.withheld)
        ));
    }
    if !outcome.conflicts.is_empty() {
        say(format_args!(
            "left these, because you have changed them since the session started:\n{}The agent's versions are in {}",
            names(&outcome.conflicts),
            shown(&changes.source(workspace))
        ));
    }
    if !outcome.conflicts.is_empty() && outcome.applied.iter().any(|change| changes.is_ref(change)) {
        say("the agent's commits have landed. Work its versions into yours, or your next commit will undo them");
    }
    if outcome.lacks_objects {
        say("left git's refs and index, because some of the agent's objects did not land");
    } else if outcome.git_conflict {
        let line = |(name, value): (PathBuf, Option<String>)| {
            Some(format!("\n  {}  {}", shown(&name), text::inert_line(&value?)))
        };
        say(format_args!(
            "left git's refs and index, because yours have changed since the session started. The files are in place: commit them, or stash them before a merge. \
             The agent's commits are in your repository, for `git merge` or `git cherry-pick`:{}",
            changes.refs().into_iter().filter_map(line).collect::<String>()
        ));
    }
    for (path, error) in outcome.failures.iter().take(20) {
        say(format_args!("cannot write {}: {error}. Put that right and apply again", shown(path)));
    }
    if outcome.withheld.is_empty() && !changes.list.is_empty() {
        say(format_args!("session {id} still holds {}; `brig discard {id}` drops them", changes.summary()));
    }
    u8::from(outcome.git_conflict || !outcome.conflicts.is_empty() || !outcome.failures.is_empty())
}

fn clean(store: &Store, discard: bool) -> Result<()> {
    for record in store.records().filter(|record| discard && record.holds_changes() && !store.is_running(record)) {
        drop_changes(&record, Changes::open(store, &record)?)?;
    }
    let cleaned = store.clean(Duration::ZERO, None)?;
    say(format_args!("removed {}", count(cleaned.removed, "session record")));
    if !cleaned.kept.is_empty() {
        let line = |record: &Record| format!("  {}  {}\n", record.facts.id, shown(&record.facts.workspace));
        say(format_args!(
            "kept these, which hold unapplied changes:\n{}To remove them too: brig clean --discard",
            cleaned.kept.iter().map(line).collect::<String>()
        ));
    }
    Ok(())
}
