//! A name in an open folder, and all that can be done to it without following a link.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::node::{Kind, Node};

pub struct Place {
    pub(super) folder: OwnedFd,
    pub(super) name: PathBuf,
}

/// What a new file holds. For a link, `Bytes` is its target.
pub enum Content<'a> {
    Bytes(&'a [u8]),
    File(&'a File),
}

fn times(modified_ns: i64) -> Timestamps {
    let time =
        Timespec { tv_sec: modified_ns.div_euclid(1_000_000_000), tv_nsec: modified_ns.rem_euclid(1_000_000_000) };
    Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: sys::UTIME_OMIT }, last_modification: time }
}

/// Copies the data and leaves the holes. `io::copy` shares the blocks where the filesystem can.
fn copy_sparsely(mut source: &File, mut copy: &File) -> io::Result<()> {
    let size = source.metadata()?.len();
    let mut offset = 0;
    while offset < size {
        let start = match sys::seek(source, sys::SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            start => start.unwrap_or(offset),
        };
        offset = sys::seek(source, sys::SeekFrom::Hole(start)).map_or(size, |hole| hole.max(start + 1));
        source.seek(SeekFrom::Start(start))?;
        copy.seek(SeekFrom::Start(start))?;
        io::copy(&mut source.take(offset - start), &mut copy)?;
    }
    copy.set_len(size)
}

impl Place {
    pub fn node(&self) -> io::Result<Node> {
        Node::at(&self.folder, &self.name)
    }

    /// Whether it is still `node`, untouched.
    pub fn is_unchanged(&self, node: &Node) -> bool {
        self.node().is_ok_and(|now| now.is_unchanged(node))
    }

    /// What is here if it `is_meant`, and otherwise [`Node::unknown`].
    pub fn node_if(&self, is_meant: impl Fn(&Node) -> bool) -> Node {
        self.node().ok().filter(is_meant).unwrap_or(Node::unknown())
    }

    pub fn folder_node(&self) -> io::Result<Node> {
        Node::of(&self.folder)
    }

    /// Another name in the same folder.
    pub fn beside(&self, name: impl AsRef<Path>) -> io::Result<Place> {
        Ok(Place { folder: self.folder.try_clone()?, name: name.as_ref().to_owned() })
    }

