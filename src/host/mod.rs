//! The machine that brig runs on.

pub mod name;
pub mod node;
pub mod place;
pub mod tree;
