//! One session's copy and its changes, and the rounds in which the two sides are brought together.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::host::name::Name;
use crate::host::text::shown;
use crate::host::tree::HOST;
use crate::workspace::branch::Branch;
use crate::workspace::changes::Changes;
use crate::workspace::classify::{Facts, Holds, Reason};
use crate::workspace::copy::{Copy, Staging};
use crate::workspace::land::journal::Journal;
use crate::workspace::land::{self, Selection, Settled};
use crate::workspace::requests::{self, Reply, Request, Verb};
use crate::workspace::show;
use crate::workspace::watch::{Dirty, Side, Watcher};

/// The user's own git config is not watched, so what follows from it is found out again after this long.
const FACTS_LIFE: Duration = Duration::from_secs(5);
/// Git that never rests holds a landing back for this long.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Crossing {
    pub copy: Copy,
    pub watcher: Option<Watcher>,
    changes: Changes,
    journal: Journal,
    /// False under `--review`.
    lands: bool,
    facts: Option<(Facts, Instant)>,
    /// Of each root on the host.
    identities: Vec<Option<(u64, i64)>>,
    holds: Holds,
    rescued: Vec<(Name, String)>,
    /// Something has happened that may let a held change land.
    is_due: bool,
    /// Since when git in the jail has been ahead of every round.
    outrun_since: Option<Instant>,
    /// The next `apply` lands what `diff` has just shown, and nothing newer.
    is_pinned: bool,
    landed: BTreeSet<Name>,
}

/// What a round has left to do.
#[derive(Default)]
pub struct Leftover {
    /// Something waits for a lock, or for a file to be closed.
    pub should_retry: bool,
    pub has_deferred: bool,
    /// Nothing has landed, since git in the jail was ahead of the scan.
    pub is_outrun: bool,
}

/// How a session's work on its folder ended.
#[derive(Default)]
pub struct Conclusion {
    pub messages: Vec<String>,
    /// The files that the agent changed outside git's folders, landed or not, from the top of the workspace.
    pub changed: Vec<PathBuf>,
}

fn identities(copy: &Copy) -> Vec<Option<(u64, i64)>> {
    copy.scope().roots.iter().map(|root| Some(HOST.node(root).ok()??.identity())).collect()
}

impl Crossing {
    pub fn new(copy: Copy, record: &Path, lands: bool) -> Crossing {
        Crossing {
            changes: copy.no_changes(),
            journal: Journal::new(record, copy.scope().clone()),
            identities: identities(&copy),
            copy,
            watcher: None,
            lands,
            facts: None,
            holds: Holds::new(),
            rescued: Vec::new(),
            is_due: false,
            outrun_since: None,
            is_pinned: false,
            landed: BTreeSet::new(),
        }
    }

    /// Whether the user's folder is still where it was. Otherwise all of it would look removed.
    pub fn is_in_place(&self) -> bool {
        identities(&self.copy) == self.identities
    }

    /// Whether any change waits for the user, as the last round found.
    pub fn holds_changes(&self) -> bool {
        let is_lasting = || !self.changes.is_empty() && self.holds.values().any(|hold| !hold.reason.is_temporary());
        if self.lands { is_lasting() } else { self.copy.has_agents_changes() }
    }

    fn facts(&mut self) -> Facts {
        self.facts.take_if(|(_, found)| found.elapsed() > FACTS_LIFE);
        self.facts.get_or_insert_with(|| (self.copy.facts(), Instant::now())).0.clone()
    }

    pub fn scan(&mut self, dirty: Dirty) -> std::io::Result<()> {
        self.copy.scan(dirty, self.watcher.as_ref())?;
        self.is_due |= self.copy.meets(&self.changes);
        if self.copy.has_host_changes() {
            self.facts = None;
        }
        Ok(())
    }

    fn branch(&self) -> Option<&Branch> {
        self.copy.scope().branch.as_ref()
    }

