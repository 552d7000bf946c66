//! Connections that end in the launcher, which plays the server that the jail asked for.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use crate::net::http::{self, Body, PATIENCE, Response};
use crate::net::{Host, Target};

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

/// Plays the server `target` on a connection from the jail.
pub(super) async fn impersonate(
    interceptor: &Arc<dyn Interceptor>,
    client: impl AsyncRead + AsyncWrite + Unpin + Send,
    is_tls: bool,
    target: &Target,
    addresses: Vec<SocketAddr>,
) {
    let answer = |request: Request<Incoming>, scheme| {
        interceptor.clone().answer(request.map(http::boxed), target.clone(), addresses.clone(), scheme)
    };
    if !is_tls {
        return http::serve(client, |request| answer(request, "http")).await;
    }
    let Some(acceptor) = interceptor.acceptor(&target.host) else { return };
    if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, acceptor.accept(client)).await {
        http::serve(stream, |request| answer(request, "https")).await;
    }
}
