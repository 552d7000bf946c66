//! One HTML page for reading the results of a batch or a session. It has no scripts and loads nothing.
//! The templates escape every value, so whatever an agent wrote stays text.

mod checks;
mod colours;
mod conversation;
mod excerpt;
mod grid;
mod overview;
mod patch;
mod session;

use std::path::Path;

use anyhow::Result;
use base64::Engine;
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use self::colours::without_colours;
use self::session::Session;
use crate::eval::batch::output::RUNS;
use crate::eval::batch::result::RunResult;
use crate::eval::batch::summary::{Summary, duration};
use crate::host::text::{inert, word};
use crate::store::{Record, Store};

const STYLE: &str = include_str!("style.css");
/// About the most bytes of conversations and trails on a page. A batch's runs get equal shares.
const PAGE_LIMIT: usize = 24 << 20;

/// Whether a file that starts with `head` is one of these pages.
pub fn is_report(head: &[u8]) -> bool {
    head.starts_with(DOCTYPE.0.as_bytes())
        && memchr::memmem::find(head, br#"<meta name="generator" content="brig "#).is_some()
}

fn page(title: &str, kind: &str, body: Markup) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, STYLE.as_bytes());
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; base-uri 'none'; form-action 'none'",
        base64::engine::general_purpose::STANDARD.encode(digest)
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="generator" content={ "brig " (env!("CARGO_PKG_VERSION")) };
                title { (title) " · brig" }
                style { (PreEscaped(STYLE)) }
            }
            body { header { p.kind { "brig " (kind) } h1 { (title) } } main { (body) } }
        }
    };
    inert(&page.0).into_owned()
}

fn usd(cost: f64) -> String {
    if cost < 10.0 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}

/// The class that colours a status.
fn tone(status: &str) -> &'static str {
    match status {
        "completed" | "passed" | "exit 0" => "good",
        "max_turns" | "timeout" | "budget_exceeded" => "limit",
        "error" => "broken",
        "total_budget" | "held_up" | "interrupted" | "running" => "cut",
        _ => "bad",
    }
}

fn badge(status: &str) -> Markup {
    html! { span.badge.(tone(status)) { (status.replace('_', " ")) } }
}

/// The headline figures.
fn figures(figures: &[(&str, Markup)]) -> Markup {
    html! { dl.figures { @for (label, value) in figures { div { dt { (label) } dd { (value) } } } } }
}

pub fn of_batch(folder: &Path, summary: &Summary) -> String {
    let share = PAGE_LIMIT / summary.runs.len().max(1);
    let read = |run: &RunResult| Session::read(&folder.join(RUNS).join(&run.key), share);
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    page(&name, "batch", overview::of(summary, summary.runs.iter().map(read)))
}

/// One of a batch's runs, with a page to itself.
pub fn of_run(folder: &Path, run: &RunResult) -> String {
    let session = Session::read(folder, PAGE_LIMIT);
    let figures = figures(&[
        ("Status", badge(&run.label())),
        ("Turns", html! { (run.turns) }),
        ("Cost", html! { (usd(run.cost_usd)) }),
        ("Time", html! { (duration(run.duration_s)) }),
    ]);
    page(&run.title(), &format!("run {}", run.repeat), html! { (figures) (session.show(run.error.as_deref())) })
}

/// `held` gives the files that the session holds.
pub fn of_record(
    store: &Store,
    record: &Record,
    held: impl FnOnce() -> Result<Vec<std::path::PathBuf>>,
) -> Result<String> {
    let (facts, is_running) = (&record.facts, store.is_running(record));
    let mut session = Session::read(&crate::host::paths::real(&record.dir), PAGE_LIMIT);
    if session.footer.is_null() && record.holds_changes() && !is_running {
        session.changed = held()?.iter().map(|path| path.display().to_string()).collect();
    }
    let status = match (session.footer["status"].as_str(), facts.exit_code) {
        (Some("completed"), _) if session.footer["passed"] == true => "passed".to_owned(),
        (Some("completed"), _) if session.footer["passed"] == false => "failed".to_owned(),
        (Some(status), _) => status.to_owned(),
        (None, Some(code)) => format!("exit {code}"),
        (None, None) => if is_running { "running" } else { "killed" }.to_owned(),
    };
    let mut shown = vec![("Status", badge(&status))];
    shown.extend(session.footer["turns"].as_u64().map(|turns| ("Turns", html! { (turns) })));
    shown.extend((session.cost_usd > 0.0).then(|| ("Cost", html! { (usd(session.cost_usd)) })));
    shown.extend(facts.ended_ms.map(|end| ("Time", html! { (duration((end - facts.started_ms) as f64 / 1000.0)) })));
    shown.push(("Denials", html! { (session.denials.values().map(|denied| denied.count).sum::<u64>()) }));
    session.header["record"] = facts.id.as_str().into();
    session.header["project"] = facts.workspace.to_string_lossy().into();
    session.header["profile"] = facts.profile.as_deref().into();
    let title = crate::host::text::clip(facts.title.lines().next().unwrap_or(&facts.id), 120);
    Ok(page(&title, &word(&facts.kind), html! { (figures(&shown)) (session.show(session.footer["error"].as_str())) }))
}
