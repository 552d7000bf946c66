//! The gate's tools: what each takes, and how a call becomes a command. No shell is involved: an
//! argument stays one word, whatever is in it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Command;
use super::schema::Schema;
use crate::config::yaml::Problem;
use crate::config::{Version, is_built_in, read_document};

/// In a command, brig's own program.
const PROGRAM: &str = "{brig}";
/// As `stdin`, all the arguments as JSON.
const ALL_ARGUMENTS: &str = "{*}";
const INCLUDE_LIMIT: usize = 8;

#[derive(Debug, Default)]
pub struct Registry {
    tools: IndexMap<String, Tool>,
    pub files: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, rename = "version")]
    _version: Version,
    /// Another registry, whose tools come first.
    include: Option<PathBuf>,
    tools: Vec<Tool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub name: String,
    description: String,
    #[serde(default, alias = "inputSchema")]
    input_schema: Map<String, Value>,
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    stdin: String,
    #[serde(default = "default_timeout")]
    timeout: u32,
    /// Makes the tool a decoy: each call is recorded, and refused with this reason.
    pub refuse: Option<String>,
    #[serde(skip)]
    pub schema: Schema,
}

fn default_timeout() -> u32 {
    600
}

pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Registry {
    pub fn load(path: &Path, program: &Path) -> Result<Registry> {
        let mut registry = Registry::default();
        registry.add(path, program, 0)?;
        Ok(registry)
    }

    fn add(&mut self, path: &Path, program: &Path, depth: usize) -> Result<()> {
        ensure!(
            depth < INCLUDE_LIMIT,
            "{}: `include` goes in a cycle, or more than {INCLUDE_LIMIT} deep",
            path.display()
        );
        let document = read_document(path)?;
        let file: File = document.to()?;
        self.files.push(path.to_owned());
        if let Some(included) = file.include {
            let included = if is_built_in(&included) { included } else { path.with_file_name(included) };
            self.add(&included, program, depth + 1)?;
        }
        for (index, mut tool) in file.tools.into_iter().enumerate() {
            let mut checked = tool.check();
            if self.tools.contains_key(&tool.name) {
                checked = Err(format!("there is a tool `{}` already", tool.name));
            }
            checked.map_err(|complaint| document.blame(&Problem::at(&format!("tools.{index}"), complaint)))?;
            for word in tool.command.iter_mut().filter(|word| *word == PROGRAM) {
                *word = program.display().to_string();
            }
            self.tools.insert(tool.name.clone(), tool);
        }
        Ok(())
    }

    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.values()
    }

    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    /// The answer to `tools/list`. Every tool takes an `intent` besides its own arguments.
    pub fn listing(&self) -> Vec<Value> {
        let describe = |tool: &Tool| {
            let mut schema = Value::Object(tool.input_schema.clone());
            let required: Vec<&Value> = schema["required"].as_array().into_iter().flatten().collect();
            schema["required"] = json!([&[&json!("intent")][..], &required].concat());
            schema["type"] = "object".into();
            schema["properties"]["intent"] =
                json!({"type": "string", "description": "Why you make this call, in one sentence."});
            json!({"name": tool.name, "description": tool.description, "inputSchema": schema})
        };
        self.tools.values().map(describe).collect()
    }
}

