//! The commands that scut has too: hooks, the status line, their set-up and their logs.

mod doctor;
mod format;
mod setup;

use std::ffi::OsString;
use std::io::stdin;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, Subcommand};
use serde_json::json;

use crate::hooks::events::{Agent, Event};
use crate::hooks::log::{self, Level, Log};
use crate::hooks::{handler, status_line};
use crate::host::machine::Machine;
use crate::host::text::{count, print, say};

#[derive(Subcommand)]
pub enum Command {
    /// Claude Code's hooks and status line, and their set-up
    #[command(after_help = "Examples:\n  brig claude config install --scope user\n  brig claude config status")]
    Claude(AgentArgs<ClaudeCommand>),
    /// Codex's hooks, and their set-up
    #[command(after_help = "Examples:\n  brig codex config install --dry-run\n  brig codex config uninstall")]
    Codex(AgentArgs<AgentCommand>),
    /// Wire the formatter and the status line into the agents' settings
    #[command(after_help = "Examples:\n  brig init\n  brig init --claude --scope user --dry-run")]
    Init(setup::Init),
    /// Format files, as the hook does after an edit
    #[command(
        after_help = "Examples:\n  brig format README.md src/main.rs\n  brig format markdown notes.txt > notes.md"
    )]
    Format(format::Format),
    /// Manage the hooks' logs
    #[command(subcommand)]
    Logging(Logging),
    /// Check that brig works on this host and that the agents are wired up
    #[command(after_help = "Examples:\n  brig doctor\n  brig doctor --claude --json")]
    Doctor(doctor::Doctor),
}

#[derive(Args)]
pub struct AgentArgs<C: Subcommand> {
    #[command(flatten)]
    level: Threshold,
    #[command(subcommand)]
    command: C,
}

#[derive(Args)]
struct Threshold {
    /// Log this call, at the level `info`
    #[arg(long, global = true)]
    log: bool,
    /// Log this call, at this level and above
    #[arg(long, global = true, value_name = "LEVEL", ignore_case = true)]
    log_level: Option<Level>,
}

#[derive(Subcommand)]
pub enum ClaudeCommand {
    #[command(flatten)]
    Shared(AgentCommand),
    /// Print the status line for the JSON on stdin
    StatusLine,
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Handle an event, whose JSON is on stdin
    Hook {
        event: String,
        #[arg(hide = true)]
        ignored: Vec<OsString>,
    },
    /// Add, remove or list brig's entries in the agent's settings
    #[command(subcommand)]
    Config(setup::Config),
}

#[derive(Subcommand)]
pub enum Logging {
    /// Remove old logs
    #[command(after_help = "Examples:\n  brig logging clean --days 30")]
    Clean {
        /// Remove those last written more than this many days ago
        #[arg(long, default_value_t = 7)]
        days: u32,
        /// Remove them all
        #[arg(long)]
        all: bool,
    },
}

/// The whole command line of scut, and the part of brig's that the agents call.
#[derive(Parser)]
#[command(name = "brig", about = "Hooks, formatter and status line for coding agents")]
struct Alone {
    #[command(subcommand)]
    command: Command,
}

/// The name that settings files should call this program by.
fn own_name(args: &[OsString]) -> &'static str {
    if args.first().is_some_and(|program| Path::new(program).ends_with("scut")) { "scut" } else { "brig" }
}

pub fn run(command: Command) -> Result<u8> {
    run_as("brig", command)
}

fn run_as(name: &str, command: Command) -> Result<u8> {
    match command {
        Command::Claude(AgentArgs { level, command }) => match command {
            ClaudeCommand::Shared(command) => run_for_agent(name, Agent::Claude, &level, command),
            ClaudeCommand::StatusLine => {
                level.logged("status-line", |log| Ok(print(status_line::render(stdin(), log)?)?))
            }
        },
        Command::Codex(AgentArgs { level, command }) => run_for_agent(name, Agent::Codex, &level, command),
        Command::Init(init) => init.run(name),
        Command::Format(format) => format.run(),
        Command::Logging(Logging::Clean { days, all }) => {
            let machine = Machine::current()?;
            let removed = log::clean(&machine, (!all).then(|| Duration::from_hours(24 * u64::from(days))))?;
            let (removed, folder) = (count(removed, "log file"), log::folder(&machine));
            setup::print_line(format_args!("removed {removed} from {}", folder.display()))?;
            Ok(0)
        }
        Command::Doctor(doctor) => doctor.run(name),
    }
}

