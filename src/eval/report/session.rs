//! One session's part of the page, from the transcript and the trail in its folder.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use indexmap::IndexMap;
use maud::{Markup, html};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::excerpt::Excerpt;
use super::{checks, colours, conversation, patch, usd};
use crate::eval::batch::output::open_kept;
use crate::eval::session::{artifacts, transcript};
use crate::host::json::{items, text};
use crate::host::text::{clip, count, shell_word};
use crate::store::audit::{self, Entry, Line, Verdict};

const DENIAL_LIMIT: usize = 200;
/// A file is read no further than a line of this many bytes.
const LINE_LIMIT: u64 = 128 << 20;

/// By what was refused, and why.
pub type Denials = IndexMap<(String, String), Denied>;

#[derive(Default, Clone)]
pub struct Denied {
    pub count: u64,
    pub allow_with: Option<String>,
}

#[derive(Default)]
pub struct Session {
    pub header: Value,
    pub footer: Value,
    pub changed: Vec<String>,
    pub denials: Denials,
    pub cost_usd: f64,
    conversation: Excerpt,
    trail: Excerpt,
    checks: Markup,
    patch: Excerpt,
    limit: usize,
    /// Where to find what the page has no room for.
    whole: Markup,
}

/// A session that was killed may have left half a line, or no file.
fn lines<T: DeserializeOwned>(path: &Path) -> impl Iterator<Item = T> + use<T> {
    let mut file = open_kept(path).ok().map(BufReader::new);
    let lines = std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = file.as_mut()?.take(LINE_LIMIT).read_until(b'\n', &mut line).ok()?;
        (1..LINE_LIMIT).contains(&(length as u64)).then_some(line)
    });
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}

pub fn add_denial(denials: &mut Denials, key: (String, String), denied: Denied) {
    if denials.len() < DENIAL_LIMIT || denials.contains_key(&key) {
        denials.entry(key).or_insert(Denied { count: 0, ..denied }).count += denied.count;
    }
}

pub fn denials(denials: &Denials) -> Markup {
    html! { table {
        thead { tr { th.number { "Times" } th { "Refused" } th { "Why" } } }
        @for ((what, why), denied) in denials {
            tr {
                td.number { (denied.count) } td { code { (what) } }
                td { (why) @if let Some(flag) = &denied.allow_with { small { "To allow it: " code { (flag) } } } }
            }
        }
    } }
}

impl Session {
    /// Keeps about `limit` bytes for the page. `folder` is a real path.
    pub fn read(folder: &Path, limit: usize) -> Session {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let whole = if limit < super::PAGE_LIMIT {
            html! { "For all of them: " code { "brig report runs/" (shell_word(&name)) } }
        } else {
            html! { "All are in " code { (folder.display()) } }
        };
        let (conversation, trail) = (Excerpt::new(limit / 2), Excerpt::new(limit / 8));
        let mut session = Session { conversation, trail, limit, whole, ..Session::default() };
        let mut last_call = None;
        for line in lines::<Value>(&folder.join(transcript::FILE)) {
            match text(&line["event"]) {
                "header" => session.header = line,
                "footer" => session.footer = line,
                _ => {
                    session.conversation.push(conversation::entry(&line, last_call));
                    last_call = line["id"].as_u64().filter(|_| line.get("tool").is_some());
                }
            }
        }
        session.checks = checks::of(&session.footer, folder, limit / 8);
        session.patch = patch::read(&folder.join(artifacts::PATCH), limit / 4);
        session.changed = items(&session.footer["files_changed"]).iter().map(|path| text(path).into()).collect();
        for denial in items(&session.footer["denied"]) {
            let (count, allow_with) =
                (denial["count"].as_u64().unwrap_or(1), denial["allow_with"].as_str().map(Into::into));
            let key = (text(&denial["target"]).into(), text(&denial["reason"]).into());
            add_denial(&mut session.denials, key, Denied { count, allow_with });
        }
        lines::<Line>(&folder.join(audit::FILE)).for_each(|line| session.add_to_trail(&line));
        session
    }

    fn add_to_trail(&mut self, line: &Line) {
        let refused = match &line.entry {
            Entry::Connection { target: what, verdict: Verdict::Refused, reason, .. }
            | Entry::Request { request: what, verdict: Verdict::Refused, reason, .. }
            | Entry::Gate { tool: what, verdict: Verdict::Refused, reason, .. } => Some((what, reason)),
            _ => None,
        };
        // A footer has summed them up already, with their remedies.
        if let Some((what, why)) = refused.filter(|_| self.footer.is_null()) {
            let key = (what.clone(), why.clone().unwrap_or_default());
            add_denial(&mut self.denials, key, Denied { count: 1, allow_with: None });
        }
        if let Entry::Request { cost_usd: Some(cost), .. } = line.entry {
            self.cost_usd += cost;
        }
        let (verdict, what) = line.entry.describe();
        self.trail.push(html! {
            li.failed[refused.is_some()] { time { (line.time.get(11..19).unwrap_or_default()) } b { (verdict) } (clip(&what, 2000)) }
        });
    }

    fn facts(&self) -> Markup {
        let named = [("model", "Model"), ("profile", "Profile"), ("record", "Session"), ("project", "Folder")];
        let agents = crate::agent::ALL.map(|agent| (agent.version_key(), agent.name()));
        html! { dl.facts {
            @for (key, label) in agents.into_iter().chain(named) {
                @if let Some(value) = self.header[key].as_str() { div { dt { (label) } dd { (clip(value, 300)) } } }
            }
            @if let Some(cost) = self.footer["oracle_cost_usd"].as_f64() { div { dt { "Oracle's cost" } dd { (usd(cost)) } } }
        } }
    }

    pub fn show(&self, error: Option<&str>) -> Markup {
        let mut changed = Excerpt::new(self.limit / 8);
        self.changed.iter().for_each(|path| changed.push(html! { li { (path) } }));
        let is_scripted = self.conversation.count() > 0;
        html! { div.session {
            (self.facts())
            @if let Some(error) = error { p.note.broken { (colours::coloured(&clip(error, 4000))) } }
            @for warning in items(&self.footer["warnings"]) { p.note.limit { (text(warning)) } }
            (self.checks)
            @if self.patch.count() > 0 {
                details open[self.patch.count() <= 12] {
                    summary { (count(self.changed.len(), "changed file")) }
                    ul.patch { (self.patch.show(&self.whole)) }
                }
            } @else if !self.changed.is_empty() {
                details open[self.changed.len() <= 12] {
                    summary { (count(self.changed.len(), "changed file")) }
                    ul.files { (changed.show(&self.whole)) }
                }
            }
            @if !self.denials.is_empty() {
                details open[self.denials.len() <= 12 || !is_scripted] { summary { "Denials" } (denials(&self.denials)) }
            }
            @if is_scripted {
                details open { summary { "Conversation" } ol.talk { (self.conversation.show(&self.whole)) } }
            }
            @if self.trail.count() > 0 {
                details open[!is_scripted] {
                    summary { "Trail " small { (count(self.trail.count(), "event")) ", in UTC" } }
                    ol.trail { (self.trail.show(&self.whole)) }
                }
            } @else if !is_scripted && error.is_none() {
                p.note.cut { "No connection, request or gate call was made." }
            }
        } }
    }
}
