//! One schema for profiles and session files, and the merging of their layers.

mod allowance;
mod evals;
pub mod hosts;
mod layers;
mod lenient;
mod models;
mod profile;
mod rules;
mod sandbox;
mod schema;
mod sdk;
mod seconds;
mod secrets;
pub mod yaml;

pub use crate::host::agent_name::AgentName;
pub use allowance::{Allowance, AllowanceFile, Origin};
pub use evals::{Check, EntryKind, Search, Setup, pattern};
pub use layers::{Defaults, Layers, Loaded};
pub use models::{ApiName, DEFAULT_ORACLE_MODEL, Price, Prices};
pub use profile::{Profile, is_built_in, profile_names, read_document, read_resource};
pub use rules::COMMON_TOOLS;
pub use sandbox::*;
pub use schema::*;
pub use sdk::*;
pub use seconds::Seconds;
pub use secrets::{MASK, SECRET_WORDS, looks_secret};
