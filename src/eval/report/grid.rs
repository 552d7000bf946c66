//! The pass rates, with a row for each scenario and a column for each variant.

use maud::{Markup, html};

use super::{tone, usd};
use crate::eval::batch::result::RunResult;
use crate::eval::batch::summary::{Score, Summary, percent};

/// A cell has a mark for this many runs, those that did not pass first.
const MARK_LIMIT: usize = 30;

/// A sign too, so that the colour is not all that tells.
fn mark(run: &RunResult) -> Markup {
    let sign = run.passed.map_or("?", |passed| if passed { "✓" } else { "✗" });
    html! { a.(tone(&run.label())) href={ "#" (run.key) } title={ "Run " (run.repeat) ": " (run.label()) } { (sign) } }
}

fn cell(score: &Score, runs: &[RunResult], k: usize) -> Markup {
    let tone = match (score.tally.passed, score.tally.failed, score.unfinished) {
        (0, 0, _) => "broken",
        (_, 0, 0) => "good",
        (0, ..) => "bad",
        _ => "limit",
    };
    let mut marked = Vec::from_iter(runs);
    if marked.len() > MARK_LIMIT {
        marked.sort_by_key(|run| run.passed);
    }
    html! { td.(tone) {
        div {
            b { (percent(score.pass_rate)) }
            span { (score.tally.passed) "/" (score.tally.all()) }
            span.repeats { @for run in marked.iter().take(MARK_LIMIT) { (mark(run)) } }
            @if marked.len() > MARK_LIMIT { small { "and " (marked.len() - MARK_LIMIT) " more" } }
            @if score.unfinished > 0 { small { (score.unfinished) " without a verdict" } }
        }
        @if score.tally.all() > 1 { small {
            (score.shown_interval())
            @if k > 1 { " · pass@" (k) " " (percent(score.pass_at_k)) " · pass^" (k) " " (percent(score.pass_hat_k)) }
            @if score.scenario.is_none() { " · " (usd(score.mean_cost_usd)) " a run" }
        } }
    } }
}

pub fn of(summary: &Summary) -> Markup {
    let groups = Vec::from_iter(summary.groups());
    let mut rows = Vec::from_iter(groups.chunk_by(|a, b| a.0.scenario == b.0.scenario));
    rows.sort_by_key(|row| row.iter().all(|(score, runs)| score.tally.passed == runs.len()));
    html! {
        div.grid { table {
            thead { tr {
                th { "Scenario" }
                @for overall in &summary.variants { th { (overall.variant.as_deref().unwrap_or("Pass rate")) } }
            } }
            @if rows.len() > 1 {
                tr.overall { th scope="row" { "All" } @for overall in &summary.variants { (cell(overall, &[], summary.k)) } }
            }
            @for row in rows { tr {
                th scope="row" { (row[0].1[0].scenario.trim_end_matches("/scenario.yaml")) }
                @for overall in &summary.variants {
                    @match row.iter().find(|(score, _)| score.variant == overall.variant) {
                        Some((score, runs)) => (cell(score, runs, summary.k)),
                        None => td.cut { small { "not run" } },
                    }
                }
            } }
        } }
        p { small {
            "Each mark opens its run. A range is the rate's 95% interval."
            @if summary.k > 1 { " pass@k is the chance that one of k tries passes, and pass^k that all do." }
        } }
    }
}