    pub fn target(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(sys::readlinkat(&self.folder, &self.name, Vec::new())?.into_bytes()).into())
    }

    /// Opens a regular file. A FIFO in its place does not block.
    fn open_with(&self, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(sys::openat(&self.folder, &self.name, flags, Mode::from_raw_mode(0o666))?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    pub fn open(&self) -> io::Result<File> {
        self.open_with(OFlags::RDONLY)
    }

    pub fn open_to_append(&self) -> io::Result<File> {
        self.open_with(OFlags::WRONLY | OFlags::APPEND)
    }

    /// A new, empty file with the usual mode. It fails if the name is taken.
    pub fn create(&self) -> io::Result<File> {
        self.open_with(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
    }

    pub fn is_open_for_writing(&self) -> bool {
        self.open().is_ok_and(|file| brig_sandbox::has_writer(file.as_fd()))
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
        Ok(fchmodat(&self.folder, &self.name, Mode::from_bits_truncate(mode as _), FchmodatFlags::NoFollowSymlink)?)
    }

    pub fn set_modified(&self, modified_ns: i64) -> io::Result<()> {
        Ok(sys::utimensat(&self.folder, &self.name, &times(modified_ns), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// What root makes in someone's folder must be theirs. Anyone else can only choose among their own groups.
    pub fn give_to(&self, (user, group): (u32, u32)) {
        let user = rustix::process::geteuid().is_root().then(|| sys::Uid::from_raw(user));
        let _ =
            sys::chownat(&self.folder, &self.name, user, Some(sys::Gid::from_raw(group)), AtFlags::SYMLINK_NOFOLLOW);
    }

    /// Gives it to the owner of the folder that it lies in.
    pub fn inherit_owner(&self) -> io::Result<()> {
        if rustix::process::geteuid().is_root() {
            self.give_to(self.folder_node()?.owner);
        }
        Ok(())
    }

    /// Makes a folder that is open to its owner. Without a `mode`, the umask decides.
    pub fn make_folder(&self, mode: Option<u32>) -> io::Result<()> {
        sys::mkdirat(&self.folder, &self.name, Mode::from_raw_mode((mode.unwrap_or(0o777) | 0o700) as _))?;
        self.inherit_owner()?;
        match mode {
            Some(mode) if self.node()?.mode != mode | 0o700 => self.set_mode(mode | 0o700),
            _ => Ok(()),
        }
    }

    /// Makes a new file or link with the kind, mode and time of `like`. A failure leaves nothing.
    pub fn make(&self, content: Content<'_>, like: &Node) -> io::Result<()> {
        if let (Content::Bytes(target), Kind::Link) = (&content, like.kind) {
            sys::symlinkat(*target, &self.folder, &self.name)?;
            return self.set_modified(like.modified_ns);
        }
        #[cfg(target_os = "macos")]
        if let Content::File(source) = content
            && sys::fclonefileat(source, &self.folder, &self.name, sys::CloneFlags::NOFOLLOW).is_ok()
        {
            return self.set_mode(like.mode).and_then(|()| self.set_modified(like.modified_ns));
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(sys::openat(&self.folder, &self.name, flags, Mode::RUSR | Mode::WUSR)?);
        let fill = || -> io::Result<()> {
            match content {
                Content::Bytes(bytes) => (&file).write_all(bytes)?,
                Content::File(source) => copy_sparsely(source, &file)?,
            }
            sys::fchmod(&file, Mode::from_raw_mode(like.mode as _))?;
            Ok(sys::futimens(&file, &times(like.modified_ns))?)
        };
        fill().inspect_err(|_| drop(self.remove()))
    }

    /// Makes a new file or link that is a copy of `source`, with the mode and time of `like`.
    pub fn make_copy(&self, source: &Place, like: &Node) -> io::Result<()> {
        match like.kind {
            Kind::Link => self.make(Content::Bytes(source.target()?.as_os_str().as_encoded_bytes()), like),
            _ => self.make(Content::File(&source.open()?), like),
        }
    }

    /// Renames it, in place of any file at `other`.
    pub fn move_over(&self, other: &Place) -> io::Result<()> {
        Ok(sys::renameat(&self.folder, &self.name, &other.folder, &other.name)?)
    }

    /// Renames it, and fails with `AlreadyExists` if something is at `other`.
    pub fn move_to(&self, other: &Place) -> io::Result<()> {
        match sys::renameat_with(&self.folder, &self.name, &other.folder, &other.name, RenameFlags::NOREPLACE) {
            // NFS and many FUSE filesystems take no flags.
            Err(Errno::INVAL | Errno::NOTSUP) if other.node().is_ok() => Err(io::ErrorKind::AlreadyExists.into()),
            Err(Errno::INVAL | Errno::NOTSUP) => self.move_over(other),
            moved => Ok(moved?),
        }
    }

    /// `RENAME_EXCHANGE`. A watcher of this place sees the old file leave, and then the new one arrive.
    pub fn exchange(&self, other: &Place) -> io::Result<()> {
        match sys::renameat_with(&self.folder, &self.name, &other.folder, &other.name, RenameFlags::EXCHANGE) {
            Err(Errno::INVAL | Errno::NOTSUP) => {
                let aside = other.beside(other.name.with_added_extension("old"))?;
                self.move_over(&aside)?;
                other.move_over(self).inspect_err(|_| drop(aside.move_over(self)))?;
                aside.move_over(other)
            }
            exchanged => Ok(exchanged?),
        }
    }

    pub fn link_as(&self, other: &Place) -> io::Result<()> {
        Ok(sys::linkat(&self.folder, &self.name, &other.folder, &other.name, AtFlags::empty())?)
    }

    /// Removes anything but a folder.
    pub fn remove(&self) -> io::Result<()> {
        Ok(sys::unlinkat(&self.folder, &self.name, AtFlags::empty())?)
    }

    pub fn remove_empty_folder(&self) -> io::Result<()> {
        Ok(sys::unlinkat(&self.folder, &self.name, AtFlags::REMOVEDIR)?)
    }

    /// Removes it with all that is in it, if it is there.
    pub fn remove_tree(&self) -> io::Result<()> {
        crate::host::files::remove_tree_in(self.folder.as_fd(), &self.name)
    }

    /// A file's bytes or a link's target, up to `limit`.
    pub fn content(&self, kind: Kind, limit: u64) -> io::Result<Vec<u8>> {
        match kind {
            Kind::Link => Ok(self.target()?.into_os_string().into_vec()),
            _ => crate::host::files::read_limited(self.open()?, limit),
        }
    }
}

/// Whether the first `length` bytes of two files are the same. What is a hole in both is not read.
pub fn same_start(one: &Place, other: &Place, length: u64) -> io::Result<bool> {
    use std::os::unix::fs::FileExt;
    const BLOCK: u64 = 1 << 18;
    let files = [one.open()?, other.open()?];
    let mut blocks = [(); 2].map(|()| vec![0; length.min(BLOCK) as usize]);
    let mut offset = 0;
    while offset < length {
        let size = (length - offset).min(BLOCK) as usize;
        for (file, block) in files.iter().zip(&mut blocks) {
            file.read_exact_at(&mut block[..size], offset)?;
        }
        if blocks[0][..size] != blocks[1][..size] {
            return Ok(false);
        }
        let next = offset + BLOCK;
        let data = |file| match sys::seek(file, sys::SeekFrom::Data(next)) {
            Err(Errno::NXIO) => length,
            found => found.unwrap_or(next),
        };
        offset = data(&files[0]).min(data(&files[1]));
    }
    Ok(true)
}

/// Whether two files, or two links, hold the same bytes.
pub fn same_content((one, one_node): (&Place, &Node), (other, other_node): (&Place, &Node)) -> bool {
    (one_node.kind, one_node.size) == (other_node.kind, other_node.size)
        && match one_node.kind {
            Kind::Link => {
                one.target().is_ok_and(|target| other.target().is_ok_and(|other| other.as_os_str() == target))
            }
            _ => same_start(one, other, one_node.size).unwrap_or(false),
        }
}
