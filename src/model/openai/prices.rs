//! What tokens cost, by the list prices that OpenCode and LiteLLM reckon with.

use crate::model::reply::Usage;
use crate::model::{Dialect, Messages};

/// Dollars per million tokens: input, input that is read from the cache, and output.
type Price = (f64, f64, f64);

const PRICES: &[(&[&str], Price)] = &[
    (&["gpt-6.3-astra", "gpt-6.2-astra"], (8.0, 0.4, 40.0)),
    (&["gpt-6-astra"], (10.0, 1.0, 50.0)),
    (&["gpt-6.2-sol", "gpt-6.1-sol"], (2.0, 0.1, 10.0)),
    (&["gpt-6-sol"], (2.0, 0.2, 10.0)),
    (&["gpt-6.1-terra"], (1.0, 0.05, 5.0)),
    (&["gpt-6-luna"], (0.1, 0.01, 0.5)),
    (&["gpt-5.6", "gpt-5.6-sol", "gpt-5.5"], (5.0, 0.5, 30.0)),
    (&["gpt-5.6-terra"], (2.0, 0.2, 12.0)),
    (&["gpt-5.6-luna"], (0.2, 0.02, 1.2)),
    (&["gpt-5.4"], (2.5, 0.25, 15.0)),
    (&["gpt-5.4-mini"], (0.75, 0.075, 4.5)),
    (&["gpt-5.4-nano"], (0.2, 0.02, 1.25)),
    (&["gpt-5.3-codex", "gpt-5.3-codex-spark", "gpt-5.2", "gpt-5.2-codex"], (1.75, 0.175, 14.0)),
    (&["gpt-5.1", "gpt-5.1-codex", "gpt-5.1-codex-max", "gpt-5", "gpt-5-codex"], (1.25, 0.125, 10.0)),
    (&["gpt-5-mini", "gpt-5.1-codex-mini"], (0.25, 0.025, 2.0)),
    (&["gpt-5-nano"], (0.05, 0.005, 0.4)),
    (&["gpt-4.1", "o3"], (2.0, 0.5, 8.0)),
    (&["gpt-4.1-mini"], (0.4, 0.1, 1.6)),
    (&["gpt-4.1-nano"], (0.1, 0.025, 0.4)),
    (&["gpt-4o"], (2.5, 1.25, 10.0)),
    (&["gpt-4o-2024-05-13"], (5.0, 5.0, 15.0)),
    (&["gpt-4o-mini"], (0.15, 0.075, 0.6)),
    (&["o4-mini", "o3-mini"], (1.1, 0.55, 4.4)),
];
/// That of the `pro` models, which are the dearest but for one that is retired.
const UNKNOWN: Price = (30.0, 30.0, 180.0);
const RETIRED_DEAREST: (&str, Price) = ("o1-pro", (150.0, 150.0, 600.0));
/// A longer prompt doubles the price of input, and adds half to that of output.
const LONG_PROMPT: u64 = 272_000;
const CACHE_WRITE: f64 = 1.25;
/// The faster tiers' factors vary by model, and these are the highest.
const FAST: f64 = 2.5;
const ULTRAFAST: f64 = 6.0;
const WEB_SEARCH_USD: f64 = 0.025;

/// A gateway may put a provider before the name, and a date may follow.
fn price_of(model: &str) -> Price {
    let name = model.rsplit('/').next().unwrap_or(model);
    let is_date = |rest: &str| rest.len() == 11 && rest.starts_with("-20");
    let undated = name.len().checked_sub(11).and_then(|end| name.split_at_checked(end)).filter(|(_, end)| is_date(end));
    let listed = |name: &str| PRICES.iter().find(|(names, _)| names.contains(&name)).map(|(_, price)| *price);
    let unlisted = if name.starts_with(RETIRED_DEAREST.0) { RETIRED_DEAREST.1 } else { UNKNOWN };
    listed(name).or_else(|| listed(undated?.0)).unwrap_or(unlisted)
}

pub fn cost_usd(model: &str, usage: &Usage) -> f64 {
    if model.contains("claude-") {
        return Messages.cost_usd(model, usage);
    }
    let (input, cache_read, output) = price_of(model);
    let read = usage.input_tokens as f64 * input
        + usage.cache_read_input_tokens as f64 * cache_read
        + usage.cache_creation_input_tokens as f64 * input * CACHE_WRITE;
    let written = usage.output_tokens as f64 * output;
    let tokens = if usage.prompt_tokens() > LONG_PROMPT { read * 2.0 + written * 1.5 } else { read + written };
    let tier = match (usage.ultrafast, usage.fast) {
        (true, _) => ULTRAFAST,
        (_, true) => FAST,
        _ => 1.0,
    };
    tokens * tier / 1e6 + usage.web_searches as f64 * WEB_SEARCH_USD
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage() -> Usage {
        Usage { input_tokens: 100_000, output_tokens: 100_000, ..Usage::default() }
    }

    #[test]
    fn a_date_or_a_gateways_prefix_changes_no_price() {
        for model in ["gpt-5.5", "gpt-5.5-2026-04-23", "openai/gpt-5.5"] {
            assert_eq!(cost_usd(model, &usage()), 3.5, "{model}");
        }
    }

    #[test]
    fn an_unknown_model_is_dearer_than_any_that_is_listed() {
        let unknown = cost_usd("never-heard-of", &usage());
        assert!(PRICES.iter().flat_map(|(names, _)| *names).all(|name| cost_usd(name, &usage()) < unknown));
        for other in ["gpt-5.5-pro", "gpt-5.55", "gpt-5-nano-ultra", "é-2026-04-2é"] {
            assert_eq!(cost_usd(other, &usage()), unknown, "{other}");
        }
    }
}
