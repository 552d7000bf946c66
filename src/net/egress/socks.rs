//! SOCKS5 (RFC 1928 and 1929), for CONNECT only.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Closed, Egress};
use crate::net::http::PATIENCE;
use crate::net::{Host, Target};

pub const VERSION: u8 = 5;

#[derive(Clone, Copy)]
enum Reply {
    Succeeded = 0,
    NotAllowed = 2,
    Unreachable = 4,
    BadCommand = 7,
    BadAddress = 8,
}

async fn reply(client: &mut (impl AsyncWrite + Unpin), reply: Reply) -> io::Result<()> {
    client.write_all(&[VERSION, reply as u8, 0, 1, 0, 0, 0, 0, 0, 0]).await
}

async fn take<const N: usize>(client: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

/// A length byte, and that many more.
async fn take_counted(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

/// Reads a client's request. If it gives no target, the client has been told why.
pub async fn handshake(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    token: Option<&str>,
) -> io::Result<Option<Target>> {
    let method = if token.is_some() { 2 } else { 0 };
    if client.read_u8().await? != VERSION || !take_counted(client).await?.contains(&method) {
        return client.write_all(&[VERSION, 0xff]).await.map(|()| None);
    }
    client.write_all(&[VERSION, method]).await?;
    if let Some(token) = token {
        let (_version, _user) = (client.read_u8().await?, take_counted(client).await?);
        let is_wrong = take_counted(client).await? != token.as_bytes();
        client.write_all(&[1, is_wrong.into()]).await?;
        if is_wrong {
            return Ok(None);
        }
    }

    let [_version, command, _reserved, kind] = take(client).await?;
    let host: Option<Host> = match kind {
        1 => Some(IpAddr::from(take::<4>(client).await?).into()),
        3 => str::from_utf8(&take_counted(client).await?).ok().and_then(|name| name.parse().ok()),
        4 => Some(IpAddr::from(take::<16>(client).await?).into()),
        _ => return reply(client, Reply::BadAddress).await.map(|()| None),
    };
    match (command, host, client.read_u16().await?) {
        (1, Some(host), port @ 1..) => Ok(Some(Target { host, port })),
        (1, ..) => reply(client, Reply::BadAddress).await.map(|()| None),
        _ => reply(client, Reply::BadCommand).await.map(|()| None),
    }
}

impl Egress {
    pub(super) async fn serve_socks(&self, mut client: TcpStream) -> io::Result<()> {
        let Some(target) = tokio::time::timeout(PATIENCE, handshake(&mut client, self.token.as_deref())).await?? else {
            return Ok(());
        };
        let ticket = self.ticket(target, "socks");
        match self.open(&ticket).await {
            Ok(route) => {
                reply(&mut client, Reply::Succeeded).await?;
                self.carry(client, route, ticket).await;
                Ok(())
            }
            Err(Closed::Refused(_)) => reply(&mut client, Reply::NotAllowed).await,
            Err(Closed::Unreachable(_)) => reply(&mut client, Reply::Unreachable).await,
        }
    }
}
