//! The jail's file tree: an empty, read-only root that holds the grants and nothing else.
//!
//! One tmpfs, the stage, holds the root and every scratch folder, so one size bounds them all. The
//! stage itself is left behind with the host's tree at `pivot_root`.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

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

/// Detached mounts of all that the jail takes from the host, by host path.
pub struct Sources(BTreeMap<PathBuf, OwnedFd>);

impl Sources {
    /// Runs while init still has the launcher's own way through the host's folders.
    pub fn open(policy: &Policy, mut trees: BTreeMap<PathBuf, OwnedFd>) -> Result<Sources> {
        checkpoint(Step::Mount)?;
        let root = mount::locate(CWD, Path::new("/")).during(Step::Mount)?;
        // No mount of ours may show on the host, and `pivot_root` refuses a shared root.
        mount::restrict(root.as_fd(), Attributes::empty()).during(Step::Mount)?;
        for path in
            policy.grants.iter().filter_map(Grant::host_path).map(PathBuf::as_path).chain(DEVICES.map(Path::new))
        {
            if !trees.contains_key(path) {
                trees.insert(path.to_owned(), mount::clone_path(path).at(Step::Mount, path)?);
            }
        }
        Ok(Sources(trees))
    }

    fn take(&mut self, path: &Path) -> io::Result<OwnedFd> {
        self.0.remove(path).ok_or_else(|| io::Error::other("it is granted twice"))
    }
}

struct Builder {
    sources: Sources,
    stage: OwnedFd,
    root: OwnedFd,
    staged: usize,
    /// What Landlock is to allow.
    opened: Vec<(OwnedFd, Rights)>,
    /// Mounts that turn read-only once everything below them is in place.
    to_seal: Vec<OwnedFd>,
}

/// Builds the tree and moves into it. Returns each part of it with the rights that it needs.
pub fn build(policy: &Policy, sources: Sources) -> Result<Vec<(OwnedFd, Rights)>> {
    let mask = umask(Mode::from_bits_truncate(0o022));
    let mut tree = Builder::new(policy, sources).during(Step::Mount)?;
    tree.add_devices().at(Step::Mount, Path::new("/dev"))?;
    checkpoint(Step::Proc)?;
    tree.add_proc().during(Step::Proc)?;

    let mut grants: Vec<&Grant> = policy.grants.iter().collect();
    grants.sort_by_key(|grant| &grant.path);
    for grant in grants {
        tree.add(grant).at(Step::Mount, &grant.path)?;
    }
    checkpoint(Step::Files)?;
    for file in &policy.files {
        tree.add_file(file, policy.grant_for(&file.path)).at(Step::Files, &file.path)?;
    }
    umask(mask);
    tree.enter().at(Step::Mount, Path::new("pivot_root"))
}

impl Builder {
    fn new(policy: &Policy, sources: Sources) -> io::Result<Builder> {
        let size = policy.limits.scratch_bytes.map_or(limits::DEFAULT_SCRATCH.into(), |bytes| bytes.to_string());
        let stage = mount::create("tmpfs", &[("size", &size), ("mode", "755")], mount::INERT)?;
        mount::attach(stage.as_fd(), mount::locate(CWD, Path::new("/"))?.as_fd())?;
        let folder = make_folder(stage.as_fd(), Path::new("root"))?;
        let root = mount::bind(folder.as_fd(), folder.as_fd(), mount::INERT)?;
        let (parent, name) = make_parent(root.as_fd(), Path::new(guards::CLOSED))?;
        mkdirat(parent, name, Mode::empty())?;
        Ok(Builder { sources, stage, root, staged: 0, opened: Vec::new(), to_seal: Vec::new() })
    }

    /// A name on the stage that is not yet taken.
    fn fresh_name(&mut self) -> PathBuf {
        self.staged += 1;
        self.staged.to_string().into()
    }

    /// Mounts `tree` at `path`, making a place for it if there is none.
    fn place(&self, tree: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
        let place = if mount::inspect(tree)?.kind == FileType::Directory {
            make_folder(self.root.as_fd(), path)?
        } else {
            let (parent, name) = make_parent(self.root.as_fd(), path)?;
            match mknodat(&parent, name, SFlag::S_IFREG, Mode::S_IRUSR, 0) {
                Ok(()) | Err(nix::Error::EEXIST) => mount::locate(parent.as_fd(), name.as_ref())?,
                Err(errno) => return Err(errno.into()),
            }
        };
        mount::attach(tree, place.as_fd())
    }

    fn add_host(&mut self, source: &Path, path: &Path, attributes: Attributes, rights: Rights) -> io::Result<()> {
        let tree = self.sources.take(source)?;
        mount::restrict(tree.as_fd(), attributes)?;
        self.place(tree.as_fd(), path)?;
        self.opened.push((tree, rights));
        Ok(())
    }

