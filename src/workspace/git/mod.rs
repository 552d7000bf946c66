//! Git's data, as it crosses between the user's repository and the jail's.
//!
//! Nothing of git's crosses as the agent's bytes. Each side is read into a [`snapshot::Snapshot`], the
//! differences are judged, and the receiver's files are written anew. Objects pass through a
//! [`quarantine::Quarantine`], the only repository in which brig runs git on what the agent made.

pub mod alternates;
pub mod blank;
pub mod config;
pub mod filters;
pub mod history;
pub mod index;
mod index_bytes;
pub mod jail;
pub mod kept;
pub mod layout;
mod logins;
pub mod objects;
pub mod packs;
pub mod program;
pub mod quarantine;
mod reftable;
pub mod repository;
pub mod snapshot;
pub mod supply;
pub mod tips;
pub mod transaction;
mod versions;
