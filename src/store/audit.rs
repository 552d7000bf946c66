//! The audit log: one JSON line for each thing that crossed the jail's wall, or tried to.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use crate::host::text::{count, inert_line, word};
use crate::host::threads::locked;

pub const FILE: &str = "audit.jsonl";
pub const CONVERSATION_FILE: &str = "conversation";
const FORMAT_VERSION: u32 = 1;
/// Past this size nothing more is logged or leaves the jail, so that a flood cannot fill the disk.
const SIZE_LIMIT: usize = 256 << 20;
/// Different denials that are summed up. The log has them all.
const DENIAL_LIMIT: usize = 200;
/// The same refusal gets this many lines. Further ones are counted, for up to so many different refusals.
const REPEAT_LIMITS: (usize, usize) = (10, 10_000);

#[derive(Debug, Serialize, Deserialize)]
pub struct Line {
    pub version: u32,
    pub time: String,
    #[serde(flatten)]
    pub entry: Entry,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Entry {
    Connection {
        target: String,
        via: String,
        verdict: Verdict,
        reason: Option<String>,
        sent: u64,
        received: u64,
    },
    /// A request to the model's API, or to a host that has a credential.
    Request {
        from: String,
        request: String,
        verdict: Verdict,
        reason: Option<String>,
        status: u16,
        cost_usd: Option<f64>,
    },
    /// A call of one of the agent's own tools, as the model asked for it.
    Call {
        tool: String,
        input: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
    },
    Gate {
        session: String,
        tool: String,
        intent: String,
        arguments: Value,
        verdict: Verdict,
        reason: Option<String>,
    },
    /// The host replaced a protected file, and it was protected again.
    Guard {
        path: PathBuf,
    },
    Notice {
        message: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allowed,
    Reminded,
    Refused,
    /// Allowed, but it could not be carried out.
    Failed,
}

impl Entry {
    /// Its verdict, and the rest in a line for people.
    pub fn describe(&self) -> (String, String) {
        let because =
            |reason: &Option<String>| reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        match self {
            Entry::Gate { tool, intent, verdict, reason, .. } => {
                (word(verdict), format!("gate {tool}: {intent}{}", because(reason)))
            }
            Entry::Call { tool, input, subagent } => {
                ("called".into(), format!("{}{tool} {input}", if subagent.is_some() { "subagent's " } else { "" }))
            }
            Entry::Connection { target, via, verdict, reason, sent, received } => {
                (word(verdict), format!("{via} {target}, {sent} bytes out, {received} in{}", because(reason)))
            }
            Entry::Request { from, request, verdict, reason, status, cost_usd } => (
                word(verdict),
                format!(
                    "{from} {request}: {status}{}{}",
                    cost_usd.map(|usd| format!(", ${usd:.4}")).unwrap_or_default(),
                    because(reason)
                ),
            ),
            Entry::Guard { path } => ("guarded".into(), format!("{}, which the host had replaced", path.display())),
            Entry::Notice { message } => ("notice".into(), message.clone()),
        }
    }
}

/// Something that was refused, however many times.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Denial {
    /// `connection`, `lookup`, `request` or `call`.
    pub kind: &'static str,
    pub target: String,
    pub reason: String,
    /// The flag or key that would allow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_with: Option<String>,
}

#[derive(Debug)]
pub struct Audit {
    path: PathBuf,
    state: Mutex<State>,
    /// The log is full, or its last line could not be written.
    is_failing: watch::Sender<bool>,
}

#[derive(Debug, Default)]
struct State {
    /// Made when there is something to say.
    file: Option<File>,
    size: usize,
    /// It has reached its limit, and says so.
    is_closed: bool,
    repeats: IndexMap<String, usize>,
    denials: IndexMap<Denial, usize>,
    notices: Vec<String>,
    conversation: String,
}

impl Audit {
    pub fn new(record_dir: &Path) -> Audit {
        Audit { path: record_dir.join(FILE), state: Mutex::default(), is_failing: watch::Sender::new(false) }
    }

