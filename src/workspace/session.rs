//! A session's work on the host, from before its jail starts until after it has ended, or been killed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use brig_sandbox::Grant;
use serde::{Deserialize, Serialize};

use super::changes::{self, Changes, Versioned, read_stored};
use super::copy::{Copy, kept};
use super::git::transaction::release_locks;
use super::layout::Layout;
use super::live::{Conclusion, Crossing, Live, Turns, control};
use super::placeholder;
use crate::host::files::remove_tree;
use crate::host::machine::Machine;
use crate::host::name::Name;
use crate::host::text::say;
use crate::store::{COPY_IN_USE, Kind, Record, Store};

const FILE: &str = "workspace.json";

/// What a launch notes down first, so that any later command can tidy up after it.
#[derive(Default, Serialize, Deserialize)]
struct Claims {
    copy: Option<Name>,
    placeholders: Vec<Name>,
}

pub struct Workspace {
    store: Store,
    record: Record,
    layout: Option<Layout>,
    crossing: Option<Crossing>,
    live: Option<Live>,
}

impl Claims {
    fn load(record: &Path) -> Claims {
        read_stored(&record.join(FILE)).ok().flatten().unwrap_or_default()
    }

    fn save(&self, record: &Path) -> Result<()> {
        let bytes = serde_json::to_vec(&Versioned { version: 1, content: self })?;
        std::fs::write(record.join(FILE), bytes)
            .with_context(|| format!("cannot write in {}; make room there", record.display()))
    }
}

impl Workspace {
    /// Does nothing yet. `layout` is absent for a folder that brig made, or that is shared.
    pub fn new(store: &Store, record: &Record, layout: Option<Layout>) -> Workspace {
        Workspace { store: store.clone(), record: record.clone(), layout, crossing: None, live: None }
    }

    /// Readies the copy, and mount points for the absent `deny_write` paths in shared folders. Name those that
    /// exist too: one may be another session's. Returns what the jail borrows from the user's repositories.
    pub fn open(&mut self, machine: &Machine, placeholders: &[PathBuf]) -> Result<Vec<Grant>> {
        let (record, workspace) = (&self.record.dir, &self.record.facts.workspace);
        let mut claims = Claims { copy: None, placeholders: placeholders.iter().map(Name::of).collect() };
        if !placeholders.is_empty() {
            claims.save(record)?;
            placeholder::hold(&self.store, &self.record, placeholders)?;
        }
        let Some(layout) = &self.layout else { return Ok(Vec::new()) };
        let start =
            layout.scope.branch.as_ref().map(|it| it.start(&self.store, &self.record, &layout.scope)).transpose()?;
        let remedy = "make room there, or try again if another session is just starting";
        kept::take(&self.store, workspace, &layout.place)
            .with_context(|| format!("cannot make {}; {remedy}", layout.place.display()))?;
        claims.copy = Some(Name::of(&layout.place));
        claims.save(record)?;
        let may_be_early = layout.may_start_early && layout.continues.is_none() && start.is_none();
        let held = layout.continues.as_ref().map(|earlier| Changes::load(&earlier.dir)).transpose()?.flatten();
        let mut scope = layout.scope.clone();
        held.iter().for_each(|held| scope.hold_as(&held.scope));
        let secrets = kept::secrets_file(&self.store, workspace);
        let logins = Vec::from_iter(layout.login_variables.iter().filter_map(|name| machine.var(name)));
        let mut copy = Copy::start(&layout.place, scope, record, may_be_early, Some(secrets), &logins)?;
        let cannot_continue =
            |held: &Changes| format!("cannot carry on with the changes of session {}", held.session_id());
        if let Some((branch, start)) = layout.scope.branch.as_ref().zip(start) {
            held.iter().try_for_each(|held| copy.replay_repositories(held).context(cannot_continue(held)))?;
            copy.check_out(branch, &start).with_context(|| format!("cannot check out the branch {}", branch.name))?;
            held.iter().try_for_each(|held| copy.restore_uncommitted(held).context(cannot_continue(held)))?;
        } else {
            held.iter().try_for_each(|held| copy.replay(held).context(cannot_continue(held)))?;
        }
        std::mem::take(&mut copy.notes).iter().for_each(say);
        let loans = copy.lenders().iter().flat_map(|folder| layout.loans(&copy, folder)).collect();
        self.crossing = Some(Crossing::new(copy, record, layout.lands));
        Ok(loans)
    }

    /// Starts landing and refreshing. Call it once the jail has been forked, and before its command runs.
    pub fn begin(&mut self) -> Result<Option<Turns>> {
        if let Some(crossing) = self.crossing.take() {
            std::fs::write(self.record.dir.join(COPY_IN_USE), "")?;
            self.live = Some(Live::start(crossing, &self.record.dir)?);
        }
        Ok(self.live.as_ref().map(Live::turns))
    }

