//! Opening, making, moving and removing files where the policy allows it and Landlock has no rule: beside a
//! denial, in /dev/shm, and on the jail's own terminals.
//!
//! The supervisor only ever adds to what Landlock allows. It does a call itself, on folders that it holds, or else
//! leaves it to the kernel. A thread that changes the arguments meanwhile gains nothing: Landlock judges those.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, FcntlArg, OFlag, fcntl, open, openat};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};

use super::caller::{Caller, Entry, Held, by_descriptor};
use super::lending::Loan;
use super::members::Members;
use super::reach::{Level, Mediation, Reach};
use super::{procfs, terminals, with_umask};
use crate::linux::notify::Reply;

/// The supervisor's result, or none for a call that is left to the kernel.
type Attempt = Option<nix::Result<Reply>>;

struct Request<'a> {
    caller: &'a Caller<'a>,
    reach: &'a Reach,
    loan: Option<&'a Loan<'a>>,
}

pub fn answer(caller: &Caller<'_>, reach: &Reach, members: &Members, loan: Option<&Loan<'_>>) -> nix::Result<Reply> {
    let request = Request { caller, reach, loan };
    let attempt = if caller.call.number == libc::SYS_openat { request.open(members) } else { request.change() };
    attempt.unwrap_or(Ok(Reply::Continue))
}

/// The host's /dev/shm holds other programs' memory, so the jail's names in it stand for files in its own `temp`.
fn in_private_memory(path: &Path, temp: &Path) -> Option<PathBuf> {
    let mut name = OsString::from("shm.");
    name.push(path.file_name().filter(|_| path.parent() == Some(Path::new("/dev/shm")))?);
    Some(temp.join(name))
}

