//! The jail's file tree: an empty, read-only root that holds the grants and nothing else.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::readlinkat;
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::{Mode, fstat, mkdirat, umask};
use nix::unistd::{Gid, Uid, UnlinkatFlags, chdir, fchdir, fchown, geteuid, pivot_root, symlinkat, unlinkat};
use rustix::fs::{CWD, FileType};

use super::cgroup_view::Hierarchy;
use super::landlock::Rights;
use super::mount::{self, Attributes};
use super::sources::Source;
use super::stage::Stage;
use super::{HOST_NAME, guards};
use crate::error::{During, Result, Step};
use crate::files::{self, make_folder, make_parent};
use crate::switches::checkpoint;
use crate::{Access, File, Grant, Policy};

pub const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

struct Builder {
    stage: Stage,
    root: OwnedFd,
    /// The ids of the mounts that are the jail's own, and in which an earlier jail may have left anything.
    own: Vec<u64>,
    /// What Landlock is to allow.
    opened: Vec<(OwnedFd, Rights)>,
    /// Mounts that turn read-only once everything below them is in place.
    to_seal: Vec<OwnedFd>,
}

/// Builds the tree and moves into it. Returns each part of it with the rights that it needs.
pub fn build(policy: &Policy, mut sources: Vec<Source<'_>>, cgroups: &[Hierarchy]) -> Result<Vec<(OwnedFd, Rights)>> {
    checkpoint(Step::Mount)?;
    let mask = umask(Mode::from_bits_truncate(0o022));
    let mut tree = Builder::new(policy).during(Step::Mount)?;
    tree.add_devices().at(Step::Mount, Path::new("/dev"))?;
    checkpoint(Step::Proc)?;
    tree.add_proc().during(Step::Proc)?;
    for hierarchy in cgroups {
        tree.add_cgroup(hierarchy).at(Step::Mount, &hierarchy.mount_point)?;
    }

    sources.sort_by_key(|source| &source.grant.path);
    for source in sources {
        let path = &source.grant.path;
        tree.add(source).at(Step::Mount, path)?;
    }
    checkpoint(Step::Files)?;
    for path in policy.owner_checked.iter().map(Path::new) {
        tree.take_ownership(path).at(Step::Files, path)?;
    }
    let name_file = Path::new("/etc/hostname");
    tree.cover(name_file, format!("{HOST_NAME}\n").as_bytes()).at(Step::Files, name_file)?;
    for file in &policy.files {
        tree.add_file(file, policy.grant_for(&file.path)).at(Step::Files, &file.path)?;
    }
    umask(mask);
    tree.enter().at(Step::Mount, Path::new("pivot_root"))
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// Only root's jail has an id for root. In any other, the file stays its user's.
fn give_to_root(file: &OwnedFd) {
    let _ = fchown(file, Some(Uid::from_raw(0)), Some(Gid::from_raw(0)));
}

impl Builder {
    fn new(policy: &Policy) -> io::Result<Builder> {
        let mut stage = Stage::mount(&policy.limits)?;
        let folder = stage.folder()?;
        let root = mount::bind(&folder, &folder, mount::INERT)?;
        let (parent, name) = make_parent(&root, Path::new(guards::CLOSED))?;
        mkdirat(parent, name, Mode::empty())?;
        Ok(Builder { stage, root, own: Vec::new(), opened: Vec::new(), to_seal: Vec::new() })
    }

    /// Makes the folders above `path`, which is to be a `kind` of file. Returns the last, and the name in it.
    fn make_way<'a>(&self, path: &'a Path, kind: FileType) -> io::Result<(OwnedFd, &'a OsStr)> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        let mut folder = self.root.try_clone()?;
        for step in path.parent().into_iter().flatten().skip(1) {
            self.remove_unless(FileType::Directory, &folder, step)?;
            folder = make_folder(&folder, step)?;
        }
        self.remove_unless(kind, &folder, name)?;
        Ok((folder, name))
    }

    /// Removes what an earlier jail left at `name`, unless it is of the `wanted` kind. It would fail every later launch.
    fn remove_unless(&self, wanted: FileType, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        if !self.is_own(folder)? {
            return Ok(());
        }
        match mount::locate(folder, name).and_then(mount::inspect) {
            Ok(found) if found.kind == wanted || found.is_mount => Ok(()),
            Ok(found) if found.kind == FileType::Directory => {
                fchdir(folder)?;
                std::fs::remove_dir_all(name)
            }
            Ok(_) => Ok(unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?),
            Err(_) => Ok(()),
        }
    }

    fn is_own(&self, folder: &OwnedFd) -> io::Result<bool> {
        Ok(self.own.contains(&mount::inspect(folder)?.mount_id))
    }

    /// Mounts `tree` at `path`, making a place for it if there is none.
    fn place(&self, tree: &OwnedFd, path: &Path) -> io::Result<()> {
        let is_folder = mount::inspect(tree)?.kind == FileType::Directory;
        let (parent, name) =
            self.make_way(path, if is_folder { FileType::Directory } else { FileType::RegularFile })?;
        mount::attach_at(tree, &parent, name)
    }

    fn add_tree(&mut self, tree: OwnedFd, path: &Path, attributes: Attributes, rights: Rights) -> io::Result<()> {
        mount::restrict(&tree, attributes)?;
        self.place(&tree, path)?;
        self.opened.push((tree, rights));
        Ok(())
    }

    fn add_devices(&mut self) -> io::Result<()> {
        for device in DEVICES.map(Path::new) {
            self.add_tree(mount::clone_path(device)?, device, mount::DEVICE, Rights::Device)?;
        }
        let terminals = mount::create("devpts", &[("ptmxmode", "666"), ("mode", "620"), ("max", "256")])?;
        self.add_tree(terminals, Path::new("/dev/pts"), Attributes::MOUNT_ATTR_NOSUID, Rights::Device)?;
        let dev = make_folder(&self.root, "dev")?;
        Ok(DEVICE_LINKS.iter().try_for_each(|(name, target)| symlinkat(*target, &dev, *name))?)
    }

    /// Read-only, or a child could write its parent's memory. `hidepid` keeps init out of sight.
    fn add_proc(&mut self) -> io::Result<()> {
        let proc = mount::create("proc", &[("hidepid", "ptraceable")])?;
        self.add_tree(proc, Path::new("/proc"), mount::READ_ONLY | Attributes::MOUNT_ATTR_NOEXEC, Rights::Read)
    }

    fn add_cgroup(&mut self, Hierarchy { mount_point, controllers, copy }: &Hierarchy) -> io::Result<()> {
        let kind = if controllers.is_empty() { "cgroup2" } else { "cgroup" };
        let options = Vec::from_iter(controllers.iter().map(|name| (name.as_str(), "")));
        // A security module may refuse it, and the jail is no less safe without.
        let Ok(real) = mount::create(kind, &options) else { return Ok(()) };
        // Controllers that share a hierarchy each have a link to it.
        for name in controllers.iter().filter(|_| controllers.len() > 1) {
            self.add_link(controllers.join(",").as_ref(), &mount_point.with_file_name(name))?;
        }
        let Some(copy) = copy else { return self.add_tree(real, mount_point, mount::READ_ONLY, Rights::Read) };
        mount::seal(&real)?;
        self.place(&real, mount_point)?;
        let folder = self.stage.folder()?;
        for (name, content) in copy {
            files::write(&folder, name.as_ref(), content)?;
        }
        self.add_tree(mount::clone(folder)?, mount_point, mount::READ_ONLY, Rights::Read)
    }

    fn add(&mut self, Source { grant, tree, changes }: Source<'_>) -> io::Result<()> {
        let path = &grant.path;
        let tree = tree.map_or_else(|| mount::clone(self.stage.folder()?), Ok)?;
        match &grant.access {
            Access::Device if DEVICES.iter().any(|device| path == Path::new(device)) => Ok(()),
            Access::System | Access::Read => self.add_tree(tree, path, mount::READ_ONLY, Rights::Read),
            Access::Write if grant.source.is_some() => self.add_own(tree, path),
            Access::Write | Access::Scratch => self.add_tree(tree, path, mount::INERT, Rights::Write),
            Access::Device => self.add_tree(tree, path, mount::DEVICE, Rights::Device),
            Access::Socket => self.add_tree(tree, path, mount::READ_ONLY, Rights::Socket),
            Access::Borrowed | Access::Cached { .. } => match self.stage.overlay(tree.try_clone()?, changes) {
                Ok(overlay) => self.add_own(overlay, path),
                // overlayfs refuses a folder with a mount in it, for one. The jail can then still read it.
                Err(_) => self.add_tree(mount::clone(tree)?, path, mount::READ_ONLY, Rights::Read),
            },
            Access::Layered { .. } => {
                let overlay = self.stage.layered(tree, changes.ok_or(io::ErrorKind::NotFound)?)?;
                self.add_own(overlay, path)
            }
            Access::Empty => self.place(&tree, path).map(|()| self.to_seal.push(tree)),
            Access::Link { target } => self.add_link(target, path),
        }
    }

    fn add_own(&mut self, tree: OwnedFd, path: &Path) -> io::Result<()> {
        let id = mount::inspect(&tree)?.mount_id;
        self.add_tree(tree, path, mount::INERT, Rights::Write).map(|()| self.own.push(id))
    }

    fn add_link(&self, target: &Path, path: &Path) -> io::Result<()> {
        let (parent, name) = self.make_way(path, FileType::Symlink)?;
        if self.is_own(&parent)? && readlinkat(&parent, name).is_ok_and(|earlier| earlier != target) {
            unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir)?;
        }
        match symlinkat(target, parent, name) {
            Err(nix::Error::EEXIST) => Ok(()),
            linked => Ok(linked?),
        }
    }

    fn add_file(&mut self, file: &File, grant: Option<&Grant>) -> io::Result<()> {
        let is_own = |grant: &Grant| grant.access.is_overlay() || grant.access.is_writable() && grant.source.is_some();
        if grant.is_some_and(|grant| grant.host_path().is_some() && !is_own(grant)) {
            return self.cover(&file.path, file.content.as_bytes());
        }
        match self.write_file(file) {
            // Where the overlay was refused, the folder is the host's own after all.
            Err(error)
                if error.kind() == io::ErrorKind::ReadOnlyFilesystem
                    && grant.is_some_and(|it| it.access.is_overlay()) =>
            {
                self.cover(&file.path, file.content.as_bytes())
            }
            written => written,
        }
    }

    fn write_file(&mut self, file: &File) -> io::Result<()> {
        let (parent, name) = self.make_way(&file.path, FileType::RegularFile)?;
        // A file that is still open for writing would keep the root from turning read-only.
        drop(files::write(&parent, name.as_ref(), file.content.as_bytes())?);
        self.opened.push((mount::locate(parent, name)?, Rights::Read));
        Ok(())
    }

    /// Shows `content` in place of a file of the host's.
    fn cover(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let place = match self.locate(path) {
            // There is nothing to replace, and no way to make a place on the host's read-only folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            place => place?,
        };
        let copy = self.stage.file(content)?;
        give_to_root(&copy);
        mount::bind(copy, place, mount::READ_ONLY).map(drop)
    }

    /// Covers a file whose owner has no id in the jail with a copy, if any user may read it.
    fn take_ownership(&mut self, path: &Path) -> io::Result<()> {
        let Ok(stat) = self.locate(path).and_then(|file| Ok(fstat(file)?)) else { return Ok(()) };
        let is_public =
            FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile && stat.st_mode & libc::S_IROTH != 0;
        if !is_public || [0, geteuid().as_raw()].contains(&stat.st_uid) {
            return Ok(());
        }
        let mut content = Vec::new();
        mount::open(&self.root, relative(path))?.read_to_end(&mut content)?;
        self.cover(path, &content)
    }

    fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        mount::locate(&self.root, relative(path))
    }

    fn enter(mut self) -> io::Result<Vec<(OwnedFd, Rights)>> {
        for tree in self.to_seal.iter().chain([&self.root]) {
            mount::seal(tree)?;
        }
        // With both arguments the same, the host's tree ends up on top of ours, ready to be detached.
        fchdir(&self.root)?;
        pivot_root(".", ".")?;
        // Each call takes off only the topmost mount, and the stage lies on the host's root. `/..` would
        // lead into any that stayed.
        while mount::inspect(mount::locate(CWD, "/..")?)?.mount_id != mount::inspect(&self.root)?.mount_id {
            umount2(".", MntFlags::MNT_DETACH)?;
        }
        chdir("/")?;
        self.opened.push((self.root, Rights::List));
        Ok(self.opened)
    }
}
