//! Putting back what a session replaced or removed. What the user has changed since is left.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::journal::{Journal, Row};
use super::put::{move_folder, put, take};
use super::verdict::Selection;
use crate::host::name::Name;
use crate::host::node::{Node, looks_like};
use crate::host::paths::real;
use crate::host::tree::HOST;
use crate::workspace::blobs::Blob;
use crate::workspace::changes::Subject;
use crate::workspace::classify::Reason;
use crate::workspace::git::layout::remove_managed_folder;
use crate::workspace::git::quarantine::Quarantine;
use crate::workspace::git::snapshot::{Edit, Edits, Item, Snapshot, Standing, entry_edits, needs, removes_repository};
use crate::workspace::git::transaction::Transaction;
use crate::workspace::swap::changed_meanwhile;

#[derive(Default)]
pub struct Undone {
    pub files: usize,
    pub has_git: bool,
    /// Each ref that was moved back or removed, with the agent's commit that it had.
    pub tips: Vec<(Name, String)>,
    /// Whether the session had changed anything at the paths that were asked for.
    pub has_found: bool,
    /// Each with the reason, and where the user's earlier version is.
    pub left: Vec<(Name, Reason, Option<PathBuf>)>,
    /// Files that the user edited during the session, each with where its version from before the session is.
    pub earlier: Vec<(Name, PathBuf)>,
}

/// All that happened to one path since the user last had their own version there.
struct History {
    old: Option<Node>,
    kept: Option<Blob>,
    /// Each version of the agent's. A kill may have kept the last from landing.
    landed: Vec<Option<Node>>,
    first: Option<Blob>,
}

struct Undo<'a> {
    journal: &'a Journal,
    record: &'a Path,
    selection: &'a Selection,
    undone: Undone,
}

pub fn undo(journal: &mut Journal, record: &Path, selection: &Selection) -> Result<Undone> {
    let rows = journal.read()?;
    let mut undo = Undo { journal, record, selection, undone: Undone::default() };
    // Paths mean other files before and after a folder is moved, so the rows between two moves are undone together.
    let is_move = |row: &Row| matches!(row, Row::Renamed { .. } | Row::RemovedRepository { .. });
    let mut left = Vec::new();
    for run in rows.chunk_by(|a, b| !is_move(a) && !is_move(b)).rev() {
        left.push(match &run[0] {
            Row::Renamed { from, to } => undo.move_back(&run[0], to, from, to),
            Row::RemovedRepository { folder, kept } => {
                undo.move_back(&run[0], &real(&undo.journal.kept.path(*kept)).into(), folder, folder)
            }
            _ => undo.run(run),
        });
    }
    let undone = undo.undone;
    journal.replace(&left.into_iter().rev().flatten().collect::<Vec<_>>())?;
    Ok(undone)
}

fn histories(rows: &[Row]) -> BTreeMap<&Name, History> {
    let mut histories = BTreeMap::<&Name, History>::new();
    for row in rows {
        let Row::File { path, old, kept, new } = row else { continue };
        let history =
            histories.entry(path).or_insert(History { old: *old, kept: *kept, landed: Vec::new(), first: None });
        if !history.landed.is_empty() && !history.landed.iter().any(|landed| looks_like(landed.as_ref(), old.as_ref()))
        {
            *history = History { old: *old, kept: *kept, landed: Vec::new(), first: history.first.or(history.kept) };
        }
        history.landed.push(*new);
    }
    histories
}

