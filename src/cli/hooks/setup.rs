//! `brig init`, and `config install`, `uninstall` and `status` for each agent.

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;

use crate::hooks::call::{Caller, Feature};
use crate::hooks::events::Agent;
use crate::hooks::log::{Level, Log};
use crate::hooks::settings::{Scope, Settings};
use crate::host::machine::Machine;
use crate::host::text::{inert, inert_line, print, say};

#[derive(Subcommand)]
pub enum Config {
    /// Add the formatter hook, and for Claude Code the status line
    Install {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        baked: Baked,
        /// Add these events, or `status-line`, instead
        #[arg(long, value_delimiter = ',', value_name = "EVENT,...")]
        only: Vec<String>,
    },
    /// Remove brig's and scut's entries, and nothing else
    Uninstall {
        #[command(flatten)]
        target: Target,
        /// Remove only these events, or `status-line`
        #[arg(long, value_delimiter = ',', value_name = "EVENT,...")]
        only: Vec<String>,
    },
    /// List brig's and scut's entries
    Status(Report),
}

#[derive(Args)]
pub struct Target {
    /// Whose settings: this folder's or your own
    #[arg(long, default_value = "project")]
    scope: Scope,
    /// Show the outcome and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Baked {
    /// Put `--log` into the installed commands
    #[arg(long)]
    bake_log: bool,
    /// Put `--log-level` into the installed commands
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    bake_log_level: Option<Level>,
}

#[derive(Args)]
pub struct Report {
    /// Whose settings: this folder's, your own, or both
    #[arg(long, default_value = "both")]
    scope: Scopes,
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scopes {
    Project,
    User,
    Both,
}

#[derive(Args)]
pub struct Agents {
    /// Claude Code
    #[arg(long)]
    claude: bool,
    /// Codex
    #[arg(long)]
    codex: bool,
    /// Both agents
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Init {
    #[command(flatten)]
    agents: Agents,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    baked: Baked,
    /// With `--dry-run`, print the files as they would be
    #[arg(long)]
    verbose: bool,
}

pub fn print_line(line: impl std::fmt::Display) -> std::io::Result<()> {
    print(format!("{}\n", inert_line(&line.to_string())))
}

fn print_settings(settings: &Settings) -> std::io::Result<()> {
    print(inert(&settings.text().replace("\r\n", "\n")).as_bytes())
}

impl Agents {
    /// Empty if no flag names one.
    pub fn named(&self) -> Vec<Agent> {
        let flags = Agent::ALL.into_iter().zip([self.claude, self.codex]);
        flags.filter(|(_, named)| *named || self.all).map(|(agent, _)| agent).collect()
    }
}

impl Report {
    pub fn scopes(&self) -> &'static [Scope] {
        match self.scope {
            Scopes::Project => &[Scope::Project],
            Scopes::User => &[Scope::User],
            Scopes::Both => &[Scope::Project, Scope::User],
        }
    }
}

fn features(agent: Agent, slugs: &[String]) -> Result<Vec<Feature>> {
    slugs.iter().map(|slug| Feature::named(agent, slug.trim())).collect()
}

impl Baked {
    /// Adds the `chosen` features to `settings`, or else the usual ones.
    fn install(&self, machine: &Machine, name: &str, settings: &mut Settings, mut chosen: Vec<Feature>) -> Result<()> {
        if chosen.is_empty() {
            chosen = Feature::defaults(settings.agent);
            if chosen.contains(&Feature::StatusLine) && settings.has_foreign_status_line()? {
                say(format_args!("kept the status line that {} has; remove it to use brig's", settings.path.display()));
                chosen.retain(|feature| *feature != Feature::StatusLine);
            }
        }
        let caller = Caller {
            program: Caller::program(machine, name),
            log: self.bake_log,
            log_level: self.bake_log_level.map(Level::word),
        };
        if caller.program != name {
            say(format_args!("`{name}` is not on PATH, so {} calls it as {}", settings.agent.word(), caller.program));
        }
        chosen.into_iter().try_for_each(|feature| settings.install(feature, &caller))
    }
}

impl Config {
    pub fn word(&self) -> &'static str {
        match self {
            Config::Install { .. } => "install",
            Config::Uninstall { .. } => "uninstall",
            Config::Status(_) => "status",
        }
    }

