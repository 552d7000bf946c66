//! The stage: one tmpfs that holds the jail's root and every scratch folder, so that one size bounds
//! them all. It is left behind with the host's tree at `pivot_root`.

use std::io;
use std::os::fd::OwnedFd;

use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::fchdir;
use rustix::fs::CWD;

use super::limits;
use super::mount::{self, Attributes};
use crate::Limits;
use crate::files::{self, make_folder};

pub struct Stage {
    tmpfs: OwnedFd,
    names: usize,
}

impl Stage {
    pub fn mount(limits: &Limits) -> io::Result<Stage> {
        let host = mount::locate(CWD, "/")?;
        // No mount of ours may show on the host, and `pivot_root` refuses a shared root.
        mount::restrict(&host, Attributes::empty())?;
        let size = limits.scratch_bytes.map_or(limits::DEFAULT_SCRATCH.into(), |bytes| bytes.to_string());
        let tmpfs = mount::create("tmpfs", &[("size", &size), ("mode", "755")])?;
        mount::attach(&tmpfs, host)?;
        Ok(Stage { tmpfs, names: 0 })
    }

    fn fresh_name(&mut self) -> String {
        self.names += 1;
        self.names.to_string()
    }

    pub fn folder(&mut self) -> io::Result<OwnedFd> {
        let name = self.fresh_name();
        make_folder(&self.tmpfs, name)
    }

    pub fn file(&mut self, content: &[u8]) -> io::Result<OwnedFd> {
        let name = self.fresh_name();
        files::write(&self.tmpfs, name.as_ref(), content)
    }

    /// A detached overlay of `lower`. Its changes go to `kept` if that can carry them, and else to the stage.
    pub fn overlay(&mut self, lower: OwnedFd, kept: Option<OwnedFd>) -> io::Result<OwnedFd> {
        mount::restrict(&lower, mount::READ_ONLY)?;
        let lower = self.put(lower)?;
        if let Some(kept) = kept
            && let Ok(overlay) = self.put(kept).and_then(|changes| self.join_layers(&lower, &changes, &[]))
        {
            return Ok(overlay);
        }
        let changes = self.fresh_name();
        self.join_layers(&lower, &changes, &[])
    }

    /// A detached overlay whose changes go to `kept` or nowhere. Without `volatile`, its end would sync that filesystem.
    pub fn layered(&mut self, lower: OwnedFd, kept: OwnedFd) -> io::Result<OwnedFd> {
        mount::restrict(&lower, mount::READ_ONLY)?;
        let (lower, changes) = (self.put(lower)?, self.put(kept)?);
        self.join_layers(&lower, &changes, &[("volatile", "")])
    }

    /// Mounts `tree` on the stage, and returns its name there.
    fn put(&mut self, tree: OwnedFd) -> io::Result<String> {
        let name = self.fresh_name();
        mount::restrict(&tree, mount::INERT)?;
        mount::attach(tree, make_folder(&self.tmpfs, &name)?)?;
        Ok(name)
    }

    /// The layers are named by short paths on the stage, as overlayfs gives `,` and `:` a meaning.
    fn join_layers(&self, lower: &str, changes: &str, more: &[(&str, &str)]) -> io::Result<OwnedFd> {
        let (upper, work) = (format!("{changes}/upper"), format!("{changes}/work"));
        make_folder(&self.tmpfs, &upper)?;
        make_folder(&self.tmpfs, &work)?;
        fchdir(&self.tmpfs)?;
        // A user namespace needs `userxattr`, and the kernel refuses `redirect_dir` beside it.
        let options = [("lowerdir", lower), ("upperdir", &upper), ("workdir", &work), ("userxattr", "")];
        let overlay = mount::create("overlay", &[&options, more].concat())?;
        // An overlay that cannot use its work folder is mounted all the same, read-only.
        if fstatvfs(&overlay)?.flags().contains(FsFlags::ST_RDONLY) {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        Ok(overlay)
    }
}
