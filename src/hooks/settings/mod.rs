//! brig's entries in an agent's settings file: finding, adding and removing them.

mod document;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use self::document::Document;
use super::project;
use crate::hooks::call::{Call, Caller, Feature, setting};
use crate::hooks::events::{Agent, Work};
use crate::host::files::read_regular;
use crate::host::json::items;
use crate::host::machine::Machine;

const SIZE_LIMIT: u64 = 8 << 20;
/// Each edit reads the text again, so their number has a limit too.
const ENTRY_LIMIT: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Project,
    User,
}

impl Scope {
    pub fn word(self) -> &'static str {
        match self {
            Scope::Project => "project",
            Scope::User => "user",
        }
    }

    /// The agent's settings folder.
    pub fn folder(self, machine: &Machine, agent: Agent) -> PathBuf {
        let name = format!(".{}", agent.word());
        match (self, agent) {
            (Scope::Project, _) => machine.cwd.join(name),
            (Scope::User, Agent::Claude) => machine.folder("CLAUDE_CONFIG_DIR", &name),
            (Scope::User, Agent::Codex) => machine.folder("CODEX_HOME", &name),
        }
    }

    pub fn file(self, machine: &Machine, agent: Agent) -> PathBuf {
        self.folder(machine, agent).join(if agent == Agent::Claude { "settings.json" } else { "hooks.json" })
    }
}

/// A command of brig's, or of scut's, in a settings file.
#[derive(Serialize)]
pub struct Entry {
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matcher: Option<String>,
    pub command: String,
    #[serde(skip)]
    pub call: Call,
    /// The path of the object that holds the command.
    #[serde(skip)]
    place: Vec<String>,
}

pub struct Settings {
    pub agent: Agent,
    pub path: PathBuf,
    /// The folder that links may not lead out of.
    project: Option<PathBuf>,
    /// `None` if there is no file.
    on_disk: Option<String>,
    document: Document,
}

/// A text file of settings, if it exists.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    match read_regular(path, SIZE_LIMIT) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => String::from_utf8(bytes?).map(Some).context("it is not UTF-8 text"),
    }
}

impl Settings {
    pub fn load(machine: &Machine, agent: Agent, scope: Scope) -> Result<Settings> {
        let path = scope.file(machine, agent);
        let context = || format!("cannot use {} until it is mended", path.display());
        let on_disk = read_text(&path).with_context(context)?;
        let document = Document::parse(on_disk.as_deref().unwrap_or_default()).with_context(context)?;
        let project = (scope == Scope::Project).then(|| project::root(&machine.cwd).unwrap_or(&machine.cwd).into());
        Ok(Settings { agent, path, project, on_disk, document })
    }

    pub fn exists(&self) -> bool {
        self.on_disk.is_some()
    }

    pub fn text(&self) -> &str {
        self.document.text()
    }

    pub fn value(&self) -> Result<Value> {
        self.document.value()
    }

    /// In the order of the file, with the status line first.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let settings = self.value()?;
        let entry = |kind, holder: &Value, place: &[&str]| {
            let command = holder["command"].as_str()?;
            let call = Call::parse(self.agent, command)?;
            let place = place.iter().map(|key| key.to_string()).collect();
            Some(Entry { kind, event: None, matcher: None, command: command.into(), call, place })
        };
        let mut entries = Vec::from_iter(entry("statusLine", &settings["statusLine"], &["statusLine"]));
        for (event, groups) in settings["hooks"].as_object().into_iter().flatten() {
            for (group_index, group) in items(groups).iter().enumerate() {
                for (index, hook) in items(&group["hooks"]).iter().enumerate() {
                    let place = ["hooks", event, &group_index.to_string(), "hooks", &index.to_string()];
                    let matcher = group["matcher"].as_str().filter(|matcher| !matcher.is_empty()).map(String::from);
                    let event = Some(event.clone());
                    entries.extend(entry("hook", hook, &place).map(|entry| Entry { event, matcher, ..entry }));
                }
            }
        }
        ensure!(entries.len() <= ENTRY_LIMIT, "{} calls brig more than {ENTRY_LIMIT} times", self.path.display());
        Ok(entries)
    }

    pub fn has_foreign_status_line(&self) -> Result<bool> {
        Ok(self.value()?.get("statusLine").is_some() && !self.entries()?.iter().any(|entry| entry.event.is_none()))
    }

    /// An entry that is there already keeps its place, matcher and other keys; only its command is renewed.
    pub fn install(&mut self, feature: Feature, caller: &Caller) -> Result<()> {
        let command = caller.command(self.agent, feature);
        let mut present = self.entries()?;
        present.retain(|entry| entry.call.feature == feature && entry.event.as_deref() == feature.event_name());
        for entry in &present {
            let place: Vec<&str> = entry.place.iter().map(String::as_str).chain(["command"]).collect();
            self.document.set_string(&place, &command)?;
        }
        let (settings, value) = (self.value()?, setting(self.agent, feature, caller));
        let added = match feature {
            Feature::Hook(event) if event.work == Work::Unfit => {
                bail!("a {} hook would have to do that job for the agent; leave out `{}`", event.name, event.slug())
            }
            _ if !present.is_empty() => Ok(()),
            Feature::StatusLine if settings.get("statusLine").is_some() => {
                bail!("{} has another status line; remove its `statusLine` to use brig's", self.path.display())
            }
            Feature::StatusLine => self.document.append(&[], Some("statusLine"), &value),
            Feature::Hook(event) => match settings.get("hooks").map(|hooks| hooks.get(event.name)) {
                None => self.document.append(&[], Some("hooks"), &json!({event.name: [value]})),
                Some(None) => self.document.append(&["hooks"], Some(event.name), &json!([value])),
                Some(Some(_)) => self.document.append(&["hooks", event.name], None, &value),
            },
        };
        added.with_context(|| format!("cannot add to {}", self.path.display()))
    }

    /// Removes the entries for these features, or all, with whatever that leaves empty. Returns how many.
    pub fn uninstall(&mut self, only: &[Feature]) -> Result<usize> {
        let mut entries = self.entries()?;
        entries.retain(|entry| only.is_empty() || only.contains(&entry.call.feature));
        // From the last, so that the indexes of the others stay true.
        for entry in entries.iter().rev() {
            let place: Vec<&str> = entry.place.iter().map(String::as_str).collect();
            // The hook, its group, the event's list, `hooks`.
            for length in [5, 3, 2, 1].into_iter().filter(|length| *length <= place.len()) {
                if !self.document.remove(&place[..length])? {
                    break;
                }
            }
        }
        Ok(entries.len())
    }

    pub fn is_changed(&self) -> bool {
        self.on_disk.as_deref() != Some(self.text())
    }

    /// The file that [`Settings::save`] would replace, if it may.
    pub fn destination(&self) -> Result<PathBuf> {
        let check = || -> Result<PathBuf> {
            let real = match &self.project {
                Some(project) => project::resolve_within(project, &self.path)?,
                None => crate::host::paths::real(&self.path),
            };
            project::check_writable(&real)?;
            Ok(real)
        };
        check().with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn save(&self) -> Result<()> {
        if self.is_changed() {
            project::replace(&self.destination()?, self.text().as_bytes())
                .with_context(|| format!("cannot write {}", self.path.display()))?;
        }
        Ok(())
    }
}
