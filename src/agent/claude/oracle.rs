//! Claude Code as the oracle. A subscription is for its own use, so with one brig asks through it.

use std::path::Path;

use serde_json::Value;

use super::{command, login};
use crate::host::json::text;
use crate::model::{OracleOutcome, OracleRequest};

const FLAGS: [&str; 7] = [
    "--print",
    "--output-format=json",
    "--tools=",
    "--setting-sources=",
    "--strict-mcp-config",
    "--no-session-persistence",
    "--max-turns=10",
];

/// The variables with which it reaches the broker.
pub fn variables(home: &Path, placeholder: String, address: &str) -> Vec<(&'static str, String)> {
    let folders = ["CLAUDE_CODE_TMPDIR", "CLAUDE_CONFIG_DIR"].map(|name| (name, home.display().to_string()));
    let fixed = command::VARIABLES.map(|(name, value)| (name, value.to_owned()));
    let broker = [(login::OAUTH_TOKEN, placeholder), (login::BASE_URL, format!("http://{address}"))];
    broker.into_iter().chain(folders).chain(fixed).collect()
}

/// The arguments that have it answer the prompt on its input, with no tool, in one line of JSON.
pub fn args(request: &OracleRequest, system_prompt: &Path) -> Vec<String> {
    let given = [
        format!("--model={}", request.model),
        format!("--json-schema={}", request.schema),
        format!("--system-prompt-file={}", system_prompt.display()),
    ];
    FLAGS.map(String::from).into_iter().chain(given).collect()
}

/// What that line says.
pub fn outcome(reply: &Value) -> OracleOutcome {
    match &reply["structured_output"] {
        _ if reply["is_error"] == true => OracleOutcome::Failed(text(&reply["result"]).to_owned()),
        Value::Null => OracleOutcome::Unusable("it gave no structured output".into()),
        structured => OracleOutcome::Reply(structured.clone()),
    }
}
