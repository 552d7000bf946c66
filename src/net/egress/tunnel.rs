//! `brig __connect HOST PORT`, in a jail: joins stdin and stdout to a host through the proxy, as
//! ssh's `ProxyCommand`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;

use crate::net::Target;

/// Given the types, `io::copy` may splice, which keeps ssh's pipe locked while it waits for the socket.
fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<u64> {
    io::copy(from, to)
}

pub fn run(args: &[OsString]) -> Result<()> {
    let [host, port] = args else { bail!("give a host and a port") };
    let (host, port) = (host.to_string_lossy(), port.to_string_lossy());
    let port = port.parse().with_context(|| format!("`{port}` is not a port"))?;
    let host = host.parse().map_err(|why| anyhow::anyhow!("`{host}` is not a host: {why}"))?;
    let target = Target { host, port };

    let proxy = std::env::var("HTTPS_PROXY").unwrap_or_default();
    let (login, address) = proxy
        .strip_prefix("http://")
        .and_then(|rest| rest.split_once('@'))
        .context("HTTPS_PROXY does not name brig's proxy; leave it as the jail set it")?;
    let mut server = TcpStream::connect(address).context("cannot reach brig's proxy")?;
    server.set_nodelay(true)?;
    let login = base64::engine::general_purpose::STANDARD.encode(login);
    server.write_all(format!("CONNECT {target} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n").as_bytes())?;

    let mut answer = BufReader::new(server.try_clone()?);
    let head: Vec<String> = (&mut answer).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let status = head.first().map_or("the proxy hung up", String::as_str);
    ensure!(status.starts_with("HTTP/1.1 200 "), "{}", status.split_once("brig: ").map_or(status, |(_, why)| why));

    std::thread::spawn(move || {
        let _ = copy(&mut io::stdin().lock(), &mut server);
        server.shutdown(Shutdown::Write)
    });
    // Not through `Stdout`, which holds bytes back until a line ends.
    copy(&mut answer, &mut File::from(io::stdout().as_fd().try_clone_to_owned()?))?;
    Ok(())
}
