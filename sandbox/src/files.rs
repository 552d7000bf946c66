//! Making folders and files where an earlier jail may have left links. None is followed.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

#[cfg(target_os = "linux")]
const SEARCH: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
const SEARCH: OFlag = OFlag::O_RDONLY;

/// Opens the folder `path` below `root`, making what is missing.
pub(crate) fn make_folder(root: BorrowedFd<'_>, path: &Path) -> io::Result<OwnedFd> {
    let flags = SEARCH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut folder: Option<OwnedFd> = None;
    for component in path.components() {
        let Component::Normal(name) = component else { continue };
        let parent = folder.as_ref().map_or(root, AsFd::as_fd);
        let made = mkdirat(parent, name, Mode::from_bits_truncate(0o755));
        // It may be there already, on a mount that cannot be written.
        folder = Some(
            openat(parent, name, flags, Mode::empty())
                .map_err(|errno| made.err().filter(|_| errno == nix::Error::ENOENT).unwrap_or(errno))?,
        );
    }
    folder.map_or_else(|| root.try_clone_to_owned(), Ok)
}

/// The folder that holds `path` below `root`, made if need be, and the name in it.
pub(crate) fn make_parent<'a>(root: BorrowedFd<'_>, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    Ok((make_folder(root, parent)?, name))
}

/// Writes a new file at `path` below `root`, in place of any file or link of that name.
pub(crate) fn write(root: BorrowedFd<'_>, path: &Path, content: &str) -> io::Result<OwnedFd> {
    let (parent, name) = make_parent(root, path)?;
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let create = || openat(&parent, name, flags, Mode::from_bits_truncate(0o644));
    let mut file = std::fs::File::from(match create() {
        Err(nix::Error::EEXIST) => unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir).and_then(|()| create())?,
        created => created?,
    });
    file.write_all(content.as_bytes())?;
    Ok(file.into())
}

/// Writes the file `path` below the folder `root`, with its parents, and through no link.
pub fn write_beneath(root: &Path, path: &Path, content: &str) -> io::Result<()> {
    write(std::fs::File::open(root)?.as_fd(), path, content).map(drop)
}
