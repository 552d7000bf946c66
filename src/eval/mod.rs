//! Scripted sessions, batches of them, and their reports.

pub mod batch;
pub mod report;
pub mod session;
