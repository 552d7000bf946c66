//! Walking and copying folders that a jail may have written. No link is followed.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::host::node::{Kind, Node};
use crate::host::tree::Tree;

/// What lies in a folder, in order of name.
pub fn list(tree: &Tree, folder: &Path) -> io::Result<Vec<(OsString, Node)>> {
    let mut entries = tree.list(folder).map_err(|error| at(folder, error))?;
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

pub fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", crate::host::text::clip(&path.to_string_lossy(), 300)))
}

/// A jail may leave a file that even its owner may not read.
pub fn open_up(tree: &Tree, path: &Path, node: &Node) -> io::Result<()> {
    let needed = if node.is_folder() { 0o500 } else { 0o400 };
    let is_closed = node.mode & needed != needed && matches!(node.kind, Kind::File | Kind::Folder);
    if is_closed { tree.place(path)?.set_mode(node.mode | needed) } else { Ok(()) }
}

/// Visits all below `top`, a folder before what is in it. `visit` says whether to enter a folder.
pub fn walk(tree: &Tree, top: &Path, mut visit: impl FnMut(&Path, &Node) -> io::Result<bool>) -> io::Result<()> {
    let mut folders: Vec<PathBuf> = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for (name, node) in list(tree, &folder)? {
            let path = folder.join(name);
            if visit(&path, &node).map_err(|error| at(&path, error))? && node.is_folder() {
                folders.push(path);
            }
        }
    }
    Ok(())
}

/// Copies one file, link or empty folder to the same path in another tree. Sockets and the like are left out.
pub fn copy_one(from: &Tree, to: &Tree, path: &Path, node: &Node) -> io::Result<()> {
    match node.kind {
        Kind::Folder => to.place(path)?.make_folder(Some(node.mode)),
        Kind::File | Kind::Link => to.place(path)?.make_copy(&from.place(path)?, node),
        Kind::Special => Ok(()),
    }
}

/// Copies what is `wanted` below `top`, with modes and times.
pub fn copy_tree(from: &Tree, to: &Tree, top: &Path, mut wanted: impl FnMut(&Path, &Node) -> bool) -> io::Result<()> {
    walk(
        from,
        top,
        |path, node| if wanted(path, node) { copy_one(from, to, path, node).map(|()| true) } else { Ok(false) },
    )
}
