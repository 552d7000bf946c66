//! `brig batch`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches};

use super::session::Session;
use crate::config::{Defaults, Loaded};
use crate::eval::batch::output::{Output, Status};
use crate::eval::batch::summary::Summary;
use crate::eval::batch::{self, Fingerprints, Pool, Run, Scenario, Shard, Stop};
use crate::eval::session::transcript::Format;
use crate::host::files::create_private;
use crate::host::machine::Machine;
use crate::host::text::{count, inert_line, print, say};
use crate::model::batch_link::Greeting;
use crate::plan::{Job, Plan, Task, Trust};

const RUN_LIMIT: usize = 1_000_000;

const AFTER_HELP: &str = "\
Examples:
  brig batch --base base.yaml scenarios/ --out results --jobs 8 --repeat 3 --total-budget-usd 20
  brig batch scenarios/ --out live --record scripts
  brig batch scenarios/ --out replayed --script scripts
  brig report results

The same command again does only the runs that are unfinished, or whose scenario has changed.

Exit codes: 0 all completed, 1 usage, 2 a run failed, 3 a run reached a limit of its own,
5 total budget, 130 interrupted.";

#[derive(Args)]
#[command(
    after_help = AFTER_HELP,
    mut_arg("files", |arg| arg.value_name("SCENARIO").required(true).help("Session files, or folders of them")),
    mut_arg("workdir", |arg| arg.help("Start each run from this folder, and hold its changes for `brig diff`")),
    mut_arg("review", |arg| arg.hide(true)),
    mut_arg("script", |arg| arg.value_name("FILE|DIR").help("Play one model script, or each scenario's own from a folder")),
    mut_arg("record", |arg| arg.value_name("DIR").help("Write each run's model script into a folder")),
    mut_arg("format", |arg| arg.help("With jsonl, keep no YAML copy of each transcript")),
    mut_arg("dry_run", |arg| arg.help("Check each scenario, and list the runs that are left")),
    mut_arg("json", |arg| arg.requires(Resettable::Reset).help("Print the summary, or with --print the plans, as JSON")),
)]
pub struct Batch {
    /// The folder for the results
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// A session file that each scenario is merged onto; may be repeated
    #[arg(long, value_name = "FILE")]
    base: Vec<PathBuf>,
    /// Runs at a time
    #[arg(short, long, value_name = "N", default_value = "4")]
    jobs: NonZeroUsize,
    /// Runs of each scenario
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// The most that this command may spend; shards divide it
    #[arg(long, value_name = "USD", value_parser = dollars)]
    total_budget_usd: Option<f64>,
    /// Do only this part of the runs, counting from 1
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    shard: Shard,
    // Before `session`, whose parsing takes the values out of the matches.
    #[command(flatten)]
    forwarded: Forwarded,
    #[command(flatten)]
    session: Session,
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|usd: &f64| usd.is_finite() && *usd > 0.0).ok_or("give a number above 0, like 2.50")
}

/// The flags of `brig session` as they were given, bar those that differ from run to run.
struct Forwarded(Vec<OsString>);

