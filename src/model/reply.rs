//! What the broker learns from a reply of any API: its usage and its content.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::dialect::Summary;

/// For estimates. On the low side, so that an estimate of cost errs high.
pub const BYTES_PER_TOKEN: usize = 3;

/// The counts do not overlap: a dialect whose API counts cached tokens as input takes them out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_read_input_tokens: u64,
    #[serde(skip)]
    pub cache_creation_1h_tokens: u64,
    #[serde(skip)]
    pub web_searches: u64,
    #[serde(skip)]
    pub fast: bool,
    #[serde(skip)]
    pub us_only: bool,
}

/// What a reply has told so far.
#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    pub model: Option<String>,
    pub usage: Usage,
    /// The parts of that usage that the reply puts down to a model by name, such as an advisor.
    pub parts: Vec<(String, Usage)>,
    /// In the dialect's own form.
    pub content: Vec<Value>,
    /// Bytes of content so far, in case the reply breaks off before it counts them.
    pub content_bytes: usize,
    pub is_whole: bool,
}

impl Reading {
    /// The usage to charge. What a broken reply did not tell is estimated, so hanging up saves nothing.
    pub fn charge(&self, request: &Summary, request_bytes: usize) -> Usage {
        let mut usage = self.usage;
        if !self.is_whole {
            usage.output_tokens = usage.output_tokens.max((self.content_bytes / BYTES_PER_TOKEN) as u64);
            // The API finishes a reply that is not streamed, whether or not anyone waits for it.
            if !request.is_stream || request.denies_stream {
                usage.output_tokens = usage.output_tokens.max(request.max_output_tokens);
            }
            if self.model.is_none() {
                usage.input_tokens = usage.input_tokens.max((request_bytes / BYTES_PER_TOKEN) as u64);
            }
        }
        usage
    }
}
