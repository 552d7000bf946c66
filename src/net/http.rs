//! Serving HTTP to a client that is not trusted.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

pub type Body = BoxBody<Bytes, std::io::Error>;
pub type Response = hyper::Response<Body>;

/// How long a client may take to say what it wants.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const HEAD_LIMIT: usize = 64 << 10;
/// Connections that one listener serves at a time. More wait in the kernel's queue.
const CONNECTION_LIMIT: usize = 512;

/// Serves each connection of `listener` in a task of its own.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(listener: TcpListener, serve: impl Fn(TcpStream) -> F) {
    let slots = Arc::new(Semaphore::new(CONNECTION_LIMIT));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, until a connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let connection = serve(stream);
        tokio::spawn(async move {
            connection.await;
            drop(slot);
        });
    }
}

/// Answers the requests of one connection.
pub async fn serve<F: Future<Output = Response> + Send>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = hyper::service::service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(4 * HEAD_LIMIT).auto_date_header(false);
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}

pub fn boxed(body: Incoming) -> Body {
    body.map_err(std::io::Error::other).boxed()
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn explain(status: StatusCode, message: impl std::fmt::Display) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("brig: {message}\n"))
}

/// Removes the headers that concern one connection, and not the message.
pub fn strip_hop_headers(headers: &mut HeaderMap) {
    for name in [
        "connection",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "expect",
    ] {
        headers.remove(name);
    }
}

/// Whether a connection opens with a TLS handshake record.
pub fn is_tls(first_byte: u8) -> bool {
    first_byte == 0x16
}

/// The wait that a reply's headers ask for.
pub fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |name: &str, unit: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok();
    let until_date = || {
        Some(
            httpdate::parse_http_date(header("retry-after")?)
                .ok()?
                .duration_since(std::time::SystemTime::now())
                .unwrap_or_default(),
        )
    };
    seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0)).or_else(until_date)
}
