//! Changes held in a session's record: all of the agent's under `--review`, or what the sweep took.
//!
//! ```text
//! review/N/       the layer over the Nth root: an overlay's upper folder, or a clone
//! held/N/         what the sweep took from it
//! changes.json    each change, with what the host had at that path when the session ended
//! ```

mod apply;
mod change;
mod compare;
mod layer;
mod patch;
mod refs;

use std::path::PathBuf;

use anyhow::Result;

pub use self::apply::{Outcome, Selection};
pub use self::change::{Change, Changes};
pub(super) use self::layer::Layer;
use super::journal::Journal;
use super::survey::Survey;
use crate::store::{Record, Store};
use crate::text::{count, say};

/// Makes the layers, with each placeholder in its layer so that the folder itself is untouched.
pub(super) fn prepare(store: &Store, survey: &Survey, placeholders: &[PathBuf]) -> Result<()> {
    for (layer, tree) in survey.journal.layers.iter().zip(&survey.trees) {
        layer.make(store, survey, tree, placeholders)?;
    }
    Ok(())
}

pub(super) fn conclude(record: &Record, journal: &Journal) -> Result<()> {
    let changes = Changes::collect(record, journal, journal.layers.clone())?;
    if changes.list.is_empty() {
        say("nothing changed, so there is nothing to review");
    } else {
        let id = &record.facts.id;
        say(format_args!(
            "{} held for review. To read them: brig diff {id}. Then: brig apply -s {id}, or brig discard {id}",
            changes.summary()
        ));
    }
    Ok(())
}

impl Changes {
    /// "3 changed files and git's history".
    pub fn summary(&self) -> String {
        self.describe(self.list.iter())
    }

    pub fn describe<'a>(&self, changes: impl Iterator<Item = &'a Change>) -> String {
        let (git, own): (Vec<_>, Vec<_>) = changes.partition(|change| self.is_bookkeeping(change));
        let files = own.iter().filter(|change| !change.is_folder()).count();
        let own = if files > 0 { count(files, "changed file") } else { count(own.len(), "changed folder") };
        match (own.starts_with("0 "), git.is_empty()) {
            (_, true) => own,
            (true, false) => "changes to git's history or index".to_owned(),
            (false, false) => format!("{own} and changes to git's history or index"),
        }
    }
}
