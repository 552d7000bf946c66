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

use super::output::{Left, write_shared};
use super::pacer::Account;
use super::result::{self, FORMAT_VERSION, RunResult, Status};
use super::summary::rounded;
use super::{Inputs, Order, Pool};
use crate::eval::checks::Checked;
use crate::eval::project::copy_tree;
use crate::eval::session::transcript;
use crate::host::json::items;
use crate::host::tree::Tree;
use crate::model::batch_link::{Answer, Notice};
use crate::store::audit;

const STDERR_FILE: &str = "stderr.txt";
const RECORDING_FILE: &str = "script.yaml";

pub enum Event {
    Told(Notice),
    Exited(std::io::Result<ExitStatus>),
}

pub struct Child<'a> {
    pub order: Order<'a>,
    /// Its result so far, if only its checks run.
    earlier: Option<RunResult>,
    staged: PathBuf,
    started: (Instant, i64),
    /// Its session's record, once it has told it.
    pub record: Option<PathBuf>,
    /// Dropping this closes the line, which interrupts the session.
    pub answers: Option<mpsc::UnboundedSender<Answer>>,
}

/// Stages a finished run again, and returns its result.
fn copy_run(from: &Path, staged: &Path) -> Result<RunResult> {
    copy_tree(&Tree::at(from)?, &Tree::at(staged)?, Path::new(""), |path, node| {
        path != Path::new(result::FILE) && node.kind != crate::host::node::Kind::Link
    })?;
    RunResult::read(from)?.context("its earlier result has gone")
}

impl<'a> Child<'a> {
    /// Starts the session. What it tells, and last of all its exit, go to `report`.
    pub fn start(pool: &Pool, order: Order<'a>, report: impl Fn(Event) + Send + Sync + 'static) -> Result<Self> {
        let started = (Instant::now(), jiff::Timestamp::now().as_millisecond());
        let (run, staged) = (order.run, pool.staging.folder_for(&order.run)?);
        let earlier = (order.left == Left::Checks).then(|| copy_run(&pool.output.place(&run), &staged)).transpose()?;
        let (theirs, ours) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (told, mut line) = tokio::net::UnixStream::from_std(ours)?.into_split();
        let flag = |name: &str, path: PathBuf| OsString::from_iter([name.into(), path.into_os_string()]);
        let stdout = if pool.keeps_yaml { File::create(staged.join("transcript.yaml"))?.into() } else { Stdio::null() };
        let mut process = tokio::process::Command::new(&pool.program)
            .args(["session".into(), flag("--in-batch=", staged.clone())])
            .args(earlier.iter().map(|_| "--recheck"))
            .args(run.variant.map(|variant| flag("--variant-file=", variant.file.clone())))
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
        Ok(Child { order, earlier, staged, started, record: None, answers: Some(answers) })
    }

    /// Gathers the run's files, and moves them into the output. `now` is what it would be given now.
    pub fn finish(self, pool: &Pool, exit: ExitStatus, account: &Account, now: &Inputs) -> Result<RunResult> {
        for name in [transcript::FILE, transcript::UNCUT, audit::FILE] {
            let source = self.record.iter().map(|record| record.join(name)).find(|source| source.exists());
            // `fs::copy` would take the record's private mode along.
            let copy = |source| std::io::copy(&mut File::open(source)?, &mut File::create(self.staged.join(name))?);
            source.map(copy).transpose()?;
        }
        let outcome = self.unless_edited(self.outcome(exit, account), now);
        let recordings = pool.recordings.as_ref().filter(|_| outcome.is_paid_for());
        let exported = recordings.map(|folder| self.export_recording(folder, &self.order.run.script_name()));
        pool.output.publish(&self.order.run, &self.staged, &outcome, self.order.left)?;
        exported.transpose().map(|_| outcome)
    }

    /// After an edit there is no telling which version the run had, so it counts for neither.
    fn unless_edited(&self, outcome: RunResult, now: &Inputs) -> RunResult {
        let is_agents = now.of_agent != self.order.inputs.of_agent;
        if !(is_agents || outcome.agent_completed && now.of_checks != self.order.inputs.of_checks) {
            return outcome;
        }
        RunResult {
            status: Status::Error,
            passed: None,
            error: Some("its scenario changed while it ran".into()),
            checks: Vec::new(),
            agent_completed: outcome.agent_completed && (!is_agents || self.earlier.is_some()),
            ..outcome
        }
    }

