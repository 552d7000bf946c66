//! A batch's runs in JUnit's XML, which CI systems show: a suite for each scenario and variant, and a case for each run.

use std::path::Path;

use maud::{Markup, html};

use super::output::RUNS;
use super::result::RunResult;
use super::summary::Summary;
use crate::eval::checks::{Outcome, kept_output};
use crate::host::text::{clip, inert, word};

pub const FILE: &str = "junit.xml";
/// The characters from the end of a check's output.
const OUTPUT_LIMIT: usize = 4000;

/// Each check that did not pass, with the end of its output.
fn details(run: &RunResult, folder: &Path) -> String {
    let mut details = String::from_iter(run.error.iter().map(|error| format!("{error}\n")));
    for (index, check) in run.checks.iter().enumerate().filter(|(_, check)| check.outcome != Outcome::Passed) {
        let output = kept_output(&folder.join(RUNS).join(&run.key), index).unwrap_or_default();
        let output = crate::eval::report::without_colours(crate::eval::command::last_characters(&output, OUTPUT_LIMIT));
        details += &format!("{}: {}: {}\n{output}\n", check.name, word(&check.outcome), check.reason);
    }
    details
}

fn case(run: &RunResult, folder: &Path) -> Markup {
    let (message, kind) = (clip(&run.why(), 300).into_owned(), run.label());
    html! {
        testcase classname=(run.title()) name={ (run.title()) ", run " (run.repeat) } time=(run.duration_s) {
            @match run.passed {
                Some(true) => {},
                Some(false) => failure message=(message) type=(kind) { (details(run, folder)) },
                None => error message=(message) type=(kind) { (details(run, folder)) },
            }
            system-out { (RUNS) "/" (run.key) @for warning in &run.warnings { "\nwarning: " (warning) } }
        }
        "\n"
    }
}

pub fn of(summary: &Summary, folder: &Path) -> String {
    let totals = &summary.totals;
    let errors = totals.runs - totals.tally.all();
    let suites = html! {
        testsuites name="brig" tests=(totals.runs) failures=(totals.tally.failed) errors=(errors) time=(totals.duration_s) {
            "\n"
            @for (score, runs) in summary.groups() {
                @let time = super::summary::rounded(runs.iter().map(|run| run.duration_s).sum());
                testsuite name=(runs[0].title()) tests=(runs.len()) failures=(score.tally.failed) errors=(score.unfinished) time=(time) {
                    "\n"
                    @for run in runs { (case(run, folder)) }
                }
                "\n"
            }
        }
    };
    // XML has no way to write most control characters, or these two.
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n",
        inert(&suites.0).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
    )
}
