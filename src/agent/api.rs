//! The APIs as any program uses them: a key and a base URL, in the variables that their makers' libraries read.

use anyhow::{Result, anyhow, ensure};

use super::claude::{ClaudeCode, NO_KEY};
use super::{Agent, LoginFacts};
use crate::config::{ApiName, Auth, Config};
use crate::host::machine::Machine;
use crate::model::{Upstream, openai};

/// The host's key for `api`. A subscription is for its own agent, and is never taken.
pub fn login(api: ApiName, machine: &Machine) -> Result<(LoginFacts, Upstream)> {
    if api == ApiName::Anthropic {
        let (key, _) = variable_names(api);
        let found = ClaudeCode.login(machine, &Config { auth: Auth::ApiKey, ..Config::default() }, None);
        let (facts, upstream) = found.map_err(|error| match error.downcast_ref::<&str>() {
            // Its remedy is for a user who has set `auth`.
            Some(&NO_KEY) => anyhow!("there is no key for Anthropic's API; set {key}"),
            _ => error,
        })?;
        let has_messages = upstream.dialects[0].route("POST", "/v1/messages").is_some();
        ensure!(
            has_messages,
            "the host's login is for a cloud, which only Claude Code can use; set {key} in its place"
        );
        return Ok((facts, upstream));
    }
    let upstream = openai::login(machine)?;
    let is_official = upstream.url.host_str() == Some(openai::HOST);
    let facts = LoginFacts {
        api,
        kind: "API key",
        address: upstream.address(),
        is_official,
        small_model: is_official.then(|| openai::SMALL_MODEL.to_owned()),
        ..LoginFacts::default()
    };
    Ok((facts, upstream))
}

/// As [`login`], if the host's variables name any, or else with a key that an agent has `stored`. That one is for
/// the maker's own API, and goes to no other server.
pub(super) fn any_login(
    api: ApiName,
    machine: &Machine,
    stored: Option<&str>,
) -> Option<Result<(LoginFacts, Upstream)>> {
    let (key, base_url) = variable_names(api);
    let mut machine = machine.clone();
    // Claude Code's choice of a cloud says nothing of another agent.
    machine.env.retain(|name, _| !name.starts_with("CLAUDE_CODE_USE_"));
    if machine.var(key).or(machine.var(base_url)).is_none() {
        machine.env.insert(key.to_owned(), stored?.to_owned());
    }
    Some(login(api, &machine))
}

/// Those of the key and of the base URL.
pub fn variable_names(api: ApiName) -> (&'static str, &'static str) {
    match api {
        ApiName::Anthropic => ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ApiName::OpenAi => (openai::API_KEY, openai::BASE_URL),
    }
}

/// What the base URL is for a broker at `address`.
pub fn base_url(api: ApiName, address: &str) -> String {
    format!("http://{address}{}", if api == ApiName::OpenAi { "/v1" } else { "" })
}
