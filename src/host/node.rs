//! What `stat` says of a path, and which differences between two answers matter.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, FileType};
use serde::{Deserialize, Serialize};

const SECOND_NS: i64 = 1_000_000_000;
/// The setuid and setgid bits of a mode.
pub const SETS_ID: u32 = 0o6000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    File,
    Folder,
    Link,
    /// A socket, a FIFO or a device.
    Special,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub kind: Kind,
    /// Without the setuid and setgid bits.
    pub mode: u32,
    pub size: u64,
    /// The space that it takes, in units of 512 bytes.
    pub blocks: u64,
    pub links: u32,
    pub owner: (u32, u32),
    pub inode: u64,
    pub modified_ns: i64,
    /// The ctime, which no program can set.
    pub changed_ns: i64,
    /// Zero on a filesystem that does not record it.
    pub born_ns: i64,
}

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

fn nanoseconds(seconds: i64, nanos: i64) -> i64 {
    seconds.saturating_mul(SECOND_NS).saturating_add(nanos)
}

pub fn now_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as i64)
}

impl Node {
    /// What lies at `name` in `folder`, or with an empty name the open file itself. A link is not followed.
    #[cfg(target_os = "linux")]
    pub fn at(folder: impl AsFd, name: &Path) -> io::Result<Node> {
        use rustix::fs::{StatxFlags, StatxTimestamp, statx};
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
        let stat = statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |time: StatxTimestamp| nanoseconds(time.tv_sec, time.tv_nsec.into());
        Ok(Node {
            kind: FileType::from_raw_mode(stat.stx_mode.into()).into(),
            mode: u32::from(stat.stx_mode) & 0o1777,
            size: stat.stx_size,
            blocks: stat.stx_blocks,
            links: stat.stx_nlink,
            owner: (stat.stx_uid, stat.stx_gid),
            inode: stat.stx_ino,
            modified_ns: time(stat.stx_mtime),
            changed_ns: time(stat.stx_ctime),
            born_ns: time(stat.stx_btime),
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn at(folder: impl AsFd, name: &Path) -> io::Result<Node> {
        let stat = match name.as_os_str().is_empty() {
            true => rustix::fs::fstat(folder)?,
            false => rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?,
        };
        Ok(Node {
            kind: FileType::from_raw_mode(stat.st_mode).into(),
            mode: u32::from(stat.st_mode) & 0o1777,
            size: stat.st_size as u64,
            blocks: stat.st_blocks as u64,
            links: stat.st_nlink.into(),
            owner: (stat.st_uid, stat.st_gid),
            inode: stat.st_ino,
            modified_ns: nanoseconds(stat.st_mtime, stat.st_mtime_nsec),
            changed_ns: nanoseconds(stat.st_ctime, stat.st_ctime_nsec),
            born_ns: nanoseconds(stat.st_birthtime, stat.st_birthtime_nsec),
        })
    }

    pub fn of(file: impl AsFd) -> io::Result<Node> {
        Node::at(file, Path::new(""))
    }

    /// Stands for a file that has gone, and so equals none that exists.
    pub fn unknown() -> Node {
        Node::default()
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// Whether it is the same file, untouched. A folder counts by its mode alone, less its owner's bits.
    pub fn is_unchanged(&self, other: &Node) -> bool {
        self.looks_like(other) && (self.is_folder() || (self.inode, self.changed_ns) == (other.inode, other.changed_ns))
    }

    /// As [`Node::is_unchanged`], by what a rename, a new hard link or a faithful copy leaves alone.
    pub fn looks_like(&self, other: &Node) -> bool {
        let look = |node: &Node| match node.kind {
            Kind::Folder => (node.kind, node.mode | 0o700, 0, 0),
            _ => (node.kind, node.mode, node.size, node.modified_ns),
        };
        look(self) == look(other)
    }

    /// Whether it is the same file, which may have been renamed or linked.
    pub fn is_same_file(&self, other: &Node) -> bool {
        self.inode == other.inode && self.looks_like(other)
    }

    /// What follows a file through a rename. An inode's number alone is soon given to another file.
    pub fn identity(&self) -> (u64, i64) {
        (self.inode, if self.born_ns == 0 && !self.is_folder() { self.modified_ns } else { self.born_ns })
    }

    /// How long ago it last changed. Zero if its clock runs ahead of ours.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(now_ns().saturating_sub(self.changed_ns).max(0) as u64)
    }
}

/// [`Node::is_unchanged`], where there may be nothing.
pub fn is_unchanged(one: Option<&Node>, other: Option<&Node>) -> bool {
    one.zip(other).map_or(one.is_none() && other.is_none(), |(one, other)| one.is_unchanged(other))
}

/// [`Node::looks_like`], where there may be nothing.
pub fn looks_like(one: Option<&Node>, other: Option<&Node>) -> bool {
    one.zip(other).map_or(one.is_none() && other.is_none(), |(one, other)| one.looks_like(other))
}
