//! `brig diff`, `apply`, `discard` and `undo`: a session's changes to your folder.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::host::machine::Machine;
use crate::host::name::Name;
use crate::host::text::{self, say, shown};
use crate::launch::with_held;
use crate::store::{Record, Store};
use crate::workspace::held::is_listening;
use crate::workspace::{Reply, Request, Verb};

/// Only so many are looked at for other folders' sake, so that nothing slows down as records pile up.
const RECENT: usize = 100;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the changes that a session holds, as a patch
    #[command(after_help = "Examples:\n  brig diff --stat\n  brig diff src\n  brig diff > changes.patch")]
    Diff {
        #[command(flatten)]
        target: Target,
        /// Show one line for each file
        #[arg(long)]
        stat: bool,
    },
    /// Land a session's held changes in your folder
    #[command(after_help = "Examples:\n  brig apply\n  brig apply src README.md\n  brig apply --protected .mcp.json")]
    Apply {
        #[command(flatten)]
        target: Target,
        /// Include the files that git, editors and agents run by themselves
        #[arg(long)]
        protected: bool,
    },
    /// Drop a session's held changes
    #[command(after_help = "Examples:\n  brig discard\n  brig discard .vscode")]
    Discard(Target),
    /// Put back what a session replaced or removed, git's refs too
    #[command(after_help = "Examples:\n  brig undo\n  brig undo src/main.rs")]
    Undo(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// A session's id or its start [default: the latest in this folder], and then only these files and folders
    #[arg(value_name = "[ID] PATH")]
    words: Vec<OsString>,
    /// The session, where its id could be taken for a path
    #[arg(short, long, value_name = "ID")]
    session: Option<String>,
}

impl Target {
    /// The first word is an id if it starts one, and no file here has that name.
    fn split(mut self, store: &Store) -> Result<(Option<Record>, Vec<OsString>)> {
        let could_be_id = |word: &&OsString| Path::new(word).symlink_metadata().is_err() && self.session.is_none();
        let word = self.words.first().filter(could_be_id).and_then(|word| word.to_str());
        let word = word.filter(|word| word.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if word.is_some_and(|word| word.len() == 8 || word.is_empty() || store.has_id(word)) {
            self.session = Some(self.words.remove(0).to_string_lossy().into_owned());
        }
        ensure!(self.words.iter().all(|word| !word.is_empty()), "a path is empty; name one, or leave it out");
        Ok((self.session.map(|id| store.by_id(&id)).transpose()?, self.words))
    }
}

pub fn run(machine: &Machine, command: Command) -> Result<u8> {
    let (verb, target) = match command {
        Command::Diff { target, stat } => (if stat { Verb::Stat } else { Verb::Diff }, target),
        Command::Apply { target, protected } => (if protected { Verb::ApplyProtected } else { Verb::Apply }, target),
        Command::Discard(target) => (Verb::Discard, target),
        Command::Undo(target) => (Verb::Undo, target),
    };
    let store = Store::of(machine);
    let (named, paths) = target.split(&store)?;
    let perform = |record: &Record| {
        let workspace = &record.facts.workspace;
        let base = if machine.cwd.starts_with(workspace) { &machine.cwd } else { workspace };
        let paths = paths.iter().map(|path| Name::from(crate::host::paths::tidy(&base.join(path)))).collect();
        with_held(machine, record, |held| held.perform(&Request { verb, paths }))
    };
    let is_wanted = |record: &Record| {
        if verb == Verb::Undo { record.can_undo() } else { record.holds_changes() || is_listening(&store, record) }
    };
    if let Some(record) = named {
        let reply = perform(&record)?;
        let lack = if verb == Verb::Undo { "has nothing there to undo" } else { "holds no changes" };
        let is_heir =
            |other: &Record| other.facts.home == record.facts.home && other.facts.home.is_some() && is_wanted(other);
        if reply.is_empty {
            let heir = store.records().take_while(|other| other.dir != record.dir).find(is_heir);
            let hint = heir.map(|heir| format!("; it was resumed as session {}, so give that id", heir.facts.id));
            bail!("session {} {lack}{}", record.facts.id, hint.unwrap_or_default());
        }
        return show(reply);
    }

    let is_here = |record: &Record| machine.cwd.starts_with(&record.facts.workspace) && is_wanted(record);
    let latest = || store.records().find(|record| machine.cwd.starts_with(&record.facts.workspace));
    for record in store.records().filter(is_here) {
        let is_earlier = verb == Verb::Undo && latest().is_some_and(|latest| latest.dir != record.dir);
        if is_earlier && paths.is_empty() && !agrees_to_undo(&record)? {
            return Ok(1);
        }
        let reply = perform(&record)?;
        if reply.is_empty {
            continue;
        }
        if verb == Verb::Undo && !(is_earlier && paths.is_empty()) {
            say(format_args!("undoing {}", described(&record)));
        }
        let is_other = |other: &Record| other.dir != record.dir && is_here(other) && other.holds_changes();
        if let Some(other) = store.records().take(RECENT).filter(|_| verb != Verb::Undo).find(is_other) {
            say(format_args!("this is session {}; session {} holds changes here too", record.facts.id, other.facts.id));
        }
        return show(reply);
    }
    let here = shown(&machine.cwd);
    ensure!(
        verb != Verb::Undo,
        "no session has changed anything there that could be undone in {here}; `brig ps` lists the sessions"
    );
    match store.records().take(RECENT).find(Record::holds_changes).map(|other| other.facts) {
        Some(other) => bail!(
            "no session holds changes for {here}; session {} holds some for {}",
            other.id,
            shown(&other.workspace)
        ),
        None => bail!("no session holds changes for {here}; start one with --review, or give an id"),
    }
}

fn described(record: &Record) -> String {
    format!("session {}: {}", record.facts.id, text::inert_line(&text::clip(&record.facts.title, 60)))
}

/// Names a session that is not the latest here, and on a terminal asks whether it is meant.
fn agrees_to_undo(record: &Record) -> Result<bool> {
    say(format_args!("the latest session here has nothing to undo; an earlier one has: {}", described(record)));
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return Ok(true);
    }
    say("undo that session? [y/N]");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Prints a reply, and gives its exit code. A pipe gets the exact bytes, which `git apply` needs.
fn show(reply: Reply) -> Result<u8> {
    match std::io::stdout().is_terminal() {
        true => text::print(&*text::inert(&reply.output.text()))?,
        false => text::print(reply.output.bytes())?,
    }
    reply.messages.iter().for_each(say);
    Ok(reply.code)
}
