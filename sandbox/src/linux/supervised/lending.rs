//! Root's jail. It runs as an id that owns nothing and that no other running jail has, and with no mount to map it,
//! root lends it what it needs for as long as it runs:
//!
//! - A folder that is the jail's alone changes owner.
//! - A writable folder that others use too keeps its owner, and names the id in its access lists. What others
//!   add to it is lent when the jail first opens it. A default list would do that too, but it overrides every umask.
//!   A private file there gets no list, since a copy of it would take the list's mask for its group's rights. The
//!   supervisor opens it for the jail.
//! - A closed folder on the way to a grant, such as /root, lets the id pass and no more.
//!
//! At the end the lists are as they were, and what the jail made belongs to the owner of the folder.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::{fs, io};

use caps::{CapSet, Capability};
use nix::fcntl::AtFlags;
use nix::sys::prctl;
use nix::sys::stat::{FileStat, fstat};
use nix::unistd::{self, fchownat};
use rustix::fs::CWD;

use super::acl::Acl;
use super::caller::{Held, by_descriptor};
use super::reach::{Level, Reach};
use super::slot::{self, Slot};
use crate::error::{During, Error, Result, Step};
use crate::linux::{capabilities, identity, mount};
use crate::supervisor::Streams;
use crate::switches::checkpoint;
use crate::{Access, Policy};

/// Where the slots' ids start, best first: a range that no convention hands out, then one that systemd leaves
/// unused and that a container with only 65,536 ids still has.
const FIRST_IDS: [u32; 2] = [0x7000_c000, 60578];
/// What the supervisor keeps, switched off, to end the loan with.
const KEPT: [Capability; 3] = [Capability::CAP_CHOWN, Capability::CAP_FOWNER, Capability::CAP_DAC_OVERRIDE];
const DEEPEST: usize = 400;
const PASS: u16 = 1;
const READ: u16 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Terms {
    /// With these rights, in this one file or folder.
    Entered(u16),
    Shared,
    Owned,
    /// As `Owned`, and it stays the id's, since a change of owner would make every file look changed next time.
    Given,
}

struct Item<'a> {
    path: &'a Path,
    top: OwnedFd,
    owner: (u32, u32),
    terms: Terms,
    /// The jail cannot start without it.
    is_needed: bool,
    /// Others may enter it, so its private files rely on their own modes.
    is_public: bool,
}

pub struct Loan<'a> {
    id: u32,
    reach: &'a Reach,
    items: Vec<Item<'a>>,
}

fn id_of(slot: u16) -> Result<u32> {
    identity::first_mapped(FIRST_IDS.map(|first| first + u32::from(slot)))
}

/// For root: the uid and gid that a jail with this [`crate::Shared::lasting_folder`] gets, unless another has them.
/// Files that are made with that owner need not change hands at the start.
pub fn usual_owner(lasting_folder: &Path) -> Option<(u32, u32)> {
    unistd::geteuid().is_root().then(|| id_of(slot::usual(lasting_folder)).ok()).flatten().map(|id| (id, id))
}

fn is_jails_id(id: u32) -> bool {
    FIRST_IDS.iter().any(|first| (*first..first + u32::from(slot::COUNT)).contains(&id))
}

fn is_folder(stat: &FileStat) -> bool {
    stat.st_mode & libc::S_IFMT == libc::S_IFDIR
}

/// What each path needs, and whether the jail cannot do without.
fn terms<'a>(policy: &'a Policy, reach: &Reach) -> BTreeMap<&'a Path, (Terms, bool)> {
    let mut all = BTreeMap::new();
    let grants = || policy.grants.iter().filter(|grant| !matches!(grant.access, Access::System | Access::Empty));
    let is_writable = |path: &Path| reach.level(path) == Level::Write;
    for path in grants().map(|grant| &grant.path).chain(policy.files.iter().map(|file| &file.path)) {
        for above in path.ancestors().skip(1) {
            all.entry(above).or_insert((Terms::Entered(PASS), false)).1 |= is_writable(path);
        }
    }
    for grant in grants().filter(|grant| reach.level(&grant.path) > Level::Nothing) {
        let is_below = |folder: &std::ffi::OsString| grant.path.starts_with(folder);
        let terms = match grant.access {
            Access::Write if policy.shared.lasting_folder.iter().any(is_below) => Terms::Given,
            // Its files may be hard links to the user's, whose owners must not change.
            Access::Read if policy.shared.lasting_folder.iter().any(is_below) && grant.path.is_dir() => {
                Terms::Entered(READ)
            }
            Access::Write | Access::Read if policy.shared.own_folders.iter().any(is_below) => Terms::Owned,
            Access::Write if is_writable(&grant.path) => Terms::Shared,
            Access::Write | Access::Read => Terms::Entered(READ),
            _ => continue,
        };
        all.insert(&grant.path, (terms, is_writable(&grant.path)));
    }
    for grant in grants().filter(|grant| grant.access == Access::Socket) {
        all.insert(&grant.path, (Terms::Entered(6), false));
    }
    all
}