    /// The entry is in the file when this returns.
    pub fn try_log(&self, entry: Entry) -> io::Result<()> {
        let mut state = locked(&self.state);
        let written = self.write(&mut state, entry);
        self.is_failing.send_if_modified(|was| std::mem::replace(was, written.is_err()) != written.is_err());
        written
    }

    fn write(&self, state: &mut State, entry: Entry) -> io::Result<()> {
        let entry = match (state.size > SIZE_LIMIT, state.is_closed) {
            (false, _) => entry,
            (true, true) => return Err(io::Error::other("the audit log is full")),
            (true, false) => {
                let message = format!(
                    "the audit log reached its limit of {} MiB, and nothing left the jail after that",
                    SIZE_LIMIT >> 20
                );
                state.notices.push(message.clone());
                state.is_closed = true;
                Entry::Notice { message }
            }
        };
        let mut line = serde_json::to_vec(&Line {
            version: FORMAT_VERSION,
            time: format!("{:.3}", jiff::Timestamp::now()),
            entry,
        })?;
        line.push(b'\n');
        state.size += line.len();
        let file = match state.file.take() {
            Some(file) => file,
            None => File::options().create(true).append(true).open(&self.path)?,
        };
        state.file.insert(file).write_all(&line)?;
        if state.is_closed { Err(io::Error::other("the audit log is full")) } else { Ok(()) }
    }

    /// For what has happened already, where a full disk changes nothing.
    pub fn log(&self, entry: Entry) {
        if !self.is_repeat(&entry) {
            let _ = self.try_log(entry);
        }
    }

    fn is_repeat(&self, entry: &Entry) -> bool {
        let (Entry::Connection { verdict: Verdict::Refused, .. } | Entry::Request { verdict: Verdict::Refused, .. }) =
            entry
        else {
            return false;
        };
        let (what, repeats) = (entry.describe().1, &mut locked(&self.state).repeats);
        if repeats.len() >= REPEAT_LIMITS.1 && !repeats.contains_key(&what) {
            return false;
        }
        *repeats.entry(what).and_modify(|times| *times += 1).or_insert(1) > REPEAT_LIMITS.0
    }

    /// At the end: a line for each refusal that was only counted.
    pub fn log_repeats(&self) {
        let repeats = std::mem::take(&mut locked(&self.state).repeats);
        for (what, times) in repeats.into_iter().filter(|(_, times)| *times > REPEAT_LIMITS.0) {
            self.log(Entry::Notice { message: format!("refused {} in all: {what}", count(times, "time")) });
        }
    }

    /// Fails while the log cannot be written. Nothing may leave the jail then.
    pub fn check(&self) -> io::Result<()> {
        if !*self.is_failing.borrow() {
            return Ok(());
        }
        self.try_log(Entry::Notice { message: "lines are missing here, since the log could not be written".into() })
            .map_err(|error| {
                io::Error::other(format!("nothing leaves the jail while its log cannot be written: {error}"))
            })
    }

    /// Runs `work`, unless the log begins to fail first. What is under way may no more leave the jail than what is new.
    pub async fn while_written<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_failing = self.is_failing.subscribe();
        let failure = async { while is_failing.changed().await.is_ok() && !*is_failing.borrow_and_update() {} };
        tokio::select! {
            biased;
            () = failure => None,
            done = work => Some(done),
        }
    }

    /// Notes the agent's id for its conversation, which `brig resume` hands back to it.
    pub fn note_conversation(&self, id: &str) {
        let mut state = locked(&self.state);
        if crate::host::text::is_id(id) && state.conversation != id {
            state.conversation = id.to_owned();
            let _ = std::fs::write(self.path.with_file_name(CONVERSATION_FILE), id);
        }
    }

    /// Logs something that the user is also told at the end.
    pub fn notice(&self, message: String) {
        self.log(Entry::Notice { message: message.clone() });
        locked(&self.state).notices.push(message);
    }

    /// Counts a refusal towards the summary.
    pub fn deny(&self, denial: Denial) {
        let denials = &mut locked(&self.state).denials;
        if denials.len() < DENIAL_LIMIT || denials.contains_key(&denial) {
            *denials.entry(denial).or_default() += 1;
        }
    }

