//! The tools' settings, from the user's files and variables, with a placeholder for each registry's login.
//!
//! The plan takes the settings from here, and the launch the logins.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::clean::{self, Kind, Registry};
use super::formats::{Format, rewrite};
use super::places::{self, Values};
use super::table::{TOOLS, Tool, Use};
use crate::config::yaml::read_text;
use crate::host::machine::Machine;
use crate::host::paths::{key, real};
use crate::host::text::{shell_word, shown};
use crate::net::Target;
use crate::plan::Draft;
use crate::workspace::words::{PLACEHOLDER, names_credential, regex};

/// A registry's login, without its secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RegistryLogin {
    pub tool: &'static str,
    pub registry: Registry,
    pub placeholder: String,
}

pub struct SettingsFile {
    pub on_host: PathBuf,
    pub in_jail: PathBuf,
    pub content: String,
    /// The host's file holds nothing more.
    pub is_whole: bool,
}

/// It holds secrets, hence no `Debug`.
#[derive(Default)]
pub struct Settings {
    pub files: Vec<SettingsFile>,
    pub variables: Values,
    /// Each tool's settings as they came in, in the table's order. They may move a folder or name a file.
    pub values: Vec<Values>,
    /// The tools in whose settings a secret is part of an address.
    addressed: Vec<(&'static str, Part)>,
    pub logins: Vec<(RegistryLogin, String)>,
    /// A line for each file of which something was left out.
    pub notes: Vec<String>,
}

#[derive(PartialEq)]
enum Part {
    Login,
    Path,
}

struct Source {
    on_host: PathBuf,
    in_jail: PathBuf,
    format: Format,
    text: String,
}

struct Reader<'a> {
    draft: &'a Draft,
    machine: &'a Machine,
    settings: Settings,
    /// Each registry that a setting names, with the tool and the name that it is filed under.
    registries: Vec<(&'static str, String, Registry)>,
}

/// `machine` has the launcher's variables, which a finished plan lacks.
pub fn read(draft: &Draft, machine: &Machine) -> Settings {
    let mut reader = Reader { draft, machine, settings: Settings::default(), registries: Vec::new() };
    TOOLS.iter().for_each(|tool| reader.add_tool(tool));
    reader.settings
}

impl Settings {
    fn index(tool: &str) -> Option<usize> {
        TOOLS.iter().position(|listed| listed.name == tool)
    }

    pub(super) fn of(&self, tool: &str) -> Option<&Values> {
        self.values.get(Settings::index(tool)?)
    }

    /// Whether the host's caches of this tool may hold a secret from its settings.
    pub(super) fn taints(&self, tool: &Tool) -> bool {
        let own = self.addressed.iter().filter(|(name, _)| [tool.name, tool.also_reads].contains(name));
        own.into_iter().any(|(_, part)| *part == Part::Path || tool.caches_logins)
    }

    /// Adds `line`, which sets `key`, to the file at `path` in the jail, unless that sets it already.
    pub(super) fn set(&mut self, tool: &str, path: PathBuf, key: &str, value: &str, line: &str) {
        match self.files.iter_mut().find(|file| file.in_jail == path) {
            Some(file) if file.content.lines().any(|line| line.starts_with(key)) => {}
            Some(file) => file.content += line,
            None => self.files.push(SettingsFile {
                on_host: path.clone(),
                in_jail: path,
                content: line.into(),
                is_whole: true,
            }),
        }
        let values = Settings::index(tool).and_then(|index| self.values.get_mut(index));
        values.into_iter().for_each(|values| values.push((key.into(), value.into())));
    }
}

fn is_variable_of(tool: &Tool, name: &str) -> bool {
    let fits = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(start) => name.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start)),
        None => name == *pattern,
    };
    tool.variables.iter().any(fits)
}

