//! Scripted sessions, their checks, batches of them, and their reports.

pub mod batch;
pub mod checks;
mod command;
mod digest;
pub mod project;
pub mod report;
pub mod session;
