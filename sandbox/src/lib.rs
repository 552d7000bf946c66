//! A policy in, a running jail out. This crate knows nothing of agents.
//!
//! [`Jail::spawn`] starts a supervisor process. The backend has it build the walls; it then starts the
//! command, reports on it, and ends everything in the jail when the command or the launcher ends.
//!
//! The supervisor is the running program, executed again with an empty environment. So this crate
//! must be linked into the executable itself, which must load without `LD_LIBRARY_PATH`.

mod any_path;
mod channel;
mod entry;
mod error;
mod files;
mod guest;
mod jail;
mod lease;
#[cfg(target_os = "linux")]
pub mod linux;
pub mod macos;
mod policy;
mod process;
mod supervisor;
mod switches;
pub mod terminal;
mod unconfined;

pub use channel::{Event, Limit, Status};
pub use error::{Error, Step};
pub use files::write_beneath;
pub use guest::Guest;
pub use jail::{Endpoints, Jail, Stdio, Stream, add_route, open_grant};
pub use lease::has_writer;
pub use policy::{Access, Denies, File, Grant, Guard, Limits, Listener, Policy, Shared};
pub use process::{is_ignored, let_signals_end_us};

/// A way of enforcing a [`Policy`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// Linux, with namespaces.
    #[serde(rename = "namespaces", alias = "linux")]
    Linux,
    /// Linux, with no namespace.
    Landlock,
    Macos,
    /// No jail: the command runs with the policy's environment and files, and none of its rules.
    Unconfined,
}

/// What a backend can give a jail, beyond refusing it things.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    /// A file tree of its own. Without one, a grant has no `source`, and files lie in real folders.
    pub remaps_paths: bool,
    /// A loopback of its own. Without one, it shares the host's ports, and any local process can reach its listeners.
    pub private_network: bool,
    /// Its localhost is not the host's, even on a shared loopback, so it can listen on any port.
    pub private_ports: bool,
    /// Process ids of its own, and a `/proc` that shows no others.
    pub private_pids: bool,
}

impl Backend {
    pub const NATIVE: Backend = if cfg!(target_os = "macos") { Backend::Macos } else { Backend::Linux };

    /// The native one, unless this host refuses namespaces and has Landlock.
    pub fn for_this_host() -> Backend {
        #[cfg(target_os = "linux")]
        if linux::refuses_namespaces() && linux::landlock_abi().is_ok() {
            return Backend::Landlock;
        }
        Backend::NATIVE
    }

    pub fn capabilities(self) -> Capabilities {
        let has_namespaces = self == Backend::Linux;
        Capabilities {
            remaps_paths: has_namespaces,
            private_network: has_namespaces,
            private_ports: has_namespaces || self == Backend::Landlock,
            private_pids: has_namespaces,
        }
    }

    /// An error is a rule that this backend cannot enforce.
    pub fn check(self, policy: &Policy) -> Result<(), Error> {
        match self {
            #[cfg(target_os = "linux")]
            Backend::Landlock => linux::supervised::check(policy),
            Backend::Macos => macos::compile(policy).map(drop),
            _ => Ok(()),
        }
    }
}
