//! What the broker and the egress share: hosts, the rules on them, and the way to the outside.

pub mod egress;
pub mod http;
mod outside;
mod requests;
mod rules;

pub use outside::{CA_VARIABLES, Outside, certificate_blocks, client_builder, crypto, in_hosts_file};
pub use rules::{Refusal, Rules};

pub use crate::config::hosts::{Host, Reach, Rule, Target, reach};
