//! The runs of a batch, and the names of their folders and scripts.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::scenarios::{OWN_FOLDER, Scenario};
use crate::eval::digest::Digest;

/// A config that goes on top of each scenario.
#[derive(Debug, Clone)]
pub struct Variant {
    pub name: String,
    pub file: PathBuf,
}

#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    pub scenario: &'a Scenario,
    pub variant: Option<&'a Variant>,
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

impl FromStr for Variant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Variant, Self::Err> {
        let (name, file) =
            text.split_once('=').filter(|(_, file)| !file.is_empty()).ok_or("write it like opus=opus.yaml")?;
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !(is_plain && (1..=60).contains(&name.len())) || name.starts_with('.') {
            return Err("a name has up to 60 letters, digits, `-`, `_` and `.`, and does not start with `.`");
        }
        Ok(Variant { name: name.into(), file: file.into() })
    }
}

/// The shard's runs. Every scenario comes once before any comes again, so a batch cut short covers the most.
pub fn runs_of<'a>(
    scenarios: &'a [Scenario],
    variants: Vec<Option<&'a Variant>>,
    repeats: NonZeroU32,
    shard: Shard,
) -> impl Iterator<Item = Run<'a>> {
    let round = scenarios.len() * variants.len();
    let run = move |index: usize| Run {
        scenario: &scenarios[index % round / variants.len()],
        variant: variants[index % variants.len()],
        repeat: (index / round) as u32 + 1,
    };
    (0..round * repeats.get() as usize).skip(shard.index - 1).step_by(shard.count).map(run)
}

fn plain(c: char) -> char {
    if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }
}

impl Run<'_> {
    pub fn title(&self) -> String {
        super::result::title(&self.scenario.name, self.variant.map(|variant| &*variant.name))
    }

    /// The scenario's path without its ending, or its folder's if it has one to itself.
    fn stem(&self) -> PathBuf {
        let stem = Path::new(self.scenario.name.trim_start_matches('/')).with_extension("");
        stem.parent()
            .filter(|folder| stem.ends_with(OWN_FOLDER) && *folder != Path::new(""))
            .unwrap_or(&stem)
            .to_owned()
    }

    fn key_from(&self, words: &str) -> String {
        let variant = self.variant.map(|variant| format!("@{}", variant.name)).unwrap_or_default();
        format!("{words}{variant}-{}.{}", &Digest::of(&self.scenario.name)[..12], self.repeat)
    }

    /// The name of its folder. The digest keeps apart scenarios whose paths read the same.
    pub fn key(&self) -> String {
        let words = String::from_iter(self.stem().to_string_lossy().chars().map(plain));
        self.key_from(&words[words.len().saturating_sub(80)..])
    }

    /// The first release left the folders out of it.
    pub fn first_key(&self) -> String {
        let stem = self.scenario.file.file_stem().unwrap_or_default().to_string_lossy();
        self.key_from(&String::from_iter(stem.chars().take(60).map(plain)))
    }

    fn numbered(&self, name: &Path) -> PathBuf {
        if self.repeat == 1 { name.to_owned() } else { name.with_added_extension(self.repeat.to_string()) }
    }

    /// Its model script in a folder of them: its variant, the scenario's own path, and the number of a later repeat.
    pub fn script_name(&self) -> PathBuf {
        let variant = Path::new(self.variant.map_or("", |variant| &variant.name));
        variant.join(self.numbered(self.scenario.name.trim_start_matches('/').as_ref()))
    }

    /// The script that it plays, given a file or a folder. In a folder, its variant, its number and leading folders
    /// of its name may be left out.
    pub fn script_in(&self, given: &Path) -> PathBuf {
        if !given.is_dir() {
            return given.to_owned();
        }
        let names =
            [PathBuf::from(self.scenario.name.trim_start_matches('/')), self.stem().with_added_extension("yaml")];
        let tails = |skipped: usize| names.iter().map(move |name| PathBuf::from_iter(name.iter().skip(skipped)));
        let tails =
            Vec::from_iter((0..names[0].iter().count()).flat_map(tails).flat_map(|it| [self.numbered(&it), it]));
        let folders = self.variant.map(|variant| given.join(&variant.name)).into_iter().chain([given.to_owned()]);
        let mut candidates = folders.flat_map(|folder| tails.iter().map(move |tail| folder.join(tail)));
        candidates.find(|path| path.is_file()).unwrap_or_else(|| given.join(Run { repeat: 1, ..*self }.script_name()))
    }
}
