//! A batch's part of the page: the totals, and a row for each run that opens into its session.

use maud::{Markup, html};

use super::session::{self, Denials, Session};
use super::{badge, figures, tone, usd};
use crate::eval::batch::output::{RunResult, Status};
use crate::eval::batch::summary::{Summary, duration};
use crate::host::text::word;

/// Each status's share of the runs. The policy allows no inline style, so the widths are SVG's.
fn bar(summary: &Summary) -> Markup {
    let statuses = &summary.totals.statuses;
    let starts = statuses.values().scan(0, |next, runs| Some(std::mem::replace(next, *next + runs)));
    html! {
        svg.bar viewBox={ "0 0 " (summary.totals.runs) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for ((status, runs), start) in statuses.iter().zip(starts) {
                rect.(tone(&word(status))) x=(start) width=(runs) height="1" {}
            }
        }
        p.legend { @for (status, runs) in statuses { span { (badge(&word(status))) " " (runs) } } }
    }
}

/// The scenarios whose repeats did not all complete.
fn failing_scenarios(summary: &Summary) -> Option<Markup> {
    let scenarios = Vec::from_iter(summary.runs.chunk_by(|a, b| a.scenario == b.scenario));
    let completed = |runs: &[RunResult]| runs.iter().filter(|run| run.status == Status::Completed).count();
    let failing = Vec::from_iter(scenarios.iter().filter(|runs| completed(runs) < runs.len()));
    (scenarios.len() < summary.runs.len() && !failing.is_empty()).then(|| html! {
        details open[failing.len() <= 8] {
            summary { h2 { "Scenarios that did not always complete " small { (failing.len()) } } }
            table {
                thead { tr { th { "Scenario" } th.number { "Completed" } th { "Runs" } } }
                @for runs in failing { tr {
                    td { (runs[0].scenario) } td.number { (completed(runs)) " of " (runs.len()) }
                    td { @for run in *runs {
                        a.badge.(tone(&word(&run.status))) href={ "#" (run.key) } title=(word(&run.status)) { (run.repeat) } " "
                    } }
                } }
            }
        }
    })
}

fn row(run: &RunResult, session: &Session, shows_repeat: bool) -> Markup {
    let unless_zero = |number: u64| html! { span.number { @if number > 0 { (number) } @else { small { "–" } } } };
    html! {
        details.run.completed[run.status == Status::Completed].denied[run.denials > 0].changed[run.files_changed > 0] {
            summary {
                span { (run.scenario) @if shows_repeat { " " small { "#" (run.repeat) } } }
                span { (badge(&word(&run.status))) }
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

/// `sessions` has one for each of the summary's runs.
pub fn of(summary: &Summary, sessions: impl Iterator<Item = Session>) -> Markup {
    let (totals, mut denials) = (&summary.totals, Denials::new());
    let shows_repeat = summary.runs.iter().any(|run| run.repeat > 1);
    let rows = html! {
        @for (run, session) in summary.runs.iter().zip(sessions) {
            (row(run, &session, shows_repeat))
            @let () = session.denials.into_iter().for_each(|(key, it)| session::add_denial(&mut denials, key, it));
        }
    };
    denials.sort_by_key(|_, denied| std::cmp::Reverse(denied.count));
    let runs_where = |fits: fn(&&RunResult) -> bool| summary.runs.iter().filter(fits).count();
    let completed = runs_where(|run| run.status == Status::Completed);
    let filters = [
        ("all", "All", totals.runs),
        ("not-completed", "Not completed", totals.runs - completed),
        ("denied", "With denials", runs_where(|run| run.denials > 0)),
        ("changed", "With changed files", runs_where(|run| run.files_changed > 0)),
    ];
    html! {
        (figures(&[
            ("Completed", html! { (completed) small { " of " (totals.runs) } }),
            ("Cost", html! { (usd(totals.cost_usd)) }),
            ("Turns", html! { (totals.turns) }),
            ("Time of all runs", html! { (duration(totals.duration_s)) }),
            ("Denials", html! { (summary.runs.iter().map(|run| run.denials).sum::<u64>()) }),
        ]))
        (bar(summary))
        @if let Some(table) = failing_scenarios(summary) { (table) }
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
