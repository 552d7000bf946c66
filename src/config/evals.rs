//! The keys that make a session an eval: `setup` and `checks`. Their doc comments are the descriptions in `brig schema`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use regex_lite::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::hosts::{Ports, Rule};
use super::rules::require;
use super::yaml::Problem;
use super::{Config, Seconds};
use crate::host::text::clip;

/// Commands that ready the project before the agent starts.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setup {
    /// Shell commands, each in a jail of its own.
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "Commands")]
    pub run: Vec<String>,
    /// The hosts that they may reach. The agent does not get these.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub allowed_domains: Vec<Rule>,
    /// Ports of the host's loopback for them, beside the agent's.
    #[serde(default)]
    pub host_ports: Vec<Ports>,
    /// For each command.
    pub timeout: Option<Seconds>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a command, or a list of them; put one that holds `: ` in quotes")]
enum Commands {
    One(String),
    Several(Vec<String>),
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(match Commands::deserialize(deserializer)? {
        Commands::One(command) => vec![command],
        Commands::Several(commands) => commands,
    })
}

/// Something that must hold once the agent has finished. It has one of `run`, `transcript` and `judge`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    pub name: Option<String>,
    /// A shell command that must succeed, in a fresh jail, on a copy of the agent's result.
    pub run: Option<String>,
    /// With `run`: a folder or file that is laid over that copy. The agent never sees it.
    pub files: Option<PathBuf>,
    /// With `run`: the hosts that it may reach.
    #[schemars(with = "Vec<String>")]
    pub allowed_domains: Vec<Rule>,
    /// With `run`.
    pub timeout: Option<Seconds>,
    pub transcript: Option<Search>,
    /// A statement about the run, which a model must find true.
    pub judge: Option<String>,
    /// With `judge`: its model, in place of `user.oracle_model`.
    pub model: Option<String>,
}

/// Regular expressions that are looked for in the transcript.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    pub has: Option<String>,
    pub lacks: Option<String>,
    /// The one kind of entry to look in. Without it, all but the user's words count.
    #[serde(rename = "in")]
    pub within: Option<EntryKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    User,
    Assistant,
    Thinking,
    Tool,
    Result,
    Hook,
}

/// `^` and `$` match at each line.
pub fn pattern(written: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(written).multi_line(true).build()
}

impl Check {
    /// Its name, or else the start of what it checks.
    pub fn label(&self) -> String {
        let searched = self.transcript.iter().flat_map(|search| [("has", &search.has), ("lacks", &search.lacks)]);
        let searched = Vec::from_iter(searched.filter_map(|(verb, text)| Some(format!("{verb} {}", text.as_ref()?))));
        let subject = self.run.clone().or_else(|| self.judge.clone()).unwrap_or_else(|| searched.join(", "));
        self.name.clone().unwrap_or_else(|| clip(subject.trim().lines().next().unwrap_or_default(), 80).into_owned())
    }

    fn validate(&self, at: &str) -> Result<(), Problem> {
        let kinds = [self.run.is_some(), self.transcript.is_some(), self.judge.is_some()];
        let kinds = kinds.into_iter().filter(|is_given| *is_given).count();
        require(kinds > 0, at, "this check has no kind; give it `run`, `transcript` or `judge`")?;
        require(kinds == 1, at, "a check has only one of `run`, `transcript` and `judge`; split it")?;
        for (key, is_given, kind, has_kind) in [
            ("files", self.files.is_some(), "run", self.run.is_some()),
            ("allowed_domains", !self.allowed_domains.is_empty(), "run", self.run.is_some()),
            ("timeout", self.timeout.is_some(), "run", self.run.is_some()),
            ("model", self.model.is_some(), "judge", self.judge.is_some()),
        ] {
            require(!is_given || has_kind, &format!("{at}.{key}"), format_args!("is only for a check with `{kind}`"))?;
        }
        for (key, text) in [("name", &self.name), ("run", &self.run), ("judge", &self.judge), ("model", &self.model)] {
            require(text.as_ref().is_none_or(|text| !text.trim().is_empty()), &format!("{at}.{key}"), "is empty")?;
        }
        if let Some(files) = &self.files {
            let missing = format_args!("there is no folder or file {}; fix the path", files.display());
            require(files.is_dir() || files.is_file(), &format!("{at}.files"), missing)?;
        }
        self.transcript.as_ref().map_or(Ok(()), |search| search.validate(&format!("{at}.transcript")))
    }
}

impl Search {
    fn validate(&self, at: &str) -> Result<(), Problem> {
        require(self.has.is_some() || self.lacks.is_some(), at, "needs a pattern under `has` or `lacks`")?;
        for (key, written) in [("has", &self.has), ("lacks", &self.lacks)] {
            let (at, Some(written)) = (format!("{at}.{key}"), written) else { continue };
            require(!written.is_empty(), &at, "is empty")?;
            require(
                !written.contains(|c: char| c.is_control() && !"\n\r\t".contains(c)),
                &at,
                "has a control character, as `\\b` is in double quotes; put the pattern in single quotes",
            )?;
            pattern(written).map_err(|error| {
                Problem::at(
                    &at,
                    format_args!(
                        "this is not a regular expression: {error}; put `\\` before a sign that stands for itself"
                    ),
                )
            })?;
        }
        Ok(())
    }
}

/// The checks of one file.
pub fn validate_checks(checks: &[Check]) -> Result<(), Problem> {
    let mut names = HashSet::new();
    for (index, check) in checks.iter().enumerate() {
        check.validate(&format!("checks.{index}"))?;
        let is_new = check.name.as_ref().is_none_or(|name| names.insert(name));
        require(is_new, &format!("checks.{index}.name"), "another check has this name; rename one")?;
    }
    Ok(())
}

impl Config {
    pub fn fixture_folder(&self) -> Option<&Path> {
        self.project.as_ref()?.from.as_deref()
    }

    /// Whether its runs start from a project that is prepared once.
    pub fn has_fixture(&self) -> bool {
        self.fixture_folder().is_some() || self.setup.is_some()
    }

    /// What the checks lay over the result.
    pub fn check_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.checks.iter().filter_map(|check| check.files.as_ref())
    }
}
