//! `brig run`, `exec` and `resume`: the commands that end with their jailed program's exit code.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{CommandFactory, Parser};

use super::flags::{Launching, Model};
use crate::config::{ApiName, Defaults, Layers, Profile};
use crate::host::machine::Machine;
use crate::host::paths::real;
use crate::host::text::{shell_word, shown};
use crate::launch::has_conversation;
use crate::plan::{Job, Task};
use crate::store::{Kind, Record, Store};

/// Run a coding agent in a jail, under a profile
#[derive(Parser)]
#[command(
    override_usage = "brig [run] <PROFILE> [DIR] [OPTIONS] [-- <AGENT ARGS>...]",
    after_help = "Examples:\n  brig default .\n  brig crankfix ~/fix1 -p 'fix bug X'\n  brig default . -- --model opus\n  brig default . --agent codex"
)]
pub struct Run {
    /// A name from `brig list`, or a path
    profile: String,
    /// The work folder [default: a fresh one]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    agent: Agent,
}

/// Continue an earlier conversation, with its profile and folder
#[derive(Parser)]
#[command(after_help = "Examples:\n  brig resume\n  brig resume -p 'now add tests'")]
pub struct Resume {
    /// The session, or the start of its id [default: the latest in this folder]
    id: Option<String>,
    #[command(flatten)]
    agent: Agent,
}

#[derive(clap::Args)]
struct Agent {
    /// Run headless with this prompt, and print the answer
    #[arg(short, long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Start without the conversations, memory and model that are kept for this folder, and keep none
    #[arg(long)]
    fresh: bool,
    /// Bring in your own set-up: all, or some of claude_md, skills, commands, agents, plugins, settings, mcp
    #[arg(long, value_name = "all|LIST", value_delimiter = ',')]
    from_user: Vec<String>,
    /// More arguments for the agent
    #[arg(last = true, value_name = "AGENT ARGS")]
    args: Vec<String>,
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    launching: Launching,
}

/// Run any command in a jail, with the current folder as its workspace
#[derive(Parser)]
#[command(
    after_help = "Examples:\n  brig exec -- cargo test\n  brig exec --allow-domain example.com -- curl https://example.com\n  brig exec --review -- bash"
)]
pub struct Exec {
    /// Take the rules from a profile
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Serve the command this API, with a placeholder for your key, a budget and a log
    #[arg(long, value_name = "API")]
    api: Option<ApiName>,
    /// With --api: the most that the command may spend
    #[arg(long, value_name = "USD", requires = "api")]
    max_budget_usd: Option<f64>,
    #[command(flatten)]
    model: Model,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    launching: Launching,
}

fn launch(machine: &Machine, layers: Layers, launching: &Launching, job: Job) -> Result<u8> {
    launching.plan(machine, layers, job)?.map_or(Ok(0), crate::launch::run)
}

impl Agent {
    /// Takes the agent's own flag for its latest conversation for a `brig resume`, where one fits. The agent knows
    /// nothing of branches or of held changes.
    fn take_continue_flag(&mut self, machine: &Machine, profile: &Profile, folder: &Path) -> Result<Option<Record>> {
        if self.fresh || self.args.is_empty() {
            return Ok(None);
        }
        let mut layers = Layers::of(machine, Some(profile.clone()), &[])?;
        self.model.apply(&mut layers);
        let name = layers.finish(Defaults::Run)?.config.agent;
        let flags = crate::agent::named(name).continue_flags();
        let Some(index) = self.args.iter().position(|arg| flags.contains(&arg.as_str())) else { return Ok(None) };
        let (store, folder) = (Store::of(machine), real(&machine.absolute(folder, &machine.cwd)));
        let is_here = |Record { facts, .. }: &Record| {
            facts.workspace.join(facts.subfolder.as_deref().unwrap_or(Path::new(""))) == folder
                && facts.agent == name
                && facts.state.is_some()
        };
        let mut conversations = store.records().filter(|it| is_here(it) && has_conversation(it)).peekable();
        let last_branch = conversations.peek().and_then(|last| last.facts.branch.clone());
        let latest = conversations.find(|record| record.facts.branch == self.launching.branch);
        // Under another profile, what the earlier session was allowed must not come along.
        match latest.filter(|it| it.facts.profile.as_ref() == Some(&profile.name) && !store.is_running(it)) {
            Some(earlier) => {
                self.args.remove(index);
                self.launching.review |= earlier.facts.review && earlier.holds_changes();
                Ok(Some(earlier))
            }
            None if self.launching.branch.is_none() => match last_branch.as_deref().map(shell_word) {
                Some(branch) => bail!(
                    "the latest conversation here is on a branch; add --branch {branch}, or leave out {}",
                    self.args[index]
                ),
                None => Ok(None),
            },
            None => bail!("this profile has no ended conversation on that branch; leave out {}", self.args[index]),
        }
    }

    fn resume(self, machine: &Machine, profile: Profile, earlier: Record) -> Result<u8> {
        if earlier.holds_changes() && !self.launching.print {
            crate::launch::with_held(machine, &earlier, |held| held.lock())?;
        }
        self.launch(machine, profile, Some(earlier.facts.workspace.clone()), Some(earlier))
    }

