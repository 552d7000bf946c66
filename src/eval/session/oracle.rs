//! Asking the oracle. Each question starts a jail of its own, which ends with the answer.

use anyhow::{Context, Result, bail};
use brig_sandbox::Jail;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::lines::{self, Lines};
use super::user::Query;
use crate::agent::Agent;
use crate::host::threads::off_runtime;
use crate::launch::Services;
use crate::model::{Caller, OracleOutcome, OracleReply, OracleRequest};
use crate::plan::Plan;

/// Tries for a reply that is valid. Within each, the client retries what the API says it may.
const ATTEMPTS: usize = 4;

pub async fn ask(agent: &dyn Agent, plan: &Plan, services: &Services, query: Query) -> Result<OracleReply> {
    let api = services.broker.api.as_ref().context("there is no model")?;
    let mut request = OracleRequest {
        model: plan.config.user.oracle_model.clone(),
        system: query.system.clone(),
        prompt: query.prompt.clone(),
        schema: query.schema(),
    };
    // A script would not do better if asked again, and its next item is for the next question.
    let attempts = if api.setup.model.upstream().is_some() { ATTEMPTS } else { 1 };
    let mut complaint = String::new();
    for _ in 0..attempts {
        let validated = match run_cell(agent, plan, services, &request).await? {
            OracleOutcome::Reply(reply) => query.validate(&reply),
            OracleOutcome::Unusable(why) => Err(why),
            OracleOutcome::Failed(why) => bail!("{why}"),
        };
        complaint = match validated {
            Ok(reply) => {
                api.record_oracle(reply.clone());
                return Ok(reply);
            }
            Err(complaint) => complaint,
        };
        request.prompt = format!("{}\n\nYour last reply could not be used: {complaint}. Reply again.", query.prompt);
    }
    bail!("no usable reply in {}: {complaint}", crate::host::text::count(attempts, "attempt"))
}

async fn run_cell(
    agent: &dyn Agent,
    plan: &Plan,
    services: &Services,
    request: &OracleRequest,
) -> Result<OracleOutcome> {
    let oracle = services.oracle.as_ref().context("there is no oracle")?;
    let mut policy = oracle.policy.clone();
    let input = if oracle.uses_agent {
        policy.argv.extend(agent.oracle_args(request).into_iter().map(Into::into));
        request.prompt.clone()
    } else {
        policy.argv.push("__oracle".into());
        json!(request).to_string()
    };

    let (stdio, talk, errors) = super::piped_stdio()?;
    let backend = plan.backend;
    let start = move || {
        let mut jail = Jail::spawn(backend, &policy, stdio)?;
        anyhow::Ok((jail.ready()?.listeners, jail))
    };
    let (listeners, jail) = off_runtime(start).await??;
    let mut broker = tokio::task::JoinSet::new();
    for (_, listener) in listeners {
        broker.spawn(services.api_server(listener, Caller::Oracle)?);
    }
    let (output, mut to_oracle) = UnixStream::from_std(talk)?.into_split();
    let (mut output, errors) = (Lines::new(output), UnixStream::from_std(errors)?);
    let send = async move { to_oracle.write_all(input.as_bytes()).await };
    let (_, line) = tokio::join!(send, output.next());
    broker.shutdown().await;
    // Dropping a jail waits for its processes to end.
    off_runtime(move || drop(jail)).await?;

    let Some(reply) = line?.and_then(|line| serde_json::from_slice::<Value>(&line).ok()) else {
        bail!("it ended without a reply: {}", lines::tail(errors, false).await);
    };
    Ok(if oracle.uses_agent { agent.oracle_outcome(&reply) } else { serde_json::from_value(reply)? })
}
