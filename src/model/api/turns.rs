//! Holding a reply back until the jail has the user's latest edits, since the agent runs a tool as soon as it reads the call.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Frame;
use tokio::sync::oneshot;

use crate::model::dialect::Dialect;
use crate::net::http::{Body, Response};
use crate::workspace::Turns;

struct AfterRefresh {
    body: Body,
    dialect: &'static dyn Dialect,
    turns: Turns,
    is_first: bool,
    waiting: Option<(oneshot::Receiver<()>, Frame<Bytes>)>,
}

pub fn after_refresh(response: Response, dialect: &'static dyn Dialect, turns: Turns) -> Response {
    response.map(|body| AfterRefresh { body, dialect, turns, is_first: true, waiting: None }.boxed())
}

impl hyper::body::Body for AfterRefresh {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        loop {
            if let Some((refreshed, _)) = &mut this.waiting {
                let _ = ready!(Pin::new(refreshed).poll(context));
                return Poll::Ready(this.waiting.take().map(|(_, frame)| Ok(frame)));
            }
            let Some(frame) = ready!(Pin::new(&mut this.body).poll_frame(context)).transpose()? else {
                return Poll::Ready(None);
            };
            let ends_call = frame.data_ref().is_some_and(|data| this.dialect.may_end_call(data));
            if !(std::mem::take(&mut this.is_first) || ends_call) {
                return Poll::Ready(Some(Ok(frame)));
            }
            this.waiting = Some((this.turns.refresh(), frame));
        }
    }
}
