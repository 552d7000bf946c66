//! `brig list`, `show`, `schema` and `why`: looking at configs without running them.

use anyhow::Result;
use serde_json::json;

use super::flags::Rules;
use super::sessions::{is_here, is_unscripted, running};
use crate::config::{Config, Defaults, Layers, Profile, profile_names};
use crate::host::machine::Machine;
use crate::host::text::{inert_line, print};
use crate::plan::{Job, Task, why};
use crate::store::Store;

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
    /// Take the profile and the allowed rules of a session [default: the only one that runs in this folder]
    #[arg(short, long, value_name = "ID")]
    session: Option<String>,
    #[command(flatten)]
    rules: Rules,
}

impl Why {
    fn answer(&self, machine: &Machine) -> Result<String> {
        let mut here = running(machine, |record| is_unscripted(record) && is_here(machine, record));
        let named = self.session.as_ref().map(|id| Store::of(machine).by_id(id)).transpose()?;
        let session = named.or(here.pop().filter(|_| here.is_empty() && self.profile.is_none()));
        let profile = self.profile.as_ref().or(session.as_ref().and_then(|record| record.facts.profile.as_ref()));
        let mut layers = Layers::of(machine, profile.map(|name| Profile::find(machine, name)).transpose()?, &[])?;
        self.rules.apply(machine, &mut layers)?;
        // From HOME itself, which cannot be a workspace, the answer is for a fresh folder.
        let cwd = Some(machine.cwd.clone()).filter(|cwd| !machine.home.starts_with(cwd));
        let folder = session.as_ref().map(|record| record.facts.workspace.clone()).or(cwd);
        let job = Job { folder, is_for_show: true, ..Job::new(Task::Command(Vec::new())) };
        why(&self.rules.plan(machine, layers, &job, session.as_ref())?, &self.subject)
    }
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
    print(match command {
        Command::List => list(&machine),
        Command::Show { profile } => {
            let layers = Layers::of(&machine, Some(Profile::find(&machine, &profile)?), &[])?;
            super::session::show(&layers.finish(Defaults::Run)?.config, json!({}))
        }
        Command::Schema => format!("{:#}\n", schemars::schema_for!(Config).as_value()),
        Command::Why(question) => question.answer(&machine)?,
    })?;
    Ok(0)
}
