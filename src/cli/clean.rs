//! `brig clean`: freeing the space that ended sessions take.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use crate::host::files::{disk_usage, remove_tree};
use crate::host::machine::Machine;
use crate::host::paths::real;
use crate::host::text::{count, say, shown};
use crate::launch::with_held;
use crate::store::{Record, Store};
use crate::workspace::{Request, Verb, kept};

/// Remove the kept copies and caches of folders, and the records of sessions that have ended
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  brig clean\n  brig clean --discard --undo")]
pub struct Clean {
    /// Also drop the agents' held changes, in every folder
    #[arg(long)]
    discard: bool,
    /// Also drop the earlier versions of your files that `brig undo` would put back
    #[arg(long)]
    undo: bool,
    /// Also drop the conversations, history and memory that are kept for each folder
    #[arg(long)]
    history: bool,
    /// Instead, forget that a jail could write this folder, so that brig trusts its links and programs again
    #[arg(long, value_name = "DIR", conflicts_with_all = ["discard", "undo", "history"])]
    forget: Option<PathBuf>,
}

impl Clean {
    pub fn run(self) -> Result<u8> {
        let machine = Machine::current()?;
        let store = Store::of(&machine);
        if let Some(folder) = &self.forget {
            return forget(&machine, &store, folder).map(|()| 0);
        }
        // First, since all else may need a little room.
        for copy in kept::all(&store) {
            let size = ByteSize(disk_usage(&copy.copy));
            copy.remove().with_context(|| format!("cannot remove {}", shown(&copy.copy)))?;
            say(format_args!("freed {size}: the copy of {}", shown(&copy.workspace)));
        }
        for caches in store.all_caches() {
            let size = ByteSize(disk_usage(&caches.folder));
            if caches.remove().with_context(|| format!("cannot remove {}", shown(&caches.folder)))? {
                say(format_args!("freed {size}: what jails downloaded and installed for {}", shown(&caches.workspace)));
            }
        }
        crate::launch::tidy_abandoned(&machine);
        for record in store.records().filter(|record| !store.is_running(record)) {
            if self.discard && record.holds_changes() {
                let discard = Request { verb: Verb::Discard, paths: Vec::new() };
                with_held(&machine, &record, |held| held.perform(&discard))
                    .map_or_else(|error| vec![format!("{error:#}")], |reply| reply.messages)
                    .iter()
                    .for_each(say);
            }
            if self.undo {
                record.drop_undo()?;
            }
        }
        crate::launch::tidy_abandoned(&machine);

        if self.history {
            let in_use = Vec::from_iter(store.running().filter_map(|record| record.facts.state));
            let folders = std::fs::read_dir(store.all_agent_state()).into_iter().flatten().flatten();
            for folder in folders.map(|entry| real(&entry.path())).filter(|folder| !in_use.contains(folder)) {
                remove_tree(&folder).with_context(|| format!("cannot remove {}", shown(&folder)))?;
            }
        }
        let cleaned = store.clean(Duration::ZERO, None)?;
        say(format_args!("removed {}", count(cleaned.removed, "session record")));
        let (holding, undoable): (Vec<_>, Vec<_>) = cleaned.kept.iter().partition(|record| record.holds_changes());
        list("hold unapplied changes", "--discard", &holding);
        list("have earlier versions of your files, for `brig undo`", "--undo", &undoable);
        Ok(0)
    }
}

fn forget(machine: &Machine, store: &Store, folder: &Path) -> Result<()> {
    let folder = real(&machine.absolute(folder, &machine.cwd));
    ensure!(store.forget_written(&folder)?, "no jail is known to have had {}; check the path", shown(&folder));
    say(format_args!("forgot that a jail could write {}", shown(&folder)));
    Ok(())
}

fn list(what: &str, flag: &str, records: &[&Record]) {
    let line = |record: &&Record| {
        format!(
            "  {}  {:>10}  {}\n",
            record.facts.id,
            ByteSize(disk_usage(&record.dir)).to_string(),
            shown(&record.facts.workspace)
        )
    };
    if !records.is_empty() {
        say(format_args!(
            "kept these, which {what}:\n{}To remove them too: brig clean {flag}",
            String::from_iter(records.iter().map(line))
        ));
    }
}
