//! From the paths on the command line to a list of scenarios, the same on every machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::output::is_output;
use crate::config::yaml::{Document, read_text};
use crate::host::machine::Machine;
use crate::host::paths::real;

/// A folder that holds this is one scenario, and the rest of it is that scenario's files.
pub const OWN_FOLDER: &str = "scenario";

#[derive(Debug)]
pub struct Scenario {
    /// Its path from the current folder, or its absolute path if it lies elsewhere.
    pub name: String,
    pub file: PathBuf,
    /// It lay below a folder that was named, so it may yet turn out to be a part of some fixture.
    is_nested: bool,
}

#[derive(Default)]
pub struct Found {
    /// By name.
    pub scenarios: BTreeMap<String, Scenario>,
    /// The YAML files in nested folders that are no scenarios.
    pub passed_over: Vec<PathBuf>,
}

struct Search<'a> {
    machine: &'a Machine,
    /// Real paths that are something else to the batch, such as a base or the scripts.
    others: &'a [PathBuf],
    found: Found,
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
}

/// A slip in a key, or in the YAML, must make a scenario fail and not vanish.
fn looks_like_scenario(file: &Path) -> bool {
    let is_telling = |key: &str| {
        strsim::damerau_levenshtein(&key.to_lowercase(), "prompt") <= 1 && key != "prompts" || key == "checks"
    };
    let Ok(text) = read_text(file) else { return false };
    match Document::parse(file.display().to_string(), text.clone()) {
        Ok(document) => {
            let is_transcript = document.value.get("exit_code").is_some();
            !is_transcript && document.value.as_object().into_iter().flatten().any(|(key, _)| is_telling(key))
        }
        Err(_) => text.lines().filter_map(|line| line.split_once(':')).any(|(key, _)| is_telling(key)),
    }
}

impl Search<'_> {
    fn add(&mut self, file: &Path, is_nested: bool) -> Result<()> {
        // Only its folder is resolved: a link to a scenario is a scenario of its own name.
        let file = self.machine.absolute(file, &self.machine.cwd);
        let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
        let file = folder.zip(file.file_name()).map_or_else(|| file.clone(), |(folder, name)| folder.join(name));
        ensure!(file.to_str().is_some(), "the path {} is not UTF-8; rename it", file.display());
        let name = file.strip_prefix(&self.machine.cwd).unwrap_or(&file).display().to_string();
        if !self.others.contains(&real(&file)) {
            self.found.scenarios.entry(name.clone()).or_insert(Scenario { name, file, is_nested }).is_nested &=
                is_nested;
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, is_nested: bool) -> Result<()> {
        let entries = match folder.read_dir() {
            Err(_) if is_nested => return Ok(()),
            entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
        };
        let entries = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let (folders, files): (Vec<_>, Vec<_>) = entries.partition(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        let files = Vec::from_iter(files.iter().map(std::fs::DirEntry::path).filter(|path| is_yaml(path)));
        if let Some(own) = files.iter().find(|file| is_nested && file.file_stem().is_some_and(|it| it == OWN_FOLDER)) {
            return self.add(own, true);
        }
        for file in files {
            if !is_nested || looks_like_scenario(&file) {
                self.add(&file, is_nested)?;
            } else if !self.others.contains(&real(&file)) {
                self.found.passed_over.push(file);
            }
        }
        for inner in folders.iter().map(std::fs::DirEntry::path) {
            if !(inner.ends_with("node_modules") || self.others.contains(&inner) || is_output(&inner)) {
                self.add_folder(&inner, true)?;
            }
        }
        Ok(())
    }
}

impl Found {
    /// A folder stands for the YAML files in it, and for the scenarios below it.
    pub fn at(machine: &Machine, paths: &[PathBuf], others: &[PathBuf]) -> Result<Found> {
        let mut search = Search { machine, others, found: Found::default() };
        for path in paths {
            match path.canonicalize().ok().filter(|path| path.is_dir()) {
                Some(folder) => search.add_folder(&folder, false)?,
                None => search.add(path, false)?,
            }
        }
        ensure!(
            !search.found.scenarios.is_empty(),
            "there is no scenario there; name a .yaml file that is no base or variant, or a folder with some"
        );
        Ok(search.found)
    }

    /// Forgets what was found in these real folders, which hold what scenarios are made of.
    pub fn leave_out(&mut self, folders: &std::collections::HashSet<PathBuf>) {
        let is_material = |file: &Path| file.ancestors().any(|above| folders.contains(above));
        self.scenarios.retain(|_, scenario| !(scenario.is_nested && is_material(&scenario.file)));
        self.passed_over.retain(|file| !is_material(file));
        self.passed_over.sort();
    }
}
