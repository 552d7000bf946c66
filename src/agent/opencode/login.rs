//! Choosing among the host's keys, in variables or stored by `opencode auth login`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::agent::claude::ClaudeCode;
use crate::agent::codex::Codex;
use crate::agent::{Agent, LoginFacts, Variable, api, read_json};
use crate::config::{ApiName, Config};
use crate::host::machine::Machine;
use crate::model::{Upstream, openai};

pub fn file(machine: &Machine) -> PathBuf {
    machine.folder("XDG_DATA_HOME", ".local/share").join("opencode/auth.json")
}

/// Whether this is a variable of a login that the broker may hold for it.
pub fn is_brokered(name: &str) -> bool {
    [&ClaudeCode as &dyn Agent, &Codex].iter().any(|agent| agent.variable(name) == Some(Variable::Login))
}

/// OpenCode's name for the maker of an API.
pub fn provider(api: ApiName) -> &'static str {
    if api == ApiName::Anthropic { "anthropic" } else { "openai" }
}

/// The API that a model's name tells of, and the name without OpenCode's `PROVIDER/`.
pub fn read_model(model: &str) -> (Option<ApiName>, &str) {
    let without = |api: ApiName| Some((Some(api), model.strip_prefix(provider(api))?.strip_prefix('/')?));
    without(ApiName::Anthropic).or(without(ApiName::OpenAi)).unwrap_or((ApiName::of_model(model), model))
}

pub fn find(machine: &Machine, config: &Config) -> Result<(LoginFacts, Upstream)> {
    let stored = read_json(&file(machine));
    let key = |api: ApiName| api::any_login(api, machine, stored[provider(api)]["key"].as_str());
    // A server of the user's choice may have any maker's models.
    let own_server = || machine.var(openai::BASE_URL).and_then(|_| key(ApiName::OpenAi));
    let (found, lacks) = match config.model.as_deref().and_then(|model| read_model(model).0) {
        Some(ApiName::Anthropic) => (key(ApiName::Anthropic).or_else(own_server), "ANTHROPIC_API_KEY for this model"),
        Some(ApiName::OpenAi) => (key(ApiName::OpenAi), "OPENAI_API_KEY for this model"),
        None => (
            key(ApiName::OpenAi).or_else(|| key(ApiName::Anthropic)),
            "OPENAI_API_KEY or ANTHROPIC_API_KEY, or OPENAI_BASE_URL for a local model",
        ),
    };
    found.with_context(|| {
        format!("no credential for OpenCode. Set {lacks}, or give a scripted model with --script FILE")
    })?
}