    /// The user has allowed some of `flags`. What they were for leaves the summary, or stays with what is `left`.
    pub fn shorten_remedy(&self, flags: &str, left: Option<String>) {
        let denials = &mut locked(&self.state).denials;
        for (mut denial, times) in std::mem::take(denials) {
            if denial.allow_with.as_deref() == Some(flags) {
                let Some(left) = &left else { continue };
                denial.allow_with = Some(left.clone());
            }
            *denials.entry(denial).or_default() += times;
        }
    }

    pub fn denials(&self) -> Vec<(Denial, usize)> {
        locked(&self.state).denials.clone().into_iter().collect()
    }

    /// What was blocked and how to allow it, a line each.
    pub fn summary(&self) -> Vec<String> {
        const SHOWN: usize = 10;
        let denials = self.denials();
        let line = |(denial, times): &(Denial, usize)| {
            let what = format!(
                "blocked {} {} {}",
                count(*times, denial.kind),
                if denial.kind == "lookup" { "of" } else { "to" },
                denial.target
            );
            let advice = denial
                .allow_with
                .as_ref()
                .map(|flag| format!(" To allow {}: {flag}", if *times == 1 { "it" } else { "them" }));
            format!("{what}: {}.{}", denial.reason.trim_end_matches('.'), advice.unwrap_or_default())
        };
        let mut lines: Vec<String> =
            denials.iter().take(SHOWN).map(|denial| inert_line(&line(denial)).into_owned()).collect();
        if denials.len() > SHOWN {
            lines.push("more was blocked; `brig log` shows all of it".into());
        }
        let remedies =
            indexmap::IndexSet::<&str>::from_iter(denials.iter().flat_map(|(it, _)| it.allow_with.as_deref()));
        let words = Vec::from_iter(remedies.iter().flat_map(|flags| flags.split(' ')));
        let list = |(flag, key): (&str, &str)| {
            let values = words.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1]);
            let values = Vec::from_iter(indexmap::IndexSet::<&str>::from_iter(values));
            (!values.is_empty()).then(|| format!("sandbox.network.{key}: [{}]", values.join(", ")))
        };
        let lists = [("--allow-domain", "allowed_domains"), ("--host-port", "host_ports")].into_iter().filter_map(list);
        if remedies.iter().filter(|flags| flags.starts_with("--")).count() > 1 {
            lines.push(format!("to allow all of these in a profile: {}", Vec::from_iter(lists).join(" and ")));
        }
        lines.extend_from_slice(&locked(&self.state).notices);
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused() -> Entry {
        let (target, via) = ("a.test".into(), "dns".into());
        Entry::Connection { target, via, verdict: Verdict::Refused, reason: None, sent: 0, received: 0 }
    }

    #[test]
    fn repeats_of_a_refusal_are_counted_in_one_line() {
        let folder = tempfile::tempdir().unwrap();
        let audit = Audit::new(folder.path());
        (0..500).for_each(|_| audit.log(refused()));
        audit.log_repeats();
        let log = std::fs::read_to_string(folder.path().join(FILE)).unwrap();
        assert_eq!(log.lines().count(), 11);
        assert!(log.contains("refused 500 times in all: dns a.test"));
    }

    #[tokio::test]
    async fn work_under_way_ends_when_the_log_is_full() {
        let folder = tempfile::tempdir().unwrap();
        let audit = Audit::new(folder.path());
        let work = || async {
            audit.log(refused());
            tokio::task::yield_now().await;
        };
        assert!(audit.while_written(work()).await.is_some());
        locked(&audit.state).size = SIZE_LIMIT + 1;
        assert!(audit.while_written(work()).await.is_none());
    }

    #[test]
    fn nothing_may_leave_while_the_log_cannot_be_written() {
        let folder = tempfile::tempdir().unwrap();
        let audit = Audit::new(&folder.path().join("absent"));
        audit.log(refused());
        assert!(audit.check().is_err());
        std::fs::create_dir(folder.path().join("absent")).unwrap();
        assert!(audit.check().is_ok());
        locked(&audit.state).size = SIZE_LIMIT + 1;
        audit.log(refused());
        assert!(audit.check().is_err());
    }
}
