//! Refresh: bringing the user's changes into the copy.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::Copy;
use super::ledger::{Entry, View};
use crate::host::name::Name;
use crate::host::node::{Kind, Node, is_unchanged, now_ns};
use crate::host::place::{Content, same_content};
use crate::host::text::shown;
use crate::host::threads;
use crate::host::tree::{HOST, is_absent};
use crate::workspace::changes::{database_files, database_of};
use crate::workspace::freshness;
use crate::workspace::git::jail::excludes;
use crate::workspace::ignores::Ignores;
use crate::workspace::merge::{MAX_TEXT_BYTES, is_text, merge, merge_modes};

/// A new file enters once it has kept its name this long. An editor's temporary file does not.
pub const MOMENT: Duration = Duration::from_millis(250);
pub const FILES_WORTH_A_THREAD: usize = 200;

/// What stays out of the copy while the user's move of a HEAD cannot cross.
#[derive(Default)]
pub struct Blocked {
    pub files: BTreeSet<Name>,
    /// The top of each checkout that has diverged from the jail's. Only its ignored files cross.
    pub tops: BTreeMap<Name, Name>,
}

impl Copy {
    /// How long until the last of the new files that are waiting may enter.
    pub fn wait_for_new_files(&self) -> Option<Duration> {
        self.first_seen.values().filter_map(|seen| MOMENT.checked_sub(seen.elapsed())).max()
    }

    fn is_too_new(&mut self, path: &Name, node: &Node) -> bool {
        let is_new = node.kind == Kind::File && self.ledger.get(path).host.is_none() && node.age() < MOMENT;
        self.is_live
            && is_new
            && self.secret_kind(path).is_none()
            && self.first_seen.entry(path.clone()).or_insert_with(Instant::now).elapsed() < MOMENT
    }

    /// A database crosses only when neither side is writing any part of it.
    fn busy_databases(&self) -> BTreeSet<Name> {
        let journals =
            self.host_changes.keys().chain(self.copy_changes.keys()).filter(|path| database_of(path).is_some());
        let is_busy = |file: &Name| {
            let is_in_copy = self.ledger.get(file).copy.is_some();
            self.copy_changes.contains_key(file) || (is_in_copy && self.is_live && HOST.is_open_for_writing(file))
        };
        journals.map(database_files).filter(|files| files.iter().any(is_busy)).flatten().collect()
    }

    fn is_blocked(&self, ignores: &mut Ignores<'_>, path: &Name, now: Option<Node>) -> bool {
        let was = self.ledger.get(path).host;
        let is_folder = now.or(was).is_some_and(|node| node.is_folder());
        let exists = |path: &Name| HOST.kind(path).is_some();
        let blocks = |blocked: &Blocked| {
            blocked.files.contains(path)
                || blocked.tops.values().any(|top| ignores.is_source_of(top, (path, is_folder), exists))
        };
        // A file that was discarded, or found to hold a secret, has no ctime in the ledger. It must not wait.
        was.is_none_or(|was| was.changed_ns != 0) && self.blocked.values().any(blocks)
    }

    /// Whether any checkout has diverged from the jail's.
    pub(super) fn has_diverged(&self) -> bool {
        self.blocked.values().any(|blocked| !blocked.tops.is_empty())
    }

