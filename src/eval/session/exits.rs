//! What ends a session from outside its conversation: a signal, or the agent's own exit.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::Ending;
use crate::agent::Agent;
use crate::launch::{JailEvent, RunningJail, Signals};

pub async fn interrupted(signals: &mut Signals) {
    while !matches!(signals.next().await, Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT) {}
}

/// Waits for the agent's end, and says how it came.
pub async fn ended(agent: &dyn Agent, running: &mut RunningJail) -> Result<String> {
    loop {
        match running.next().await? {
            JailEvent::Ended(status) => return Ok(format!("exit code {}", status.code())),
            JailEvent::NotStarted(error) => {
                anyhow::bail!("cannot run {} in the jail: {error}; grant what it needs with --allow-read", agent.name())
            }
            JailEvent::Stopped => {}
        }
    }
}

/// Why the agent's output ended while the session was under way.
pub async fn early_exit(
    agent: &dyn Agent,
    known: Option<String>,
    running: &mut RunningJail,
    errors: tokio::task::JoinHandle<String>,
) -> Result<Ending> {
    const PATIENCE: Duration = Duration::from_millis(200);
    let how = match known {
        Some(how) => how,
        None => {
            tokio::time::timeout(PATIENCE, ended(agent, running)).await.unwrap_or(Ok("it closed its output".into()))?
        }
    };
    let said = tokio::time::timeout(PATIENCE, errors).await.ok().and_then(Result::ok).filter(|said| !said.is_empty());
    Ok(Ending::Error(format!(
        "the agent left before the session was over: {how}{}",
        said.map(|said| format!(". It said: {said}")).unwrap_or_default()
    )))
}
