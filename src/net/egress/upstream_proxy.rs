//! Going through the company's proxy, when the host has one.

use std::io;
use std::net::SocketAddr;

use hyper_util::client::proxy::matcher::Intercept;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::proxy::take_head;
use super::{DIAL_TIMEOUT, dial};
use crate::net::Target;

pub async fn connect(proxy: &Intercept) -> io::Result<TcpStream> {
    let uri = proxy.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other(format!("the host's proxy is {uri}, and brig can use only an http:// proxy")));
    }
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let addresses: Vec<SocketAddr> = tokio::net::lookup_host((host, uri.port_u16().unwrap_or(80))).await?.collect();
    dial(&addresses).await.map_err(|error| io::Error::other(format!("the host's proxy {uri}: {error}")))
}

pub async fn tunnel(proxy: &Intercept, target: &Target) -> io::Result<TcpStream> {
    let mut stream = connect(proxy).await?;
    let login = proxy
        .basic_auth()
        .and_then(|value| value.to_str().ok())
        .map(|value| format!("Proxy-Authorization: {value}\r\n"));
    stream
        .write_all(
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", login.unwrap_or_default()).as_bytes(),
        )
        .await?;
    let head = tokio::time::timeout(DIAL_TIMEOUT, take_head(&mut stream)).await??;
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(&head), response.code) {
        (Ok(_), Some(200..300)) => Ok(stream),
        (_, code) => Err(io::Error::other(format!("the host's proxy answered {}", code.unwrap_or_default()))),
    }
}
