//! The toolchains on PATH, made to run in the jail as they do outside. Only their programs and
//! libraries are granted, never the folders above those, which hold tokens.

use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Grant};
use serde_json::json;
use toml::de::{DeTable, DeValue};

use super::files::{grant_resolved, is_system_root};
use super::{Draft, Scaffold};
use crate::config::looks_secret;
use crate::config::yaml::read_text;
use crate::host::paths::resolve;
use crate::host::text::shown;

/// A tool that keeps its installations in one folder.
struct Installer {
    /// The variable that moves the folder. It is set in the jail, since HOME is another there.
    variable: &'static str,
    /// Below HOME.
    default: &'static str,
    parts: &'static [&'static str],
}

const SHIMMED: &[&str] = &["versions", "version", "shims", "bin", "libexec", "plugins", "pyenv.d", "rbenv.d"];
const INSTALLERS: &[Installer] = &[
    Installer { variable: "RUSTUP_HOME", default: ".rustup", parts: &["toolchains", "settings.toml", "update-hashes"] },
    Installer { variable: "PYENV_ROOT", default: ".pyenv", parts: SHIMMED },
    Installer { variable: "RBENV_ROOT", default: ".rbenv", parts: SHIMMED },
    Installer { variable: "NVM_DIR", default: ".nvm", parts: &["versions", "alias", "nvm.sh", "nvm-exec"] },
    Installer { variable: "VOLTA_HOME", default: ".volta", parts: &["bin", "tools"] },
    Installer { variable: "FNM_DIR", default: ".local/share/fnm", parts: &["node-versions", "aliases"] },
    Installer { variable: "MISE_DATA_DIR", default: ".local/share/mise", parts: &["installs", "shims", "plugins"] },
    Installer { variable: "ASDF_DATA_DIR", default: ".asdf", parts: &["installs", "shims", "plugins", "bin", "lib"] },
    Installer { variable: "SDKMAN_DIR", default: ".sdkman", parts: &["candidates"] },
    Installer { variable: "UV_PYTHON_INSTALL_DIR", default: ".local/share/uv/python", parts: &[""] },
    Installer { variable: "UV_TOOL_DIR", default: ".local/share/uv/tools", parts: &[""] },
    Installer { variable: "PIPX_HOME", default: ".local/share/pipx", parts: &["venvs", "shared"] },
    Installer { variable: "PYTHONUSERBASE", default: ".local", parts: &["lib/python*", "lib/node_modules"] },
];

/// What shows that the folder above a `bin` is one installation: Rust, conda, a virtual environment,
/// Homebrew, Go, Node or a JDK.
const PREFIX_MARKS: [&str; 7] =
    ["lib/rustlib", "conda-meta", "pyvenv.cfg", "Cellar", "pkg/tool", "lib/node_modules", "lib/modules"];
const PREFIX_PARTS: &[&str] = &[
    "bin",
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "ssl",
    "conf",
    "release",
    "conda-meta",
    "condabin",
    "envs",
    "pyvenv.cfg",
    "Cellar",
    "opt",
    "Homebrew",
    "etc/openssl@3",
    "etc/ca-certificates",
    "pkg",
    "src",
    "VERSION",
    "go.env",
];

/// Downloaded packages that a project can build from with no network: the file that shows such a
/// project, the variable and default of the host's folder, and the parts of it that are lent.
const PACKAGE_STORES: [(&str, &str, &str, &[&str]); 2] =
    [("Cargo.toml", "CARGO_HOME", ".cargo", &["registry", "git"]), ("go.mod", "GOPATH", "go", &["pkg/mod"])];
/// Each variable with its folder in a kept cache.
const CACHE_VARIABLES: [(&str, &str); 4] =
    [("XDG_CACHE_HOME", ""), ("CARGO_HOME", "cargo"), ("npm_config_cache", "npm"), ("GOMODCACHE", "go-mod")];

/// mise's config also holds variables and logins, so only its tools' names and versions come along.
fn mise_versions(config: &str) -> Option<String> {
    let config = DeValue::Table(DeTable::parse(config).ok()?.into_inner());
    let version = |value: &DeValue| Some(value.get("version").map_or(value, |it| it.get_ref()).as_str()?.to_owned());
    let line = |(name, value): (&str, &DeValue)| {
        let versions: Vec<String> = match value.as_array() {
            Some(values) => values.iter().filter_map(|value| version(value.get_ref())).collect(),
            None => version(value).into_iter().collect(),
        };
        // A JSON string is a TOML string too.
        Some(format!("{} = {}\n", json!(name), json!(versions))).filter(|line| !looks_secret("", line))
    };
    let tools =
        config.get("tools")?.get_ref().as_table()?.iter().map(|(name, value)| (&**name.get_ref(), value.get_ref()));
    Some(format!("[tools]\n{}", String::from_iter(tools.filter_map(line))))
}

