//! The object stores that a repository borrows from, as `git clone --reference` and `--shared` set them up.

use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

use super::layout::is_repository;
use crate::host::name::Name;
use crate::host::tree::HOST;

/// Git follows alternates of alternates no further.
pub const MAX_DEPTH: usize = 5;

pub fn file_of(store: &Path) -> PathBuf {
    store.join("info/alternates")
}

/// The stores that `store` names, as they are written.
pub fn named_by(store: &Path) -> Vec<Name> {
    let text = HOST.read(&file_of(store), 1 << 16).unwrap_or_default();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with(b"#")).map(Name::from_bytes).collect()
}

/// The stores of the repository at `folder` and of its submodules.
pub fn stores_in(folder: &Path) -> Vec<PathBuf> {
    let (mut stores, mut left) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = left.pop() {
        // A submodule's name may have slashes, and so its git folder plain folders above it.
        let mut inner = folder.clone();
        if is_repository(&HOST, &folder) {
            stores.push(folder.join("objects"));
            inner.push("modules");
        }
        left.extend(HOST.names(&inner).map(|name| inner.join(name)));
    }
    stores
}
