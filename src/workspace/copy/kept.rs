//! Copies that are kept between sessions. A session takes one by renaming it, so no two ever share one.
//!
//! ```text
//! copies/KEY/folder     the path of the workspace
//! copies/KEY/secrets    which of its files are secret, whatever their names. It outlives the copies
//! copies/KEY/TIME       a copy that is not in use
//! ```

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::host::files::{create_private, remove_tree};
use crate::host::name::Name;
use crate::host::node::now_ns;
use crate::store::Store;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a folder's latest copy is kept unused. Its others, from sessions that ran side by side, go after a day.
const KEPT_FOR: Duration = DAY.saturating_mul(14);

pub struct Kept {
    pub workspace: Name,
    pub copy: PathBuf,
    age: Duration,
    is_latest: bool,
}

pub fn home_of(store: &Store, workspace: &Path) -> PathBuf {
    crate::host::paths::real(&store.root().join("copies")).join(crate::host::paths::key(workspace))
}

pub fn secrets_file(store: &Store, workspace: &Path) -> PathBuf {
    home_of(store, workspace).join("secrets")
}

/// The latest first, each with the time at which it was put back.
fn copies_in(home: &Path) -> Vec<(i64, PathBuf)> {
    let entries = std::fs::read_dir(home).into_iter().flatten().flatten();
    let mut copies =
        Vec::from_iter(entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))));
    copies.sort_by(|a, b| b.cmp(a));
    copies
}

/// While the result is open, no other session can reserve `place`.
pub fn reserve(place: &Path) -> Option<std::fs::File> {
    create_private(place.parent()?).ok()?;
    let lock = std::fs::File::options().create(true).append(true).open(place.with_extension("lock")).ok()?;
    lock.try_lock().ok().map(|()| lock)
}

/// Puts a kept copy at `place`, or an empty folder if there is none.
pub fn take(store: &Store, workspace: &Path, place: &Path) -> io::Result<()> {
    create_private(place.parent().unwrap_or(place))?;
    // It fails if another session has this place.
    std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700).create(place)?;
    let kept = copies_in(&home_of(store, workspace));
    let _ = kept.iter().any(|(time, copy)| *time > 0 && std::fs::rename(copy, place).is_ok());
    Ok(())
}

pub fn put_back(store: &Store, workspace: &Path, place: &Path) -> io::Result<()> {
    let home = home_of(store, workspace);
    if !home.join("folder").exists() {
        create_private(&home)?;
        std::fs::write(home.join("folder"), workspace.as_os_str().as_encoded_bytes())?;
    }
    std::fs::rename(place, home.join(now_ns().to_string()))
}

pub fn all(store: &Store) -> Vec<Kept> {
    let mut all = Vec::new();
    for home in std::fs::read_dir(store.root().join("copies")).into_iter().flatten().flatten().map(|entry| entry.path())
    {
        let workspace = Name::from_bytes(std::fs::read(home.join("folder")).unwrap_or_default());
        for (index, (time, copy)) in copies_in(&home).into_iter().enumerate() {
            let age = Duration::from_nanos(now_ns().saturating_sub(time).max(0) as u64);
            all.push(Kept { workspace: workspace.clone(), copy, age, is_latest: index == 0 });
        }
    }
    all
}

impl Kept {
    pub fn is_stale(&self) -> bool {
        self.age > if self.is_latest && self.workspace.is_dir() { KEPT_FOR } else { DAY }
    }

    pub fn remove(&self) -> io::Result<()> {
        // Renamed first, so that no session takes it meanwhile. What a kill leaves of it is stale at once.
        let doomed = self.copy.with_file_name(format!("-{}", now_ns()));
        if std::fs::rename(&self.copy, &doomed).is_ok() { remove_tree(&doomed) } else { Ok(()) }
    }
}