/// Each repository's edits, from the user's last own value to the agent's last.
fn net_edits(rows: &[Row]) -> BTreeMap<&Name, Edits> {
    let mut net = BTreeMap::<&Name, Edits>::new();
    for row in rows {
        let Row::Git { folder, edits } = row else { continue };
        for (item, edit) in edits {
            let earlier =
                net.entry(folder).or_default().entry(item.clone()).or_insert_with(|| Edit { old: None, new: None });
            let is_sequel = earlier.new == edit.old && (earlier.old.is_some() || earlier.new.is_some());
            *earlier =
                Edit { old: if is_sequel { earlier.old.take() } else { edit.old.clone() }, new: edit.new.clone() };
        }
    }
    net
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
                self.undone.left.push((to.clone(), error.into(), Some(from.to_path_buf())));
                return vec![row.clone()];
            }
        }
        Vec::new()
    }

    /// Returns the rows that are left.
    fn run(&mut self, rows: &[Row]) -> Vec<Row> {
        let mut left = Vec::new();
        for (folder, edits) in net_edits(rows) {
            let (chosen, mut others): (Edits, Edits) =
                edits.into_iter().partition(|(item, _)| self.is_chosen(&Subject::git(folder, item)));
            match self.undo_edits(folder, &chosen) {
                Ok(clashing) => others.extend(clashing),
                Err(error) => {
                    self.undone.left.push((folder.clone(), super::reason_for(&error), None));
                    others.extend(chosen);
                }
            }
            left.extend((!others.is_empty()).then(|| Row::Git { folder: folder.clone(), edits: others }));
        }

        let mut histories = histories(rows);
        histories.retain(|path, _| self.is_chosen(&Subject::File((*path).clone())));
        let mut failures = BTreeMap::new();
        for (path, history) in histories.iter().rev() {
            failures.extend(HOST.despite_mode(path, || self.clear(path, history)).err().map(|error| (*path, error)));
        }
        for (path, history) in histories.iter().filter(|(path, _)| !failures.contains_key(*path)).collect::<Vec<_>>() {
            failures.extend(HOST.despite_mode(path, || self.restore(path, history)).err().map(|error| (*path, error)));
        }
        let stays = |row: &&Row| matches!(row, Row::File { path, .. } if !histories.contains_key(path) || failures.contains_key(path));
        left.extend(rows.iter().filter(stays).cloned());
        for (path, error) in failures {
            let kept = histories[path].kept.map(|blob| self.journal.kept.path(blob));
            self.undone.left.push((path.clone(), error.into(), kept));
        }
        left
    }

    /// What the host has, if that is the agent's version. It is `None` if the user's is back already.
    fn agents_version(&self, path: &Name, history: &History) -> io::Result<Option<Option<Node>>> {
        let now = HOST.node(path)?;
        if looks_like(now.as_ref(), history.old.as_ref())
            && (history.kept.is_none() || !looks_like(history.landed.last().and_then(Option::as_ref), now.as_ref()))
        {
            return Ok(None);
        }
        let is_of_another_sort = |new: &Node| history.old.is_some_and(|old| old.is_folder() != new.is_folder());
        let was_cleared = now.is_none() && history.landed.iter().flatten().any(is_of_another_sort);
        let is_agents = was_cleared || history.landed.iter().any(|landed| looks_like(landed.as_ref(), now.as_ref()));
        if is_agents { Ok(Some(now)) } else { Err(changed_meanwhile()) }
    }

    /// Takes away what the agent put where the user had nothing, or something of another sort.
    fn clear(&mut self, path: &Name, history: &History) -> io::Result<()> {
        let Some(Some(now)) = self.agents_version(path, history)? else { return Ok(()) };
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
        let Some((old, now)) = history.old.zip(self.agents_version(path, history).ok().flatten()) else {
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
        self.undone.earlier.extend(history.first.map(|blob| (path.clone(), self.journal.kept.path(blob))));
        Ok(())
    }

    /// Returns the edits that the user has built on.
    fn undo_edits(&mut self, folder: &Name, edits: &Edits) -> Result<Edits> {
        let quarantine = Quarantine::new(&self.journal.scope, self.record, folder, Vec::new());
        let host = quarantine.side(&HOST).read(&Snapshot::default())?;
        let mut reversed: Edits = edits.iter().map(|(item, edit)| (item.clone(), edit.reversed())).collect();
        let is_new = removes_repository(&reversed);
        let mut left = edits.clone();
        if is_new && !host.snapshot.0.is_empty() {
            let is_agents = |(item, value)| edits.get(item).and_then(|edit| edit.new.as_ref()) == Some(value);
            left = if host.snapshot.0.iter().all(is_agents) { Edits::new() } else { left };
        } else {
            let clashing = self.clashing(&quarantine, &host.snapshot, &reversed)?;
            left.retain(|item, _| clashing.contains(item));
        }
        let named = BTreeSet::from_iter(left.keys().map(|item| folder.child(item.file())));
        self.undone.left.extend(named.into_iter().map(|path| (path, Reason::Clash, None)));
        let done = host.snapshot.select(&reversed, Standing::Done);
        reversed.retain(|item, _| !left.contains_key(item) && !done.contains_key(item));
        if reversed.is_empty() {
            return Ok(left);
        }
        self.undone.has_git = true;
        self.undone.tips.extend(reversed.iter().filter(|_| !is_new).filter_map(|(item, edit)| match item {
            Item::Ref(name) => Some((name.clone(), edit.old.as_ref()?.id()?.to_owned())),
            _ => None,
        }));
        if is_new {
            // Its other files have rows of their own.
            remove_managed_folder(&HOST, folder)?;
        } else {
            Transaction::begin(quarantine.side(&HOST), &host, &reversed, Some(self.record))?
                .commit("brig: undo", &|_, _| {})?;
        }
        Ok(left)
    }

    /// The items that the user has changed since, or whose earlier objects git has pruned.
    fn clashing(&self, quarantine: &Quarantine<'_>, host: &Snapshot, reversed: &Edits) -> Result<BTreeSet<Item>> {
        let (mut clashing, needed) =
            (BTreeSet::from_iter(host.select(reversed, Standing::Clash).into_keys()), needs(reversed));
        if let Some(hash) = host.hash_kind().filter(|_| !needed.is_empty()) {
            let whole = quarantine.whole(hash, &needed, &host.tips())?;
            let pruned =
                reversed.iter().filter(|(item, edit)| !edit.needs(item).iter().all(|id| whole.contains_key(id)));
            clashing.extend(pruned.map(|(item, _)| item.clone()));
        }
        // A checkout whose HEAD stays keeps its branch and its index.
        for checkout in host.without_entries().filter_map(|(item, _)| item.checkout()) {
            let (head, branch) = (Item::head(checkout), host.branch(checkout));
            let moves_alone =
                !reversed.contains_key(&head) && branch.iter().any(|branch| reversed.contains_key(branch));
            if clashing.contains(&head) || (moves_alone && self.selection.paths.is_empty()) {
                clashing
                    .extend(entry_edits(reversed, checkout).map(|(path, _)| Item::entry(checkout, path)).chain(branch));
            }
        }
        Ok(clashing)
    }
}
