//! Finding the host's login as Claude Code itself would.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Url;
use serde_json::Value;

use super::subscription::Subscription;
use crate::agent::{LoginFacts, Renewal};
use crate::config::Auth;
use crate::host::machine::Machine;
use crate::model::{ANTHROPIC_HOST, Login, Messages, Secret, Upstream};
use crate::net::Target;

pub const API_KEY: &str = "ANTHROPIC_API_KEY";
const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
/// The long-lived token of `claude setup-token`.
pub const OAUTH_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const SDK_OAUTH_TOKEN: &str = "CLAUDE_SDK_OAUTH_TOKEN";
pub const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
pub const BROKERED: [&str; 6] = [API_KEY, AUTH_TOKEN, OAUTH_TOKEN, SDK_OAUTH_TOKEN, BASE_URL, HEADERS];
const OTHER_CLOUDS: [&str; 6] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
];

pub fn find(machine: &Machine, auth: Auth, renewal: Option<&Renewal>) -> Result<(LoginFacts, Upstream)> {
    refuse_other_clouds(machine)?;
    let (url, target) =
        base_url(machine).context("ANTHROPIC_BASE_URL is not an http:// or https:// URL; fix it or unset it")?;
    let is_official = url.as_str() == format!("https://{ANTHROPIC_HOST}/");
    let facts = LoginFacts { address: format!("{}://{target}", url.scheme()), is_official, ..LoginFacts::default() };

    let from = |name: &str, variable: &'static str, kind: &'static str| {
        let login = if variable == API_KEY { Login::ApiKey } else { Login::Bearer };
        let facts =
            LoginFacts { kind, variable: Some(variable), is_subscription: variable == OAUTH_TOKEN, ..facts.clone() };
        Some(Secret::new(machine.var(name)?, name).map(|secret| (facts, login(secret))))
    };
    let stored = || {
        let subscription = Subscription::of(machine, renewal);
        let file = Some(subscription.without_tokens().ok()?);
        let facts = LoginFacts { kind: "subscription login", file, is_subscription: true, ..facts.clone() };
        Some(Ok((facts, Login::Rotating(Arc::new(subscription)))))
    };
    let key = || from(API_KEY, API_KEY, "API key").or_else(|| from(AUTH_TOKEN, AUTH_TOKEN, "auth token"));
    let console = || {
        let file = super::users_state_file(machine);
        let state: Value = serde_json::from_str(&crate::config::yaml::read_text(&file).ok()?).ok()?;
        let facts = LoginFacts { kind: "Console login", variable: Some(API_KEY), ..facts.clone() };
        Some(Secret::new(state["primaryApiKey"].as_str()?, "primaryApiKey").map(|key| (facts, Login::ApiKey(key))))
    };
    let token = |name: &str| from(name, OAUTH_TOKEN, "long-lived OAuth token");
    let subscription = || token(SDK_OAUTH_TOKEN).or_else(|| token(OAUTH_TOKEN)).or_else(stored);
    let (facts, login) = match auth {
        Auth::ApiKey => key().or_else(console).context("`auth` is api-key, but ANTHROPIC_API_KEY is not set; set it, or use `auth: auto`"),
        Auth::Subscription => subscription().context("`auth` is subscription, but there is no login; run `claude auth login` on the host"),
        // Another upstream has a key of its own, and should not be shown the subscription.
        Auth::Auto => if is_official { subscription().or_else(key) } else { key().or_else(subscription) }
            .or_else(console)
            .context("no credential for the model. Set ANTHROPIC_API_KEY, or run `claude auth login` on the host, or give a scripted model with --script FILE"),
    }??;
    let headers = extra_headers(machine, &login)?;
    Ok((facts, Upstream { dialects: &[&Messages], answers_by_name: is_official, url, target, login, headers }))
}

fn base_url(machine: &Machine) -> Option<(Url, Target)> {
    crate::model::base_url(machine.var(BASE_URL).unwrap_or(&format!("https://{ANTHROPIC_HOST}")))
}

/// Whether a variable would change where the agent sends its requests, or as whom.
pub fn is_brokered(name: &str) -> bool {
    BROKERED.contains(&name) || OTHER_CLOUDS.contains(&name)
}

/// Someone who has chosen another cloud must not find that their code went to Anthropic's API.
fn refuse_other_clouds(machine: &Machine) -> Result<()> {
    let file = super::users_folder(machine).join("settings.json");
    let text = crate::config::yaml::read_text(&file).ok();
    let settings: Value = text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let is_on =
        |value: &str| !matches!(&*value.trim_matches('"').to_lowercase(), "" | "0" | "false" | "no" | "off" | "null");
    for name in OTHER_CLOUDS {
        let place = match machine.var(name) {
            Some(value) if is_on(value) => String::new(),
            None if is_on(&settings["env"][name].to_string()) => format!(" in {}", file.display()),
            _ => continue,
        };
        bail!(
            "{name} is set{place}, and brig cannot broker Bedrock, Vertex, Foundry or another cloud. To use an Anthropic key or login instead, set {name}=0"
        );
    }
    Ok(())
}

/// ANTHROPIC_CUSTOM_HEADERS; and the auth token, which Claude Code sends beside a key if it has both.
fn extra_headers(machine: &Machine, login: &Login) -> Result<HeaderMap> {
    let header = |line: &str| -> Option<(HeaderName, HeaderValue)> {
        let (name, value) = line.split_once(':')?;
        let mut value: HeaderValue = value.trim().parse().ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse().ok()?, value))
    };
    let token = machine.var(AUTH_TOKEN).filter(|_| matches!(login, Login::ApiKey(_)));
    let token = token.map(|token| Secret::new(token, AUTH_TOKEN)).transpose()?;
    let bearer = token.map(|token| format!("authorization: Bearer {}", token.expose()));
    let custom = machine.var(HEADERS).unwrap_or_default().lines();
    let lines = bearer.as_deref().into_iter().chain(custom).filter(|line| !line.trim().is_empty());
    lines.map(header).collect::<Option<_>>().context("write ANTHROPIC_CUSTOM_HEADERS as lines of `Name: value`")
}
