//! The summary of a batch's runs: totals, and the pass rate of each scenario under each variant.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::output::{RUNS, write_shared};
use super::result::{FORMAT_VERSION, RunResult, Status};
use super::statistics::Tally;
use crate::host::text::inert_json;
use crate::host::tree::Tree;

pub const FILE: &str = "summary.json";
/// The usual k, where there are that many repeats.
const TRIES: usize = 3;

#[derive(Debug, Serialize)]
pub struct Summary {
    version: u32,
    pub totals: Totals,
    /// For pass@k and pass^k.
    pub k: usize,
    /// Over all scenarios. Without variants there is one, with no name.
    pub variants: Vec<Score>,
    /// By scenario, then variant.
    pub scenarios: Vec<Score>,
    /// In the same order, then by repeat.
    pub runs: Vec<RunResult>,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub runs: usize,
    #[serde(flatten)]
    pub tally: Tally,
    pub statuses: BTreeMap<Status, usize>,
    pub turns: u64,
    pub cost_usd: f64,
    /// The sum of the runs' own.
    pub duration_s: f64,
}

/// How a group of runs did. The rates leave out the runs that got no verdict.
#[derive(Debug, Serialize)]
pub struct Score {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scenario: Option<String>,
    pub variant: Option<String>,
    #[serde(flatten)]
    pub tally: Tally,
    pub unfinished: usize,
    pub pass_rate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub pass_at_k: Option<f64>,
    pub pass_hat_k: Option<f64>,
    pub mean_cost_usd: f64,
    pub mean_turns: f64,
}

/// "4.2s", "3m 07s", "2h 05m".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        ..60 => format!("{seconds:.1}s"),
        whole @ ..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// Never 100% or 0% for a rate that is only near it.
pub fn percent(rate: Option<f64>) -> String {
    let whole = |rate: f64| if rate > 0.0 && rate < 1.0 { (rate * 100.0).clamp(1.0, 99.0) } else { rate * 100.0 };
    rate.map_or("–".into(), |rate| format!("{:.0}%", whole(rate)))
}

/// Sums of fractions gather noise in their last digits.
pub fn rounded(number: f64) -> f64 {
    (number * 1e6).round() / 1e6 + 0.0
}

fn mean(numbers: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = numbers.fold((0, 0.0), |(count, sum), number| (count + 1, sum + number));
    (count > 0).then(|| rounded(sum / f64::from(count)))
}

impl Score {
    fn of(scenario: Option<&String>, runs: &[&RunResult], k: usize) -> Score {
        let tally = Tally::from_iter(runs.iter().filter_map(|run| run.passed));
        Score {
            scenario: scenario.cloned(),
            variant: runs.first().and_then(|run| run.variant.clone()),
            tally,
            unfinished: runs.len() - tally.all(),
            pass_rate: tally.rate().map(rounded),
            interval: tally.interval().map(|ends| ends.map(rounded)),
            pass_at_k: tally.pass_at(k).map(rounded),
            pass_hat_k: tally.pass_all(k).map(rounded),
            mean_cost_usd: mean(runs.iter().map(|run| run.cost_usd)).unwrap_or(0.0),
            mean_turns: mean(runs.iter().map(|run| run.turns as f64)).unwrap_or(0.0),
        }
    }

    /// "55–88%".
    pub fn shown_interval(&self) -> String {
        let shown =
            |[low, high]: [f64; 2]| format!("{}–{}", percent(Some(low)).trim_end_matches('%'), percent(Some(high)));
        self.interval.map_or("–".into(), shown)
    }
}

fn repeats(runs: &[RunResult]) -> impl Iterator<Item = &[RunResult]> {
    runs.chunk_by(|a, b| (&a.scenario, &a.variant) == (&b.scenario, &b.variant))
}

impl Summary {
    /// Of every run in an output folder.
    pub fn read(folder: &Path, k: Option<NonZeroUsize>) -> Result<Summary> {
        let entries = Tree::at(folder).and_then(|tree| tree.list(RUNS.as_ref())).with_context(|| {
            format!("{} holds no batch's runs; name the folder that `brig batch --out` wrote", folder.display())
        })?;
        let runs = entries.into_iter().filter(|(_, node)| node.is_folder());
        let read = runs.filter_map(|(name, _)| RunResult::read(&folder.join(RUNS).join(name)).transpose());
        Ok(Summary::of(read.collect::<Result<_>>()?, k))
    }

    pub fn of(mut runs: Vec<RunResult>, k: Option<NonZeroUsize>) -> Summary {
        runs.sort_by(|a, b| (&a.scenario, &a.variant, a.repeat).cmp(&(&b.scenario, &b.variant, b.repeat)));
        let k = k.map_or_else(|| repeats(&runs).map(<[_]>::len).max().unwrap_or(1).min(TRIES), NonZeroUsize::get);
        let scenarios =
            Vec::from_iter(repeats(&runs).map(|runs| Score::of(Some(&runs[0].scenario), &Vec::from_iter(runs), k)));
        let tally = runs.iter().filter_map(|run| run.passed).collect();
        let (mut totals, mut by_variant) =
            (Totals { runs: runs.len(), tally, ..Totals::default() }, BTreeMap::<_, Vec<_>>::new());
        for run in &runs {
            by_variant.entry(&run.variant).or_default().push(run);
            *totals.statuses.entry(run.status).or_default() += 1;
            totals.turns = totals.turns.saturating_add(run.turns);
            totals.cost_usd = rounded(totals.cost_usd + run.cost_usd);
            totals.duration_s = rounded(totals.duration_s + run.duration_s);
        }
        let of_variant = |(variant, runs): (&Option<String>, Vec<&RunResult>)| {
            // k tries are always of one scenario. A mean without those that have too few would flatter.
            let own = || scenarios.iter().filter(|score| score.variant == *variant);
            let of_all =
                |part: fn(&Score) -> Option<f64>| mean(own().map(part).collect::<Option<Vec<_>>>()?.into_iter());
            let (pass_at_k, pass_hat_k) = (of_all(|it| it.pass_at_k), of_all(|it| it.pass_hat_k));
            Score { pass_at_k, pass_hat_k, ..Score::of(None, &runs, k) }
        };
        let variants = by_variant.into_iter().map(of_variant).collect();
        Summary { version: FORMAT_VERSION, totals, k, variants, scenarios, runs }
    }

    /// Each score of a scenario, with its runs.
    pub fn groups(&self) -> impl Iterator<Item = (&Score, &[RunResult])> {
        self.scenarios.iter().zip(repeats(&self.runs))
    }

    /// How many runs have each [label](RunResult::label), the best first.
    pub fn labels(&self) -> Vec<(String, usize)> {
        let mut counts = BTreeMap::new();
        for run in &self.runs {
            *counts.entry((run.status, run.passed != Some(true), run.label())).or_default() += 1;
        }
        counts.into_iter().map(|((.., label), count)| (label, count)).collect()
    }

    pub fn json(&self) -> Result<String> {
        Ok(inert_json(&serde_json::to_string_pretty(self)?).into_owned() + "\n")
    }

    /// Writes it as JSON and as JUnit's XML.
    pub fn save(&self, folder: &Path) -> Result<()> {
        write_shared(&folder.join(FILE), self.json()?.as_bytes())?;
        write_shared(&folder.join(super::junit::FILE), super::junit::of(self, folder).as_bytes())
    }
}
