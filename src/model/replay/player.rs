//! Playing a model script in order, and noticing when the session no longer goes as the script says.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::Speaker;
use super::names::Renames;
use crate::host::text::{clip, count};
use crate::model::dialect::{Call, News};
use crate::model::reply::Usage;
use crate::model::script::{CallOutcome, InnerCall, OracleReply, Reply, Script, rewritten};

/// Answers a notice of background work for which the script has no reply. A transcript leaves it out.
pub const FILLER: &str = "[brig: the script has no reply to this notice]";
const SUMMARY: &str = "<summary>";

#[derive(Debug, Default)]
pub struct Player {
    script: Script,
    played: HashMap<Speaker, usize>,
    compactions: usize,
    /// The entry of `subagents` that each subagent has.
    parts: HashMap<String, usize>,
    /// The calls that have been made, by the API's id for each.
    calls: HashMap<String, Expected>,
    /// The numbers of the calls that have yet to return, and of those whose background work has yet to end.
    unreturned: HashSet<usize>,
    unended: HashSet<usize>,
    renames: Renames,
    has_background_work: bool,
}

#[derive(Debug)]
struct Expected {
    /// Where it is in the script, and what it does.
    step: String,
    number: Option<usize>,
    outcome: Option<CallOutcome>,
    background: Option<CallOutcome>,
    /// Those that have yet to end.
    inner: Vec<InnerCall>,
}

/// What the next reply waits for.
#[derive(Debug, Default, PartialEq)]
pub struct Readiness {
    pub awaits_calls: bool,
    pub awaits_background: bool,
    pub delay: f64,
}

fn saying(text: impl Into<String>) -> Reply {
    Reply { text: Some(text.into()), ..Reply::default() }
}

fn of_oracle(reply: &OracleReply) -> Reply {
    Reply { model: reply.model.clone(), usage: reply.usage, ..saying(json!(reply).to_string()) }
}

fn free(text: &str) -> Reply {
    Reply { usage: Some(Usage::default()), ..saying(text) }
}

fn compare(step: &str, expected: Option<CallOutcome>, found: CallOutcome, text: &str) -> Result<(), String> {
    let Some(expected) = expected.filter(|expected| *expected != found) else { return Ok(()) };
    let [then, now] = [expected, found].map(|outcome| match outcome {
        CallOutcome::Ok => "succeeded",
        CallOutcome::Negative => "exited with 1",
        CallOutcome::Error => "failed",
    });
    Err(format!(
        "the replay differs, so record it again or undo what changed: {step} {then} in the recording, but {now} now: {}",
        clip(text.trim(), 500)
    ))
}

impl Player {
    pub fn new(mut script: Script) -> Player {
        let numbers = script.replies_mut().flat_map(|reply| Vec::from_iter(reply.calls().iter().map(|call| call.id)));
        let unreturned = HashSet::from_iter(numbers.flatten());
        Player { script, unended: unreturned.clone(), unreturned, ..Player::default() }
    }

    /// The name of a speaker's list, and the list.
    fn list(&self, speaker: &Speaker) -> (String, &[Reply]) {
        match speaker {
            Speaker::Subagent(id) => match self.parts.get(id) {
                Some(part) => (format!("subagents.{part}.replies"), &self.script.subagents[*part].replies),
                None => ("subagents".into(), &[]),
            },
            _ => ("agent".into(), &self.script.agent),
        }
    }

    fn position(&self, speaker: &Speaker) -> usize {
        self.played.get(speaker).copied().unwrap_or(0)
    }

    pub fn upcoming(&self, speaker: &Speaker) -> Option<&Reply> {
        self.list(speaker).1.get(self.position(speaker))
    }

