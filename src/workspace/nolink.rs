//! File operations on absolute paths that follow no link, at any step of the path.
//!
//! Another jail may be rewriting the folder at this moment, so the kernel does the checking, in the
//! same call that opens the file.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A socket, a pipe or a device.
    Special,
}

/// What lies at a path. Two equal nodes are the same file, unchanged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    /// Without the setuid and setgid bits.
    pub mode: u32,
    pub size: u64,
    pub owner: (u32, u32),
    pub device: u64,
    pub inode: u64,
    pub modified_ns: i64,
    /// The ctime, which no program can set.
    pub changed_ns: i64,
}

pub const SECOND_NS: i64 = 1_000_000_000;

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Kind {
        match kind {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link,
            _ => Kind::Special,
        }
    }
}

impl From<sys::Stat> for Node {
    #[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
    fn from(stat: sys::Stat) -> Node {
        let time = |seconds: i64, nanos: i64| seconds.saturating_mul(SECOND_NS).saturating_add(nanos);
        Node {
            kind: FileType::from_raw_mode(stat.st_mode).into(),
            mode: stat.st_mode as u32 & 0o1777,
            size: stat.st_size as u64,
            owner: (stat.st_uid, stat.st_gid),
            device: stat.st_dev as u64,
            inode: stat.st_ino as u64,
            modified_ns: time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed_ns: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }
}

impl Node {
    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// The permission bits that its owner needs in order to read it.
    pub fn reading_bits(&self) -> u32 {
        if self.is_folder() { 0o500 } else { 0o400 }
    }
}

#[cfg(target_os = "linux")]
mod native {
    use super::*;

    pub const SEARCH: OFlags = OFlags::PATH;

    pub fn open(base: BorrowedFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        sys::openat2(base, path, flags, Mode::empty(), sys::ResolveFlags::NO_SYMLINKS)
    }

