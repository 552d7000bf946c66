//! The login of a subscription. It is read anew for every request, since the host's Claude Code rotates it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::keychain::StoredLogin;
use super::renewer::Renewer;
use crate::agent::Renewal;
use crate::host::json::text;
use crate::host::machine::Machine;
use crate::host::threads::off_runtime;
use crate::model::{Rotating, Secret};

/// After a renewal has failed, as it does while the machine is offline, the next waits this long.
pub const RENEWAL_PAUSE: Duration = Duration::from_secs(30);
const YEAR_2100_MS: u64 = 4_102_444_800_000;

/// Held while the login is read or renewed. It tells when a renewal last failed.
type Lock = OwnedMutexGuard<Option<Instant>>;

#[derive(Debug)]
pub struct Subscription {
    stored: StoredLogin,
    renewer: Option<Renewer>,
    failed_at: Arc<Mutex<Option<Instant>>>,
}

fn read(stored: &StoredLogin) -> Result<Value> {
    let login = || Some(serde_json::from_str::<Value>(&stored.read()?).ok()?.get_mut("claudeAiOauth")?.take());
    let login = login().filter(|login| login["accessToken"].is_string());
    login.with_context(|| format!("{stored} holds no login; run `claude auth login` on the host"))
}

fn has_expired(login: &Value) -> bool {
    login["expiresAt"].as_f64().is_some_and(|at| at < (jiff::Timestamp::now().as_millisecond() + 30_000) as f64)
}

impl Subscription {
    pub fn of(machine: &Machine, renewal: Option<&Renewal>) -> Subscription {
        let renewer = renewal.map(|renewal| Renewer::new(renewal, machine));
        Subscription { stored: StoredLogin::of(machine), renewer, failed_at: Arc::default() }
    }

    /// A `.credentials.json` with the host's plan, no access token, and nothing to refresh.
    pub fn without_tokens(&self) -> Result<Value> {
        let login = read(&self.stored)?;
        Ok(json!({"claudeAiOauth": {
            "accessToken": null, "refreshToken": null, "expiresAt": YEAR_2100_MS, "scopes": login["scopes"],
            "subscriptionType": login["subscriptionType"], "rateLimitTier": login["rateLimitTier"],
        }}))
    }

    /// The Keychain may wait for the user. The lock goes with the read, so requests that hang up start no more of them.
    async fn read_off_runtime(&self, lock: Lock) -> Result<(Value, Lock)> {
        let stored = self.stored.clone();
        off_runtime(move || Ok((read(&stored)?, lock))).await?
    }

    async fn read_or_renew(&self) -> Result<Secret> {
        let (mut login, mut failed_at) = self.read_off_runtime(self.failed_at.clone().lock_owned().await).await?;
        let may_try = failed_at.is_none_or(|at| at.elapsed() > RENEWAL_PAUSE);
        if let Some(renewer) = self.renewer.as_ref().filter(|_| may_try && has_expired(&login)) {
            let _ = renewer.run().await;
            (login, failed_at) = self.read_off_runtime(failed_at).await?;
            *failed_at = has_expired(&login).then(Instant::now);
        }
        ensure!(
            !has_expired(&login),
            "the host's Claude login has expired and could not be renewed; run `claude auth login` on the host"
        );
        Secret::new(text(&login["accessToken"]), &self.stored.to_string())
    }
}

impl Rotating for Subscription {
    fn current(&self) -> Pin<Box<dyn Future<Output = Result<Secret>> + Send + '_>> {
        Box::pin(self.read_or_renew())
    }
}
