//! From the agent's events to transcript entries.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::agent::protocol::{Event, Question, ToolCall, ToolKind, ToolResult};
use crate::config::without_unset;
use crate::host::text::clip;

/// A longer result keeps half of this from each end.
const TEXT_LIMIT: usize = 4000;
/// The most calls that are remembered while they run, and the most paths in each list of the footer.
const MEMORY_LIMIT: usize = 5000;
/// The keys of a call that hold a file's text.
const FILE_TEXTS: [&str; 3] = ["content", "old", "new"];
const ALWAYS_SHOWN: [ToolKind; 3] = [ToolKind::Shell, ToolKind::Question, ToolKind::Proposal];

struct Call {
    id: usize,
    name: String,
    kind: ToolKind,
    subagent_of: Value,
    /// It goes on after its first result.
    is_lasting: bool,
    questions: Option<Value>,
}

#[derive(Default)]
pub struct Entries {
    pub tool_calls: usize,
    /// The paths that the agent asked its file tools for.
    pub written: IndexSet<String>,
    pub edited: IndexSet<String>,
    pub read: IndexSet<String>,
    /// The whole of each text that has lost its middle, as an entry of the same kind. The driver takes them.
    pub uncut: Vec<Value>,
    calls: IndexMap<String, Call>,
}

fn without_middle(whole: &str) -> String {
    let length = whole.chars().count();
    if length <= TEXT_LIMIT {
        return whole.to_owned();
    }
    let (start, end): (String, String) =
        (whole.chars().take(TEXT_LIMIT / 2).collect(), whole.chars().skip(length - TEXT_LIMIT / 2).collect());
    format!("{start}\n[... {} characters omitted ...]\n{end}", length - TEXT_LIMIT)
}

fn unless_empty(text: impl AsRef<str>) -> Value {
    Some(text.as_ref()).filter(|text| !text.is_empty()).into()
}

fn key(id: &str) -> String {
    clip(id, 100).into_owned()
}

impl Entries {
    /// The entry for an event, if a transcript shows it.
    pub fn of(&mut self, event: &Event) -> Option<Value> {
        let entry = match event {
            Event::Said(text) => json!({"assistant": text}),
            Event::Thought(text) => json!({"thinking": text}),
            Event::Called(call) => self.of_call(call),
            Event::Returned(result) => self.of_result(result)?,
            Event::BackgroundEnded(result) => {
                let call = self.calls.get(&key(&result.call));
                call.filter(|call| call.kind == ToolKind::Shell && call.is_lasting)?.entry_for(result)
            }
            Event::HookRan(hook) => json!({
                "hook": hook.name, "outcome": hook.outcome, "exit_code": hook.exit_code,
                "stdout": unless_empty(clip(&hook.stdout, TEXT_LIMIT)),
                "stderr": unless_empty(clip(&hook.stderr, TEXT_LIMIT)),
            }),
            Event::Compacted { trigger, tokens_before } => {
                json!({"compaction": trigger, "tokens_before": tokens_before})
            }
            _ => return None,
        };
        self.note_uncut(event);
        Some(without_unset(&entry, 1))
    }

    fn note_uncut(&mut self, event: &Event) {
        let (kind, texts) = match event {
            Event::Called(call) => {
                let texts = call.shown.iter().filter(|(key, _)| FILE_TEXTS.contains(key));
                ("tool", Vec::from_iter(texts.filter_map(|(key, text)| Some((*key, text.as_str()?)))))
            }
            Event::Returned(result) | Event::BackgroundEnded(result) => ("result", vec![("text", &*result.text)]),
            Event::HookRan(hook) => ("hook", vec![("stdout", &*hook.stdout), ("stderr", &*hook.stderr)]),
            _ => return,
        };
        let long = texts.into_iter().filter(|(_, text)| text.len() > TEXT_LIMIT);
        self.uncut.extend(long.map(|(key, text)| json!({kind: [], key: text})));
    }

    /// Notes the questions of a call as they were put, after any hook changed them.
    pub fn note_questions(&mut self, call: &str, questions: &[Question]) {
        let shown = |question: &Question| {
            let labels = Vec::from_iter(question.options.iter().map(|option| &option.label));
            json!({"question": question.question, "options": labels})
        };
        if let Some(call) = self.calls.get_mut(&key(call)) {
            call.questions = Some(questions.iter().map(shown).collect());
        }
    }

    fn of_call(&mut self, call: &ToolCall) -> Value {
        self.tool_calls += 1;
        let subagent_of = match &call.parent {
            Some(parent) => self.calls.get(&key(parent)).map_or("unknown".into(), |parent| parent.id.into()),
            None => Value::Null,
        };
        let mut entry = json!({"tool": call.name, "id": self.tool_calls, "subagent_of": subagent_of});
        for (key, value) in &call.shown {
            entry[key] = value
                .as_str()
                .filter(|_| FILE_TEXTS.contains(key))
                .map_or_else(|| value.clone(), |text| without_middle(text).into());
        }
        self.note_file(call);
        if self.calls.len() >= MEMORY_LIMIT {
            self.calls.drain(..MEMORY_LIMIT / 2);
        }
        let name = clip(&call.name, 200).into_owned();
        self.calls.insert(
            key(&call.id),
            Call {
                id: self.tool_calls,
                name,
                kind: call.kind,
                subagent_of,
                is_lasting: call.is_lasting,
                questions: None,
            },
        );
        entry
    }

    fn note_file(&mut self, call: &ToolCall) {
        let paths = match call.kind {
            ToolKind::Write => &mut self.written,
            ToolKind::Edit => &mut self.edited,
            ToolKind::Read => &mut self.read,
            _ => return,
        };
        if paths.len() < MEMORY_LIMIT {
            paths.extend(call.path.as_ref().map(|path| clip(path, 4096).into_owned()));
        }
    }

    fn of_result(&mut self, result: &ToolResult) -> Option<Value> {
        let key = key(&result.call);
        let call = self.calls.get(&key)?;
        let entry = (result.is_error() || ALWAYS_SHOWN.contains(&call.kind)).then(|| call.entry_for(result));
        if !call.is_lasting {
            self.calls.shift_remove(&key);
        }
        entry
    }
}

impl Call {
    fn entry_for(&self, result: &ToolResult) -> Value {
        json!({
            "result": self.name, "id": self.id, "subagent_of": self.subagent_of, "is_error": result.is_error(),
            "questions": self.questions, "text": unless_empty(without_middle(&result.text)),
        })
    }
}