    pub fn run(&self, name: &str, agent: Agent, log: &Log) -> Result<()> {
        let machine = Machine::current()?;
        let (target, only) = match self {
            Config::Install { target, only, .. } | Config::Uninstall { target, only } => {
                (target, features(agent, only)?)
            }
            Config::Status(report) => return status(&machine, agent, report),
        };
        let mut settings = Settings::load(&machine, agent, target.scope)?;
        if let Config::Install { baked, .. } = self {
            baked.install(&machine, name, &mut settings, only)?;
        } else if settings.uninstall(&only)? == 0 {
            let reason = if settings.exists() { "has no such entries" } else { "does not exist" };
            say(format_args!("nothing to remove: {} {reason}", settings.path.display()));
            if !(target.dry_run && settings.exists()) {
                return Ok(());
            }
        }
        if target.dry_run {
            return Ok(print_settings(&settings)?);
        }
        settings.save()?;
        let fields = || json!({"scope": target.scope, "path": settings.path.to_string_lossy()});
        log.write(Level::Info, &format!("{}ed", self.word()), fields);
        Ok(())
    }
}

fn status(machine: &Machine, agent: Agent, report: &Report) -> Result<()> {
    let mut scopes = Vec::new();
    for scope in report.scopes() {
        let settings = Settings::load(machine, agent, *scope)?;
        let (path, entries) = (settings.path.to_string_lossy(), settings.entries()?);
        if report.json {
            scopes.push(json!({"scope": scope, "path": path, "exists": settings.exists(), "entries": entries}));
            continue;
        }
        print_line(format_args!("{:<8} {path}", scope.word().to_uppercase()))?;
        if entries.is_empty() {
            print_line(if settings.exists() { "  no entries of brig's" } else { "  the file does not exist" })?;
        }
        for entry in entries {
            let matcher = entry.matcher.filter(|matcher| matcher != "*").map(|matcher| format!(" ({matcher})"));
            let label = entry.event.unwrap_or(entry.kind.into()) + &matcher.unwrap_or_default();
            print_line(format_args!("  {label:<26} {}", entry.command))?;
        }
    }
    if report.json {
        print(&*crate::host::text::inert_json(&format!("{}\n", json!({"scopes": scopes}))))?;
    }
    Ok(())
}

impl Init {
    pub fn run(self, name: &str) -> Result<u8> {
        let machine = Machine::current()?;
        let Target { scope, dry_run } = self.target;
        let named = self.agents.named();
        let is_found = |agent: &Agent| {
            scope.folder(&machine, *agent).is_dir() || (scope == Scope::User && machine.which(agent.word()).is_some())
        };
        let (agents, skipped) =
            if named.is_empty() { Agent::ALL.into_iter().partition(is_found) } else { (named, Vec::new()) };
        if agents.is_empty() {
            print_line(format_args!(
                "No agent found in {} scope. Name one with --claude, --codex or --all.",
                scope.word()
            ))?;
            return Ok(0);
        }
        // Nothing is written until every file is known to take its change.
        let mut files = Vec::new();
        for agent in agents {
            let mut settings = Settings::load(&machine, agent, scope)?;
            self.baked.install(&machine, name, &mut settings, Vec::new())?;
            if settings.is_changed() {
                settings.destination()?;
            }
            files.push(settings);
        }
        let row = |agent: Agent, rest: String| {
            print_line(format_args!("{:<7} {:<8} {rest}", agent.word().to_uppercase(), scope.word()))
        };
        for settings in files {
            if !dry_run {
                settings.save()?;
            }
            let outcome = if dry_run && settings.is_changed() { "would update" } else { "installed" };
            row(settings.agent, format!("{}  {outcome}", settings.path.display()))?;
            if dry_run && self.verbose {
                print_settings(&settings)?;
            }
        }
        for agent in skipped {
            row(agent, format!("skipped: not found; --{} sets it up all the same", agent.word()))?;
        }
        print_line(format_args!("NEXT    run `{name} doctor` to check the set-up"))?;
        Ok(0)
    }
}
