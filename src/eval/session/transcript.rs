//! The transcript: a header, entries as they happen, and a footer. Each piece is one write, so what
//! has been written is a valid document at any moment.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Options;
use super::stdout::StdoutWriter;
use crate::agent::Agent;
use crate::agent::protocol::Start;
use crate::config::without_unset;
use crate::host::progress::Progress;
use crate::host::yaml_out;
use crate::plan::Plan;

/// The copy in the session's record, in the `jsonl` format.
pub const FILE: &str = "transcript.jsonl";
/// Beside it, in the same format: the whole of the texts that were cut, for the checks' patterns.
pub const UNCUT: &str = "uncut.jsonl";
const UNCUT_LIMIT: u64 = 256 << 20;
const FORMAT_VERSION: u32 = 1;
/// Entries that wait for the agent's first message, before the header goes out without it.
const WAITING_LIMIT: usize = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Yaml,
    /// One JSON object a line, with `event`: header, entry or footer.
    Jsonl,
}

/// Explains the format to a model that grades a transcript.
pub fn legend() -> Value {
    json!({
        "header": "`project` is the folder that the agent worked in, and `transcript` is the agent's own full log. Both outlive the run.",
        "entries": "In order: `user` and `assistant` messages, `thinking`, `tool` calls, their `result` (matched by `id`), `hook` runs, a `compaction` where a summary replaced the agent's memory, and the synthetic user's `oracle` decisions. `subagent_of` is the id of the Agent call that made a call.",
        "tool fields": "`path` for Read, Write and Edit, with the `content` that was written or the `old` and `new` text; `command` for Bash; `pattern` for Glob and Grep; the main fields of the task tools; and the whole `input` for any other.",
        "not recorded": "The contents of files that were read, subagents' text, and the results of successful calls other than Bash, AskUserQuestion and ExitPlanMode. Long results and file texts lose their middle.",
        "footer": "`status` says how the session ended, and `passed` and `checks` what its checks found. `files_written`, `files_edited` and `files_read` are what the agent asked for, `files_changed` is what changed on disk, and `denied` is what the jail refused.",
    })
}

