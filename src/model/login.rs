//! Where the broker sends the agent's requests, and as whom.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::HeaderMap;
use reqwest::{Client, Request, Url};

use super::clouds::Cloud;
use super::{Dialect, Secret};
use crate::host::threads::locked;
use crate::net::{Outside, Target};

pub const ANTHROPIC_HOST: &str = "api.anthropic.com";
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub enum Login {
    /// Goes in the dialect's own header.
    ApiKey(Secret),
    Bearer(Secret),
    Rotating(Arc<dyn Rotating>),
    /// It also says which of the cloud's hosts a request goes to.
    Cloud(Arc<Cloud>),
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
    /// Its own name for a model that a config names.
    pub fn name_of(&self, model: &str) -> String {
        if let Login::Cloud(cloud) = &self.login { cloud.names.of(model) } else { model.to_owned() }
    }

    /// Its scheme, host and port.
    pub fn address(&self) -> String {
        format!("{}://{}", self.url.scheme(), self.target)
    }
}

/// These two leave a header that the user set, and return what a reply must not show.
pub(super) fn add_key(request: &mut Request, header: &'static str, key: Secret) -> Result<Vec<Secret>> {
    request.headers_mut().entry(header).or_insert(key.expose().parse()?);
    Ok(vec![key])
}

pub(super) fn add_token(request: &mut Request, token: Secret) -> Result<Vec<Secret>> {
    request.headers_mut().entry("authorization").or_insert(format!("Bearer {}", token.expose()).parse()?);
    Ok(vec![token])
}

pub(super) fn client_for(url: &Url, outside: &Outside) -> Result<Client> {
    let (_, target) = base_url(url.as_str()).context("the URL has no host")?;
    Ok(outside.client_for(&target, url.scheme())?.read_timeout(SILENCE_TIMEOUT).build()?)
}

/// A client for each origin, made when it is first needed.
#[derive(Default)]
pub(super) struct Clients(Mutex<HashMap<String, Client>>);

impl Clients {
    pub fn get(&self, url: &Url, outside: &Outside) -> Result<Client> {
        let (origin, mut clients) = (url.origin().ascii_serialization(), locked(&self.0));
        if let Some(known) = clients.get(&origin) {
            return Ok(known.clone());
        }
        Ok(clients.entry(origin).or_insert(client_for(url, outside)?).clone())
    }
}
