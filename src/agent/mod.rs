//! What brig knows of Claude Code: where it is installed, its command line, and its protocol.

pub mod call;
pub mod command;
pub mod events;
pub mod install;
pub mod managed;
pub mod protocol;