    fn launch(
        self,
        machine: &Machine,
        profile: Profile,
        folder: Option<PathBuf>,
        resumes: Option<Record>,
    ) -> Result<u8> {
        ensure!(
            !self.fresh || resumes.is_none(),
            "--fresh starts a new conversation; use it with a profile, as in `brig default . --fresh`"
        );
        let mut layers = Layers::of(machine, Some(profile), &[])?;
        self.model.apply(&mut layers);
        if self.fresh {
            layers.set("--fresh", "keep_state", false);
        }
        let earlier = resumes.iter().flat_map(|earlier| &earlier.facts.from_user);
        let parts = Vec::from_iter(self.from_user.iter().chain(earlier).map(|part| part.trim()));
        if !parts.is_empty() {
            layers.set("--from-user", "from_user", parts);
        }
        let task = Task::Agent { prompt: self.prompt, args: self.args, resumes: resumes.map(Box::new) };
        launch(machine, layers, &self.launching, self.model.job(task, folder))
    }
}

impl Run {
    pub fn run(mut self) -> Result<u8> {
        let machine = self.agent.launching.machine()?;
        ensure!(
            !super::is_command(&self.profile),
            "`{}` is a command, so it cannot be a profile's name; rename the profile",
            self.profile
        );
        let is_folder =
            Path::new(&self.profile).is_dir() && !crate::config::profile_names(&machine).contains(&self.profile);
        ensure!(!is_folder, "`{0}` is a folder, and the profile comes first: brig default {0}", self.profile);
        let profile =
            Profile::find(&machine, &self.profile).map_err(|error| match super::nearest_command(&self.profile) {
                Some(command) => anyhow::anyhow!("{error:#}. Or did you mean the command `brig {command}`?"),
                None => error,
            })?;
        let earlier = self.folder.as_ref().map(|folder| self.agent.take_continue_flag(&machine, &profile, folder));
        match earlier.transpose()?.flatten() {
            Some(earlier) => self.agent.resume(&machine, profile, earlier),
            None => self.agent.launch(&machine, profile, self.folder, None),
        }
    }
}

impl Resume {
    pub fn run(mut self) -> Result<u8> {
        let machine = self.agent.launching.machine()?;
        let store = Store::of(&machine);
        let earlier = match &self.id {
            Some(id) => store.by_id(id)?,
            None => {
                let is_here = |Record { facts, .. }: &Record| {
                    machine.cwd.starts_with(&facts.workspace)
                        && self.agent.model.agent.is_none_or(|named| named == facts.agent)
                };
                store.records().find(|record| is_here(record) && has_conversation(record)).with_context(|| {
                    format!(
                        "no session in {} has a conversation to resume; `brig ps --all` lists the sessions",
                        shown(&machine.cwd)
                    )
                })?
            }
        };
        let (facts, id) = (&earlier.facts, &earlier.facts.id);
        let profile = facts
            .profile
            .as_ref()
            .filter(|_| facts.kind == Kind::Run)
            .with_context(|| format!("session {id} was not started with a profile, so it cannot be resumed"))?;
        ensure!(!store.is_running(&earlier), "session {id} is still running");
        ensure!(has_conversation(&earlier), "session {id} has no conversation; `brig ps` lists the others");
        ensure!(
            self.agent.model.agent.replace(facts.agent).is_none_or(|named| named == facts.agent),
            "session {id} was {}'s, and no other agent can continue it; leave out --agent",
            crate::agent::named(facts.agent).name()
        );
        self.agent.launching.review |= facts.review;
        self.agent.resume(&machine, Profile::find(&machine, profile)?, earlier)
    }
}

impl Exec {
    /// Refuses one of brig's flags after a command that no `--` sets apart: a `--review` there would protect nothing.
    pub fn check_order(&self, args: &[OsString]) -> Result<()> {
        let is_apart = args.iter().rev().nth(self.command.len()).is_some_and(|word| word == "--");
        let words = self.command.iter().filter(|_| !is_apart).filter_map(|word| word.to_str()?.strip_prefix("--"));
        let mut names = words.filter_map(|word| word.split('=').next());
        let own = Exec::command();
        match names.find(|name| own.get_arguments().any(|flag| flag.get_long() == Some(name))) {
            Some(name) => bail!(
                "`--{name}` could be brig's or the command's. Put brig's flags first, then `--`, then the command"
            ),
            None => Ok(()),
        }
    }

    pub fn run(self) -> Result<u8> {
        let machine = self.launching.machine()?;
        let profile = self.profile.map(|name| Profile::find(&machine, &name)).transpose()?;
        ensure!(
            self.api.is_some() || self.model.script.is_none() && self.model.record.is_none(),
            "--script and --record need an API to serve; add --api anthropic or --api openai"
        );
        let mut layers = Layers::of(&machine, profile, &[])?;
        if let Some(usd) = self.max_budget_usd {
            ensure!(usd.is_finite(), "--max-budget-usd must be a number of dollars");
            layers.set("--max-budget-usd", "max_budget_usd", usd);
        }
        let job = Job { api: self.api, ..self.model.job(Task::Command(self.command), Some(machine.cwd.clone())) };
        launch(&machine, layers, &self.launching, job)
    }
}