    /// `urgent` are the files of a checkout that is crossing now.
    /// `progress` hears of each file's size. What fails stays among the host's changes, and the first error is returned.
    pub(super) fn refresh_files(&mut self, urgent: &BTreeSet<Name>, progress: &(dyn Fn(u64) + Sync)) -> io::Result<()> {
        self.first_seen.retain(|path, _| self.host_changes.contains_key(path));
        if self.host_changes.is_empty() {
            return Ok(());
        }
        self.learn_secrets();
        let (scope, busy) = (self.scope().clone(), self.busy_databases());
        let mut ignores = Ignores::new(&HOST, &scope);
        let mut ready = Vec::new();
        for (path, now) in self.host_changes.clone() {
            let waits = now.is_some_and(|node| !urgent.contains(&path) && self.is_too_new(&path, &node));
            if waits || self.is_blocked(&mut ignores, &path, now) || busy.contains(&path) {
                continue;
            }
            self.accept_relinked(&path);
            match self.copy_changes.get(&path).copied() {
                Some(theirs) => self.reconcile(&path, (now, theirs)),
                None => ready.push((path, now)),
            }
        }

        let mut outcomes = Vec::new();
        for (path, now) in ready.iter().rev() {
            outcomes.push((path, self.make_room(path, now)));
        }
        for (path, folder) in ready.iter().filter_map(|(path, now)| Some((path, now.filter(Node::is_folder)?))) {
            outcomes.push((path, self.bring_folder(path, &folder)));
        }
        let files = ready.iter().filter(|(path, _)| !self.copy_changes.contains_key(path));
        let files = files.filter_map(|(path, now)| Some((path, now.filter(|node| !node.is_folder())?)));
        let mut is_ignored =
            |path| ignores.is_ignored(path, false) || super::relocate::is_installed(&scope, &HOST, path);
        let files = Vec::from_iter(files.map(|(path, node)| (path, node, is_ignored(path))));
        let files = Vec::from_iter(files.iter().zip(files.iter().copied().map(self.times_in_copy())));
        let brought = threads::map(&files, FILES_WORTH_A_THREAD, |((path, node, is_ignored), time)| {
            progress(node.size);
            (*path, self.bring(path, node, *is_ignored, *time))
        });
        for (path, brought) in brought {
            let agreed = brought.map(|(entry, note)| {
                self.notes.extend(note);
                self.agree(path, entry);
            });
            outcomes.push((path, agreed));
        }

        if !self.is_live || ready.iter().any(|(path, _)| super::stamps::is_stamp(path)) {
            self.mend_stamps();
        }
        self.pass_folder_times(ready.iter().map(|(path, _)| path), (&HOST, &self.tree));

        // A race is no failure: it comes with an event, and so with another round.
        let is_race = |error: &io::Error| {
            is_absent(error)
                || matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::FileTooLarge | ErrorKind::Other)
        };
        match outcomes.into_iter().find(|(_, outcome)| outcome.as_ref().is_err_and(|error| !is_race(error))) {
            Some((path, Err(error))) => {
                Err(io::Error::new(error.kind(), format!("cannot copy {}: {error}", shown(path))))
            }
            _ => Ok(()),
        }
    }

    /// A file to which the jail has only made or removed a hard link is no change of the agent's.
    fn accept_relinked(&mut self, path: &Name) {
        let Some(now) = self.copy_changes.get(path).copied().flatten() else { return };
        let entry = self.ledger.get(path);
        let is_linked = |was: &Node| was.links.max(now.links) > 1 || (entry.base.is_none() && was.inode == now.inode);
        if entry.copy.is_some_and(|was| was.kind == Kind::File && is_linked(&was) && was.looks_like(&now)) {
            self.ledger.set(path, Entry { copy: Some(now), ..entry });
            self.copy_changes.remove(path);
        }
    }

    /// Gives the time that a file of the user's, ignored or not, gets beside the agent's changes. See [`freshness`].
    fn times_in_copy(&self) -> impl Fn((&Name, Node, bool)) -> i64 {
        let changed = self.copy_changes.iter().filter_map(|(path, now)| Some((path, now.as_ref()?)));
        let (sources, others): (Vec<_>, Vec<_>) = changed.partition(|(path, _)| self.ledger.get(path).base.is_some());
        let before_sources = freshness::before(sources.into_iter().map(|(_, node)| node)).unwrap_or(i64::MAX);
        let latest_ns = others.into_iter().filter_map(|(_, node)| freshness::written_ns(node)).max().unwrap_or(0);
        let now = now_ns();
        move |(path, node, is_ignored)| match self.ledger.get(path) {
            _ if is_ignored => node.modified_ns.min(before_sources),
            Entry { host: Some(old), base: Some(_), .. } if freshness::is_late(&old, &node, latest_ns) => now,
            _ => node.modified_ns,
        }
    }

    /// Notes that both sides are as in `entry`.
    pub(super) fn agree(&mut self, path: &Name, entry: Entry) {
        self.has_new_hidden |= entry.view != self.ledger.get(path).view;
        self.ledger.set(path, entry);
        self.host_changes.remove(path);
        self.copy_changes.remove(path);
        self.clashes.remove(path);
    }

    /// Removes from the copy what the host no longer has, or has as another sort of thing.
    fn make_room(&mut self, path: &Name, now: &Option<Node>) -> io::Result<()> {
        let entry = self.ledger.get(path);
        if let Some(copy) = entry.copy.filter(|copy| now.is_none_or(|now| now.is_folder() != copy.is_folder())) {
            let removed = match copy.is_folder() {
                true => self.tree.despite_mode(path, || self.tree.place(path)?.remove_empty_folder()),
                false => self.take_away(path, &copy),
            };
            if removed.as_ref().is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty) {
                // It holds work of the agent's, and so is now the agent's own folder.
                self.copy_changes.insert(path.clone(), Some(copy));
            } else {
                crate::host::tree::if_present(removed)?;
            }
            self.ledger.set(path, Entry { copy: None, ..entry });
        }
        if now.is_none() {
            self.has_new_hidden |= entry.view != View::Whole;
            self.ledger.set(path, Entry::default());
            self.host_changes.remove(path);
        }
        Ok(())
    }

    fn bring_folder(&mut self, path: &Name, node: &Node) -> io::Result<()> {
        if self.is_withheld(path, node) {
            self.agree(path, Entry { host: Some(*node), view: View::Absent, ..self.ledger.get(path) });
            return Ok(());
        }
        let place = self.tree.make_place(path)?;
        match place.node() {
            Ok(there) if there.is_folder() => place.set_mode(node.mode | 0o700)?,
            _ => self.tree.despite_mode(path, || place.make_folder(Some(node.mode)))?,
        }
        self.agree(path, Entry { host: Some(*node), copy: Some(place.node()?), ..Entry::default() });
        Ok(())
    }

    /// Deals with a path that both sides have changed. Unless they agree or their edits merge, each keeps its own.
    fn reconcile(&mut self, path: &Name, (ours, theirs): (Option<Node>, Option<Node>)) {
        let is_known = self.clashes.get(path).is_some_and(|known| {
            is_unchanged(known.0.as_ref(), ours.as_ref()) && is_unchanged(known.1.as_ref(), theirs.as_ref())
        });
        let old = self.ledger.get(path);
        match (ours, theirs) {
            _ if is_known => {}
            (None, None) => self.agree(path, Entry::default()),
            (Some(host), Some(copy)) if host.is_folder() && copy.is_folder() && !self.is_withheld(path, &host) => {
                self.agree(path, Entry { host: ours, copy: theirs, ..Entry::default() });
            }
            (Some(host), _)
                if !host.is_folder()
                    && old.view == View::Whole
                    && self.merge_in(path, (host, theirs), &old).is_some() => {}
            _ => drop(self.clashes.insert(path.clone(), (ours, theirs))),
        }
    }

    /// Makes the host's version the base, with its edits merged into the agent's version.
    fn merge_in(&mut self, path: &Name, (host, copy): (Node, Option<Node>), old: &Entry) -> Option<()> {
        let incoming = self.incoming(path, &host, false).ok().filter(|incoming| incoming.view == View::Whole)?;
        let source = HOST.place(path).ok().filter(|it| !it.is_open_for_writing() && it.is_unchanged(&host))?;
        let (base, next_base) = (self.bases.get(old.base), incoming.content.as_ref().filter(|bytes| is_text(bytes)));
        let place = self.tree.place(path).ok();
        if let Some((place, copy)) = place.as_ref().zip(copy).filter(|(_, copy)| copy.mode == host.mode)
            && same_content((&source, &host), (place, &copy))
        {
            let base = next_base.and_then(|bytes| self.bases.add(bytes));
            self.agree(
                path,
                Entry { host: Some(host), copy: Some(copy), base, view: View::Whole, is_excused: incoming.is_excused },
            );
            return Some(());
        }
        let was = old.host.filter(|was| was.kind == host.kind)?;
        let is_untouched = if base.is_some() {
            base == incoming.content && (was.mode == host.mode || was.inode == 0)
        } else {
            was.is_same_file(&host)
        };
        let mut entry = Entry { host: Some(host), ..*old };
        if !is_untouched {
            let (place, copy) = place.zip(copy).filter(|(_, copy)| [copy.kind, host.kind] == [Kind::File; 2])?;
            let theirs = place.content(Kind::File, MAX_TEXT_BYTES).ok()?;
            let merged = merge(&base?, next_base?, &theirs)?;
            let mode = merge_modes(old.copy?.mode, host.mode, copy.mode);
            let like = Node { mode, modified_ns: now_ns(), ..copy };
            let now = self.put(path, Some(copy), |place| place.make(Content::Bytes(&merged), &like)).ok()?;
            self.copy_changes.insert(path.clone(), Some(now));
            (entry.base, entry.copy) = (self.bases.add(next_base?), Some(Node { mode: host.mode, ..Node::unknown() }));
        }
        self.ledger.set(path, entry);
        self.host_changes.remove(path);
        Some(())
    }

    /// Written in place, since the jail has this very file mounted.
    pub(super) fn write_excludes(&self) -> io::Result<()> {
        let stand_ins =
            self.ledger.entries().iter().filter(|(_, entry)| entry.view == View::StandIn).map(|(path, _)| path);
        let (file, patterns) = (self.folder.join(super::EXCLUDES), excludes(self.scope(), stand_ins));
        if std::fs::read(&file).is_ok_and(|old| old == patterns) { Ok(()) } else { std::fs::write(file, patterns) }
    }

    /// Brings in the user's changes, files and git's data together. Returns whether some should be tried again soon.
    pub fn refresh(&mut self) -> bool {
        if self.scope().branch.is_some() {
            self.unstaged_repositories.append(&mut self.dirty_repositories);
            return false;
        }
        let mut urgent = BTreeSet::new();
        let dirty = self.dirty_repositories.clone();
        let updates = self.plan_updates(&mut urgent);
        if let Err(error) = self.refresh_files(&urgent, &|_| {}) {
            self.notes.insert(format!("the jail did not see all of your changes: {error}"));
        }
        let is_busy = self.apply_updates(updates);
        self.refresh_stores(&dirty);
        if self.has_new_hidden {
            let _ = self.write_excludes();
            self.has_new_hidden = self.flag_hidden_entries();
        }
        is_busy || self.has_new_hidden
    }
}
