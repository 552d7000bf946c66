//! Git's config files, as plain lists of settings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix::bstr::{BString, ByteSlice};
use gix::config::file::{Metadata, SectionRef, includes, init};
use gix::config::{File, Source};
use indexmap::IndexSet;

use super::layout::Checkout;
use crate::host::files::read_regular;
use crate::host::machine::Machine;
use crate::host::paths::real;
use crate::host::tree::{HOST, Tree};
use crate::workspace::secrets::without_logins;
use crate::workspace::secrets::words::{has_unreadable_run, is_random};

pub const MAX_BYTES: u64 = 4 << 20;
/// Git's own limit.
pub const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// `section.name` in lower case, without the subsection.
    pub key: String,
    pub subsection: Option<BString>,
    pub value: BString,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config(pub Vec<Setting>);

/// The settings that hold in a folder, with their includes followed.
#[derive(Default)]
pub struct Settings {
    /// The user's own.
    pub global: Config,
    /// What the repository's config includes from outside its checkout.
    pub included: Config,
    /// The rest of the repository's, which the jail has too.
    pub own: Config,
}

impl Settings {
    /// `branch` is the one that the jail will have checked out, if not the user's.
    pub fn of(machine: &Machine, workspace: &Path, branch: Option<&str>) -> Settings {
        let checkout = Checkout::around(workspace);
        let git_folder = checkout.as_ref().map_or_else(|| workspace.join(".git"), |checkout| checkout.own.clone());
        let head =
            || Some(HOST.read(&git_folder.join("HEAD"), 4096).ok()?.strip_prefix(b"ref: ")?.trim_ascii().to_vec());
        let head = branch.map(|name| format!("refs/heads/{name}").into()).or_else(head);
        let head = head.and_then(|name| gix::refs::FullName::try_from(BString::from(name)).ok());
        let mut includes = includes::Options::follow_without_conditional(Some(&machine.home));
        includes.conditional.git_dir = Some(&git_folder);
        includes.conditional.branch_name = head.as_ref().map(AsRef::as_ref);

        // They are joined first, since `hasconfig:` in the user's files asks about the repository's remotes.
        let mut all = File::default();
        let global = Config::user_files(machine).into_iter().map(|path| (path, Source::User));
        for (path, source) in global.chain(checkout.map(|it| (it.common.join("config"), Source::Local))) {
            let Ok(bytes) = read_regular(&path, MAX_BYTES) else { continue };
            let file = File::from_bytes_no_includes(&bytes, Metadata::from(source).at(path), Default::default());
            let _ = file.map(|file| all.append(file).is_ok());
        }
        // What was read before a damaged file still holds.
        let _ = all.resolve_includes(init::Options { includes, ignore_io_errors: true, ..Default::default() });
        let part = |is_meant: &dyn Fn(&Metadata) -> bool| {
            Config::of(all.sections().filter(|it| is_meant(it.meta()))).unwrap_or_default()
        };
        let is_outside = |it: &Metadata| it.level > 0 && it.path.iter().any(|path| !real(path).starts_with(workspace));
        Settings {
            global: part(&|it| it.source == Source::User),
            included: part(&|it| it.source == Source::Local && is_outside(it)),
            own: part(&|it| it.source == Source::Local && !is_outside(it)),
        }
    }
}

/// `text` in double quotes, as git's config and its list of alternates take it.
pub fn quoted(text: &[u8]) -> Vec<u8> {
    [b"\"", &text.replace("\\", r"\\").replace("\"", "\\\"").replace("\n", r"\n")[..], b"\""].concat()
}

