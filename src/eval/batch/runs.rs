//! From the paths on the command line to a list of runs, the same on every machine.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::host::machine::Machine;

#[derive(Debug)]
pub struct Scenario {
    /// Its path from the current folder, or its absolute path if it lies elsewhere.
    pub name: String,
    pub file: PathBuf,
}

#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    pub scenario: &'a Scenario,
    /// From 1.
    pub repeat: u32,
}

/// One of `count` equal parts, from 1.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shard, Self::Err> {
        let parse =
            |(index, count): (&str, &str)| Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? });
        let shard = text.split_once('/').and_then(parse).filter(|shard| (1..=shard.count).contains(&shard.index));
        shard.ok_or("write it like 2/8; shards count from 1")
    }
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_scenario = |path: &PathBuf| {
        path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
            && !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".")
    };
    let entries = folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))?;
    let files = Vec::from_iter(entries.flatten().map(|entry| entry.path()).filter(is_scenario));
    ensure!(!files.is_empty(), "there is no .yaml file in {}; name the scenarios, or their folder", folder.display());
    Ok(files)
}

/// The scenarios at `paths` in order of name, each once. A folder stands for its YAML files. A base is none.
pub fn scenarios(machine: &Machine, paths: &[PathBuf], bases: &[PathBuf]) -> Result<Vec<Scenario>> {
    let bases = Vec::from_iter(bases.iter().filter_map(|base| base.canonicalize().ok()));
    let mut found = BTreeMap::new();
    for path in paths {
        for file in if path.is_dir() { files_in(path)? } else { vec![path.clone()] } {
            // Only its folder is resolved: a link to a scenario is a scenario of its own name.
            let file = machine.absolute(&file, &machine.cwd);
            let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
            let file = folder.zip(file.file_name()).map_or_else(|| file.clone(), |(folder, name)| folder.join(name));
            let name = file.strip_prefix(&machine.cwd).unwrap_or(&file);
            ensure!(file.to_str().is_some(), "the path {} is not UTF-8; rename it", file.display());
            if !file.canonicalize().is_ok_and(|real| bases.contains(&real)) {
                found.insert(name.display().to_string(), file);
            }
        }
    }
    ensure!(!found.is_empty(), "there is only the base; name at least one scenario");
    Ok(found.into_iter().map(|(name, file)| Scenario { name, file }).collect())
}

/// The shard's runs. Every scenario comes once before any comes again, so a batch cut short covers the most.
pub fn runs_of(scenarios: &[Scenario], repeats: NonZeroU32, shard: Shard) -> impl Iterator<Item = Run<'_>> {
    let all = (1..=repeats.get()).flat_map(|repeat| scenarios.iter().map(move |scenario| Run { scenario, repeat }));
    all.skip(shard.index - 1).step_by(shard.count)
}

impl Run<'_> {
    /// The name of its folder. The digest keeps apart scenarios whose files have the same name.
    pub fn key(&self) -> String {
        let stem = self.scenario.file.file_stem().unwrap_or_default().to_string_lossy();
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let stem = String::from_iter(stem.chars().take(60).map(plain));
        format!("{stem}-{}.{}", &super::fingerprint::of_text(&self.scenario.name)[..12], self.repeat)
    }

    /// Its model script in a folder of them: the scenario's own path, with the number of a later repeat.
    pub fn script_name(&self) -> PathBuf {
        let name = PathBuf::from(self.scenario.name.trim_start_matches('/'));
        if self.repeat == 1 { name } else { name.with_added_extension(self.repeat.to_string()) }
    }

    /// The script that it plays, given a file or a folder. In a folder, leading folders of its name may be left out.
    pub fn script_in(&self, given: &Path) -> PathBuf {
        if !given.is_dir() {
            return given.to_owned();
        }
        let names = [self.script_name(), Run { repeat: 1, ..*self }.script_name()];
        let mut candidates = (0..names[1].iter().count()).flat_map(|skipped| {
            names.iter().map(move |name| given.join(PathBuf::from_iter(name.iter().skip(skipped))))
        });
        candidates.find(|path| path.is_file()).unwrap_or_else(|| given.join(&names[1]))
    }
}
