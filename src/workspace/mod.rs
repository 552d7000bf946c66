//! The user's folder, which no jail ever writes: the agent has a private copy, and its changes cross one way.
//!
//! ```text
//!                  ┌─────────── copy/refresh: secrets left out ───────────▶┐
//! the user's folder┤                                                       ├ the copy, in the jail
//!                  └◀── land ── classify ◀── changes ◀── copy/stage ◀──────┘
//!                        └──▶ land/journal, for `brig undo`
//! ```
//!
//! [`Workspace`] is one session's side of that, from its launch to its end. [`held`] serves the commands that come later.

mod blobs;
mod branch;
mod branch_files;
mod changes;
mod classify;
mod copy;
mod facts;
mod freshness;
mod git;
pub mod held;
mod ignores;
mod land;
mod layout;
mod legacy;
mod live;
mod merge;
mod outer;
mod placeholder;
mod requests;
mod scope;
mod secrets;
mod session;
mod show;
mod swap;
mod walk;
mod watch;

pub use self::branch::Branch;
pub use self::branch_files::BranchFiles;
pub use self::changes::{Changes, database_files};
pub use self::copy::{is_import_path, kept};
pub use self::git::alternates;
pub use self::git::blank::blank_hidden;
pub use self::git::filters::key_notes;
pub use self::git::jail::{JailSettings, Network};
pub use self::git::layout::Checkout;
pub use self::layout::{Layout, is_secret, scope_for};
pub use self::live::{Conclusion, Turns};
pub use self::outer::outer_repository;
pub use self::requests::{Reply, Request, Verb};
pub use self::scope::{Rules, Scope, Sight, glob_escaped};
pub use self::secrets::{originals, words};
pub use self::session::Workspace;
pub use self::show::patch;

/// What reads the agent's git data and the user's secret files, for the targets in fuzz/.
pub mod readers {
    pub use super::git::quarantine::Quarantine;
    pub use super::git::snapshot::{HashKind, Item, Snapshot, Target, Value};
    pub use super::git::transaction::Transaction;
    pub use super::scope::Scope;
    pub use super::secrets::{Secret, Shown, Telling, holds_private_key, kind_of, restore, shown, words};
}

/// The same in every run of one build of brig.
fn hash(value: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(), value)
}
