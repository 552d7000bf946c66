//! What tokens cost.

use super::reply::Usage;

/// Dollars per million input tokens. Output costs five times as much; the first match counts.
const INPUT_PRICES: &[(&str, f64)] = &[
    ("haiku-4-5", 1.0),
    ("3-5-haiku", 0.8),
    ("sonnet-4", 3.0),
    ("opus-4-5", 5.0),
    ("opus-4-6", 5.0),
    ("opus-4-7", 5.0),
];
/// The dearest that a model has been. A budget must never treat an unknown one as free.
const UNKNOWN_INPUT_PRICE: f64 = 15.0;
const WEB_SEARCH_USD: f64 = 0.01;
/// The most that fast mode has cost, as a multiple.
const FAST_MODE: f64 = 6.0;

pub fn cost_usd(model: &str, usage: &Usage) -> f64 {
    let price =
        INPUT_PRICES.iter().find(|(name, _)| model.contains(name)).map_or(UNKNOWN_INPUT_PRICE, |(_, price)| *price);
    let weighted = [
        (usage.input_tokens, 1.0),
        (usage.output_tokens, 5.0),
        (usage.cache_read_input_tokens, 0.1),
        (usage.cache_creation_input_tokens, 1.25),
        // These are among the ones above, and cost 2.0 in all.
        (usage.cache_creation_1h_tokens, 0.75),
    ];
    let tokens: f64 = weighted.iter().map(|(count, weight)| *count as f64 * weight).sum();
    tokens * price * if usage.fast { FAST_MODE } else { 1.0 } / 1e6 + usage.web_searches as f64 * WEB_SEARCH_USD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_model_is_the_dearest() {
        let usage = Usage { input_tokens: 1_000_000, output_tokens: 1_000_000, ..Usage::default() };
        assert_eq!(cost_usd("claude-haiku-4-5-20251001", &usage), 6.0);
        assert!(INPUT_PRICES.iter().all(|(name, _)| cost_usd(name, &usage) <= cost_usd("never-heard-of", &usage)));
    }
}
