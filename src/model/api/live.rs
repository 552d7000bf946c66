//! Sending a request that has been judged to the real API, with the real credential.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use tokio::sync::OnceCell;

use super::exchange::{Exchange, Progress};
use super::unasked::without_usage;
use super::{Api, Refused, fail};
use crate::host::threads::locked;
use crate::model::dialect::Dialect;
use crate::model::login::{Login, Upstream};
use crate::model::reader::Reader;
use crate::model::secret::{Scrubber, Secret, carries_login};
use crate::net::http::Response;

const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
/// After this many failures in a row to reach the upstream, the agent is told not to try again.
const UNREACHABLE_LIMIT: u32 = 4;

fn outgoing_headers(
    dialect: &dyn Dialect,
    given: &HeaderMap,
    upstream: &Upstream,
    secret: &Secret,
) -> anyhow::Result<HeaderMap> {
    let known = given.iter().filter(|(name, _)| dialect.passes_header(name.as_str()));
    let mut headers: HeaderMap = known.map(|(name, value)| (name.clone(), value.clone())).collect();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    match upstream.login {
        Login::ApiKey(_) => headers.insert(dialect.key_header(), secret.expose().parse()?),
        _ => headers.insert(header::AUTHORIZATION, format!("Bearer {}", secret.expose()).parse()?),
    };
    for (name, value) in &upstream.headers {
        if dialect.is_list_header(name.as_str()) {
            headers.append(name, value.clone());
        } else {
            headers.insert(name, value.clone());
        }
    }
    Ok(headers)
}

impl Api {
    async fn client(&self, upstream: &Upstream) -> anyhow::Result<reqwest::Client> {
        let builder = self.outside.client_for(&upstream.target, upstream.url.scheme())?;
        Ok(builder.read_timeout(SILENCE_TIMEOUT).build()?)
    }

    fn scrubber(&self, upstream: &Upstream, secret: &Secret) -> Scrubber {
        let mut scrubber = Scrubber::default();
        scrubber.hide(secret.expose(), &self.setup.placeholder);
        let logins = upstream.headers.iter().filter(|(name, _)| carries_login(name.as_str()));
        for value in logins.filter_map(|(_, value)| value.to_str().ok()) {
            scrubber.hide(value.strip_prefix("Bearer ").unwrap_or(value), &self.setup.placeholder);
        }
        scrubber
    }

    pub(super) async fn pass_on(
        &self,
        upstream: &Upstream,
        client: &OnceCell<reqwest::Client>,
        head: Parts,
        mut exchange: Exchange,
    ) -> Result<Response, Refused> {
        let secret = upstream.login.secret().await.map_err(|error| fail(StatusCode::FORBIDDEN, error))?;
        let broken = |error| fail(StatusCode::BAD_GATEWAY, error);
        let dialect = exchange.dialect;
        let headers = outgoing_headers(dialect, &head.headers, upstream, &secret).map_err(broken)?;
        let url = format!("{}{}", upstream.url.as_str().trim_end_matches('/'), dialect.upstream_path(&head.uri));
        let request = client.get_or_try_init(|| self.client(upstream)).await.map_err(broken)?.request(head.method, url);
        let wants_stream = exchange.message.as_ref().is_some_and(|(_, summary)| summary.is_stream);
        let changed = if wants_stream { dialect.asking_for_usage(&exchange.body) } else { None };
        let hides_usage = changed.is_some();
        if let Some(body) = changed {
            exchange.body = body.into();
        }

        exchange.progress = Progress::Sent;
        let sent = request.headers(headers).body(exchange.body.clone()).send().await;
        exchange.progress = sent.as_ref().map_or(Progress::Unsent, |reply| Progress::Answered(reply.status()));
        let failures = {
            let mut state = locked(&self.state);
            state.unreachable = if sent.is_ok() { 0 } else { state.unreachable + 1 };
            state.unreachable
        };
        let mut reply = sent.map_err(|error| {
            let error = anyhow::Error::from(error);
            let reason = format!("cannot reach the model's API at {}: {}", upstream.target, error.root_cause());
            Refused { is_final: failures >= UNREACHABLE_LIMIT, ..fail(StatusCode::BAD_GATEWAY, reason) }
        })?;
        self.setup.batch.iter().for_each(|batch| batch.note_reply(&reply));
        // Claude Code would try a wrong key for three minutes.
        if reply.status() == StatusCode::UNAUTHORIZED && !matches!(upstream.login, Login::Rotating(_)) {
            dialect.forbid_retry(reply.headers_mut());
        }
        let kind = reply.headers().get(header::CONTENT_TYPE);
        let is_stream = kind.map_or(wants_stream, |kind| kind.as_bytes().starts_with(b"text/event-stream"));
        exchange.reader = Reader::new(dialect, is_stream);
        let mut exchange = Some(exchange);
        let watch = move |chunk: Option<&[u8]>| {
            exchange.iter_mut().for_each(|exchange| exchange.reader.feed(chunk));
            // Charged before the jail sees the last event, and can send its next request.
            exchange.take_if(|exchange| exchange.reader.reading.is_whole);
        };
        let relayed = self.scrubber(upstream, &secret).relay(reply, watch);
        let relayed = relayed.map(|reply| if hides_usage { without_usage(reply, dialect) } else { reply });
        relayed.map_err(|error| broken(error.context(format!("cannot use the model's API at {}", upstream.target))))
    }
}
