//! One thing that a jail is allowed beyond its profile, and the files in which such things are kept.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Layers;
use super::hosts::{Ports, Published, Rule};
use super::yaml::Document;
use crate::host::files::{create_private, write_atomic};
use crate::host::machine::Machine;
use crate::host::text::{shell_word, shown};

const FILE: &str = "allowed.yaml";
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Allowance {
    Host(Rule),
    HostPort(Ports),
    Publish(Published),
    /// Paths are absolute.
    Read(PathBuf),
    Write(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Flag,
    /// By `brig allow --save`, for this folder.
    Saved(PathBuf),
    /// In the session with this id.
    Session(String),
}

/// A file of allowances: the user's saved ones in brig's config, or one session's in its record.
pub struct AllowanceFile(PathBuf);

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    version: u32,
    #[serde(default)]
    folders: BTreeMap<PathBuf, Vec<Allowance>>,
}

impl Allowance {
    /// Its flag, its key in a config, and its value in both.
    fn parts(&self) -> (&'static str, &'static str, String) {
        match self {
            Allowance::Host(rule) => ("--allow-domain", "sandbox.network.allowed_domains", rule.to_string()),
            Allowance::HostPort(ports) => ("--host-port", "sandbox.network.host_ports", ports.to_string()),
            Allowance::Publish(ports) => ("--publish", "sandbox.network.publish", ports.to_string()),
            Allowance::Read(path) => ("--allow-read", "sandbox.filesystem.allow_read", path.display().to_string()),
            Allowance::Write(path) => ("--allow-write", "sandbox.filesystem.allow_write", path.display().to_string()),
        }
    }

    pub fn add_to(&self, layers: &mut Layers) {
        let (_, key, value) = self.parts();
        layers.extend(key, [value]);
    }

    pub fn path(&self) -> Option<&Path> {
        if let Allowance::Read(path) | Allowance::Write(path) = self { Some(path) } else { None }
    }

    /// As a command that starts a jail takes it.
    pub fn flag(&self) -> String {
        let (flag, _, value) = self.parts();
        format!("{flag} {}", shell_word(&value))
    }

    /// As `brig allow` takes them.
    pub fn words(all: &[Allowance]) -> String {
        Vec::from_iter(all.iter().map(Allowance::to_string)).join(" ")
    }

    pub fn flags(all: &[Allowance]) -> String {
        Vec::from_iter(all.iter().map(Allowance::flag)).join(" ")
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Allowance::Host(rule) => f.write_str(&shell_word(&rule.to_string())),
            other => f.write_str(&other.flag()),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Flag => f.write_str("from the command line"),
            Origin::Saved(folder) => write!(f, "saved for {}", shown(folder)),
            Origin::Session(id) => write!(f, "allowed in session {id}"),
        }
    }
}

impl AllowanceFile {
    pub fn saved(machine: &Machine) -> AllowanceFile {
        AllowanceFile::in_folder(&machine.config_dir())
    }

    pub fn in_folder(folder: &Path) -> AllowanceFile {
        AllowanceFile(folder.join(FILE))
    }

    /// Its path, if that is a link, which may lead to a folder that a jail has.
    pub fn link(self) -> Option<PathBuf> {
        Some(self.0).filter(|path| path.is_symlink())
    }

    fn load(&self) -> Result<Content> {
        if !self.0.exists() {
            return Ok(Content::default());
        }
        let content: Content = Document::read(&self.0)?.to()?;
        ensure!(content.version <= FORMAT_VERSION, "{} was written by a newer brig; upgrade", shown(&self.0));
        Ok(content)
    }

    /// Those that hold in the real path `folder`, each with the folder, at or above it, that it is kept for.
    pub fn around(&self, folder: &Path) -> Result<Vec<(Allowance, PathBuf)>> {
        let above = self.load()?.folders.into_iter().filter(|(top, _)| top.is_absolute() && folder.starts_with(top));
        Ok(above.flat_map(|(top, all)| all.into_iter().map(move |allowance| (allowance, top.clone()))).collect())
    }

    fn edit(&self, change: impl FnOnce(&mut BTreeMap<PathBuf, Vec<Allowance>>)) -> Result<()> {
        let edit = || {
            let parent = self.0.parent().context("it is in no folder")?;
            create_private(parent)?;
            let _lock = crate::host::files::lock(&parent.join(".allowed.lock"))?;
            let mut folders = self.load()?.folders;
            change(&mut folders);
            folders.retain(|_, all| !all.is_empty());
            let content = serde_json::to_value(Content { version: FORMAT_VERSION, folders })?;
            // People keep their config in a repository, and link to it.
            let real = crate::host::paths::real(&self.0);
            anyhow::Ok(write_atomic(&real, crate::host::yaml_out::document(&content).as_bytes())?)
        };
        edit().with_context(|| format!("cannot change {}", shown(&self.0)))
    }

    pub fn add(&self, folder: &Path, allowances: &[Allowance]) -> Result<()> {
        self.edit(|folders| {
            let kept = folders.entry(folder.to_owned()).or_default();
            for allowance in allowances {
                kept.retain(|other| other != allowance);
                kept.push(allowance.clone());
            }
        })
    }

    /// Removes them wherever they hold in `folder`.
    pub fn remove(&self, folder: &Path, allowances: &[Allowance]) -> Result<()> {
        self.edit(|folders| {
            let above = folders.iter_mut().filter(|(top, _)| folder.starts_with(top));
            above.for_each(|(_, kept)| kept.retain(|allowance| !allowances.contains(allowance)));
        })
    }
}