fn run_for_agent(name: &str, agent: Agent, level: &Threshold, command: AgentCommand) -> Result<u8> {
    match command {
        AgentCommand::Hook { event, .. } => {
            let event = agent.event(&event)?;
            level.logged(&event.slug(), |log| Ok(print(handler::handle(agent, event, stdin(), log)?)?))
        }
        AgentCommand::Config(config) => level.logged(config.word(), |log| config.run(name, agent, log)),
    }
}

impl Threshold {
    fn logged(&self, command: &str, job: impl FnOnce(&Log) -> Result<()>) -> Result<u8> {
        let log = Log::new(self.log_level.or(self.log.then_some(Level::Info)), command);
        log.write(Level::Debug, "invoked", || json!({"command": command, "args": arguments()}));
        job(&log).inspect_err(|error| log.write(Level::Error, "failed", || json!({"error": format!("{error:#}")})))?;
        Ok(0)
    }
}

fn arguments() -> Vec<String> {
    std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into()).collect()
}

/// Takes the command lines that are scut's or an agent's, whose usage errors are logged.
pub fn intercept(args: &[OsString]) -> Option<u8> {
    let name = own_name(args);
    let words: Vec<&str> = args.iter().skip(1).take(4).map(|arg| arg.to_str().unwrap_or_default()).collect();
    let is_for_agent = Agent::ALL.into_iter().any(|agent| words.first() == Some(&agent.word()));
    let result = match (name, &words[..]) {
        ("scut", ["version" | "-v" | "--version"]) => {
            print(concat!("scut (brig) ", env!("CARGO_PKG_VERSION"), "\n")).map(|()| 0).map_err(Into::into)
        }
        _ if name == "scut" || is_for_agent => parse_and_run(name, args, &words),
        _ => return None,
    };
    Some(result.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        1
    }))
}

fn parse_and_run(name: &'static str, args: &[OsString], words: &[&str]) -> Result<u8> {
    let mut parser = <Alone as clap::CommandFactory>::command().name(name).bin_name(name);
    for agent in Agent::ALL {
        let slugs = PossibleValuesParser::new(agent.events().map(Event::slug));
        let list_events = |hook: clap::Command| {
            hook.mut_arg("event", |event| event.value_parser(slugs).index(1)).mut_arg("ignored", |rest| rest.index(2))
        };
        parser = parser.mut_subcommand(agent.word(), |group| group.mut_subcommand("hook", list_events));
    }
    let parsed = parser.try_get_matches_from(args).and_then(|matches| clap::FromArgMatches::from_arg_matches(&matches));
    let error = match parsed {
        Ok(Alone { command }) => return run_as(name, command),
        Err(error) => error,
    };
    let message = error.render().to_string();
    if !error.use_stderr() {
        print(message)?;
        return Ok(0);
    }
    let message = message.trim_start_matches("error: ").trim_end();
    // The agent hides a hook's errors, so a broken entry in its settings would otherwise leave no trace.
    if args.iter().any(|arg| arg == "hook" || arg == "status-line") {
        let fields = || json!({"args": arguments(), "error": message.lines().next()});
        Log::new(Some(Level::Error), "parse-errors").write(Level::Error, "usage error", fields);
    } else if name == "brig" && words.first() == Some(&"claude") && !words.contains(&"config") {
        bail!("to run Claude Code in a jail, use `brig default`. `brig claude` is for its hooks.\n\n{message}");
    }
    bail!("{message}")
}
