//! The project of an eval: a fixture that is prepared once, and a folder on top of it for each run and each check.
//!
//! ```text
//! project.from + files ──▶ setup ──▶ fixture ─┬─▶ the agent's folder ──▶ changes ──▶ patch, archive
//!                                             └─▶ a check's folder  ◀────────┘ + the check's own files
//! ```

pub mod archive;
mod changes;
mod fixture;
mod folder;
pub mod hidden;
mod location;
mod overlay;
mod own_files;
mod setup;
mod source;
mod view;
mod walk;

pub use self::changes::{Change, Changes};
pub use self::fixture::{Fixture, Sharing, Unprepared};
pub use self::folder::Folder;
pub use self::location::Location;
pub use self::overlay::{CANNOT_RENAME, shows_failed_rename};
pub use self::source::Source;
pub use self::view::fill_in;
pub use self::walk::{copy_tree, walk};
