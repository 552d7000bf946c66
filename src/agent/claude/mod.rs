//! Claude Code.

pub mod content;
mod protocol;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::command::project_folder_name;
use super::{Agent, Protocol};
use crate::config::Config;
use crate::host::json::text;
use crate::model::{OracleOutcome, OracleRequest};

const ORACLE_FLAGS: [&str; 7] = [
    "--print",
    "--output-format=json",
    "--tools=",
    "--setting-sources=",
    "--strict-mcp-config",
    "--no-session-persistence",
    "--max-turns=10",
];

pub struct ClaudeCode;

impl Agent for ClaudeCode {
    fn name(&self) -> &'static str {
        "Claude Code"
    }

    fn version_key(&self) -> &'static str {
        "claude_code"
    }

    fn protocol<'a>(&self, config: &'a Config) -> Box<dyn Protocol + 'a> {
        Box::new(protocol::StreamJson::new(config))
    }

    fn own_log(&self, config_folder: &Path, workspace: &Path, session: &str) -> Option<PathBuf> {
        Some(config_folder.join("projects").join(project_folder_name(workspace)).join(format!("{session}.jsonl")))
    }

    fn oracle_args(&self, request: &OracleRequest) -> Vec<String> {
        let given = [
            format!("--model={}", request.model),
            format!("--json-schema={}", request.schema),
            format!("--system-prompt={}", request.system),
        ];
        ORACLE_FLAGS.map(String::from).into_iter().chain(given).collect()
    }

    fn oracle_outcome(&self, reply: &Value) -> OracleOutcome {
        match &reply["structured_output"] {
            _ if reply["is_error"] == true => OracleOutcome::Failed(text(&reply["result"]).to_owned()),
            Value::Null => OracleOutcome::Unusable("it gave no structured output".into()),
            structured => OracleOutcome::Reply(structured.clone()),
        }
    }
}