    /// Takes an agent's request. `opening` gives the texts of its first message. The error says how the replay differs.
    pub fn hear(
        &mut self,
        speaker: &Speaker,
        news: &News,
        opening: impl FnOnce() -> Vec<String>,
    ) -> Result<(), String> {
        for result in &news.results {
            let Some(call) = self.calls.get(&result.call) else { continue };
            // A request does not tell a negative answer from success. A session's driver does.
            if let Some(is_error) = result.is_error
                && (is_error || call.outcome != Some(CallOutcome::Negative))
            {
                compare(&call.step, call.outcome, CallOutcome::of(is_error), &result.text)?;
            }
            call.number.map(|number| self.unreturned.remove(&number));
        }
        if let Speaker::Subagent(id) = speaker
            && !self.parts.contains_key(id)
        {
            let lack = "the model script has no entry under `subagents` for a subagent that started; add one";
            let part = self.part_for(&opening().concat()).ok_or(lack)?;
            self.parts.insert(id.clone(), part);
        }
        Ok(())
    }

    /// The entry with the longest prompt that fits, and of equal ones the first.
    fn part_for(&self, opening: &str) -> Option<usize> {
        let rename = self.renames.renamer();
        let free =
            (0..self.script.subagents.len()).rev().filter(|part| !self.parts.values().any(|taken| taken == part));
        let prompt = |part: &usize| &self.script.subagents[*part].prompt;
        free.filter(|part| opening.contains(&rename(prompt(part)))).max_by_key(|part| prompt(part).len())
    }

    pub fn end_call(&self, call: &str, outcome: CallOutcome, text: &str) -> Result<(), String> {
        self.calls.get(call).map_or(Ok(()), |call| compare(&call.step, call.outcome, outcome, text))
    }

    /// Code may make its calls all at once, so they are matched by what they do and not by their order.
    pub fn end_inner(&mut self, outer: &str, found: &InnerCall, text: &str) -> Result<(), String> {
        let Some(call) = self.calls.get_mut(outer) else { return Ok(()) };
        let Some(index) = call.inner.iter().position(|inner| inner.call == found.call) else { return Ok(()) };
        let step = format!("`{}` in {}", clip(&found.call, 120), call.step);
        compare(&step, Some(call.inner.remove(index).outcome), found.outcome, text)
    }

    pub fn end_background(&mut self, call: &str, is_error: bool, text: &str) -> Result<(), String> {
        self.has_background_work = true;
        let Some(call) = self.calls.get(call) else { return Ok(()) };
        call.number.map(|number| self.unended.remove(&number));
        compare(&format!("the background work of {}", call.step), call.background, CallOutcome::of(is_error), text)
    }

    /// Whether a notice woke the agent where the script has nothing to say to it.
    fn is_extra(&self, speaker: &Speaker, news: &News) -> bool {
        news.is_wake_up && self.upcoming(speaker).is_none_or(|reply| self.script.recorded && !reply.woken)
    }

    pub fn readiness(&self, speaker: &Speaker, news: &News) -> Readiness {
        let reply = self.upcoming(speaker).filter(|_| !news.is_compaction && !self.is_extra(speaker, news));
        reply.map_or_else(Readiness::default, |reply| Readiness {
            awaits_calls: reply.after.iter().any(|number| self.unreturned.contains(number)),
            awaits_background: reply.after_background.iter().any(|number| self.unended.contains(number)),
            delay: reply.delay.unwrap_or(0.0),
        })
    }

    /// The next reply for `speaker` and its place in the script, or what the script lacks.
    pub fn next(&mut self, speaker: &Speaker, news: &News) -> Result<(String, Reply), String> {
        let position = self.position(speaker);
        let (list, reply) = match speaker {
            Speaker::Side => return Ok((String::new(), free("Scripted session"))),
            Speaker::Judge(check) => return Ok((String::new(), self.next_judgement(check)?)),
            Speaker::Oracle => ("oracle".to_owned(), self.script.oracle.get(position).map(of_oracle)),
            _ if news.is_compaction && !self.has_inline_summary(speaker) => {
                return Ok((String::new(), self.next_summary()));
            }
            _ if self.is_extra(speaker, news) => return Ok((String::new(), free(FILLER))),
            _ => (self.list(speaker).0, self.upcoming(speaker).cloned()),
        };
        let reply = reply.ok_or_else(|| {
            let played = count(position, "item");
            format!("the model script ran out after {played} under `{list}`; add another, or record it again")
        })?;
        self.played.insert(speaker.clone(), position + 1);
        self.renames.learn(&reply.names, news);
        Ok((format!("{list}.{position}"), rewritten(&reply, &self.renames.renamer())))
    }

