//! Finding the host's login as Claude Code itself would.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Url;

use super::cloud::{self, Chosen};
use super::console::{self, PROFILE, Profile};
use super::keychain::{StoredLogin, console_key};
use super::subscription::Subscription;
use crate::agent::{LoginFacts, Renewal};
use crate::config::{Auth, Config};
use crate::host::machine::Machine;
use crate::model::{ANTHROPIC_HOST, Login, Messages, Secret, Upstream, base_url};
use crate::net::Target;

pub const API_KEY: &str = "ANTHROPIC_API_KEY";
pub const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
/// The long-lived token of `claude setup-token`.
pub const OAUTH_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const SDK_OAUTH_TOKEN: &str = "CLAUDE_SDK_OAUTH_TOKEN";
pub const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
pub const BROKERED: [&str; 6] = [API_KEY, AUTH_TOKEN, OAUTH_TOKEN, SDK_OAUTH_TOKEN, BASE_URL, HEADERS];
pub const NO_KEY: &str = "`auth` is api-key, but ANTHROPIC_API_KEY is not set; set it, or use `auth: auto`";

pub fn find(machine: &Machine, config: &Config, renewal: Option<&Renewal>) -> Result<(LoginFacts, Upstream)> {
    let auth = config.auth;
    if let Some(cloud) = Chosen::on(machine)? {
        let switch = cloud.switch();
        ensure!(
            auth != Auth::Subscription,
            "`auth` is subscription, but {switch} chooses a cloud; use `auth: auto`, or set {switch}=0"
        );
        return cloud.login(config);
    }
    if let Some(found) = find_token_or_key(machine, auth, renewal)? {
        return Ok(found);
    }
    let profile = if auth == Auth::Subscription { None } else { Profile::find(machine)? };
    from_profile(machine, profile.context(match auth {
        Auth::ApiKey => NO_KEY,
        Auth::Subscription => "`auth` is subscription, but there is no login; run `claude auth login` on the host",
        Auth::Auto => "no credential for the model. Set ANTHROPIC_API_KEY, or run `claude auth login` on the host, or give a scripted model with --script FILE",
    })?)
}

/// Where it may keep a login on the host.
pub fn files(machine: &Machine) -> Vec<PathBuf> {
    let usual = super::users_folder(machine).join(".credentials.json");
    let own = [usual, StoredLogin::of(machine).file, super::users_state_file(machine)];
    let of_cloud = Chosen::on(machine).ok().flatten().map(|cloud| cloud.login_files()).unwrap_or_default();
    own.into_iter().chain(console::login_files(machine)).chain(of_cloud).collect()
}

/// `usual` is for when ANTHROPIC_BASE_URL is not set.
fn endpoint(machine: &Machine, usual: Option<&str>) -> Result<(LoginFacts, Url, Target)> {
    let official = format!("https://{ANTHROPIC_HOST}/");
    let (url, target) = base_url(machine.var(BASE_URL).or(usual).unwrap_or(&official))
        .context("ANTHROPIC_BASE_URL is not an http:// or https:// URL; fix it or unset it")?;
    let is_official = url.as_str() == official;
    let facts = LoginFacts { address: format!("{}://{target}", url.scheme()), is_official, ..LoginFacts::default() };
    Ok((facts, url, target))
}

fn from_profile(machine: &Machine, profile: Profile) -> Result<(LoginFacts, Upstream)> {
    let ((facts, url, target), mut headers) = (endpoint(machine, profile.base_url())?, custom_headers(machine)?);
    profile.add_headers(&mut headers)?;
    let (login, answers_by_name) = (Login::Rotating(Arc::new(profile)), facts.is_official);
    let facts = LoginFacts { kind: "Console profile", variable: Some(AUTH_TOKEN), ..facts };
    Ok((facts, Upstream { dialects: &[&Messages], answers_by_name, url, target, login, headers }))
}

fn find_token_or_key(
    machine: &Machine,
    auth: Auth,
    renewal: Option<&Renewal>,
) -> Result<Option<(LoginFacts, Upstream)>> {
    let (facts, url, target) = endpoint(machine, None)?;
    // A profile that is named comes before all that is stored.
    let takes_stored = machine.var(PROFILE).is_none() || auth == Auth::Subscription;
    let from = |name: &str, variable: &'static str, kind: &'static str| {
        let login = if variable == API_KEY { Login::ApiKey } else { Login::Bearer };
        let facts =
            LoginFacts { kind, variable: Some(variable), is_subscription: variable == OAUTH_TOKEN, ..facts.clone() };
        Some(Secret::new(machine.var(name)?, name).map(|secret| (facts, login(secret))))
    };
    let stored = || {
        let subscription = takes_stored.then(|| Subscription::of(machine, renewal))?;
        let file = Some(subscription.without_tokens().ok()?);
        let facts = LoginFacts { kind: "subscription login", file, is_subscription: true, ..facts.clone() };
        Some(Ok((facts, Login::Rotating(Arc::new(subscription)))))
    };
    let key = || from(API_KEY, API_KEY, "API key").or_else(|| from(AUTH_TOKEN, AUTH_TOKEN, "auth token"));
    let console = || {
        let key = takes_stored.then(|| console_key(machine))??;
        let facts = LoginFacts { kind: "Console login", variable: Some(API_KEY), ..facts.clone() };
        Some(Secret::new(&key, "the stored Console login").map(|key| (facts, Login::ApiKey(key))))
    };
    let token = |name: &str| from(name, OAUTH_TOKEN, "long-lived OAuth token");
    let subscription = || token(SDK_OAUTH_TOKEN).or_else(|| token(OAUTH_TOKEN)).or_else(stored);
    let found = match auth {
        Auth::ApiKey => key().or_else(console),
        Auth::Subscription => subscription(),
        Auth::Auto if facts.is_official => subscription().or_else(key).or_else(console),
        // Another upstream has a key of its own, and should not be shown the subscription.
        Auth::Auto => key().or_else(subscription).or_else(console),
    };
    let Some((facts, login)) = found.transpose()? else { return Ok(None) };
    let (headers, answers_by_name) = (extra_headers(machine, &login)?, facts.is_official);
    Ok(Some((facts, Upstream { dialects: &[&Messages], answers_by_name, url, target, login, headers })))
}

/// Whether a variable would change where the agent sends its requests, or as whom.
pub fn is_brokered(name: &str) -> bool {
    BROKERED.contains(&name) || name == PROFILE || cloud::is_brokered(name)
}

pub fn custom_headers(machine: &Machine) -> Result<HeaderMap> {
    let header = |line: &str| -> Option<(HeaderName, HeaderValue)> {
        let (name, value) = line.split_once(':')?;
        let mut value: HeaderValue = value.trim().parse().ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse().ok()?, value))
    };
    let lines = machine.var(HEADERS).unwrap_or_default().lines().filter(|line| !line.trim().is_empty());
    lines.map(header).collect::<Option<_>>().context("write ANTHROPIC_CUSTOM_HEADERS as lines of `Name: value`")
}

/// With the auth token, which Claude Code sends beside a key if it has both.
fn extra_headers(machine: &Machine, login: &Login) -> Result<HeaderMap> {
    let mut headers = custom_headers(machine)?;
    if let Some(token) = machine.var(AUTH_TOKEN).filter(|_| matches!(login, Login::ApiKey(_))) {
        let mut bearer: HeaderValue = format!("Bearer {}", Secret::new(token, AUTH_TOKEN)?.expose()).parse()?;
        bearer.set_sensitive(true);
        headers.entry("authorization").or_insert(bearer);
    }
    Ok(headers)
}