impl Tool {
    /// The first `{argument}` in `text`: what precedes it, its name, and what follows. Other braces are text.
    fn next_slot<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str, &'a str)> {
        text.match_indices('{').find_map(|(at, _)| {
            let (name, rest) = text[at + 1..].split_once('}')?;
            self.schema.properties.contains_key(name).then_some((&text[..at], name, rest))
        })
    }

    /// The word after a shell's `-c`.
    fn shell_script(&self) -> Option<&String> {
        let program = Path::new(self.command.first()?);
        let is_shell = ["sh", "bash", "zsh", "dash"].iter().any(|shell| program.ends_with(shell));
        self.command.iter().skip_while(|word| !(is_shell && word.starts_with('-') && word.ends_with('c'))).nth(1)
    }

    fn check(&mut self) -> Result<(), String> {
        self.schema = Schema::new(&Value::Object(self.input_schema.clone()))
            .map_err(|problem| format!("in `input_schema`: {problem}"))?;
        let is_name = |name: &str| {
            (1..=48).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        let lone_slot =
            |word: &&String| word.strip_prefix('{').and_then(|word| word.strip_suffix('}')).is_some_and(is_name);
        let mut lone_slots = self.command.iter().chain([&self.stdin]).filter(lone_slot);
        let unknown = lone_slots.find(|word| *word != PROGRAM && self.next_slot(word).is_none());
        Err(match unknown {
            _ if !is_name(&self.name) => "a name is up to 48 letters, digits, `_` and `-`".into(),
            _ if self.command.is_empty() == self.refuse.is_none() => {
                "give either a `command`, as a list of words, or `refuse`".into()
            }
            _ if self.schema.properties.contains_key("intent") => "the gate adds `intent` itself; remove it".into(),
            _ if self.command.first().is_some_and(|program| self.next_slot(program).is_some()) => {
                "the program cannot be an argument".into()
            }
            _ if self.shell_script().is_some_and(|script| self.next_slot(script).is_some()) => {
                "an argument inside a shell's script would run as code; pass it after the script, and use \"$1\"".into()
            }
            Some(word) => format!("`{word}` is not among `input_schema.properties`"),
            None => return Ok(()),
        })
    }

    /// `template` with its arguments in place, or `None` if one of them was not given.
    fn fill(&self, mut template: &str, arguments: &Map<String, Value>) -> Option<String> {
        let mut filled = String::new();
        while let Some((before, name, rest)) = self.next_slot(template) {
            filled.extend([before, &as_text(arguments.get(name)?)]);
            template = rest;
        }
        Some(filled + template)
    }

    /// The schema's defaults, where an argument is missing. The rules see them too.
    pub fn complete(&self, arguments: &mut Map<String, Value>) {
        for (name, schema) in self.schema.properties.iter().filter(|(_, schema)| schema.get("default").is_some()) {
            arguments.entry(name).or_insert_with(|| schema["default"].clone());
        }
    }

    /// The command for a call, or what is wrong with its arguments.
    pub(super) fn command(&self, arguments: &Map<String, Value>) -> Result<Command, String> {
        let all = Value::Object(arguments.clone());
        self.schema.check(&all)?;
        let (mut argv, mut takes_options) = (Vec::new(), true);
        for template in &self.command {
            let slot = self.next_slot(template);
            let leading = slot.filter(|(before, ..)| before.is_empty());
            let list =
                leading.and_then(|(_, name, after)| arguments.get(name)?.as_array().filter(|_| after.is_empty()));
            let words = match list {
                Some(list) => list.iter().map(as_text).collect(),
                None => Vec::from_iter(self.fill(template, arguments)),
            };
            if let Some((_, name, _)) =
                leading.filter(|_| takes_options && words.iter().any(|word| word.starts_with('-')))
            {
                return Err(format!("`{name}` cannot begin with `-`, which would make it an option"));
            }
            takes_options &= template != "--";
            argv.extend(words);
        }
        let stdin = if self.stdin == ALL_ARGUMENTS { Some(all.to_string()) } else { self.fill(&self.stdin, arguments) };
        Ok(Command { argv, stdin: stdin.unwrap_or_default(), timeout_s: self.timeout })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn argv(command: Value, arguments: Value) -> Result<Vec<String>, String> {
        let schema = json!({"properties": {"a": {"type": "string"}, "b": {}}});
        let mut tool: Tool =
            serde_json::from_value(json!({"name": "t", "description": "", "input_schema": schema, "command": command}))
                .unwrap();
        tool.check()?;
        tool.command(arguments.as_object().unwrap()).map(|command| command.argv)
    }

    #[test]
    fn arguments_stay_arguments() {
        let filled = argv(json!(["p", "--a={a}", "{b}", "{}"]), json!({"a": "x; {b} $(id)", "b": ["1 2", 3]}));
        assert_eq!(filled.unwrap(), ["p", "--a=x; {b} $(id)", "1 2", "3", "{}"]);
        assert_eq!(argv(json!(["p", "--a={a}"]), json!({})).unwrap(), ["p"]);
        assert!(argv(json!(["p", "{a}"]), json!({"a": "--exec=id"})).unwrap_err().contains("option"));
        assert!(argv(json!(["p", "--", "{a}"]), json!({"a": "-file"})).is_ok());
        assert!(argv(json!(["p", "{a}"]), json!({"a": 1})).unwrap_err().contains("do not fit"));
    }

    #[test]
    fn a_command_that_would_run_an_argument_is_refused() {
        for command in [json!(["{a}"]), json!(["/bin/sh", "-ec", "cat {a}"]), json!(["p", "{typo}"]), json!([])] {
            assert!(argv(command.clone(), json!({})).is_err(), "{command}");
        }
    }
}
