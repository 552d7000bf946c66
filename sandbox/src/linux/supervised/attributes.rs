//! Modes, owners, times and extended attributes, which Landlock does not cover. The supervisor holds the file,
//! judges its real path, and changes what it holds.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, fstat, utimensat};
use nix::sys::time::TimeSpec;
use rustix::fs::{Mode, XattrFlags};

use super::caller::{Caller, Held, by_descriptor};
use super::lending::Loan;
use super::reach::{Level, Reach};
use crate::linux::notify::Reply;
use crate::linux::seccomp::FCHMODAT2;

const LARGEST_ATTRIBUTE: u64 = 65536;

enum Change {
    Mode(u32),
    Owner(u32, u32),
    Times([TimeSpec; 2]),
    Set(PathBuf, Vec<u8>, u32),
    Remove(PathBuf),
    /// Only before Linux 6.2, from which Landlock judges it.
    Length(i64),
}

pub fn answer(caller: &Caller<'_>, reach: &Reach, loan: Option<&Loan<'_>>) -> nix::Result<Reply> {
    let (file, change) = (file(caller)?, change(caller)?);
    let stat = fstat(&file.fd)?;
    // Such as a memfd, or a socket that is yet to be bound. No path leads to either.
    let is_nameless = stat.st_mode & libc::S_IFMT == libc::S_IFSOCK && file.path.is_relative()
        || stat.st_nlink == 0 && file.path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
    if !is_nameless && reach.level_of_open(&file.path) != Level::Write {
        return Err(Errno::EPERM);
    }
    // The jail gives no file away, and sets no attribute that would take a capability.
    let is_for_owner = matches!(change, Change::Mode(_) | Change::Times(_));
    // This lends a file that the host has added, before it is asked whether the file is shared.
    loan.into_iter().for_each(|loan| loan.with_access(&file, || ()));
    match loan.filter(|_| is_for_owner) {
        Some(loan) if loan.is_shared(&file.fd) => loan.as_owner(&file.fd, || match change {
            Change::Mode(asked) => {
                apply(&file, Change::Mode(meant_mode(asked, stat.st_mode, fstat(&file.fd)?.st_mode)))
            }
            change => apply(&file, change),
        }),
        Some(loan) => loan.with_access(&file, || apply(&file, change)),
        None => apply(&file, change),
    }
    .map(|()| Reply::Done(0))
}

/// While a file is shared, `stat` has `shown` its access list's mask as the group's bits, and `chmod +x` hands those
/// back. So the group gets a bit that it does not have in `real` only if the call adds it, or gives it to all.
fn meant_mode(asked: u32, shown: u32, real: u32) -> u32 {
    let only_shown = shown & !real & !(asked << 3) & libc::S_IRWXG;
    asked & !only_shown
}

fn file(caller: &Caller<'_>) -> nix::Result<Held> {
    let call = &caller.call;
    let open_one = || caller.find(call.int(0), Path::new(""), libc::AT_EMPTY_PATH);
    match call.number {
        libc::SYS_fchmod | libc::SYS_fchown | libc::SYS_fsetxattr | libc::SYS_fremovexattr if call.int(0) < 0 => {
            Err(Errno::EBADF)
        }
        libc::SYS_fchmod | libc::SYS_fchown | libc::SYS_fsetxattr | libc::SYS_fremovexattr => open_one(),
        libc::SYS_setxattr | libc::SYS_removexattr => caller.find(libc::AT_FDCWD, &caller.text(0)?, 0),
        libc::SYS_lsetxattr | libc::SYS_lremovexattr => {
            caller.find(libc::AT_FDCWD, &caller.text(0)?, libc::AT_SYMLINK_NOFOLLOW)
        }
        libc::SYS_fchownat => caller.find(call.int(0), &caller.text(1)?, call.int(4)),
        // `futimens`.
        _ if call.args[1] == 0 && call.int(0) >= 0 => open_one(),
        _ => caller.find(call.int(0), &caller.text(1)?, call.int(3)),
    }
}

fn change(caller: &Caller<'_>) -> nix::Result<Change> {
    let (args, word) = (caller.call.args, |index| caller.call.int(index) as u32);
    Ok(match caller.call.number {
        libc::SYS_fchmod => Change::Mode(word(1)),
        FCHMODAT2 => Change::Mode(word(2)),
        libc::SYS_fchown => Change::Owner(word(1), word(2)),
        libc::SYS_fchownat => Change::Owner(word(2), word(3)),
        libc::SYS_setxattr | libc::SYS_lsetxattr | libc::SYS_fsetxattr if args[3] > LARGEST_ATTRIBUTE => {
            return Err(Errno::E2BIG);
        }
        libc::SYS_setxattr | libc::SYS_lsetxattr | libc::SYS_fsetxattr => {
            Change::Set(caller.text(1)?, caller.bytes(args[2], args[3] as usize)?, word(4))
        }
        libc::SYS_removexattr | libc::SYS_lremovexattr | libc::SYS_fremovexattr => Change::Remove(caller.text(1)?),
        libc::SYS_truncate => Change::Length(args[2] as i64),
        _ => Change::Times(times(caller)?),
    })
}

fn times(caller: &Caller<'_>) -> nix::Result<[TimeSpec; 2]> {
    let address = caller.call.args[2];
    if address == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    // How many numbers each time has, and the nanoseconds in a unit of the second one.
    let (numbers, unit) = match caller.call.number {
        libc::SYS_utimensat => (2, 1),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (1, 0),
        _ => (2, 1000),
    };
    let bytes = caller.bytes(address, 16 * numbers)?;
    let number = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
    Ok([0, numbers].map(|first| TimeSpec::new(number(first), number(first + numbers - 1).saturating_mul(unit))))
}

/// The link in /proc leads to the very file that is held, and no further if that is a symbolic link.
fn apply(file: &Held, change: Change) -> nix::Result<()> {
    let path = by_descriptor(&file.fd);
    let errno = |error: rustix::io::Errno| Errno::from_raw(error.raw_os_error());
    match change {
        Change::Mode(mode) => match fstat(&file.fd)?.st_mode & libc::S_IFMT {
            libc::S_IFLNK => Err(Errno::EOPNOTSUPP),
            libc::S_IFSOCK if mode & super::unix::MARK != 0 => Err(Errno::EPERM),
            _ => rustix::fs::chmod(path, Mode::from_raw_mode(mode)).map_err(errno),
        },
        Change::Owner(user, group) => nix::unistd::chown(&path, Some(user.into()), Some(group.into())),
        Change::Times([read, written]) => utimensat(AT_FDCWD, &path, &read, &written, UtimensatFlags::FollowSymlink),
        Change::Set(name, value, flags) => {
            rustix::fs::setxattr(path, name, &value, XattrFlags::from_bits_retain(flags)).map_err(errno)
        }
        Change::Remove(name) => rustix::fs::removexattr(path, name).map_err(errno),
        Change::Length(length) => nix::unistd::truncate(&path, length),
    }
}
