//! The host's login to the model's API, and the placeholder of the same kind that the jail gets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::keychain::StoredLogin;
use super::renewer::Renewer;
use super::secret::Secret;
use crate::config::Auth;
use crate::host::machine::Machine;
use crate::host::threads::off_runtime;
use crate::net::Target;

pub const ANTHROPIC_HOST: &str = "api.anthropic.com";
const OTHER_CLOUDS: [&str; 3] = ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];
/// After a renewal has failed, as it does while the machine is offline, the next waits this long.
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);

/// Held while the login is read or renewed. It tells when a renewal last failed.
pub type Renewal = Arc<Mutex<Option<Instant>>>;
type RenewalGuard = OwnedMutexGuard<Option<Instant>>;

#[derive(Debug, Clone)]
pub enum Login {
    ApiKey(Secret),
    AuthToken(Secret),
    /// The long-lived token of `claude setup-token`.
    OauthToken(Secret),
    /// Read anew for every request, since the host's Claude Code rotates it.
    Subscription(StoredLogin),
}

/// Where requests go, and as whom.
#[derive(Debug, Clone)]
pub struct Upstream {
    pub url: Url,
    pub target: Target,
    pub login: Login,
    /// What else a gateway may need. They may be secret, so they stay here.
    pub headers: HeaderMap,
    /// The broker answers under Anthropic's own name, since Claude Code does less with any other base URL.
    pub answers_by_name: bool,
    pub renewer: Option<Renewer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    access_token: String,
    expires_at: Option<f64>,
    #[serde(default)]
    scopes: Value,
    #[serde(default)]
    subscription_type: Value,
    #[serde(default)]
    rate_limit_tier: Value,
}

fn read_stored(file: &StoredLogin) -> Result<Stored> {
    let read = || -> Option<Stored> {
        let mut whole: Value = serde_json::from_str(&file.read()?).ok()?;
        serde_json::from_value(whole.get_mut("claudeAiOauth")?.take()).ok()
    };
    read().with_context(|| format!("{file} holds no login; run `claude auth login` on the host"))
}

/// The Keychain may wait for the user. The lock goes with the read, so requests that hang up start no more of them.
async fn read_stored_off_runtime(file: &StoredLogin, lock: RenewalGuard) -> Result<(Stored, RenewalGuard)> {
    let file = file.clone();
    off_runtime(move || Ok((read_stored(&file)?, lock))).await?
}

impl Stored {
    fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at < (jiff::Timestamp::now().as_millisecond() + 30_000) as f64)
    }
}

impl Upstream {
    pub fn find(machine: &Machine, auth: Auth) -> Result<Upstream> {
        refuse_other_clouds(machine)?;
        let base = machine.var("ANTHROPIC_BASE_URL").map_or_else(|| format!("https://{ANTHROPIC_HOST}"), str::to_owned);
        let parsed = Url::parse(&base).ok().filter(|url| matches!(url.scheme(), "http" | "https")).and_then(|url| {
            let target = Target { host: url.host_str()?.parse().ok()?, port: url.port_or_known_default()? };
            Some((url, target))
        });
        let (url, target) =
            parsed.context("ANTHROPIC_BASE_URL is not an http:// or https:// URL; fix it or unset it")?;

        let from =
            |name: &str, kind: fn(Secret) -> Login| machine.var(name).map(|value| Secret::new(value, name).map(kind));
        let key =
            || from("ANTHROPIC_API_KEY", Login::ApiKey).or_else(|| from("ANTHROPIC_AUTH_TOKEN", Login::AuthToken));
        let subscription = || {
            let file = StoredLogin::of(machine);
            from("CLAUDE_SDK_OAUTH_TOKEN", Login::OauthToken)
                .or_else(|| from("CLAUDE_CODE_OAUTH_TOKEN", Login::OauthToken))
                .or_else(|| read_stored(&file).is_ok().then_some(Ok(Login::Subscription(file))))
        };
        let login = match auth {
            Auth::ApiKey => key().context("`auth` is api-key, but ANTHROPIC_API_KEY is not set; set it, or use `auth: auto`"),
            Auth::Subscription => subscription().context("`auth` is subscription, but there is no login; run `claude auth login` on the host"),
            // Another upstream has a key of its own, and should not be shown the subscription.
            Auth::Auto => if is_anthropic(&url) { subscription().or_else(key) } else { key().or_else(subscription) }
                .context("no credential for the model. Set ANTHROPIC_API_KEY, or run `claude auth login` on the host, or give a scripted model with --script FILE"),
        }??;
        let headers = extra_headers(machine, &login)?;
        Ok(Upstream { answers_by_name: is_anthropic(&url), url, target, login, headers, renewer: None })
    }

