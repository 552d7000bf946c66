//! Merging: defaults, then a profile, then files, then flags.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::yaml::{self, Document, Problem};
use super::{AgentName, Check, Config, ENV_FILE, Profile, evals, rules};
use crate::host::machine::Machine;

const DENY_WRITE: &str = "sandbox.filesystem.deny_write";
/// The lists that never lose an entry that a profile gave.
const PROTECTING: [&str; 4] =
    ["sandbox.filesystem.deny_read", DENY_WRITE, "sandbox.filesystem.protect", "disallowed_tools"];
/// The keys that name files, which are found beside the config. `*` is each item of a list.
const FILE_KEYS: [&str; 7] = [
    "brief",
    "gate.registry",
    "gate.memory",
    "project.skills.*",
    "project.plugins.*",
    "project.claude_dir",
    "sdk.plugins.*.path",
];
/// Those that are found beside the very file that names them, since each scenario has its own.
const OWN_FILE_KEYS: [&str; 2] = ["project.from", "checks.*.files"];
/// The maps whose keys are brig's own. In these, a key with no value is a key not given.
const SECTIONS: [&str; 11] = [
    "",
    "/user",
    "/project",
    "/setup",
    "/sdk",
    "/gate",
    "/hooks",
    "/sandbox",
    "/sandbox/filesystem",
    "/sandbox/network",
    "/sandbox/limits",
];

/// A config in the making.
#[derive(Debug, Clone, Default)]
pub struct Layers {
    merged: Value,
    documents: Vec<Document>,
    /// Each key that a flag set, with the flag.
    flags: Vec<(&'static str, &'static str)>,
    /// Entries to be added to a list once it is settled, defaults included.
    additions: Vec<(&'static str, Value)>,
    /// Those of every layer, since a check that a later file dropped unseen would be a false pass.
    checks: Vec<Check>,
    files: Vec<PathBuf>,
    profile: Option<Profile>,
}

/// A valid config, and where it came from.
#[derive(Debug, Clone)]
pub struct Loaded {
    pub config: Config,
    /// The session files, by absolute path.
    pub files: Vec<PathBuf>,
    pub profile: Option<Profile>,
}

fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            layer.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, layer) => *base = layer,
    }
}

/// `{a: {b: value}}` for the path `a.b`.
fn nested(path: &str, value: Value) -> Value {
    path.rsplit('.').fold(value, |value, key| Value::Object(Map::from_iter([(key.to_owned(), value)])))
}

fn list<'a>(value: &'a Value, path: &str) -> Option<&'a Vec<Value>> {
    path.split('.').try_fold(value, |value, key| value.get(key))?.as_array()
}

fn each_at(value: &mut Value, path: &[&str], change: &impl Fn(&mut String)) {
    match (path.split_first(), value) {
        (None, Value::String(text)) => change(text),
        (Some((&"*", rest)), Value::Array(items)) => items.iter_mut().for_each(|item| each_at(item, rest, change)),
        (Some((key, rest)), Value::Object(map)) => {
            map.get_mut(*key).into_iter().for_each(|value| each_at(value, rest, change))
        }
        _ => {}
    }
}

/// Which defaults a config gets.
#[derive(Debug, Clone, Copy)]
pub enum Defaults {
    /// For a scripted session.
    Session,
    /// For a command or an agent that the user starts.
    Run,
}

fn defaults(kind: Defaults, agent: AgentName) -> Value {
    let mut defaults = serde_json::to_value(Config::default()).unwrap_or_default();
    let for_kind = match kind {
        Defaults::Session => {
            json!({"max_turns": 50, "timeout": 300, "sandbox": {"filesystem": {"deny_write": [ENV_FILE]}}})
        }
        Defaults::Run => json!({"sandbox": {"network": {"allow_local_binding": true}}}),
    };
    merge(&mut defaults, for_kind);
    if matches!(kind, Defaults::Session) {
        merge(&mut defaults, session_defaults(agent));
    }
    defaults
}