/// Whether root's jail is to write in a folder that others use too.
pub fn shares_a_folder(policy: &Policy, reach: &Reach) -> bool {
    unistd::geteuid().is_root() && terms(policy, reach).iter().any(|(path, it)| it.0 == Terms::Shared && path.is_dir())
}

/// Switches on the capabilities that are held, for `work` alone.
fn with_capabilities<T>(work: impl FnOnce() -> T) -> T {
    let _ = caps::read(None, CapSet::Permitted).and_then(|held| caps::set(None, CapSet::Effective, &held));
    let result = work();
    if caps::clear(None, CapSet::Effective).is_err() {
        std::process::abort();
    }
    result
}

fn change_owner(file: &OwnedFd, (user, group): (u32, u32)) -> io::Result<()> {
    Ok(fchownat(file, "", Some(user.into()), Some(group.into()), AtFlags::AT_EMPTY_PATH)?)
}

type Visit<'a> = dyn Fn(&OwnedFd, &Path, &FileStat) -> io::Result<()> + 'a;

/// Visits `file` and all below it, through no link. Only an error about `file` itself is returned.
fn walk(file: &OwnedFd, path: &Path, depth: usize, visit: &Visit<'_>) -> io::Result<()> {
    let stat = fstat(file)?;
    visit(file, path, &stat)?;
    if is_folder(&stat) && depth < DEEPEST {
        let names = Vec::from_iter(fs::read_dir(by_descriptor(file))?.flatten().map(|entry| entry.file_name()));
        for name in names {
            let _ = mount::locate(file, &name).and_then(|inner| walk(&inner, &path.join(&name), depth + 1, visit));
        }
    }
    Ok(())
}

impl Item<'_> {
    fn is_owners(&self, stat: &FileStat) -> bool {
        stat.st_uid == self.owner.0 || is_jails_id(stat.st_uid)
    }

    fn is_private(&self, stat: &FileStat) -> bool {
        self.is_public && stat.st_mode & (libc::S_IFMT | 0o177) == libc::S_IFREG
    }

    fn may_share(&self, stat: &FileStat) -> bool {
        let is_setid = !is_folder(stat) && stat.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0;
        self.is_owners(stat) && !is_setid && stat.st_mode & libc::S_IFMT != libc::S_IFLNK
    }
}

