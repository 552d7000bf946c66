//! The parts of the user's own set-up that a config names, without their conversations and logins.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::setup::Builder;
use super::{login, state, users_folder};
use crate::config::FromUser;
use crate::config::yaml::read_text;
use crate::host::json::{items, text};
use crate::host::paths::real;
use crate::host::text::shown;
use crate::workspace::words::{PLACEHOLDER, has_word, is_among, names_credential, regex, without_secrets};

/// They fetch logins, or plugins from the network.
const NOT_FOR_A_JAIL: [&str; 9] = [
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "otelHeadersHelper",
    "forceLoginMethod",
    "forceLoginOrgUUID",
    "enabledPlugins",
    "extraKnownMarketplaces",
];

pub fn parse(file: &Path, text: &str) -> Result<Value> {
    let object = serde_json::from_str(if text.trim().is_empty() { "{}" } else { text });
    object.map(Value::Object).with_context(|| format!("{} is not valid JSON; mend it", shown(file)))
}

/// Whether the name of a variable, a header or a flag makes its value a credential. `${NAME}` only refers to one.
fn is_named_secret(name: &str, value: &str) -> bool {
    (names_credential(name) || has_word(name, "header headers"))
        && !value.contains("${")
        && !value.starts_with('/')
        && value.len() > 6
}

/// Puts a stand-in for each secret in `value`, and notes its key.
fn hide_secrets(value: &mut Value, name: &str, hidden: &mut Vec<String>) {
    match value {
        Value::Object(map) => {
            for (key, value) in map {
                let is_unknown_header = name == "headers" && !is_among("accept content-type user-agent", key);
                hide_secrets(value, &if is_unknown_header { format!("header {key}") } else { key.clone() }, hidden);
            }
        }
        Value::Array(words) => {
            let mut flag = String::new();
            for word in words {
                let next = word.as_str().filter(|word| word.starts_with('-') && !word.contains('=')).map(str::to_owned);
                hide_secrets(word, if flag.is_empty() { name } else { &flag }, hidden);
                flag = next.unwrap_or_default();
            }
        }
        Value::String(text) if is_named_secret(name, text) => {
            *text = PLACEHOLDER.into();
            hidden.push(name.to_owned());
        }
        Value::String(text) => {
            let cleaned = without_secrets(name, text, &mut |_, _| None);
            *text = cleaned.text;
            hidden.extend(cleaned.has_hidden.then(|| name.to_owned()));
        }
        _ => {}
    }
}

