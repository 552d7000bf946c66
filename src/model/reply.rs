//! What the broker learns from a reply of any API: its usage and its content.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::content::Block;
use super::dialect::Summary;

/// For estimates. On the low side, so that an estimate of cost errs high.
pub const BYTES_PER_TOKEN: usize = 3;

/// In bytes.
const LONGEST_TOKEN: usize = 128;

/// For estimates, and on the high side.
const TOKENS_PER_SECOND: f64 = 300.0;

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
    pub ultrafast: bool,
    #[serde(skip)]
    pub us_only: bool,
}

impl Usage {
    /// All that the model read.
    pub fn prompt_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.cache_read_input_tokens).saturating_add(self.cache_creation_input_tokens)
    }
}

/// What a reply has told so far.
#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    pub model: Option<String>,
    pub usage: Usage,
    /// The parts of that usage that the reply puts down to a model by name, such as an advisor.
    pub parts: Vec<(String, Usage)>,
    pub content: Vec<Block>,
    /// Bytes of content so far, in case the reply breaks off before it counts them.
    pub content_bytes: usize,
    /// Why, unless the model finished or called a tool.
    pub stopped_early: Option<String>,
    /// The model has said all, though the usage may be yet to come.
    pub has_stopped: bool,
    pub is_whole: bool,
}

impl Reading {
    /// The usage to charge. What a reply did not tell is estimated, so neither hanging up nor a server that counts
    /// nothing gets round a budget.
    pub fn charge(&self, request: &Summary, request_bytes: usize, waited: Duration) -> Usage {
        let mut usage = self.usage;
        let written = self.content_bytes.max(self.content.iter().map(|block| block.text().len()).sum());
        // A stream starts with a count of 1.
        let lacks_output = usage.output_tokens <= 1 && written > usage.output_tokens as usize * LONGEST_TOKEN;
        if !self.is_whole || lacks_output {
            usage.output_tokens = usage.output_tokens.max(written.div_ceil(BYTES_PER_TOKEN) as u64);
            if request.thinks_unseen {
                let could_have = (waited.as_secs_f64() * TOKENS_PER_SECOND) as u64;
                usage.output_tokens = usage.output_tokens.max(could_have.min(request.max_output_tokens));
            }
        }
        // The API finishes a reply that is not streamed, whether or not anyone waits for it.
        if !self.is_whole && (!request.is_stream || request.denies_stream) {
            usage.output_tokens = usage.output_tokens.max(request.max_output_tokens);
        }
        if usage.prompt_tokens() == 0 {
            usage.input_tokens = (request_bytes / BYTES_PER_TOKEN) as u64;
        }
        usage
    }
}
