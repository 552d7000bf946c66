//! Plain HTTP through the proxy. Each request on a connection is judged by itself.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;

use super::{Closed, Egress, Ticket, add, dial, upstream_proxy};
use crate::net::Target;
use crate::net::http::{Body, Response, boxed, explain, strip_hop_headers};

fn counted(body: Body, ticket: &Arc<Ticket>, counter: fn(&Ticket) -> &AtomicU64) -> Body {
    let ticket = ticket.clone();
    let count = move |frame: hyper::body::Frame<Bytes>| {
        add(counter(&ticket), frame.data_ref().map_or(0, Bytes::len));
        frame
    };
    body.map_frame(count).boxed()
}

impl Egress {
    pub(super) async fn forward(self: Arc<Self>, request: Request<Incoming>) -> Response {
        if !self.is_logged_in(request.headers().get(header::PROXY_AUTHORIZATION).map(|value| value.as_bytes())) {
            let mut response = explain(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "this proxy serves one jail");
            response
                .headers_mut()
                .insert(header::PROXY_AUTHENTICATE, header::HeaderValue::from_static("Basic realm=brig"));
            return response;
        }
        // Some clients, axios among them, leave TLS to the proxy.
        let is_https = request.uri().scheme_str() == Some("https");
        let authority = request.uri().authority().filter(|_| is_https || request.uri().scheme_str() == Some("http"));
        let target = match authority
            .ok_or("a proxy needs a whole http:// or https:// URL")
            .and_then(|authority| Target::parse(authority.as_str(), if is_https { 443 } else { 80 }))
        {
            Ok(target) => target,
            Err(why) => return explain(StatusCode::BAD_REQUEST, format_args!("cannot read the host: {why}")),
        };
        let ticket = Arc::new(self.ticket(target, "http"));
        let request = request.map(|body| counted(boxed(body), &ticket, |ticket| &ticket.sent));
        match self.exchange(request, &ticket, is_https).await {
            Ok(response) => response.map(|body| counted(body, &ticket, |ticket| &ticket.received)),
            Err(Closed::Refused(message)) => explain(StatusCode::FORBIDDEN, message),
            Err(Closed::Unreachable(message)) => explain(StatusCode::BAD_GATEWAY, message),
        }
    }

    async fn exchange(&self, request: Request<Body>, ticket: &Ticket, is_https: bool) -> Result<Response, Closed> {
        let target = &ticket.target;
        let addresses = self.admit(ticket).await?;
        if is_https || self.intercepts(target) {
            let scheme = if is_https { "https" } else { "http" };
            return Ok(self.answer(request, ticket, addresses, scheme).await);
        }
        let exchange = async {
            let (mut head, body) = request.into_parts();
            strip_hop_headers(&mut head.headers);
            // The server hears the host that was judged, however the client spelled it.
            let host = if target.port == 80 { target.host.to_string() } else { target.to_string() };
            head.headers.insert(header::HOST, host.parse()?);
            let path = head.uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
            let stream = if let Some(proxy) = self.outside.proxy_for(target, "http") {
                head.uri = format!("http://{host}{path}").parse()?;
                head.headers.extend(proxy.basic_auth().map(|login| (header::PROXY_AUTHORIZATION, login.clone())));
                upstream_proxy::connect(&proxy).await?
            } else {
                head.uri = path.parse()?;
                dial(&addresses).await?
            };
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let mut response = sender.send_request(Request::from_parts(head, body)).await?;
            strip_hop_headers(response.headers_mut());
            anyhow::Ok(response.map(boxed))
        };
        exchange.await.map_err(|error| ticket.fail(error))
    }
}
