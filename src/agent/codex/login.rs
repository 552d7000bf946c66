//! Finding the host's login as Codex would: a key in a variable, or what `codex login` has stored.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::header::{HeaderMap, HeaderValue};
use serde_json::Value;

use crate::agent::{LoginFacts, api, read_json};
use crate::config::{ApiName, Auth};
use crate::host::json::text;
use crate::host::machine::Machine;
use crate::host::threads::off_runtime;
use crate::model::{Login, Rotating, Secret, Upstream, base_url, openai};

const OWN_KEY: &str = "CODEX_API_KEY";
pub const BROKERED: [&str; 4] = [OWN_KEY, "CODEX_ACCESS_TOKEN", openai::API_KEY, openai::BASE_URL];
const CHATGPT_URL: &str = "https://chatgpt.com/backend-api/codex";
const NO_LOGIN: &str = "no credential for Codex. Set OPENAI_API_KEY, or run `codex login` on the host (with \
    `cli_auth_credentials_store = \"file\"`), or give a scripted model with --script FILE";

pub fn file(machine: &Machine) -> PathBuf {
    machine.folder("CODEX_HOME", super::CONFIG_FOLDER).join("auth.json")
}

pub fn find(machine: &Machine, auth: Auth) -> Result<(LoginFacts, Upstream)> {
    let stored = read_json(&file(machine));
    let key = || {
        let mut machine = machine.clone();
        if let Some(key) = machine.var(OWN_KEY).map(str::to_owned) {
            machine.env.insert(openai::API_KEY.into(), key);
        }
        api::any_login(ApiName::OpenAi, &machine, stored[openai::API_KEY].as_str())
    };
    let chatgpt = || stored["tokens"]["access_token"].is_string().then(|| chatgpt(machine, &stored));
    // Whoever names another server does not mean their code to go to ChatGPT.
    let prefers_key = [OWN_KEY, openai::BASE_URL].iter().any(|name| machine.var(name).is_some());
    match auth {
        Auth::ApiKey => {
            key().context("`auth` is api-key, but OPENAI_API_KEY is not set; set it, or use `auth: auto`")?
        }
        Auth::Subscription => {
            chatgpt().context("`auth` is subscription, but there is no ChatGPT login; run `codex login` on the host")?
        }
        Auth::Auto if prefers_key || stored["auth_mode"] == "apikey" => key().context(NO_LOGIN)?,
        Auth::Auto => chatgpt().or_else(key).context(NO_LOGIN)?,
    }
}

fn chatgpt(machine: &Machine, stored: &Value) -> Result<(LoginFacts, Upstream)> {
    let login = ChatGpt { file: file(machine), account: text(&stored["tokens"]["account_id"]).to_owned() };
    login.token(stored)?;
    let mut account = HeaderValue::from_str(&login.account).ok().filter(|account| !account.is_empty());
    account.iter_mut().for_each(|account| account.set_sensitive(true));
    let mut headers = HeaderMap::new();
    account.map(|account| headers.insert("chatgpt-account-id", account));
    let (url, target) = base_url(CHATGPT_URL).context("ChatGPT's address is no URL")?;
    let login = Login::Rotating(Arc::new(login));
    let upstream = Upstream { dialects: &[&openai::Responses], url, target, login, headers, answers_by_name: false };
    let facts = LoginFacts {
        api: ApiName::OpenAi,
        kind: "ChatGPT login",
        address: upstream.address(),
        is_official: true,
        is_subscription: true,
        small_model: Some(openai::SMALL_MODEL.to_owned()),
        ..LoginFacts::default()
    };
    Ok((facts, upstream))
}

/// The login of a ChatGPT plan. It is read anew for every request, since the host's Codex rotates it.
#[derive(Debug, Clone)]
struct ChatGpt {
    file: PathBuf,
    account: String,
}

/// When a JSON Web Token ends, in seconds since 1970.
fn expiry(token: &str) -> Option<i64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()
}

impl ChatGpt {
    fn token(&self, stored: &Value) -> Result<Secret> {
        let (tokens, file): (_, &Path) = (&stored["tokens"], &self.file);
        let token = tokens["access_token"].as_str();
        let token =
            token.with_context(|| format!("{} holds no login; run `codex login` on the host", file.display()))?;
        ensure!(
            text(&tokens["account_id"]) == self.account,
            "the host's Codex has changed to another account; start the session again"
        );
        ensure!(
            expiry(token).is_none_or(|end| end > jiff::Timestamp::now().as_second()),
            "the host's ChatGPT login has expired; start `codex` once on the host, or run `codex login` there"
        );
        Secret::new(token, &file.to_string_lossy())
    }
}

impl Rotating for ChatGpt {
    fn current(&self) -> Pin<Box<dyn Future<Output = Result<Secret>> + Send + '_>> {
        let login = self.clone();
        Box::pin(async move { off_runtime(move || login.token(&read_json(&login.file))).await? })
    }
}