    fn settle(&mut self, settled: &Settled) {
        self.copy.settle(settled);
        self.facts.take_if(|_| {
            !settled.edits.is_empty() || settled.files.iter().any(|(path, ..)| self.copy.bears_on_facts(path))
        });
    }

    /// Stages the agent's changes, and lands those that may land.
    pub fn land(&mut self, takes_ignored: bool) -> Result<Leftover> {
        if !self.lands {
            if std::mem::take(&mut self.is_due) {
                let merged = land::settle_merged(&mut self.changes);
                self.settle(&merged);
            }
            return Ok(Leftover::default());
        }
        let only = self.branch().map(Branch::subject);
        for (from, to) in if only.is_none() { self.copy.renamed_folders() } else { Vec::new() } {
            let (facts, moved) = (self.facts(), self.copy.files_in(&from));
            if self.copy.land_rename((&from, &to), &facts, &mut self.journal, self.watcher.as_ref()) {
                self.facts.take_if(|_| moved.iter().any(|path| self.copy.bears_on_facts(&path.moved(&from, &to))));
                self.landed.extend(moved.into_iter().flat_map(|path| [path.moved(&from, &to), path]));
            }
        }
        let staged = self.copy.stage(&mut self.changes, Staging { lands: true, takes_ignored });
        let is_outrun = (staged.is_news || self.is_due) && self.copy.is_outrun(&self.changes);
        self.outrun_since = is_outrun.then(|| self.outrun_since.unwrap_or_else(Instant::now));
        if self.outrun_since.take_if(|since| since.elapsed() > PATIENCE).is_none() && is_outrun {
            self.is_due = true;
            return Ok(Leftover { is_outrun: true, ..Leftover::default() });
        }
        if self.changes.is_empty() {
            self.holds.clear();
        } else if staged.is_news || self.is_due {
            let (facts, selection) = (self.facts(), Selection { only, ..Selection::default() });
            let landing = land::land(&mut self.changes, &facts, &selection, &mut self.journal)?;
            self.note_landed(&landing.settled);
            self.settle(&landing.settled);
            (self.holds, self.rescued) = (landing.holds, landing.rescued);
        }
        self.is_due = self.holds.values().any(|hold| hold.reason.is_temporary());
        staged.failure.map_or(Ok(()), Err)?;
        Ok(Leftover { should_retry: self.is_due, has_deferred: staged.has_deferred, is_outrun: false })
    }

    fn note_landed(&mut self, settled: &Settled) {
        self.landed
            .extend(settled.files.iter().filter(|(_, change, _)| !change.is_folder()).map(|(path, ..)| path.clone()));
    }

    /// Answers `diff`, `apply`, `discard` or `undo` while the agent runs. Both sides have just been scanned.
    pub fn answer(&mut self, request: &Request) -> Result<Reply> {
        let is_apply = matches!(request.verb, Verb::Apply | Verb::ApplyProtected);
        anyhow::ensure!(
            !is_apply || self.is_in_place(),
            "{} has moved; move it back, and the agent's changes can land",
            shown(self.copy.scope().workspace())
        );
        anyhow::ensure!(
            self.branch().is_none() || !matches!(request.verb, Verb::Discard | Verb::Undo),
            "that session is still working on its branch, and its copy would not follow; try again once it has ended"
        );
        if is_apply && self.is_pinned {
            self.copy.mark_outdated(&mut self.changes);
        } else {
            self.copy.stage(&mut self.changes, Staging { lands: false, takes_ignored: true });
        }
        self.is_pinned = !self.lands && matches!(request.verb, Verb::Diff | Verb::Stat);
        let facts = self.facts();
        let (reply, settled) = request.perform(&mut self.changes, || Ok(facts), &mut self.journal)?;
        if is_apply {
            self.note_landed(&settled);
        }
        self.settle(&settled);
        self.is_due = true;
        Ok(reply)
    }

