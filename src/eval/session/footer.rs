//! The figures and lists at the end of a transcript.

use std::time::Duration;

use serde_json::{Value, json};

use super::Ending;
use super::driver::Driver;
use crate::launch::Services;

/// Rounded up, so that a cost is never told as none.
pub fn usd(cost: f64) -> Option<f64> {
    (cost > 0.0).then(|| (cost * 1e4 - 1e-6).ceil().max(1.0) / 1e4)
}

/// [`Ending::write_into`] completes it.
pub fn of(
    ending: &Ending,
    driver: &Driver<'_>,
    services: &Services,
    duration: Duration,
    changed: Option<Vec<String>>,
) -> Value {
    let (agent, oracle) = services.broker.api.as_ref().map(|api| api.spend()).unwrap_or_default();
    let if_true = |flag: bool| flag.then_some(true);
    let denied = services.audit.denials().into_iter().map(|(denial, count)| {
        let mut denial = json!(denial);
        denial["count"] = count.into();
        denial
    });
    let oracle_usage = json!({
        "input_tokens": oracle.usage.input_tokens, "output_tokens": oracle.usage.output_tokens, "calls": oracle.calls,
        "cache_creation_input_tokens": oracle.usage.cache_creation_input_tokens, "cache_read_input_tokens": oracle.usage.cache_read_input_tokens,
        "cost_usd": usd(oracle.cost_usd).unwrap_or_default(),
    });
    json!({
        "turns": driver.turns(),
        "tool_calls": driver.entries.tool_calls,
        "duration_s": (duration.as_secs_f64() * 10.0).round() / 10.0,
        "cost_usd": usd(agent.cost_usd + oracle.cost_usd),
        "oracle_cost_usd": usd(oracle.cost_usd),
        "cost_incomplete": if_true(agent.is_estimate || oracle.is_estimate),
        "transcript_incomplete": if_true(driver.transcript.is_incomplete(matches!(ending, Ending::Completed | Ending::Failed))),
        "lines_dropped": if_true(driver.has_dropped_lines),
        "timed_out": if_true(driver.has_timed_out),
        "files_written": driver.entries.written,
        "files_edited": driver.entries.edited,
        "files_read": driver.entries.read,
        "oracle_usage": (oracle.calls > 0).then_some(oracle_usage),
        "status": null, "exit_code": null, "error": null,
        "files_changed_incomplete": if_true(changed.is_none()),
        "files_changed": changed,
        "denied": denied.collect::<Vec<_>>(),
        "warnings": driver.warnings,
    })
}
