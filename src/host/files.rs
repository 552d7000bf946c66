//! Plain work on files of brig's own, and on trees that a jail wrote.

use std::ffi::CString;
use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use nix::sys::stat::{FchmodatFlags, fchmodat};
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;

/// The most folders that a removal holds open.
const OPEN_LIMIT: usize = 32;

/// Makes a folder and its parents, for this user's eyes only.
pub fn create_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Waits for the lock on the file `path`, which is made if need be. No folder serves as a lock, since a jail
/// without namespaces can open any, and so hold it.
pub fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    file.lock().map(|()| file)
}

/// Gives the owner back the use of a folder that an earlier jail may have closed. Anything else of that name is removed.
/// No jail may be able to race with this, or to change the folders above.
pub fn reopen_folder(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(meta) if meta.is_dir() => {
            std::fs::set_permissions(path, Permissions::from_mode(meta.permissions().mode() | 0o700))
        }
        _ => remove_tree(path),
    }
}

/// Replaces a file of brig's own in one step, so that a reader or a crash never meets half of it.
pub fn write_atomic(path: &Path, content: &[u8]) -> io::Result<()> {
    write_atomic_with(path, content, 0o600, |_| Ok(()))
}

/// As [`write_atomic`]. The new file starts with `mode`, and takes the name only if `prepare` succeeds on it.
pub fn write_atomic_with<E: From<io::Error>>(
    path: &Path,
    content: &[u8],
    mode: u32,
    prepare: impl FnOnce(&File) -> Result<(), E>,
) -> Result<(), E> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut new =
        tempfile::Builder::new().prefix(".brig-").permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    new.write_all(content)?;
    prepare(new.as_file())?;
    new.persist(path).map_err(io::Error::from)?;
    Ok(())
}

/// All of `source`, or [`ErrorKind::FileTooLarge`] if it holds more than `limit` bytes.
pub fn read_limited(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1024);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let message = format!("it is larger than the limit of {} MiB", limit >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// As [`read_limited`], for the regular file that `path` leads to. Opening a named pipe would wait for ever.
pub fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_limited(File::open(path)?, limit)
}

/// The space that a tree takes.
pub fn disk_usage(path: &Path) -> u64 {
    let files = walkdir::WalkDir::new(path).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    files.map(|file| std::os::unix::fs::MetadataExt::blocks(&file) * 512).sum()
}

/// Removes a tree that a jail wrote, however deep, closed folders included. Links are removed, never followed.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    remove_tree_in(CWD, path)
}

pub fn remove_tree_in(folder: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    match remove(folder, &CString::new(path.as_os_str().as_encoded_bytes())?, None, 0) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn open_for_removal(parent: BorrowedFd<'_>, name: &CString) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || openat(parent, name, flags, Mode::empty());
    let folder = open().or_else(|errno| {
        let opened = || fchmodat(parent, &**name, nix::sys::stat::Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink);
        if errno == Errno::ACCESS && opened().is_ok() { open() } else { Err(errno) }
    })?;
    let _ = rustix::fs::fchmod(&folder, Mode::RWXU);
    Ok(folder)
}

/// A folder that lies too deep moves up into `top`, which is read again until it is empty.
fn remove(parent: BorrowedFd<'_>, name: &CString, top: Option<BorrowedFd<'_>>, depth: usize) -> io::Result<()> {
    let folder = match open_for_removal(parent, name) {
        Err(Errno::NOTDIR | Errno::LOOP) => return Ok(unlinkat(parent, name, AtFlags::empty())?),
        folder => folder?,
    };
    if let (Some(top), OPEN_LIMIT..) = (top, depth) {
        return Ok(renameat(parent, name, top, crate::host::random::hex(16).map_err(io::Error::other)?)?);
    }
    loop {
        let entries = Dir::read_from(&folder)?.collect::<Result<Vec<_>, _>>()?;
        for entry in entries.iter().filter(|entry| !matches!(entry.file_name().to_bytes(), b"." | b"..")) {
            match remove(folder.as_fd(), &entry.file_name().into(), top.or(Some(folder.as_fd())), depth + 1) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        match unlinkat(parent, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY) if top.is_none() && entries.len() > 2 => {}
            removed => return Ok(removed?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_and_closed_tree_goes_and_what_its_links_lead_to_stays() {
        let root = tempfile::tempdir().unwrap();
        let (tree, kept) = (root.path().join("tree"), root.path().join("kept"));
        [&tree, &kept].iter().for_each(|folder| create_private(folder).unwrap());
        std::fs::write(kept.join("file"), "").unwrap();
        let mut folder = OwnedFd::from(File::open(&tree).unwrap());
        for _ in 0..3000 {
            rustix::fs::symlinkat(&kept, &folder, "link").unwrap();
            rustix::fs::mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
            let deeper = openat(&folder, "deeper", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).unwrap();
            rustix::fs::fchmod(std::mem::replace(&mut folder, deeper), Mode::empty()).unwrap();
        }
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && kept.join("file").exists());
    }
}
