//! The jail's file tree: an empty, read-only root that holds the grants and nothing else.
//!
//! One tmpfs, the stage, holds the root and every scratch folder, so one size bounds them all. The
//! stage itself is left behind with the host's tree at `pivot_root`.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::mount::{MntFlags, umount2};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat, umask};
use nix::unistd::{chdir, fchdir, pivot_root, symlinkat};
use rustix::fs::{CWD, FileType};

use super::landlock::Rights;
use super::mount::{self, Attributes};
use super::{guards, limits};
use crate::error::{During, Result, Step};
use crate::files::{self, make_folder, make_parent};
use crate::switches::checkpoint;
use crate::{Access, File, Grant, Policy};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// A grant, with a detached mount of the host's path if it has one.
pub struct Source<'a> {
    pub grant: &'a Grant,
    pub tree: Option<OwnedFd>,
}

/// Runs while this process still has the launcher's own way through the host's folders.
pub fn open_sources(policy: &Policy) -> Result<Vec<Source<'_>>> {
    let open = |grant| {
        let tree = Grant::host_path(grant).map(|path| mount::clone_path(path).at(Step::Mount, path)).transpose()?;
        Ok(Source { grant, tree })
    };
    policy.grants.iter().map(open).collect()
}

struct Builder {
    stage: OwnedFd,
    root: OwnedFd,
    staged: usize,
    /// What Landlock is to allow.
    opened: Vec<(OwnedFd, Rights)>,
    /// Mounts that turn read-only once everything below them is in place.
    to_seal: Vec<OwnedFd>,
}

/// Builds the tree and moves into it. Returns each part of it with the rights that it needs.
pub fn build(policy: &Policy, mut sources: Vec<Source<'_>>) -> Result<Vec<(OwnedFd, Rights)>> {
    checkpoint(Step::Mount)?;
    let mask = umask(Mode::from_bits_truncate(0o022));
    let mut tree = Builder::new(policy).during(Step::Mount)?;
    tree.add_devices().at(Step::Mount, Path::new("/dev"))?;
    checkpoint(Step::Proc)?;
    tree.add_proc().during(Step::Proc)?;

    sources.sort_by_key(|source| &source.grant.path);
    for source in sources {
        let path = &source.grant.path;
        tree.add(source).at(Step::Mount, path)?;
    }
    checkpoint(Step::Files)?;
    for file in &policy.files {
        tree.add_file(file, policy.grant_for(&file.path)).at(Step::Files, &file.path)?;
    }
    umask(mask);
    tree.enter().at(Step::Mount, Path::new("pivot_root"))
}

impl Builder {
    fn new(policy: &Policy) -> io::Result<Builder> {
        let host = mount::locate(CWD, "/")?;
        // No mount of ours may show on the host, and `pivot_root` refuses a shared root.
        mount::restrict(&host, Attributes::empty())?;
        let size = policy.limits.scratch_bytes.map_or(limits::DEFAULT_SCRATCH.into(), |bytes| bytes.to_string());
        let stage = mount::create("tmpfs", &[("size", &size), ("mode", "755")])?;
        mount::attach(&stage, host)?;
        let folder = make_folder(&stage, "root")?;
        let root = mount::bind(&folder, &folder, mount::INERT)?;
        let (parent, name) = make_parent(&root, Path::new(guards::CLOSED))?;
        mkdirat(parent, name, Mode::empty())?;
        Ok(Builder { stage, root, staged: 0, opened: Vec::new(), to_seal: Vec::new() })
    }

    /// A name on the stage that is not yet taken.
    fn fresh_name(&mut self) -> String {
        self.staged += 1;
        self.staged.to_string()
    }

    /// A new folder on the stage, and its name.
    fn fresh_folder(&mut self) -> io::Result<(OwnedFd, String)> {
        let name = self.fresh_name();
        Ok((make_folder(&self.stage, &name)?, name))
    }

    /// Mounts `tree` at `path`, making a place for it if there is none.
    fn place(&self, tree: &OwnedFd, path: &Path) -> io::Result<()> {
        let place = if mount::inspect(tree)?.kind == FileType::Directory {
            make_folder(&self.root, path)?
        } else {
            let (parent, name) = make_parent(&self.root, path)?;
            match mknodat(&parent, name, SFlag::S_IFREG, Mode::S_IRUSR, 0) {
                Ok(()) | Err(nix::Error::EEXIST) => mount::locate(&parent, name)?,
                Err(errno) => return Err(errno.into()),
            }
        };
        mount::attach(tree, &place)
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

    fn add(&mut self, Source { grant, tree }: Source<'_>) -> io::Result<()> {
        let path = &grant.path;
        let tree = tree.map_or_else(|| mount::clone(self.fresh_folder()?.0), Ok)?;
        match &grant.access {
            Access::Device if DEVICES.iter().any(|device| path == Path::new(device)) => Ok(()),
            Access::System | Access::Read => self.add_tree(tree, path, mount::READ_ONLY, Rights::Read),
            Access::Write | Access::Scratch => self.add_tree(tree, path, mount::INERT, Rights::Write),
            Access::Device => self.add_tree(tree, path, mount::DEVICE, Rights::Device),
            Access::Socket => self.add_tree(tree, path, mount::READ_ONLY, Rights::Socket),
            Access::Borrowed => self.add_overlay(tree, path),
            Access::Empty => self.place(&tree, path).map(|()| self.to_seal.push(tree)),
            Access::Link { target } => self.add_link(target, path),
        }
    }

    fn add_link(&self, target: &Path, path: &Path) -> io::Result<()> {
        let (parent, name) = make_parent(&self.root, path)?;
        match symlinkat(target, parent, name) {
            Err(nix::Error::EEXIST) => Ok(()),
            linked => Ok(linked?),
        }
    }

    /// The layers are named by short paths on the stage, as overlayfs gives `,` and `:` a meaning.
    fn add_overlay(&mut self, tree: OwnedFd, path: &Path) -> io::Result<()> {
        let ((place, lower), (_, upper), (_, work)) =
            (self.fresh_folder()?, self.fresh_folder()?, self.fresh_folder()?);
        mount::restrict(&tree, mount::READ_ONLY)?;
        mount::attach(tree, place)?;
        fchdir(&self.stage)?;
        let options = [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work), ("userxattr", "")];
        // Where no overlay can be had, the jail starts without the loan, which is never less safe.
        mount::create("overlay", &options)
            .and_then(|overlay| self.add_tree(overlay, path, mount::INERT, Rights::Write))
            .or(Ok(()))
    }

    fn add_file(&mut self, file: &File, grant: Option<&Grant>) -> io::Result<()> {
        // Only a writable folder that was moved into place, as HOME is, is the jail's own to write in.
        let is_own =
            |grant: &Grant| grant.host_path().is_none() || grant.access.is_writable() && grant.source.is_some();
        if !grant.is_none_or(is_own) {
            return self.cover(&file.path, &file.content);
        }
        // A file that is still open for writing would keep the root from turning read-only.
        drop(files::write(&self.root, &file.path, &file.content)?);
        self.opened.push((self.locate(&file.path)?, Rights::Read));
        Ok(())
    }

    /// Shows `content` in place of a file of the host's.
    fn cover(&mut self, path: &Path, content: &str) -> io::Result<()> {
        let place = match self.locate(path) {
            // There is nothing to replace, and no way to make a place on the host's read-only folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            place => place?,
        };
        let name = self.fresh_name();
        mount::bind(files::write(&self.stage, name.as_ref(), content)?, place, mount::READ_ONLY).map(drop)
    }

    fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        mount::locate(&self.root, path.strip_prefix("/").unwrap_or(path))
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
