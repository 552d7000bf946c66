//! The gate: an MCP server whose every call is judged and recorded by the launcher before it runs.
//!
//! The part in the jail, [`runner`], knows no tools and no rules. It hands each message to the
//! launcher's [`GateServer`], and runs the command that it is given in return.

pub mod edit;
mod memory;
mod registry;
pub mod runner;
mod schema;
mod server;
mod trail;

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::memory::Memory;
pub use self::server::GateServer;
use crate::config::{self, read_document};

pub const ADDRESS_VARIABLE: &str = "BRIG_GATE";
pub const TOKEN_VARIABLE: &str = "BRIG_GATE_TOKEN";
const MESSAGE_LIMIT: u64 = 32 << 20;

/// The gate's part of a plan.
#[derive(Debug)]
pub struct Gate {
    registry: registry::Registry,
    memory: Memory,
    workspace: std::path::PathBuf,
    trail_url: Option<String>,
}

struct Call<'a> {
    tool: &'a str,
    intent: &'a str,
    arguments: serde_json::Map<String, Value>,
}

/// The server's answer to one message.
#[derive(Debug, Serialize, Deserialize)]
enum Order {
    Nothing,
    Reply(Value),
    Run { id: Value, command: Command, reminder: Option<String> },
}

#[derive(Debug, Serialize, Deserialize)]
struct Command {
    argv: Vec<String>,
    stdin: String,
    timeout_s: u32,
}

impl Gate {
    /// `program` is brig's own, as the jail sees it.
    pub fn load(config: &config::Gate, program: &Path, workspace: &Path) -> Result<Gate> {
        let registry = registry::Registry::load(&config.registry, program)?;
        let memory = match &config.memory {
            Some(path) => Memory::parse(&read_document(path)?, Some(&registry).filter(|_| !config::is_built_in(path)))?,
            None => Memory::default(),
        };
        Ok(Gate { workspace: workspace.to_owned(), registry, memory, trail_url: config.trail_url.clone() })
    }

    pub fn registry_files(&self) -> &[std::path::PathBuf] {
        &self.registry.files
    }

    /// The programs that the tools name by an absolute path.
    pub fn programs(&self) -> impl Iterator<Item = &Path> {
        let programs = self.registry.tools().filter_map(|tool| tool.command.first());
        programs.map(Path::new).filter(|program| program.is_absolute())
    }
}

/// The files that a gate is made of, as far as they can be read.
pub fn files(config: &config::Gate) -> Vec<std::path::PathBuf> {
    let registry = registry::Registry::load(&config.registry, Path::new("brig"));
    let files = registry.map_or_else(|_| vec![config.registry.clone()], |registry| registry.files);
    files.into_iter().chain(config.memory.clone()).collect()
}

fn result(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

fn tool_result(id: &Value, text: &str, is_error: bool) -> Value {
    result(id, json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
}
