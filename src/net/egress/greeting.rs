//! The name that a client asks a server for in its first bytes: TLS's server name, or HTTP's `Host`.

use crate::net::http::{HEAD_LIMIT, is_tls};

#[derive(Debug, PartialEq, Eq)]
pub enum Greeting {
    Incomplete,
    /// Neither protocol, or no name given.
    Nameless,
    Names(String),
    /// It begins as one of them, and a server might make more of it than we can.
    Malformed,
}

/// HTTP is looked for on port 80 alone: elsewhere, a line of text may be any protocol's.
pub fn read(bytes: &[u8], port: u16) -> Greeting {
    let greeting = match bytes.first() {
        None => Greeting::Incomplete,
        Some(first) if is_tls(*first) => read_tls(bytes),
        Some(_) if port == 80 => read_http(bytes),
        Some(_) => Greeting::Nameless,
    };
    if greeting == Greeting::Incomplete && bytes.len() > HEAD_LIMIT { Greeting::Malformed } else { greeting }
}

fn read_tls(mut bytes: &[u8]) -> Greeting {
    // A record's second byte is the major version. Anything else is some other protocol's 0x16.
    if bytes.get(1).is_some_and(|major| *major != 3) {
        return Greeting::Nameless;
    }
    let mut acceptor = rustls::server::Acceptor::default();
    while !bytes.is_empty() {
        if acceptor.read_tls(&mut bytes).is_err() {
            return Greeting::Malformed;
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                return accepted
                    .client_hello()
                    .server_name()
                    .map_or(Greeting::Nameless, |name| Greeting::Names(name.to_owned()));
            }
            Err(_) => return Greeting::Malformed,
        }
    }
    Greeting::Incomplete
}

fn read_http(bytes: &[u8]) -> Greeting {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Partial) => Greeting::Incomplete,
        Ok(httparse::Status::Complete(_)) => {
            let mut hosts = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
            match (hosts.next(), hosts.next(), request.path.is_some_and(|path| path.starts_with(['/', '*']))) {
                (Some(host), None, true) => Greeting::Names(String::from_utf8_lossy(host.value).into_owned()),
                (None, _, true) => Greeting::Nameless,
                _ => Greeting::Malformed,
            }
        }
        Err(_) if request.path.is_none() => Greeting::Nameless,
        Err(_) => Greeting::Malformed,
    }
}