impl Draft {
    /// Grants a toolchain's folder or file for reading, and says whether the jail then has it.
    fn grant_tool(&mut self, path: &Path) -> bool {
        let resolved = resolve(path);
        if !resolved.exists {
            return false;
        }
        let real = &resolved.real;
        if self.is_in_copy(real) && !self.backend.capabilities().remaps_paths {
            return true;
        }
        let is_there = self.policy.shows_host_at(real);
        // WSL puts Windows' folders on PATH; their programs would run outside the jail, if at all.
        let is_unfit = self.machine.home.starts_with(real)
            || is_system_root(real)
            || real.starts_with("/mnt/c")
            || self.trust().doubts(resolved.link_paths());
        if is_there || !is_unfit {
            let access = self.read_access(real);
            grant_resolved(&mut self.policy, resolved, access);
        }
        is_there || !is_unfit
    }

    /// Grants the rest of the installation that `bin` belongs to, and says whether it is one.
    fn grant_prefix(&mut self, bin: &Path) -> bool {
        let real = resolve(bin).real;
        let Some(prefix) = real.parent().filter(|prefix| !self.policy.shows_host_at(prefix)) else {
            return true;
        };
        let is_shared = self.machine.home.starts_with(prefix) || prefix == self.machine.home.join(".local");
        let is_installation = !is_shared && PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists());
        if is_installation {
            PREFIX_PARTS.iter().for_each(|part| _ = self.grant_tool(&prefix.join(part)));
            self.hide_in_installation(prefix);
        }
        is_installation
    }

    pub(super) fn add_toolchains(&mut self) {
        if !self.config.sandbox.enabled {
            return;
        }
        for installer in INSTALLERS {
            let mut root = self.machine.folder(installer.variable, installer.default);
            // Its shims on PATH tell where it is, if the variable does not.
            let shims = Path::new(installer.default).join("shims");
            if let Some(found) = self.machine.path_folders().find(|folder| folder.ends_with(&shims) && !root.exists()) {
                root = found.parent().unwrap_or(&found).to_owned();
            }
            let parts =
                installer.parts.iter().filter(|_| root.exists()).flat_map(|part| super::private::expand(&root, part));
            if Vec::from_iter(parts).iter().filter(|part| self.grant_tool(part)).count() > 0 {
                self.hide_in_installation(&root);
                self.set_var(installer.variable, root);
            }
        }
        let mut path = indexmap::IndexSet::<PathBuf>::new();
        for folder in self.machine.path_folders().collect::<Vec<_>>() {
            if path.contains(&folder) {
                continue;
            }
            let real = resolve(&folder).real;
            let is_new = !self.policy.shows_host_at(&real) && !self.is_in_copy(&real);
            if self.grant_tool(&folder) {
                let is_system = self.policy.grant_for(&folder).is_some_and(|grant| grant.access == Access::System);
                if !is_system && !self.is_in_copy(&real) && !self.grant_prefix(&folder) && is_new {
                    self.hide_all_but_programs(&real);
                }
                path.insert(self.in_jail(&folder));
            } else if let Some(why) =
                folder.exists().then(|| self.trust().explain(resolve(&folder).link_paths())).flatten()
            {
                self.notes.push(format!("left {} off PATH, because {why}", shown(&folder)));
            }
        }
        self.set_var("PATH", std::env::join_paths(path).unwrap_or_default());
        self.add_default_versions();
        self.add_caches();
    }

    /// Shims ask these files which version to run.
    fn add_default_versions(&mut self) {
        let text = |path: PathBuf| read_text(&self.trust().follow(&path).ok().filter(|real| !self.hides(real))?).ok();
        let is_lent = |variable: &str| self.policy.env.contains_key(variable);
        let mise = Some(self.machine.folder("XDG_CONFIG_HOME", ".config").join("mise/config.toml"));
        let asdf = Some(self.machine.home.join(".tool-versions"));
        let files = [
            (
                ".config/mise/config.toml",
                mise.filter(|_| is_lent("MISE_DATA_DIR")).and_then(text).and_then(|it| mise_versions(&it)),
            ),
            (".tool-versions", asdf.filter(|_| is_lent("ASDF_DATA_DIR") || is_lent("MISE_DATA_DIR")).and_then(text)),
        ];
        for (name, content) in files {
            content.map(|content| self.add_file(self.places.home.join(name), content));
        }
    }

    fn add_caches(&mut self) {
        if let Some(name) = &self.config.sandbox.cache {
            let kept = resolve(&self.machine.data_dir().join("caches").join(name)).real;
            self.scaffold.push(Scaffold::Folder { path: kept.clone() });
            self.policy.grants.push(Grant::new(&kept, Access::Write));
            return CACHE_VARIABLES.iter().for_each(|(variable, folder)| self.set_var(variable, kept.join(folder)));
        }
        for (mark, variable, default, parts) in PACKAGE_STORES {
            if !self.backend.capabilities().remaps_paths || !self.record.facts.workspace.join(mark).exists() {
                continue;
            }
            for part in parts {
                let Ok(source) = self.trust().follow(&self.machine.folder(variable, default).join(part)) else {
                    continue;
                };
                if source.is_dir() && !self.policy.shows_host_at(&source) {
                    self.policy.grants.push(Grant {
                        path: self.places.home.join(default).join(part),
                        access: Access::Borrowed,
                        source: Some(source),
                    });
                }
            }
        }
    }
}
