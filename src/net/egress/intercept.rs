//! Connections that end in the launcher, which plays the server that the jail asked for.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::{Egress, Ticket};
use crate::host::text::clip;
use crate::net::http::{self, Body, PATIENCE, Response, explain};
use crate::net::{Host, Target, requests};
use crate::store::audit::{Denial, Entry, Verdict};

/// Answers under the names of real hosts, as the broker does.
pub trait Interceptor: Send + Sync {
    /// Whether the jail reaches `target` whatever the rules say. Then [`Self::answers_for`] must hold too.
    fn is_always_allowed(&self, target: &Target) -> bool;

    /// Whether connections to `target` end here, and not at the real host.
    fn answers_for(&self, target: &Target) -> bool;

    /// The server side of TLS under the name `host`.
    fn acceptor(&self, host: &Host) -> Option<TlsAcceptor>;

    /// Answers one request that the jail meant for `target`. It may dial only `addresses`, which were judged.
    fn answer(
        self: Arc<Self>,
        request: Request<Body>,
        target: Target,
        addresses: Vec<SocketAddr>,
        scheme: &'static str,
    ) -> Pin<Box<dyn Future<Output = Response> + Send>>;
}

impl Egress {
    /// Plays the server that a connection from the jail is for.
    pub(super) async fn impersonate(
        &self,
        client: impl AsyncRead + AsyncWrite + Unpin + Send,
        is_tls: bool,
        ticket: &Ticket,
        addresses: Vec<SocketAddr>,
    ) {
        let answer = |request: Request<Incoming>, scheme| {
            self.answer(request.map(http::boxed), ticket, addresses.clone(), scheme)
        };
        if !is_tls {
            return http::serve(client, |request| answer(request, "http")).await;
        }
        let Some(acceptor) = self.broker.acceptor(&ticket.target.host) else { return };
        if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, acceptor.accept(client)).await {
            http::serve(stream, |request| answer(request, "https")).await;
        }
    }

    /// Hands a request to the broker, if the host's rules allow it.
    pub(super) async fn answer(
        &self,
        request: Request<Body>,
        ticket: &Ticket,
        addresses: Vec<SocketAddr>,
        scheme: &'static str,
    ) -> Response {
        if let Err(error) = self.audit.check() {
            return explain(StatusCode::FORBIDDEN, format_args!("{error}"));
        }
        let ((mut head, body), rules, target) = (request.into_parts(), self.rules(), &ticket.target);
        if let Some(patterns) = rules.patterns_for(target).filter(|_| !self.broker.is_always_allowed(target)) {
            let judged = requests::judge(&patterns, &head);
            ticket.note_request(judged.is_ok());
            match judged {
                Ok(normal) => head.uri = normal,
                Err(reason) => return self.refuse_request(&head, target, reason),
            }
        }
        self.broker.clone().answer(Request::from_parts(head, body), target.clone(), addresses, scheme).await
    }

    fn refuse_request(&self, head: &Parts, target: &Target, reason: String) -> Response {
        let (method, path) = (clip(head.method.as_str(), 20), clip(head.uri.path(), 200));
        let (request, status) = (format!("{method} {target}{path}"), StatusCode::FORBIDDEN);
        let allow_with = requests::remedy(head).map(|pattern| format!("add {pattern:?} to that entry's `allow`"));
        let advice = allow_with.as_ref().map(|remedy| format!(" To allow it: {remedy}")).unwrap_or_default();
        let response = explain(status, format_args!("blocked {request}: {reason}.{advice}"));
        let shown = format!("{target} ({method} {path})");
        self.audit.deny(Denial { kind: "request", target: shown, reason: reason.clone(), allow_with });
        self.audit.log(Entry::Request {
            from: "jail".into(),
            request,
            verdict: Verdict::Refused,
            reason: Some(reason),
            status: status.as_u16(),
            cost_usd: None,
        });
        response
    }
}
