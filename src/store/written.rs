//! Remembering every folder that a jail has worked in, for longer than its record lasts. A link or a
//! program in one may be an agent's, whichever folder brig is started in later.

use std::io;
use std::path::{Path, PathBuf};

use super::Store;
use crate::host::files::create_private;

impl Store {
    /// An empty file. A collision of names only makes brig warier.
    fn written_mark(&self, folder: &Path) -> PathBuf {
        self.root.join("written-1").join(crate::host::paths::key(folder))
    }

    pub fn note_written(&self, folder: &Path) -> io::Result<()> {
        let mark = self.written_mark(folder);
        if mark.exists() {
            return Ok(());
        }
        mark.parent().map_or(Ok(()), create_private).and_then(|()| std::fs::write(mark, ""))
    }

    /// Says whether there was anything to forget.
    pub fn forget_written(&self, folder: &Path) -> io::Result<bool> {
        let mark = self.written_mark(folder);
        if mark.exists() { std::fs::remove_file(mark).map(|()| true) } else { Ok(false) }
    }

    /// The nearest folder above the real path `path` that a jail has worked in.
    pub fn written_around<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).find(|folder| self.written_mark(folder).exists())
    }
}
