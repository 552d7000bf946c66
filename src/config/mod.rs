//! One schema for profiles and session files, and the merging of their layers.

mod checks;
pub mod hosts;
mod layers;
mod profile;
mod sandbox;
mod schema;
mod sdk;
mod secrets;
pub mod yaml;

pub use layers::{Defaults, Layers, Loaded};
pub use profile::{Profile, is_built_in, profile_names, read_document, read_resource};
pub use sandbox::*;
pub use schema::*;
pub use sdk::*;
pub use secrets::{MASK, SECRET_WORDS, looks_secret};
