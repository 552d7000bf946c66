//! Keeping from a client the event with the usage, which the broker asked for and the client may not expect.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Frame;

use crate::model::dialect::Dialect;
use crate::net::http::{Body, Response};

/// A line that is longer is no such event, and need not be held back.
const LINE_LIMIT: usize = 64 << 10;

struct WithoutUsage {
    body: Body,
    dialect: &'static dyn Dialect,
    /// The start of a line whose end is yet to come.
    held: Vec<u8>,
}

pub fn without_usage(response: Response, dialect: &'static dyn Dialect) -> Response {
    response.map(|body| WithoutUsage { body, dialect, held: Vec::new() }.boxed())
}

impl WithoutUsage {
    fn feed(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut passed = Vec::new();
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.held.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.held.len() > LINE_LIMIT {
                let event = self.held.strip_prefix(b"data:").and_then(|json| serde_json::from_slice(json).ok());
                if !event.is_some_and(|event| self.dialect.is_usage_alone(&event)) {
                    passed.extend_from_slice(&self.held);
                }
                self.held.clear();
            }
        }
        passed
    }
}

impl hyper::body::Body for WithoutUsage {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        let passed = match ready!(Pin::new(&mut this.body).poll_frame(context)).transpose()? {
            Some(frame) => this.feed(&frame.into_data().unwrap_or_default()),
            None if this.held.is_empty() => return Poll::Ready(None),
            None => std::mem::take(&mut this.held),
        };
        Poll::Ready(Some(Ok(Frame::data(passed.into()))))
    }
}
