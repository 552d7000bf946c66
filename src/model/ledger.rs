//! What has been spent, from the usage in the model's replies.

use super::reply::Usage;

#[derive(Debug, Clone, Copy, Default)]
pub struct Spend {
    pub cost_usd: f64,
    pub calls: u64,
    pub usage: Usage,
    /// A reply did not tell its usage, which was then estimated.
    pub is_estimate: bool,
}

impl Spend {
    pub(super) fn add(&mut self, cost_usd: f64, usage: &Usage, is_estimate: bool) {
        self.cost_usd += cost_usd;
        self.calls += 1;
        self.is_estimate |= is_estimate;
        let total = &mut self.usage;
        total.input_tokens = total.input_tokens.saturating_add(usage.input_tokens);
        total.output_tokens = total.output_tokens.saturating_add(usage.output_tokens);
        total.cache_read_input_tokens = total.cache_read_input_tokens.saturating_add(usage.cache_read_input_tokens);
        total.cache_creation_input_tokens =
            total.cache_creation_input_tokens.saturating_add(usage.cache_creation_input_tokens);
    }
}