impl Layers {
    /// `folder` is where most of its paths start, and `own_folder` where it lies.
    fn add(&mut self, machine: &Machine, mut document: Document, folder: &Path, own_folder: &Path) -> Result<()> {
        document.mend_for::<Config>();
        let mut value = document.value.clone();
        for (keys, folder) in [(&FILE_KEYS[..], folder), (&OWN_FILE_KEYS, own_folder)] {
            let anchor = |path: &mut String| {
                if !super::is_built_in(Path::new(path)) {
                    *path = crate::host::paths::tidy(&machine.absolute(Path::new(path), folder)).display().to_string();
                }
            };
            keys.iter().for_each(|key| each_at(&mut value, &key.split('.').collect::<Vec<_>>(), &anchor));
        }
        if let Some(checks) =
            value.as_object_mut().and_then(|keys| keys.shift_remove("checks")).filter(|it| !it.is_null())
        {
            self.add_checks(checks).map_err(|problem| document.blame(&problem))?;
        }
        merge(&mut self.merged, value);
        self.documents.push(document);
        Ok(())
    }

    /// One with the name of an earlier check takes its place.
    fn add_checks(&mut self, checks: Value) -> Result<(), Problem> {
        let Config { checks, .. } = yaml::typed(&json!({"checks": checks}))?;
        evals::validate_checks(&checks)?;
        self.checks.retain(|earlier| earlier.name.is_none() || checks.iter().all(|check| check.name != earlier.name));
        self.checks.extend(checks);
        Ok(())
    }

    /// The layers of a profile, if there is one, and of `files`. Without one, a file's `extends` names it.
    pub fn of(machine: &Machine, mut profile: Option<Profile>, files: &[PathBuf]) -> Result<Layers> {
        let documents: Vec<Document> = files.iter().map(|file| Document::read(file)).collect::<Result<_>>()?;
        let files: Vec<PathBuf> = files.iter().map(|file| machine.absolute(file, &machine.cwd)).collect();
        // As in scuttlerun, every file's paths start from the folder of the first.
        let folder = files.first().and_then(|first| first.parent()).unwrap_or(&machine.cwd).to_owned();
        let extended = documents.iter().rev().find_map(|document| document.value["extends"].as_str());
        if let Some(named) = extended.map(|name| Profile::find_from(machine, name, &folder)).transpose()? {
            let other = profile.iter().map(|given| &given.name).find(|given| **given != named.name);
            if let Some(given) = other {
                anyhow::bail!("a file extends `{}`, but --profile names `{given}`; keep one of the two", named.name);
            }
            profile = Some(named);
        }

        let mut layers = Layers { merged: json!({}), files, ..Layers::default() };
        for (document, folder) in profile.iter().flat_map(|profile| &profile.chain) {
            layers.add(machine, document.clone(), folder, folder)?;
            for path in PROTECTING {
                layers
                    .additions
                    .extend(list(&document.value, path).into_iter().flatten().map(|entry| (path, entry.clone())));
            }
        }
        layers.profile = profile;
        for (document, file) in documents.into_iter().zip(layers.files.clone()) {
            layers.add(machine, document, &folder, file.parent().unwrap_or(&folder))?;
        }
        Ok(layers)
    }

    /// Adds a file on top, all of whose paths start from its own folder.
    pub fn add_variant(&mut self, machine: &Machine, file: &Path) -> Result<()> {
        let (document, file) = (Document::read(file)?, machine.absolute(file, &machine.cwd));
        if document.value.get("extends").is_some() {
            return Err(document.blame(&Problem::at("extends", "a variant cannot change the profile; use --profile")));
        }
        let folder = file.parent().unwrap_or(&machine.cwd);
        self.add(machine, document, folder, folder)?;
        self.files.push(file);
        Ok(())
    }