impl<'a> Loan<'a> {
    /// Changes nothing yet. An ordinary user's jail needs no loan.
    pub fn for_root(policy: &'a Policy, reach: &'a Reach, slot: &Slot) -> Result<Option<Loan<'a>>> {
        if !unistd::geteuid().is_root() {
            return Ok(None);
        }
        let id = id_of(slot.number)?;
        let open = |(path, (terms, is_needed)): (&'a Path, (Terms, bool))| {
            let top = mount::locate(CWD, path).ok()?;
            let stat = fstat(&top).ok()?;
            let owner = if is_jails_id(stat.st_uid) { (0, 0) } else { (stat.st_uid, stat.st_gid) };
            let is_open = |rights: u16| {
                let wanted = u32::from(rights) & stat.st_mode >> 6;
                stat.st_mode & wanted == wanted
            };
            let is_public = is_folder(&stat) && Acl::read(&top).unwrap_or(Acl::of_mode(stat.st_mode)).lets_others_in();
            (!matches!(terms, Terms::Entered(rights) if is_open(rights))).then_some(Item {
                path,
                top,
                owner,
                terms,
                is_needed,
                is_public,
            })
        };
        Ok(Some(Loan { id, reach, items: terms(policy, reach).into_iter().filter_map(open).collect() }))
    }

    /// In the supervisor: lends the files, and becomes the jail's user. Without CAP_SYS_PTRACE, which a container's
    /// root lacks, only that user can read the jail's memory.
    pub fn begin(&self, streams: &Streams) -> Result<()> {
        checkpoint(Step::Identity)?;
        let needed = KEPT.into_iter().chain([Capability::CAP_SETUID, Capability::CAP_SETGID]);
        if let Some(lacking) =
            needed.into_iter().find(|it| !caps::has_cap(None, CapSet::Effective, *it).unwrap_or(false))
        {
            return Err(Error::new(Step::Lending, format!("root has no {lacking} here")));
        }
        let turn = slot::wait_for_turn();
        for item in &self.items {
            let lent = self.lend(item).at(Step::Lending, item.path);
            // Without it the jail gets what any user would, which is never more.
            lent.or_else(|error| if item.is_needed { Err(error) } else { Ok(()) })?;
        }
        drop(turn);
        identity::open_pipes(streams);
        // Some containers leave root no CAP_SETPCAP. With `no_new_privs`, the bounding set gives nothing anyway.
        let _ = capabilities::drop_bounding();
        let (user, group) = (self.id.into(), self.id.into());
        unistd::setgroups(&[])
            .and_then(|()| unistd::setresgid(group, group, group))
            .and_then(|()| prctl::set_keepcaps(true))
            .and_then(|()| unistd::setresuid(user, user, user))
            .and_then(|()| prctl::set_keepcaps(false))
            .during(Step::Identity)?;
        caps::set(None, CapSet::Permitted, &KEPT.into()).map_err(|error| Error::new(Step::Capabilities, error))
    }

    fn lend(&self, item: &Item<'_>) -> io::Result<()> {
        match item.terms {
            Terms::Entered(rights) => self.enter(&item.top, rights),
            Terms::Shared => walk(&item.top, item.path, 0, &|file, path, stat| {
                let is_lent = item.may_share(stat) && !item.is_private(stat) && self.reach.level(path) > Level::Nothing;
                if is_lent { self.share(file) } else { Ok(()) }
            }),
            Terms::Owned | Terms::Given => walk(&item.top, item.path, 0, &|file, _, stat| {
                if stat.st_uid != self.id && item.is_owners(stat) {
                    change_owner(file, (self.id, self.id))
                } else {
                    Ok(())
                }
            }),
        }
    }

    /// Does `work` on a file that the jail may write. If it lies in a shared folder and has no list yet, it gets one,
    /// or else `work` gets root's rights.
    pub fn with_access<T>(&self, file: &Held, work: impl FnOnce() -> T) -> T {
        let item = self.items.iter().rfind(|item| file.path.starts_with(item.path));
        let owed = item.filter(|item| item.terms == Terms::Shared).and_then(|item| Some((item, fstat(&file.fd).ok()?)));
        match owed.filter(|(item, stat)| stat.st_uid != self.id && item.may_share(stat) && !self.is_shared(&file.fd)) {
            Some((item, stat)) if item.is_private(&stat) => return with_capabilities(work),
            Some(_) => drop(with_capabilities(|| self.share(&file.fd))),
            None => {}
        }
        work()
    }

    /// Gives the id those of `rights` that the owner has.
    fn enter(&self, file: &OwnedFd, rights: u16) -> io::Result<()> {
        let acl = Acl::read(file).unwrap_or(Acl::of_mode(fstat(file)?.st_mode));
        let rights = rights & acl.owner;
        Ok(acl.with(self.id, rights).write(file)?)
    }

    fn share(&self, file: &OwnedFd) -> io::Result<()> {
        self.enter(file, 7)
    }

    fn leave(&self, file: &OwnedFd) -> io::Result<()> {
        let acl = Acl::read(file).filter(|acl| acl.names(self.id));
        Ok(acl.map_or(Ok(()), |acl| acl.without(self.id).write(file))?)
    }

    /// Whether `file` names the id in its access list.
    pub fn is_shared(&self, file: &OwnedFd) -> bool {
        Acl::read(file).is_some_and(|acl| acl.names(self.id))
    }

    /// Changes the mode or times of a shared file, as only its owner could. The list follows the new mode.
    pub fn as_owner<T>(&self, file: &OwnedFd, change: impl FnOnce() -> T) -> T {
        with_capabilities(|| {
            let _ = self.leave(file);
            let changed = change();
            let _ = self.share(file);
            changed
        })
    }

    /// Once no process of the jail is left.
    pub fn end(&self) {
        let _turn = slot::wait_for_turn();
        let take_back = |item: &Item<'_>| match item.terms {
            Terms::Given => Ok(()),
            Terms::Entered(_) => self.leave(&item.top),
            Terms::Shared | Terms::Owned => walk(&item.top, item.path, 0, &|file, _, stat| {
                let _ = (item.terms == Terms::Shared).then(|| self.leave(file));
                if stat.st_uid == self.id { change_owner(file, item.owner) } else { Ok(()) }
            }),
        };
        with_capabilities(|| self.items.iter().rev().for_each(|item| _ = take_back(item)));
    }
}
