//! A summary as it is printed on a terminal.

use super::result::{Status, title};
use super::summary::{Score, Summary, Totals, duration, percent};
use crate::host::text::{clip, count, inert_line};

/// Of more runs than this, only those that did not pass are listed.
const LISTED_LIMIT: usize = 24;

/// The first row is the heading. The columns in `left` are set to the left, and the others to the right.
pub fn aligned<const N: usize>(rows: &[[String; N]], left: &[usize]) -> String {
    let width = |cell: &String| inert_line(cell).chars().count();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| width(&row[column])).max().unwrap_or(0));
    let cell = |(column, text): (usize, &String)| {
        let (text, width) = (inert_line(text), widths[column]);
        if left.contains(&column) { format!("{text:width$}") } else { format!("{text:>width$}") }
    };
    rows.iter()
        .map(|row| format!("{}\n", Vec::from_iter(row.iter().enumerate().map(cell)).join("  ").trim_end()))
        .collect()
}

fn of_runs(summary: &Summary) -> Option<String> {
    let mut rows = vec![["SCENARIO", "RUN", "STATUS", "TURNS", "COST", "TIME", ""].map(String::from)];
    for run in summary.runs.iter().filter(|run| summary.runs.len() <= LISTED_LIMIT || run.passed != Some(true)) {
        let note = if matches!(run.status, Status::Error | Status::Completed) { run.why() } else { String::new() };
        let (cost, note) = (format!("${:.4}", run.cost_usd), clip(&note.replace('\n', " "), 200).into_owned());
        rows.push([
            run.title(),
            run.repeat.to_string(),
            run.label(),
            run.turns.to_string(),
            cost,
            duration(run.duration_s),
            note,
        ]);
    }
    (rows.len() > 1).then(|| aligned(&rows, &[0, 2, 6]) + "\n")
}

fn of_scores(summary: &Summary) -> String {
    let k = summary.k;
    let heading =
        ["SCENARIO", "PASSED", "RATE", "95% INTERVAL", &format!("PASS@{k}"), &format!("PASS^{k}"), "MEAN COST", ""]
            .map(String::from);
    let row = |score: &Score| {
        [
            title(score.scenario.as_deref().unwrap_or("all"), score.variant.as_deref()),
            format!("{}/{}", score.tally.passed, score.tally.all()),
            percent(score.pass_rate),
            score.shown_interval(),
            percent(score.pass_at_k),
            percent(score.pass_hat_k),
            format!("${:.4}", score.mean_cost_usd),
            if score.unfinished > 0 { format!("{} without a verdict", score.unfinished) } else { String::new() },
        ]
    };
    let overall = summary.variants.iter().filter(|_| summary.scenarios.len() > summary.variants.len());
    aligned(&Vec::from_iter([heading].into_iter().chain(summary.scenarios.iter().chain(overall).map(row))), &[0, 7])
}

pub fn of(summary: &Summary) -> String {
    let Totals { runs, turns, cost_usd, duration_s, .. } = &summary.totals;
    let parts = summary.labels().into_iter().map(|(label, number)| format!("{number} {label}"));
    let sums = [count(*turns as usize, "turn"), format!("${cost_usd:.4}"), duration(*duration_s)];
    let totals = format!("{}: {}", count(*runs, "run"), Vec::from_iter(parts.chain(sums)).join(", "));
    format!("{}{}\n{totals}\n", of_runs(summary).unwrap_or_default(), of_scores(summary))
}
