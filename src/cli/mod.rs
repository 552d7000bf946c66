//! The command line.

mod allow;
mod batch;
mod changes;
mod clean;
mod compare;
pub mod doctor;
mod flags;
mod hooks;
mod profiles;
mod records;
mod report;
mod run;
mod session;
mod sessions;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::host::machine::Machine;
use crate::host::text::say;

/// brig's own failure, where the exit code is otherwise a command's.
const FAILED: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  brig default .                        Claude Code, jailed, in this folder
  brig default . --review               the same, with its changes held for `brig diff` and `brig apply`
  brig crankfix ~/fix1 -p 'fix bug X'   a profile, headless
  brig exec --allow-domain example.com -- curl https://example.com
  brig session task.yaml > transcript.yaml

`brig PROFILE ...` is short for `brig run PROFILE ...`.";

/// Run untrusted coding agents in an OS jail.
#[derive(Parser)]
#[command(name = "brig", bin_name = "brig", version, after_help = EXAMPLES, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a coding agent in a jail, under a profile
    Run(run::Run),
    /// Run any command in a jail, with the current folder as its workspace
    Exec(run::Exec),
    /// Run a scripted session, and print its transcript
    #[command(display_name = "brig")]
    Session(session::Session),
    #[command(about = "Run many scripted sessions at once")]
    Batch(batch::Batch),
    /// Write the results of a batch or a session as one HTML page
    #[command(
        after_help = "Examples:\n  brig report\n  brig report results --out results.html\n  brig report results --json"
    )]
    Report(report::Report),
    /// Show what changed between two batches, and fail on a drop
    Compare(compare::Compare),
    /// Continue an earlier conversation, with its profile and folder
    Resume(run::Resume),
    Allow(allow::Allow),
    Shell(sessions::Shell),
    Stop(sessions::Stop),
    #[command(flatten)]
    Profiles(profiles::Command),
    #[command(flatten)]
    Records(records::Command),
    #[command(flatten)]
    Changes(changes::Command),
    Clean(clean::Clean),
    #[command(flatten)]
    Hooks(hooks::Command),
}

/// Every command and flag, for man pages and completions.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs the command line `args`, and returns the exit code.
pub fn main(mut args: Vec<OsString>) -> u8 {
    crate::host::machine::note_running_as_brig();
    if let Err(error) = crate::host::sudo::settle(&args) {
        return report(Err(error), FAILED);
    }
    if let Some(code) = hooks::intercept(&args) {
        return code;
    }
    if args.first().is_some_and(|program| Path::new(program).ends_with("scuttlerun")) {
        return parse::<session::Session>(&args, 1).map_or_else(|code| code, session::run);
    }
    let word = args.get(1).and_then(|word| word.to_str()).unwrap_or("-").to_owned();
    match word.as_str() {
        "__gate" => report(crate::gate::runner::serve().map(|()| 0), 1),
        "__probe" => report(crate::launch::probes::attempt().map(|()| 0), 1),
        "__connect" => report(crate::net::egress::tunnel::run(&args[2..]).map(|()| 0), 1),
        "__edit" => report(crate::gate::edit::run().map(|()| 0), 1),
        "__oracle" => report(crate::eval::session::oracle_client::run().map(|()| 0), 1),
        "exec" | "run" | "resume" | "shell" => parse_and_dispatch(&args, FAILED),
        _ if word.starts_with('-') || is_command(&word) => parse_and_dispatch(&args, 1),
        _ => {
            args.insert(1, "run".into());
            parse_and_dispatch(&args, FAILED)
        }
    }
}

/// Command names are reserved: no profile is found under one.
fn is_command(word: &str) -> bool {
    word == "help" || Command::has_subcommand(word)
}

fn nearest_command(word: &str) -> Option<String> {
    let cli = Cli::command();
    crate::host::text::nearest(word, cli.get_subcommands().map(clap::Command::get_name)).map(str::to_owned)
}

/// The error is the exit code, once help or a usage error has been printed.
fn parse<T: Parser>(args: &[OsString], usage_error: u8) -> Result<T, u8> {
    T::try_parse_from(args).map_err(|error| {
        let _ = error.print();
        if error.use_stderr() { usage_error } else { 0 }
    })
}

fn report(result: Result<u8>, failure: u8) -> u8 {
    result.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        failure
    })
}

/// The machine, once what killed launchers left on it has been tidied up.
fn tidied_machine() -> Result<Machine> {
    Machine::current().inspect(crate::launch::tidy_abandoned)
}

fn parse_and_dispatch(args: &[OsString], usage_error: u8) -> u8 {
    let command = match parse::<Cli>(args, usage_error) {
        Ok(cli) => cli.command,
        Err(code) => return code,
    };
    match command {
        Command::Run(command) => report(command.run(), FAILED),
        Command::Exec(command) => report(command.check_order(args).and_then(|()| command.run()), FAILED),
        Command::Resume(command) => report(command.run(), FAILED),
        Command::Allow(command) => report(command.run(), 1),
        Command::Shell(command) => report(command.run(), FAILED),
        Command::Stop(command) => report(command.run(), 1),
        Command::Session(command) => session::run(command),
        Command::Batch(command) => report(command.run(), 1),
        Command::Report(command) => report(command.run(), 1),
        Command::Compare(command) => report(command.run(), 1),
        Command::Profiles(command) => report(profiles::run(command), 1),
        Command::Records(command) => report(records::run(command), 1),
        Command::Changes(command) => report(tidied_machine().and_then(|machine| changes::run(&machine, command)), 1),
        Command::Clean(command) => report(command.run(), 1),
        Command::Hooks(command) => report(hooks::run(command), 1),
    }
}
