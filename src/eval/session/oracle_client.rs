//! `brig __oracle`, which runs in the oracle's jail.

use anyhow::{Context, Result};
use serde_json::json;

use crate::model::Question;
use crate::plan::OracleJail;

/// Reads a question on stdin, and prints what came of posting it.
pub fn run() -> Result<()> {
    let var = |name: &str| std::env::var(name).context("only brig starts this command");
    let (broker, key) = (var(OracleJail::BROKER_VARIABLE)?, var(OracleJail::KEY_VARIABLE)?);
    let question: Question = serde_json::from_reader(std::io::stdin().lock())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let posted = runtime.block_on(question.post(&broker, &key))?;
    Ok(crate::host::text::print(format!("{}\n", json!(posted)))?)
}
