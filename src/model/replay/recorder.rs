//! Writing a model script from a session's replies, and from how their calls ended.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{Speaker, names};
use crate::model::dialect::{Call, News};
use crate::model::script::{CallOutcome, InnerCall, Reply, Script, Subagent};

/// The most inner calls that are kept for one call.
const INNER_LIMIT: usize = 1000;

#[derive(Debug, Default)]
pub struct Recorder {
    pub script: Script,
    /// The entry of `subagents` that each subagent has.
    parts: HashMap<String, usize>,
    /// Each call's number, by the API's id for it.
    numbers: HashMap<String, usize>,
    outcomes: HashMap<usize, Option<CallOutcome>>,
    told: HashMap<usize, CallOutcome>,
    /// By the API's id for the outer call, whose code may run before its reply is whole and it has a number.
    inner: HashMap<String, Vec<InnerCall>>,
    background: HashMap<usize, CallOutcome>,
    /// In order, with whose call it was; or `None` for the end of its background work.
    ended: Vec<(Option<Speaker>, usize)>,
    /// How much of `ended` each speaker's replies have noted.
    noted: HashMap<Speaker, usize>,
}

/// A whole reply, and what led to it.
pub struct Answered<'a> {
    pub speaker: &'a Speaker,
    pub news: &'a News,
    pub reply: Reply,
    pub calls: &'a [Call],
    /// How long it took, if a command was running in the background.
    pub delay: Option<Duration>,
}

/// A recorded reply has no blocks below those in `also`.
fn each_call(reply: &mut Reply, mut change: impl FnMut(&mut Reply)) {
    if reply.tool.is_some() {
        change(reply);
    }
    reply.also.iter_mut().filter(|block| block.tool.is_some()).for_each(change);
}

impl Recorder {
    pub fn hear(&mut self, speaker: &Speaker, news: &News) {
        self.noted.entry(speaker.clone()).or_insert(self.ended.len());
        for result in &news.results {
            if let Some(&number) = self.numbers.get(&result.call)
                && self.outcomes.insert(number, result.is_error.map(CallOutcome::of)).is_none()
            {
                self.ended.push((Some(speaker.clone()), number));
            }
        }
    }

    /// As the agent's own output tells it, which says more than its next request.
    pub fn end_call(&mut self, call: &str, outcome: CallOutcome) {
        self.told.extend(self.numbers.get(call).map(|number| (*number, outcome)));
    }

    pub fn end_inner(&mut self, outer: &str, inner: InnerCall) {
        let ended = self.inner.entry(outer.to_owned()).or_default();
        if ended.len() < INNER_LIMIT {
            ended.push(inner);
        }
    }

    pub fn end_background(&mut self, call: &str, is_error: bool) {
        if let Some(&number) = self.numbers.get(call)
            && self.background.insert(number, CallOutcome::of(is_error)).is_none()
        {
            self.ended.push((None, number));
        }
    }

    /// `opening` gives the texts of the request's first message.
    pub fn add(&mut self, answered: Answered<'_>, opening: impl FnOnce() -> Vec<String>) {
        let Answered { speaker, news, mut reply, calls, delay } = answered;
        if news.is_compaction {
            return self.script.compactions.push(reply);
        }
        let mut calls = calls.iter();
        each_call(&mut reply, |block| {
            block.id = Some(self.numbers.len() + 1);
            self.numbers.extend(calls.next().map(|call| call.id.clone()).zip(block.id));
        });
        self.note_ended(speaker, &mut reply);
        (reply.woken, reply.names) = (news.is_wake_up, names::found_in(news));
        reply.delay = delay.map(|delay| (delay.as_secs_f64() * 10.0).round() / 10.0).filter(|delay| *delay > 0.0);
        let Speaker::Subagent(id) = speaker else { return self.script.agent.push(reply) };
        let subagents = &mut self.script.subagents;
        let part = *self.parts.entry(id.clone()).or_insert_with(|| {
            // A subagent's prompt is the last of the opening texts that is no reminder.
            let prompt = opening().into_iter().rfind(|text| !text.starts_with("<system-reminder>"));
            subagents.push(Subagent { prompt: prompt.unwrap_or_default(), replies: Vec::new() });
            subagents.len() - 1
        });
        subagents[part].replies.push(reply);
    }

    /// Notes what has ended since the speaker's last reply. Of another agent's calls, the latest stands for the rest.
    fn note_ended(&mut self, speaker: &Speaker, reply: &mut Reply) {
        let since = self.noted.insert(speaker.clone(), self.ended.len()).unwrap_or(0);
        let mut covered = HashSet::from([speaker]);
        for (whose, number) in self.ended[since..].iter().rev() {
            match whose {
                None => reply.after_background.insert(0, *number),
                Some(other) if covered.insert(other) => reply.after.insert(0, *number),
                Some(_) => {}
            }
        }
    }

    /// The script so far, without the numbers and names that nothing uses.
    pub fn finished(&self) -> Script {
        let mut script = Script { recorded: true, ..self.script.clone() };
        let numbered = |(call, ended)| Some((*self.numbers.get(call)?, ended));
        let inner = HashMap::<usize, &Vec<InnerCall>>::from_iter(self.inner.iter().filter_map(numbered));
        let (mut awaited, mut said) = (HashSet::new(), String::new());
        for reply in script.replies_mut() {
            awaited.extend(reply.after.iter().chain(&reply.after_background).copied());
            said += &serde_json::to_string(&Reply { names: Default::default(), ..reply.clone() }).unwrap_or_default();
        }
        said.extend(script.subagents.iter().map(|subagent| subagent.prompt.as_str()));
        let mut named = HashSet::new();
        for reply in script.replies_mut() {
            reply.names.retain(|_, name| named.insert(name.clone()) && said.contains(name.as_str()));
            each_call(reply, |block| {
                let number = block.id.unwrap_or(0);
                (block.outcome, block.background) = (
                    self.told.get(&number).copied().or(self.outcomes.get(&number).copied().flatten()),
                    self.background.get(&number).copied(),
                );
                block.inner = inner.get(&number).map(|ended| ended.to_vec()).unwrap_or_default();
                block.id.take_if(|number| !awaited.contains(number));
            });
        }
        script
    }
}
