//! Replacing a file that someone else may be saving at the same instant.
//!
//! The old file is moved aside in the step that replaces it, and is looked at afterwards. If it is not
//! the one that was expected, it goes back, and the error is `AlreadyExists`.

use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::host::node::{Kind, Node, SETS_ID};
use crate::host::place::{Place, same_start};

pub fn changed_meanwhile() -> io::Error {
    io::Error::new(io::ErrorKind::AlreadyExists, "it changed meanwhile")
}

pub fn expect_unchanged(place: &Place, expected: &Node) -> io::Result<()> {
    if place.node()?.is_unchanged(expected) { Ok(()) } else { Err(changed_meanwhile()) }
}

/// `known` as it is now, if only its ctime has moved. That is what a hard link does to a file when it is made or
/// removed, as among cargo's outputs, and no event tells of it.
pub fn relinked(place: &Place, known: Node) -> Node {
    place.node().ok().filter(|now| now.is_same_file(&known)).unwrap_or(known)
}

fn is_as_expected(aside: &Place, expected: &Node) -> bool {
    aside.node().is_ok_and(|node| node.is_same_file(expected))
        && !(expected.kind == Kind::File && aside.is_open_for_writing())
}

/// Puts `new` at `place`. Afterwards `new` names the old file, if one was expected.
pub fn swap_in(new: &Place, place: &Place, expected: Option<&Node>) -> io::Result<()> {
    let Some(expected) = expected else { return new.move_to(place) };
    let ours = new.node()?;
    expect_unchanged(place, expected)?;
    place.exchange(new)?;
    if is_as_expected(new, expected) {
        return Ok(());
    }
    place.exchange(new)?;
    // A second save has replaced ours in between, and that one is the newest.
    if !new.node().is_ok_and(|node| node.is_same_file(&ours)) {
        place.exchange(new)?;
    }
    Err(changed_meanwhile())
}

/// Moves what is at `place` to `aside`.
pub fn take_out(place: &Place, aside: &Place, expected: &Node) -> io::Result<()> {
    expect_unchanged(place, expected)?;
    place.move_to(aside)?;
    if is_as_expected(aside, expected) { Ok(()) } else { aside.move_to(place).and(Err(changed_meanwhile())) }
}

/// Whether `new` is `old` with more at its end. A file with other hard links must not change in place.
pub fn is_append((old, old_node): (&Place, &Node), (new, new_node): (&Place, &Node)) -> bool {
    (old_node.kind, new_node.kind, old_node.links, old_node.mode) == (Kind::File, Kind::File, 1, new_node.mode)
        && old_node.mode & 0o200 != 0
        && (1..new_node.size).contains(&old_node.size)
        // Appending would fill the holes.
        && new_node.size - old_node.size <= new_node.blocks * 512
        && same_start(old, new, old_node.size).unwrap_or(false)
}

/// Adds a `part` of `source` to the file at `place`, which keeps its inode and so its readers.
pub fn append(place: &Place, source: &Place, part: std::ops::Range<u64>) -> io::Result<()> {
    let (mut source, mut file) = (source.open()?, place.open_to_append()?);
    let (size, mode) = file.metadata().map(|meta| (meta.len(), meta.mode()))?;
    // The kernel leaves these bits when root writes.
    if mode & SETS_ID != 0 {
        file.set_permissions(std::fs::Permissions::from_mode(mode & !SETS_ID))?;
    }
    source.seek(SeekFrom::Start(part.start))?;
    let mut source = io::Read::take(source, part.end.saturating_sub(part.start));
    let mut written = 0;
    let mut block = vec![0; 1 << 20];
    loop {
        let read = io::Read::read(&mut source, &mut block)?;
        if read == 0 {
            return Ok(());
        }
        written += read as u64;
        if let Err(error) = io::Write::write_all(&mut file, &block[..read]) {
            // The disk is full. Half an append is taken back, unless another writer has added to it.
            if file.metadata()?.len() < size + written {
                file.set_len(size)?;
            }
            return Err(error);
        }
    }
}
