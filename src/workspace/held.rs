//! What later commands do with a session's changes and with what it replaced.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::changes::{self, Changes};
use super::facts;
use super::git::transaction::release_locks;
use super::land::journal::Journal;
use super::legacy;
use super::live::{changed_files, control};
use super::requests::{Reply, Request, Verb};
use super::scope::Scope;
use super::session;
use crate::host::text::say;
use crate::store::{Record, Store};

/// The changes of one session.
pub struct Held<'a> {
    pub store: &'a Store,
    pub record: &'a Record,
    /// This machine's facts as they are now, which may protect more than the session's did.
    pub scope: &'a dyn Fn() -> Scope,
}

/// Whether a running session has a copy, and so can be asked.
pub fn is_listening(store: &Store, record: &Record) -> bool {
    store.is_running(record) && record.dir.join("control").exists()
}

impl Held<'_> {
    /// Holds what a killed session had not landed, and lets go of all else that it had claimed.
    pub fn recover(&self) -> Result<()> {
        session::recover(self.store, self.record)?;
        if self.record.holds_changes() { Ok(()) } else { legacy::migrate(&self.record.dir, self.scope) }
    }

    /// Brings the changes into today's format, and locks them against other commands.
    pub fn lock(&self) -> Result<File> {
        let lock = self.record.open_lock()?;
        let began = std::time::Instant::now();
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_millis(5));
        }
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            say(format_args!(
                "waiting for the `brig shell` or other command that has session {}",
                self.record.facts.id
            ));
        }
        lock.lock()?;
        release_locks(&self.record.dir);
        session::recover(self.store, self.record)?;
        legacy::migrate(&self.record.dir, self.scope)?;
        Ok(lock)
    }

    fn load(&self) -> Result<Changes> {
        let now = (self.scope)();
        let Some(mut changes) = Changes::load(&self.record.dir)? else {
            return Ok(Changes::new(&self.record.dir, now, None));
        };
        let scope = &mut changes.scope;
        for (stored, current) in [
            (&mut scope.path_folders, now.path_folders),
            (&mut scope.environments, now.environments),
            (&mut scope.git_configs, now.git_configs),
        ] {
            *stored = BTreeSet::from_iter(stored.drain(..).chain(current)).into_iter().collect();
        }
        scope.git = now.git;
        Ok(changes)
    }

    pub fn perform(&self, request: &Request) -> Result<Reply> {
        let id = &self.record.facts.id;
        // A session that is just starting or just ending does not listen.
        for _ in 0..600 {
            if !self.store.is_running(self.record) {
                break;
            }
            if let Some(reply) = control::ask(&self.record.dir, request) {
                return reply;
            }
            if !self.record.dir.join("workspace.json").exists() {
                break;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        if self.store.is_running(self.record) {
            bail!("session {id} is still running, and has no copy that could be asked; try again once it has ended");
        }
        self.perform_ended(request)
    }

    fn perform_ended(&self, request: &Request) -> Result<Reply> {
        let (id, dir) = (&self.record.facts.id, &self.record.dir);
        let drops_all = request.verb == Verb::Discard && request.paths.is_empty() && !dir.join("held").exists();
        let (_lock, mut changes) = match self.lock().and_then(|lock| Ok((lock, self.load()?))) {
            // Dropping all of it must work with a damaged record, and on a full disk.
            Err(_) if drops_all => return self.drop_all(),
            Err(_) if request.verb == Verb::Undo => (File::open(dir)?, Changes::new(dir, (self.scope)(), None)),
            opened => {
                opened.context(format!("cannot open the changes of session {id}; to drop them: brig discard {id}"))?
            }
        };
        let scope = changes.scope.clone();
        let (reply, _) =
            request.perform(&mut changes, || facts::of_host(&scope), &mut Journal::new(dir, scope.clone()))?;
        match request.verb {
            Verb::Undo => {}
            // It only notes what was shown.
            Verb::Diff | Verb::Stat => drop(changes.save()),
            _ => changes.save()?,
        }
        Ok(reply)
    }

    fn drop_all(&self) -> Result<Reply> {
        changes::remove_all(&self.record.dir)?;
        session::release(self.store, self.record)?;
        legacy::remove_all(&self.record.dir)?;
        Ok(Reply::saying(format!("discarded the changes of session {}", self.record.facts.id)))
    }

    /// What `brig diff` would print. Nothing counts as shown.
    pub fn patch(&self) -> Result<Vec<u8>> {
        let (_lock, mut changes) = (self.lock()?, self.load()?);
        let (scope, request) = (changes.scope.clone(), Request { verb: Verb::Diff, paths: Vec::new() });
        let mut journal = Journal::new(&self.record.dir, scope.clone());
        Ok(request.perform(&mut changes, || facts::of_host(&scope), &mut journal)?.0.output.bytes().to_vec())
    }

    /// Copies the files that it holds into `into`, each by its path from the top of the workspace.
    pub fn export(&self, into: &crate::host::tree::Tree) -> Result<()> {
        let (_lock, changes) = (self.lock()?, self.load()?);
        for path in changed_files(&changes, &BTreeSet::new()) {
            let change = changes.files.get(changes.scope.workspace().join(&path).as_os_str());
            if let Some((change, new)) = change.and_then(|change| Some((change, change.new?)))
                && let Ok(source) = changes.source(change)
            {
                into.make_place(&path)?.make_copy(&source, &new)?;
            }
        }
        Ok(())
    }

    /// The files that it holds outside git's folders, from the top of the workspace.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let _lock = self.lock()?;
        Ok(changed_files(&self.load()?, &BTreeSet::new()))
    }
}
