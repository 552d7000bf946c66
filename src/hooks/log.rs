//! The hooks' JSONL logs: one file for each day and command. A log that cannot be written stops nothing.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::host::machine::Machine;

const FORMAT_VERSION: u32 = 1;
const ROTATE_ABOVE: u64 = 10 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Level {
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    Error,
}

impl Level {
    pub fn word(self) -> &'static str {
        ["debug", "info", "warn", "error"][self as usize]
    }
}

pub struct Log {
    /// `None` when logging is off.
    threshold: Option<Level>,
    command: String,
    started: Instant,
}

pub fn folder(machine: &Machine) -> PathBuf {
    machine.state_dir().join("logging")
}

impl Log {
    /// `command` is one of brig's own words, and becomes part of the file's name.
    pub fn new(threshold: Option<Level>, command: impl Into<String>) -> Log {
        Log { threshold, command: command.into(), started: Instant::now() }
    }

    /// Appends a line with those of the object's `fields` that are not null.
    pub fn write(&self, level: Level, message: &str, fields: impl FnOnce() -> Value) {
        if self.threshold.is_some_and(|threshold| level >= threshold)
            && let Err(error) = self.append(level, message, fields())
        {
            crate::host::text::say(format_args!("{error:#}"));
        }
    }

    fn append(&self, level: Level, message: &str, fields: Value) -> Result<()> {
        let elapsed = self.started.elapsed();
        let now = jiff::ZonedDateTime::now();
        let mut line = json!({
            "time": now.strftime("%Y-%m-%dT%H:%M:%S%.3f%:z").to_string(),
            "level": level.word().to_uppercase(),
            "msg": message,
            "v": FORMAT_VERSION,
            "hook": self.command,
            "duration_ms": elapsed.as_millis() as u64,
        });
        for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            line[name] = value.clone();
        }
        let folder = folder(&Machine::current()?);
        let path = folder.join(format!("{}_{}.jsonl", now.strftime("%Y%m%d"), self.command));
        let write = || {
            crate::host::files::create_private(&folder)?;
            // A link, unlike a rename, cannot replace the file that a parallel hook has just rotated.
            if fs::metadata(&path).is_ok_and(|file| file.len() > ROTATE_ABOVE)
                && fs::hard_link(&path, path.with_added_extension(now.timestamp().as_second().to_string())).is_ok()
            {
                fs::remove_file(&path)?;
            }
            // One write, so that the lines of parallel hooks do not mix.
            let mut file = fs::OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
            file.write_all(format!("{line}\n").as_bytes())
        };
        write().with_context(|| format!("cannot write the log {}", path.display()))
    }
}

/// Removes the logs last written more than `age` ago, or all of them, and returns how many.
pub fn clean(machine: &Machine, age: Option<Duration>) -> Result<usize> {
    let folder = folder(machine);
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let mut removed = 0;
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let rotated = name.rsplit_once(".jsonl.").is_some_and(|(_, seconds)| seconds.parse::<u64>().is_ok());
        let file = entry.metadata()?;
        let idle = file.modified()?.elapsed().unwrap_or_default();
        if (rotated || name.ends_with(".jsonl")) && file.is_file() && age.is_none_or(|age| idle >= age) {
            fs::remove_file(entry.path()).with_context(|| format!("cannot remove {}", entry.path().display()))?;
            removed += 1;
        }
    }
    Ok(removed)
}
