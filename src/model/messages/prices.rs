//! What tokens cost, by the list prices that Claude Code reckons with.

use crate::model::reply::Usage;

/// Dollars per million tokens. Output and cache writes are fixed multiples of input.
#[derive(Clone, Copy)]
struct Price {
    input: f64,
    cache_read: f64,
    /// What fast mode multiplies everything by.
    fast: f64,
    /// A prompt of more tokens than this multiplies everything by that.
    long_prompt: Option<(u64, f64)>,
}

const fn price(input: f64, cache_read: f64, fast: f64) -> Price {
    Price { input, cache_read, fast, long_prompt: None }
}

const PRICES: &[(&[&str], Price)] = &[
    (&["haiku-5-5"], Price { long_prompt: Some((100_000, 5.0)), ..price(0.1, 0.01, 1.0) }),
    (&["haiku-4-5"], price(1.0, 0.1, 1.0)),
    (&["3-5-haiku"], price(0.8, 0.08, 1.0)),
    (&["sonnet-5-6", "sonnet-5-5"], price(2.0, 0.1, 1.0)),
    (&["sonnet-5"], price(2.0, 0.2, 1.0)),
    (&["sonnet-4-6", "sonnet-4-5", "sonnet-4-0", "sonnet-4", "3-7-sonnet", "3-5-sonnet"], price(3.0, 0.3, 1.0)),
    (&["opus-5-6", "opus-5-5"], price(4.0, 0.2, 2.0)),
    (&["opus-5", "opus-4-8"], price(5.0, 0.5, 2.0)),
    (&["opus-4-7", "opus-4-6"], price(5.0, 0.5, 6.0)),
    (&["opus-4-5"], price(5.0, 0.5, 1.0)),
    (&["opus-4-1", "opus-4-0", "opus-4"], price(15.0, 1.5, 1.0)),
    (&["fable-5-2", "mythos-5-2"], price(8.0, 0.2, 2.0)),
    (&["fable-5-1", "mythos-5-1"], price(10.0, 0.25, 1.0)),
    (&["fable-5", "mythos-5"], price(10.0, 1.0, 1.0)),
];
/// The dearest on every count, so that a budget errs on the safe side.
const UNKNOWN: Price = price(15.0, 1.5, 6.0);
const WEB_SEARCH_USD: f64 = 0.01;
const US_ONLY: f64 = 1.1;

/// A gateway may put its own words before the name, and a date may follow. A further version may not:
/// `opus-5-9` is not `opus-5`.
fn price_of(model: &str) -> Price {
    let Some((_, name)) = model.rsplit_once("claude-") else { return UNKNOWN };
    let is_dated = |rest: &str| rest.get(1..9).is_some_and(|date| date.bytes().all(|byte| byte.is_ascii_digit()));
    let is_named = |known: &&str| {
        name.strip_prefix(known).is_some_and(|rest| matches!(rest, "" | "-latest" | "-v1" | "[1m]") || is_dated(rest))
    };
    PRICES.iter().find(|(names, _)| names.iter().any(is_named)).map_or(UNKNOWN, |(_, price)| *price)
}

pub fn cost_usd(model: &str, usage: &Usage) -> f64 {
    let price = price_of(model);
    let weighted = [
        (usage.input_tokens, price.input),
        (usage.output_tokens, price.input * 5.0),
        (usage.cache_read_input_tokens, price.cache_read),
        (usage.cache_creation_input_tokens, price.input * 1.25),
        // These are among the ones above, and cost 2.0 in all.
        (usage.cache_creation_1h_tokens, price.input * 0.75),
    ];
    let surcharges = [
        price.long_prompt.filter(|(limit, _)| usage.prompt_tokens() > *limit).map(|(_, factor)| factor),
        usage.fast.then_some(price.fast),
        usage.us_only.then_some(US_ONLY),
    ];
    let tokens: f64 = weighted.iter().map(|(count, each)| *count as f64 * each).sum();
    tokens * surcharges.iter().flatten().product::<f64>() / 1e6 + usage.web_searches as f64 * WEB_SEARCH_USD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_model_is_the_dearest() {
        for fast in [false, true] {
            let usage = Usage { input_tokens: 900_000, cache_read_input_tokens: 900_000, fast, ..Usage::default() };
            let unknown = cost_usd("never-heard-of", &usage);
            for name in PRICES.iter().flat_map(|(names, _)| *names) {
                assert!(cost_usd(&format!("claude-{name}"), &usage) <= unknown, "{name}");
            }
            for newer in ["claude-opus-5-9", "claude-haiku-5-55", "claude-sonnet-5-6-max"] {
                assert_eq!(cost_usd(newer, &usage), unknown, "{newer}");
            }
        }
    }

    #[test]
    fn a_date_or_a_gateways_prefix_changes_no_price() {
        let usage = Usage { input_tokens: 1_000_000, output_tokens: 1_000_000, ..Usage::default() };
        for model in ["claude-haiku-4-5-20251001", "anthropic/claude-haiku-4-5", "claude-haiku-4-5@20251001"] {
            assert_eq!(cost_usd(model, &usage), 6.0, "{model}");
        }
    }
}
