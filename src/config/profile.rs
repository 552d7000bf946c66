//! Finding a profile, and those that it extends: built in, the user's own, or at a path.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::yaml::{self, Document};
use crate::host::machine::Machine;
use crate::host::text::nearest;

/// The folder that the embedded files appear to be in.
const BUILT_IN: &str = "<built-in>";

macro_rules! embed {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../profiles/", $name)))),*] };
}

const EMBEDDED: &[(&str, &str)] = embed!(
    "default.yaml",
    "readonly.yaml",
    "crankfix.yaml",
    "suite.yaml",
    "crankfix.md",
    "memory.yaml",
    "registry.crankfix.json",
    "registry.suite.json"
);

/// A named set of config layers.
#[derive(Debug, Clone)]
pub struct Profile {
    /// A name, or an absolute path: what finds this profile again.
    pub name: String,
    /// The file that it comes from, unless it is built in.
    pub path: Option<PathBuf>,
    /// Its documents, each with its folder, from the one that extends nothing to its own.
    pub(super) chain: Vec<(Document, PathBuf)>,
}

fn embedded(path: &Path) -> Option<&'static str> {
    let name = path.strip_prefix(BUILT_IN).ok()?;
    EMBEDDED.iter().find(|(embedded, _)| name == Path::new(embedded)).map(|(_, text)| *text)
}

pub fn is_built_in(path: &Path) -> bool {
    embedded(path).is_some()
}

/// The text of a file that a config names, on disk or embedded.
pub fn read_resource(path: &Path) -> Result<String> {
    embedded(path).map_or_else(|| yaml::read_text(path), |text| Ok(text.to_owned()))
}

/// A YAML or JSON file that a config names.
pub fn read_document(path: &Path) -> Result<Document> {
    Document::parse(path.display().to_string(), read_resource(path)?)
}

fn user_folder(machine: &Machine) -> PathBuf {
    machine.config_dir().join("profiles")
}

pub fn profile_names(machine: &Machine) -> BTreeSet<String> {
    let own = std::fs::read_dir(user_folder(machine))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let files = EMBEDDED.iter().map(|(name, _)| name.to_string()).filter(|name| name != "memory.yaml").chain(own);
    files.filter_map(|file| Some(file.strip_suffix(".yaml").or(file.strip_suffix(".yml"))?.to_owned())).collect()
}

fn is_path(name: &str) -> bool {
    name.contains('/') || name.ends_with(".yaml") || name.ends_with(".yml")
}

/// The user's own wins over a built-in one, except from within itself: so `default.yaml` can extend `default`.
fn locate(machine: &Machine, name: &str, folder: &Path, asker: Option<&Path>) -> Result<PathBuf> {
    if is_path(name) {
        let path = machine.absolute(Path::new(name), folder);
        return Ok(path.canonicalize().unwrap_or(path));
    }
    let built_in =
        Some(Path::new(BUILT_IN).join(format!("{name}.yaml"))).filter(|path| is_built_in(path) && name != "memory");
    let own = ["yaml", "yml"]
        .into_iter()
        .map(|ending| user_folder(machine).join(format!("{name}.{ending}")))
        .find(|path| path.exists());
    let prefers_built_in = asker.is_some_and(|asker| is_built_in(asker) || Some(asker) == own.as_deref());
    if let Some(path) = if prefers_built_in { built_in.or(own) } else { own.or(built_in) } {
        return Ok(path);
    }
    let names = profile_names(machine);
    let guess = nearest(name, names.iter().map(String::as_str))
        .map(|near| format!(" Did you mean `{near}`?"))
        .unwrap_or_default();
    bail!(
        "there is no profile `{name}`.{guess} The profiles are {}; your own go in {}",
        Vec::from_iter(names).join(", "),
        user_folder(machine).display()
    )
}

impl Profile {
    /// The profile of this name, or at this path.
    pub fn find(machine: &Machine, name: &str) -> Result<Profile> {
        Profile::find_from(machine, name, &machine.cwd)
    }

    pub(super) fn find_from(machine: &Machine, name: &str, folder: &Path) -> Result<Profile> {
        let first = locate(machine, name, folder, None)?;
        let (mut chain, mut seen, mut next) = (Vec::new(), Vec::<PathBuf>::new(), Some(first.clone()));
        while let Some(path) = next {
            let circle =
                || seen.iter().chain([&path]).map(|path| path.display().to_string()).collect::<Vec<_>>().join(" -> ");
            ensure!(!seen.contains(&path), "`extends` goes in a cycle: {}; remove one of them", circle());
            let document = read_document(&path)?;
            let folder = path.parent().unwrap_or(folder).to_owned();
            let parent = document.value["extends"].as_str().map(|parent| locate(machine, parent, &folder, Some(&path)));
            next = parent.transpose().map_err(|error| document.blame(&yaml::Problem::at("extends", error)))?;
            chain.insert(0, (document, folder));
            seen.push(path);
        }
        let name = if is_path(name) { first.display().to_string() } else { name.to_owned() };
        Ok(Profile { name, path: Some(first).filter(|path| !is_built_in(path)), chain })
    }

    /// Its name without folder or ending.
    pub fn label(&self) -> &str {
        self.path.as_ref().and_then(|path| path.file_stem()?.to_str()).unwrap_or(&self.name)
    }

    /// A gate's memory lies beside its profile, and is YAML too.
    pub fn is_gate_memory(&self) -> bool {
        self.chain.last().is_some_and(|(document, _)| document.value.get("rules").is_some())
    }

    pub fn description(&self) -> Option<&str> {
        self.chain.last()?.0.value["description"].as_str()
    }

    /// The files on disk that it is made of.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.chain.iter().map(|(document, _)| Path::new(&document.name)).filter(|path| !is_built_in(path))
    }
}
