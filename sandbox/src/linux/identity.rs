//! Who the jail is, inside and to the host.
//!
//! An ordinary user's jail is that user. Root's jail is an id that owns nothing, and root lends it
//! the granted folders through mounts that are idmapped to each folder's owner. A second such id is
//! uid 0 inside. The system's folders are idmapped to it, so that they show as root's, while the
//! host's real root has no id in the jail.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::fd::OwnedFd;
use std::{fs, io};

use nix::sys::stat::{Mode, fchmod, fstat};
use nix::sys::statfs::{FsType, fstatfs};
use nix::sys::wait::waitpid;
use nix::unistd::{self, Gid, Pid, Uid};

use super::mount;
use super::sources::{self, Source};
use crate::error::{During, Error, Result, Step};
use crate::supervisor::Streams;
use crate::switches::checkpoint;
use crate::{Access, Policy, process};

/// The uid and gid inside root's jail. Never 0: programs take that to mean that they may do anything.
const INSIDE_FOR_ROOT: u32 = 1000;
/// Host ids for root's jail, best first: one that no convention hands out, then one that a
/// container with only 65,536 ids still has. The id below each stands in for root.
const UNOWNED: [u32; 2] = [0x7000_b419, 65533];
const ROOT: Ids = (0, 0);
/// What the kernel shows for an id that has no mapping.
const OVERFLOW: u32 = 65534;
const PIPEFS: FsType = FsType(0x5049_5045);

/// A uid and a gid.
type Ids = (u32, u32);

#[derive(Debug, Clone, Copy)]
pub struct Identity {
    inside: Ids,
    host: Ids,
    lent: bool,
}

/// The uid and gid that a command sees as its own in a jail that this process starts.
pub fn jail_ids() -> (u32, u32) {
    match (unistd::geteuid().as_raw(), unistd::getegid().as_raw()) {
        (0, _) => (INSIDE_FOR_ROOT, INSIDE_FOR_ROOT),
        (uid, 0) => (uid, INSIDE_FOR_ROOT),
        ids => ids,
    }
}

/// What `id` is in the parent user namespace, by one of this process's maps.
fn in_parent(map: &str, id: u32) -> Option<u64> {
    map.lines().find_map(|line| {
        let numbers: Vec<u64> = line.split_whitespace().filter_map(|number| number.parse().ok()).collect();
        let &[first, outer, count] = numbers.as_slice() else { return None };
        (first..first + count).contains(&id.into()).then(|| outer + u64::from(id) - first)
    })
}

fn own_map() -> String {
    // A kernel without user namespaces has no such file.
    fs::read_to_string("/proc/self/uid_map").unwrap_or(format!("0 0 {}", u32::MAX))
}

/// For root: whether it is root outside this user namespace too.
pub fn is_hosts_root() -> bool {
    in_parent(&own_map(), 0) == Some(0)
}

/// The first of these ids that this user namespace has, with the one below it.
pub fn first_mapped(ids: [u32; 2]) -> Result<u32> {
    let map = own_map();
    ids.into_iter().find(|id| in_parent(&map, *id).and(in_parent(&map, id - 1)).is_some()).ok_or_else(|| {
        Error::new(
            Step::Identity,
            "this user namespace has no id but root's; run brig outside it, or as an ordinary user",
        )
    })
}

/// The kernel's own files are the real root's, whatever a user namespace calls that user.
pub fn refuse_disguised_root() -> Result<()> {
    let own = unistd::geteuid().as_raw();
    if ![0, OVERFLOW].contains(&own) && nix::sys::stat::stat("/proc/cpuinfo").is_ok_and(|stat| stat.st_uid == own) {
        let cause = "this user is the host's root under another id; run brig outside that user namespace";
        return Err(Error::new(Step::Identity, cause));
    }
    Ok(())
}

/// `> /dev/stdout` opens a pipe anew, which only its owner may. It has no other name to find it by.
pub fn open_pipes(streams: &Streams) {
    for fd in streams.iter().flatten().filter(|fd| fstatfs(fd).is_ok_and(|fs| fs.filesystem_type() == PIPEFS)) {
        let _ = fchmod(fd, Mode::from_bits_truncate(0o666));
    }
}

/// Each pair is the ids inside, and on the host.
fn write_maps(pid: Pid, pairs: &[(Ids, Ids)]) -> io::Result<()> {
    let lines = |id: fn(&Ids) -> u32| {
        String::from_iter(pairs.iter().map(|(inside, host)| format!("{} {} 1\n", id(inside), id(host))))
    };
    fs::write(format!("/proc/{pid}/uid_map"), lines(|ids| ids.0))?;
    fs::write(format!("/proc/{pid}/gid_map"), lines(|ids| ids.1))
}