impl FromArgMatches for Forwarded {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Forwarded, clap::Error> {
        let mut words = Vec::new();
        for arg in Session::command().get_arguments() {
            let id = arg.get_id().as_str();
            let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
            match arg.get_long().filter(|long| is_given && !["script", "record", "json", "review"].contains(long)) {
                Some(long) if arg.get_action().takes_values() => {
                    let values = matches.get_raw(id).into_iter().flatten();
                    words.extend(values.map(|value| OsString::from_iter([format!("--{long}=").as_ref(), value])));
                }
                long => words.extend(long.map(|long| format!("--{long}").into())),
            }
        }
        Ok(Forwarded(words))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Forwarded::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

impl Args for Forwarded {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        command
    }
}

/// The real path of a folder that may not be there yet.
fn real(machine: &Machine, path: &Path) -> PathBuf {
    crate::host::paths::real(&machine.absolute(path, &machine.cwd))
}

impl Batch {
    pub fn run(mut self) -> Result<u8> {
        // Runs that shared a folder would each find the others' work in it.
        self.session.launching.review |= self.session.workdir.is_some();
        self.forwarded.0.extend(self.session.launching.review.then(|| "--review".into()));
        let machine = Machine::current()?;
        let scenarios = batch::scenarios(&machine, &self.session.files, &self.base)?;
        let all = scenarios.len().saturating_mul(self.repeat.get() as usize);
        ensure!(all <= RUN_LIMIT, "{all} runs are over the limit of {RUN_LIMIT}; lower --repeat");
        let hidden = self.hidden(&machine, &scenarios)?;
        if self.session.launching.print {
            return self.print_plans(&machine, &scenarios, &hidden);
        }
        let runs = self.fingerprinted(&machine, &scenarios, &hidden)?;
        let output = Output { folder: real(&machine, &self.out) };
        if self.session.dry_run {
            // Only a hidden folder can spoil a plan, and hiding every scenario from every other would be slow.
            return self.list(&machine, &output, &runs, &hidden[scenarios.len()..]);
        }

        let (staging, share) = (output.stage(self.shard)?, runs.len() as f64 / all as f64);
        let (mut statuses, mut left) = (Vec::new(), Vec::new());
        for (run, fingerprint) in runs {
            let finished = self.finished(&output, &run, &fingerprint)?;
            output.bring_up_to_date(&run, &fingerprint)?;
            match finished {
                Some(status) => statuses.push(status),
                None => left.push((run, fingerprint)),
            }
        }
        let wanted = statuses.len() + left.len();
        if !statuses.is_empty() {
            say(format_args!("{} of {} finished earlier", statuses.len(), count(wanted, "run")));
        }
        let recordings = self.session.model.record.as_ref().map(|folder| real(&machine, folder));
        if let Some(folder) = &recordings {
            create_private(folder).with_context(|| format!("--record: cannot make the folder {}", folder.display()))?;
        }
        let pool = Pool {
            program: machine.brig_program()?,
            flags: self.forwarded.0,
            bases: self.base,
            script: self.session.model.script,
            recordings,
            greeting: (serde_json::to_string(&Greeting { hidden })? + "\n").into(),
            keeps_yaml: self.session.format == Format::Yaml,
            jobs: self.jobs.get(),
            budget_usd: self.total_budget_usd.map(|usd| usd * share),
            output,
            staging,
        };
        let (ended, stop) = pool.run(left)?;
        statuses.extend(ended);

        let summary = Summary::of(&pool.output.folder)?;
        print(if self.session.launching.json { summary.json()? } else { summary.table() })?;
        summary.save(&pool.output.folder)?;
        Ok(conclude(&statuses, wanted, stop))
    }

    /// What belongs to the batch or to one scenario, and so is kept from every agent.
    fn hidden(&self, machine: &Machine, scenarios: &[Scenario]) -> Result<Vec<PathBuf>> {
        let model = &self.session.model;
        let mut hidden = Vec::from_iter(scenarios.iter().map(|scenario| real(machine, &scenario.file)));
        for (flag, path) in [("--out", Some(&self.out)), ("--record", model.record.as_ref())] {
            let Some(folder) = path.map(|path| Trust::of(machine).follow(path)).transpose().context(flag)? else {
                continue;
            };
            ensure!(
                !hidden[..scenarios.len()].iter().chain([&machine.cwd]).any(|path| path.starts_with(&folder)),
                "{flag}: {} holds scenarios or the current folder; name a folder of its own",
                folder.display()
            );
            hidden.push(folder);
        }
        if let Some(script) = &model.script {
            hidden.push(script.canonicalize().with_context(|| format!("--script: cannot find {}", script.display()))?);
        }
        Ok(hidden)
    }

    fn files(&self, scenario: &Scenario) -> Vec<PathBuf> {
        self.base.iter().cloned().chain([scenario.name.clone().into()]).collect()
    }

    fn script(&self, run: &Run) -> Option<PathBuf> {
        self.session.model.script.as_ref().map(|given| run.script_in(given))
    }

    fn job(&self, run: &Run, hidden: &[PathBuf]) -> Job {
        let (folder, script, hidden) = (self.session.workdir.clone(), self.script(run), hidden.to_vec());
        Job { folder, script, hidden, is_for_show: true, ..Job::new(Task::Session) }
    }

    fn load(&self, machine: &Machine, scenario: &Scenario) -> Result<Loaded> {
        let mut layers = self.session.layers(machine, &self.files(scenario))?;
        self.session.launching.apply(machine, &mut layers)?;
        layers.finish(Defaults::Session)
    }

