//! A run's changes as one tar file, from which its checks can run again on any machine.
//!
//! It is one file because a CI artifact loses modes, and its uploader would follow the agent's links. `files/PATH` is
//! what the agent left at PATH, and an empty `removed/PATH` says that PATH is gone.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Component, Path};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::{Change, Changes, Folder};
use crate::host::node::{Kind, Node};
use crate::host::place::Content;

pub const LIMIT: u64 = 512 << 20;
const SECOND_NS: i64 = 1_000_000_000;

pub fn write(changes: &Changes<'_>, path: &Path) -> io::Result<()> {
    let sizes = changes.list.iter().filter_map(|change| change.new).map(|new| new.size);
    if sizes.fold(0, u64::saturating_add) > LIMIT {
        return Err(io::Error::other(format!("they are over the limit of {} MiB", LIMIT >> 20)));
    }
    let mut tar = Builder::new(GzEncoder::new(BufWriter::new(File::create(path)?), Compression::fast()));
    changes.outermost().try_for_each(|change| append(&mut tar, changes, change))?;
    tar.into_inner()?.finish()?.flush()
}

fn append(tar: &mut Builder<impl Write>, changes: &Changes<'_>, Change { path, new, .. }: &Change) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_size(0);
    header.set_mode(new.map_or(0o644, |new| new.mode));
    let Some(new) = new else { return tar.append_data(&mut header, Path::new("removed").join(path), io::empty()) };
    header.set_mtime((new.modified_ns / SECOND_NS).max(0) as u64);
    let (name, place) = (Path::new("files").join(path), changes.result.place(path)?);
    match new.kind {
        Kind::Link => {
            header.set_entry_type(EntryType::Symlink);
            tar.append_link(&mut header, name, place.target()?)
        }
        Kind::File => {
            header.set_size(new.size);
            tar.append_data(&mut header, name, place.open()?.take(new.size))
        }
        Kind::Folder | Kind::Special => {
            header.set_entry_type(EntryType::Directory);
            tar.append_data(&mut header, name, io::empty())
        }
    }
}

/// Makes the changes in a folder that starts from the same base.
pub fn apply(path: &Path, folder: &Folder) -> io::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(File::open(path)?)).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let is_plain = name.components().all(|part| matches!(part, Component::Normal(_))) && name.iter().count() > 1;
        match (name.strip_prefix("files"), name.strip_prefix("removed")) {
            (Ok(path), _) if is_plain => unpack(&mut entry, folder, path)?,
            (_, Ok(path)) if is_plain => folder.delete(path)?,
            _ => return Err(io::Error::other(format!("brig did not write its entry {}", name.display()))),
        }
    }
    Ok(())
}

/// Each file gets the time of now, so that a build takes it for newer than a fixture that was prepared since.
fn unpack(entry: &mut tar::Entry<'_, impl Read>, folder: &Folder, path: &Path) -> io::Result<()> {
    let mode = entry.header().mode()? & 0o777;
    match entry.header().entry_type() {
        EntryType::Directory => folder.make_folder(path).and_then(|()| folder.tree.place(path)?.set_mode(mode | 0o700)),
        EntryType::Symlink => {
            let link = Node { kind: Kind::Link, modified_ns: crate::host::node::now_ns(), ..Node::default() };
            folder.clear(path)?.make(Content::Bytes(&entry.link_name_bytes().unwrap_or_default()), &link)
        }
        _ => {
            let place = folder.clear(path)?;
            io::copy(entry, &mut place.create()?)?;
            place.set_mode(mode)
        }
    }
}
