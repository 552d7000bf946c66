//! The prices that a profile gives, which come before a dialect's own.

use crate::config::Prices;
use crate::model::dialect::Dialect;
use crate::model::reply::Usage;

/// `names` are those of one model, the best known first. A local server may answer under the name of its file.
pub fn cost_usd(given: &Prices, dialect: &dyn Dialect, names: &[&str], usage: &Usage) -> f64 {
    let Some(price) = names.iter().find_map(|name| given.get(*name)) else {
        return dialect.cost_usd(names.first().unwrap_or(&""), usage);
    };
    let weighted = [
        (usage.input_tokens, price.input),
        (usage.output_tokens, price.output),
        (usage.cache_read_input_tokens, price.cache_read.unwrap_or(price.input)),
        (usage.cache_creation_input_tokens, price.cache_write.unwrap_or(price.input)),
    ];
    weighted.iter().map(|(count, each)| *count as f64 * each).sum::<f64>() / 1e6
}