    /// This shard's runs. A bad scenario is among them, to fail in its turn; if all are bad, that is the error.
    fn fingerprinted<'a>(
        &self,
        machine: &Machine,
        all: &'a [Scenario],
        hidden: &[PathBuf],
    ) -> Result<Vec<(Run<'a>, String)>> {
        if !all.iter().any(|scenario| self.load(machine, scenario).is_ok()) {
            self.load(machine, &all[0])?;
        }
        let workdir = self.session.workdir.as_ref().map(|folder| real(machine, folder));
        let (mut fingerprints, mut of_configs) = (Fingerprints::new(&machine.cwd, hidden), HashMap::new());
        let fingerprinted = |run: Run<'a>| {
            let of_config = of_configs.entry(&run.scenario.name).or_insert_with(|| {
                let loaded = self.load(machine, run.scenario);
                loaded.map(|loaded| fingerprints.of_config(&loaded.config, workdir.as_deref())).unwrap_or_default()
            });
            (run, fingerprints.with_script(of_config, self.script(&run).as_deref()))
        };
        Ok(batch::runs_of(all, self.repeat, self.shard).map(fingerprinted).collect())
    }

    /// A run whose recording is wanted and missing has not finished.
    fn finished(&self, output: &Output, run: &Run, fingerprint: &str) -> Result<Option<Status>> {
        let is_recorded = self.session.model.record.iter().all(|folder| folder.join(run.script_name()).exists());
        Ok(output.finished(run, fingerprint)?.filter(|_| is_recorded))
    }

    fn print_plans(&self, machine: &Machine, scenarios: &[Scenario], hidden: &[PathBuf]) -> Result<u8> {
        let mut seen = std::collections::HashSet::new();
        let runs = batch::runs_of(scenarios, self.repeat, self.shard).filter(|run| seen.insert(&run.scenario.name));
        let show = |run: Run| {
            if !self.session.launching.json {
                print(format!("# {}\n", inert_line(&run.scenario.name)))?;
            }
            let layers = self.session.layers(machine, &self.files(run.scenario))?;
            self.session.launching.plan(machine, layers, self.job(&run, hidden)).map(|_| 0)
        };
        Ok(runs.map(|run| super::report(show(run), 1)).max().unwrap_or(0))
    }

    fn list(&self, machine: &Machine, output: &Output, runs: &[(Run, String)], hidden: &[PathBuf]) -> Result<u8> {
        let mut is_valid = HashMap::new();
        for (run, fingerprint) in runs {
            let is_valid = *is_valid.entry(&run.scenario.name).or_insert_with(|| {
                let plan =
                    self.load(machine, run.scenario).and_then(|it| Plan::build(machine, it, &self.job(run, hidden)));
                super::report(plan.map(|_| 0), 1) == 0
            });
            let state = match self.finished(output, run, fingerprint)? {
                Some(_) => "finished",
                None if is_valid => "to do",
                None => "invalid",
            };
            let line = if self.session.launching.json {
                let line = serde_json::json!({"scenario": run.scenario.name, "repeat": run.repeat, "state": state});
                crate::host::text::inert_json(&line.to_string()).into_owned()
            } else {
                format!("{state:8}  {}, run {}", inert_line(&run.scenario.name), run.repeat)
            };
            print(line + "\n")?;
        }
        Ok(is_valid.values().any(|is_valid| !is_valid).into())
    }
}

/// Says what is left, and gives the exit code.
fn conclude(statuses: &[Status], wanted: usize, stop: Option<Stop>) -> u8 {
    let left = wanted - statuses.iter().filter(|status| status.is_final()).count();
    let (why, code) = match stop {
        Some(Stop::Interrupted) => ("interrupted; ".into(), 130),
        Some(Stop::Budget) => ("the total budget is spent; ".into(), 5),
        Some(Stop::Failed(error)) => (format!("{error:#}; "), 2),
        None if left > 0 => (String::new(), 2),
        None => return if statuses.iter().all(|status| *status == Status::Completed) { 0 } else { 3 },
    };
    say(format_args!("{why}{left} of {} unfinished. The same command again does only those.", count(wanted, "run")));
    code
}
