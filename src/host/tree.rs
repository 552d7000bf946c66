//! File operations that follow no link, at any step of a path.
//!
//! A jail may be rewriting the folder at this moment, so the kernel does the checking, in the same
//! call that opens the file: `RESOLVE_NO_SYMLINKS` on Linux, and `O_NOFOLLOW_ANY` on macOS.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, Mode, OFlags};
use rustix::io::Errno;

use super::node::{Kind, Node};
use super::place::Place;

/// A folder that stands for `/`, so the same absolute path names a file on the host and in a copy of it.
#[derive(Debug)]
pub struct Tree(Option<(OwnedFd, PathBuf)>);

/// The host's own files.
pub static HOST: Tree = Tree(None);

/// Opens a folder only to find names in it.
#[cfg(target_os = "linux")]
const SEARCH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const SEARCH: OFlags = OFlags::RDONLY;

fn open_without_links(base: BorrowedFd<'_>, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC;
    #[cfg(target_os = "linux")]
    return Ok(sys::openat2(base, path, flags, Mode::empty(), sys::ResolveFlags::NO_SYMLINKS)?);
    #[cfg(not(target_os = "linux"))]
    Ok(sys::openat(base, path, flags | OFlags::from_bits_retain(nix::libc::O_NOFOLLOW_ANY as _), Mode::empty())?)
}

/// Whether an error means that the path leads nowhere, or only through a link.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// The result, with `None` in place of an error that [`is_absent`].
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// The names in an open folder, each with what lies there.
pub fn entries(folder: OwnedFd) -> io::Result<Vec<(OsString, Node)>> {
    let (mut folder, mut entries) = (sys::Dir::new(folder)?, Vec::new());
    while let Some(entry) = folder.read().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            entries.extend(if_present(Node::at(folder.fd()?, name.as_ref()))?.map(|node| (name.to_owned(), node)));
        }
    }
    Ok(entries)
}

impl Tree {
    /// `folder` is brig's own, so the links on the way to it are followed.
    pub fn at(folder: &Path) -> io::Result<Tree> {
        Ok(Tree(Some((File::open(folder)?.into(), folder.to_owned()))))
    }

    /// As [`Tree::at`], making the folder first.
    pub fn create(folder: &Path) -> io::Result<Tree> {
        crate::host::files::create_private(folder).and_then(|()| Tree::at(folder))
    }

    pub fn is_host(&self) -> bool {
        self.0.is_none()
    }

    /// Where `path` is for other programs.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        self.0.as_ref().map_or_else(|| path.to_owned(), |(_, top)| top.join(path.strip_prefix("/").unwrap_or(path)))
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let Some((top, _)) = &self.0 else { return open_without_links(sys::CWD, path, flags) };
        let bytes = path.as_os_str().as_bytes();
        let inner = Some(bytes.strip_prefix(b"/").unwrap_or(bytes)).filter(|inner| !inner.is_empty()).unwrap_or(b".");
        open_without_links(top.as_fd(), OsStr::from_bytes(inner).as_ref(), flags)
    }

    pub fn open_folder(&self, path: &Path) -> io::Result<OwnedFd> {
        self.open_with(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    pub fn place(&self, path: &Path) -> io::Result<Place> {
        let folder = self.open_with(path.parent().unwrap_or(path), SEARCH | OFlags::DIRECTORY)?;
        Ok(Place { folder, name: path.file_name().unwrap_or(".".as_ref()).into() })
    }

    /// As [`Tree::place`], making the folders above it.
    pub fn make_place(&self, path: &Path) -> io::Result<Place> {
        match (self.place(path), path.parent()) {
            (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
                match self.make_place(folder)?.make_folder(None) {
                    Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                    _ => self.place(path),
                }
            }
            (place, _) => place,
        }
    }

    /// Makes a folder and those above it, unless it is there.
    pub fn make_folder(&self, path: &Path) -> io::Result<()> {
        self.make_place(&path.join("_")).map(drop)
    }

    pub fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        if_present(self.place(path).and_then(|place| place.node()))
    }

    /// What lies at `path`, if that can be told.
    pub fn find(&self, path: &Path) -> Option<Node> {
        self.node(path).ok()?
    }

    pub fn kind(&self, path: &Path) -> Option<Kind> {
        Some(self.find(path)?.kind)
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        self.kind(path) == Some(Kind::Folder)
    }

    pub fn is_open_for_writing(&self, path: &Path) -> bool {
        self.place(path).is_ok_and(|place| place.is_open_for_writing())
    }

    /// A regular file of at most `limit` bytes.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        crate::host::files::read_limited(self.place(path)?.open()?, limit)
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<(OsString, Node)>> {
        entries(self.open_folder(path)?)
    }

    /// The names in a folder, if it can be read.
    pub fn names(&self, path: &Path) -> impl Iterator<Item = OsString> + use<> {
        self.list(path).unwrap_or_default().into_iter().map(|(name, _)| name)
    }

    /// Every file below a folder, down to `depth` levels, by its path from there.
    pub fn files(&self, folder: &Path, depth: usize) -> Vec<(PathBuf, Node)> {
        let mut files = Vec::new();
        for (name, node) in self.list(folder).unwrap_or_default() {
            if !node.is_folder() {
                files.push((name.into(), node));
            } else if depth > 1 {
                let inner = self.files(&folder.join(&name), depth - 1).into_iter();
                files.extend(inner.map(|(path, node)| (Path::new(&name).join(path), node)));
            }
        }
        files
    }

    /// Writes a new file, with the folders above it, in place of whatever has that name.
    pub fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let place = self.make_place(path)?;
        let mut file = place.create().or_else(|_| place.remove_tree().and_then(|()| place.create()))?;
        place.inherit_owner()?;
        io::Write::write_all(&mut file, content)
    }

    /// Removes `path` with all that is in it, if it is there.
    pub fn remove_tree(&self, path: &Path) -> io::Result<()> {
        if_present(self.place(path))?.map_or(Ok(()), |place| place.remove_tree())
    }

    /// Runs `write`, which adds or removes `path`. A read-only folder is made writable for that long.
    pub fn despite_mode<T>(&self, path: &Path, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match write() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let folder = self.place(path.parent().unwrap_or(path))?;
                let mode = folder.node()?.mode;
                if mode & 0o700 == 0o700 || folder.set_mode(mode | 0o700).is_err() {
                    return Err(error);
                }
                let written = write();
                folder.set_mode(mode).and(written)
            }
            result => result,
        }
    }
}