    /// The first release recorded a summary among the agent's own replies.
    fn has_inline_summary(&self, speaker: &Speaker) -> bool {
        let text = self.upcoming(speaker).and_then(|reply| reply.text.as_ref());
        !self.script.recorded && text.is_some_and(|text| text.contains(SUMMARY))
    }

    fn next_summary(&mut self) -> Reply {
        self.compactions += 1;
        let given = self.script.compactions.get(self.compactions - 1);
        let fixed = || free(&format!("{SUMMARY}The session is scripted.</summary>"));
        given.map_or_else(fixed, |summary| rewritten(summary, &self.renames.renamer()))
    }

    fn next_judgement(&mut self, (check, statement): &(String, String)) -> Result<Reply, String> {
        let judge = &mut self.script.judge;
        let named = judge.iter().position(|given| given.check.as_ref() == Some(check));
        let found = named.or_else(|| judge.iter().position(|given| given.check.is_none()));
        let lack =
            || format!("the model script has no verdict for `{check}` under `judge`; add one, or record it again");
        let given = judge.remove(found.ok_or_else(lack)?);
        if given.statement.as_ref().is_some_and(|recorded| recorded != statement) {
            return Err(format!("the model script's verdict for `{check}` is on another statement; record it again"));
        }
        let verdict = saying(json!({"passed": given.passed, "reasoning": given.reasoning}).to_string());
        Ok(Reply { model: given.model, usage: given.usage, ..verdict })
    }

    /// Notes the calls that were made for the reply at `place`.
    pub fn expect(&mut self, place: &str, reply: &Reply, calls: &[Call]) {
        for (block, call) in reply.calls().into_iter().zip(calls) {
            let step = format!("step `{place}`, {} {},", call.tool, clip(&call.input.to_string(), 120));
            let expected = Expected {
                step,
                number: block.id,
                outcome: block.outcome,
                background: block.background,
                inner: block.inner.clone(),
            };
            self.calls.insert(call.id.clone(), expected);
        }
    }

    /// Says what a session that has ended did not play, and whether that is a fault. In a script that a person wrote,
    /// the number of wake-ups is a guess.
    pub fn left_over(&self) -> Option<(String, bool)> {
        let of_subagents = self.script.subagents.iter().enumerate().map(|(part, subagent)| {
            let id = self.parts.iter().find(|(_, taken)| **taken == part).map(|(id, _)| Speaker::Subagent(id.clone()));
            (format!("subagents.{part}.replies"), subagent.replies.len(), id.map_or(0, |id| self.position(&id)))
        });
        let own = [
            ("agent".to_owned(), self.script.agent.len(), self.position(&Speaker::Agent)),
            ("oracle".to_owned(), self.script.oracle.len(), self.position(&Speaker::Oracle)),
            ("compactions".to_owned(), self.script.compactions.len(), self.compactions),
        ];
        let (list, all, played) = own.into_iter().chain(of_subagents).find(|(_, all, played)| played < all)?;
        let is_guess = !self.script.recorded && self.has_background_work && self.only_words_are_left(&list);
        let left = count(all - played, "item");
        let message = format!(
            "the session ended with {left} of the model script left over, from step `{list}.{played}`; remove what is left, or record it again"
        );
        Some((message, !is_guess))
    }

    fn only_words_are_left(&self, list: &str) -> bool {
        let mut left = self.script.agent.iter().skip(self.position(&Speaker::Agent));
        list == "agent" && left.all(|reply| reply.calls().is_empty())
    }
}
