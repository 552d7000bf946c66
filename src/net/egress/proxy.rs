//! The proxy's port. The first bytes tell SOCKS5, CONNECT and plain HTTP apart.

use std::io;
use std::sync::Arc;

use base64::Engine;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Closed, Egress, socks};
use crate::net::Target;
use crate::net::http::{self, HEAD_LIMIT, PATIENCE};

/// Reads an HTTP head, and not one byte of what follows it.
pub(super) async fn take_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let (mut head, mut chunk) = (Vec::new(), [0; 1024]);
    loop {
        let (before, peeked) = (head.len(), stream.peek(&mut chunk).await?);
        if peeked == 0 || before > HEAD_LIMIT {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head.extend_from_slice(&chunk[..peeked]);
        let end =
            (before..head.len()).find(|last| head[..=*last].ends_with(b"\n\r\n") || head[..=*last].ends_with(b"\n\n"));
        head.truncate(end.map_or(head.len(), |last| last + 1));
        stream.read_exact(&mut head[before..]).await?;
        if end.is_some() {
            return Ok(head);
        }
    }
}

/// The target of a CONNECT request, and its `Proxy-Authorization`.
pub fn parse_connect(head: &[u8]) -> Result<(Target, Option<&[u8]>), &'static str> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    match (request.parse(head), request.method, request.path) {
        (Ok(httparse::Status::Complete(_)), Some("CONNECT"), Some(authority)) => {
            let login = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("proxy-authorization"));
            Ok((Target::parse(authority, 443)?, login.map(|header| header.value)))
        }
        _ => Err("the request is malformed"),
    }
}

impl Egress {
    pub async fn serve_proxy(self: Arc<Self>, client: TcpStream) {
        let mut first = [0; 3];
        let Ok(Ok(peeked @ 1..)) = timeout(PATIENCE, client.peek(&mut first)).await else { return };
        match first[..peeked] {
            [socks::VERSION, ..] => drop(self.serve_socks(client).await),
            _ if b"CON".starts_with(&first[..peeked]) => drop(self.serve_connect(client).await),
            _ => _ = self.audit.while_written(http::serve(client, |request| self.clone().forward(request))).await,
        }
    }

    /// Whether a `Proxy-Authorization` value holds the token, if one is needed.
    pub(super) fn is_logged_in(&self, header: Option<&[u8]>) -> bool {
        let Some(token) = &self.token else { return true };
        let decoded = header
            .and_then(|value| base64::engine::general_purpose::STANDARD.decode(value.strip_prefix(b"Basic ")?).ok());
        decoded.is_some_and(|login| login == format!("brig:{token}").as_bytes())
    }

    async fn serve_connect(&self, mut client: TcpStream) -> io::Result<()> {
        let head = timeout(PATIENCE, take_head(&mut client)).await??;
        let (status, message) = match parse_connect(&head) {
            Err(why) => (400, format!("cannot read the host: {why}")),
            Ok((_, login)) if !self.is_logged_in(login) => (407, "this proxy serves one jail".into()),
            Ok((target, _)) => {
                let ticket = self.ticket(target, "connect");
                match self.open(&ticket).await {
                    Ok(route) => {
                        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                        self.carry(client, route, ticket).await;
                        return Ok(());
                    }
                    Err(Closed::Refused(message)) => (403, message),
                    Err(Closed::Unreachable(message)) => (502, message),
                }
            }
        };
        // Clients show the reason phrase of a failed CONNECT, if anything, and never its body.
        let message = format!("brig: {}", crate::host::text::inert_line(&message));
        let challenge = if status == 407 { "Proxy-Authenticate: Basic realm=brig\r\n" } else { "" };
        let length = message.len() + 1;
        client.write_all(format!("HTTP/1.1 {status} {message}\r\n{challenge}Connection: close\r\nContent-Length: {length}\r\n\r\n{message}\n").as_bytes()).await
    }
}
