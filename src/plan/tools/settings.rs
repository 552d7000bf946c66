//! The tools' settings, from the user's files and variables, with a placeholder for each registry's login.
//!
//! The plan takes the settings from here, and the launch the logins.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::clean::{self, Kind, Registry};
use super::formats::{Format, rewrite};
use super::places::Values;
use super::sources::{self, Source};
use super::table::{TOOLS, Tool};
use crate::host::machine::Machine;
use crate::host::paths::key;
use crate::host::text::shown;
use crate::host::tree::HOST;
use crate::plan::Draft;
use crate::workspace::words::{PLACEHOLDER, names_credential, regex, without_secrets};

/// The tools that look in ~/.netrc.
const NETRC_READERS: [&str; 6] = ["pip", "uv", "pipx", "poetry", "conda", "go"];
const PROJECT_FILES: [&str; 3] = [".npmrc", ".yarnrc.yml", "bunfig.toml"];
const REFERENCE: &str = r"\$\{(?:env\.)?([\w.]+)(?::?[-?][^}]*)?\}|\$([A-Z_][A-Z0-9_]{2,})\b";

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
    /// A value was changed or left out.
    pub is_edited: bool,
    /// The text differs at all, as it does when comments are dropped.
    pub is_rewritten: bool,
}

/// It holds secrets, hence no `Debug`.
#[derive(Default)]
pub struct Settings {
    pub files: Vec<SettingsFile>,
    pub variables: Values,
    /// The user's own settings as they came in, by tool. They may move a folder or name a file.
    pub values: Vec<(&'static str, String, String)>,
    pub logins: Vec<(RegistryLogin, String)>,
    /// The tools that have a login in an address, and those that have a token in an address's path.
    logins_in_addresses: Vec<&'static str>,
    tokens_in_paths: Vec<&'static str>,
    /// A line for each file of which something was left out.
    pub notes: Vec<String>,
}

/// The file, or the variables, that are being cleaned.
struct Origin {
    name: String,
    is_users: bool,
    /// The keys of which something was left out.
    lost: IndexSet<String>,
}

struct Reader<'a> {
    draft: &'a Draft,
    machine: &'a Machine,
    tool: &'static Tool,
    settings: &'a mut Settings,
    /// Each registry that a setting names, with the tool and the name that it is filed under.
    registries: &'a mut Vec<(&'static str, String, Registry)>,
}

/// `machine` has the launcher's variables, which a finished plan lacks.
pub fn read(draft: &Draft, machine: &Machine) -> Settings {
    let (mut settings, mut registries) = (Settings::default(), Vec::new());
    for tool in TOOLS {
        Reader { draft, machine, tool, settings: &mut settings, registries: &mut registries }.read();
    }
    settings.stand_in_for_projects_variables(draft, machine);
    settings
}

impl Settings {
    /// A project's settings may have come with a clone, so they cannot say where a token goes. Some tools stop if a
    /// variable that they refer to is not set.
    fn stand_in_for_projects_variables(&mut self, draft: &Draft, machine: &Machine) {
        let files =
            PROJECT_FILES.iter().filter_map(|name| HOST.read(&draft.record.facts.workspace.join(name), 1 << 20).ok());
        let text = String::from_utf8_lossy(&Vec::from_iter(files).join(&b'\n')).into_owned();
        let Some(reference) = regex!(REFERENCE).filter(|_| text.contains('$')) else { return };
        let names = reference.captures_iter(&text).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
        for name in IndexSet::<&str>::from_iter(names.filter(|name| names_credential(name) && !draft.is_given(name))) {
            let Some(value) = machine.var(name).filter(|_| crate::agent::variable(name).is_none()) else { continue };
            let brokered =
                self.logins.iter().find(|(_, secret)| secret == value).map(|(login, _)| login.placeholder.clone());
            if brokered.is_none() {
                self.notes.push(format!("this project's settings refer to {name}, which stays outside. To have brig send it to the registry, name both under `sandbox.credentials`"));
            }
            self.variables.push((name.into(), brokered.unwrap_or(PLACEHOLDER.into())));
        }
    }

    /// Adds `line` to the file at `path` in the jail, unless that sets `key` already.
    pub(super) fn set(&mut self, path: PathBuf, key: &str, line: String) {
        match self.files.iter_mut().find(|file| file.in_jail == path) {
            Some(file) if file.content.lines().any(|line| line.starts_with(key)) => {}
            Some(file) => file.content += &line,
            None => self.files.push(SettingsFile {
                on_host: path.clone(),
                in_jail: path,
                content: line,
                is_edited: false,
                is_rewritten: false,
            }),
        }
    }

