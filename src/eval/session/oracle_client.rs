//! `brig __oracle`, which runs in the oracle's jail.

use anyhow::Result;
use serde_json::json;

use crate::model::OracleRequest;
use crate::model::messages::client::ask;

/// Reads a request on stdin, and prints its outcome.
pub fn run() -> Result<()> {
    let request: OracleRequest = serde_json::from_reader(std::io::stdin().lock())?;
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(ask(&request))?;
    Ok(crate::host::text::print(format!("{}\n", json!(outcome)))?)
}
