//! The formatter: which files it takes, what formats each kind, and how the result is put in place.

mod jail;
mod markdown;
mod outside;
mod rust;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::project;
use super::settings::read_text;
use crate::host::machine::Machine;

pub const SIZE_LIMIT: u64 = 8 << 20;

/// The user's map from extensions to commands, in brig's config folder.
pub const USER_FILE: &str = "formatters.yaml";

pub enum Formatting {
    /// By the formatter of this name.
    Formatted(String),
    Unchanged,
    Skipped(&'static str),
}

#[derive(Debug, Clone)]
enum Formatter {
    Markdown,
    Mdx,
    Rust,
    /// A program and its arguments, in which `{}` stands for the file's path.
    Command(String, Vec<String>),
}

pub struct Formatters<'a> {
    machine: &'a Machine,
    by_extension: BTreeMap<String, Formatter>,
}

impl<'a> Formatters<'a> {
    /// The built-in formatters, and over them the user's.
    pub fn load(machine: &'a Machine) -> Result<Formatters<'a>> {
        let built_in = [
            ("md", Formatter::Markdown),
            ("markdown", Formatter::Markdown),
            ("mdx", Formatter::Mdx),
            ("rs", Formatter::Rust),
            ("go", Formatter::Command("gofmt".into(), Vec::new())),
        ];
        let by_extension = built_in.into_iter().map(|(extension, formatter)| (extension.into(), formatter)).collect();
        let mut formatters = Formatters { machine, by_extension };
        let path = machine.config_dir().join(USER_FILE);
        read_text(&path).and_then(|text| formatters.add(&text.unwrap_or_default())).with_context(|| {
            format!("cannot use {}, whose lines should look like `py: ruff format -`", path.display())
        })?;
        Ok(formatters)
    }

    fn add(&mut self, yaml: &str) -> Result<()> {
        let commands: Option<BTreeMap<String, Option<String>>> = serde_yaml::from_str(super::split_mark(yaml).1)?;
        for (extension, command) in commands.unwrap_or_default() {
            let extension = extension.trim_start_matches(['*', '.']);
            ensure!(!extension.contains('.'), "`{extension}` is more than the part after a name's last dot");
            let command = command.filter(|command| !matches!(command.as_str(), "off" | "false")).unwrap_or_default();
            let words = shlex::split(&command).with_context(|| format!("`{command}` has an open quote"))?;
            match words.split_first() {
                Some((program, args)) => {
                    self.by_extension.insert(extension.into(), Formatter::Command(program.clone(), args.to_vec()))
                }
                None => self.by_extension.remove(extension),
            };
        }
        Ok(())
    }

    fn for_path(&self, path: &Path) -> Option<&Formatter> {
        self.by_extension.get(path.extension()?.to_str()?)
    }

    /// Formats a file in place. After an error the file is as it was. `force` overrides the ignore files.
    pub fn rewrite(&self, path: &Path, force: bool) -> Result<Formatting> {
        let Some(formatter) = self.for_path(path) else {
            return Ok(Formatting::Skipped("no formatter for its extension"));
        };
        let real = self.locate(path)?;
        if !force && (is_ignored(&real)? || is_ignored(&self.machine.cwd.join(path))?) {
            return Ok(Formatting::Skipped("an ignore file lists it"));
        }
        let before = read(&real)?;
        let after = formatter.format(self.machine, &real, &before)?;
        if after == before {
            return Ok(Formatting::Unchanged);
        }
        project::check_writable(&real)?;
        ensure!(self.locate(path)? == real && read(&real)? == before, "it changed while it was being formatted");
        project::replace(&real, &after).context("cannot write it")?;
        Ok(Formatting::Formatted(formatter.name().into()))
    }

    /// The formatted text of a file, or of stdin, taken as a file with this extension.
    pub fn preview(&self, extension: &str, path: Option<&Path>, force: bool) -> Result<Vec<u8>> {
        let formatter = self.by_extension.get(extension).with_context(|| format!("{USER_FILE} turns it off"))?;
        let Some(path) = path else {
            let source = super::read_limited(std::io::stdin(), SIZE_LIMIT)?;
            return formatter.format(self.machine, &self.machine.cwd.join("stdin").with_extension(extension), &source);
        };
        let real = self.locate(path)?;
        let source = read(&real)?;
        if !force && is_ignored(&real)? { Ok(source) } else { formatter.format(self.machine, &real, &source) }
    }

    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let cwd = &self.machine.cwd;
        project::resolve_within(project::root(cwd).unwrap_or(cwd), &cwd.join(path))
    }
}

impl Formatter {
    fn name(&self) -> &str {
        match self {
            Formatter::Markdown | Formatter::Mdx => "markdown",
            Formatter::Rust => "rustfmt",
            Formatter::Command(program, _) => program,
        }
    }

    fn format(&self, machine: &Machine, path: &Path, source: &[u8]) -> Result<Vec<u8>> {
        let args = match self {
            Formatter::Markdown | Formatter::Mdx => {
                let text = str::from_utf8(source).context("it is not UTF-8 text")?;
                return Ok(markdown::format(text, matches!(self, Formatter::Mdx))?.into_bytes());
            }
            Formatter::Rust => vec!["--edition".into(), rust::edition(path)],
            Formatter::Command(_, args) => args.iter().map(|arg| arg.replace("{}", &path.to_string_lossy())).collect(),
        };
        outside::format(machine, self.name(), args, path, source)
    }
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    crate::host::files::read_regular(path, SIZE_LIMIT)
}

fn is_ignored(path: &Path) -> Result<bool> {
    let Some(root) = path.parent().and_then(project::root) else { return Ok(false) };
    let mut rules = gix::ignore::Search::default();
    for file in project::IGNORE_FILES.map(|name| root.join(name)).iter().filter(|file| file.exists()) {
        let text = read_text(file).with_context(|| format!("cannot read {}", file.display()))?.unwrap_or_default();
        rules.add_patterns_buffer(super::split_mark(&text).1.as_bytes(), file, None, Default::default())?;
    }
    // The file's own verdict counts, or else that of the nearest folder that has one.
    let verdict = |(depth, path): (usize, &Path)| {
        let path = Some(path.as_os_str().as_encoded_bytes()).filter(|path| !path.is_empty())?;
        let found = rules.pattern_matching_relative_path(path.into(), Some(depth > 0), Default::default())?;
        Some(!found.pattern.is_negative())
    };
    Ok(path.strip_prefix(root)?.ancestors().enumerate().find_map(verdict) == Some(true))
}
