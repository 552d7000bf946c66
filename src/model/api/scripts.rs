//! The broker's side of model scripts: playing one in place of the model, and recording one.

use std::time::Duration;

use hyper::StatusCode;
use tokio::time::Instant;

use super::exchange::{Exchange, Progress};
use super::{Api, Refused, Stop, fail};
use crate::host::threads::locked;
use crate::model::content;
use crate::model::dialect::News;
use crate::model::replay::{Readiness, Speaker};
use crate::model::reply::{BYTES_PER_TOKEN, Reading, Usage};
use crate::model::script::{CallOutcome, InnerCall, Judgement, OracleReply, Script, WORKSPACE};
use crate::net::http::Response;

/// The longest that a reply waits for another agent's call. In a script that was edited, that may never come.
const PATIENCE: Duration = Duration::from_secs(120);
/// How much later than a request the driver may hear of the background work that came before it.
const HEARING: Duration = Duration::from_millis(500);
const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// What a script has next for the main agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Upcoming {
    Nothing,
    /// A reply to a notice of background work.
    WakeUp,
    Other,
}

impl Api {
    /// `None` with a real model.
    pub fn upcoming(&self) -> Option<Upcoming> {
        let state = locked(&self.state);
        Some(match state.player.as_ref()?.upcoming(&Speaker::Agent) {
            None => Upcoming::Nothing,
            Some(reply) if reply.woken => Upcoming::WakeUp,
            Some(_) => Upcoming::Other,
        })
    }

    /// See [`crate::model::replay::Player::left_over`].
    pub fn left_over(&self) -> Option<(String, bool)> {
        locked(&self.state).player.as_ref()?.left_over()
    }

    /// Only the session's driver hears of background work, so it must tell.
    pub fn note_background(&self, has_work: bool, has_commands: bool) {
        let mut state = locked(&self.state);
        (state.has_background_work, state.has_background_commands) = (has_work, has_commands);
    }

    pub fn note_result(&self, call: &str, outcome: CallOutcome, text: &str) {
        let mut state = locked(&self.state);
        state.recorder.end_call(call, outcome);
        if let Some(Err(difference)) = state.player.as_ref().map(|player| player.end_call(call, outcome, text)) {
            self.out_of_step(difference);
        }
    }

    pub fn note_inner_result(&self, outer: &str, inner: InnerCall, text: &str) {
        let mut state = locked(&self.state);
        if let Some(Err(difference)) = state.player.as_mut().map(|player| player.end_inner(outer, &inner, text)) {
            self.out_of_step(difference);
        }
        if self.setup.record_to.is_some() {
            state.recorder.end_inner(outer, inner);
        }
    }

    pub fn note_background_end(&self, call: &str, is_error: bool, text: &str) {
        let mut state = locked(&self.state);
        state.recorder.end_background(call, is_error);
        if let Some(Err(difference)) = state.player.as_mut().map(|player| player.end_background(call, is_error, text)) {
            self.out_of_step(difference);
        }
    }

    fn take_consulted(&self) -> (Option<String>, Option<Usage>) {
        locked(&self.state).consulted.take().map(|(model, spend)| (model, spend.usage)).unzip()
    }

    pub fn record_oracle(&self, reply: OracleReply) {
        let (model, usage) = self.take_consulted();
        locked(&self.state).recorder.script.oracle.push(OracleReply { model, usage, ..reply });
    }

    /// From now on, the oracle's cell holds the judge of this check.
    pub fn begin_judging(&self, check: &str, statement: &str) {
        self.take_consulted();
        locked(&self.state).judged_check = Some((check.to_owned(), statement.to_owned()));
    }

    pub fn record_judgement(&self, judgement: Judgement) {
        let (model, usage) = self.take_consulted();
        locked(&self.state).recorder.script.judge.push(Judgement { model, usage, ..judgement });
    }

    /// Writes the model script, if one was asked for.
    pub fn save_recording(&self) -> anyhow::Result<()> {
        let Some(path) = &self.setup.record_to else { return Ok(()) };
        let script = locked(&self.state).recorder.finished().replacing(&self.setup.workspace, WORKSPACE);
        match (script.agent.is_empty(), script.judge.is_empty()) {
            (false, _) => script.save(path),
            // Only the checks ran, on a session that was recorded before.
            (true, false) if path.exists() => Script { judge: script.judge, ..Script::read(path)? }.save(path),
            // An earlier recording is worth more than an empty one.
            (true, _) => Ok(()),
        }
    }

    fn out_of_step(&self, why: String) -> Refused {
        // The first difference is the cause of the rest.
        self.stop.send_modify(|stop| _ = stop.get_or_insert_with(|| Stop::Script(why.clone())));
        fail(StatusCode::FORBIDDEN, why)
    }

    /// Lets the recording and the script hear of an agent's request.
    pub(super) fn hear(
        &self,
        speaker: &Speaker,
        news: &News,
        opening: impl FnOnce() -> Vec<String>,
    ) -> Result<(), Refused> {
        let mut state = locked(&self.state);
        if self.setup.record_to.is_some() {
            state.recorder.hear(speaker, news);
        }
        let heard = state.player.as_mut().map(|it| it.hear(speaker, news, opening));
        heard.unwrap_or(Ok(())).map_err(|why| self.out_of_step(why))
    }

    /// Holds a request until all has ended that had when its reply was recorded.
    async fn keep_pace(&self, speaker: &Speaker, news: &News) {
        let asked = Instant::now();
        let is_early = || {
            let state = locked(&self.state);
            let readiness = state.player.as_ref().map(|player| player.readiness(speaker, news));
            let Readiness { awaits_calls, awaits_background, delay } = readiness.unwrap_or_default();
            awaits_calls && asked.elapsed() < PATIENCE
                || awaits_background && (state.has_background_work || asked.elapsed() < HEARING)
                || state.has_background_commands && asked.elapsed().as_secs_f64() < delay
        };
        while speaker.is_agent() && is_early() {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    pub(super) async fn play(&self, mut exchange: Exchange) -> Result<Response, Refused> {
        let dialect = exchange.dialect;
        let Some((speaker, summary)) = &exchange.message else {
            return Ok(dialect.scripted_count(exchange.body.len() / BYTES_PER_TOKEN));
        };
        self.keep_pace(speaker, &exchange.news).await;
        let id = crate::host::random::hex(16).map_err(|error| fail(StatusCode::BAD_GATEWAY, error))?;
        let (content, model, usage) = {
            let mut state = locked(&self.state);
            let player = state.player.get_or_insert_default();
            let (place, reply) = player.next(speaker, &exchange.news).map_err(|lack| self.out_of_step(lack))?;
            let content = content::scripted(&reply, &id);
            player.expect(&place, &reply, &content::calls(&content));
            (content, reply.model, reply.usage)
        };
        // Only what is new counts as input: a count that grew with the conversation would set off compaction.
        let output_tokens =
            content.iter().map(|block| block.text().len()).sum::<usize>().div_ceil(BYTES_PER_TOKEN) as u64;
        let usage = usage.unwrap_or(Usage { input_tokens: 100, output_tokens, ..Usage::default() });
        let response = dialect.scripted_reply(summary, &content, &usage, &id);
        exchange.reader.reading = Reading { model, usage, content, is_whole: true, ..Reading::default() };
        exchange.progress = Progress::Answered(StatusCode::OK);
        Ok(response)
    }
}
