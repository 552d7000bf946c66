//! Hosts, addresses and the rules that name them. Nothing here resolves or dials.

mod address;
mod host;
mod rule;

pub use address::{Reach, reach};
pub use host::{Host, Target};
pub use rule::{DEFAULT_PORTS, Rule};
