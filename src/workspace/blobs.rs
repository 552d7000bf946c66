//! A folder of numbered files in a session's record: staged changes, or what they replaced.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use serde::{Deserialize, Serialize};

use crate::host::node::now_ns;
use crate::host::place::Place;
use crate::host::tree::Tree;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob(i64);

/// The folder is made when it is first used.
#[derive(Debug, Default)]
pub struct Blobs {
    pub folder: PathBuf,
    tree: OnceLock<Tree>,
}

impl Blob {
    /// Numbers start from the time, so they differ from those of every earlier command.
    pub fn new() -> Blob {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let _ = NEXT.compare_exchange(0, now_ns(), Ordering::Relaxed, Ordering::Relaxed);
        Blob(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Blobs {
    pub fn at(folder: PathBuf) -> Blobs {
        Blobs { folder, tree: OnceLock::new() }
    }

    pub fn place(&self, blob: Blob) -> io::Result<Place> {
        let tree = match self.tree.get() {
            Some(tree) => tree,
            None => Tree::create(&self.folder).map(|tree| self.tree.get_or_init(|| tree))?,
        };
        tree.place(Path::new(&blob.0.to_string()))
    }

    pub fn path(&self, blob: Blob) -> PathBuf {
        self.folder.join(blob.0.to_string())
    }

    pub fn remove(&self, blob: Option<Blob>) {
        blob.iter().for_each(|blob| drop(self.place(*blob).and_then(|place| place.remove())));
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.tree.take();
        crate::host::files::remove_tree(&self.folder)
    }
}
