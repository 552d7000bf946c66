//! `brig session`, which is also the whole command line under the name `scuttlerun`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use serde_json::{Value, json};

use super::flags::{Launching, Model};
use super::report;
use crate::config::{Config, Defaults, Layers, Loaded, Profile};
use crate::eval::batch::Greeting;
use crate::eval::project::{Source, Unprepared};
use crate::eval::session::transcript::{Format, legend};
use crate::eval::session::{self, Options, Outdated};
use crate::host::machine::Machine;
use crate::model::batch_link::{Link, Notice};
use crate::plan::{Job, Plan, Task};

const CONFIG_ERROR: u8 = 1;
const RUNTIME_ERROR: u8 = 2;

const AFTER_HELP: &str = "\
Examples:
  brig session task.yaml > transcript.yaml
  brig session base.yaml scenario.yaml --model claude-sonnet-4-6 --record replies.yaml
  brig session base.yaml scenario.yaml --script replies.yaml

Exit codes: 0 done, 1 config or usage, 2 runtime, 3 a check failed, 5 budget, 6 timeout, 7 max turns,
130 interrupted.
`brig schema` describes every key of a session file.";

/// Run a scripted session, and print its transcript
#[derive(Parser)]
#[command(name = "brig", version, after_help = AFTER_HELP, arg_required_else_help = true)]
pub struct Session {
    /// Session files, merged from left to right
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Start from a profile
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Work in an existing folder, not a fresh one
    #[arg(long, value_name = "DIR")]
    pub workdir: Option<PathBuf>,
    /// Keep the files that the agent writes under /tmp
    #[arg(long)]
    keep_tmp: bool,
    #[command(flatten)]
    keys: Keys,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Check the config and print it, resolved
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    /// Show the agent's own stderr, and more of brig's
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub launching: Launching,
    /// The run's folder. Stdin is the line to the batch that started this session
    #[arg(long, hide = true)]
    in_batch: Option<PathBuf>,
    /// That folder has a finished run, and only its checks are to run
    #[arg(long, hide = true, requires = "in_batch")]
    recheck: bool,
    #[arg(long, hide = true, requires = "in_batch")]
    variant_file: Option<PathBuf>,
}

/// Flags that stand for keys, and are checked as those are. An empty one is not given.
#[derive(clap::Args)]
struct Keys {
    /// The first message
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The agent's model
    #[arg(long = "model", value_name = "MODEL")]
    agent_model: Option<String>,
    /// The synthetic user's model
    #[arg(long, value_name = "MODEL")]
    oracle_model: Option<String>,
    /// low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// The most turns that the agent may take for one message
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_turns: Option<String>,
    /// The most that agent and oracle together may spend
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    max_budget_usd: Option<String>,
    /// The whole list of tools, with commas
    #[arg(long, value_name = "A,B")]
    tools: Option<String>,
    /// The most wall clock: seconds, or a time such as 10m
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    timeout: Option<String>,
    /// auto, subscription or api-key
    #[arg(long, value_name = "KIND")]
    auth: Option<String>,
}

impl Keys {
    fn apply(&self, layers: &mut Layers) {
        let text: fn(&str) -> Value = |text| text.into();
        let number: fn(&str) -> Value = |text| {
            text.trim().parse().ok().filter(|number: &f64| number.is_finite()).map_or_else(
                || text.into(),
                |number: f64| if number.fract() == 0.0 { json!(number as i64) } else { json!(number) },
            )
        };
        let list: fn(&str) -> Value = |text| text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        let flags = [
            ("--prompt", "prompt", &self.prompt, text),
            ("--model", "model", &self.agent_model, text),
            ("--oracle-model", "user.oracle_model", &self.oracle_model, text),
            ("--effort", "effort", &self.effort, text),
            ("--max-turns", "max_turns", &self.max_turns, number),
            ("--max-budget-usd", "max_budget_usd", &self.max_budget_usd, number),
            ("--tools", "tools", &self.tools, list),
            ("--tools", "additional_tools", &self.tools, |_| json!([])),
            ("--timeout", "timeout", &self.timeout, number),
            ("--auth", "auth", &self.auth, text),
        ];
        for (flag, key, given, convert) in flags {
            given.iter().filter(|given| !given.is_empty()).for_each(|given| layers.set(flag, key, convert(given)));
        }
    }
}

