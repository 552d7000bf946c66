//! What a session sees of any agent: typed events, and the few things that it can say in return.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::host::text::clip;
use crate::model::dialect::{Call, CallResult};
use crate::model::{CallOutcome, InnerCall, Overheard};

const RECENT_LIMIT: usize = 1000;

/// One conversation, in lines of JSON both ways. It does no input or output itself: what it returns is sent.
pub trait Protocol {
    /// What one line of the agent's output tells. `None` if it is no message at all.
    fn read(&mut self, line: &[u8]) -> Option<Vec<Event>>;

    /// What the broker saw the subagent with this id do, unless the agent's output tells of that too.
    fn overhear(&mut self, _subagent: String, _seen: Overheard) -> Vec<Event> {
        Vec::new()
    }

    /// The broker saw the model make this call for the main agent, before or after the agent tells of it.
    fn overhear_own(&mut self, _call: Call) -> Vec<Event> {
        Vec::new()
    }

    /// What the agent is told before the first message.
    fn greeting(&mut self) -> Vec<Value>;

    /// Stands in for a notice of background work that came too early to wake the agent.
    fn nudge(&mut self) -> Option<Value> {
        self.user_message("<task-notification>Background work has ended.</task-notification>")
    }

    /// The user's next message, which starts a turn. `None` if it must wait, and will come in [`Event::Respond`].
    fn user_message(&mut self, text: &str) -> Option<Value>;

    /// The reply to [`Event::Asked`], with an answer under the text of each question.
    fn answer(&mut self, _request: Value, _answers: Map<String, Value>) -> Option<Value> {
        None
    }

    /// The reply to [`Event::Asked`] that gives no answers.
    fn decline(&mut self, _request: Value) -> Option<Value> {
        None
    }

    /// Whether the agent has work to do as it leaves, such as hooks. Otherwise nothing waits for that.
    fn has_parting_work(&self) -> bool {
        false
    }

    /// What the agent must be told before its input is closed. `is_idle` if its last turn ended in order.
    fn farewell(&mut self, _is_idle: bool) -> Option<Value> {
        None
    }
}

