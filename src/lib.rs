//! brig runs untrusted coding agents in an OS jail.

#![forbid(unsafe_code)]

pub mod cli;
pub mod doctor;
pub mod hooks;
pub mod machine;
pub mod store;
pub mod text;
pub mod workspace;