    /// Replaces the value at a dotted path, on behalf of `flag`.
    pub fn set(&mut self, flag: &'static str, path: &'static str, value: impl Into<Value>) {
        merge(&mut self.merged, nested(path, value.into()));
        self.flags.push((path, flag));
    }

    /// Adds to the list at a dotted path.
    pub fn extend<T: Into<Value>>(&mut self, path: &'static str, entries: impl IntoIterator<Item = T>) {
        self.additions.extend(entries.into_iter().map(|entry| (path, entry.into())));
    }

    /// Fills in the defaults for this kind of launch, and validates the result.
    pub fn finish(mut self, kind: Defaults) -> Result<Loaded> {
        for section in SECTIONS {
            match self.merged.pointer_mut(section) {
                Some(Value::Object(map)) => map.retain(|_, value| !value.is_null()),
                // serde would take a list for the keys in their order, and nothing could be added to those.
                Some(Value::Array(_)) => {
                    let key = section[1..].replace('/', ".");
                    return Err(self.blame(&Problem::at(&key, "expected keys with values, but found a list")));
                }
                _ => {}
            }
        }
        let agent = AgentName::deserialize(&self.merged["agent"]).unwrap_or_default();
        let is_env_rule_default = matches!(kind, Defaults::Session)
            && list(&self.merged, DENY_WRITE).is_none()
            && !self.additions.contains(&(DENY_WRITE, ENV_FILE.into()));
        let mut value = defaults(kind, agent);
        if self.merged["gate"].is_object() {
            // The agent is to act through the gate alone, unless the config names other tools.
            value["tools"] = json!([]);
        }
        merge(&mut value, self.merged.take());
        for (path, entry) in std::mem::take(&mut self.additions) {
            if let Some(Value::Array(entries)) = value.pointer_mut(&format!("/{}", path.replace('.', "/")))
                && !entries.contains(&entry)
            {
                entries.push(entry);
            }
        }
        let checked = yaml::typed(&value).and_then(|config| rules::check(&config).map(|()| config));
        let mut config: Config = checked.map_err(|problem| self.blame(&problem))?;
        config.hooks.status_line &= agent == AgentName::Claude || self.asks_for_status_line();
        config.checks = self.checks;
        config.sandbox.filesystem.is_env_rule_default = is_env_rule_default;
        if let Some(tools) = &mut config.tools {
            let all: indexmap::IndexSet<String> = tools.drain(..).chain(config.additional_tools.drain(..)).collect();
            tools.extend(all);
        }
        Ok(Loaded { config, files: self.files, profile: self.profile })
    }

    /// The built-in profiles are for every agent, and have a status line only where the agent can show one.
    fn asks_for_status_line(&self) -> bool {
        let mut own = self.documents.iter().filter(|document| !super::is_built_in(Path::new(&document.name)));
        own.any(|document| !document.value["hooks"]["status_line"].is_null())
    }

    /// Names the flag, or else the last file, that gave the value.
    fn blame(&self, problem: &Problem) -> anyhow::Error {
        let dotted = problem.path.join(".");
        if let Some((_, flag)) =
            self.flags.iter().find(|(path, _)| dotted == *path || dotted.starts_with(&format!("{path}.")))
        {
            return anyhow!("{flag}: {}", problem.message);
        }
        let source = self.documents.iter().max_by_key(|document| document.depth_of(&problem.path));
        source.map_or_else(|| anyhow!("{}", problem.message), |document| document.blame(problem))
    }
}

/// What a scripted session has unless its config says otherwise. Codex and OpenCode keep their own model and tools.
fn session_defaults(agent: AgentName) -> Value {
    match agent {
        AgentName::Claude => json!({
            "model": "claude-haiku-4-5", "effort": "high",
            "tools": ["Read", "Write", "Edit", "Bash", "Glob", "Grep", "AskUserQuestion", "Skill", "Agent"],
        }),
        AgentName::Codex => json!({}),
        AgentName::OpenCode => json!({"sandbox": {"network": {"allow_local_binding": true}}}),
    }
}
