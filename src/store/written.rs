//! Remembering every folder that a jail has worked in, for longer than its record lasts. A link or a
//! program in one may be an agent's, whichever folder brig is started in later.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Store, create_private};

impl Store {
    /// An empty file, named by the FNV-1a hash of the path. A collision only makes brig warier.
    fn written_mark(&self, folder: &Path) -> PathBuf {
        let bytes = folder.as_os_str().as_bytes().iter();
        let hash =
            bytes.fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
        self.root.join(format!("written-1/{hash:016x}"))
    }

    pub fn note_written(&self, folder: &Path) -> io::Result<()> {
        let mark = self.written_mark(folder);
        if mark.exists() {
            return Ok(());
        }
        mark.parent().map_or(Ok(()), create_private).and_then(|()| std::fs::write(mark, ""))
    }

    /// The nearest folder above the real path `path` that a jail has worked in.
    pub fn written_around<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).find(|folder| self.written_mark(folder).exists())
    }
}
