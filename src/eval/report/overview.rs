//! A batch's part of the page: the grid, the totals, and a row for each run that opens into its session.

use maud::{Markup, html};

use super::session::{self, Denials, Session};
use super::{badge, figures, grid, tone, usd};
use crate::eval::batch::result::RunResult;
use crate::eval::batch::summary::{Summary, duration};
use crate::host::text::clip;

/// Each status's share of the runs. The policy allows no inline style, so the widths are SVG's.
fn bar(summary: &Summary) -> Markup {
    let statuses = summary.labels();
    let starts = statuses.iter().scan(0, |next, (_, runs)| Some(std::mem::replace(next, *next + runs)));
    html! {
        svg.bar viewBox={ "0 0 " (summary.totals.runs) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for ((status, runs), start) in statuses.iter().zip(starts) {
                rect.(tone(status)) x=(start) width=(runs) height="1" {}
            }
        }
        p.legend { @for (status, runs) in &statuses { span { (badge(status)) " " (runs) } } }
    }
}

/// What went wrong or was warned of, with the runs in which it did. The most frequent comes first.
fn recurring<'a, I: Iterator<Item = &'a str>>(
    title: &str,
    summary: &'a Summary,
    texts: impl Fn(&'a RunResult) -> I,
) -> Markup {
    const SHOWN: usize = 50;
    let mut found = indexmap::IndexMap::<&str, Vec<&RunResult>>::new();
    summary.runs.iter().for_each(|run| texts(run).for_each(|text| found.entry(text).or_default().push(run)));
    found.sort_by_key(|_, runs| std::cmp::Reverse(runs.len()));
    html! { @if !found.is_empty() {
        details open[found.len() <= 8] {
            summary { h2 { (title) " " small { (found.len()) } } }
            table.recurring {
                thead { tr { th.number { "Runs" } th { "What" } th { "Where" } } }
                @for (text, runs) in found.iter().take(SHOWN) {
                    @let places = Vec::from_iter(runs.chunk_by(|a, b| a.title() == b.title()));
                    tr {
                        td.number { (runs.len()) } td { (clip(&super::without_colours(text), 300)) }
                        td {
                            @for place in places.iter().take(3) { a href={ "#" (place[0].key) } { (place[0].title()) } }
                            @if places.len() > 3 { small { "and " (places.len() - 3) " more" } }
                        }
                    }
                }
            }
        }
    } }
}

fn row(run: &RunResult, session: &Session, is_grouped: bool) -> Markup {
    let unless_zero = |number: u64| html! { span.number { @if number > 0 { (number) } @else { small { "–" } } } };
    html! {
        details.run.passed[run.passed == Some(true)].warned[!run.warnings.is_empty()].denied[run.denials > 0].changed[run.files_changed > 0] {
            summary {
                span {
                    @if is_grouped { "Run " (run.repeat) } @else { (run.title()) }
                    " " small { (clip(&super::without_colours(&run.why()), 70)) }
                }
                span { (badge(&run.label())) @if !run.warnings.is_empty() { " " span.badge.limit title="warnings" { "!" } } }
                span.number { (run.turns) }
                (unless_zero(run.files_changed as u64))
                (unless_zero(run.denials))
                span.number { (usd(run.cost_usd)) }
                span.number { (duration(run.duration_s)) }
            }
            // A link to something inside a closed `details` opens it.
            div id=(run.key) { (session.show(run.error.as_deref())) }
        }
    }
}

/// The repeats of a scenario stand together. What the runs were denied is added to `denials`.
fn rows(summary: &Summary, mut sessions: impl Iterator<Item = Session>, denials: &mut Denials) -> Markup {
    let is_grouped = summary.scenarios.len() < summary.runs.len();
    html! { @for (score, runs) in summary.groups() {
        div.group {
            @if is_grouped { h3 { (runs[0].title()) " " small { (score.tally.passed) " of " (runs.len()) " passed" } } }
            @for (run, session) in runs.iter().zip(&mut sessions) {
                (row(run, &session, is_grouped))
                @let () = session.denials.into_iter().for_each(|(key, it)| session::add_denial(denials, key, it));
            }
        }
    } }
}

/// `sessions` has one for each of the summary's runs.
pub fn of(summary: &Summary, sessions: impl Iterator<Item = Session>) -> Markup {
    let (totals, mut denials) = (&summary.totals, Denials::new());
    let rows = rows(summary, sessions, &mut denials);
    denials.sort_by_key(|_, denied| std::cmp::Reverse(denied.count));
    let runs_where = |fits: fn(&&RunResult) -> bool| summary.runs.iter().filter(fits).count();
    let filters = [
        ("all", "All", totals.runs),
        ("not-passed", "Not passed", totals.runs - totals.tally.passed),
        ("warned", "With warnings", runs_where(|run| !run.warnings.is_empty())),
        ("denied", "With denials", runs_where(|run| run.denials > 0)),
        ("changed", "With changed files", runs_where(|run| run.files_changed > 0)),
    ];
    let tone = if totals.tally.passed == totals.runs { "good" } else { "bad" };
    html! {
        p.headline { strong.(tone) { (totals.tally.passed) " of " (totals.runs) } " runs passed" }
        (bar(summary))
        (grid::of(summary))
        (figures(&[
            ("Cost", html! { (usd(totals.cost_usd)) }),
            ("Turns", html! { (totals.turns) }),
            ("Time of all runs", html! { (duration(totals.duration_s)) }),
            ("Denials", html! { (summary.runs.iter().map(|run| run.denials).sum::<u64>()) }),
        ]))
        (recurring("Failed checks", summary, |run| run.failed_checks().map(|check| check.name.as_str())))
        (recurring("Errors and limits", summary, |run| run.error.as_deref().into_iter()))
        (recurring("Warnings", summary, |run| run.warnings.iter().map(String::as_str)))
        @if !denials.is_empty() {
            details open[denials.len() <= 8] {
                summary { h2 { "Denials" } }
                (session::denials(&denials))
            }
        }
        h2 { "Runs" }
        @for (id, label, runs) in filters {
            input type="radio" name="filter" id=(id) checked[id == "all"] disabled[runs == 0];
            label for=(id) { (label) " " small { (runs) } }
        }
        section.runs {
            div.columns {
                span { "Scenario" } span { "Status" }
                @for column in ["Turns", "Files", "Denials", "Cost", "Time"] { span.number { (column) } }
            }
            (rows)
        }
    }
}