    /// The secret to send now.
    pub async fn secret(&self, renewal: &Renewal) -> Result<Secret> {
        let file = match &self.login {
            Login::ApiKey(secret) | Login::AuthToken(secret) | Login::OauthToken(secret) => return Ok(secret.clone()),
            Login::Subscription(file) => file,
        };
        let (mut stored, mut failed_at) = read_stored_off_runtime(file, renewal.clone().lock_owned().await).await?;
        let may_try = failed_at.is_none_or(|at| at.elapsed() > RENEWAL_PAUSE);
        if let (true, true, Some(renewer)) = (stored.has_expired(), may_try, &self.renewer) {
            let _ = renewer.run().await;
            (stored, failed_at) = read_stored_off_runtime(file, failed_at).await?;
            *failed_at = stored.has_expired().then(Instant::now);
        }
        ensure!(
            !stored.has_expired(),
            "the host's Claude login has expired and could not be renewed; run `claude auth login` on the host"
        );
        Secret::new(&stored.access_token, &file.to_string())
    }
}

/// Someone who has chosen another cloud must not find that their code went to Anthropic's API.
fn refuse_other_clouds(machine: &Machine) -> Result<()> {
    let file = machine.folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json");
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
            "{name} is set{place}, and brig cannot broker Bedrock, Vertex or Foundry. To use an Anthropic key or login instead, set {name}=0"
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
    let token = machine.var("ANTHROPIC_AUTH_TOKEN").filter(|_| matches!(login, Login::ApiKey(_)));
    let token = token.map(|token| Secret::new(token, "ANTHROPIC_AUTH_TOKEN")).transpose()?;
    let bearer = token.map(|token| format!("authorization: Bearer {}", token.expose()));
    let custom = machine.var("ANTHROPIC_CUSTOM_HEADERS").unwrap_or_default().lines();
    let lines = bearer.as_deref().into_iter().chain(custom).filter(|line| !line.trim().is_empty());
    lines.map(header).collect::<Option<_>>().context("write ANTHROPIC_CUSTOM_HEADERS as lines of `Name: value`")
}

fn is_anthropic(url: &Url) -> bool {
    url.as_str() == format!("https://{ANTHROPIC_HOST}/")
}

impl Login {
    pub fn kind(&self) -> &'static str {
        match self {
            Login::ApiKey(_) => "API key",
            Login::AuthToken(_) => "auth token",
            Login::OauthToken(_) => "long-lived OAuth token",
            Login::Subscription(_) => "subscription login",
        }
    }

    pub fn is_subscription(&self) -> bool {
        matches!(self, Login::OauthToken(_) | Login::Subscription(_))
    }

    /// A new placeholder that looks like this kind of credential.
    pub fn placeholder(is_subscription: bool) -> Result<String> {
        Ok(format!(
            "sk-ant-{}-brig-placeholder-{}",
            if is_subscription { "oat01" } else { "api03" },
            crate::host::random::hex(32)?
        ))
    }

    /// The variable in which Claude Code expects this kind, unless it expects a file.
    pub fn variable(&self) -> Option<&'static str> {
        match self {
            Login::ApiKey(_) => Some("ANTHROPIC_API_KEY"),
            Login::AuthToken(_) => Some("ANTHROPIC_AUTH_TOKEN"),
            Login::OauthToken(_) => Some("CLAUDE_CODE_OAUTH_TOKEN"),
            Login::Subscription(_) => None,
        }
    }

    /// A `.credentials.json` with the host's plan, the placeholder, and nothing to refresh.
    pub fn placeholder_file(&self, placeholder: &str) -> Result<Option<String>> {
        let Login::Subscription(file) = self else { return Ok(None) };
        let stored = read_stored(file)?;
        let year_2100_ms = 4_102_444_800_000u64;
        let login = json!({
            "accessToken": placeholder, "refreshToken": null, "expiresAt": year_2100_ms, "scopes": stored.scopes,
            "subscriptionType": stored.subscription_type, "rateLimitTier": stored.rate_limit_tier,
        });
        Ok(Some(json!({"claudeAiOauth": login}).to_string()))
    }
}
