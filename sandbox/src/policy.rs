//! What a jail holds and may do, as plain data that every backend reads.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::any_path;

/// One command and its surroundings. Whatever is not named here is absent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Policy {
    /// The program is looked up on the `PATH` of `env`, inside the jail.
    pub argv: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    /// The deepest grant that covers a path decides its access.
    pub grants: Vec<Grant>,
    /// These win over every grant.
    pub guards: Vec<Guard>,
    pub files: Vec<File>,
    /// Files of root's that a program reads only if root or its own user owns them, as ssh does its config.
    /// Where a jail cannot show root as the owner, it shows a read-only copy that its user owns.
    pub owner_checked: Vec<String>,
    /// Opened on the jail's loopback before the command starts, and handed to the launcher.
    pub listeners: Vec<Listener>,
    /// Address ranges, with their prefix lengths, whose connections reach the listeners too.
    pub routes: Vec<(Ipv4Addr, u8)>,
    pub allow_binding: bool,
    /// Any process of the jail may trace any other. Without this, each may trace only its descendants, so
    /// that nothing can steer the command or a server that the command starts. macOS ignores it.
    pub may_trace_any: bool,
    pub limits: Limits,
    pub shared: Shared,
}

/// What a jail may use of the things that it shares with the host. See [`crate::Capabilities`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Shared {
    /// Ports on loopback that it may connect to, beside the listeners.
    pub host_ports: Vec<u16>,
    /// Ports that it may connect to and, if it may bind at all, listen on.
    pub own_ports: Vec<u16>,
    /// Every port on loopback counts as its own.
    pub every_port: bool,
    /// Where it may make Unix sockets and connect to them.
    #[serde(skip)]
    pub socket_folders: Vec<PathBuf>,
    /// Nothing else uses the grants in these folders while the jail runs, so root may hand them to its jail's user.
    pub own_folders: Vec<OsString>,
    /// One more such folder, whose files stay that user's afterwards.
    pub lasting_folder: Option<OsString>,
    /// What a program reads in place of closed files of the host's, if it names them just so. The supervisor must
    /// then see every `open`, which slows those. macOS ignores it.
    pub stand_ins: Vec<File>,
    /// The command lines of other processes are closed. That too needs the supervisor to see every `open`.
    pub hides_command_lines: bool,
    /// The system's services, by name. With a final `*`, a family of names that it may also serve.
    pub services: Vec<String>,
}

/// A path that exists in the jail. Paths are absolute and lead through no link.
///
/// An overlay, and a writable grant with a `source`, are the jail's own. A link or a file that an earlier
/// jail left there is removed if it stands in the way of another grant or of a [`File`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    #[serde(flatten)]
    pub access: Access,
    /// The host path that appears at `path`, if it is another. See [`crate::Capabilities::remaps_paths`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "any_path::serialize_some", deserialize_with = "any_path::deserialize")]
    pub source: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "access", rename_all = "snake_case")]
pub enum Access {
    /// Read and run what any user of the host may.
    System,
    /// Read and run what the launcher's user may.
    Read,
    Write,
    /// Looks writable, through an overlay, but the changes end with the jail. A folder that the host
    /// lacks is an empty one. `rename` of a folder of the host's fails with EXDEV, and `mv` then copies it.
    Borrowed,
    /// As `Borrowed`, but the changes are kept for the next jail. The host's folder is never written.
    ///
    /// Where `changes` cannot carry an overlay, as on NFS or another overlay, this is `Borrowed`.
    Cached {
        /// A host folder for the overlay's `upper` and `work` folders. The caller makes it, as the
        /// launcher's user, and guarantees three things. No other grant or jail uses it until this
        /// [`crate::Jail`] has been dropped. No jail can reach it by another grant. It is neither in the
        /// lent folder nor above it.
        ///
        /// What it holds is a jail's work, and not to be trusted. To remove it, first give its folders
        /// their modes back: overlayfs makes `work/work` with none.
        #[serde(with = "any_path")]
        changes: PathBuf,
    },
    /// As `Cached`, for work that must not be lost: without an overlay on `changes`, the launch fails. The overlay is
    /// mounted once only, so its end does not wait for the disk.
    Layered {
        #[serde(with = "any_path")]
        changes: PathBuf,
    },
    /// An empty folder that ends with the jail.
    Scratch,
    /// A read-only folder that holds nothing but the way to the grants below it.
    Empty,
    /// A symbolic link, as the host has it.
    Link {
        #[serde(with = "any_path")]
        target: PathBuf,
    },
    Device,
    Socket,
}

/// An existing path that no grant opens, and that cannot be moved or removed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Guard {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub denies: Denies,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Denies {
    Writing,
    /// Writing too.
    Reading,
}

/// A file that is in place before the command starts. In a folder that is the jail's own (see [`Grant`]) it
/// replaces what was there; anywhere else it is read-only, and the host's file of that name is untouched.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub content: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listener {
    Tcp(SocketAddr),
    Udp(SocketAddr),
}

/// A limit that is set must be enforced, or the launch fails.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    pub processes: Option<u64>,
    pub cpus: Option<f64>,
    /// All scratch folders together.
    pub scratch_bytes: Option<u64>,
}

impl Grant {
    pub fn new(path: impl Into<PathBuf>, access: Access) -> Grant {
        Grant { path: path.into(), access, source: None }
    }

    /// Whether only a backend that [remaps paths](crate::Capabilities::remaps_paths) can give it.
    pub fn needs_mount(&self) -> bool {
        self.source.is_some() || self.access.is_overlay() || self.access == Access::Scratch
    }

    /// The host path behind this grant, if there is one.
    pub fn host_path(&self) -> Option<&PathBuf> {
        match self.access {
            Access::Scratch | Access::Empty | Access::Link { .. } => None,
            _ => Some(self.source.as_ref().unwrap_or(&self.path)),
        }
    }
}

impl Access {
    pub fn is_writable(&self) -> bool {
        matches!(self, Access::Write | Access::Scratch | Access::Layered { .. })
    }

    pub fn is_overlay(&self) -> bool {
        matches!(self, Access::Borrowed | Access::Cached { .. })
    }
}

impl Policy {
    /// The grant that decides `path`.
    pub fn grant_for(&self, path: &std::path::Path) -> Option<&Grant> {
        self.grants
            .iter()
            .filter(|grant| path.starts_with(&grant.path))
            .max_by_key(|grant| grant.path.as_os_str().len())
    }

    /// Whether a grant of the host's files decides `path`.
    pub fn shows_host_at(&self, path: &std::path::Path) -> bool {
        self.grant_for(path).is_some_and(|grant| grant.host_path().is_some())
    }
}