    /// Lands or holds the last changes, once no jailed process is left. Returns the copy too, to be kept or dropped.
    /// After an error the copy still has the agent's work.
    pub fn conclude(mut self, dirty: Option<Dirty>) -> Result<(Conclusion, Copy)> {
        self.copy.set_live(false);
        self.copy.scan_all(Side::Copy, None).context("cannot look through the copy")?;
        let is_in_place = self.is_in_place();
        if self.lands && is_in_place && (self.copy.has_agents_changes() || !self.changes.is_empty()) {
            // What is protected depends on the user's latest files.
            self.copy.scan_host(dirty)?;
            (self.facts, self.is_due) = (None, true);
            // The user's own git holds its locks for a moment only.
            for _ in 0..20 {
                if self.land(true).is_err() || !self.holds.values().any(|hold| hold.reason == Reason::Busy) {
                    break;
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        let staged = self.copy.stage(&mut self.changes, Staging { lands: false, takes_ignored: true });
        staged.failure.map_or(Ok(()), Err)?;
        let mut messages = Vec::from_iter(std::mem::take(&mut self.copy.notes));
        messages.extend(self.rescued.iter().filter(|_| !self.changes.is_empty()).map(requests::rescue_message));
        // Those commits are safe now, and the next session must start from the branch as the user has it.
        if let Some(branch) = self.branch().map(Branch::subject).filter(|_| self.is_branch_rescued()) {
            self.changes.take_edits(|subject| *subject == branch);
            self.holds.remove(&branch);
        }
        self.changes.keep_bases()?;
        self.changes.save()?;
        messages.extend(self.last_message(is_in_place));
        let changed = changed_files(&self.changes, &self.landed);
        Ok((Conclusion { messages, changed }, self.copy))
    }

    /// Whether the very commit that is held for the branch has landed under `refs/brig`.
    fn is_branch_rescued(&self) -> bool {
        let edit = self.branch().and_then(|it| self.changes.repositories.get(&it.folder)?.edits.get(&it.item()));
        let commit = edit.and_then(|edit| edit.new.as_ref()?.id());
        self.rescued.iter().any(|(_, id)| Some(id.as_str()) == commit)
    }

    fn last_message(&self, is_in_place: bool) -> Option<String> {
        let (id, summary) = (self.changes.session_id(), show::summary(&self.changes));
        if self.changes.is_empty() {
            return (!self.lands).then(|| "nothing is held, so there is nothing to review".to_owned());
        }
        if !is_in_place {
            let folder = shown(self.changes.scope.workspace());
            return Some(format!(
                "{folder} has moved, so {summary} could not land. Move it back, and run: brig apply -s {id}"
            ));
        }
        let held = requests::held_message(&self.changes, &self.holds).filter(|_| self.lands);
        if let Some(branch) = self.branch().filter(|_| self.lands) {
            let has_rest = held.is_none() || self.changes.subjects().any(|subject| subject != branch.subject());
            let rest = has_rest.then(|| branch.rest_message(&summary, &id));
            return held.into_iter().chain(rest).reduce(|held, rest| format!("{held}\n{rest}"));
        }
        let next = format!("To read them: brig diff {id}. Then: brig apply -s {id}, or brig discard {id}");
        held.or(Some(format!("{summary} held for review. {next}")))
    }
}

/// The held files and those in `landed`, less git's own, from the top of the workspace.
pub fn changed_files(changes: &Changes, landed: &BTreeSet<Name>) -> Vec<PathBuf> {
    let held = changes.files.iter().filter(|(_, change)| !change.is_folder()).map(|(path, _)| path);
    let all = BTreeSet::from_iter(held.chain(landed))
        .into_iter()
        .filter_map(|path| path.strip_prefix(changes.scope.workspace()).ok());
    all.filter(|path| !path.iter().any(|name| name == ".git")).map(Path::to_owned).collect()
}
