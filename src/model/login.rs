//! Where the broker sends the agent's requests, and as whom.

use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use hyper::header::HeaderMap;
use reqwest::Url;

use super::{Dialect, Secret};
use crate::net::Target;

pub const ANTHROPIC_HOST: &str = "api.anthropic.com";

#[derive(Debug, Clone)]
pub enum Login {
    /// Goes in the dialect's own header.
    ApiKey(Secret),
    Bearer(Secret),
    Rotating(Arc<dyn Rotating>),
}

/// A bearer token that another program on the host replaces from time to time.
pub trait Rotating: std::fmt::Debug + Send + Sync {
    fn current(&self) -> Pin<Box<dyn Future<Output = Result<Secret>> + Send + '_>>;
}

#[derive(Debug, Clone)]
pub struct Upstream {
    /// The APIs that it serves. The oracle asks in the first.
    pub dialects: &'static [&'static dyn Dialect],
    pub url: Url,
    pub target: Target,
    pub login: Login,
    /// What else a gateway may need. They may be secret, so they stay here.
    pub headers: HeaderMap,
    /// The broker answers under the API's own name, and not on a port of its own.
    pub answers_by_name: bool,
}

/// An upstream's URL, and its host and port. `None` unless it is an `http` or `https` one.
pub fn base_url(text: &str) -> Option<(Url, Target)> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let target = Target { host: url.host_str()?.parse().ok()?, port: url.port_or_known_default()? };
    Some((url, target))
}

impl Upstream {
    /// Its scheme, host and port.
    pub fn address(&self) -> String {
        format!("{}://{}", self.url.scheme(), self.target)
    }
}

impl Login {
    /// The secret to send now.
    pub async fn secret(&self) -> Result<Secret> {
        match self {
            Login::ApiKey(secret) | Login::Bearer(secret) => Ok(secret.clone()),
            Login::Rotating(login) => login.current().await,
        }
    }
}
