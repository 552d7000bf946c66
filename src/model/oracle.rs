//! One question to a model, whose answer must fit a schema, and how it went.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Serialize, Deserialize)]
pub struct OracleRequest {
    pub model: String,
    pub system: String,
    pub prompt: String,
    pub schema: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum OracleOutcome {
    Reply(Value),
    /// The model answered, but not as asked. Asking again may help.
    Unusable(String),
    Failed(String),
}
