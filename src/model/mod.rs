//! The broker holds the real credentials. The jail has placeholders, and its requests pass through
//! here to have them swapped. So this is also where budget, recording and the scripted model live.

mod api;
mod authority;
pub mod batch_link;
mod exchange;
mod keychain;
mod ledger;
mod live;
mod login;
mod prices;
mod renewer;
pub mod reply;
pub mod request;
mod script;
mod scripted;
mod secret;
mod service;
mod turns;

use std::net::SocketAddr;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::api::{Api, ApiSetup, Caller, Model, Stop};
pub use self::authority::Authority;
pub use self::ledger::Spend;
pub use self::login::{ANTHROPIC_HOST, Login, Upstream};
pub use self::renewer::Renewer;
pub use self::script::{OracleReply, Script};
pub use self::secret::Secret;
pub use self::service::Credential;
use crate::net::http::{self, Body, PATIENCE, Response, explain};
use crate::net::{Host, Outside, Target};
use crate::store::audit::Audit;

pub const BUDGET_SPENT: &str = "the budget is spent; raise `max_budget_usd`";

/// The broker's part of a plan.
#[derive(Debug, Default)]
pub struct Setup {
    /// Absent when no agent runs.
    pub api: Option<ApiSetup>,
    pub credentials: Vec<Credential>,
    /// Present if the broker answers under any real host's name.
    pub authority: Option<Authority>,
}

pub struct Broker {
    pub api: Option<Arc<Api>>,
    services: service::Services,
    authority: Option<Authority>,
}

impl Broker {
    pub fn new(setup: Setup, outside: &Arc<Outside>, audit: &Arc<Audit>) -> Broker {
        Broker {
            api: setup.api.map(|api| Arc::new(Api::new(api, outside.clone(), audit.clone()))),
            services: service::Services::new(setup.credentials, outside.clone(), audit.clone()),
            authority: setup.authority,
        }
    }

    /// Whether `target` is Anthropic's host and the agent's way to the model.
    pub fn is_api(&self, target: &Target) -> bool {
        let is_anthropic = matches!(&target.host, Host::Name(name) if name == ANTHROPIC_HOST) && target.port == 443;
        is_anthropic && self.api.as_ref().is_some_and(|api| api.setup.model.is_anthropic())
    }

    /// Whether connections to `target` end here, and not at the real host.
    pub fn answers_for(&self, target: &Target) -> bool {
        self.is_api(target) || self.services.has_credential_for(target)
    }

    /// Plays the server `target` on a connection from the jail.
    pub async fn impersonate(
        self: Arc<Self>,
        client: impl AsyncRead + AsyncWrite + Unpin + Send,
        is_tls: bool,
        target: Target,
        addresses: Vec<SocketAddr>,
    ) {
        let answer = |request: Request<Incoming>, scheme| {
            self.clone().answer_as(request.map(http::boxed), target.clone(), addresses.clone(), scheme)
        };
        if !is_tls {
            return http::serve(client, |request| answer(request, "http")).await;
        }
        let Some(Ok(acceptor)) = self.authority.as_ref().map(|authority| authority.acceptor(&target.host)) else {
            return;
        };
        if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, acceptor.accept(client)).await {
            http::serve(stream, |request| answer(request, "https")).await;
        }
    }

    /// Answers one request that the jail meant for `target`.
    pub async fn answer_as(
        self: Arc<Self>,
        request: Request<Body>,
        target: Target,
        addresses: Vec<SocketAddr>,
        scheme: &'static str,
    ) -> Response {
        match &self.api {
            Some(api) if self.is_api(&target) => api.clone().answer(request, Caller::Agent).await,
            _ => match self.services.forward(request, &target, &addresses, scheme).await {
                Ok(response) => response,
                Err(error) => {
                    explain(StatusCode::BAD_GATEWAY, format_args!("cannot reach {target}: {}", error.root_cause()))
                }
            },
        }
    }
}