impl Setting {
    pub fn new(key: &str, value: impl Into<BString>) -> Setting {
        Setting { key: key.to_owned(), subsection: None, value: value.into() }
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.value))
    }

    pub fn without_logins(&self) -> Setting {
        // A proxy is often written without a scheme.
        let is_bare_proxy = self.key.ends_with("proxy") && !self.value.contains_str("://");
        let login = self.value.rfind_byte(b'@').filter(|_| is_bare_proxy);
        Setting {
            key: self.key.clone(),
            subsection: self.subsection.as_ref().map(|name| without_logins(name).into()),
            value: without_logins(&self.value[login.map_or(0, |at| at + 1)..]).into(),
        }
    }

    pub fn is_include(&self) -> bool {
        matches!(self.key.as_str(), "include.path" | "includeif.path")
    }

    /// The path that this names, for a setting whose relative paths start from `base`.
    pub fn path_from(&self, base: &Path, home: &Path) -> PathBuf {
        crate::host::paths::absolute(self.path(), base, home)
    }
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Option<Config> {
        Config::of(File::from_bytes_no_includes(bytes, Metadata::api(), Default::default()).ok()?.sections())
    }

    fn of<'a>(sections: impl Iterator<Item = SectionRef<'a>>) -> Option<Config> {
        let mut settings = Vec::new();
        for section in sections {
            let header = section.header();
            let names = IndexSet::<String>::from_iter(section.value_names().map(|name| name.to_lowercase()));
            // Each name costs a pass over its section.
            if names.len() > 1000 {
                return None;
            }
            // Git's keys and values end at a NUL. To git, `[core "pager\<NUL>"] bare = x` sets `core.pager`.
            if header.subsection_name().is_some_and(|name| name.contains(&0)) {
                return None;
            }
            for name in names {
                let mut values = section.values(&name);
                if section.value_implicit(&name) == Some(None) {
                    values.retain(|value| !value.is_empty());
                    values.push("true".into());
                }
                for value in &mut values {
                    let end = value.find_byte(0).unwrap_or(value.len());
                    value.truncate(end);
                }
                let key = format!("{}.{name}", header.name().to_str_lossy().to_lowercase());
                let subsection = header.subsection_name().map(ToOwned::to_owned);
                let setting = |value| Setting { key: key.clone(), subsection: subsection.clone(), value };
                settings.extend(values.into_iter().map(setting));
            }
        }
        Some(Config(settings))
    }

    pub fn read(tree: &Tree, path: &Path) -> Option<Config> {
        Config::parse(&tree.read(path, MAX_BYTES).ok()?)
    }

    /// The files of the user's own settings, the weakest first.
    pub fn user_files(machine: &Machine) -> Vec<PathBuf> {
        match machine.var("GIT_CONFIG_GLOBAL") {
            Some(path) => vec![machine.cwd.join(path)],
            None => {
                vec![machine.folder("XDG_CONFIG_HOME", ".config").join("git/config"), machine.home.join(".gitconfig")]
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.0.iter().rfind(|setting| setting.key == key && setting.subsection.is_none())
    }

    /// These settings without passwords and tokens.
    pub fn without_credentials(&self) -> Config {
        let is_secret = |setting: &&Setting| {
            let mut endings = crate::config::SECRET_WORDS.iter().chain(&["extraheader", "password"]);
            (endings.any(|end| setting.key.ends_with(end)) && setting.key != "user.signingkey")
                || (setting.key == "credential.helper" && setting.value.starts_with(b"!"))
                || (setting.key.starts_with("alias.") && has_unreadable_run(&setting.value.to_str_lossy()))
                || (setting.key == "core.sshcommand"
                    && (setting.value.contains_str("sshpass") || is_random(&setting.value.to_str_lossy())))
        };
        Config(self.0.iter().filter(|setting| !is_secret(setting)).map(Setting::without_logins).collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/:._-+*@~".contains(byte);
        let (mut bytes, mut open) = (Vec::new(), None);
        for setting in &self.0 {
            let (section, name) = setting.key.rsplit_once('.').unwrap_or_default();
            if open.replace((section, &setting.subsection)) != open {
                let subsection = setting.subsection.as_ref().map(|name| [b" ", &quoted(name)[..]].concat());
                bytes.extend([b"[", section.as_bytes(), &subsection.unwrap_or_default(), b"]\n"].concat());
            }
            let value =
                if setting.value.iter().all(is_plain) { setting.value.to_vec() } else { quoted(&setting.value) };
            bytes.extend([b"\t", name.as_bytes(), b" = ", &value, b"\n"].concat());
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_all_else_stays() {
        let text = "\u{feff}[core]\r\n\tbare\r\n[remote \"a b\"]\n url = https://tok@example.com/x@y\n fetch = one\n \
                    fetch = \"t\\\"wo\"\n pushurl = ssh://git@example.com/x\n[http]\n extraHeader = Bearer tok\n\
                    [url \"https://me:tok@example.com/\"]\n insteadOf = e:\n";
        let cleaned = Config::parse(text.as_bytes()).unwrap().without_credentials();
        let values: Vec<String> = cleaned.0.iter().map(|setting| setting.value.to_string()).collect();
        assert_eq!(values, ["true", "https://example.com/x@y", "one", "t\"wo", "ssh://git@example.com/x", "e:"]);
        assert!(!cleaned.to_bytes().contains_str("tok"));
        assert_eq!(Config::parse(&cleaned.to_bytes()).unwrap(), cleaned);
        assert_eq!(cleaned.without_credentials(), cleaned);
    }
}