/// A resolved config as YAML, with what looks secret masked.
pub fn show(config: &Config, more: Value) -> String {
    let (mut shown, _) = config.masked();
    shown.as_object_mut().into_iter().for_each(|keys| keys.extend(more.as_object().cloned().unwrap_or_default()));
    crate::host::yaml_out::document(&shown)
}

/// The plan of a dry run, which also looks at the fixture.
pub fn dry_plan(machine: &Machine, loaded: Loaded, job: Job) -> Result<Plan> {
    Source::of(machine, &loaded.config, &[])?;
    Plan::build(machine, loaded, &Job { is_for_show: true, ..job })
}

impl Session {
    /// The profile, `files`, a batch's variant, and the flags that stand for keys.
    pub fn layers(&self, machine: &Machine, files: &[PathBuf], variant: Option<&Path>) -> Result<Layers> {
        let profile = self.profile.as_ref().map(|name| Profile::find(machine, name)).transpose()?;
        let mut layers = Layers::of(machine, profile, files)?;
        variant.map(|file| layers.add_variant(machine, file)).transpose()?;
        self.keys.apply(&mut layers);
        self.model.apply(&mut layers);
        if self.keep_tmp {
            layers.set("--keep-tmp", "keep_tmp", true);
        }
        Ok(layers)
    }

    /// The config, with the shared flags too.
    pub fn load(&self, machine: &Machine, mut layers: Layers) -> Result<Loaded> {
        self.launching.apply(machine, &mut layers)?;
        layers.finish(Defaults::Session)
    }

    /// The error is one of the config. What fails later is reported here, and gives its own exit code.
    fn start(&self) -> Result<u8> {
        let machine = if self.dry_run { Machine::current()? } else { self.launching.machine()? };
        let mut job = self.model.job(Task::Session, self.workdir.clone());
        job.backend = self.launching.backend(job.backend);
        let mut options = Options { format: self.format, verbose: self.verbose, ..Options::default() };
        if let Some(run) = &self.in_batch {
            let (link, Greeting { hidden, sharing }) = Link::from_stdin()?;
            job.is_in_batch = true;
            (job.hidden, options.sharing, options.batch, options.keep_in) =
                (hidden, sharing, Some(link), Some(run.clone()));
        }
        let layers = self.layers(&machine, &self.files, self.variant_file.as_deref())?;
        let loaded = self.load(&machine, layers.clone())?;
        if self.dry_run {
            let plan = dry_plan(&machine, loaded, job)?;
            let mut config = plan.config.clone();
            config.user.oracle_model = Some(plan.oracle_model().to_owned());
            crate::host::text::print(show(&config, json!({"legend": legend()})))?;
            return Ok(0);
        }
        let new_session = || session::Session::new(&machine, &loaded, job.clone(), options.clone());
        if self.recheck {
            return Ok(report(new_session().recheck(loaded.clone()), RUNTIME_ERROR));
        }
        let attempt = |may_presume: bool| {
            let mut session = new_session();
            if !self.launching.print
                && let Err(error) = session.prepare(&loaded, may_presume)
            {
                return Ok(session.give_up(&error.downcast::<Unprepared>()?));
            }
            let Some(plan) = self.launching.plan(&machine, layers.clone(), session.job.clone())? else {
                return Ok(Ok(0));
            };
            options.batch.iter().for_each(|link| link.tell(&Notice::Started { record: plan.record.dir.clone() }));
            anyhow::Ok(session.run(plan))
        };
        // A batch has looked at the fixture already.
        let ran = match attempt(options.batch.is_none())? {
            Err(error) if error.is::<Outdated>() => attempt(false)?,
            ran => ran,
        };
        let is_config = ran.as_ref().is_err_and(anyhow::Error::is::<crate::launch::CannotMake>);
        Ok(report(ran, if is_config { CONFIG_ERROR } else { RUNTIME_ERROR }))
    }
}

pub fn run(command: Session) -> u8 {
    report(command.start(), CONFIG_ERROR)
}