    fn export_recording(&self, folder: &Path, name: &Path) -> Result<()> {
        let export = || {
            // A run that ended before the first reply has recorded nothing.
            let recording = Some(self.staged.join(RECORDING_FILE)).filter(|file| file.exists());
            let script = recording.map_or(Ok(b"agent: []\n".into()), fs::read)?;
            write_shared(&self.staged.join(RECORDING_FILE), &script)?;
            anyhow::Ok(Tree::at(folder)?.write(name, &script)?)
        };
        export().with_context(|| format!("cannot write the recording {}", folder.join(name).display()))
    }

    /// The transcript's header and footer, each null if it has none.
    fn ends(&self) -> [Value; 2] {
        let file = File::open(self.staged.join(transcript::FILE)).into_iter();
        let mut lines = file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let first = lines.next();
        let part = |line: Option<String>, event: &str| {
            serde_json::from_str::<Value>(&line?).ok().filter(|part| part["event"] == event)
        };
        [part(first.clone(), "header"), part(lines.last().or(first), "footer")].map(Option::unwrap_or_default)
    }

    fn last_words(&self, exit: ExitStatus) -> String {
        let said = fs::read(self.staged.join(STDERR_FILE)).unwrap_or_default();
        let said =
            String::from_utf8_lossy(&said).lines().rev().find_map(|line| Some(line.strip_prefix("brig: ")?.to_owned()));
        said.filter(|_| exit.code().is_some()).unwrap_or_else(|| format!("the session ended with {exit}"))
    }

    fn status(&self, footer: &Value, exit: ExitStatus, account: &Account) -> (Status, Option<String>) {
        // A session can still fail after its footer, and then only its exit code and last words say so.
        let told = Some(footer).filter(|footer| footer["exit_code"].as_i64() == Some(exit.code().unwrap_or(-1).into()));
        let was_held = account.held > self.started.0.elapsed() / 10;
        match told.and_then(|footer| serde_json::from_value(footer["status"].clone()).ok()) {
            _ if account.was_refused => (Status::TotalBudget, Some("the batch's total budget was spent".into())),
            Some(Status::Error) if footer["timed_out"] == true && was_held => {
                (Status::HeldUp, footer["error"].as_str().map(str::to_owned))
            }
            Some(Status::Timeout) if was_held => {
                (Status::HeldUp, Some("it timed out after a long wait for a rate limit or the total budget".into()))
            }
            Some(status) => (status, footer["error"].as_str().map(str::to_owned)),
            None if self.answers.is_none() => (Status::Interrupted, None),
            None => (Status::Error, Some(self.last_words(exit))),
        }
    }

    fn outcome(&self, exit: ExitStatus, account: &Account) -> RunResult {
        let (Order { run, inputs, .. }, [header, footer], earlier) = (&self.order, self.ends(), self.earlier.as_ref());
        let (status, error) = self.status(&footer, exit, account);
        let mut checks: Vec<Checked> = serde_json::from_value(footer["checks"].clone()).unwrap_or_default();
        checks.iter_mut().for_each(|check| check.output.clear());
        RunResult {
            version: FORMAT_VERSION,
            scenario: run.scenario.name.clone(),
            variant: run.variant.map(|variant| variant.name.clone()),
            repeat: run.repeat,
            key: run.key(),
            status,
            passed: status.is_final().then(|| exit.success()),
            error,
            agent_completed: status == Status::Completed || earlier.is_some() || !checks.is_empty(),
            checks,
            warnings: serde_json::from_value(footer["warnings"].clone()).unwrap_or_default(),
            model: header["model"].as_str().map(|model| crate::host::text::clip(model, 200).into_owned()),
            agent_version: earlier.map_or(&inputs.agent_version, |earlier| &earlier.agent_version).clone(),
            turns: footer["turns"].as_u64().unwrap_or(0),
            tool_calls: footer["tool_calls"].as_u64().unwrap_or(0),
            cost_usd: rounded(account.spent_usd + earlier.map_or(0.0, |earlier| earlier.cost_usd)),
            duration_s: footer["duration_s"].as_f64().unwrap_or(self.started.0.elapsed().as_millis() as f64 / 1000.0),
            files_changed: items(&footer["files_changed"]).len(),
            denials: items(&footer["denied"]).iter().filter_map(|denial| denial["count"].as_u64()).sum(),
            session: header["record"].as_str().filter(|_| !footer.is_null()).map(str::to_owned),
            started_ms: earlier.map_or(self.started.1, |earlier| earlier.started_ms),
            file: run.scenario.file.clone(),
            fingerprint: inputs.of_agent.clone(),
            checks_fingerprint: inputs.of_checks.clone(),
        }
    }
}
