//! The machine that brig runs on: its files, its user, and text for its terminal.

pub mod agent_name;
pub mod backend;
pub mod files;
pub mod json;
pub mod machine;
pub mod name;
pub mod node;
pub mod paths;
pub mod place;
pub(crate) mod progress;
pub mod random;
pub mod sudo;
pub mod text;
pub mod threads;
pub mod tree;
pub mod yaml_out;
