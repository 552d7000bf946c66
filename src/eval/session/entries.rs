//! From the agent's events to transcript entries.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::agent::protocol::{items, result_text, text};
use crate::config::without_unset;
use crate::host::text::clip;

/// A longer result keeps half of this from each end.
const TEXT_LIMIT: usize = 4000;
/// The most calls that are remembered while they run, and the most paths in each list of the footer.
const MEMORY_LIMIT: usize = 5000;
const ALWAYS_SHOWN: [&str; 3] = ["Bash", "AskUserQuestion", "ExitPlanMode"];

struct Call {
    id: usize,
    name: String,
    subagent_of: Value,
    /// It goes on after its first result.
    is_lasting: bool,
    questions: Option<Value>,
}

#[derive(Default)]
pub struct Entries {
    pub tool_calls: usize,
    /// The paths asked of Write, Edit and Read.
    pub files: [IndexSet<String>; 3],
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

fn key(id: &Value) -> String {
    clip(text(id), 100).into_owned()
}

impl Entries {
    pub fn of(&mut self, event: &Value) -> Vec<Value> {
        let blocks = items(&event["message"]["content"]).iter();
        let entries: Vec<Value> = match (text(&event["type"]), text(&event["subtype"])) {
            ("assistant", _) => {
                blocks.filter_map(|block| self.of_assistant(block, &event["parent_tool_use_id"])).collect()
            }
            ("user", _) => blocks
                .filter(|block| block["type"] == "tool_result")
                .filter_map(|block| self.of_result(block))
                .collect(),
            ("system", "hook_response") if event["hook_event"] != "SessionEnd" => vec![json!({
                "hook": text(&event["hook_name"]), "outcome": text(&event["outcome"]), "exit_code": event["exit_code"].as_i64(),
                "stdout": unless_empty(clip(text(&event["stdout"]), TEXT_LIMIT)), "stderr": unless_empty(clip(text(&event["stderr"]), TEXT_LIMIT)),
            })],
            ("system", "task_notification") => {
                let call =
                    self.calls.get(&key(&event["tool_use_id"])).filter(|call| call.name == "Bash" && call.is_lasting);
                Vec::from_iter(call.map(|call| call.result(event["status"] != "completed", text(&event["summary"]))))
            }
            _ => Vec::new(),
        };
        entries.iter().map(|entry| without_unset(entry, 1)).collect()
    }

    /// Notes the questions of a call as they were put, after any hook changed them.
    pub fn note_questions(&mut self, tool_use_id: &Value, input: &Value) {
        let labels = |question: &Value| {
            items(&question["options"]).iter().map(|option| option["label"].clone()).collect::<Vec<_>>()
        };
        let questions = items(&input["questions"])
            .iter()
            .map(|question| json!({"question": question["question"], "options": labels(question)}));
        self.calls
            .get_mut(&key(tool_use_id))
            .into_iter()
            .zip([questions])
            .for_each(|(call, questions)| call.questions = Some(questions.collect()));
    }

    fn of_assistant(&mut self, block: &Value, parent: &Value) -> Option<Value> {
        let own_text =
            |field: &str| Some(text(&block[field])).filter(|text| !text.trim().is_empty() && parent.is_null());
        match text(&block["type"]) {
            "text" => Some(json!({"assistant": own_text("text")?})),
            "thinking" => Some(json!({"thinking": own_text("thinking")?})),
            "tool_use" => Some(self.of_call(block, parent)),
            _ => None,
        }
    }

    fn of_call(&mut self, block: &Value, parent: &Value) -> Value {
        let (name, input) = (text(&block["name"]), &block["input"]);
        self.tool_calls += 1;
        let subagent_of = if parent.is_null() {
            Value::Null
        } else {
            self.calls.get(&key(parent)).map_or("unknown".into(), |call| call.id.into())
        };
        let mut entry = json!({"tool": name, "id": self.tool_calls, "subagent_of": subagent_of});
        let fields: &[(&str, &str)] = match name {
            "Read" | "Write" | "Edit" => &[("path", "file_path")],
            "Bash" => &[("command", "command")],
            "Glob" | "Grep" => &[("pattern", "pattern")],
            "TaskCreate" => &[("subject", "subject"), ("description", "description")],
            "TaskUpdate" | "TaskGet" => &[("task_id", "taskId")],
            _ => &[],
        };
        fields.iter().for_each(|(shown, given)| entry[shown] = text(&input[given]).into());
        match name {
            "TodoWrite" => entry["todos"] = input["todos"].clone(),
            "TaskUpdate" => entry["status"] = input["status"].clone(),
            _ if fields.is_empty() && name != "TaskList" => entry["input"] = input.clone(),
            _ => {}
        }

        let list = ["Write", "Edit", "Read"]
            .iter()
            .zip(&mut self.files)
            .find(|(tool, paths)| **tool == name && paths.len() < MEMORY_LIMIT);
        list.into_iter()
            .for_each(|(_, paths)| paths.extend(input["file_path"].as_str().map(|path| clip(path, 4096).into_owned())));
        if self.calls.len() >= MEMORY_LIMIT {
            self.calls.drain(..MEMORY_LIMIT / 2);
        }
        let is_lasting = matches!(name, "Agent" | "Task" | "Skill") || input["run_in_background"] == true;
        self.calls.insert(
            key(&block["id"]),
            Call { id: self.tool_calls, name: clip(name, 200).into_owned(), subagent_of, is_lasting, questions: None },
        );
        entry
    }

    fn of_result(&mut self, block: &Value) -> Option<Value> {
        let (key, is_error) = (key(&block["tool_use_id"]), block["is_error"] == true);
        let call = self.calls.get(&key)?;
        let entry = (is_error || ALWAYS_SHOWN.contains(&call.name.as_str()))
            .then(|| call.result(is_error, &result_text(&block["content"])));
        if !call.is_lasting {
            self.calls.shift_remove(&key);
        }
        entry
    }
}

impl Call {
    fn result(&self, is_error: bool, text: &str) -> Value {
        json!({"result": self.name, "id": self.id, "subagent_of": self.subagent_of, "is_error": is_error, "questions": self.questions, "text": unless_empty(without_middle(text))})
    }
}
