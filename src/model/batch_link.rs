//! A session's line to the batch that started it. The broker asks the batch before each request to the
//! model, and reports each cost and rate limit: so all runs share one budget, and back off together.
//!
//! The line is a socket on the session's stdin, with one JSON message a line. When it closes, as it does
//! however the batch ends, the session is interrupted.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::host::threads::locked;

/// The batch's answer to [`Notice::Asks`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub request: u64,
    pub may_send: bool,
}

/// From a session to its batch.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Started { record: PathBuf },
    Asks { request: u64, estimate_usd: f64 },
    Limited { asked_wait: Option<Duration> },
    Settled { request: u64, cost_usd: Option<f64> },
}

#[derive(Debug)]
pub struct Link {
    socket: UnixStream,
    requests: AtomicU64,
    /// `None` once the batch has gone.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<bool>>>>,
    was_refused: AtomicBool,
}

/// Leave to send one request. Dropping it tells the batch what that cost.
pub(super) struct Permit {
    link: Arc<Link>,
    request: u64,
    pub cost_usd: Option<f64>,
}

impl Link {
    /// Returns the batch's first message too.
    pub fn from_stdin<Greeting: serde::de::DeserializeOwned>() -> Result<(Arc<Link>, Greeting)> {
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        // No process that this one starts may inherit the line.
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        let mut lines = BufReader::new(socket.try_clone()?).lines().map_while(Result::ok);
        let greeting = lines.next().and_then(|line| serde_json::from_str(&line).ok());
        let greeting = greeting.context("only `brig batch` may give --in-batch")?;
        let (requests, was_refused) = Default::default();
        let link = Arc::new(Link { socket, requests, waiting: Mutex::new(Some(HashMap::new())), was_refused });
        let listener = link.clone();
        std::thread::Builder::new().spawn(move || {
            for answer in lines.map_while(|line| serde_json::from_str::<Answer>(&line).ok()) {
                let waiter = locked(&listener.waiting).as_mut().and_then(|waiting| waiting.remove(&answer.request));
                let _ = waiter.map(|waiter| waiter.send(answer.may_send));
            }
            *locked(&listener.waiting) = None;
            let _ = kill(nix::unistd::getpid(), Signal::SIGTERM);
        })?;
        Ok((link, greeting))
    }

    /// A batch that has gone is noticed by the listener.
    pub fn tell(&self, notice: &Notice) {
        let _ = serde_json::to_string(notice).map(|line| (&self.socket).write_all((line + "\n").as_bytes()));
    }

    pub(super) fn was_refused(&self) -> bool {
        self.was_refused.load(Ordering::Relaxed)
    }

    /// Waits for the batch's leave to send a request. There is none once its budget is spent.
    pub(super) async fn ask(self: &Arc<Self>, estimate_usd: f64) -> Option<Permit> {
        let (request, (sender, answer)) = (self.requests.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        let permit = Permit { link: self.clone(), request, cost_usd: None };
        locked(&self.waiting).as_mut().and_then(|waiting| waiting.insert(request, sender));
        self.tell(&Notice::Asks { request, estimate_usd });
        // With no batch to answer, the session is about to be interrupted.
        let Ok(may_send) = answer.await else { return std::future::pending().await };
        self.was_refused.fetch_or(!may_send, Ordering::Relaxed);
        may_send.then_some(permit)
    }

    /// Passes on a reply that says to slow down: too many requests, or overloaded.
    pub(super) fn note_reply(&self, reply: &reqwest::Response) {
        if matches!(reply.status().as_u16(), 429 | 529) {
            self.tell(&Notice::Limited { asked_wait: crate::net::http::asked_wait(reply.headers()) });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        locked(&self.link.waiting).as_mut().and_then(|waiting| waiting.remove(&self.request));
        self.link.tell(&Notice::Settled { request: self.request, cost_usd: self.cost_usd });
    }
}