/// One line of the agent's output, if it is a JSON object.
pub(super) fn parse(line: &[u8]) -> Option<Value> {
    // JavaScript cuts text between the halves of a surrogate pair, and writes the half as an escape.
    let mend = || {
        let escapes = regex_lite::Regex::new(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..").ok()?;
        let whole = |found: &regex_lite::Captures<'_>| found.get(1).map_or("\u{fffd}", |kept| kept.as_str()).to_owned();
        serde_json::from_str(&escapes.replace_all(&String::from_utf8_lossy(line), whole)).ok()
    };
    let may_be_mended = || line.starts_with(b"{") && memchr::memmem::find(line, b"\\ud").is_some();
    serde_json::from_slice(line).ok().or_else(|| may_be_mended().then(mend).flatten()).filter(Value::is_object)
}

/// What a protocol remembers under the agent's ids. There may be any number of them, so the oldest go.
pub(super) struct Recent<T>(IndexMap<String, T>);

impl<T> Default for Recent<T> {
    fn default() -> Recent<T> {
        Recent(IndexMap::new())
    }
}

impl<T> Recent<T> {
    pub fn put(&mut self, id: &str, value: T) {
        self.0.insert(clip(id, 100).into_owned(), value);
        self.0.drain(..self.0.len().saturating_sub(RECENT_LIMIT));
    }

    pub fn get(&self, id: &str) -> Option<&T> {
        self.0.get(&*clip(id, 100))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }

    pub fn take(&mut self, id: &str) -> Option<T> {
        self.0.shift_remove(&*clip(id, 100))
    }
}

/// The agent is not trusted, so any text here may be of any length, and ids may match nothing.
#[derive(Debug, PartialEq)]
pub enum Event {
    Started(Start),
    /// The main agent's words. A subagent's are left out.
    Said(String),
    Thought(String),
    Called(ToolCall),
    Returned(ToolResult),
    /// A call that the code of the call `outer` made has returned. `text` is its result.
    InnerEnded {
        outer: String,
        inner: InnerCall,
        text: String,
    },
    /// All the work that now runs in the background.
    Background(Vec<Task>),
    /// Work that a call left running has ended.
    BackgroundEnded(ToolResult),
    /// This command still runs at the end of a turn, and its end will not wake the agent.
    LeftRunning(String),
    HookRan(HookRun),
    /// The agent waits for the user. `request` goes back to the protocol with the reply.
    Asked {
        request: Value,
        call: String,
        questions: Vec<Question>,
    },
    /// A message to send at once, which the protocol needs no one to decide.
    Respond(Value),
    /// The model has begun another reply to the main agent, which counts as a turn.
    Replied,
    /// A summary has taken the place of the conversation so far.
    Compacted {
        trigger: String,
        tokens_before: Option<u64>,
    },
    /// The agent waits for a message, or for its background work.
    Idle,
    /// It has gone on by itself.
    Woke,
    OutOfTurns,
    Failed(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub id: String,
    pub description: String,
    /// It is a command, and not an agent.
    pub is_command: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Start {
    pub session: Option<String>,
    pub version: Option<String>,
    pub model: Option<String>,
    /// Its own full log, by its path in its config folder.
    pub log: Option<PathBuf>,
    /// What the config asked for and the agent lacks.
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    /// The call that started the subagent that made this one.
    pub parent: Option<String>,
    pub name: String,
    pub kind: ToolKind,
    /// The file that it names.
    pub path: Option<String>,
    /// What a transcript shows of its input, under the transcript's own keys.
    pub shown: Vec<(&'static str, Value)>,
    /// It goes on after its first result.
    pub is_lasting: bool,
}

/// The tools that every agent has go by the same names in a transcript, so that one check serves them all.
impl ToolCall {
    fn new(id: &str, name: &str, kind: ToolKind, shown: Vec<(&'static str, Value)>) -> ToolCall {
        let path = shown.iter().find(|(key, _)| *key == "path").and_then(|(_, path)| path.as_str()).map(str::to_owned);
        ToolCall { id: id.into(), parent: None, name: name.into(), kind, path, shown, is_lasting: false }
    }

    pub fn shell(id: &str, command: &str) -> ToolCall {
        ToolCall::new(id, "Bash", ToolKind::Shell, vec![("command", command.into())])
    }

    pub fn read(id: &str, path: &str) -> ToolCall {
        ToolCall::new(id, "Read", ToolKind::Read, vec![("path", path.into())])
    }

    pub fn write(id: &str, path: &str, content: &str) -> ToolCall {
        ToolCall::new(id, "Write", ToolKind::Write, vec![("path", path.into()), ("content", content.into())])
    }

    pub fn edit(id: &str, path: &str, old: &str, new: &str) -> ToolCall {
        ToolCall::new(id, "Edit", ToolKind::Edit, vec![("path", path.into()), ("old", old.into()), ("new", new.into())])
    }

    pub fn question(id: &str, input: &Value) -> ToolCall {
        ToolCall { kind: ToolKind::Question, ..ToolCall::other(id, "AskUserQuestion", input) }
    }

    pub fn subagent(id: &str, input: &Value) -> ToolCall {
        ToolCall { is_lasting: true, ..ToolCall::other(id, "Agent", input) }
    }

    pub fn other(id: &str, name: &str, input: &Value) -> ToolCall {
        ToolCall::new(id, name, ToolKind::Other, vec![("input", input.clone())])
    }

    /// Shows all of `input` if that lacks the tool's main field, as in a call that the agent will reject.
    pub fn or_whole(self, input: &Value) -> ToolCall {
        let lacks_main = self.shown.first().is_some_and(|(_, main)| main.is_null() || main == "");
        if lacks_main { ToolCall { shown: vec![("input", input.clone())], path: None, ..self } } else { self }
    }
}

/// A call for each file of a patch. Each starts with a line such as `*** Add File: PATH`.
pub(super) fn patch_calls(id: &str, patch: &str) -> Vec<ToolCall> {
    let mut files: Vec<(&str, &str, String)> = Vec::new();
    for line in patch.lines() {
        match (line.strip_prefix("*** ").and_then(|head| head.split_once(" File: ")), files.last_mut()) {
            (Some((action, path)), _) => files.push((action, path.trim(), String::new())),
            (None, Some((.., lines))) => lines.extend([line, "\n"]),
            (None, None) => {}
        }
    }
    let call = |(action, path, lines): (&str, &str, String)| match (action, patch_sides(&lines)) {
        ("Add", (_, new)) => ToolCall::write(id, path, &new),
        (_, (old, new)) => ToolCall::edit(id, path, &old, &new),
    };
    files.into_iter().map(call).collect()
}

/// The text before and after the hunks of one file's patch.
pub(super) fn patch_sides(hunks: &str) -> (String, String) {
    let side = |sign: char| {
        hunks.lines().filter_map(|line| line.strip_prefix([' ', sign])).flat_map(|line| [line, "\n"]).collect()
    };
    (side('-'), side('+'))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolKind {
    Read,
    Write,
    Edit,
    Shell,
    /// It puts questions to the user.
    Question,
    /// It puts a plan to the user.
    Proposal,
    Other,
}

#[derive(Debug, PartialEq)]
pub struct ToolResult {
    pub call: String,
    pub outcome: CallOutcome,
    pub text: String,
}

impl From<CallResult> for ToolResult {
    fn from(seen: CallResult) -> ToolResult {
        ToolResult { call: seen.call, outcome: CallOutcome::of(seen.is_error == Some(true)), text: seen.text }
    }
}

impl ToolResult {
    /// A command's result, in the words that Claude Code has for it.
    pub fn of_command(call: &str, exit_code: i64, output: &str) -> ToolResult {
        let failure = if exit_code == 0 { String::new() } else { format!("Exit code {exit_code}\n") };
        let text = (failure + output).trim_end().to_owned();
        ToolResult { call: call.into(), outcome: CallOutcome::of(exit_code != 0), text }
    }

    pub fn is_error(&self) -> bool {
        self.outcome == CallOutcome::Error
    }
}

#[derive(Debug, PartialEq)]
pub struct HookRun {
    pub name: String,
    pub outcome: String,
    pub exit_code: Option<i64>,
    pub stdout: String,
    pub stderr: String,
}

/// One question to the user. The oracle is shown it in this form.
#[derive(Debug, Clone, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub question: String,
    #[serde(default)]
    pub header: String,
    #[serde(default)]
    pub multi_select: bool,
    #[serde(default)]
    pub options: Vec<Choice>,
}

#[derive(Debug, Clone, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Choice {
    pub label: String,
    #[serde(default)]
    pub description: String,
}