impl Builder<'_> {
    /// Whether the user's own `part` comes in. A `claude_dir` that is their own folder brings all that it has.
    pub fn takes(&self, part: FromUser) -> bool {
        let named = &self.at.config.from_user;
        named.contains(&part) || named.contains(&FromUser::All) || self.names_users_folder() && part != FromUser::Mcp
    }

    pub fn names_users_folder(&self) -> bool {
        let named = self.at.config.project.as_ref().and_then(|project| project.claude_dir.as_ref());
        named.is_some_and(|folder| real(folder) == real(&users_folder(self.at.machine)))
    }

    /// A file that is absent is an empty object.
    pub fn read_json(&self, file: &Path) -> Result<Value> {
        parse(file, &if file.is_file() { (self.at.read)(file)? } else { String::new() })
    }

    /// Copies one name from a config folder to the jail's.
    pub fn copy(&mut self, folder: &Path, name: &str) {
        let (from, to) = (folder.join(name), self.on_host(name));
        let is_copied = self.setup.copies.iter().any(|(earlier, _)| *earlier == from);
        if from.exists() && !is_copied && !state::is_private(name) && !name.starts_with("settings.") {
            self.setup.copies.push((from, to));
        }
    }

    pub fn add_users_files(&mut self) -> Result<()> {
        let folder = users_folder(self.at.machine);
        let parts = [
            (FromUser::ClaudeMd, &["CLAUDE.md", "rules"][..]),
            (FromUser::Skills, &["skills"]),
            (FromUser::Commands, &["commands"]),
            (FromUser::Agents, &["agents"]),
            (FromUser::Settings, &["hooks", "output-styles", "keybindings.json"]),
        ];
        for (_, names) in Vec::from_iter(parts.into_iter().filter(|(part, _)| self.takes(*part))) {
            names.iter().for_each(|name| self.copy(&folder, name));
        }
        if self.takes(FromUser::ClaudeMd) && folder.join("CLAUDE.md").is_file() {
            let instructions = (self.at.read)(&folder.join("CLAUDE.md"))?;
            self.copy_mentioned(&instructions.replace("@./", "@").replace('@', "@/.claude/"));
        }
        if self.takes(FromUser::Plugins) {
            self.add_users_plugins(&folder)?;
        }
        Ok(())
    }

    /// Brings along the scripts and imports in the user's folder that `text` names by their paths.
    fn copy_mentioned(&mut self, text: &str) {
        let folder = users_folder(self.at.machine);
        let text = text.replace(&*folder.to_string_lossy(), "/.claude");
        let mention = regex!(r#"(?:/\.claude|CLAUDE_CONFIG_DIR\}?)(?:\\?")?/(\w[\w.-]*)"#);
        for found in mention.into_iter().flat_map(|mention| mention.captures_iter(&text)) {
            if &found[1] != "plugins" {
                self.copy(&folder, &found[1]);
            }
        }
    }

    /// `value` with the jail's config folder where it names `folder`.
    pub fn moved_in(&self, value: &Value, folder: &Path) -> Value {
        let spelled = |path: &Path| json!(format!("{}/", path.display())).to_string().trim_matches('"').to_owned();
        let own = self.at.places.home.join(super::CONFIG_FOLDER);
        serde_json::from_str(&value.to_string().replace(&spelled(folder), &spelled(&own))).unwrap_or_default()
    }

    fn note_hidden(&mut self, file: &Path, names: Vec<String>) {
        let remedy = "Name its variable under `sandbox.credentials`, or pass it with --env";
        let hint = format!(
            "left out of {} what may be secret in {}. {remedy}",
            shown(file),
            Vec::from_iter(IndexSet::<&str>::from_iter(names.iter().map(String::as_str))).join(", ")
        );
        self.setup.hints.extend((!names.is_empty()).then_some(hint));
    }

    pub fn users_settings(&mut self) -> Result<Value> {
        let folder = users_folder(self.at.machine);
        let file = folder.join("settings.json");
        let (mut settings, mut hidden) = (self.read_json(&file)?, Vec::new());
        settings
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|key, _| !NOT_FOR_A_JAIL.contains(&key.as_str())));
        if let Some(variables) = settings.get_mut("env").and_then(Value::as_object_mut) {
            // These would lead the agent past the broker and the proxy.
            let is_brigs = |name: &str| login::is_brokered(name) || name.to_uppercase().ends_with("_PROXY");
            variables.retain(|name, _| !is_brigs(name));
        }
        for key in ["/env", "/hooks", "/statusLine", "/permissions/allow"] {
            if let Some(value) = settings.pointer_mut(key) {
                hide_secrets(value, &key[1..], &mut hidden);
            }
        }
        self.note_hidden(&file, hidden);
        self.copy_mentioned(&format!("{} {}", settings["hooks"], settings["statusLine"]));
        Ok(self.moved_in(&settings, &folder))
    }

    /// The user's MCP servers for every folder, the project's, and the user's for this folder, as far as they are wanted.
    pub fn wanted_servers(&mut self) -> Result<Map<String, Value>> {
        let machine = self.at.machine;
        let users = super::users_state_file(machine);
        let state = if self.takes(FromUser::Mcp) { self.read_json(&users)? } else { Value::Null };
        let mut servers = self.without_secrets(&users, &state);
        if let Some(file) = self.projects_servers() {
            // The copy may lack this file, for the secrets that it can hold.
            let listed = parse(&file, &read_text(&file)?)?;
            servers.extend(self.without_secrets(&file, &listed));
        }
        servers.extend(self.without_secrets(&users, &state["projects"][&*self.at.workspace.to_string_lossy()]));
        Ok(servers)
    }

    fn without_secrets(&mut self, file: &Path, scope: &Value) -> Map<String, Value> {
        let (mut servers, mut hidden) = (scope["mcpServers"].clone(), Vec::new());
        for (name, server) in servers.as_object_mut().into_iter().flatten() {
            let mut keys = Vec::new();
            hide_secrets(server, "", &mut keys);
            hidden.extend(keys.iter().map(|key| format!("{key} of {name}")));
        }
        self.note_hidden(file, hidden);
        if !file.starts_with(self.at.workspace) {
            self.copy_mentioned(&servers.to_string());
        }
        self.moved_in(&servers, &users_folder(self.at.machine)).as_object().cloned().unwrap_or_default()
    }

    fn add_users_plugins(&mut self, folder: &Path) -> Result<()> {
        let enabled = self.read_json(&folder.join("settings.json"))?["enabledPlugins"].take();
        let installed = self.read_json(&folder.join("plugins/installed_plugins.json"))?;
        for (name, _) in enabled.as_object().into_iter().flatten().filter(|(_, is_on)| **is_on == true) {
            let of_user = items(&installed["plugins"][name]).iter().find(|it| it["scope"] == "user");
            match of_user.map(|it| PathBuf::from(text(&it["installPath"]))).filter(|path| path.is_dir()) {
                Some(path) => {
                    self.setup.args.push(format!("--plugin-dir={}", path.display()));
                    self.setup.grants.push(path);
                }
                None => self.setup.hints.push(format!(
                    "left out the plugin {name}, which is enabled but not installed; install it on the host"
                )),
            }
        }
        Ok(())
    }
}
