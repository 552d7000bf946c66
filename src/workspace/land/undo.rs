//! Putting back what a session replaced or removed. What the user has changed since is left.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::history::{History, NetEdits, histories, last_row_built_on, net_edits, origins};
use super::journal::{Journal, Row};
use super::orphans::{self, Orphan};
use super::put::{move_folder, put, take};
use super::verdict::Selection;
use crate::host::name::Name;
use crate::host::paths::real;
use crate::host::tree::HOST;
use crate::workspace::blobs::Blob;
use crate::workspace::changes::Subject;
use crate::workspace::classify::Reason;
use crate::workspace::freshness::{self, Sources, Times};
use crate::workspace::git::kept;
use crate::workspace::git::layout::{AUTOSTASHES, OPERATIONS, remove_managed_folder};
use crate::workspace::git::quarantine::Quarantine;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{Edits, Item, Snapshot, Standing, entry_edits, needs, removes_repository};
use crate::workspace::git::transaction::Transaction;
use crate::workspace::ignores::Ignores;

#[derive(Default)]
pub struct Undone {
    pub files: usize,
    pub has_git: bool,
    /// Each ref that was moved back or removed, with the commit that it had.
    pub tips: Vec<(Name, String)>,
    pub orphans: Vec<Orphan>,
    /// Whether the session had changed anything at the paths that were asked for.
    pub has_found: bool,
    /// Each with the reason, and where the user's earlier version is.
    pub left: Vec<(Name, Why, Option<PathBuf>)>,
    /// Files that the user edited during the session, each with where their earlier versions are, the oldest first.
    pub earlier: Vec<(Name, Vec<PathBuf>)>,
}

/// Why something is left.
pub enum Why {
    Held(Reason),
    /// The user has moved this HEAD or branch after the agent did. What the agent did until then stays.
    BuiltOn,
    /// It goes with such a HEAD, and had changes that the user had not committed.
    InBuiltOn,
    /// Git no longer has this object, or all that it leads to.
    Pruned(String),
    /// It is an ignored folder, and the user has changed this path in it.
    PartChanged(Name),
}

struct Undo<'a> {
    journal: &'a Journal,
    record: &'a Path,
    selection: &'a Selection,
    undone: Undone,
    /// The files that have come back in place of the agent's, from which a build may have been made.
    replaced: Times,
}

pub fn undo(journal: &mut Journal, record: &Path, selection: &Selection) -> Result<Undone> {
    let rows = journal.read()?;
    let mut undo = Undo { journal, record, selection, undone: Undone::default(), replaced: Times::new() };
    let spared = undo.spared_folders(&rows);
    let is_spared = |path: &Name| spared.iter().any(|folder| path.starts_with(folder));
    // Paths mean other files before and after a folder is moved, so the rows between two moves are undone together.
    let is_move = |row: &Row| matches!(row, Row::Renamed { .. } | Row::RemovedRepository { .. });
    let mut left = Vec::new();
    for run in rows.chunk_by(|a, b| !is_move(a) && !is_move(b)).rev() {
        let (staying, run): (Vec<Row>, Vec<Row>) = run.iter().cloned().partition(|row| match row {
            Row::File { path, .. } => is_spared(path),
            Row::Git { folder, .. } | Row::RemovedRepository { folder, .. } => is_spared(folder),
            Row::Renamed { from, to } => is_spared(from) && is_spared(to),
            _ => false,
        });
        left.push(match run.first() {
            Some(row @ Row::Renamed { from, to }) => undo.move_back(row, to, from, to),
            Some(row @ Row::RemovedRepository { folder, kept }) => {
                undo.move_back(row, &real(&undo.journal.kept.path(*kept)).into(), folder, folder)
            }
            _ => undo.run(run),
        });
        left.push(staying);
    }
    let undone = undo.undone;
    journal.replace(&left.into_iter().rev().flatten().collect::<Vec<_>>())?;
    Ok(undone)
}

/// The files that go with these edits of a checkout: those of its index, and the marks of a merge or a rebase.
fn files_of(folder: &Name, host: &Reading, checkout: &Name, edits: &Edits) -> Vec<Name> {
    let tracked = entry_edits(edits, checkout).filter_map(|(path, _)| Some(host.tops.get(checkout)?.child(path)));
    tracked.chain(OPERATIONS.iter().map(|name| folder.child(checkout).child(name))).collect()
}

