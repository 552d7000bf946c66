//! Landlock, the second wall: even a path that a mount exposed by mistake needs a rule here.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rustix::fs::{CWD, FileType};

use super::mount;
use crate::Policy;
use crate::error::{During, Error, Result, Step};
use crate::jail::Stdio;
use crate::switches::{self, checkpoint};

/// Before ABI 2, no file can be renamed into another folder.
const OLDEST: u32 = 2;
const ASK_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy)]
pub enum Rights {
    Read,
    Write,
    Device,
    Socket,
}

/// The running kernel's Landlock ABI, if it is one that the jail can be built on.
pub fn abi() -> Result<u32> {
    // SAFETY: with this flag the call takes a null pointer, and only returns a number.
    let answer =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_VERSION) };
    let mut abi = nix::Error::result(answer).during(Step::Landlock)? as u32;
    if let Some(cap) = switches::value("BRIG_TEST_LANDLOCK_ABI").and_then(|cap| cap.parse().ok()) {
        abi = abi.min(cap);
    }
    if abi < OLDEST {
        return Err(Error::new(Step::Landlock, format!("this kernel has ABI {abi}, and brig needs {OLDEST}")));
    }
    Ok(abi)
}

impl Rights {
    /// `ResolveUnix` goes to granted sockets alone. It is not needed for those that the jail makes.
    fn bits(self, abi: ABI) -> BitFlags<AccessFs> {
        let wanted = match self {
            Rights::Read => AccessFs::from_read(abi),
            Rights::Write => {
                AccessFs::from_all(abi) & !(AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::IoctlDev)
            }
            Rights::Device => {
                AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::ReadDir | AccessFs::Truncate | AccessFs::IoctlDev
            }
            Rights::Socket => AccessFs::ResolveUnix | AccessFs::ReadFile,
        };
        wanted & AccessFs::from_all(abi)
    }
}

fn failed(error: RulesetError) -> Error {
    Error::new(Step::Landlock, error)
}

/// The kernel's ruleset. It is one object, whichever process holds its descriptor: init adds the rules
/// after the command's process has been forked with it.
pub struct Rules {
    abi: ABI,
    ruleset: RulesetCreated,
}

impl Rules {
    /// Allows nothing yet, of every right that this ABI can withhold.
    pub fn new(abi: u32, policy: &Policy) -> Result<Rules> {
        let abi = ABI::from(abi as i32);
        let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset = ruleset.handle_access(AccessFs::from_all(abi)).map_err(failed)?;
        if !Scope::from_all(abi).is_empty() {
            ruleset = ruleset.scope(Scope::from_all(abi)).map_err(failed)?;
        }
        if !policy.allow_binding && AccessNet::from_all(abi).contains(AccessNet::BindTcp) {
            ruleset = ruleset.handle_access(AccessNet::BindTcp).map_err(failed)?;
        }
        Ok(Rules { abi, ruleset: ruleset.create().map_err(failed)? })
    }

    /// Adds the rules for the tree that was built.
    pub fn allow(&mut self, opened: Vec<(OwnedFd, Rights)>, stdio: &Stdio) -> Result<()> {
        let abi = self.abi;
        let mut allow = |place: BorrowedFd<'_>, mut bits: BitFlags<AccessFs>| -> Result<()> {
            if mount::inspect(place).during(Step::Landlock)?.kind != FileType::Directory {
                bits &= AccessFs::from_file(abi);
            }
            (&mut self.ruleset).add_rule(PathBeneath::new(place, bits)).map(drop).map_err(failed)
        };
        allow(mount::locate(CWD, Path::new("/")).during(Step::Landlock)?.as_fd(), AccessFs::ReadDir.into())?;
        for (place, rights) in &opened {
            allow(place.as_fd(), rights.bits(abi))?;
        }
        // /dev/stdout and its like open a redirected file anew. They may, for what it was opened for.
        for (_, fd) in stdio.fds().filter(|(_, fd)| {
            mount::inspect(*fd).is_ok_and(|facts| facts.kind == FileType::RegularFile && facts.links > 0)
        }) {
            let mode =
                OFlag::from_bits_truncate(fcntl(fd, FcntlArg::F_GETFL).during(Step::Landlock)?) & OFlag::O_ACCMODE;
            let bits = if mode == OFlag::O_RDONLY {
                AccessFs::ReadFile.into()
            } else {
                AccessFs::WriteFile | AccessFs::Truncate
            };
            allow(fd, bits)?;
        }
        Ok(())
    }

    /// Confines this process for good. Also sets `no_new_privs`.
    pub fn enter(&self) -> Result<()> {
        checkpoint(Step::Landlock)?;
        match self.ruleset.try_clone().during(Step::Landlock)?.restrict_self().map_err(failed)? {
            status if status.ruleset == RulesetStatus::FullyEnforced && status.no_new_privs => Ok(()),
            _ => Err(Error::new(Step::Landlock, "the kernel did not enforce every rule")),
        }
    }
}
