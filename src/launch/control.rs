//! The socket on which a launcher takes `allow`, `shell` and `stop`, from the user's commands and from its
//! own menu. It lies in the session's record, which no jail has. Each side sends one line of JSON.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Mutex, mpsc};

use super::running::Remote;
use super::widen::Widener;
use crate::config::{Allowance, AllowanceFile};
use crate::host::files::write_atomic;
use crate::host::machine::Machine;
use crate::host::text::shown;
use crate::net::egress::Egress;
use crate::net::egress::blocked::Blocked;
use crate::store::socket::{self, GREETING};
use crate::store::{Record, Store};

const SOCKET: &str = "launcher";
/// In the record of a session that has ended: what it was still refused.
const BLOCKED_FILE: &str = "blocked.json";
/// The time between SIGTERM for the command and SIGKILL for the whole jail.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
enum Request {
    Blocked,
    Allow(Vec<Allowance>),
    Stop,
    /// After the reply, the connection leads to the jail's supervisor.
    Shell,
}

#[derive(Default, Serialize, Deserialize)]
struct Reply {
    messages: Vec<String>,
    blocked: Vec<Blocked>,
}

#[derive(Serialize, Deserialize)]
struct BlockedFile {
    version: u32,
    blocked: Vec<Blocked>,
}

pub(super) struct Server {
    pub egress: Arc<Egress>,
    pub jail: Remote,
    pub widener: Mutex<Widener>,
    /// What is sent here counts as a signal to the launcher.
    pub signals: mpsc::UnboundedSender<Signal>,
}

fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, b"\n".into()].concat())
}

impl Server {
    /// A record on a filesystem that has no sockets is no reason not to run.
    pub fn start(self, record: &Path) {
        let Ok(listener) = socket::listen(record, SOCKET).and_then(tokio::net::UnixListener::from_std) else { return };
        let server = Arc::new(self);
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((caller, _)) => drop(tokio::spawn(server.clone().serve(caller))),
                    // Out of descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
    }

    async fn serve(self: Arc<Self>, mut caller: tokio::net::UnixStream) -> Result<()> {
        caller.write_all(GREETING).await?;
        let mut text = String::new();
        BufReader::new(&mut caller).read_line(&mut text).await?;
        let request = serde_json::from_str(&text)?;
        let messages = match &request {
            Request::Allow(allowances) => self.widener.lock().await.allow(allowances).await,
            _ => Ok(Vec::new()),
        };
        let reply =
            messages.map(|messages| Reply { messages, blocked: self.egress.blocked.under(&self.egress.rules()) });
        caller.write_all(&line(&reply.map_err(|error| format!("{error:#}")))?).await?;
        match request {
            Request::Stop => {
                self.signals.send(Signal::SIGTERM)?;
                tokio::time::sleep(GRACE).await;
                self.jail.kill();
            }
            Request::Shell => {
                let caller = caller.into_std()?;
                caller.set_nonblocking(false)?;
                self.jail.admit_guest(caller.into());
            }
            Request::Blocked | Request::Allow(_) => {}
        }
        Ok(())
    }
}

/// Stops taking requests, and leaves the list of what is `blocked` for a later `brig allow`.
pub(super) fn close(record: &Path, blocked: Vec<Blocked>) {
    let _ = std::fs::remove_file(record.join(SOCKET));
    if !blocked.is_empty() {
        let content = serde_json::to_vec(&BlockedFile { version: 1, blocked }).unwrap_or_default();
        let _ = write_atomic(&record.join(BLOCKED_FILE), &content);
    }
}

/// One session, as the user's commands see it.
pub struct Session {
    pub machine: Machine,
    pub record: Record,
}

impl Session {
    pub fn is_running(&self) -> bool {
        Store::of(&self.machine).is_running(&self.record)
    }

    fn connect(&self) -> Result<UnixStream> {
        let id = &self.record.facts.id;
        // One that is just starting or just ending does not listen.
        for _ in 0..500 {
            ensure!(self.is_running(), "session {id} has ended");
            match socket::connect(&self.record.dir, SOCKET) {
                Some(connection) => return connection,
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        bail!("session {id} does not answer; if it is still starting, try again")
    }

    fn ask(&self, request: &Request) -> Result<(Reply, UnixStream)> {
        let mut launcher = self.connect()?;
        launcher.write_all(&line(request)?)?;
        // The launcher says no more until it is spoken to again, so this reads nothing past the line.
        let (mut answer, mut chunk) = (Vec::new(), [0; 4096]);
        while !answer.ends_with(b"\n") {
            let length = launcher.read(&mut chunk)?;
            ensure!(length > 0, "session {} ended before it answered", self.record.facts.id);
            answer.extend_from_slice(&chunk[..length]);
        }
        let reply: Result<Reply, String> =
            serde_json::from_slice(&answer).context("it runs another version of brig")?;
        Ok((reply.map_err(|error| anyhow!(error))?, launcher))
    }

    /// What it was refused and could be allowed, the oldest first.
    pub fn blocked(&self) -> Result<Vec<Blocked>> {
        if self.is_running() {
            return Ok(self.ask(&Request::Blocked)?.0.blocked);
        }
        let Ok(stored) = std::fs::read(self.record.dir.join(BLOCKED_FILE)) else { return Ok(Vec::new()) };
        Ok(serde_json::from_slice::<BlockedFile>(&stored)?.blocked)
    }

    /// Widens it if it runs, and keeps the rules for its `resume`, or with `saves` for its folder.
    /// Returns what to tell the user.
    pub fn allow(&self, allowances: &[Allowance], saves: bool) -> Result<Vec<String>> {
        let facts = &self.record.facts;
        ensure!(!saves || facts.started_in.is_none(), "session {} has a fresh folder, so leave out --save", facts.id);
        let mut messages = match self.is_running() {
            true => self.ask(&Request::Allow(allowances.to_vec()))?.0.messages,
            false if saves => Vec::new(),
            false => vec![format!("{} holds from the next `brig resume`", Allowance::words(allowances))],
        };
        if saves {
            messages.push(save(&self.machine, &facts.workspace, allowances)?);
        } else {
            keep_for_resume(&self.record, allowances)?;
        }
        Ok(messages)
    }

    /// Asks it to end, and returns at once.
    pub fn stop(&self) -> Result<()> {
        self.ask(&Request::Stop).map(drop)
    }

    /// A connection on which its supervisor waits to start another command.
    pub(super) fn enter(&self) -> Result<UnixStream> {
        Ok(self.ask(&Request::Shell)?.1)
    }
}

pub(super) fn keep_for_resume(record: &Record, allowances: &[Allowance]) -> Result<()> {
    AllowanceFile::in_folder(&record.dir).add(&PathBuf::from("/"), allowances)
}

/// Saves rules for the real path `folder`, and returns what to tell the user.
pub fn save(machine: &Machine, folder: &Path, allowances: &[Allowance]) -> Result<String> {
    ensure!(
        !machine.home.starts_with(folder),
        "a rule for {} would hold in every project; save it in a project's folder, or put it in a profile",
        shown(folder)
    );
    AllowanceFile::saved(machine).add(folder, allowances)?;
    let words = Allowance::words(allowances);
    Ok(format!("saved {words} for {}. To take it back: brig allow --remove {words}", shown(folder)))
}
