//! One request that the broker serves. It is charged, logged and recorded when dropped, however it ended.

use std::sync::Arc;

use bytes::Bytes;
use hyper::StatusCode;
use tokio::sync::OwnedSemaphorePermit;

use super::refusals::Refusal;
use super::{Api, Caller, Overheard, prices};
use crate::config::ApiName;
use crate::host::text::clip;
use crate::host::threads::locked;
use crate::model::batch_link::Permit;
use crate::model::content::{self, Block};
use crate::model::dialect::{Dialect, News, Summary};
use crate::model::reader::Reader;
use crate::model::replay::{Answered, Speaker};
use crate::model::reply::Usage;
use crate::model::{Spend, openai};
use crate::store::audit::{Entry, Verdict};

/// In characters.
const LOGGED_INPUT_LIMIT: usize = 2000;

pub(super) struct Exchange {
    pub api: Arc<Api>,
    pub dialect: &'static dyn Dialect,
    pub caller: Caller,
    /// The method and the path.
    pub line: String,
    pub body: Bytes,
    /// Present if it asks the model for a message, which is all that costs money.
    pub message: Option<(Speaker, Summary)>,
    pub news: News,
    pub asked: tokio::time::Instant,
    pub reader: Reader,
    pub progress: Progress,
    /// The reply is the error with which OpenAI says that the account has no money left.
    pub lacks_quota: bool,
    pub permit: Option<Permit>,
    /// Its share of the broker's bounds.
    pub held: Vec<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy)]
pub(super) enum Progress {
    /// It was not delivered, and [`Api::answer`] logs why.
    Unsent,
    /// The upstream may be working on it.
    Sent,
    Answered(StatusCode),
}

impl Exchange {
    /// Takes the next bytes of the reply, or `None` at its end.
    pub fn feed(&mut self, chunk: Option<&[u8]>) {
        self.reader.feed(chunk);
        let is_empty = self.reader.reading.content.is_empty() && self.reader.reading.content_bytes == 0;
        self.lacks_quota |=
            is_empty && memchr::memmem::find(chunk.unwrap_or_default(), b"\"insufficient_quota\"").is_some();
    }

    fn note_status(&self, speaker: &Speaker, status: StatusCode) {
        match self.lacks_quota.then_some(Refusal::NoQuota(status)).or(Refusal::of(status)) {
            Some(refusal) => self.api.note_refusal(speaker, refusal),
            None if status.is_success() => self.api.note_served(speaker),
            None => {}
        }
    }

    fn keep(&self, speaker: &Speaker, content: &[Block], usage: Usage) {
        let calls = content::calls(content);
        if self.api.setup.record_to.is_some() {
            let mut state = locked(&self.api.state);
            let (reply, delay) =
                (content::recorded(content, usage), state.has_background_commands.then(|| self.asked.elapsed()));
            let answered = Answered { speaker, news: &self.news, reply, calls: &calls, delay };
            state.recorder.add(answered, || self.dialect.opening_texts(&self.body));
        }
        let subagent = if let Speaker::Subagent(id) = speaker { Some(clip(id, 100).into_owned()) } else { None };
        // The gate logs its own, with their verdicts.
        for call in calls.iter().filter(|call| !call.tool.contains("__gate__")) {
            let input = clip(&call.input.to_string(), LOGGED_INPUT_LIMIT).into_owned();
            self.api.audit.log(Entry::Call {
                tool: clip(&call.tool, 200).into_owned(),
                input,
                subagent: subagent.clone(),
            });
        }
        self.api.overhear(speaker, calls.into_iter().map(Overheard::Call));
    }

    fn charge(&self, speaker: &Speaker, summary: &Summary) -> f64 {
        let reading = &self.reader.reading;
        let (prices, is_scripted) = (&self.api.setup.prices, self.api.setup.model.upstream().is_none());
        let usage =
            if is_scripted { reading.usage } else { reading.charge(summary, self.body.len(), self.asked.elapsed()) };
        // A script's oracle is asked in one dialect, whichever API it was recorded from.
        let is_of_openai = is_scripted && reading.model.as_deref().and_then(ApiName::of_model) == Some(ApiName::OpenAi);
        let dialect = if is_of_openai { &openai::Responses } else { self.dialect };
        let cost = |names: &[&str], usage: &Usage| prices::cost_usd(prices, dialect, names, usage);
        let main = [reading.model.as_deref().unwrap_or(&summary.model), &summary.model];
        let surcharge = |(model, part): &(String, Usage)| (cost(&[model], part) - cost(&main, part)).max(0.0);
        let cost_usd = cost(&main, &usage) + reading.parts.iter().map(surcharge).sum::<f64>();
        // The oracle's replies are recorded once they have been validated.
        if reading.is_whole && speaker.is_agent() {
            self.keep(speaker, &reading.content, usage);
        }
        let mut state = locked(&self.api.state);
        let spend = if self.caller == Caller::Oracle { &mut state.oracle } else { &mut state.agent };
        spend.add(cost_usd, &usage, !reading.is_whole || usage != reading.usage);
        if self.caller == Caller::Oracle {
            let priced = main.into_iter().find(|name| prices.contains_key(*name)).unwrap_or(main[0]);
            state.consulted.get_or_insert_with(|| (priced.to_owned(), Spend::default())).1.add(cost_usd, &usage, false);
        }
        cost_usd
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let status = match self.progress {
            Progress::Unsent => return,
            Progress::Sent => None,
            Progress::Answered(status) => Some(status),
        };
        self.message.iter().zip(status).for_each(|((speaker, _), status)| self.note_status(speaker, status));
        let charged = self.message.as_ref().filter(|_| status.is_none_or(|status| status.is_success()));
        let cost_usd = charged.map(|(speaker, summary)| self.charge(speaker, summary));
        self.permit.iter_mut().for_each(|permit| permit.cost_usd = cost_usd);
        let model = self.message.as_ref().map(|(_, summary)| format!(" ({})", summary.model)).unwrap_or_default();
        self.api.audit.log(Entry::Request {
            from: self.caller.name().into(),
            request: format!("{}{model}", self.line),
            verdict: Verdict::Allowed,
            reason: charged
                .filter(|_| !self.reader.reading.is_whole)
                .map(|_| "the reply broke off; cost estimated".into()),
            status: status.map_or(0, |status| status.as_u16()),
            cost_usd,
        });
    }
}
