//! Unix sockets. The jail reaches those that it has bound and those that are granted, and has abstract names of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{Mode, fchmod, fstat};
use nix::unistd::{chdir, fchdir};
use rustix::fs::{AtFlags, MemfdFlags, StatxFlags};

use super::addresses::{self, Address};
use super::caller::{Caller, Held, by_descriptor};
use super::reach::Reach;
use super::{slot, with_umask};
use crate::linux::mount;

/// A new socket's file gets this bit of its mode from the socket. The jail cannot set it on any socket.
pub const MARK: u32 = libc::S_ISVTX;

/// A socket's file: its device, its inode, and the time of its birth, since an inode's number is used again.
type Identity = [u8; 32];

pub struct UnixNames {
    /// The identities of the files that the jail has bound. It is a file, so that a guest's supervisor shares it.
    bound: File,
    prefix: String,
}

fn identity(file: &OwnedFd) -> Option<Identity> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
    let stat = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, wanted).ok()?;
    let born = if stat.stx_mask & StatxFlags::BTIME.bits() != 0 { stat.stx_btime } else { stat.stx_mtime };
    let device = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
    [device, stat.stx_ino, born.tv_sec as u64, born.tv_nsec.into()].map(u64::to_ne_bytes).concat().try_into().ok()
}

/// Removes the [`MARK`] from `file`, and says whether it had one.
fn take_mark(file: &OwnedFd) -> bool {
    let mode = fstat(file).map_or(0, |stat| stat.st_mode);
    mode & (libc::S_IFMT | MARK) == libc::S_IFSOCK | MARK
        && rustix::fs::chmod(by_descriptor(file), rustix::fs::Mode::from_raw_mode(mode & 0o777)).is_ok()
}

impl UnixNames {
    pub fn new(slot: u16) -> io::Result<UnixNames> {
        let bound = File::from(rustix::fs::memfd_create("sockets", MemfdFlags::CLOEXEC)?);
        fcntl(&bound, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(UnixNames { bound, prefix: format!("brig-{slot}-{:x}", slot::hash(SystemTime::now())) })
    }

    fn own_abstract(&self, name: &[u8]) -> Vec<u8> {
        Address::Abstract(format!("{}/{:x}", self.prefix, slot::hash(name)).into()).bytes()
    }

    fn is_bound(&self, file: &Held) -> bool {
        let mut all = vec![0; self.bound.metadata().map_or(0, |meta| meta.len() as usize)];
        self.bound.read_exact_at(&mut all, 0).is_ok()
            && identity(&file.fd).is_some_and(|wanted| all.as_chunks().0.contains(&wanted))
    }

    pub fn bind(&self, socket: &OwnedFd, address: &Address, caller: &Caller<'_>, reach: &Reach) -> nix::Result<()> {
        let path = match address {
            Address::Path(path) => path,
            Address::Abstract(name) => return addresses::bind(socket, &self.own_abstract(name)),
            Address::Unnamed => return addresses::bind(socket, &address.bytes()),
            Address::Ip(_) => return Err(Errno::EINVAL),
        };
        let entry = caller.find_entry(libc::AT_FDCWD, path)?;
        if !reach.may_replace(&entry.path()) {
            return Err(Errno::EACCES);
        }
        // There is no `bindat`.
        fchdir(&entry.folder.fd)?;
        let name = Path::new(&entry.name);
        let mode = fstat(socket)?.st_mode & 0o777;
        fchmod(socket, Mode::from_bits_truncate(mode | MARK))?;
        let bound = with_umask(caller, || addresses::bind(socket, &Address::Path(name.into()).bytes()));
        chdir("/").and(bound)?;
        // The jail could have moved a socket of the host's to that name since.
        let made = mount::locate(&entry.folder.fd, name).ok().filter(take_mark).and_then(|file| identity(&file));
        made.map_or(Ok(()), |made| (&self.bound).write_all(&made).map_err(|_| Errno::ENOMEM))
    }

    /// The address to connect to in place of `address`, and the file that must be held meanwhile.
    pub fn destination(
        &self,
        address: &Address,
        caller: &Caller<'_>,
        reach: &Reach,
    ) -> nix::Result<(Vec<u8>, Option<Held>)> {
        match address {
            Address::Abstract(name) => Ok((self.own_abstract(name), None)),
            Address::Path(path) => {
                let file = caller.find(libc::AT_FDCWD, path, 0)?;
                if !self.is_bound(&file) && !reach.has_socket(&file.path) {
                    // As for a file that nothing listens on, which a program may then replace.
                    return Err(Errno::ECONNREFUSED);
                }
                Ok((Address::Path(by_descriptor(&file.fd)).bytes(), Some(file)))
            }
            _ => Err(Errno::EINVAL),
        }
    }
}
