//! Sending a request that has been judged to the real API, with the real credential.

use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use reqwest::{Request, Url};

use super::exchange::{Exchange, Progress};
use super::refusals::Refusal;
use super::unasked::without_usage;
use super::{Api, Refused, fail, refuse};
use crate::host::threads::locked;
use crate::model::dialect::Dialect;
use crate::model::login::{Login, Upstream, add_key, add_token, base_url};
use crate::model::reader::Reader;
use crate::model::secret::{Scrubber, Secret, carries_login};
use crate::net::http::Response;

/// After this many failures in a row to reach the upstream, the agent is told not to try again.
const UNREACHABLE_LIMIT: u32 = 4;

fn outgoing_headers(dialect: &dyn Dialect, given: &HeaderMap, upstream: &Upstream) -> HeaderMap {
    let known = given.iter().filter(|(name, _)| dialect.passes_header(name.as_str()));
    let mut headers: HeaderMap = known.map(|(name, value)| (name.clone(), value.clone())).collect();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for (name, value) in &upstream.headers {
        if dialect.is_list_header(name.as_str()) {
            headers.append(name, value.clone());
        } else {
            headers.insert(name, value.clone());
        }
    }
    headers
}

impl Api {
    /// The request as it leaves, and the secrets in it.
    async fn outgoing(
        &self,
        upstream: &Upstream,
        head: Parts,
        exchange: &Exchange,
    ) -> Result<(Request, Vec<Secret>), Refused> {
        let dialect = exchange.dialect;
        let to = |url: Url| {
            let mut request = Request::new(head.method.clone(), url);
            *request.headers_mut() = outgoing_headers(dialect, &head.headers, upstream);
            *request.body_mut() = Some(exchange.body.clone().into());
            request
        };
        let url = format!("{}{}", upstream.url.as_str().trim_end_matches('/'), dialect.upstream_path(&head.uri));
        let mut request = to(url.parse().map_err(|error| fail(StatusCode::BAD_GATEWAY, error))?);
        let secrets = match &upstream.login {
            Login::ApiKey(key) => add_key(&mut request, dialect.key_header(), key.clone()),
            Login::Bearer(token) => add_token(&mut request, token.clone()),
            Login::Rotating(login) => login.current().await.and_then(|token| add_token(&mut request, token)),
            Login::Cloud(cloud) => {
                let destination = cloud.endpoints.locate(&head.uri);
                let destination = destination
                    .ok_or_else(|| refuse("only Anthropic's models in your own project and region are served, and an ARN only if your config names one of its account"))?;
                request = to(destination.url.clone());
                cloud.authorize(&mut request, &destination, &self.outside).await
            }
        };
        Ok((request, secrets.map_err(|error| fail(StatusCode::FORBIDDEN, error))?))
    }

    fn scrubber(&self, upstream: &Upstream, secrets: &[Secret]) -> Scrubber {
        let mut scrubber = Scrubber::default();
        secrets.iter().for_each(|secret| scrubber.hide(secret.expose(), &self.setup.placeholder));
        let logins = upstream.headers.iter().filter(|(name, _)| carries_login(name.as_str()));
        for value in logins.filter_map(|(_, value)| value.to_str().ok()) {
            scrubber.hide(value.strip_prefix("Bearer ").unwrap_or(value), &self.setup.placeholder);
        }
        scrubber
    }

    pub(super) async fn pass_on(
        &self,
        upstream: &Upstream,
        head: Parts,
        mut exchange: Exchange,
    ) -> Result<Response, Refused> {
        let broken = |error| fail(StatusCode::BAD_GATEWAY, error);
        let dialect = exchange.dialect;
        let wants_stream = exchange.message.as_ref().is_some_and(|(_, summary)| summary.is_stream);
        let changed = if wants_stream { dialect.asking_for_usage(&exchange.body) } else { None };
        let hides_usage = changed.is_some();
        if let Some(body) = changed {
            exchange.body = body.into();
        }
        let (request, secrets) = self.outgoing(upstream, head, &exchange).await?;
        let client = self.clients.get(request.url(), &self.outside).map_err(broken)?;
        let target = base_url(request.url().as_str()).map_or(upstream.target.clone(), |(_, target)| target);

        exchange.progress = Progress::Sent;
        let sent = client.execute(request).await;
        exchange.progress = sent.as_ref().map_or(Progress::Unsent, |reply| Progress::Answered(reply.status()));
        let failures = {
            let mut state = locked(&self.state);
            state.unreachable = if sent.is_ok() { 0 } else { state.unreachable + 1 };
            state.unreachable
        };
        let mut reply = sent.map_err(|error| {
            exchange.message.iter().for_each(|(speaker, _)| self.note_refusal(speaker, Refusal::Unreachable));
            let error = anyhow::Error::from(error);
            let reason = format!("cannot reach the model's API at {target}: {}", error.root_cause());
            Refused { is_final: failures >= UNREACHABLE_LIMIT, ..fail(StatusCode::BAD_GATEWAY, reason) }
        })?;
        self.setup.batch.iter().for_each(|batch| batch.note_reply(&reply));
        match (&upstream.login, reply.status()) {
            (Login::Cloud(cloud), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => cloud.note_rejection(),
            // Claude Code would try a wrong key for three minutes.
            (Login::ApiKey(_) | Login::Bearer(_), StatusCode::UNAUTHORIZED) => {
                dialect.forbid_retry(reply.headers_mut())
            }
            _ => {}
        }
        let kind = reply.headers().get(header::CONTENT_TYPE);
        let is_stream = kind.map_or(wants_stream, |kind| kind.as_bytes().starts_with(b"text/event-stream"));
        exchange.reader = Reader::new(dialect, is_stream);
        let mut exchange = Some(exchange);
        let watch = move |chunk: Option<&[u8]>| {
            exchange.iter_mut().for_each(|exchange| exchange.feed(chunk));
            // Charged before the jail sees the last event, and can send its next request.
            exchange.take_if(|exchange| exchange.reader.reading.is_whole);
        };
        let relayed = self.scrubber(upstream, &secrets).relay(reply, watch);
        let relayed = relayed.map(|reply| if hides_usage { without_usage(reply, dialect) } else { reply });
        relayed.map_err(|error| broken(error.context(format!("cannot use the model's API at {target}"))))
    }
}
