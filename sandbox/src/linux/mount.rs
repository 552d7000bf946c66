//! The kernel's descriptor-based mount calls. Every path is resolved once, through no link, so
//! nothing that a jail writes meanwhile can redirect a mount.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
pub use rustix::mount::MountAttrFlags as Attributes;
use rustix::mount::{FsMountFlags, FsOpenFlags, MoveMountFlags, OpenTreeFlags};

pub const INERT: Attributes = Attributes::MOUNT_ATTR_NOSUID.union(Attributes::MOUNT_ATTR_NODEV);
pub const READ_ONLY: Attributes = INERT.union(Attributes::MOUNT_ATTR_RDONLY);
/// A device stays writable on a read-only mount; its mode and owner do not.
pub const DEVICE: Attributes = Attributes::MOUNT_ATTR_NOSUID.union(Attributes::MOUNT_ATTR_RDONLY);

/// Opens `path` itself, even if it is a link. A link on the way to it is an error.
pub fn locate(base: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(base, path.as_ref(), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Opens a file for reading, through no link.
pub fn open(base: impl AsFd, path: &Path) -> io::Result<std::fs::File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}

/// A detached bind mount of `place`, with the mounts below it.
pub fn clone(place: impl AsFd) -> io::Result<OwnedFd> {
    open_tree(place, OpenTreeFlags::AT_RECURSIVE)
}

/// A detached bind mount of `place`, without the mounts on it.
pub fn clone_alone(place: impl AsFd) -> io::Result<OwnedFd> {
    open_tree(place, OpenTreeFlags::empty())
}

fn open_tree(place: impl AsFd, more: OpenTreeFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(place, "", flags | more)?)
}

pub fn clone_path(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    clone(locate(CWD, path)?)
}

/// A detached mount of a new filesystem. An option with an empty value is a flag.
pub fn create(kind: &str, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (name, value) in [("source", kind)].iter().chain(options) {
        match *value {
            "" => rustix::mount::fsconfig_set_flag(&context, *name)?,
            value => rustix::mount::fsconfig_set_string(&context, *name, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, Attributes::MOUNT_ATTR_NOSUID)?)
}

pub fn attach(tree: impl AsFd, place: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", place, "", flags)?)
}

/// Attaches `tree` at `name` in `parent`, making a folder or a file there if there is none.
pub fn attach_at(tree: &OwnedFd, parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
    if inspect(tree)?.kind == FileType::Directory {
        return attach(tree, crate::files::make_folder(parent, name)?);
    }
    match rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::RUSR, 0) {
        Ok(()) | Err(rustix::io::Errno::EXIST) => attach(tree, locate(parent, name)?),
        Err(errno) => Err(errno.into()),
    }
}

/// Binds `source` over `place`.
pub fn bind(source: impl AsFd, place: impl AsFd, attributes: Attributes) -> io::Result<OwnedFd> {
    let tree = clone(source)?;
    restrict(&tree, attributes)?;
    attach(&tree, place)?;
    Ok(tree)
}

/// Adds attributes to a mount and to those below it, and cuts their ties to the host's mounts.
pub fn restrict(tree: impl AsFd, attributes: Attributes) -> io::Result<()> {
    set(tree, libc::AT_RECURSIVE, attributes.bits().into(), 0)
}

/// Makes one mount read-only, and leaves those below it as they are.
pub fn seal(mount: impl AsFd) -> io::Result<()> {
    set(mount, 0, READ_ONLY.bits().into(), 0)
}

pub fn idmap(tree: impl AsFd, user_namespace: impl AsFd) -> io::Result<()> {
    set(tree, libc::AT_RECURSIVE, libc::MOUNT_ATTR_IDMAP, user_namespace.as_fd().as_raw_fd() as u64)
}

fn set(mount: impl AsFd, flags: libc::c_int, attr_set: u64, userns_fd: u64) -> io::Result<()> {
    // The four fields of `struct mount_attr`: set, clear, propagation, user namespace.
    let change: [u64; 4] = [attr_set, 0, libc::MS_PRIVATE, userns_fd];
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: the kernel reads an empty C string and as many bytes of `change` as we say that it has.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_fd().as_raw_fd(),
            c"".as_ptr(),
            flags,
            change.as_ptr(),
            size_of_val(&change),
        )
    };
    nix::Error::result(result)?;
    Ok(())
}

pub struct Facts {
    pub kind: FileType,
    pub links: u32,
    pub is_mount: bool,
    pub mount_id: u64,
}

pub fn inspect(place: impl AsFd) -> io::Result<Facts> {
    let stat =
        rustix::fs::statx(place, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::NLINK | StatxFlags::MNT_ID)?;
    Ok(Facts {
        kind: FileType::from_raw_mode(stat.stx_mode.into()),
        links: stat.stx_nlink,
        is_mount: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        mount_id: stat.stx_mnt_id,
    })
}
