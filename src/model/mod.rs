//! The broker holds the real credentials. The jail has placeholders, and its requests pass through
//! here to have them swapped. So this is also where budget, recording and the scripted model live.

mod api;
mod authority;
pub mod batch_link;
pub mod clouds;
pub mod content;
pub mod dialect;
mod ledger;
mod login;
pub mod messages;
pub mod openai;
mod oracle;
pub mod program;
pub mod reader;
mod replay;
mod reply;
mod scan;
mod script;
mod secret;
mod service;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use hyper::{Request, StatusCode};
use tokio_rustls::TlsAcceptor;

pub use self::api::{Api, ApiSetup, Caller, Client, Model, Overheard, Stop, Upcoming};
pub use self::authority::Authority;
pub use self::dialect::Dialect;
pub use self::ledger::Spend;
pub use self::login::{ANTHROPIC_HOST, Login, Rotating, Upstream, base_url};
pub use self::messages::Messages;
pub use self::oracle::{OracleOutcome, OracleRequest, Question};
pub use self::replay::FILLER;
pub use self::script::{CallOutcome, InnerCall, Judgement, OracleReply, Script};
pub use self::secret::Secret;
pub use self::service::Credential;
use crate::net::egress::Interceptor;
use crate::net::http::{Body, Response, explain};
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

    /// The model's API, if `target` is Anthropic's host and the agent's way to it.
    fn api_at(&self, target: &Target) -> Option<&Arc<Api>> {
        let is_anthropic = matches!(&target.host, Host::Name(name) if name == ANTHROPIC_HOST) && target.port == 443;
        self.api.as_ref().filter(|api| is_anthropic && api.setup.model.is_anthropic())
    }
}

impl Interceptor for Broker {
    fn is_always_allowed(&self, target: &Target) -> bool {
        self.api_at(target).is_some()
    }

    fn answers_for(&self, target: &Target) -> bool {
        self.api_at(target).is_some() || self.services.has_credential_for(target)
    }

    fn acceptor(&self, host: &Host) -> Option<TlsAcceptor> {
        self.authority.as_ref()?.acceptor(host).ok()
    }

    fn answer(
        self: Arc<Self>,
        request: Request<Body>,
        target: Target,
        addresses: Vec<SocketAddr>,
        scheme: &'static str,
    ) -> Pin<Box<dyn Future<Output = Response> + Send>> {
        if let Some(api) = self.api_at(&target) {
            return Box::pin(api.clone().answer(request, Caller::Agent));
        }
        Box::pin(async move {
            self.services.forward(request, &target, &addresses, scheme).await.unwrap_or_else(|error| {
                explain(StatusCode::BAD_GATEWAY, format_args!("cannot reach {target}: {}", error.root_cause()))
            })
        })
    }
}
