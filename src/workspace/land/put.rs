//! Putting a file from the record into the user's folder, and taking one out, on one filesystem or across two.

use std::io::{self, ErrorKind};

use super::attributes;
use super::journal::{Journal, Row};
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::place::Place;
use crate::host::tree::HOST;
use crate::workspace::blobs::Blob;
use crate::workspace::swap::{changed_meanwhile, swap_in, take_out};

/// A name beside `place` that only this record uses: `aside` lies in its undo folder.
fn temporary(place: &Place, aside: &Place) -> io::Result<Place> {
    let temporary = place.beside(format!(".brig-{}.tmp", aside.folder_node()?.inode))?;
    let _ = temporary.remove();
    Ok(temporary)
}

/// Removes what a kill may have left beside the last file that was landing.
pub fn clear_temporary(journal: &mut Journal) {
    if let Some(Row::File { path, .. }) = journal.read().unwrap_or_default().pop() {
        let _ = HOST.place(&path).and_then(|place| temporary(&place, &journal.kept.place(Blob::new())?));
    }
}

fn is_across(error: &io::Error) -> bool {
    error.kind() == ErrorKind::CrossesDevices
}

/// Moves `source` to `place`, with `owner`. What was there, which must be as `expected`, ends up at `aside`.
pub fn put(source: &Place, place: &Place, expected: Option<&Node>, aside: &Place, owner: (u32, u32)) -> io::Result<()> {
    let node = source.node()?;
    if node.owner != owner {
        source.give_to(owner);
    }
    let replaces_file = expected.is_some_and(|old| old.kind == Kind::File);
    let inherit = |new: &Place| if replaces_file { attributes::inherit(new, place) } else { Ok(()) };
    inherit(source)?;
    let moved = match expected {
        None => source.move_to(place),
        // `source` keeps its name until the swap is done, so a kill loses neither version.
        Some(_) if source.link_as(aside).is_err() => Err(ErrorKind::CrossesDevices.into()),
        Some(_) => swap_in(aside, place, expected).map(|()| drop(source.remove())).inspect_err(|_| {
            if aside.node().is_ok_and(|left| left.inode == node.inode) {
                let _ = aside.remove();
            }
        }),
    };
    if !moved.as_ref().is_err_and(is_across) {
        return moved;
    }
    let temporary = temporary(place, aside)?;
    expected.map_or(Ok(()), |expected| aside.make_copy(place, expected))?;
    let swapped = temporary.make_copy(source, &node).and_then(|()| {
        temporary.give_to(owner);
        inherit(&temporary)?;
        swap_in(&temporary, place, expected)
    });
    let _ = (temporary.remove(), if swapped.is_ok() { source.remove() } else { aside.remove() });
    swapped
}

/// Moves what is at `place`, which must be as `expected`, to `aside`.
pub fn take(place: &Place, expected: &Node, aside: &Place) -> io::Result<()> {
    let taken = take_out(place, aside, expected);
    if !taken.as_ref().is_err_and(is_across) {
        return taken;
    }
    let temporary = temporary(place, aside)?;
    aside.make_copy(place, expected)?;
    take_out(place, &temporary, expected).and_then(|()| temporary.remove()).inspect_err(|_| drop(aside.remove()))
}

/// Moves a whole folder. Across filesystems, it is removed only once all of it has been copied.
pub fn move_folder(from: &Name, to: &Name) -> io::Result<()> {
    let moved = HOST.place(from)?.move_to(&HOST.make_place(to)?);
    if !moved.as_ref().is_err_and(is_across) {
        return moved;
    }
    if HOST.kind(to).is_some() {
        return Err(changed_meanwhile());
    }
    copy_folder(from, to).inspect_err(|_| drop(HOST.remove_tree(to)))?;
    HOST.remove_tree(from)
}

fn copy_folder(from: &Name, to: &Name) -> io::Result<()> {
    let (source, copy) = (HOST.place(from)?, HOST.place(to)?);
    let node = source.node()?;
    match node.kind {
        Kind::Special => return Ok(()),
        Kind::Folder => {
            copy.make_folder(Some(node.mode))?;
            HOST.list(from)?.iter().try_for_each(|(name, _)| copy_folder(&from.child(name), &to.child(name)))?;
        }
        _ => copy.make_copy(&source, &node)?,
    }
    copy.give_to(node.owner);
    Ok(())
}
