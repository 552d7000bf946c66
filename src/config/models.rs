//! What a config says of models and their APIs.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A family of APIs, each with its own kind of login.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ApiName {
    #[default]
    Anthropic,
    #[value(name = "openai")]
    OpenAi,
}

/// By a model's name.
pub type Prices = IndexMap<String, Price>;

/// Dollars for a million tokens.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// As `input`, if absent.
    pub cache_read: Option<f64>,
    /// As `input`, if absent.
    pub cache_write: Option<f64>,
}

/// The oracle's and the judges' model on Anthropic's API, unless the config names one.
pub const DEFAULT_ORACLE_MODEL: &str = "claude-haiku-4-5";

impl ApiName {
    /// The API whose maker has a model of this name.
    pub fn of_model(model: &str) -> Option<ApiName> {
        match model.as_bytes() {
            name if name.starts_with(b"claude-") => Some(ApiName::Anthropic),
            [b'g', b'p', b't', b'-', b'0'..=b'9', ..] | [b'o', b'0'..=b'9', ..] => Some(ApiName::OpenAi),
            _ => None,
        }
    }
}

impl Price {
    pub(super) fn is_valid(&self) -> bool {
        [Some(self.input), Some(self.output), self.cache_read, self.cache_write].iter().flatten().all(|usd| *usd >= 0.0)
    }
}
