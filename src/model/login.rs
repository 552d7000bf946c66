//! Where the broker sends the agent's requests, and as whom.

use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use hyper::header::HeaderMap;
use reqwest::Url;

use super::Secret;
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
    pub url: Url,
    pub target: Target,
    pub login: Login,
    /// What else a gateway may need. They may be secret, so they stay here.
    pub headers: HeaderMap,
    /// The broker answers under the API's own name, and not on a port of its own.
    pub answers_by_name: bool,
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
