//! A session's checks, each with why it did not pass and what it printed.

use std::path::Path;

use maud::{Markup, html};
use serde_json::Value;

use super::badge;
use super::colours::coloured;
use crate::eval::checks::{Checked, Outcome, kept_output};
use crate::eval::command::last_characters;
use crate::host::text::word;

/// `limit` is about the most bytes of output for all of them.
pub fn of(footer: &Value, folder: &Path, limit: usize) -> Markup {
    let checks: Vec<Checked> = serde_json::from_value(footer["checks"].clone()).unwrap_or_default();
    let item = |index: usize, check: &Checked| {
        let whole = kept_output(folder, index).unwrap_or_else(|| check.output.clone());
        let output = last_characters(&whole, (limit / checks.len()).clamp(500, 100_000));
        let heading = html! { (badge(&word(&check.outcome))) " " (check.name) };
        html! { li { details open[check.outcome != Outcome::Passed] {
            summary { (heading) }
            @if !check.reason.is_empty() { p { (coloured(&check.reason)) } }
            @if !output.is_empty() { pre { @if output.len() < whole.trim_end().len() { "…" } (coloured(output)) } }
            @if check.reason.is_empty() && output.is_empty() { p { small { "no output" } } }
        } } }
    };
    html! { @if !checks.is_empty() {
        details open { summary { "Checks" } ul.checks { @for (index, check) in checks.iter().enumerate() { (item(index, check)) } } }
    } }
}