    /// Its own, after those of the tool that it also reads.
    pub(super) fn values_of(&self, tool: &Tool) -> Values {
        let values = self.values.iter().filter(|(name, ..)| tool.reads(name));
        values.map(|(_, key, value)| (key.clone(), value.clone())).collect()
    }

    /// Whether the host's caches of this tool may hold a secret from its settings.
    pub(super) fn taints(&self, tool: &Tool) -> bool {
        let is_among = |tools: &[&str]| tools.iter().any(|name| tool.reads(name));
        is_among(&self.tokens_in_paths) || tool.caches_logins && is_among(&self.logins_in_addresses)
    }
}

impl Reader<'_> {
    fn read(&mut self) {
        let variables = Vec::from_iter(self.machine.env.iter().filter(|(name, _)| self.tool.has_variable(name)));
        let sources = sources::find(self.draft, self.machine, self.tool);
        let texts = Vec::from_iter(sources.iter().map(|source| sources::read(self.draft, &source.on_host)));
        // A token may stand before the address that it is for, or in another file.
        for (name, value) in &variables {
            self.note_registries(std::slice::from_ref(name), value);
        }
        for (source, text) in sources.iter().zip(&texts).filter(|(source, _)| source.is_users) {
            let _ = rewrite(source.format, text.as_deref().unwrap_or_default(), &mut |keys, value| {
                self.note_registries(keys, value);
                None
            });
        }

        let mut origin = Origin { name: "your variables".into(), is_users: true, lost: IndexSet::new() };
        for (name, value) in variables.into_iter().filter(|(name, _)| !self.draft.is_given(name)) {
            if let Some(value) = self.edit(&mut origin, std::slice::from_ref(name), value) {
                self.settings.variables.push((name.clone(), value));
            }
        }
        self.note_losses(origin);
        sources.into_iter().zip(texts).for_each(|(source, text)| self.add_file(source, text));
    }

    fn add_file(&mut self, Source { on_host, in_jail, format, is_users }: Source, text: anyhow::Result<String>) {
        let mut origin = Origin { name: shown(&on_host), is_users, lost: IndexSet::new() };
        let original = text.as_ref().ok().cloned();
        let mut is_edited = format == Format::Versions || format == Format::Netrc;
        let mut edit = |keys: &[String], value: &str| {
            let (key, edited) = (keys.join("."), self.edit(&mut origin, keys, value));
            is_edited |= edited.as_deref() != Some(value);
            if let (Some(value), true) = (&edited, is_users) {
                self.settings.values.push((self.tool.name, key.clone(), value.clone()));
            }
            edited.filter(|_| self.draft.has_users_home() || !self.tool.is_moved_by(&key))
        };
        let content = text.and_then(|text| rewrite(format, &text, &mut edit)).unwrap_or_else(|why| {
            self.settings.notes.push(format!("left out {}: {why}", origin.name));
            is_edited = true;
            String::new()
        });
        let is_rewritten = original.as_ref() != Some(&content);
        self.settings.files.push(SettingsFile { on_host, in_jail, content, is_edited, is_rewritten });
        // Most of a .netrc is for other hosts than registries.
        if format != Format::Netrc {
            self.note_losses(origin);
        }
    }

    fn note_losses(&mut self, Origin { name, lost, .. }: Origin) {
        if !lost.is_empty() {
            let remedy = "To have brig send one to a host for the jail, name it under `sandbox.credentials`";
            let keys = Vec::from_iter(lost).join(", ");
            self.settings.notes.push(format!("left out of {name} what may be secret in {keys}. {remedy}"));
        }
    }

    fn note_registries(&mut self, keys: &[String], value: &str) {
        if clean::kind(self.tool, keys, value) == Kind::Ordinary {
            for registry in Registry::all_in(keys, &self.expand(value, false)) {
                self.registries.push((self.tool.name, clean::owner(keys), registry));
            }
        }
    }

    /// What the jail gets for one setting.
    fn edit(&mut self, origin: &mut Origin, keys: &[String], written: &str) -> Option<String> {
        let value = if origin.is_users { self.expand(written, false) } else { written.to_owned() };
        // A key can be an address with a token in it, too.
        let key = without_secrets("", &keys.join(".").replace("//", "https://"), &mut |_, _| None);
        let kind = if self.tool.name == "netrc" { Kind::Secret } else { clean::kind(self.tool, keys, &value) };
        let (edited, is_whole) = match kind {
            Kind::Proxy => return None,
            _ if key.was_in_address => (None, false),
            Kind::Ordinary => self.clean_value(origin, keys, &value),
            Kind::Secret if let Some(placeholder) = self.broker_secret(origin, keys, &value) => {
                (Some(placeholder), true)
            }
            // A build script may stop at a property that is missing.
            Kind::Secret | Kind::Unknown if !self.tool.free_keys.is_empty() => (Some(PLACEHOLDER.into()), false),
            Kind::Secret | Kind::Unknown | Kind::Helper => (None, false),
        };
        if !is_whole {
            origin.lost.insert(key.text);
        }
        edited
    }

    fn clean_value(&mut self, origin: &Origin, keys: &[String], value: &str) -> (Option<String>, bool) {
        let name = keys.join(".");
        let cleaned = without_secrets(&name, &clean::without_proxy_options(value), &mut |address, login| {
            self.settings.logins_in_addresses.push(self.tool.name);
            let login = if login.contains(':') { login } else { format!("{login}:") };
            self.broker(origin, keys, Registry::at(address)?, &login)
        });
        if cleaned.was_in_address {
            self.settings.tokens_in_paths.push(self.tool.name);
        }
        (Some(cleaned.text), !cleaned.has_hidden)
    }

    fn broker_secret(&mut self, origin: &Origin, keys: &[String], value: &str) -> Option<String> {
        if self.is_left_to_the_jail(value) {
            return Some(value.to_owned());
        }
        let (secret, spell) = clean::as_sent(keys, &self.expand(value, origin.is_users));
        Some(spell(&self.broker(origin, keys, self.registry_for(keys)?, &secret)?))
    }

    /// Whether a login's secret is only a reference to a variable that the jail is given itself, or that is not set.
    fn is_left_to_the_jail(&self, login: &str) -> bool {
        let last = regex!(r"(^|:)(\$\{[\w.]+(:?[-?])?\}|\$[A-Z_][A-Z0-9_]+):?$").and_then(|last| last.find(login));
        last.is_some_and(|last| self.expand(last.as_str(), true) == last.as_str())
    }

    /// The placeholder depends on nothing but where the login stands, so it is the same for plan and launch.
    fn broker(&mut self, origin: &Origin, keys: &[String], registry: Registry, written: &str) -> Option<String> {
        if self.is_left_to_the_jail(written) {
            return Some(written.to_owned());
        }
        let secret =
            Some(self.expand(written, true)).filter(|it| origin.is_users && it.is_ascii() && !it.contains("${"))?;
        let id = key(Path::new(&format!("{} {keys:?} {registry:?}", origin.name)));
        // cargo sends a token as it is written, and others send a user and a password as one.
        let (scheme, secret) =
            secret.split_at(secret.find(' ').filter(|_| self.tool.name == "cargo").map_or(0, |at| at + 1));
        let placeholder = format!("brig-placeholder-{id}{}", if secret.contains(':') { ":x" } else { "" });
        let login = RegistryLogin { tool: self.tool.name, registry, placeholder: placeholder.clone() };
        self.settings.logins.push((login, secret.to_owned()));
        Some(format!("{scheme}{placeholder}"))
    }

    /// The one registry that a secret under these keys is for.
    fn registry_for(&self, keys: &[String]) -> Option<Registry> {
        let known = self.registries.iter();
        let Some(address) = clean::address_in_key(keys) else {
            // Where the user makes up the names, two keys that name nobody need not belong together.
            let owner = Some(clean::owner(keys)).filter(|owner| !owner.is_empty() || self.tool.free_keys.is_empty())?;
            let filed = known.filter(|(tool, filed, _)| self.tool.reads(tool) && *filed == owner);
            return Registry::joined(filed.map(|(.., registry)| registry));
        };
        if self.tool.name == "netrc" {
            let on_host =
                known.filter(|(tool, _, it)| NETRC_READERS.contains(tool) && it.target.host.to_string() == address);
            return Registry::joined(on_host.map(|(.., registry)| registry));
        }
        let [secure, plain] = ["https", "http"].map(|scheme| Registry::at(&format!("{scheme}://{address}")));
        let mut own = known.filter(|(tool, ..)| self.tool.reads(tool)).map(|(.., registry)| registry);
        plain.filter(|plain| own.any(|it| it.is_plain && it.target == plain.target)).or(secure)
    }

    /// `value` with the host's variables in it, bar those that the jail is given itself.
    fn expand(&self, value: &str, with_secrets: bool) -> String {
        let Some(reference) = regex!(REFERENCE).filter(|_| value.contains('$')) else { return value.into() };
        let expanded = reference.replace_all(value, |found: &regex_lite::Captures<'_>| {
            let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
            let is_wanted = !self.draft.is_given(name) && (with_secrets || !names_credential(name));
            let value = self.machine.var(if name == "user.home" { "HOME" } else { name }).filter(|_| is_wanted);
            value.unwrap_or(&found[0]).to_owned()
        });
        expanded.into_owned()
    }
}