    /// The jail runs, so the changes that an agent carries on with are now this session's. A command only borrows them.
    pub fn take_over(&self) {
        let earlier = self.layout.iter().filter_map(|layout| layout.continues.as_ref());
        earlier
            .filter(|_| self.record.facts.kind != Kind::Exec)
            .for_each(|earlier| drop(changes::remove_all(&earlier.dir)));
    }

    /// Lands or holds the last changes, and tidies up. No jailed process may be left.
    /// After an error, a later command finds the session unfinished and tries again.
    pub fn finish(mut self) -> Result<Conclusion> {
        let mut conclusion = Conclusion::default();
        if let Some((crossing, dirty)) = self.live.take().map(Live::stop) {
            control::remove(&self.record.dir);
            let copy;
            (conclusion, copy) = crossing.conclude(dirty).with_context(|| {
                format!("cannot keep the agent's changes; make room and run `brig diff {0}`, or drop them: brig discard {0}", self.record.facts.id)
            })?;
            std::fs::remove_file(self.record.dir.join(COPY_IN_USE))?;
            self.keep(copy);
        }
        release(&self.store, &self.record)?;
        self.hand_back(&mut conclusion)?;
        Ok(conclusion)
    }

    /// A command only borrows the changes that it carries on with, so what it holds goes back to their session.
    fn hand_back(&self, conclusion: &mut Conclusion) -> Result<()> {
        let earlier = self.layout.as_ref().and_then(|layout| layout.continues.as_ref());
        let Some(earlier) = earlier.filter(|it| self.record.facts.kind == Kind::Exec && it.dir.exists()) else {
            return Ok(());
        };
        if let Some((mut now, before)) = Changes::load(&self.record.dir)?.zip(Changes::load(&earlier.dir)?) {
            now.inherit_seen(&before);
            now.save()?;
        }
        changes::remove_all(&earlier.dir)?;
        changes::move_all(&self.record.dir, &earlier.dir)?;
        let (own, other) = (self.record.dir.to_string_lossy(), earlier.dir.to_string_lossy());
        for message in &mut conclusion.messages {
            *message = message.replace(&*own, &other).replace(&self.record.facts.id, &earlier.facts.id);
        }
        Ok(())
    }

    /// Tidies up after a jail whose command never ran.
    pub fn abort(mut self) {
        let unused = self.live.take().map(|live| live.stop().0).or(self.crossing.take());
        let _ = std::fs::remove_file(self.record.dir.join(COPY_IN_USE));
        if let Some(mut copy) = unused.map(|crossing| crossing.copy) {
            copy.set_live(false);
            copy.scan_all(super::watch::Side::Copy, None).is_ok().then(|| self.keep(copy));
        }
        let _ = release(&self.store, &self.record);
    }

    /// A copy that cannot be kept is only made anew.
    fn keep(&self, copy: Copy) {
        let place = copy.folder.clone();
        let is_kept =
            copy.close().and_then(|()| kept::put_back(&self.store, &self.record.facts.workspace, &place)).is_ok();
        // Another session may have that place by the time that the rest is released.
        if is_kept && !place.starts_with(&self.record.dir) {
            let _ = Claims { copy: None, ..Claims::load(&self.record.dir) }.save(&self.record.dir);
        }
    }
}

/// Lets go of all that a session has claimed. Whatever is still in its copy is lost.
pub(super) fn release(store: &Store, record: &Record) -> Result<()> {
    let claims = Claims::load(&record.dir);
    release_locks(&record.dir);
    let mut placeholders = super::legacy::placeholders(&record.dir);
    placeholders.extend(claims.placeholders.iter().map(|path| path.to_path_buf()));
    placeholder::release(store, record, &placeholders)?;
    // This goes first, or a kill would leave half a copy that passes for the agent's work.
    remove_tree(&record.dir.join(COPY_IN_USE))?;
    let own = ["control", "copy", FILE].map(|name| record.dir.join(name));
    Ok(claims.copy.iter().map(|copy| copy.to_path_buf()).chain(own).try_for_each(|path| remove_tree(&path))?)
}

/// Holds all that a killed session had not landed. Nothing lands.
pub(super) fn recover(store: &Store, record: &Record) -> Result<()> {
    control::remove(&record.dir);
    super::land::clear_temporary(&mut super::land::journal::Journal::new(&record.dir, Default::default()));
    if record.dir.join(COPY_IN_USE).exists() {
        let place = Claims::load(&record.dir).copy.map_or_else(|| record.dir.join("copy"), |copy| copy.to_path_buf());
        let copy = Copy::reopen(&place, &record.dir)
            .with_context(|| format!("cannot read its copy, whose files are in {}", place.display()))?;
        changes::remove_all(&record.dir)?;
        Crossing::new(copy, &record.dir, false).conclude(None)?;
        super::land::drop_landed_appends(&record.dir)?;
    }
    release(store, record)
}
