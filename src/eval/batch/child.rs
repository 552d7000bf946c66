//! One run: its `brig session` process, and the outcome read from what that left.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::output::{FORMAT_VERSION, RunResult, Status};
use super::pacer::Account;
use super::summary::rounded;
use super::{Pool, Run};
use crate::eval::session::transcript;
use crate::host::files::{create_private, write_atomic};
use crate::host::json::items;
use crate::model::batch_link::{Answer, Notice};
use crate::store::audit;

const STDERR_FILE: &str = "stderr.txt";
const RECORDING_FILE: &str = "script.yaml";

pub enum Event {
    Told(Notice),
    Exited(std::io::Result<ExitStatus>),
}

pub struct Child<'a> {
    pub run: Run<'a>,
    fingerprint: String,
    staged: PathBuf,
    started: (Instant, i64),
    /// Its session's record, once it has told it.
    pub record: Option<PathBuf>,
    /// Dropping this closes the line, which interrupts the session.
    pub answers: Option<mpsc::UnboundedSender<Answer>>,
}

impl<'a> Child<'a> {
    /// Starts the session. What it tells, and last of all its exit, go to `report`.
    pub fn start(
        pool: &Pool,
        run: Run<'a>,
        fingerprint: String,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let staged = pool.staging.folder_for(&run)?;
        let (theirs, ours) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (told, mut line) = tokio::net::UnixStream::from_std(ours)?.into_split();
        let flag = |name: &str, path: PathBuf| OsString::from_iter([name.into(), path.into_os_string()]);
        let stdout = if pool.keeps_yaml { File::create(staged.join("transcript.yaml"))?.into() } else { Stdio::null() };
        let mut process = tokio::process::Command::new(&pool.program)
            .args(["session", "--in-batch"])
            .args(&pool.flags)
            .args(pool.script.iter().map(|given| flag("--script=", run.script_in(given))))
            .args(pool.recordings.iter().map(|_| flag("--record=", staged.join(RECORDING_FILE))))
            .arg("--")
            .args(&pool.bases)
            .arg(&run.scenario.name)
            .stdin(OwnedFd::from(theirs))
            .stdout(stdout)
            .stderr(File::create(staged.join(STDERR_FILE))?)
            .spawn()?;

        let (greeting, (answers, mut due)) = (pool.greeting.clone(), mpsc::unbounded_channel::<Answer>());
        tokio::spawn(async move {
            line.write_all(greeting.as_bytes()).await?;
            while let Some(answer) = due.recv().await {
                line.write_all((serde_json::to_string(&answer)? + "\n").as_bytes()).await?;
            }
            anyhow::Ok(())
        });
        tokio::spawn(async move {
            let mut lines = tokio::io::BufReader::new(told).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                serde_json::from_str(&line).into_iter().for_each(|notice| report(Event::Told(notice)));
            }
            report(Event::Exited(process.wait().await));
        });
        let started = (Instant::now(), jiff::Timestamp::now().as_millisecond());
        Ok(Child { run, fingerprint, staged, started, record: None, answers: Some(answers) })
    }

    /// Gathers the run's files, and moves them into the output.
    pub fn finish(self, pool: &Pool, exit: ExitStatus, account: &Account) -> Result<RunResult> {
        for name in [transcript::FILE, audit::FILE] {
            let source = self.record.iter().map(|record| record.join(name)).find(|source| source.exists());
            source.map(|source| fs::copy(source, self.staged.join(name))).transpose()?;
        }
        let outcome = self.outcome(exit, account);
        let recordings = pool.recordings.as_ref().filter(|_| outcome.status.is_final());
        let exported = recordings.map(|folder| self.export_recording(&folder.join(self.run.script_name())));
        pool.output.publish(&self.run, &self.staged, &outcome)?;
        exported.transpose().map(|_| outcome)
    }

    fn export_recording(&self, path: &Path) -> Result<()> {
        let export = || {
            create_private(path.parent().unwrap_or(path))?;
            // A run that ended before the first reply has recorded nothing.
            let recording = Some(self.staged.join(RECORDING_FILE)).filter(|file| file.exists());
            write_atomic(path, &recording.map_or(Ok(b"agent: []\n".into()), fs::read)?)
        };
        export().with_context(|| format!("cannot write the recording {}", path.display()))
    }

    fn outcome(&self, exit: ExitStatus, account: &Account) -> RunResult {
        let lines = |name: &str| {
            let file = File::open(self.staged.join(name)).into_iter();
            file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
        };
        let last = lines(transcript::FILE).last().and_then(|line| serde_json::from_str::<Value>(&line).ok());
        let footer = last.filter(|line| line["event"] == "footer").unwrap_or_default();
        // A session can still fail after its footer, and then only its exit code and last words say so.
        let told =
            Some(&footer).filter(|footer| footer["exit_code"].as_i64() == Some(exit.code().unwrap_or(-1).into()));
        let last_words = || {
            let said = lines(STDERR_FILE).filter_map(|line| Some(line.strip_prefix("brig: ")?.to_owned())).last();
            said.filter(|_| exit.code().is_some()).unwrap_or_else(|| format!("the session ended with {exit}"))
        };
        let (status, error) = match told.and_then(|footer| serde_json::from_value(footer["status"].clone()).ok()) {
            _ if account.was_refused => (Status::TotalBudget, Some("the batch's total budget was spent".into())),
            Some(Status::Timeout) if account.held > self.started.0.elapsed() / 10 => {
                (Status::HeldUp, Some("it timed out after a long wait for a rate limit or the total budget".into()))
            }
            Some(status) => (status, footer["error"].as_str().map(str::to_owned)),
            None if self.answers.is_none() => (Status::Interrupted, None),
            None => (Status::Error, Some(last_words())),
        };
        let id = self.record.as_ref().and_then(|record| Some(record.file_name()?.to_str()?.split_once('-')?.1));
        RunResult {
            version: FORMAT_VERSION,
            scenario: self.run.scenario.name.clone(),
            repeat: self.run.repeat,
            key: self.run.key(),
            status,
            error,
            turns: footer["turns"].as_u64().unwrap_or(0),
            tool_calls: footer["tool_calls"].as_u64().unwrap_or(0),
            cost_usd: rounded(account.spent_usd),
            duration_s: self.started.0.elapsed().as_millis() as f64 / 1000.0,
            files_changed: items(&footer["files_changed"]).len(),
            denials: items(&footer["denied"]).iter().filter_map(|denial| denial["count"].as_u64()).sum(),
            session: id.filter(|_| !footer.is_null()).map(str::to_owned),
            started_ms: self.started.1,
            file: self.run.scenario.file.clone(),
            fingerprint: self.fingerprint.clone(),
        }
    }
}
