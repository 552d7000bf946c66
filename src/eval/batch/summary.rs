//! The summary of an output folder, as JSON and as a table.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::output::{FORMAT_VERSION, RUNS, RunResult, Status};
use crate::host::text::{clip, count, inert_json, inert_line, word};

const FILE: &str = "summary.json";

#[derive(Debug, Serialize)]
pub struct Summary {
    version: u32,
    pub totals: Totals,
    /// By scenario, then repeat.
    pub runs: Vec<RunResult>,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub runs: usize,
    pub statuses: BTreeMap<Status, usize>,
    pub turns: u64,
    pub cost_usd: f64,
    /// The sum of the runs' own.
    pub duration_s: f64,
}

/// "4.2s", "3m 07s", "2h 05m".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        ..60 => format!("{seconds:.1}s"),
        whole @ ..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// Sums of fractions gather noise in their last digits.
pub fn rounded(number: f64) -> f64 {
    (number * 1e6).round() / 1e6
}

impl Summary {
    pub fn of(folder: &Path) -> Result<Summary> {
        let entries = folder.join(RUNS).read_dir().with_context(|| {
            format!("{} holds no batch's runs; name the folder that `brig batch --out` wrote", folder.display())
        })?;
        let read = entries.flatten().filter_map(|entry| RunResult::read(&entry.path()).transpose());
        let mut runs: Vec<RunResult> = read.collect::<Result<_>>()?;
        runs.sort_by(|a, b| (&a.scenario, a.repeat).cmp(&(&b.scenario, b.repeat)));
        let mut totals = Totals { runs: runs.len(), ..Totals::default() };
        for run in &runs {
            *totals.statuses.entry(run.status).or_default() += 1;
            totals.turns = totals.turns.saturating_add(run.turns);
            totals.cost_usd = rounded(totals.cost_usd + run.cost_usd);
            totals.duration_s = rounded(totals.duration_s + run.duration_s);
        }
        Ok(Summary { version: FORMAT_VERSION, totals, runs })
    }

    pub fn json(&self) -> Result<String> {
        Ok(inert_json(&serde_json::to_string_pretty(self)?).into_owned() + "\n")
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        crate::host::files::write_atomic(&path, self.json()?.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn table(&self) -> String {
        let width = self.runs.iter().map(|run| inert_line(&run.scenario).chars().count()).fold(8, usize::max);
        let row = |[scenario, repeat, status, turns, cost, time, note]: [&str; 7]| {
            let row = format!("{scenario:width$}  {repeat:>3}  {status:15}  {turns:>5}  {cost:>9}  {time:>7}  {note}");
            format!("{}\n", row.trim_end())
        };
        let mut table = row(["SCENARIO", "RUN", "STATUS", "TURNS", "COST", "TIME", ""]);
        for run in &self.runs {
            let note = run.error.as_deref().filter(|_| run.status == Status::Error).unwrap_or_default();
            table += &row([
                &inert_line(&run.scenario),
                &run.repeat.to_string(),
                &word(&run.status),
                &run.turns.to_string(),
                &format!("${:.4}", run.cost_usd),
                &duration(run.duration_s),
                &inert_line(&clip(note, 200)),
            ]);
        }
        let Totals { runs, statuses, turns, cost_usd, duration_s } = &self.totals;
        let parts = statuses.iter().map(|(status, number)| format!("{number} {}", word(status)));
        let sums = [count(*turns as usize, "turn"), format!("${cost_usd:.4}"), duration(*duration_s)];
        format!("{table}\n{}: {}\n", count(*runs, "run"), Vec::from_iter(parts.chain(sums)).join(", "))
    }
}
