//! A login to the Console that is stored as a profile, where Anthropic's libraries and Claude Code look for one.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hyper::header::HeaderMap;
use serde_json::Value;
use tokio::sync::Mutex;

use super::subscription::RENEWAL_PAUSE;
use crate::agent::Agent;
use crate::config::yaml::read_text;
use crate::host::json::text;
use crate::host::machine::Machine;
use crate::host::text::shown;
use crate::model::program::{Program, check_own};
use crate::model::{Rotating, Secret};

pub const PROFILE: &str = "ANTHROPIC_PROFILE";
const LOG_IN: &str = "log in again on the host";
/// Claude Code renews a login before its first request. The API has no such model, so nothing is spent.
const RENEWING: [&str; 7] = [
    "-p",
    ".",
    "--model=brig-renews-a-login",
    "--setting-sources=",
    "--strict-mcp-config",
    "--tools=",
    "--no-session-persistence",
];

#[derive(Clone)]
pub struct Profile {
    name: String,
    config: Value,
    machine: Machine,
    /// Held while the login is read or renewed. It tells when a renewal last failed.
    failed_at: Arc<Mutex<Option<Instant>>>,
}

fn folder(machine: &Machine) -> PathBuf {
    let usual = || machine.folder("XDG_CONFIG_HOME", ".config").join("anthropic");
    machine.var("ANTHROPIC_CONFIG_DIR").map_or_else(usual, |folder| machine.cwd.join(folder))
}

fn read_json(file: &std::path::Path) -> Option<Value> {
    serde_json::from_str(&read_text(file).ok()?).ok()
}

fn files_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn moved_credentials(config: &Value) -> Option<PathBuf> {
    config["authentication"]["credentials_path"].as_str().map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Those of every profile, whichever is in use.
pub fn login_files(machine: &Machine) -> impl Iterator<Item = PathBuf> {
    let moved = files_in(folder(machine).join("configs")).filter_map(|file| moved_credentials(&read_json(&file)?));
    files_in(folder(machine).join("credentials")).chain(moved)
}

impl Profile {
    /// The one that is named, or else the active one, if there is one.
    pub fn find(machine: &Machine) -> Result<Option<Profile>> {
        let active = read_text(&folder(machine).join("active_config")).unwrap_or_default();
        let name = machine.var(PROFILE).or(Some(active.trim()).filter(|name| !name.is_empty())).unwrap_or("default");
        let file = folder(machine).join(format!("configs/{name}.json"));
        if !file.exists() {
            ensure!(
                machine.var(PROFILE).is_none(),
                "{PROFILE} is `{name}`, and there is no {}; fix it or unset it",
                shown(&file)
            );
            return Ok(None);
        }
        check_own(machine, &file)?;
        let config = read_json(&file).with_context(|| format!("{} is not valid JSON; {LOG_IN}", shown(&file)))?;
        ensure!(
            config["authentication"]["type"] == "user_oauth",
            "brig can broker only a profile of the type `user_oauth`, which {} is not; set ANTHROPIC_API_KEY",
            shown(&file)
        );
        let profile = Profile { name: name.to_owned(), config, machine: machine.clone(), failed_at: Arc::default() };
        profile.read()?;
        Ok(Some(profile))
    }

    pub fn base_url(&self) -> Option<&str> {
        self.config["base_url"].as_str()
    }

    /// What Claude Code sends beside such a token.
    pub fn add_headers(&self, headers: &mut HeaderMap) -> Result<()> {
        headers.append("anthropic-beta", "oauth-2025-04-20".parse()?);
        if let Some(workspace) = self.config["workspace_id"].as_str().or(self.machine.var("ANTHROPIC_WORKSPACE_ID")) {
            headers.insert("anthropic-workspace-id", workspace.parse().context("cannot read the workspace's id")?);
        }
        Ok(())
    }

    /// The token, unless it has expired.
    fn read(&self) -> Result<Option<Secret>> {
        let usual = || folder(&self.machine).join(format!("credentials/{}.json", self.name));
        let file = moved_credentials(&self.config).unwrap_or_else(usual);
        let login = read_json(&file).filter(|login| login["access_token"].is_string());
        let login = login.with_context(|| format!("{} holds no login; {LOG_IN}", shown(&file)))?;
        let is_good =
            login["expires_at"].as_f64().is_none_or(|at| at > (jiff::Timestamp::now().as_second() + 20) as f64);
        is_good.then(|| Secret::new(text(&login["access_token"]), &shown(&file))).transpose()
    }

    /// The host's Claude Code alone may spend the refresh token.
    async fn renew(&self) -> Result<()> {
        let mut machine = self.machine.clone();
        machine.env.retain(|name, _| !name.ends_with("OAUTH_TOKEN"));
        let quiet =
            ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "CLAUDE_CODE_NO_MODEL_FALLBACK"].map(|name| (name, "1"));
        let fixed = quiet.into_iter().chain([("CLAUDE_CODE_MAX_RETRIES", "0"), (PROFILE, &self.name)]);
        machine.env.extend(fixed.map(|(name, value)| (name.to_owned(), value.to_owned())));
        Program::at(&machine, super::ClaudeCode.find(&machine)?, &RENEWING)?.output().await.map(drop)
    }

    async fn read_or_renew(self) -> Result<Secret> {
        let mut failed_at = self.failed_at.lock().await;
        if self.read()?.is_none() && failed_at.is_none_or(|at| at.elapsed() > RENEWAL_PAUSE) {
            let _ = self.renew().await;
            *failed_at = self.read()?.is_none().then(Instant::now);
        }
        self.read()?
            .with_context(|| format!("the profile `{}` has expired and could not be renewed; {LOG_IN}", self.name))
    }
}

impl Rotating for Profile {
    /// In a task of its own, so that a request that hangs up does not kill a renewal halfway.
    fn current(&self) -> Pin<Box<dyn Future<Output = Result<Secret>> + Send + '_>> {
        Box::pin(async { tokio::spawn(self.clone().read_or_renew()).await? })
    }
}

impl std::fmt::Debug for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}
