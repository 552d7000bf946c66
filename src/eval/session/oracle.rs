//! Asking the oracle. Each question starts a jail of its own, which ends with the answer.

use anyhow::{Context, Result, bail};
use brig_sandbox::{Jail, Policy};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::lines::{self, Lines};
use super::user::Query;
use crate::agent::claude;
use crate::config::ApiName;
use crate::host::threads::off_runtime;
use crate::launch::Services;
use crate::model::{Api, Caller, OracleOutcome, OracleReply, OracleRequest};
use crate::plan::Plan;

/// Tries for a reply that is valid. Within each, the client retries what the API says it may.
const ATTEMPTS: usize = 4;

/// Puts a question to the synthetic user.
pub async fn ask(plan: &Plan, services: &Services, query: Query) -> Result<OracleReply> {
    let (model, schema) = (plan.oracle_model().to_owned(), query.schema());
    let request = OracleRequest { model, system: query.system.clone(), prompt: query.prompt.clone(), schema };
    let reply = consult(plan, services, request, |reply| query.validate(reply)).await?;
    services.broker.api.iter().for_each(|api| api.record_oracle(reply.clone()));
    Ok(reply)
}

/// Asks until `validate` takes the reply. Its error tells the model what was wrong.
pub async fn consult<T>(
    plan: &Plan,
    services: &Services,
    mut request: OracleRequest,
    validate: impl Fn(&Value) -> Result<T, String>,
) -> Result<T> {
    let api = services.broker.api.as_ref().context("there is no model")?;
    // A script would not do better if asked again, and its next item is for the next question.
    let attempts = if api.setup.model.upstream().is_some() { ATTEMPTS } else { 1 };
    api.setup.model.upstream().iter().for_each(|upstream| request.model = upstream.name_of(&request.model));
    let (prompt, mut complaint) = (request.prompt.clone(), String::new());
    for _ in 0..attempts {
        complaint = match ask_once(plan, services, api, &request).await? {
            OracleOutcome::Reply(reply) => match validate(&reply) {
                Ok(reply) => return Ok(reply),
                Err(why) => why,
            },
            OracleOutcome::Unusable(why) => why,
            OracleOutcome::Failed(why) => bail!("{why}"),
        };
        request.prompt = format!("{prompt}\n\nYour last reply could not be used: {complaint}. Reply again.");
    }
    bail!("no usable reply in {}: {complaint}", crate::host::text::count(attempts, "attempt"))
}

async fn ask_once(plan: &Plan, services: &Services, api: &Api, request: &OracleRequest) -> Result<OracleOutcome> {
    let oracle = services.oracle.as_ref().context("there is no oracle")?;
    let mut policy = oracle.policy.clone();
    let is_of_second = api.setup.second.is_some() && ApiName::of_model(&request.model) == Some(ApiName::OpenAi);
    if let Some(program) = oracle.claude.as_ref().filter(|_| !is_of_second) {
        let system_prompt =
            brig_sandbox::File { path: policy.cwd.join("system-prompt.md"), content: request.system.clone() };
        let args = claude::oracle::args(request, &system_prompt.path);
        policy.argv = [program.into()].into_iter().chain(args.into_iter().map(Into::into)).collect();
        policy.files.push(system_prompt);
        return Ok(claude::oracle::outcome(&run_jail(plan, services, policy, request.prompt.clone()).await?));
    }
    let dialect = api.dialect_for(&request.model);
    let question = dialect.question(request);
    let posted = run_jail(plan, services, policy, json!(question).to_string()).await?;
    Ok(question.outcome(dialect, serde_json::from_value(posted)?))
}

/// Runs the oracle's jail on `input`, and returns the line of JSON that it prints.
async fn run_jail(plan: &Plan, services: &Services, policy: Policy, input: String) -> Result<Value> {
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
    Ok(reply)
}