impl Identity {
    pub fn choose() -> Result<Identity> {
        let own = Identity {
            inside: jail_ids(),
            host: (unistd::geteuid().as_raw(), unistd::getegid().as_raw()),
            lent: false,
        };
        if own.host.0 != 0 {
            return refuse_disguised_root().map(|()| own);
        }
        // Root of a rootless container is an ordinary user to the host, and may not idmap its mounts.
        if !is_hosts_root() {
            return Ok(own);
        }
        first_mapped(UNOWNED).map(|id| Identity { host: (id, id), lent: true, ..own })
    }

    /// Whether what the jail writes lands as another's, so that it must not set a setuid bit.
    pub fn is_lent(&self) -> bool {
        self.lent
    }

    /// In init's parent: maps the new user namespace of `init`.
    pub fn map(&self, init: Pid) -> Result<()> {
        checkpoint(Step::Identity)?;
        if !self.lent {
            // The kernel's condition for an unprivileged gid map.
            fs::write(format!("/proc/{init}/setgroups"), "deny").during(Step::Identity)?;
        }
        let root = self.lent.then(|| (ROOT, self.stand_in_for_root()));
        write_maps(init, &Vec::from_iter(root.into_iter().chain([(self.inside, self.host)]))).during(Step::Identity)
    }

    fn stand_in_for_root(&self) -> Ids {
        (self.host.0 - 1, self.host.1 - 1)
    }

    /// In init: becomes the jail's user. Capabilities stay, as init never was the namespace's root.
    pub fn assume(&self) -> Result<()> {
        if self.lent {
            let (uid, gid) = self.inside;
            let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
            unistd::setgroups(&[]).during(Step::Identity)?;
            unistd::setresgid(gid, gid, gid).during(Step::Identity)?;
            unistd::setresuid(uid, uid, uid).during(Step::Identity)?;
        }
        // This closes init to tracing and to /proc, and hides it there.
        nix::sys::prctl::set_dumpable(false).during(Step::Identity)
    }

    /// For root, outside the namespaces: the policy's sources, idmapped.
    pub fn lend<'a>(&self, policy: &'a Policy, streams: &Streams) -> Result<Vec<Source<'a>>> {
        let sources = sources::open(policy)?;
        let mut namespaces = Namespaces::default();
        for Source { grant, tree, changes } in &sources {
            for tree in tree.iter().chain(changes) {
                let owner = fstat(tree).map(|stat| (stat.st_uid, stat.st_gid)).during(Step::Mount)?;
                let (owner, shown) = match grant.access {
                    Access::System => (ROOT, self.stand_in_for_root()),
                    _ => (owner, self.host),
                };
                let idmapped = mount::idmap(tree, namespaces.mapping(owner, shown)?);
                // Without the map the jail gets what any user would, which is never more.
                if let Some(path) = grant.host_path().filter(|_| grant.access.is_writable()) {
                    checkpoint(Step::IdmappedMount)?;
                    idmapped.at(Step::IdmappedMount, path)?;
                }
            }
        }
        open_pipes(streams);
        Ok(sources)
    }
}

/// The user namespaces that give idmapped mounts their maps.
#[derive(Default)]
struct Namespaces(BTreeMap<(Ids, Ids), OwnedFd>);

impl Namespaces {
    fn mapping(&mut self, owner: Ids, host: Ids) -> Result<&OwnedFd> {
        Ok(match self.0.entry((owner, host)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(user_namespace(owner, host).during(Step::Namespaces)?),
        })
    }
}

/// A user namespace that maps `inside` to `host`. Only a process can make one, so a child does, and
/// exits at once: until it is reaped, its credentials still hold the namespace.
fn user_namespace(inside: Ids, host: Ids) -> io::Result<OwnedFd> {
    let Some(child) = process::fork_into(libc::CLONE_NEWUSER)? else { process::exit(0) };
    let namespace =
        write_maps(child, &[(inside, host)]).and_then(|()| fs::File::open(format!("/proc/{child}/ns/user")));
    let _ = waitpid(child, None);
    Ok(namespace?.into())
}

#[cfg(test)]
mod tests {
    use super::in_parent;

    #[test]
    fn an_id_map_is_read_by_ranges() {
        let rootless = "         0       1000          1\n         1     100000      65536\n";
        assert_eq!(in_parent(rootless, 0), Some(1000));
        assert_eq!(in_parent(rootless, 65533), Some(165532));
        assert_eq!(in_parent(rootless, 70000), None);
        assert_eq!(in_parent("0 0 4294967295\n", 0x7000_b419), Some(0x7000_b419));
    }
}