    pub fn read_folder(folder: BorrowedFd, mut visit: impl FnMut(&[u8], FileType)) -> io::Result<()> {
        let mut buffer = [std::mem::MaybeUninit::uninit(); 16 * 1024];
        let mut entries = sys::RawDir::new(folder, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            visit(entry.file_name().to_bytes(), entry.file_type());
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod native {
    use super::*;

    pub const SEARCH: OFlags = OFlags::RDONLY;

    pub fn open(base: BorrowedFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        sys::openat(base, path, flags | OFlags::from_bits_retain(nix::libc::O_NOFOLLOW_ANY as _), Mode::empty())
    }

    pub fn read_folder(folder: BorrowedFd, mut visit: impl FnMut(&[u8], FileType)) -> io::Result<()> {
        for entry in sys::Dir::read_from(folder)? {
            let entry = entry?;
            visit(entry.file_name().to_bytes(), entry.file_type());
        }
        Ok(())
    }
}

/// Opens a folder for listing. A relative `path` starts from `base`.
pub fn open_folder_in(base: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    Ok(native::open(base.as_fd(), path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC)?)
}

pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    open_folder_in(sys::CWD, path)
}

/// Opens a regular file for reading. A pipe in its place does not block.
pub fn open_file(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(native::open(sys::CWD, path, flags)?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// A regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    crate::files::read_limited(open_file(path)?, limit)
}

pub fn each_entry(folder: impl AsFd, mut visit: impl FnMut(&OsStr, Kind)) -> io::Result<()> {
    native::read_folder(folder.as_fd(), |name, kind| match (name, kind) {
        (b"." | b"..", _) => {}
        (_, FileType::Unknown) => {
            if let Ok(node) = node_in(&folder, Path::new(OsStr::from_bytes(name))) {
                visit(OsStr::from_bytes(name), node.kind);
            }
        }
        _ => visit(OsStr::from_bytes(name), kind.into()),
    })
}

pub fn list(path: &Path) -> io::Result<Vec<(OsString, Kind)>> {
    let mut entries = Vec::new();
    each_entry(open_folder(path)?, |name, kind| entries.push((name.to_owned(), kind)))?;
    Ok(entries)
}

pub fn is_empty(folder: &Path) -> bool {
    list(folder).is_ok_and(|entries| entries.is_empty())
}

/// The caller has already seen that the folders on the way are no links.
pub fn node_in(base: impl AsFd, path: &Path) -> io::Result<Node> {
    Ok(sys::statat(base, path, AtFlags::SYMLINK_NOFOLLOW)?.into())
}

/// Whether an error means that the path leads nowhere, or only through a link.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

pub fn node(path: &Path) -> io::Result<Option<Node>> {
    match Place::of(path).and_then(|place| place.node()) {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}

pub fn kind(path: &Path) -> Option<Kind> {
    Some(node(path).ok()??.kind)
}

/// Whether two files, or two links, hold the same bytes.
pub fn same_content((a, a_node): (&Path, &Node), (b, b_node): (&Path, &Node)) -> io::Result<bool> {
    if a_node.kind != b_node.kind || a_node.size != b_node.size {
        return Ok(false);
    }
    if a_node.kind == Kind::Link {
        return Ok(Place::of(a)?.target()? == Place::of(b)?.target()?);
    }
    let (a, b) = (open_file(a)?, open_file(b)?);
    let (mut left, mut right) = (Vec::new(), Vec::new());
    loop {
        for (file, block) in [(&a, &mut left), (&b, &mut right)] {
            block.clear();
            file.take(1 << 16).read_to_end(block)?;
        }
        if left != right || left.is_empty() {
            return Ok(left == right);
        }
    }
}

/// A name in an open folder.
pub struct Place<'a> {
    folder: OwnedFd,
    name: &'a Path,
}

impl<'a> Place<'a> {
    pub fn of(path: &'a Path) -> io::Result<Place<'a>> {
        let flags = native::SEARCH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = native::open(sys::CWD, path.parent().unwrap_or(path), flags)?;
        Ok(Place { folder, name: Path::new(path.file_name().unwrap_or(".".as_ref())) })
    }

    pub fn node(&self) -> io::Result<Node> {
        node_in(&self.folder, self.name)
    }

    pub fn target(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(sys::readlinkat(&self.folder, self.name, Vec::new())?.into_bytes()).into())
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
        Ok(fchmodat(&self.folder, self.name, Mode::from_bits_truncate(mode as _), FchmodatFlags::NoFollowSymlink)?)
    }

    /// What root makes in someone's folder must be theirs. Nobody else can give a file away.
    fn give_to(&self, (user, group): (u32, u32)) -> io::Result<()> {
        if rustix::process::geteuid().is_root() {
            let (user, group) = (sys::Uid::from_raw(user), sys::Gid::from_raw(group));
            sys::chownat(&self.folder, self.name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    /// Makes a folder with the owner and mode of `like`, but open to its owner.
    pub fn make_folder(&self, like: &Node) -> io::Result<()> {
        sys::mkdirat(&self.folder, self.name, Mode::RWXU)?;
        self.give_to(like.owner)?;
        self.set_mode(like.mode | 0o700)
    }

    /// Makes a new file or link: a copy of `source`, with the owner, mode and time of `like`.
    pub fn make_copy(&self, source: &Path, like: &Node) -> io::Result<()> {
        if like.kind == Kind::Link {
            sys::symlinkat(Place::of(source)?.target()?, &self.folder, self.name)?;
            return self.give_to(like.owner);
        }
        let copy = self.copy_bytes(open_file(source)?)?;
        self.give_to(like.owner)?;
        sys::fchmod(&copy, Mode::from_raw_mode(like.mode as _))?;
        copy.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_nanos(like.modified_ns.max(0) as u64))
    }

    /// Shares the blocks where the filesystem can: on Linux, `io::copy` sees to that.
    fn copy_bytes(&self, mut source: File) -> io::Result<File> {
        #[cfg(target_os = "macos")]
        if sys::fclonefileat(&source, &self.folder, self.name, sys::CloneFlags::NOFOLLOW).is_ok() {
            return Ok(native::open(self.folder.as_fd(), self.name, OFlags::RDONLY | OFlags::CLOEXEC)?.into());
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut copy = File::from(sys::openat(&self.folder, self.name, flags, Mode::RUSR | Mode::WUSR)?);
        io::copy(&mut source, &mut copy)?;
        Ok(copy)
    }

    pub fn move_to(&self, other: &Place) -> io::Result<()> {
        Ok(sys::renameat(&self.folder, self.name, &other.folder, other.name)?)
    }

    pub fn link_as(&self, other: &Place) -> io::Result<()> {
        Ok(sys::linkat(&self.folder, self.name, &other.folder, other.name, AtFlags::empty())?)
    }

    /// A folder must be empty.
    pub fn remove(&self, kind: Kind) -> io::Result<()> {
        let flags = if kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(sys::unlinkat(&self.folder, self.name, flags)?)
    }
}

/// Runs `write`, which adds or removes `path`. A read-only folder is made writable for that long.
pub fn despite_mode(path: &Path, write: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match write() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let folder = Place::of(path.parent().unwrap_or(path))?;
            let mode = folder.node()?.mode;
            folder.set_mode(mode | 0o700).map_err(|_| error)?;
            write().and(folder.set_mode(mode))
        }
        result => result,
    }
}

/// Whether a path that may not exist yet lies on a filesystem that [`is_dependable`].
pub fn lies_dependably(path: &Path) -> bool {
    path.ancestors().find_map(|folder| open_folder(folder).ok()).is_some_and(is_dependable)
}

/// Whether this is a local filesystem known to keep true ctimes and extended attributes.
pub fn is_dependable(folder: impl AsFd) -> bool {
    sys::fstatfs(folder).is_ok_and(|filesystem| {
        // ext4, XFS, Btrfs, tmpfs and F2FS.
        #[cfg(target_os = "linux")]
        return [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010].contains(&(filesystem.f_type as u32));
        #[cfg(not(target_os = "linux"))]
        return filesystem.f_fstypename.iter().map(|&byte| byte as u8).take(5).eq(*b"apfs\0");
    })
}
