//! `brig list`, `show`, `schema` and `why`: looking at configs without running them.

use anyhow::Result;
use serde_json::json;

use super::flags::Rules;
use crate::config::{Config, Defaults, Layers, Profile, profile_names};
use crate::host::machine::Machine;
use crate::host::text::{inert_line, print};
use crate::plan::{Job, Plan, Task, why};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the profiles
    List,
    /// Print a profile, with all that it extends merged in
    #[command(after_help = "Examples:\n  brig show crankfix\n  brig show ./mine.yaml")]
    Show {
        /// A name from `brig list`, or a path
        profile: String,
    },
    /// Print the JSON Schema of profiles and session files
    Schema,
    /// Say what the jail allows for a path or a host, and why
    #[command(after_help = "Examples:\n  brig why ~/.ssh/config\n  brig why example.com:22 --profile crankfix")]
    Why(Box<Why>),
}

#[derive(clap::Args)]
pub struct Why {
    #[arg(value_name = "PATH|HOST")]
    subject: String,
    /// Take the rules from a profile
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    #[command(flatten)]
    rules: Rules,
}

pub fn list(machine: &Machine) -> String {
    let names = profile_names(machine);
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let describe = |profile: Profile| {
        let description = profile.description().unwrap_or_default().trim().to_owned();
        if profile.path.is_some() {
            Layers::of(machine, Some(profile), &[])?.finish(Defaults::Run)?;
        }
        Ok(description)
    };
    let line = |name: &String| {
        let about = match Profile::find(machine, name) {
            _ if super::is_command(name) => "(has a command's name; rename it)".to_owned(),
            Ok(profile) if profile.is_gate_memory() => return String::new(),
            found => found.and_then(describe).unwrap_or_else(|error| format!("(broken: {error:#})")),
        };
        format!("{}\n", inert_line(format!("{name:width$}  {about}").trim_end()))
    };
    names.iter().map(line).collect()
}

pub fn run(command: Command) -> Result<u8> {
    let machine = Machine::current()?;
    let layers = |profile: Option<&str>| {
        Layers::of(&machine, profile.map(|name| Profile::find(&machine, name)).transpose()?, &[])
    };
    print(match command {
        Command::List => list(&machine),
        Command::Show { profile } => {
            super::session::show(&layers(Some(&profile))?.finish(Defaults::Run)?.config, json!({}))
        }
        Command::Schema => format!("{:#}\n", schemars::schema_for!(Config).as_value()),
        Command::Why(question) => {
            let mut layers = layers(question.profile.as_deref())?;
            question.rules.apply(&machine, &mut layers)?;
            // From HOME itself, which cannot be a workspace, the answer is for a fresh folder.
            let folder = Some(machine.cwd.clone()).filter(|cwd| !machine.home.starts_with(cwd));
            let job = Job { folder, is_for_show: true, ..Job::new(Task::Command(Vec::new())) };
            why(&Plan::build(&machine, layers.finish(Defaults::Run)?, &job)?, &question.subject)?
        }
    })?;
    Ok(0)
}