impl Request<'_> {
    /// The path to use for `path`, unless Landlock has the whole say in it.
    fn concerning(&self, path: PathBuf) -> Option<PathBuf> {
        let private = self.reach.temp.as_ref().and_then(|temp| in_private_memory(&path, temp));
        private.or((self.reach.mediation != Mediation::SharedMemory).then_some(path))
    }

    /// The entry that the arguments from `index` on name, if the jail may replace it.
    fn entry(&self, index: usize) -> Option<Entry> {
        self.entry_at(self.caller.call.int(index), &self.concerning(self.caller.text(index + 1).ok()?)?)
    }

    fn entry_at(&self, at: i32, path: &Path) -> Option<Entry> {
        let entry = self.caller.find_entry(at, path).ok().filter(|entry| self.reach.may_replace(&entry.path()));
        entry.inspect(|entry| self.borrow(&entry.folder))
    }

    /// For a file or folder that the policy lets the jail write.
    fn with_access<T>(&self, file: &Held, work: impl FnOnce() -> T) -> T {
        match self.loan {
            Some(loan) => loan.with_access(file, work),
            None => work(),
        }
    }

    fn borrow(&self, file: &Held) {
        self.with_access(file, || ());
    }

    fn change(&self) -> Attempt {
        let (caller, call) = (self.caller, &self.caller.call);
        let Entry { folder, name } = self.entry(match call.number {
            libc::SYS_symlinkat => 1,
            libc::SYS_renameat2 | libc::SYS_linkat => 2,
            _ => 0,
        })?;
        let (folder, name, mode) = (&folder.fd, name.as_os_str(), Mode::from_bits_truncate(call.int(2) as u32));
        let done = match call.number {
            libc::SYS_mkdirat => with_umask(caller, || mkdirat(folder, name, mode)),
            libc::SYS_mknodat => {
                let kind = SFlag::from_bits_truncate(call.int(2) as u32 & libc::S_IFMT);
                with_umask(caller, || mknodat(folder, name, kind, mode, call.args[3]))
            }
            libc::SYS_unlinkat if call.int(2) == libc::AT_REMOVEDIR => unlinkat(folder, name, UnlinkatFlags::RemoveDir),
            libc::SYS_unlinkat => unlinkat(folder, name, UnlinkatFlags::NoRemoveDir),
            libc::SYS_symlinkat => symlinkat(&caller.text(0).ok()?, folder, name),
            libc::SYS_renameat2 => {
                let (from, flags) = (self.entry(0)?, rustix::fs::RenameFlags::from_bits_retain(call.int(4) as u32));
                // A folder that moves has its `..` written.
                caller
                    .find(call.int(0), &caller.text(1).ok()?, libc::AT_SYMLINK_NOFOLLOW)
                    .iter()
                    .filter(|moved| self.reach.may_replace(&moved.path))
                    .for_each(|moved| self.borrow(moved));
                rustix::fs::renameat_with(&from.folder.fd, &from.name, folder, name, flags)
                    .map_err(|error| Errno::from_raw(error.raw_os_error()))
            }
            libc::SYS_linkat => {
                linkat(AT_FDCWD, &by_descriptor(&self.linked()?.fd), folder, name, AtFlags::AT_SYMLINK_FOLLOW)
            }
            _ => return None,
        };
        Some(done.map(|()| Reply::Done(0)))
    }

    /// The file that `linkat` is to give another name, which no guard would know. So the jail must be free to write it.
    fn linked(&self) -> Option<Held> {
        let (call, path) = (&self.caller.call, self.concerning(self.caller.text(1).ok()?)?);
        let follows = call.int(4) & libc::AT_SYMLINK_FOLLOW != 0;
        let flags = call.int(4) & libc::AT_EMPTY_PATH | if follows { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
        let file = self.caller.find(call.int(0), &path, flags).ok().filter(|file| self.reach.may_replace(&file.path));
        file.inspect(|file| self.borrow(file))
    }

    fn open(&self, members: &Members) -> Attempt {
        let call = &self.caller.call;
        let (flags, path) = (OFlag::from_bits_truncate(call.int(2)), self.caller.text(1).ok()?);
        if flags.contains(OFlag::O_PATH) {
            return None;
        }
        let opened = match terminals::number(&path) {
            Some(number) => terminals::open_own(number, flags, call.thread, members)?,
            None if flags & OFlag::O_ACCMODE == OFlag::O_RDONLY && self.reach.stand_ins.contains_key(&path) => {
                open_text(&self.reach.stand_ins[&path])
            }
            None => {
                let in_proc = self.reach.hides_command_lines.then(|| procfs::open(self.caller, &path, flags, members));
                in_proc.flatten().or_else(|| self.open_file(&self.concerning(path)?, flags))?
            }
        };
        Some(opened.map(|fd| Reply::Descriptor(fd, flags.bits())))
    }

    fn open_file(&self, path: &Path, flags: OFlag) -> Option<nix::Result<OwnedFd>> {
        let (caller, at) = (self.caller, self.caller.call.int(0));
        let mode = Mode::from_bits_truncate(caller.call.int(3) as u32);
        let is_exclusive = flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let follows = !is_exclusive && !flags.contains(OFlag::O_NOFOLLOW);
        let find = || caller.find(at, path, if follows { 0 } else { libc::AT_SYMLINK_NOFOLLOW });
        let mut found = find();
        if found.as_ref().is_err_and(|errno| *errno == Errno::ENOENT) {
            let Entry { folder, name } = self.entry_at(at, path)?;
            if !flags.contains(OFlag::O_CREAT) {
                return Some(Err(Errno::ENOENT));
            }
            // O_EXCL follows no link, and opens nothing that has come meanwhile.
            match with_umask(caller, || openat(&folder.fd, &*name, flags | OFlag::O_EXCL | OFlag::O_CLOEXEC, mode)) {
                Err(Errno::EEXIST) => found = find(),
                created => return Some(created),
            }
        }
        // Landlock would say EACCES, and Codex does not start beside a config that it cannot read.
        if found.as_ref().is_ok_and(|file| self.reach.is_left_out(&file.path) && !file.path.is_dir()) {
            return Some(Err(Errno::ENOENT));
        }
        let file = found.ok().filter(|file| self.reach.level_of_open(&file.path) == Level::Write)?;
        match fstat(&file.fd).ok()?.st_mode & libc::S_IFMT {
            _ if is_exclusive => Some(Err(Errno::EEXIST)),
            libc::S_IFDIR if flags.contains(OFlag::O_TMPFILE) => {
                self.borrow(&file);
                Some(with_umask(caller, || openat(&file.fd, ".", flags | OFlag::O_CLOEXEC, mode)))
            }
            libc::S_IFREG => Some(self.with_access(&file, || {
                open_at_once(&by_descriptor(&file.fd), flags - OFlag::O_NOFOLLOW - OFlag::O_CREAT)
            })),
            _ => None,
        }
    }
}

/// A file in memory, open for reading.
fn open_text(text: &str) -> nix::Result<OwnedFd> {
    let memory = rustix::fs::memfd_create("stand-in", rustix::fs::MemfdFlags::CLOEXEC).map_err(|_| Errno::ENOMEM)?;
    let mut file = std::fs::File::from(memory);
    file.write_all(text.as_bytes()).map_err(|_| Errno::ENOMEM)?;
    open_at_once(&by_descriptor(&file), OFlag::O_RDONLY)
}

/// Never waits, as an `open` would for a lease or a terminal's carrier.
pub fn open_at_once(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let fd = open(path, flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC, Mode::empty())?;
    fcntl(&fd, FcntlArg::F_SETFL(flags - OFlag::O_ASYNC)).map(|_| fd)
}
