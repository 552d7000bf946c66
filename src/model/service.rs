//! `sandbox.credentials`: a placeholder in a request's headers becomes the real value, on the way to
//! that credential's own hosts and nowhere else.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http_body_util::BodyExt;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, StatusCode};

use super::secret::{Scrubber, Secret, carries_login};
use crate::host::threads::locked;
use crate::net::http::{Body, Response, explain, strip_hop_headers};
use crate::net::{Outside, Rule, Target};
use crate::store::audit::{Audit, Entry, Verdict};
use crate::workspace::words::regex;

const CLIENT_LIMIT: usize = 64;

#[derive(Debug, Clone)]
pub struct Credential {
    pub placeholder: String,
    pub secret: Secret,
    pub hosts: Vec<Rule>,
    /// For a registry's login, the registry's paths. The jail can then download with it, and nothing else.
    pub downloads_from: Option<Vec<String>>,
    /// The user's own settings send it without TLS.
    pub may_go_plain: bool,
}

type ClientKey = (Target, &'static str, Vec<SocketAddr>);

pub struct Services {
    credentials: Vec<Credential>,
    outside: Arc<Outside>,
    audit: Arc<Audit>,
    clients: Mutex<HashMap<ClientKey, reqwest::Client>>,
}

/// Whether a request reads from below one of `paths`, or fetches a package, which a registry may keep elsewhere on its host.
fn is_download(method: &Method, path: &str, paths: &[String]) -> bool {
    let may_climb = ["..", "%2e", "%25", "%5c", "\\", ";"].iter().any(|mark| path.to_lowercase().contains(mark));
    let package = regex!(r"(\.tgz|\.whl|\.whl\.metadata|\.crate|/\d[^/]*/download|-\d[^/]*\.tar\.gz)$");
    let is_package = package.is_some_and(|package| package.is_match(path));
    matches!(*method, Method::GET | Method::HEAD)
        && !may_climb
        && (is_package || paths.iter().any(|top| path.starts_with(top)))
}

impl Credential {
    fn is_for(&self, target: &Target) -> bool {
        self.hosts.iter().any(|rule| rule.covers(target))
    }

    /// `value` with the real secret in it, if it held the placeholder: as it is, or in a Basic login.
    fn swap(&self, value: &str, scrubber: &mut Scrubber) -> Option<String> {
        let reveal = |text: &str| {
            text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, self.secret.expose()))
        };
        reveal(value).or_else(|| {
            let (scheme, login) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let real = BASE64.encode(reveal(str::from_utf8(&BASE64.decode(login).ok()?).ok()?)?);
            scrubber.hide(&real, login);
            Some(format!("{scheme} {real}"))
        })
    }
}

impl Services {
    pub fn new(credentials: Vec<Credential>, outside: Arc<Outside>, audit: Arc<Audit>) -> Services {
        Services { credentials, outside, audit, clients: Mutex::default() }
    }

    pub fn has_credential_for(&self, target: &Target) -> bool {
        self.credentials.iter().any(|credential| credential.is_for(target))
    }

    /// A client that dials only the addresses that were judged.
    fn client(&self, target: &Target, scheme: &'static str, addresses: &[SocketAddr]) -> Result<reqwest::Client> {
        let (key, mut clients) = ((target.clone(), scheme, addresses.to_vec()), locked(&self.clients));
        if let Some(known) = clients.get(&key) {
            return Ok(known.clone());
        }
        if clients.len() >= CLIENT_LIMIT {
            clients.clear();
        }
        let client =
            self.outside.client_for(target, scheme)?.resolve_to_addrs(&target.host.to_string(), addresses).build()?;
        Ok(clients.entry(key).or_insert(client).clone())
    }

    pub async fn forward(
        &self,
        request: Request<Body>,
        target: &Target,
        addresses: &[SocketAddr],
        scheme: &'static str,
    ) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        strip_hop_headers(&mut head.headers);
        head.headers.remove(header::HOST);
        let has_credential = self.has_credential_for(target);
        if has_credential {
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let (mut scrubber, mut needs_tls) = (Scrubber::default(), false);
        for credential in self.credentials.iter().filter(|credential| credential.is_for(target)) {
            let may_send = credential
                .downloads_from
                .as_ref()
                .is_none_or(|paths| is_download(&head.method, head.uri.path(), paths));
            for (_, value) in head.headers.iter_mut().filter(|(name, _)| may_send && carries_login(name.as_str())) {
                if let Some(real) = value.to_str().ok().and_then(|text| credential.swap(text, &mut scrubber)) {
                    *value = real.parse()?;
                    needs_tls |= !credential.may_go_plain;
                }
            }
            scrubber.hide(credential.secret.expose(), &credential.placeholder);
        }

        let log = |verdict: Verdict, reason: Option<&str>, status: StatusCode| {
            let request = format!("{} {target}{}", head.method, crate::host::text::clip(head.uri.path(), 200));
            self.audit.log(Entry::Request {
                from: "jail".into(),
                request,
                verdict,
                reason: reason.map(Into::into),
                status: status.as_u16(),
                cost_usd: None,
            });
        };
        let stays_here = !addresses.is_empty()
            && self.outside.proxy_for(target, scheme).is_none()
            && addresses.iter().all(|address| address.ip().is_loopback());
        let refusal = match head.method {
            Method::TRACE | Method::CONNECT => {
                Some("this method is not passed to a host that has a credential or rules")
            }
            _ if needs_tls && scheme == "http" && !stays_here => {
                Some("a credential is never sent unencrypted; use https")
            }
            _ => None,
        };
        if let Some(reason) = refusal {
            log(Verdict::Refused, refusal, StatusCode::FORBIDDEN);
            return Ok(explain(StatusCode::FORBIDDEN, reason));
        }
        let path =
            head.uri.path_and_query().map(|path| path.as_str()).filter(|path| path.starts_with('/')).unwrap_or("/");
        let outgoing =
            self.client(target, scheme, addresses)?.request(head.method.clone(), format!("{scheme}://{target}{path}"));
        let sent = outgoing.headers(head.headers.clone()).body(reqwest::Body::wrap(body)).send().await;
        let upstream = sent.map_err(anyhow::Error::from).inspect_err(|error| {
            log(Verdict::Failed, Some(&error.root_cause().to_string()), StatusCode::BAD_GATEWAY)
        })?;
        log(Verdict::Allowed, None, upstream.status());
        if has_credential {
            return scrubber.relay(upstream, |_| {});
        }
        let mut response = hyper::Response::<reqwest::Body>::from(upstream);
        strip_hop_headers(response.headers_mut());
        Ok(response.map(|body| body.map_err(std::io::Error::other).boxed()))
    }
}
