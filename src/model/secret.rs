//! A value that cannot be printed, and keeping it out of what goes back to the jail.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use hyper::header::{self, HeaderValue};
use memchr::memmem;

use crate::net::http::{Response, strip_hop_headers};

/// A stand-in key such as `x` or `test` is no secret, and replacing it would garble a reply.
const SHORTEST_HIDDEN: usize = 8;

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// `source` names where it came from, for the error.
    pub fn new(value: &str, source: &str) -> Result<Secret> {
        ensure!(
            !value.is_empty() && HeaderValue::from_str(value).is_ok() && value.is_ascii(),
            "{source} holds characters that no key has; copy the key again"
        );
        Ok(Secret(value.to_owned()))
    }

    /// For one that must never come back in a reply.
    pub fn hideable(value: &str, source: &str) -> Result<Secret> {
        ensure!(
            value.len() >= SHORTEST_HIDDEN,
            "{source} is too short to be kept out of replies; use a secret of {SHORTEST_HIDDEN} characters or more"
        );
        Secret::new(value, source)
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// The headers that carry logins. A server has no cause to store or transform these, as it might a
/// `User-Agent` or a file's name, and hand the secret back in a form that is not recognised.
pub fn carries_login(name: &str) -> bool {
    crate::config::looks_secret(name, "") || name.contains("session")
}

/// Turns secrets back into their placeholders in a stream, wherever its chunks happen to end.
#[derive(Default)]
pub struct Scrubber {
    swaps: Vec<(Vec<u8>, Vec<u8>)>,
    /// The end of the last chunk, if it may be the start of a secret.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn hide(&mut self, secret: &str, placeholder: &str) {
        if secret.len() < SHORTEST_HIDDEN {
            return;
        }
        // As it is, and as JSON and URLs often spell a key in base64.
        let in_url = secret.replace('+', "%2B").replace('/', "%2F").replace('=', "%3D");
        for spelling in [secret.to_owned(), secret.replace('/', "\\/"), in_url] {
            if !self.swaps.iter().any(|(known, _)| known == spelling.as_bytes()) {
                self.swaps.push((spelling.into(), placeholder.into()));
            }
        }
    }

    fn replace(&self, mut bytes: Bytes) -> Bytes {
        for (secret, placeholder) in &self.swaps {
            let (mut clean, mut done) = (Vec::new(), 0);
            for at in memmem::find_iter(&bytes, secret) {
                clean.extend([&bytes[done..at], placeholder].concat());
                done = at + secret.len();
            }
            if done > 0 {
                bytes = [&clean, &bytes[done..]].concat().into();
            }
        }
        bytes
    }

    fn feed(&mut self, chunk: Bytes) -> Bytes {
        let joined = if self.held.is_empty() { chunk } else { [&self.held, &chunk[..]].concat().into() };
        let mut clean = self.replace(joined);
        let started = |(secret, _): &(Vec<u8>, Vec<u8>)| {
            (1..secret.len()).rev().find(|length| clean.ends_with(&secret[..*length]))
        };
        let held = self.swaps.iter().filter_map(started).max().unwrap_or(0);
        self.held = clean.split_off(clean.len() - held).into();
        clean
    }

    /// Passes an upstream's reply on as it arrives, scrubbed. `watch` sees each chunk, and then `None`
    /// if the reply was whole, before the jail does. If the jail hangs up, both are dropped at once.
    pub fn relay(
        self,
        mut upstream: reqwest::Response,
        watch: impl FnMut(Option<&[u8]>) + Send + Sync + Unpin + 'static,
    ) -> Result<Response> {
        let mut headers = std::mem::take(upstream.headers_mut());
        ensure!(
            headers.get_all(header::CONTENT_ENCODING).iter().all(|encoding| encoding == "identity"),
            "it compressed its reply, though asked not to"
        );
        strip_hop_headers(&mut headers);
        // Scrubbing may change the length. The reply to a HEAD has no body, and is asked for its length.
        if upstream.content_length() != Some(0) {
            headers.remove(header::CONTENT_LENGTH);
        }
        for value in headers.values_mut() {
            *value = HeaderValue::from_maybe_shared(self.replace(Bytes::copy_from_slice(value.as_bytes())))?;
        }
        let status = upstream.status();
        let mut response = Response::new(Scrubbed { upstream: Some(upstream.into()), scrubber: self, watch }.boxed());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

struct Scrubbed<W> {
    /// Absent once it has ended.
    upstream: Option<reqwest::Body>,
    scrubber: Scrubber,
    watch: W,
}

impl<W: FnMut(Option<&[u8]>) + Unpin> Body for Scrubbed<W> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Scrubbed { upstream, scrubber, watch } = self.get_mut();
        let Some(body) = upstream else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context)).transpose().map_err(io::Error::other)?;
        let clean = match frame {
            // Trailers are left out.
            Some(frame) => scrubber.feed(frame.into_data().unwrap_or_default()),
            None => {
                *upstream = None;
                std::mem::take(&mut scrubber.held).into()
            }
        };
        watch(Some(&clean));
        if upstream.is_none() {
            watch(None);
        }
        Poll::Ready(Some(Ok(Frame::data(clean))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_replaced_wherever_the_chunks_end() {
        let text = b"a ssecret-secret-1 b secret-secret-1secret-s";
        for size in 1..text.len() {
            let mut scrubber = Scrubber::default();
            scrubber.hide("secret-secret-1", "X");
            let mut clean: Vec<u8> =
                text.chunks(size).flat_map(|chunk| scrubber.feed(Bytes::copy_from_slice(chunk))).collect();
            clean.extend(&scrubber.held);
            assert_eq!(clean, b"a sX b Xsecret-s", "{size}");
        }
    }

    #[test]
    fn a_finished_event_is_never_held_back() {
        let mut scrubber = Scrubber::default();
        scrubber.hide("sk-ant-made-up", "X");
        assert_eq!(scrubber.feed("data: sk\n\n".into()), "data: sk\n\n");
    }
}
