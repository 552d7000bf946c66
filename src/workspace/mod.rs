//! The work folder on the host: what to protect in it, and what to do with it afterwards.
//!
//! A launch calls [`survey`], then [`enter`] before the jail starts and [`leave`] once it has ended.

mod git;
mod journal;
mod nolink;
mod placeholder;
mod protected;
mod reach;
pub mod review;
mod survey;
mod sweep;
mod tree;

use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::git::jail::jail_gitconfig;
use self::journal::Journal;
pub use self::survey::{Survey, survey};
use crate::store::{Record, Store};
use crate::text::say;

/// Readies the host for a launch, journalling whatever [`leave`] must undo. `survey` is absent for a
/// folder that brig made. `placeholders` are the `deny_write` paths that need a mount point if they
/// are absent. Name those that exist too: one may be another session's placeholder.
pub fn enter(store: &Store, record: &Record, survey: Option<&Survey>, placeholders: &[PathBuf]) -> Result<()> {
    if survey.is_none() && placeholders.is_empty() {
        return Ok(());
    }
    let mut journal = survey.map(|survey| survey.journal.clone()).unwrap_or_default();
    let is_layered = |path: &PathBuf| !journal.layers.is_empty() && journal.covers(path);
    let layered: Vec<PathBuf>;
    (layered, journal.placeholders) = placeholders.iter().cloned().partition(is_layered);
    if journal.layers.is_empty() {
        sweep::distrust_newcomers(store, record, &mut journal);
    }
    journal.save(&record.dir).with_context(|| format!("cannot write in {}; make room there", record.dir.display()))?;
    placeholder::hold(store, record, &journal.placeholders)?;

    let Some(survey) = survey else { return Ok(()) };
    survey.notes.iter().for_each(say);
    survey.trees.iter().for_each(tree::Tree::keep);
    journal.stand_ins.iter().try_for_each(|stand_in| stand_in.write(&record.dir))?;
    if !journal.layers.is_empty() {
        review::prepare(store, survey, &layered)
            .with_context(|| format!("cannot set up --review in {}", record.dir.display()))?;
    }
    Ok(())
}

/// Tidies up once the jail has ended, from the journal alone, and tells the user what it found.
/// Any later command calls it again if this one is killed. `ask` allows a question on the terminal.
pub fn leave(store: &Store, record: &Record, ask: bool) -> Result<()> {
    let Some(journal) = Journal::load(&record.dir)? else { return Ok(()) };
    let released = placeholder::release(store, record, &journal.placeholders);
    if journal.layers.is_empty() {
        sweep::run(store, record, &journal, ask)?;
    } else {
        review::conclude(record, &journal)?;
    }
    released?;
    Ok(Journal::remove(&record.dir)?)
}

/// Concludes a review whose jail has ended, and returns the files that it changed outside `.git`.
pub fn changed_paths(store: &Store, record: &Record) -> Result<Vec<PathBuf>> {
    leave(store, record, false)?;
    let Some(changes) = journal::load::<review::Changes>(&record.changes_file())? else { return Ok(Vec::new()) };
    let paths = changes.files().map(|change| changes.relative(&change.path).to_owned());
    Ok(paths.filter(|path| !path.iter().any(|name| name == ".git")).collect())
}
