//! Host sockets inside a granted folder, on kernels whose Landlock cannot refuse them.
//!
//! A read-only mount does not stop `connect`. So init reads the host's table of bound sockets at the
//! start and on every patrol, and masks those that the jail can see.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{During, Result, Step};
use crate::{Access, Policy};

/// The first Landlock ABI that controls connections to named sockets.
const COVERED_FROM: u32 = 9;

/// `/proc/net/unix`, opened before the namespaces are made, so that it shows the host's network namespace.
pub struct HostSockets(File);

impl HostSockets {
    pub fn unless_landlock_covers(abi: u32) -> Result<Option<HostSockets>> {
        let open = || File::open("/proc/net/unix").map(HostSockets).at(Step::Guard, Path::new("/proc/net/unix"));
        (abi < COVERED_FROM).then(open).transpose()
    }

    /// The paths that the host's sockets were bound at.
    pub fn bound(&mut self) -> Result<BTreeSet<PathBuf>> {
        let mut table = Vec::new();
        self.0.rewind().and_then(|()| self.0.read_to_end(&mut table)).during(Step::Guard)?;
        let lines = table.split(|byte| *byte == b'\n');
        let paths = lines.filter_map(|line| Some(&line[line.windows(2).position(|pair| pair == b" /")? + 1..]));
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }

    pub fn exposed(&mut self, policy: &Policy) -> Result<Vec<PathBuf>> {
        let is_exposed = |path: &PathBuf| {
            policy.grant_for(path).is_some_and(|grant| grant.host_path().is_some() && grant.access != Access::Socket)
        };
        Ok(self.bound()?.into_iter().filter_map(|path| path.canonicalize().ok()).filter(is_exposed).collect())
    }
}