/// Takes out the rows for the files at or in `paths`, and for the folders above those.
fn take_files(rows: &mut [Option<Row>], paths: &BTreeSet<Name>) -> Vec<Row> {
    let is_meant = |row: &mut Row| {
        let Row::File { path, .. } = row else { return false };
        let first_inside = paths.range(Name::from_bytes([path.bytes(), b"/"].concat())..).next();
        path.ancestors().any(|above| paths.contains(above.as_os_str()))
            || first_inside.is_some_and(|inner| inner.starts_with(&*path) && HOST.kind(inner).is_some())
    };
    rows.iter_mut().filter_map(|row| row.take_if(is_meant)).collect()
}

impl Undo<'_> {
    fn is_chosen(&mut self, subject: &Subject) -> bool {
        let is_chosen = self.selection.covers(subject);
        self.undone.has_found |= is_chosen;
        is_chosen
    }

    /// Returns the row if it is left.
    fn move_back(&mut self, row: &Row, from: &Name, to: &Name, name: &Name) -> Vec<Row> {
        if ![to, name].into_iter().any(|path| self.is_chosen(&Subject::File(path.clone()))) {
            return vec![row.clone()];
        }
        // Refresh, or a later step of the agent's, may have left empty folders in its place.
        if HOST.kind(from).is_some() && HOST.is_folder(to) && HOST.files(to, 256).is_empty() {
            let _ = HOST.remove_tree(to);
        }
        match move_folder(from, to) {
            Ok(()) => self.undone.files += 1,
            Err(error) => {
                self.undone.left.push((to.clone(), Why::Held(error.into()), Some(from.to_path_buf())));
                return vec![row.clone()];
            }
        }
        Vec::new()
    }

    /// The ignored folders that stay whole. A package manager or a build trusts its own notes of what such a folder holds.
    fn spared_folders(&mut self, rows: &[Row]) -> BTreeSet<Name> {
        let ends =
            |row: &Row| if let Row::Renamed { from, to } = row { vec![from.clone(), to.clone()] } else { vec![] };
        let moved = BTreeSet::from_iter(rows.iter().flat_map(ends));
        let (mut ignores, mut spared) = (Ignores::new(&HOST, &self.journal.scope), BTreeSet::new());
        for (path, history) in histories(rows, &self.journal.kept) {
            let Some(folder) = ignores.outermost(path, false).filter(|it| it != path && !spared.contains(it)) else {
                continue;
            };
            let is_meant = self.selection.covers(&Subject::File(folder.clone()))
                && !self.selection.paths.contains(&folder)
                && !path.ancestors().any(|above| moved.contains(above.as_os_str()));
            if is_meant && (history.is_interrupted || history.agents_version(path, &self.journal.kept).is_err()) {
                self.undone.has_found = true;
                self.undone.left.push((folder.clone(), Why::PartChanged(path.clone()), None));
                spared.insert(folder);
            }
        }
        spared
    }

    fn quarantine<'a>(journal: &'a Journal, record: &Path, folder: &'a Name) -> Quarantine<'a> {
        let kept = kept::store(&journal.scope, record, folder);
        if kept.folder.exists() { kept } else { Quarantine::new(&journal.scope, record, folder, Vec::new()) }
    }

    /// Takes out of `rows` what the user has built on: a checkout goes back whole, but not past their last move of HEAD.
    fn take_built_on(&mut self, rows: &mut Vec<Row>, folder: &Name, host: &Reading) -> Vec<Row> {
        let mut taken = Vec::new();
        for (head, now) in host.snapshot.without_entries() {
            let subject = Subject::git(folder, head);
            let Some(checkout) = head.checkout().filter(|_| self.selection.covers(&subject)) else { continue };
            let Some((last, target)) = last_row_built_on(rows, folder, head, now) else { continue };
            let branches = [now, &target].map(|head| head.branch().cloned().map(Item::Ref));
            let is_member = |item: &Item| item.checkout() == Some(checkout) || branches.contains(&Some(item.clone()));
            let (mut earlier, mut files) = (Vec::from_iter(rows.drain(..=last).map(Some)), BTreeSet::new());
            for row in earlier.iter_mut().flatten() {
                if let Row::Git { folder: own, edits } = row
                    && own == folder
                {
                    let edits = Edits::from_iter(edits.extract_if(.., |item, _| is_member(item)));
                    files.extend(files_of(folder, host, checkout, &edits));
                    taken.extend((!edits.is_empty()).then(|| Row::Git { folder: folder.clone(), edits }));
                }
            }
            taken.splice(..0, take_files(&mut earlier, &files));
            rows.splice(..0, earlier.into_iter().flatten());
            self.undone.has_found = true;
            self.undone.left.push((subject.path(), Why::BuiltOn, None));
        }
        taken
    }

    /// Of the files that are `built_on`, gives back to `rows` those whose uncommitted changes the agent only threw away.
    /// The others that had such changes are named.
    fn spare_uncommitted(
        &mut self,
        git: &Quarantine<'_>,
        host: &Reading,
        built_on: &mut Vec<Row>,
        rows: &mut Vec<Row>,
    ) {
        let blobs = &self.journal.kept;
        let uncommitted = orphans::uncommitted_files(git, host, built_on, blobs);
        let named = histories(built_on, blobs).into_iter().filter(|(path, _)| uncommitted.get(*path) == Some(&false));
        self.undone
            .left
            .extend(named.map(|(path, it)| (path.clone(), Why::InBuiltOn, it.kept.map(|it| blobs.path(it)))));
        let is_free = |row: &mut Row| matches!(row, Row::File { path, .. } if uncommitted.get(path) == Some(&true));
        rows.splice(..0, built_on.extract_if(.., is_free));
    }

    /// Undoes what `rows` did to one repository. Returns the rows that are left, with the files that must stay for them.
    fn undo_repository(&mut self, rows: &mut Vec<Row>, folder: &Name) -> Vec<Row> {
        let quarantine = Undo::quarantine(self.journal, self.record, folder);
        let host = quarantine.side(&HOST).read(&Snapshot::default());
        let (mut whole, told) = (orphans::whole_edits(rows, folder), self.undone.left.len());
        whole.retain(|item, _| self.selection.covers(&Subject::git(folder, item)));
        let mut left = host.as_ref().map(|host| self.take_built_on(rows, folder, host)).unwrap_or_default();
        let is_built_on = !left.is_empty();
        host.iter().for_each(|host| self.spare_uncommitted(&quarantine, host, &mut left, rows));
        let NetEdits { edits, interrupted } = net_edits(rows).remove(folder).unwrap_or_default();
        let (chosen, mut others): (Edits, Edits) =
            edits.into_iter().partition(|(item, _)| self.is_chosen(&Subject::git(folder, item)));
        let interrupted = interrupted.iter().filter(|item| chosen.contains_key(item));
        self.undone.left.extend(interrupted.map(|item| (folder.child(item.file()), Why::BuiltOn, None)));
        let undone = host
            .as_ref()
            .map_err(super::hold_for)
            .and_then(|host| self.undo_edits(&quarantine, host, &chosen).map_err(|error| super::hold_for(&error)));
        let stuck = undone.unwrap_or_else(|hold| {
            self.undone.left.push((hold.cause.unwrap_or_else(|| folder.clone()), Why::Held(hold.reason), None));
            chosen
        });
        let is_relied_on =
            is_built_on || host.iter().any(|it| orphans::is_relied_on(&quarantine, &it.snapshot, &whole));
        if is_relied_on || self.undone.left.len() > told {
            match orphans::keep(&quarantine, self.record, &whole, is_relied_on) {
                Ok(kept) => self.undone.orphans.extend(kept),
                Err(error) => self.undone.left.push((folder.clone(), Why::Held(super::hold_for(&error).reason), None)),
            }
        }
        let heads = stuck.keys().filter(|item| matches!(item, Item::Head { .. })).filter_map(Item::checkout);
        let files = heads.flat_map(|checkout| host.iter().flat_map(|host| files_of(folder, host, checkout, &stuck)));
        let mut rest = Vec::from_iter(rows.drain(..).map(Some));
        left.extend(take_files(&mut rest, &files.collect()));
        rows.extend(rest.into_iter().flatten());
        others.extend(stuck);
        left.extend((!others.is_empty()).then(|| Row::Git { folder: folder.clone(), edits: others }));
        left
    }

    /// Returns the rows that are left.
    fn run(&mut self, mut rows: Vec<Row>) -> Vec<Row> {
        let mut left = Vec::new();
        let folders = Vec::from_iter(net_edits(&rows).into_keys().cloned());
        folders.iter().for_each(|folder| left.extend(self.undo_repository(&mut rows, folder)));

        let mut histories = histories(&rows, &self.journal.kept);
        let moved = origins(&histories, &self.journal.kept, |path| self.selection.covers(&Subject::File(path.clone())));
        histories.retain(|path, _| self.is_chosen(&Subject::File((*path).clone())) || moved.contains(path));
        let mut failures = BTreeMap::new();
        for (path, history) in histories.iter().rev() {
            failures.extend(HOST.despite_mode(path, || self.clear(path, history)).err().map(|error| (*path, error)));
        }
        for (path, history) in histories.iter().filter(|(path, _)| !failures.contains_key(*path)).collect::<Vec<_>>() {
            failures.extend(HOST.despite_mode(path, || self.restore(path, history)).err().map(|error| (*path, error)));
        }
        for path in histories.keys().filter(|path| AUTOSTASHES.iter().any(|name| path.ends_with(name))) {
            let Some(folder) = folders.iter().rfind(|folder| path.starts_with(folder)) else { continue };
            let kept = Undo::quarantine(self.journal, self.record, folder);
            let host = kept.side(&HOST).read(&Snapshot::default());
            if let Err(error) = host.and_then(|host| kept::restore_autostashes(&kept, &host.snapshot)) {
                self.undone.left.push(((*path).clone(), Why::Held(super::hold_for(&error).reason), None));
            }
        }
        let (mut replaced, mut sources) = (std::mem::take(&mut self.replaced), Sources::new(&self.journal.scope));
        replaced.retain(|path, _| sources.has(path));
        freshness::set(&freshness::renewed(replaced));
        let stays = |row: &&Row| matches!(row, Row::File { path, .. } if !histories.contains_key(path) || failures.contains_key(path));
        left.extend(rows.iter().filter(stays).cloned());
        for (path, error) in failures {
            let kept = histories[path].kept.map(|blob| self.journal.kept.path(blob));
            self.undone.left.push((path.clone(), Why::Held(error.into()), kept));
        }
        left
    }

    /// Takes away what the agent put where the user had nothing, or something of another sort.
    fn clear(&mut self, path: &Name, history: &History) -> io::Result<()> {
        let Some(Some(now)) = history.agents_version(path, &self.journal.kept)? else { return Ok(()) };
        match history.old {
            Some(old) if old.is_folder() == now.is_folder() => Ok(()),
            // It stays if the user has put something in it.
            None if now.is_folder() => HOST.place(path).map(|place| drop(place.remove_empty_folder())),
            _ if now.is_folder() => HOST.place(path)?.remove_empty_folder(),
            old => {
                let aside = self.journal.kept.place(Blob::new())?;
                take(&HOST.place(path)?, &now, &aside)?;
                self.undone.files += usize::from(old.is_none());
                aside.remove()
            }
        }
    }

    fn restore(&mut self, path: &Name, history: &History) -> io::Result<()> {
        let Some((old, now)) = history.old.zip(history.agents_version(path, &self.journal.kept).ok().flatten()) else {
            return Ok(());
        };
        let place = HOST.make_place(path)?;
        if old.is_folder() {
            now.map_or_else(|| place.make_folder(Some(old.mode)), |_| place.set_mode(old.mode))?;
            place.give_to(old.owner);
            return Ok(());
        }
        let source = self.journal.kept.place(history.kept.ok_or(io::ErrorKind::NotFound)?)?;
        let aside = self.journal.kept.place(Blob::new())?;
        put(&source, &place, now.as_ref(), &aside, old.owner)?;
        let _ = aside.remove();
        self.undone.files += 1;
        self.replaced.extend(history.was_replaced().then(|| (path.clone(), old.modified_ns)));
        let earlier = Vec::from_iter(history.earlier.iter().map(|blob| self.journal.kept.path(*blob)));
        self.undone.earlier.extend((!earlier.is_empty()).then(|| (path.clone(), earlier)));
        Ok(())
    }

    /// Returns the edits that are left.
    fn undo_edits(&mut self, quarantine: &Quarantine<'_>, host: &Reading, edits: &Edits) -> Result<Edits> {
        let (folder, now) = (quarantine.repository, &host.snapshot);
        let mut reversed: Edits = edits.iter().map(|(item, edit)| (item.clone(), edit.reversed())).collect();
        let is_new = removes_repository(&reversed);
        let (mut left, mut pruned) = (edits.clone(), BTreeMap::new());
        if is_new && !now.0.is_empty() {
            let is_agents = |(item, value)| edits.get(item).and_then(|edit| edit.new.as_ref()) == Some(value);
            left = if now.0.iter().all(is_agents) { Edits::new() } else { left };
        } else {
            pruned = find_pruned(quarantine, now, &reversed)?;
            let clashing = now.select(&reversed, Standing::Clash).into_keys();
            let staying = with_checkouts(clashing.chain(pruned.keys().cloned()).collect(), now, &reversed);
            left.retain(|item, _| staying.contains(item));
        }
        let mut named = BTreeMap::from_iter(left.keys().map(|item| (item.file(), Why::Held(Reason::Clash))));
        named.extend(pruned.into_iter().map(|(item, id)| (item.file(), Why::Pruned(id))));
        self.undone.left.extend(named.into_iter().map(|(file, why)| (folder.child(file), why, None)));
        let done = now.select(&reversed, Standing::Done);
        reversed.retain(|item, _| !left.contains_key(item) && !done.contains_key(item));
        if reversed.is_empty() {
            return Ok(left);
        }
        if is_new {
            // Its other files have rows of their own.
            remove_managed_folder(&HOST, folder)?;
        } else {
            self.write_edits(quarantine, host, &reversed)?;
        }
        self.undone.has_git = true;
        Ok(left)
    }

    fn write_edits(&mut self, quarantine: &Quarantine<'_>, host: &Reading, reversed: &Edits) -> Result<()> {
        let (hash, tips) = (host.snapshot.hash_kind().unwrap_or_default(), host.snapshot.tips());
        let needed = Vec::from_iter(needs(reversed));
        if !needed.is_empty() {
            quarantine.export(hash, &needed, &tips)?;
        }
        Transaction::begin(quarantine.side(&HOST), host, reversed, Some(self.record))?
            .commit("brig: undo", &|_, _| {})?;
        for (item, edit) in reversed {
            let Item::Ref(name) = item else { continue };
            match &edit.old {
                Some(old) => self.undone.tips.extend(old.id().map(|id| (name.clone(), id.to_owned()))),
                // Not every ref had a reflog.
                None => drop(kept::restore_log(quarantine, hash, name, &tips)),
            }
        }
        Ok(())
    }
}

/// The items whose earlier objects git has pruned, each with one of those.
fn find_pruned(quarantine: &Quarantine<'_>, host: &Snapshot, reversed: &Edits) -> Result<BTreeMap<Item, String>> {
    let needed = needs(reversed);
    let Some(hash) = host.hash_kind().filter(|_| !needed.is_empty()) else { return Ok(BTreeMap::new()) };
    let whole = quarantine.whole(hash, &needed, &host.tips())?;
    let missing = |ids: Vec<String>| ids.into_iter().find(|id| !whole.contains_key(id));
    Ok(reversed.iter().filter_map(|(item, edit)| Some((item.clone(), missing(edit.needs(item))?))).collect())
}

/// A checkout whose HEAD stays keeps its branch and its index.
fn with_checkouts(mut staying: BTreeSet<Item>, host: &Snapshot, reversed: &Edits) -> BTreeSet<Item> {
    for checkout in host.without_entries().filter_map(|(item, _)| item.checkout()) {
        if staying.contains(&Item::head(checkout)) {
            let entries = entry_edits(reversed, checkout).map(|(path, _)| Item::entry(checkout, path));
            staying.extend(entries.chain(host.branch(checkout)));
        }
    }
    staying
}
