//! A run's changes as one tar file, from which its checks can run again on any machine.
//!
//! It is one file because a CI artifact loses modes, and its uploader would follow the agent's links. `files/PATH` is
//! what the agent left at PATH, and an empty `removed/PATH` says that PATH is gone. The first entry, `prepared`, has
//! the time at which the fixture was ready, and holds the path at which the agent had the project.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::{Change, Changes, Folder};
use crate::host::node::{Kind, Node, now_ns};
use crate::host::place::Content;

pub const LIMIT: u64 = 512 << 20;
const SECOND_NS: i64 = 1_000_000_000;
const PATH_MAX: u64 = 4096;
const PREPARED: &str = "prepared";
/// Between two times that had to be moved.
const STEP_NS: i64 = 1000;

/// `ready_ns` is when the fixture was ready, or zero without one. The agent had the project at `seen_at`.
pub fn write(changes: &Changes<'_>, ready_ns: i64, seen_at: &Path, path: &Path) -> io::Result<()> {
    let sizes = changes.list.iter().filter_map(|change| change.new).map(|new| new.size);
    if sizes.fold(0, u64::saturating_add) > LIMIT {
        return Err(io::Error::other(format!("they are over the limit of {} MiB", LIMIT >> 20)));
    }
    let mut tar = Builder::new(GzEncoder::new(BufWriter::new(File::create(path)?), Compression::fast()));
    let mut header = header_for(&mut tar, 0o644, ready_ns)?;
    let seen_at = seen_at.as_os_str().as_bytes();
    header.set_size(seen_at.len() as u64);
    tar.append_data(&mut header, PREPARED, seen_at)?;
    changes.outermost().try_for_each(|change| append(&mut tar, changes, change))?;
    tar.into_inner()?.finish()?.flush()
}

/// A header holds only whole seconds, so a pax record before it has the exact time.
fn header_for(tar: &mut Builder<impl Write>, mode: u32, modified_ns: i64) -> io::Result<Header> {
    let (seconds, rest) = (modified_ns.max(0) / SECOND_NS, modified_ns.max(0) % SECOND_NS);
    tar.append_pax_extensions([("mtime", format!("{seconds}.{rest:09}").as_bytes())])?;
    let mut header = Header::new_gnu();
    header.set_size(0);
    header.set_mode(mode);
    header.set_mtime(seconds as u64);
    Ok(header)
}

fn modified_ns(entry: &mut tar::Entry<'_, impl Read>) -> Option<i64> {
    let record = entry.pax_extensions().ok()??.flatten().find(|record| record.key_bytes() == b"mtime")?;
    record.value().ok()?.replace('.', "").parse().ok()
}

fn append(tar: &mut Builder<impl Write>, changes: &Changes<'_>, Change { path, new, .. }: &Change) -> io::Result<()> {
    let mut header = header_for(tar, new.map_or(0o644, |new| new.mode), new.map_or(0, |new| new.modified_ns))?;
    let Some(new) = new else { return tar.append_data(&mut header, Path::new("removed").join(path), io::empty()) };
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

/// When the fixture that the agent had was ready.
pub fn ready_ns(path: &Path) -> Option<i64> {
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(path).ok()?));
    let mut first = archive.entries().ok()?.next()?.ok()?;
    modified_ns(&mut first)
}

/// Where the agent had the project.
pub fn seen_at(path: &Path) -> Option<PathBuf> {
    let (mut archive, mut bytes) = (tar::Archive::new(GzDecoder::new(File::open(path).ok()?)), Vec::new());
    archive.entries().ok()?.next()?.ok()?.take(PATH_MAX).read_to_end(&mut bytes).ok()?;
    (!bytes.is_empty()).then(|| OsStr::from_bytes(&bytes).into())
}

/// Makes the changes in a folder that starts from the same base, which was ready at `ready_ns`.
pub fn apply(path: &Path, folder: &Folder, ready_ns: i64) -> io::Result<()> {
    let (mut by_time, mut was_ready_ns) = (BTreeMap::<i64, Vec<PathBuf>>::new(), 0);
    for entry in tar::Archive::new(GzDecoder::new(File::open(path)?)).entries()? {
        let mut entry = entry?;
        let (name, time) = (entry.path()?.into_owned(), modified_ns(&mut entry).unwrap_or_else(now_ns));
        let is_plain = name.components().all(|part| matches!(part, Component::Normal(_))) && name.iter().count() > 1;
        match (name.strip_prefix("files"), name.strip_prefix("removed")) {
            _ if name == Path::new(PREPARED) => was_ready_ns = time,
            (Ok(path), _) if is_plain => {
                unpack(&mut entry, folder, path)?;
                by_time.entry(time).or_default().push(path.to_owned());
            }
            (_, Ok(path)) if is_plain => folder.delete(path)?,
            _ => return Err(io::Error::other(format!("brig did not write its entry {}", name.display()))),
        }
    }
    // A build goes by the order of times. What was newer than the fixture stays so, though that was prepared anew.
    let (mut latest, now) = (ready_ns, now_ns());
    for (mut time, paths) in by_time {
        if time > was_ready_ns {
            time = if time > latest && time <= now { time } else { latest + STEP_NS };
            latest = time;
        }
        paths.iter().try_for_each(|path| folder.tree.place(path)?.set_modified(time))?;
    }
    Ok(())
}

fn unpack(entry: &mut tar::Entry<'_, impl Read>, folder: &Folder, path: &Path) -> io::Result<()> {
    let mode = entry.header().mode()? & 0o777;
    match entry.header().entry_type() {
        EntryType::Directory => folder.make_folder(path).and_then(|()| folder.tree.place(path)?.set_mode(mode | 0o700)),
        EntryType::Symlink => {
            let link = Node { kind: Kind::Link, ..Node::default() };
            folder.clear(path)?.make(Content::Bytes(&entry.link_name_bytes().unwrap_or_default()), &link)
        }
        _ => {
            let place = folder.clear(path)?;
            io::copy(entry, &mut place.create()?)?;
            place.set_mode(mode)
        }
    }
}