impl Reader<'_> {
    fn add_tool(&mut self, tool: &'static Tool) {
        let variables = Vec::from_iter(self.machine.env.iter().filter(|(name, _)| is_variable_of(tool, name)));
        let sources = self.sources(tool);
        // A token may stand before the address that it is for, or in another file.
        for (name, value) in &variables {
            self.note_registries(tool, std::slice::from_ref(name), value);
        }
        for source in &sources {
            let _ = rewrite(source.format, &source.text, &mut |keys, value| {
                self.note_registries(tool, keys, value);
                None
            });
        }

        let mut left_out = Vec::new();
        for (name, value) in variables.into_iter().filter(|(name, _)| !self.draft.is_given(name)) {
            let value = self.edit(tool, "", std::slice::from_ref(name), value, &mut left_out);
            self.settings.variables.extend(value.map(|value| (name.clone(), value)));
        }
        self.note_left_out("your variables", left_out);
        self.settings.values.push(Values::new());
        sources.into_iter().for_each(|source| self.add_file(tool, source));
    }

    fn sources(&mut self, tool: &Tool) -> Vec<Source> {
        let (draft, mut found) = (self.draft, Vec::new());
        for folder in tool.folders {
            let Some(top) = places::find(self.machine, &Values::new(), folder.at) else { continue };
            for (part, format) in folder.parts.iter().filter_map(|(part, it)| Some((part, it.format()?))) {
                for on_host in places::expand(&top, part) {
                    let in_jail = draft.place_in_jail(folder, &top, &on_host);
                    found.extend(in_jail.map(|in_jail| (on_host, in_jail, format)));
                }
            }
        }
        let above =
            draft.record.facts.workspace.ancestors().skip(1).filter(|_| draft.has_users_home() && !draft.is_fresh);
        let above = above.flat_map(|folder| tool.above.iter().map(move |(name, format)| (folder.join(name), *format)));
        for (path, format) in above.filter(|(path, _)| path.exists()) {
            if found.iter().all(|(known, ..)| *known != path) {
                found.push((path.clone(), path, format));
            }
        }
        found.retain(|(path, ..)| path.is_file() && !draft.leaves_alone(&real(path)));
        let mut sources = Vec::new();
        for (on_host, in_jail, format) in found {
            match self.read_file(&on_host) {
                Ok(text) => sources.push(Source { on_host, in_jail, format, text }),
                Err(error) => self.leave_out(on_host, in_jail, &error),
            }
        }
        sources
    }

    /// A setting can name a folder to lend or the host for a token, so none is taken from an agent.
    fn read_file(&self, path: &Path) -> Result<String> {
        let (trust, real) = (self.draft.trust(), real(path));
        let folder = trust.agents_folder(&real).map(shown).unwrap_or_default();
        ensure!(
            trust.may_run(path),
            "an agent could have written it. If it is yours: brig clean --forget {}",
            shell_word(&folder)
        );
        read_text(path)
    }

    fn leave_out(&mut self, on_host: PathBuf, in_jail: PathBuf, why: &anyhow::Error) {
        self.settings.notes.push(format!("left out {}: {why}", shown(&on_host)));
        self.settings.files.push(SettingsFile { on_host, in_jail, content: String::new(), is_whole: false });
    }

    fn add_file(&mut self, tool: &'static Tool, Source { on_host, in_jail, format, text }: Source) {
        let (origin, mut left_out, mut is_whole) = (shown(&on_host), Vec::new(), !text.contains(['#', ';']));
        let content = rewrite(format, &text, &mut |keys, value| {
            let edited = self.edit(tool, &origin, keys, value, &mut left_out);
            is_whole &= edited.as_deref() == Some(value);
            self.settings
                .values
                .last_mut()
                .into_iter()
                .for_each(|values| values.extend(edited.clone().map(|value| (keys.join("."), value))));
            edited.filter(|_| self.draft.has_users_home() || !tool.is_moved_by(&keys.join(".")))
        });
        match content {
            Ok(content) => self.settings.files.push(SettingsFile { on_host, in_jail, content, is_whole }),
            Err(error) => self.leave_out(on_host, in_jail, &error),
        }
        // Most of a .netrc is for other hosts than registries.
        if format != Format::Netrc {
            self.note_left_out(&origin, left_out);
        }
    }

    fn note_left_out(&mut self, origin: &str, keys: Vec<String>) {
        let keys = Vec::from_iter(indexmap::IndexSet::<String>::from_iter(keys)).join(", ");
        let remedy = "To have brig send one to a host for the jail, name it under `sandbox.credentials`";
        self.settings
            .notes
            .extend((!keys.is_empty()).then(|| format!("left out of {origin} what may be secret in {keys}. {remedy}")));
    }

    fn note_registries(&mut self, tool: &Tool, keys: &[String], value: &str) {
        if clean::kind(tool, keys, value) == Kind::Ordinary {
            let found = Vec::from_iter(clean::registries(&self.expand(value, false)));
            self.registries.extend(found.into_iter().map(|registry| (tool.name, clean::owner(keys), registry)));
        }
    }

    /// `value` with the host's variables in it, bar those that the jail is given itself.
    fn expand(&self, value: &str, with_secrets: bool) -> String {
        let Some(reference) = regex!(r"\$\{(?:env\.)?([\w.]+)(?::?[-?][^}]*)?\}|\$([A-Z_][A-Z0-9_]*)") else {
            return value.into();
        };
        let expanded = reference.replace_all(value, |found: &regex_lite::Captures<'_>| {
            let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
            let is_wanted = !self.draft.is_given(name) && (with_secrets || !names_credential(name));
            let value = self.machine.var(if name == "user.home" { "HOME" } else { name }).filter(|_| is_wanted);
            value.unwrap_or(&found[0]).to_owned()
        });
        expanded.into_owned()
    }

    /// The one registry that a secret under these keys is for.
    fn registry_for(&self, tool: &Tool, keys: &[String]) -> Option<Registry> {
        if let Some(host) = clean::host_in_key(keys) {
            let named = Target::parse(host, 443).ok()?;
            let is_it = |it: &&Registry| it.target == named || it.target.host.to_string() == host;
            let known = self.registries.iter().map(|(.., registry)| registry).find(is_it).cloned();
            return known.or((tool.name != "netrc").then_some(Registry { target: named, is_plain: false }));
        }
        let owner = clean::owner(keys);
        let mut filed = self.registries.iter().filter(|(name, filed, _)| *name == tool.name && *filed == owner);
        let (.., first) = filed.next()?;
        filed.all(|(.., other)| other == first).then(|| first.clone())
    }

    /// The placeholder depends on nothing but where the login stands, so it is the same for plan and launch.
    fn broker(&mut self, tool: &Tool, place: &str, registry: Registry, secret: String) -> String {
        if regex!(r"\$\{[^}]+\}|(^|:)\$[A-Z_][A-Z0-9_]*(:|$)").is_some_and(|reference| reference.is_match(&secret)) {
            return secret;
        }
        let id = key(Path::new(&format!("{place} {}", registry.target)));
        // cargo sends a token as it is written, and others send a user and a password as one.
        let (scheme, secret) =
            secret.split_at(secret.find(' ').filter(|_| tool.name == "cargo").map_or(0, |at| at + 1));
        let placeholder = format!("brig-placeholder-{id}{}", if secret.contains(':') { ":x" } else { "" });
        let login = RegistryLogin { tool: tool.name, registry, placeholder: placeholder.clone() };
        self.settings.logins.push((login, secret.to_owned()));
        format!("{scheme}{placeholder}")
    }

    fn edit(
        &mut self,
        tool: &Tool,
        origin: &str,
        keys: &[String],
        value: &str,
        left_out: &mut Vec<String>,
    ) -> Option<String> {
        let (name, value) = (keys.join("."), self.expand(value, false));
        let place = format!("{origin} {name}");
        let kind = if tool.name == "netrc" { Kind::Secret } else { clean::kind(tool, keys, &value) };
        let edited = match (kind, self.registry_for(tool, keys)) {
            (Kind::Proxy, _) => return None,
            (Kind::Helper, _) => None,
            (Kind::Ordinary, _) => Some(clean::without_secrets(&name, &value, |registry, login| {
                self.settings.addressed.push((tool.name, Part::Login));
                let login = self.expand(&login, true);
                self.broker(tool, &place, registry, login)
            })),
            (Kind::Secret, Some(registry)) => {
                let (secret, spell) = clean::as_sent(keys, &self.expand(&value, true));
                Some(spell(&self.broker(tool, &place, registry, secret)))
            }
            // A build script may stop at a property that is missing.
            (Kind::Secret | Kind::Unknown, _) => (!tool.free_keys.is_empty()).then(|| PLACEHOLDER.to_owned()),
        };
        let is_lost = edited.as_ref().is_none_or(|edited| edited.contains(PLACEHOLDER));
        let is_in_path = |edited: &String| edited.contains("://") && (is_lost || edited.contains("/${"));
        self.settings.addressed.extend(edited.as_ref().is_some_and(is_in_path).then_some((tool.name, Part::Path)));
        // A key can hold a token too.
        let shown_name = clean::without_secrets("", &name.replace("//", "https://"), |_, _| PLACEHOLDER.into());
        left_out.extend(is_lost.then(|| shown_name.clone()));
        edited.filter(|_| !(name.contains("//") && shown_name.contains(PLACEHOLDER)))
    }
}

impl Use {
    fn format(self) -> Option<Format> {
        if let Use::Settings(format) = self { Some(format) } else { None }
    }
}

impl Tool {
    /// Whether this variable or setting moves one of its folders.
    pub(super) fn is_moved_by(&self, name: &str) -> bool {
        let places = self.folders.iter().flat_map(|folder| folder.at);
        places.filter_map(|place| places::named(place)).any(|(moving, _)| moving.eq_ignore_ascii_case(name))
    }
}
