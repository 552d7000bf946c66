//! A policy in, a running jail out. This crate knows nothing of agents.

mod policy;

pub use policy::{Access, Denies, File, Grant, Guard, Limits, Listener, Policy};

/// A way of enforcing a [`Policy`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    Linux,
    Macos,
    /// No jail: the command runs with the policy's environment and files, and none of its rules.
    Unconfined,
}

impl Backend {
    pub const NATIVE: Backend = if cfg!(target_os = "macos") { Backend::Macos } else { Backend::Linux };

    /// Whether the jail has a file tree and a loopback of its own. Without them, a grant has no
    /// `source`, files lie in real folders, and any local process can reach the listeners.
    pub fn remaps(self) -> bool {
        self == Backend::Linux
    }
}
