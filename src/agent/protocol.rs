//! What a session sees of any agent: typed events, and the few things that it can say in return.

use serde_json::{Map, Value};

use crate::model::{CallOutcome, Overheard};

/// One conversation, in lines of JSON both ways. It does no input or output itself: what it returns is sent.
pub trait Protocol {
    /// What one line of the agent's output tells. `None` if it is no message at all.
    fn read(&mut self, line: &[u8]) -> Option<Vec<Event>>;

    /// What the broker saw the subagent with this id do, unless the agent's output tells of that too.
    fn overhear(&mut self, subagent: String, seen: Overheard) -> Vec<Event>;

    /// What the agent is told before the first message.
    fn greeting(&mut self) -> Vec<Value>;

    /// Stands in for a notice of background work that came too early to wake the agent.
    fn nudge(&mut self) -> Value;

    /// The user's next message, which starts a turn.
    fn user_message(&mut self, text: &str) -> Value;

    /// The reply to [`Event::Asked`], with an answer under the text of each question.
    fn answer(&mut self, request: Value, answers: Map<String, Value>) -> Value;

    /// The reply to [`Event::Asked`] that gives no answers.
    fn decline(&mut self, request: Value) -> Value;

    /// What the agent must be told before its input is closed. `is_idle` if its last turn ended in order.
    fn farewell(&mut self, is_idle: bool) -> Option<Value>;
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
    /// All the work that now runs in the background.
    Background(Vec<Task>),
    /// Work that a call left running has ended.
    BackgroundEnded(ToolResult),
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

impl ToolResult {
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
