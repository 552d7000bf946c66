//! Removing ended records: all of them for `brig clean`, and the old ones in passing.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Record, Store, names_in};
use crate::host::files::remove_tree;

/// In a record for as long as it holds changes that are neither applied nor discarded.
pub const CHANGES_FILE: &str = "changes.json";
/// In a record from when a jail may have changed its copy, until those changes have landed or are held.
pub const COPY_IN_USE: &str = "copy-in-use";
/// What a session's changes replaced: the list, and the files.
pub const UNDO_FILE: &str = "undo.jsonl";
pub const UNDO_FOLDER: &str = "undo";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const KEPT_FOR: Duration = DAY.saturating_mul(30);
/// Beyond this, the oldest sessions lose their undo, but none that ended less than [`UNDO_KEPT_FOR`] ago.
const UNDO_LIMIT: u64 = 2 << 30;
const UNDO_KEPT_FOR: Duration = DAY.saturating_mul(7);
/// What a launch may spend on removing records. The rest waits for the next launch.
const TIME_LIMIT: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Cleaned {
    pub removed: usize,
    /// Ended records that stay because they hold changes, or earlier versions of the user's files.
    pub kept: Vec<Record>,
}

pub fn is_older(path: &Path, age: Duration) -> Option<bool> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().is_ok_and(|elapsed| elapsed > age))
}

impl Record {
    pub fn holds_changes(&self) -> bool {
        self.dir.join(CHANGES_FILE).exists()
            || (self.dir.join(COPY_IN_USE).exists() && !self.dir.join("control").exists())
    }

    pub fn can_undo(&self) -> bool {
        self.dir.join(UNDO_FILE).exists()
    }

    /// Whether it has earlier versions of the user's files, which may be the only ones.
    fn keeps_originals(&self) -> bool {
        fs::read_dir(self.dir.join(UNDO_FOLDER)).is_ok_and(|mut files| files.next().is_some())
    }

    pub fn drop_undo(&self) -> Result<()> {
        [UNDO_FILE, UNDO_FOLDER]
            .iter()
            .try_for_each(|name| remove_tree(&self.dir.join(name)))
            .with_context(|| format!("cannot clear {}", self.dir.display()))
    }

    fn ended_before(&self, age: Duration) -> bool {
        self.facts
            .ended_ms
            .is_some_and(|ended| ended <= jiff::Timestamp::now().as_millisecond() - age.as_millis() as i64)
    }
}

impl Store {
    /// The folders of the sessions that are running, or not yet tidied up.
    pub fn unfinished(&self) -> impl Iterator<Item = PathBuf> {
        names_in(&self.root.join("running")).into_iter().map(|name| self.root.join("sessions").join(name))
    }

    /// Removes the records that ended over `age` ago, bar those that hold changes or originals, or whose
    /// HOME or workspace a remaining record uses. Stops early at `deadline`.
    pub fn clean(&self, age: Duration, deadline: Option<Instant>) -> Result<Cleaned> {
        let mut cleaned = Cleaned::default();
        let cutoff_ms = jiff::Timestamp::now().as_millisecond() - age.as_millis() as i64;
        let mut in_use: HashSet<PathBuf> = HashSet::new();
        let is_late = || deadline.is_some_and(|deadline| Instant::now() > deadline);
        // Newest first, so a record is met after all that could use its folders.
        for record in self.records() {
            let is_over = !self.marker(&record).exists() && record.facts.ended_ms.unwrap_or(0) <= cutoff_ms;
            let is_needed = is_over && (record.holds_changes() || record.keeps_originals());
            if is_over && !is_needed && !in_use.contains(&record.dir) {
                // `record.jsonl` goes last, so that a removal that is cut short is taken up again.
                let parts = names_in(&record.dir).into_iter().filter(|name| name != "record.jsonl");
                let mut folders = parts.map(|name| record.dir.join(name)).filter(|part| part.is_dir());
                (folders.try_for_each(|folder| remove_tree(&folder)).and_then(|()| remove_tree(&record.dir)))
                    .with_context(|| format!("cannot remove {}", record.dir.display()))?;
                cleaned.removed += 1;
                if is_late() {
                    return Ok(cleaned);
                }
                continue;
            }
            let used = record.facts.home.iter().chain([&record.facts.workspace]).flat_map(|path| path.ancestors());
            let names = used.filter(|path| path.parent().is_some_and(|parent| parent.ends_with("sessions")));
            in_use.extend(names.filter_map(Path::file_name).map(|name| record.dir.with_file_name(name)));
            if is_needed {
                cleaned.kept.push(record);
            }
        }
        Ok(cleaned)
    }

    /// Keeps undo within its bounds of age and size.
    fn bound_undo(&self) {
        let mut total = 0;
        for record in self.records().filter(|record| record.dir.join(UNDO_FOLDER).exists()) {
            total += crate::host::files::disk_usage(&record.dir.join(UNDO_FOLDER));
            if record.ended_before(if total > UNDO_LIMIT { UNDO_KEPT_FOR } else { KEPT_FOR }) {
                let _ = record.drop_undo();
            }
        }
    }
}

/// Removes records over 30 days old that nothing needs, at most once a day, and says whether it was that time.
/// Otherwise it costs one `stat`.
pub fn prune(store: &Store) -> bool {
    let stamp = store.root.join("pruned");
    let is_due = is_older(&stamp, DAY);
    // The first launch only starts the clock.
    if is_due == Some(false) || fs::write(&stamp, "\n").is_err() || is_due.is_none() {
        return false;
    }
    store.bound_undo();
    let deadline = Instant::now() + TIME_LIMIT;
    if store.clean(KEPT_FOR, Some(deadline)).is_ok_and(|cleaned| cleaned.removed > 0) && Instant::now() > deadline {
        let _ = fs::File::open(&stamp).and_then(|stamp| stamp.set_modified(std::time::UNIX_EPOCH));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Kind;

    #[test]
    fn pruning_takes_only_old_records_that_nothing_needs_and_only_once_a_day() {
        let root = tempfile::tempdir().unwrap();
        let store = Store { root: root.path().to_owned() };
        let ended = |days_ago: i64, home: Option<PathBuf>| {
            std::thread::sleep(Duration::from_millis(2));
            let draft = store.draft(Kind::Exec, "/work".into(), "").unwrap();
            let mut record = store.begin(draft).unwrap().end(Some(0)).unwrap();
            record.facts.ended_ms = Some(record.facts.started_ms - days_ago * DAY.as_millis() as i64);
            record.facts.home = home;
            record.save().unwrap();
            record
        };
        let (old, with_changes, resumed) = (ended(31, None), ended(31, None), ended(31, None));
        fs::write(with_changes.dir.join(CHANGES_FILE), "").unwrap();
        let (with_old_undo, with_new_undo) = (ended(31, None), ended(29, None));
        for record in [&with_old_undo, &with_new_undo] {
            fs::create_dir_all(record.dir.join(UNDO_FOLDER).join("1")).unwrap();
        }
        let recent = ended(29, Some(resumed.dir.join("home")));
        let running = store.begin(store.draft(Kind::Exec, "/work".into(), "").unwrap()).unwrap();

        prune(&store);
        prune(&store);
        assert!(old.dir.exists());
        fs::File::open(root.path().join("pruned")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        prune(&store);
        assert!(!old.dir.exists() && !with_old_undo.dir.exists() && with_new_undo.keeps_originals());
        assert!([with_changes, resumed, recent, running.record].iter().all(|record| record.dir.exists()));
    }
}
