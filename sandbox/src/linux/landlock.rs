//! Landlock. With namespaces it is the second wall: even a path that a mount exposed by mistake needs a rule here.

use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::FileType;

use super::mount;
use crate::Policy;
use crate::error::{During, Error, Result, Step};
use crate::supervisor::Streams;
use crate::switches::{self, checkpoint};

/// Before ABI 2, no file can be renamed into another folder.
const OLDEST: u32 = 2;
const ASK_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy)]
pub enum Rights {
    List,
    Input,
    Output,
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
            Rights::List => AccessFs::ReadDir.into(),
            Rights::Input => AccessFs::ReadFile.into(),
            Rights::Output => AccessFs::WriteFile | AccessFs::Truncate,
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

/// Allows nothing yet, of every right that this ABI can withhold.
fn deny_all(abi: ABI, tcp: BitFlags<AccessNet>) -> std::result::Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    if AccessNet::from_all(abi).intersects(tcp) {
        ruleset = ruleset.handle_access(tcp)?;
    }
    ruleset.create()
}

/// /dev/stdout and its like open a redirected file anew. They may, for what it was opened for.
fn rights_to_reopen(stream: &OwnedFd) -> Option<Rights> {
    mount::inspect(stream).ok().filter(|facts| facts.kind == FileType::RegularFile && facts.links > 0)?;
    let mode = fcntl(stream, FcntlArg::F_GETFL).ok()? & libc::O_ACCMODE;
    Some(if mode == libc::O_RDONLY { Rights::Input } else { Rights::Output })
}

pub struct Rules(RulesetCreated, ABI);

impl Rules {
    /// The rules for the tree that was built.
    pub fn new(abi: u32, policy: &Policy, opened: Vec<(OwnedFd, Rights)>, streams: &Streams) -> Result<Rules> {
        let tcp = if policy.allow_binding { BitFlags::EMPTY } else { AccessNet::BindTcp.into() };
        let mut rules = Rules::for_streams(abi, tcp, streams)?;
        opened.iter().try_for_each(|(place, rights)| rules.add(place, *rights)).map(|()| rules)
    }

    /// No rule yet, for a jail whose supervisor binds and connects for it.
    pub fn without_tcp(abi: u32, streams: &Streams) -> Result<Rules> {
        Rules::for_streams(abi, AccessNet::BindTcp | AccessNet::ConnectTcp, streams)
    }

    fn for_streams(abi: u32, denied: BitFlags<AccessNet>, streams: &Streams) -> Result<Rules> {
        let abi = ABI::from(abi as i32);
        let mut rules = Rules(deny_all(abi, denied).map_err(failed)?, abi);
        let mut reopened = streams.iter().flatten().filter_map(|stream| Some((stream, rights_to_reopen(stream)?)));
        reopened.try_for_each(|(stream, rights)| rules.add(stream, rights)).map(|()| rules)
    }

    pub fn add(&mut self, place: &OwnedFd, rights: Rights) -> Result<()> {
        let mut bits = rights.bits(self.1);
        if mount::inspect(place).during(Step::Landlock)?.kind != FileType::Directory {
            bits &= AccessFs::from_file(self.1);
        }
        (&mut self.0).add_rule(PathBeneath::new(place, bits)).map(drop).map_err(failed)
    }

    /// Confines this process for good. Also sets `no_new_privs`.
    pub fn enter(&self) -> Result<()> {
        checkpoint(Step::Landlock)?;
        match self.0.try_clone().during(Step::Landlock)?.restrict_self().map_err(failed)? {
            status if status.ruleset == RulesetStatus::FullyEnforced && status.no_new_privs => Ok(()),
            _ => Err(Error::new(Step::Landlock, "the kernel did not enforce every rule")),
        }
    }
}
