//! Noticing that the API refuses a session's requests. Agents try again for minutes, which would pass for their failure.

use std::time::Duration;

use hyper::StatusCode;
use tokio::time::Instant;

use super::{Api, Stop};
use crate::host::text::count;
use crate::host::threads::locked;
use crate::model::replay::Speaker;

/// This many in a row end a session, if waiting will not cure them. The first may only call for a renewed login.
const LIMIT: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Refusal {
    Status(StatusCode),
    NoQuota(StatusCode),
    Unreachable,
}

/// What has become of the agent's requests since the last that was served.
#[derive(Default)]
pub(super) struct Refusals {
    /// When the first was refused, and how the latest was.
    row: Option<(Instant, Refusal)>,
    all: usize,
    /// The latest ones of the main agent's that waiting will not cure.
    hopeless: usize,
    was_ever_served: bool,
}

impl Refusal {
    /// `None` for a fault of the request itself, such as a 400, on which an agent acts at once.
    pub fn of(status: StatusCode) -> Option<Refusal> {
        matches!(status.as_u16(), 401..=404 | 408 | 429 | 500..).then_some(Refusal::Status(status))
    }

    fn is_hopeless(self) -> bool {
        match self {
            Refusal::Status(status) => matches!(status.as_u16(), 401..=403),
            Refusal::NoQuota(_) => true,
            Refusal::Unreachable => false,
        }
    }

    fn describe(self, requests: usize) -> String {
        let (requests, remedy) = (count(requests, "request"), "check the login, its quota and its access to the model");
        let status = match self {
            Refusal::Unreachable => {
                return format!("the model's API could not be reached for the last {requests}; check its address");
            }
            Refusal::Status(status) => status.as_u16().to_string(),
            Refusal::NoQuota(status) => format!("{} and insufficient_quota", status.as_u16()),
        };
        let remedy = if self.is_hopeless() { remedy } else { "try again later" };
        format!("the model's API refused the last {requests} with the status {status}; {remedy}")
    }
}

impl Api {
    pub(super) fn note_served(&self, speaker: &Speaker) {
        if speaker.is_agent() {
            locked(&self.state).refusals = Refusals { was_ever_served: true, ..Refusals::default() };
        }
    }

    pub(super) fn note_refusal(&self, speaker: &Speaker, refusal: Refusal) {
        let state = &mut *locked(&self.state);
        let Refusals { row, all, hopeless, .. } = &mut state.refusals;
        if speaker.is_agent() {
            (*row, *all) = (Some((row.map_or_else(Instant::now, |(since, _)| since), refusal)), *all + 1);
        }
        if *speaker == Speaker::Agent {
            *hopeless = if refusal.is_hopeless() { *hopeless + 1 } else { 0 };
        }
        // Outside a session, the user may log in again meanwhile.
        if *speaker == Speaker::Agent && *hopeless == LIMIT && state.listener.is_some() {
            self.stop.send_modify(|stop| _ = stop.get_or_insert_with(|| Stop::Refused(refusal.describe(LIMIT))));
        }
    }

    /// Says how, if the API has refused every request of the agent's, or every one for this long.
    pub fn lasting_refusal(&self, at_least: Duration) -> Option<String> {
        let refusals = &locked(&self.state).refusals;
        let (since, refusal) = refusals.row?;
        (!refusals.was_ever_served || since.elapsed() >= at_least).then(|| refusal.describe(refusals.all))
    }
}
