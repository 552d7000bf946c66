//! Pending.

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command) -> anyhow::Result<u8> {
    match command {}
}

/// Takes the command lines that must not wait for the full parser, or end with its exit code.
pub fn intercept(_args: &[std::ffi::OsString]) -> Option<u8> {
    None
}
