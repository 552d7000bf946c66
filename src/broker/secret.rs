//! A value that cannot be printed, and keeping it out of what goes back to the jail.

use std::fmt;
use std::io;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use hyper::header::{self, HeaderValue};
use memchr::memmem;

use crate::net::http::{Response, strip_hop_headers};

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

    pub(super) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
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
        // A stand-in key such as `x` or `test` is no secret, and replacing it would garble the reply.
        if secret.len() >= 8 {
            self.swaps.push((secret.into(), placeholder.into()));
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
    /// if the reply was whole; it is dropped before the jail sees the end.
    pub fn relay(
        mut self,
        mut upstream: reqwest::Response,
        mut watch: impl FnMut(Option<&[u8]>) + Send + 'static,
    ) -> Result<Response> {
        let mut headers = std::mem::take(upstream.headers_mut());
        ensure!(
            headers.get_all(header::CONTENT_ENCODING).iter().all(|encoding| encoding == "identity"),
            "it compressed its reply, though asked not to"
        );
        strip_hop_headers(&mut headers);
        headers.remove(header::CONTENT_LENGTH);
        for value in headers.values_mut() {
            *value = HeaderValue::from_maybe_shared(self.replace(Bytes::copy_from_slice(value.as_bytes())))?;
        }
        let (mut sender, body) = Channel::<Bytes, io::Error>::new(4);
        let mut response = Response::new(body.boxed_unsync());
        (*response.status_mut(), *response.headers_mut()) = (upstream.status(), headers);
        tokio::spawn(async move {
            loop {
                let clean = match upstream.chunk().await {
                    Ok(Some(chunk)) => self.feed(chunk),
                    Ok(None) => break,
                    Err(error) => return sender.abort(io::Error::other(error)),
                };
                watch(Some(&clean));
                if sender.send_data(clean).await.is_err() {
                    return;
                }
            }
            watch(Some(&self.held));
            watch(None);
            drop(watch);
            let _ = sender.send_data(self.held.into()).await;
        });
        Ok(response)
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