/// Whether a file that starts with `head` is a transcript, in either format.
pub fn is_transcript(head: &[u8]) -> bool {
    let has = |text: &str| memchr::memmem::find(head, text.as_bytes()).is_some();
    head.starts_with(b"---\n") && has("\noracle_model: ") && has("\nrecord: ")
        || head.starts_with(br#"{"event":"header","#) && has(r#""oracle_model":"#)
}

pub struct Transcript {
    format: Format,
    /// Until it has been written, with the entries that wait for it.
    header: Option<(Value, Vec<Value>)>,
    agent: &'static dyn Agent,
    agent_config: PathBuf,
    workspace: PathBuf,
    agent_log: Option<PathBuf>,
    copy: Option<File>,
    copy_path: PathBuf,
    pub(super) stdout: StdoutWriter,
    pub(super) progress: Progress,
}

impl Transcript {
    /// `project` is where the files will be as the agent left them.
    pub(super) fn new(plan: &Plan, project: &Path, format: Format) -> Transcript {
        let (agent, facts, progress, copy_path) =
            (plan.agent, &plan.record.facts, Progress::new(), plan.record.dir.join(FILE));
        let files: Vec<String> = plan.config_files.iter().map(|file| file.display().to_string()).collect();
        let header = json!({
            "session": null, agent.version_key(): null, "model": plan.config.model, "oracle_model": plan.oracle_model(),
            "config": if let [only] = &files[..] { json!(only) } else { json!(files) },
            "project": project.to_string_lossy(), "tmp": plan.kept_tmp().as_deref().map(Path::to_string_lossy),
            "transcript": null, "record": facts.id, "version": FORMAT_VERSION, "legend": legend(),
        });
        Transcript {
            format,
            header: Some((header, Vec::new())),
            agent,
            agent_config: plan.agent_config_on_host().unwrap_or_default(),
            workspace: facts.workspace.clone(),
            agent_log: None,
            stdout: StdoutWriter::start(progress.clone()),
            progress,
            copy: File::create(&copy_path).ok(),
            copy_path,
        }
    }

    /// Writes the header, if that is still to do, with what the agent's first message tells.
    pub fn open(&mut self, start: &Start) -> io::Result<()> {
        let Some((mut header, waiting)) = self.header.take() else { return Ok(()) };
        // It goes into a path that a grader will read, so it must be nothing but an id.
        let session = start.session.as_deref().filter(|id| crate::host::text::is_id(id));
        let named = start.log.as_ref().map(|log| self.agent_config.join(log));
        self.agent_log = named.or_else(|| self.agent.own_log(&self.agent_config, &self.workspace, session?));
        header["session"] = session.into();
        header["transcript"] = self.agent_log.as_ref().map(|path| path.to_string_lossy()).into();
        header[self.agent.version_key()] = start.version.as_deref().into();
        header["model"] = start.model.as_deref().map_or(header["model"].take(), Value::from);
        self.write("header", &without_unset(&header, 1))?;
        waiting.iter().try_for_each(|entry| self.write("entry", entry))
    }

    pub fn add(&mut self, entry: Value) -> io::Result<()> {
        match &mut self.header {
            Some((_, waiting)) if waiting.len() < WAITING_LIMIT => waiting.push(entry),
            _ => self.open(&Start::default()).and_then(|()| self.write("entry", &entry))?,
        }
        Ok(())
    }

    pub fn add_uncut(&self, entry: &Value) -> io::Result<()> {
        let mut file = File::options().create(true).append(true).open(self.copy_path.with_file_name(UNCUT))?;
        if file.metadata()?.len() > UNCUT_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all(json_line("entry", entry).as_bytes())
    }

    pub fn agent_log(&self) -> Option<&Path> {
        self.agent_log.as_deref()
    }

    /// The record's copy, if it has every entry so far.
    pub fn whole_copy(&mut self) -> Option<PathBuf> {
        // A stdout that has gone is reported with the footer.
        let _ = self.open(&Start::default());
        self.copy.as_ref().map(|_| self.copy_path.clone())
    }

    /// With `is_hasty`, a reader that stalls is not waited for.
    pub fn close(&mut self, footer: &Value, is_hasty: bool) -> io::Result<()> {
        // Whoever reads the header opens this path, and must not be led elsewhere by the agent.
        let link =
            self.agent_log.as_ref().and_then(|log| crate::host::paths::resolve(log).link_paths().next().cloned());
        if let Some(link) = link.filter(|link| link.starts_with(&self.agent_config)) {
            let _ = std::fs::remove_file(link);
        }
        // The record's copy gets its footer even when stdout has gone.
        self.open(&Start::default()).and(self.write("footer", footer)).and(self.stdout.close(is_hasty))
    }

    /// Whether the record's copy lost lines, or a session that ended in order left no log of its own.
    pub fn is_incomplete(&self, ended_in_order: bool) -> bool {
        self.copy.is_none()
            || ended_in_order
                && self
                    .agent_log
                    .as_ref()
                    .is_some_and(|log| !log.symlink_metadata().is_ok_and(|meta| meta.is_file() && meta.len() > 0))
    }

    fn write(&mut self, event: &str, value: &Value) -> io::Result<()> {
        let line = json_line(event, value);
        self.copy.take_if(|copy| copy.write_all(line.as_bytes()).is_err());
        self.stdout.write(piece(self.format, event, value, &line))
    }
}

fn json_line(event: &str, value: &Value) -> String {
    format!("{{\"event\":{},{}\n", json!(event), &value.to_string()[1..])
}

fn piece(format: Format, event: &str, value: &Value, json_line: &str) -> String {
    match (format, event) {
        (Format::Jsonl, _) => crate::host::text::inert_json(json_line).into_owned(),
        (Format::Yaml, "header") => format!("---\n{}\nconversation:\n", yaml_out::document(value)),
        (Format::Yaml, "entry") => yaml_out::item(value, 2) + "\n",
        (Format::Yaml, _) => yaml_out::document(value),
    }
}

/// The parts of a stored transcript, each with its `event`. A session that was killed may have left half a line.
pub fn lines(path: &Path) -> io::Result<impl Iterator<Item = (String, Value)> + use<>> {
    let part = |line: Vec<u8>| {
        let mut keys: serde_json::Map<String, Value> = serde_json::from_slice(&line).ok()?;
        let event = keys.shift_remove("event")?.as_str()?.to_owned();
        (!keys.is_empty()).then(|| (event, keys.into()))
    };
    Ok(BufReader::new(File::open(path)?).split(b'\n').map_while(Result::ok).filter_map(part))
}

pub fn entries(path: &Path) -> io::Result<impl Iterator<Item = Value> + use<>> {
    Ok(lines(path)?.filter(|(event, _)| event == "entry").map(|(_, entry)| entry))
}

/// Prints a transcript that no agent is writing, and makes it the one in the run's folder.
pub(super) fn print_whole(parts: impl Iterator<Item = (String, Value)>, options: &Options) -> io::Result<()> {
    let paths = options.keep_in.as_ref().map(|run| (run.join(FILE).with_added_extension("new"), run.join(FILE)));
    let mut copy = paths.as_ref().map(|(new, _)| File::create(new).map(BufWriter::new)).transpose()?;
    for (event, value) in parts {
        let line = json_line(&event, &value);
        copy.iter_mut().try_for_each(|copy| copy.write_all(line.as_bytes()))?;
        crate::host::text::print(piece(options.format, &event, &value, &line))?;
    }
    copy.iter_mut().try_for_each(Write::flush)?;
    paths.map_or(Ok(()), |(new, path)| std::fs::rename(new, path))
}
