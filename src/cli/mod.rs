//! The command line.

mod changes;
mod hooks;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "brig", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Changes(changes::Command),
    #[command(flatten)]
    Hooks(hooks::Command),
}

/// Runs the command line `args`, and returns the exit code.
pub fn main(args: Vec<OsString>) -> u8 {
    if let Some(code) = hooks::intercept(&args) {
        return code;
    }
    let result = match Cli::parse_from(args).command {
        Command::Changes(command) => changes::run(command),
        Command::Hooks(command) => hooks::run(command),
    };
    result.unwrap_or_else(|error| {
        crate::text::say(format_args!("{error:#}"));
        1
    })
}
