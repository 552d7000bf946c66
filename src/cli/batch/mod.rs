//! `brig batch`.

mod suite;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches};

use self::suite::Suite;
use super::session::{Session, dry_plan};
use crate::eval::batch::output::{Left, Output};
use crate::eval::batch::result::RunResult;
use crate::eval::batch::summary::{Summary, percent};
use crate::eval::batch::{Fingerprints, Greeting, Inputs, Order, Pool, Run, Shard, Stop, Variant, table};
use crate::eval::session::transcript::Format;
use crate::host::machine::Machine;
use crate::host::text::{count, inert_line, print, say};

const AFTER_HELP: &str = "\
Examples:
  brig batch --base base.yaml scenarios/ --out results --jobs 8 --repeat 3 --total-budget-usd 20
  brig batch scenarios/ --out live --record scripts
  brig batch scenarios/ --out replayed --script scripts
  brig batch evals/ --out results --repeat 5 --variant plain=plain.yaml --variant skill=skill.yaml
  brig report results

The same command again does only the runs that are unfinished, or whose scenario has changed.
If only its checks have changed, they run again without the agent.

Exit codes: 0 enough runs passed, 1 usage, 2 a run had an error, 3 too few runs passed,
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
    /// Run each scenario with this file on top, under this name; may be repeated
    #[arg(long, value_name = "NAME=FILE")]
    variant: Vec<Variant>,
    /// The share of each variant's runs that must pass, or the exit code is 3
    #[arg(long, value_name = "RATE", default_value = "1", value_parser = rate)]
    min_pass_rate: f64,
    /// The number of tries in pass@k and pass^k [default: the repeats, up to 3]
    #[arg(short, value_name = "K")]
    k: Option<NonZeroUsize>,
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

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.strip_suffix('%').map_or_else(|| text.parse(), |percent| percent.parse().map(|it: f64| it / 100.0));
    rate.ok().filter(|rate| (0.0..=1.0).contains(rate)).ok_or("give a number from 0 to 1, like 0.9, or write 90%")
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
        let suite = Suite::find(&self, &machine)?;
        if self.session.launching.print {
            return Ok(self.print_plans(&suite));
        }
        let mut fingerprints = suite.fingerprints();
        let (runs, output) = (suite.fingerprinted(&mut fingerprints)?, Output { folder: real(&machine, &self.out) });
        if self.session.dry_run {
            self.list(&suite, &output, &runs)
        } else {
            self.carry_out(&suite, output, &runs, fingerprints)
        }
    }

    fn carry_out(
        &self,
        suite: &Suite,
        output: Output,
        runs: &[(Run, Inputs)],
        mut fingerprints: Fingerprints,
    ) -> Result<u8> {
        let staging = output.stage(self.shard)?;
        let orders = self.orders(&output, runs)?;
        self.shelve_later_repeats(suite, &output, &mut fingerprints)?;
        let recordings = self.session.model.record.as_ref().map(|folder| real(suite.machine, folder));
        if let Some(folder) = &recordings {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("--record: cannot make the folder {}", folder.display()))?;
        }
        let sharing = suite.sharing(orders.iter().filter_map(|order| order.inputs.fixture.as_deref()))?;
        let pool = Pool {
            program: suite.machine.brig_program()?,
            flags: self.forwarded.0.clone(),
            bases: self.base.clone(),
            script: self.session.model.script.clone(),
            recordings,
            greeting: (serde_json::to_string(&Greeting { hidden: suite.hidden.clone(), sharing })? + "\n").into(),
            keeps_yaml: self.session.format == Format::Yaml,
            jobs: self.jobs.get(),
            budget_usd: self.total_budget_usd.map(|usd| usd * (runs.len() as f64 / suite.all_runs() as f64)),
            output,
            staging,
        };
        crate::host::backend::fallback_note(crate::host::backend::chosen()).into_iter().for_each(say);
        let stop = pool.run(orders, |run| suite.inputs_now(&mut fingerprints, run))?;
        let own = self.summarize(suite.machine, &pool.output, runs)?;
        print(if self.session.launching.json { own.json()? } else { table::of(&own) })?;
        Ok(self.conclude(&own, runs.len(), stop))
    }

    /// A run whose recording is wanted and missing has not finished.
    fn left(&self, output: &Output, run: &Run, inputs: &Inputs) -> Result<Left> {
        let is_recorded = self.session.model.record.iter().all(|folder| folder.join(run.script_name()).exists());
        output.left(run, inputs).map(|left| if is_recorded { left } else { Left::All })
    }

    /// Brings the output up to date, and returns what is still to do.
    fn orders<'a>(&self, output: &Output, runs: &[(Run<'a>, Inputs)]) -> Result<Vec<Order<'a>>> {
        let mut orders = Vec::new();
        for (run, inputs) in runs {
            let left = self.left(output, run, inputs)?;
            output.bring_up_to_date(run, inputs)?;
            orders.extend((left != Left::Nothing).then(|| Order { run: *run, inputs: inputs.clone(), left }));
        }
        let (all, rechecked) = (count(runs.len(), "run"), orders.iter().filter(|it| it.left == Left::Checks).count());
        if orders.len() < runs.len() {
            say(format_args!("{} of {all} finished earlier", runs.len() - orders.len()));
        }
        if rechecked > 0 {
            say(format_args!("for {rechecked} of {all}, only the checks run again"));
        }
        Ok(orders)
    }

    /// An earlier command may have had more repeats. Those of another version of a scenario must not count with these.
    fn shelve_later_repeats(&self, suite: &Suite, output: &Output, fingerprints: &mut Fingerprints) -> Result<()> {
        let repeats =
            Summary::read(&output.folder, None)?.runs.into_iter().map(|run| run.repeat.min(suite::RUN_LIMIT as u32));
        let Some(most) = repeats.max().and_then(NonZeroU32::new) else { return Ok(()) };
        let mut later =
            suite.runs_up_to(most).filter(|run| run.repeat > self.repeat.get() && output.place(run).exists());
        later.try_for_each(|run| output.shelve_if_outdated(&run, &suite.inputs_now(fingerprints, &run)))
    }

    /// Saves the summary of the whole folder, and returns that of this command's runs.
    fn summarize(&self, machine: &Machine, output: &Output, runs: &[(Run, Inputs)]) -> Result<Summary> {
        let wanted = HashMap::<String, &Inputs>::from_iter(runs.iter().map(|(run, inputs)| (run.key(), inputs)));
        let is_gone = |run: &RunResult| {
            !wanted.contains_key(&run.key) && run.file.starts_with(&machine.cwd) && !run.file.exists()
        };
        let (gone, kept): (Vec<_>, Vec<_>) = Summary::read(&output.folder, self.k)?.runs.into_iter().partition(is_gone);
        gone.iter().try_for_each(|run| output.shelve(&run.key))?;
        let whole = Summary::of(kept, self.k);
        whole.save(&output.folder)?;
        let others = whole.runs.iter().filter(|run| !wanted.contains_key(&run.key)).count();
        if others > 0 {
            say(format_args!(
                "the output also holds {} of other commands, which its summary and report include",
                count(others, "run")
            ));
        }
        let is_current = |run: &RunResult| {
            wanted
                .get(&run.key)
                .is_some_and(|inputs| !run.agent_completed || run.checks_fingerprint == inputs.of_checks)
        };
        Ok(Summary::of(whole.runs.into_iter().filter(is_current).collect(), self.k))
    }

    /// Says what is left or amiss, and gives the exit code.
    fn conclude(&self, summary: &Summary, wanted: usize, stop: Option<Stop>) -> u8 {
        let left = wanted - summary.totals.tally.all();
        let (why, code) = match stop {
            Some(Stop::Interrupted) => ("interrupted; ".into(), 130),
            Some(Stop::Budget) => ("the total budget is spent; ".into(), 5),
            Some(Stop::Failed(error)) => (format!("{error:#}; "), 2),
            None if left > 0 => (String::new(), 2),
            None => return self.hold_to_bar(summary),
        };
        say(format_args!(
            "{why}{left} of {} unfinished. The same command again does only those.",
            count(wanted, "run")
        ));
        code
    }

    fn hold_to_bar(&self, summary: &Summary) -> u8 {
        let is_below = |rate: f64| rate < self.min_pass_rate - 1e-9;
        let below = Vec::from_iter(summary.variants.iter().filter(|score| score.tally.rate().is_some_and(is_below)));
        for score in &below {
            let (passed, all, bar) =
                (score.tally.passed, count(score.tally.all(), "run"), percent(Some(self.min_pass_rate)));
            let variant = score.variant.as_ref().map(|name| format!(" under `{name}`")).unwrap_or_default();
            say(format_args!("{passed} of {all} passed{variant}, which is below the --min-pass-rate of {bar}"));
        }
        if below.is_empty() { 0 } else { 3 }
    }

    fn print_plans(&self, suite: &Suite) -> u8 {
        let mut seen = HashSet::new();
        let show = |run: Run| {
            if !self.session.launching.json {
                print(format!("# {}\n", inert_line(&run.title())))?;
            }
            self.session.launching.plan(suite.machine, suite.layers(&run)?, suite.job(&run, false)).map(|_| 0)
        };
        suite.runs().filter(|run| seen.insert(run.title())).map(|run| super::report(show(run), 1)).max().unwrap_or(0)
    }

    fn list(&self, suite: &Suite, output: &Output, runs: &[(Run, Inputs)]) -> Result<u8> {
        let mut is_valid = HashMap::new();
        for (run, inputs) in runs {
            let is_valid = *is_valid.entry(run.title()).or_insert_with(|| {
                let plan = suite.load(run).and_then(|loaded| dry_plan(suite.machine, loaded, suite.job(run, true)));
                super::report(plan.map(|_| 0), 1) == 0
            });
            let state = match self.left(output, run, inputs)? {
                Left::Nothing => "finished",
                _ if !is_valid => "invalid",
                Left::Checks => "to check",
                Left::All => "to do",
            };
            let line = if self.session.launching.json {
                let variant = run.variant.map(|variant| &variant.name);
                let line = serde_json::json!({"scenario": run.scenario.name, "variant": variant, "repeat": run.repeat, "state": state});
                crate::host::text::inert_json(&line.to_string()).into_owned()
            } else {
                format!("{state:8}  {}, run {}", inert_line(&run.title()), run.repeat)
            };
            print(line + "\n")?;
        }
        Ok(is_valid.values().any(|is_valid| !is_valid).into())
    }
}
