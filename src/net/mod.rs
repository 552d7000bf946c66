//! What the broker and the egress share: hosts, the rules on them, and the way to the outside.

mod address;
pub mod egress;
mod host;
pub mod http;
mod outside;
mod rules;

pub use address::{Reach, reach};
pub use host::{Host, Target};
pub use outside::{CA_VARIABLES, Outside, client_builder, crypto};
pub use rules::{Refusal, Rule, Rules};
