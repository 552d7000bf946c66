//! Remembering every folder that a jail has worked in, for longer than its record lasts. A link or a
//! program in one may be an agent's, whichever folder brig is started in later.

use std::io;
use std::path::{Path, PathBuf};

use super::Store;
use crate::host::files::{create_private, remove_tree};
use crate::host::paths::real;
use crate::host::tree::HOST;

fn make_mark(mark: &Path) -> io::Result<()> {
    if mark.exists() {
        return Ok(());
    }
    mark.parent().map_or(Ok(()), create_private).and_then(|()| std::fs::write(mark, ""))
}

fn is_newer_than_a_mark(path: &Path, mark_of: impl Fn(&Path) -> PathBuf) -> bool {
    let mut marks = path.ancestors().filter_map(|folder| HOST.find(&real(&mark_of(folder))));
    marks.any(|mark| HOST.find(path).is_none_or(|file| file.changed_ns >= mark.modified_ns))
}

impl Store {
    /// An empty file. A collision of names only makes brig warier.
    fn written_mark(&self, folder: &Path) -> PathBuf {
        self.root.join("written-1").join(crate::host::paths::key(folder))
    }

    pub fn note_written(&self, folder: &Path) -> io::Result<()> {
        make_mark(&self.written_mark(folder))
    }

    /// Its time is when a jail could first write the folder itself, and not a copy.
    fn shared_mark(&self, folder: &Path) -> PathBuf {
        self.root.join("shared-1").join(crate::host::paths::key(folder))
    }

    pub fn note_shared(&self, folder: &Path) -> io::Result<()> {
        make_mark(&self.shared_mark(folder))
    }

    /// Whether the file at the real path `path` has changed since a jail could first write it directly.
    pub fn may_be_agents(&self, path: &Path) -> bool {
        is_newer_than_a_mark(path, |folder| self.shared_mark(folder))
    }

    /// Whether the file at the real path `path` has changed since a jail first worked on it, if only on a copy.
    pub fn may_have_landed(&self, path: &Path) -> bool {
        is_newer_than_a_mark(path, |folder| self.written_mark(folder))
    }

    /// Whether the user has yet to be told `hint` about this folder. From now on they count as told.
    pub fn is_news(&self, folder: &Path, hint: &str) -> bool {
        let told = self.root.join("told");
        create_private(&told)
            .and_then(|()| std::fs::File::create_new(told.join(crate::host::paths::key(&folder.join(hint)))))
            .is_ok()
    }

    /// Says whether there was anything to forget.
    pub fn forget_written(&self, folder: &Path) -> io::Result<bool> {
        remove_tree(&self.shared_mark(folder))?;
        let mark = self.written_mark(folder);
        if mark.exists() { std::fs::remove_file(mark).map(|()| true) } else { Ok(false) }
    }

    /// The nearest folder above the real path `path` that a jail has worked in.
    pub fn written_around<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).find(|folder| self.written_mark(folder).exists())
    }
}
