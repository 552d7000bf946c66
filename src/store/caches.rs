//! What jails have added to a project's caches. Only one jail may use an overlay's changes at a time, so
//! sessions that run side by side each get a slot.
//!
//! ```text
//! caches/KEY/folder     the path of the workspace, which is touched at each launch
//! caches/KEY/N          a slot, which is locked while it is in use
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Store, names_in};
use crate::host::files::{create_private, remove_tree};
use crate::host::name::Name;

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub struct Slot {
    pub path: PathBuf,
    pub is_first: bool,
    _lock: File,
}

pub struct Caches {
    pub folder: PathBuf,
    pub workspace: Name,
}

impl Slot {
    /// The first that is free.
    pub fn take(folder: &Path, workspace: &Path) -> io::Result<Slot> {
        let mut number = 0;
        loop {
            let path = folder.join(number.to_string());
            create_private(&path)?;
            if let Some(slot) = Slot::lock(path)? {
                let note = folder.join("folder");
                // Writing it anew would make ext4 flush it.
                File::open(&note)
                    .and_then(|note| note.set_modified(std::time::SystemTime::now()))
                    .or_else(|_| fs::write(&note, workspace.as_os_str().as_encoded_bytes()))?;
                return Ok(slot);
            }
            number += 1;
        }
    }

    fn lock(path: PathBuf) -> io::Result<Option<Slot>> {
        let lock = File::options().create(true).append(true).open(path.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Slot { is_first: path.ends_with("0"), path, _lock: lock })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Store {
    pub fn caches(&self) -> PathBuf {
        self.root.join("caches")
    }

    pub fn all_caches(&self) -> Vec<Caches> {
        let of_project = |key: String| {
            let folder = self.caches().join(key);
            Caches { workspace: Name::from_bytes(fs::read(folder.join("folder")).unwrap_or_default()), folder }
        };
        names_in(&self.caches()).into_iter().map(of_project).collect()
    }
}

impl Caches {
    pub fn is_stale(&self) -> bool {
        !self.workspace.is_dir() || super::prune::is_older(&self.folder.join("folder"), KEPT_FOR) == Some(true)
    }

    /// Says whether all of it is gone. It is not while a jail uses any of it.
    pub fn remove(&self) -> io::Result<bool> {
        let numbered = names_in(&self.folder).into_iter().filter(|name| name.parse::<u32>().is_ok());
        let slots =
            numbered.map(|name| Slot::lock(self.folder.join(name))).collect::<io::Result<Option<Vec<Slot>>>>()?;
        // Renamed first, so that no launch takes a slot meanwhile. What a kill leaves of it is found again.
        let doomed = self.folder.with_extension("old");
        let Some(_slots) = slots else { return Ok(false) };
        if doomed != self.folder {
            remove_tree(&doomed).and_then(|()| fs::rename(&self.folder, &doomed))?;
        }
        remove_tree(&doomed).map(|()| true)
    }
}
