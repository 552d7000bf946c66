//! The supervisor's own copy of a call's arguments. Another thread can change the caller's memory and descriptors
//! at any time, so each is read once, and what was read is both judged and used.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2, readlink};
use nix::sys::stat::Mode;

use crate::error::{Error, Result, Step};
use crate::linux::notify::Call;
use crate::linux::tracing::status_text;

const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);
/// The ways in which a program names a descriptor of its own by a path.
const OWN_DESCRIPTORS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];

pub fn check_memory_can_be_read() -> Result<()> {
    match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default().trim() {
        "2" | "3" => Err(Error::new(
            Step::Seccomp,
            "Yama keeps brig from reading the arguments of the jail's calls; set kernel.yama.ptrace_scope to 1",
        )),
        _ => Ok(()),
    }
}

pub struct Caller<'a> {
    /// An old call that has a newer form, such as `chmod`, is in that form.
    pub call: Call<'a>,
    memory: OnceCell<nix::Result<File>>,
}

/// A file that is held with `O_PATH`, and its real path.
pub struct Held {
    pub fd: OwnedFd,
    pub path: PathBuf,
}

/// A name in a folder that is held.
pub struct Entry {
    pub folder: Held,
    /// With any slashes that followed it.
    pub name: OsString,
}

/// A path by which this process reaches what `fd` holds.
pub fn by_descriptor(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

impl Held {
    fn new(fd: OwnedFd) -> nix::Result<Held> {
        Ok(Held { path: readlink(&by_descriptor(&fd))?.into(), fd })
    }
}

impl Entry {
    pub fn path(&self) -> PathBuf {
        self.folder.path.join(&self.name).components().collect()
    }
}

/// The folder and the last name of `path`, which must be a real name.
fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    let bytes = path.as_os_str().as_bytes();
    let end = bytes.iter().rposition(|byte| *byte != b'/')? + 1;
    let start = bytes[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    let folder = if start == 0 { b"." } else { &bytes[..start] };
    let is_name = !matches!(&bytes[start..end], b"." | b"..");
    is_name.then(|| (Path::new(OsStr::from_bytes(folder)), OsStr::from_bytes(&bytes[start..])))
}

impl<'a> Caller<'a> {
    pub fn new(call: Call<'a>) -> Caller<'a> {
        let (number, args) = newest_form(call.number, call.args);
        Caller { call: Call { number, args, ..call }, memory: OnceCell::new() }
    }

    fn open_own(&self, name: &str, flags: OFlag) -> nix::Result<OwnedFd> {
        let fd = open(format!("/proc/{}/{name}", self.call.thread).as_str(), flags | OFlag::O_CLOEXEC, Mode::empty())?;
        self.call.confirm().map(|()| fd)
    }

    fn memory(&self) -> nix::Result<&File> {
        self.memory.get_or_init(|| self.open_own("mem", OFlag::O_RDWR).map(File::from)).as_ref().map_err(|errno| *errno)
    }

    pub fn bytes(&self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory()?.read_exact_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
        Ok(bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        self.memory()?.write_all_at(bytes, address).map_err(|_| Errno::EFAULT)
    }

    /// The C string that the argument `index` points to.
    pub fn text(&self, index: usize) -> nix::Result<PathBuf> {
        for length in [256, libc::PATH_MAX as usize] {
            let mut bytes = vec![0; length];
            let read = self.memory()?.read_at(&mut bytes, self.call.args[index]).map_err(|_| Errno::EFAULT)?;
            if let Some(end) = bytes[..read].iter().position(|byte| *byte == 0) {
                bytes.truncate(end);
                return Ok(OsString::from_vec(bytes).into());
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    pub fn umask(&self) -> nix::Result<u32> {
        status_text(self.call.thread, "Umask:").and_then(|mask| u32::from_str_radix(&mask, 8).ok()).ok_or(Errno::ESRCH)
    }

    /// What the caller's descriptor holds, or its current folder for `AT_FDCWD`.
    pub fn descriptor(&self, fd: i32) -> nix::Result<OwnedFd> {
        let name = if fd == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{fd}") };
        self.open_own(&name, HANDLE).map_err(|errno| if errno == Errno::ENOENT { Errno::EBADF } else { errno })
    }

    /// Looks up `path` from the caller's descriptor `at`. `flags` are those of the `*at` calls.
    pub fn find(&self, at: i32, path: &Path, flags: i32) -> nix::Result<Held> {
        let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        if path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return Held::new(self.descriptor(at)?);
        }
        let mut own = OWN_DESCRIPTORS.iter().find_map(|folder| path.strip_prefix(folder).ok()).map(Path::iter);
        if let Some(rest) = &mut own
            && let Some(fd) = rest.next().and_then(|name| name.to_str()?.parse::<u16>().ok())
            && (follows || rest.clone().next().is_some())
        {
            return self.find(fd.into(), rest.as_path(), flags | libc::AT_EMPTY_PATH);
        }
        // Any other link of /proc would mean the supervisor's own, or lead into another mount namespace.
        let how = OpenHow::new().resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let how = how.flags(if follows { HANDLE } else { HANDLE | OFlag::O_NOFOLLOW });
        Held::new(if path.is_absolute() {
            openat2(AT_FDCWD, path, how)
        } else {
            openat2(self.descriptor(at)?, path, how)
        }?)
    }

    /// As [`Caller::find`], for a name that need not exist.
    pub fn find_entry(&self, at: i32, path: &Path) -> nix::Result<Entry> {
        let (folder, name) = split(path).ok_or(Errno::EINVAL)?;
        Ok(Entry { folder: self.find(at, folder, 0)?, name: name.to_owned() })
    }
}

/// The call with the most arguments that does the same. The old calls for times keep their own numbers, since
/// each has its own structure, but get the arguments of `utimensat`.
fn newest_form(number: libc::c_long, args: [u64; 6]) -> (libc::c_long, [u64; 6]) {
    const HERE: u64 = libc::AT_FDCWD as u64;
    let [a, b, c, d, ..] = args;
    let (number, given): (_, &[u64]) = match number {
        libc::SYS_fchmodat => (crate::linux::seccomp::FCHMODAT2, &[a, b, c]),
        libc::SYS_truncate => (number, &[HERE, a, b]),
        super::filter::RENAMEAT => (libc::SYS_renameat2, &[a, b, c, d]),
        #[cfg(target_arch = "x86_64")]
        _ => match number {
            libc::SYS_open => (libc::SYS_openat, &[HERE, a, b, c]),
            libc::SYS_creat => {
                (libc::SYS_openat, &[HERE, a, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, b])
            }
            libc::SYS_mkdir => (libc::SYS_mkdirat, &[HERE, a, b]),
            libc::SYS_mknod => (libc::SYS_mknodat, &[HERE, a, b, c]),
            libc::SYS_unlink => (libc::SYS_unlinkat, &[HERE, a]),
            libc::SYS_rmdir => (libc::SYS_unlinkat, &[HERE, a, libc::AT_REMOVEDIR as u64]),
            libc::SYS_rename => (libc::SYS_renameat2, &[HERE, a, HERE, b]),
            libc::SYS_link => (libc::SYS_linkat, &[HERE, a, HERE, b]),
            libc::SYS_symlink => (libc::SYS_symlinkat, &[a, HERE, b]),
            libc::SYS_chmod => (crate::linux::seccomp::FCHMODAT2, &[HERE, a, b]),
            libc::SYS_chown => (libc::SYS_fchownat, &[HERE, a, b, c]),
            libc::SYS_lchown => (libc::SYS_fchownat, &[HERE, a, b, c, libc::AT_SYMLINK_NOFOLLOW as u64]),
            libc::SYS_utime | libc::SYS_utimes => (number, &[HERE, a, b]),
            libc::SYS_futimesat => (number, &[a, b, c]),
            _ => (number, &args),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => (number, &args),
    };
    (number, std::array::from_fn(|index| given.get(index).copied().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_split_before_its_last_real_name() {
        for (path, parts) in [
            ("a", Some((".", "a"))),
            ("/a", Some(("/", "a"))),
            ("a/../b//", Some(("a/../", "b//"))),
            ("a/..", None),
            ("a/./", None),
            ("/", None),
            ("", None),
        ] {
            assert_eq!(split(path.as_ref()), parts.map(|(folder, name)| (folder.as_ref(), name.as_ref())), "{path}");
        }
    }
}