    fn add_devices(&mut self) -> io::Result<()> {
        for device in DEVICES.map(Path::new) {
            self.add_host(device, device, mount::DEVICE, Rights::Device)?;
        }
        let terminals = mount::create(
            "devpts",
            &[("ptmxmode", "666"), ("mode", "620"), ("max", "256")],
            Attributes::MOUNT_ATTR_NOSUID,
        )?;
        self.place(terminals.as_fd(), Path::new("/dev/pts"))?;
        self.opened.push((terminals, Rights::Device));
        let dev = make_folder(self.root.as_fd(), Path::new("dev"))?;
        Ok(DEVICE_LINKS.iter().try_for_each(|(name, target)| symlinkat(*target, &dev, *name))?)
    }

    /// Read-only, or a child could write its parent's memory. `hidepid` keeps init out of sight.
    fn add_proc(&mut self) -> io::Result<()> {
        let proc =
            mount::create("proc", &[("hidepid", "ptraceable")], mount::READ_ONLY | Attributes::MOUNT_ATTR_NOEXEC)?;
        self.place(proc.as_fd(), Path::new("/proc"))?;
        self.opened.push((proc, Rights::Read));
        Ok(())
    }

    fn add(&mut self, grant: &Grant) -> io::Result<()> {
        let (path, source) = (&grant.path, grant.source.as_ref().unwrap_or(&grant.path));
        match &grant.access {
            Access::Device if DEVICES.iter().any(|device| path == Path::new(device)) => Ok(()),
            Access::System | Access::Read => self.add_host(source, path, mount::READ_ONLY, Rights::Read),
            Access::Write => self.add_host(source, path, mount::INERT, Rights::Write),
            Access::Device => self.add_host(source, path, mount::DEVICE, Rights::Device),
            Access::Socket => self.add_host(source, path, mount::READ_ONLY, Rights::Socket),
            Access::Borrowed => {
                let (lower, upper, work) = (self.put_on_stage(source)?, self.fresh_name(), self.fresh_name());
                [&upper, &work].into_iter().try_for_each(|name| make_folder(self.stage.as_fd(), name).map(drop))?;
                // Where no overlay can be had, the jail starts without the loan, which is never less safe.
                self.add_overlay(path, &lower, &upper, &work).or(Ok(()))
            }
            Access::Scratch | Access::Empty => {
                let name = self.fresh_name();
                let tree = mount::clone(make_folder(self.stage.as_fd(), &name)?.as_fd())?;
                self.place(tree.as_fd(), path)?;
                if grant.access == Access::Empty {
                    self.to_seal.push(tree)
                } else {
                    self.opened.push((tree, Rights::Write))
                }
                Ok(())
            }
            Access::Link { target } => {
                let (parent, name) = make_parent(self.root.as_fd(), path)?;
                match symlinkat(target, parent, name) {
                    Err(nix::Error::EEXIST) => Ok(()),
                    linked => Ok(linked?),
                }
            }
        }
    }

    fn put_on_stage(&mut self, source: &Path) -> io::Result<PathBuf> {
        let (name, tree) = (self.fresh_name(), self.sources.take(source)?);
        mount::restrict(tree.as_fd(), mount::READ_ONLY)?;
        mount::attach(tree.as_fd(), make_folder(self.stage.as_fd(), &name)?.as_fd())?;
        Ok(name)
    }

    /// The layers are named by short paths on the stage, as overlayfs gives `,` and `:` a meaning.
    fn add_overlay(&mut self, path: &Path, lower: &Path, upper: &Path, work: &Path) -> io::Result<()> {
        let [lower, upper, work] = [lower, upper, work].map(Path::to_string_lossy);
        fchdir(&self.stage)?;
        let options = [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work), ("userxattr", "")];
        let overlay = mount::create("overlay", &options, mount::INERT)?;
        self.place(overlay.as_fd(), path)?;
        self.opened.push((overlay, Rights::Write));
        Ok(())
    }

    fn add_file(&mut self, file: &File, grant: Option<&Grant>) -> io::Result<()> {
        let covers_host = grant.is_some_and(|grant| {
            grant.host_path().is_some() && !(grant.access.is_writable() && grant.source.is_some())
        });
        // Only a writable folder that was moved into place, as HOME is, is the jail's own to write in.
        if !covers_host {
            // A file that is still open for writing would keep the root from turning read-only.
            drop(files::write(self.root.as_fd(), &file.path, &file.content)?);
            let written = mount::locate(self.root.as_fd(), file.path.strip_prefix("/").unwrap_or(&file.path))?;
            self.opened.push((written, Rights::Read));
            return Ok(());
        }
        let place = match mount::locate(self.root.as_fd(), file.path.strip_prefix("/").unwrap_or(&file.path)) {
            // There is nothing to replace, and no way to make a place on the host's read-only folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            place => place?,
        };
        let name = self.fresh_name();
        let written = files::write(self.stage.as_fd(), &name, &file.content)?;
        mount::bind(written.as_fd(), place.as_fd(), mount::READ_ONLY).map(drop)
    }

    fn enter(self) -> io::Result<Vec<(OwnedFd, Rights)>> {
        for tree in self.to_seal.iter().chain([&self.root]) {
            mount::seal(tree.as_fd())?;
        }
        // With both arguments the same, the host's tree ends up on top of ours, ready to be detached.
        fchdir(&self.root)?;
        pivot_root(".", ".")?;
        umount2(".", MntFlags::MNT_DETACH)?;
        chdir("/")?;
        Ok(self.opened)
    }
}
