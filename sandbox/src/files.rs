//! Making folders and files where an earlier jail may have left links. None is followed.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

#[cfg(target_os = "linux")]
const SEARCH: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
const SEARCH: OFlag = OFlag::O_RDONLY;

/// Opens the folder `path` below `root`, making what is missing.
pub(crate) fn make_folder(root: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = SEARCH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut folder = root.as_fd().try_clone_to_owned()?;
    for component in path.as_ref().components() {
        let Component::Normal(name) = component else { continue };
        let made = mkdirat(&folder, name, Mode::from_bits_truncate(0o755));
        // It may be there already, on a mount that cannot be written.
        folder = match openat(&folder, name, flags, Mode::empty()) {
            Err(nix::Error::ENOENT) => Err(made.err().unwrap_or(nix::Error::ENOENT)),
            opened => opened,
        }?;
    }
    Ok(folder)
}

/// The folder that holds `path` below `root`, made if need be, and the name in it.
pub(crate) fn make_parent(root: impl AsFd, path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    Ok((make_folder(root, parent)?, name))
}

/// Writes a new file at `path` below `root`, in place of any file or link of that name.
pub(crate) fn write(root: impl AsFd, path: &Path, content: &[u8]) -> io::Result<OwnedFd> {
    let (parent, name) = make_parent(root, path)?;
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let create = || openat(&parent, name, flags, Mode::from_bits_truncate(0o644));
    let mut file = std::fs::File::from(match create() {
        Err(nix::Error::EEXIST) => unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir).and_then(|()| create())?,
        created => created?,
    });
    file.write_all(content)?;
    Ok(file.into())
}

/// Writes the file `path` below the folder `root`, with its parents, and through no link.
pub fn write_beneath(root: &Path, path: &Path, content: &str) -> io::Result<()> {
    write(std::fs::File::open(root)?, path, content.as_bytes()).map(drop)
}
