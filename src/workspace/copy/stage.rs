//! Staging: copying what the agent has changed into the record, where it holds still to be judged.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, ErrorKind, Read};

use super::ledger::{Entry, View};
use super::refresh::FILES_WORTH_A_THREAD;
use super::{Copy, relocate};
use crate::host::name::Name;
use crate::host::node::{Kind, Node, is_unchanged};
use crate::host::place::{Content, Place, same_content};
use crate::host::text::shown;
use crate::host::threads;
use crate::host::tree::HOST;
use crate::workspace::blobs::Blob;
use crate::workspace::changes::{Change, Changes, database_files, database_of};
use crate::workspace::git::layout;
use crate::workspace::ignores::Ignores;
use crate::workspace::land::Settled;
use crate::workspace::merge::{MAX_TEXT_BYTES, is_text};
use crate::workspace::secrets;
use crate::workspace::swap::{changed_meanwhile, expect_unchanged, relinked};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Staging {
    /// Whether what is staged is about to land.
    pub lands: bool,
    /// Ignored files wait while the agent is busy, since a build rewrites them many times.
    pub takes_ignored: bool,
}

#[derive(Default)]
pub struct Staged {
    pub is_news: bool,
    /// Ignored files, or a file or a repository that is still changing, were passed over.
    pub has_deferred: bool,
    /// Why some files could not be staged.
    pub failure: Option<io::Error>,
}

pub enum StagedFile {
    Change(Box<Change>),
    /// The agent wrote what was there already.
    Same(Node),
}

impl Copy {
    /// Makes `changes` the list of all that the agent has changed.
    pub fn stage(&mut self, changes: &mut Changes, staging: Staging) -> Staged {
        let mut staged = self.stage_repositories(changes, staging);
        match self.scope().branch.clone() {
            // Only git's edits show landing that the checkouts have diverged, so the files wait for those.
            None if staging.lands && staged.has_deferred && self.has_diverged() => {}
            None => self.stage_files(changes, staging, &mut staged),
            Some(_) if staging.lands => {}
            Some(branch) => {
                let failure = self.stage_uncommitted(changes, &branch, staging).err();
                staged.failure = staged.failure.or(failure.map(|error| io::Error::other(format!("{error:#}"))));
                staged.is_news = true;
            }
        }
        if staged.is_news {
            changes.hidden = self.hidden().cloned().collect();
        }
        staged
    }

    fn stage_files(&mut self, changes: &mut Changes, staging: Staging, staged: &mut Staged) {
        staged.is_news |= changes.drop_files(|path, change| !self.is_current(path, change));
        for (path, change) in &mut changes.files {
            change.old = self.ledger.get(path).host;
        }

        let scope = self.scope().clone();
        let mut ignores = Ignores::new(&self.tree, &scope);
        let is_tracked = |path: &Name| self.ledger.get(path).base.is_some();
        let unstaged = self.copy_changes.iter().filter(|(path, _)| !changes.files.contains_key(*path));
        let mut unstaged = Vec::from_iter(unstaged.map(|(path, now)| {
            let is_ignored = !is_tracked(path)
                && (ignores.is_ignored(path, now.is_some_and(|now| now.is_folder()))
                    || relocate::is_installed(&scope, &self.tree, path));
            (path.clone(), *now, is_ignored)
        }));
        // They are not worth keeping apart from a checkout's files, unless they are many.
        if !staging.takes_ignored && (changes.repositories.is_empty() || unstaged.len() >= 1000) {
            staged.has_deferred |= self.defer_ignored(&mut unstaged);
        }

        if self.is_live && staging.lands {
            staged.has_deferred |= self.defer_losses_of_git(changes, &mut unstaged);
        }

        let outcomes = threads::map(&unstaged, FILES_WORTH_A_THREAD, |(path, now, is_ignored)| {
            (path, *now, self.stage_file(changes, (path, &self.ledger.get(path)), *now, *is_ignored, staging))
        });
        let (mut waiting, mut waiting_identities) = (BTreeSet::new(), HashSet::new());
        for (path, now, outcome) in outcomes {
            match outcome {
                Ok(StagedFile::Change(change)) => {
                    self.copy_changes.insert(path.clone(), change.new);
                    changes.files.insert(path.clone(), *change);
                    staged.is_news = true;
                }
                Ok(StagedFile::Same(copy)) => self.agree_on_same(path, copy, staging),
                Err(error) => {
                    waiting.extend(database_files(path));
                    waiting_identities.extend(now.map(|now| now.identity()));
                    let is_race = self.is_live
                        && (error.kind() == ErrorKind::AlreadyExists || crate::host::tree::is_absent(&error));
                    // The kernel sends `IN_CLOSE_WRITE` a moment before it stops counting the writer, so no event
                    // may follow. The file gets one more look when the copy is still.
                    staged.has_deferred |= is_race && !staging.takes_ignored;
                    staged.failure = staged.failure.take().or((!is_race).then(|| {
                        io::Error::new(error.kind(), format!("cannot keep the agent's {}: {error}", shown(path)))
                    }));
                }
            }
        }
        // What belongs with a file that is still being written waits for it.
        changes.drop_files(|path, change| {
            waiting.contains(path) || change.identity.is_some_and(|it| waiting_identities.contains(&it))
        });
    }

    /// Whether the copy still has the version that was staged.
    fn is_current(&self, path: &Name, change: &Change) -> bool {
        self.copy_changes.get(path).is_some_and(|now| is_unchanged(now.as_ref(), change.new.as_ref()))
    }

    /// Takes out the ignored files, and says whether there were any. Both ends of a rename are staged together.
    fn defer_ignored(&self, unstaged: &mut Vec<(Name, Option<Node>, bool)>) -> bool {
        let ends =
            |path: &Name, now: Option<Node>| now.into_iter().chain(self.ledger.get(path).copy).map(|it| it.identity());
        let taken = unstaged.iter().filter(|(.., is_ignored)| !is_ignored);
        let wanted: HashSet<_> = taken.flat_map(|(path, now, _)| ends(path, *now)).collect();
        let all = unstaged.len();
        unstaged.retain(|(path, now, is_ignored)| !is_ignored || ends(path, *now).any(|it| wanted.contains(&it)));
        unstaged.len() < all
    }

    /// Takes out what has gone from git folders that may be half way through `rm -r`, and says whether there was any.
    /// What goes with edits that are staged, as `MERGE_HEAD` does with a commit, does not wait.
    fn defer_losses_of_git(&self, changes: &Changes, unstaged: &mut Vec<(Name, Option<Node>, bool)>) -> bool {
        let (all, mut verdicts) = (unstaged.len(), HashMap::new());
        let mut waits = |folder: &Name| {
            let is_unsettled = || !changes.repositories.contains_key(folder) && layout::is_in_flux(&self.tree, folder);
            *verdicts.entry(folder.clone()).or_insert_with(is_unsettled)
        };
        unstaged.retain(|(path, now, _)| {
            let mut git_folders = path.ancestors().filter_map(|above| self.git_folders().get(above.as_os_str()));
            now.is_some() || !git_folders.any(&mut waits)
        });
        unstaged.len() < all
    }

    /// `entry` is what the change to `path` began from.
    pub(super) fn stage_file(
        &self,
        changes: &Changes,
        (path, entry): (&Name, &Entry),
        now: Option<Node>,
        is_ignored: bool,
        staging: Staging,
    ) -> io::Result<StagedFile> {
        let mut change = Change {
            old: entry.host,
            new: now,
            base: entry.base,
            identity: entry.copy.map(|copy| copy.identity()).filter(|(inode, _)| *inode != 0),
            is_hidden: entry.view != View::Whole && entry.host.is_some_and(|host| !host.is_folder()),
            is_database: database_of(path).is_some(),
            ..Change::default()
        };
        let Some(mut node) = now.filter(|node| !node.is_folder()) else { return Ok(StagedFile::Change(change.into())) };
        let place = self.tree.place(path)?;
        if self.is_live {
            node = relinked(&place, node);
        }
        if node.kind == Kind::File && node.mode & 0o400 == 0 && place.open().is_err() {
            place.set_mode(node.mode | 0o400)?;
            node = place.node()?;
        }
        if self.is_live && node.kind == Kind::File && place.is_open_for_writing() {
            return Err(changed_meanwhile());
        }
        let content = (node.size <= MAX_TEXT_BYTES).then(|| place.content(node.kind, MAX_TEXT_BYTES)).transpose();
        let content = content.map_err(|error| if self.is_live { changed_meanwhile() } else { error })?;
        let is_as_read = || expect_unchanged(&place, &node);
        let moved = content.as_ref().and_then(|it| relocate::for_host(self.scope(), (path, node.kind), it, is_ignored));
        if self.is_as_agreed(path, entry, (&place, &node), content.as_deref(), moved.as_deref()) {
            return is_as_read().map(|()| StagedFile::Same(node));
        }

        let blob = Blob::new();
        let target = changes.staged.place(blob)?;
        let content = moved.or(content);
        let like = Node { size: content.as_ref().map_or(node.size, |content| content.len() as u64), ..node };
        let copy = || match &content {
            Some(bytes) => target.make(Content::Bytes(bytes), &like).and_then(|()| is_as_read()),
            None => target.make_copy(&place, &like).and_then(|()| is_as_read()),
        };
        // With no jail left, a hard link does as well and takes no room. The copy then gives the file up.
        let link = || {
            if self.is_live || like.size != node.size {
                Err(changed_meanwhile())
            } else {
                place.link_as(&target).and_then(|()| place.set_mode(node.mode).or(Ok(())))
            }
        };
        let prefers_link = !staging.lands && content.is_none() && node.links == 1;
        (if prefers_link { link().or_else(|_| copy()) } else { copy().or_else(|error| link().or(Err(error))) })
            .inspect_err(|_| drop(target.remove()))?;

        let mut start = [0; 16];
        change.is_database |=
            target.open().and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"SQLite format 3\0";
        change.is_stand_in = content.as_deref().is_some_and(|content| {
            secrets::is_stand_in(content) || (entry.view == View::StandIn && secrets::has_placeholder(content))
        });
        change.next_base =
            content.filter(|bytes| !is_ignored && is_text(bytes)).and_then(|bytes| self.bases.add(&bytes));
        (change.new, change.staged) = (Some(Node { links: target.node()?.links.max(node.links), ..like }), Some(blob));
        Ok(StagedFile::Change(change.into()))
    }

    /// Whether the copy's file has the bytes and the mode that it had when both sides agreed.
    /// `moved` is what would land, if that is not `content`.
    fn is_as_agreed(
        &self,
        path: &Name,
        entry: &Entry,
        (place, node): (&Place, &Node),
        content: Option<&[u8]>,
        moved: Option<&[u8]>,
    ) -> bool {
        let host = entry.host.filter(|host| (host.kind, host.mode) == (node.kind, node.mode));
        let Some(host) = host.filter(|_| entry.view != View::Absent) else { return false };
        match self.bases.get(entry.base) {
            Some(base) => content == Some(&base),
            None => {
                let source = HOST.place(path).ok().filter(|source| source.is_unchanged(&host));
                let is_same = |source: Place| match moved {
                    Some(moved) => source.content(host.kind, MAX_TEXT_BYTES).is_ok_and(|it| it == moved),
                    None => same_content((&source, &host), (place, node)),
                };
                entry.view == View::Whole && source.is_some_and(is_same)
            }
        }
    }

    /// Only its time is new, and that crosses at once, since a build goes by it.
    fn agree_on_same(&mut self, path: &Name, copy: Node, staging: Staging) {
        let mut entry = Entry { copy: Some(copy), ..self.ledger.get(path) };
        let is_touched = |host: &Node| {
            staging.lands
                && entry.view == View::Whole
                && host.modified_ns != copy.modified_ns
                && host.links == 1
                && !self.scope().denied.cover(path)
        };
        if let Some(host) = entry.host.filter(is_touched)
            && let Some(place) = HOST.place(path).ok().filter(|place| place.is_unchanged(&host))
            && place.set_modified(copy.modified_ns).is_ok()
        {
            entry.host = Some(place.node_if(|now| now.is_same_file(&Node { inode: host.inode, ..copy })));
        }
        self.ledger.set(path, entry);
        self.copy_changes.remove(path);
    }

    /// Marks as unseen each staged change that the agent has since changed again.
    pub fn mark_outdated(&self, changes: &mut Changes) {
        for (path, change) in &mut changes.files {
            change.is_seen &= self.is_current(path, change);
        }
    }

    /// Takes changes that have landed or were dropped for agreed. Wherever the host differs, refresh puts the copy right.
    pub fn settle(&mut self, settled: &Settled) {
        for (path, change, host) in &settled.files {
            let is_secret = change.is_hidden || change.is_stand_in;
            let host = if is_secret { Some(Node::unknown()) } else { *host };
            let view = if is_secret { View::StandIn } else { View::Whole };
            let copy = change.new.map(|new| self.before_relocation(path, new));
            let later = self.copy_changes.get(path).copied();
            let later =
                later.filter(|now| [change.new, copy].iter().all(|it| !is_unchanged(now.as_ref(), it.as_ref())));
            self.agree(path, Entry { host, copy, base: change.next_base, view, ..self.ledger.get(path) });
            self.copy_changes.extend(later.map(|now| (path.clone(), now)));
            if host.is_some_and(|host| host.inode == 0) {
                self.host_changes.insert(path.clone(), HOST.find(path));
            }
            // It shares its inode with another file of the copy's, or with the host's.
            if change.new.is_some_and(|new| !new.is_folder() && new.links > 1) {
                self.strays.insert(path.clone());
            }
        }
        let landed = settled.files.iter().filter(|(_, _, host)| host.is_none_or(|host| host.inode != 0));
        self.pass_folder_times(landed.map(|(path, ..)| path), (&self.tree, &HOST));
        settled.edits.iter().for_each(|(folder, edits)| self.settle_edits(folder, edits));
    }

    /// The copy's file that was staged as `new`. Their sizes differ if paths in it were changed on the way.
    fn before_relocation(&self, path: &Name, new: Node) -> Node {
        let now = self.scope().jail_prefix.as_ref().filter(|_| !new.is_folder()).and_then(|_| self.tree.find(path));
        now.filter(|now| now.is_unchanged(&Node { size: now.size, ..new })).unwrap_or(new)
    }

    /// Whether the user has changed something that is held, which may now be able to land.
    pub fn meets(&self, changes: &Changes) -> bool {
        self.host_changes.keys().any(|path| changes.files.contains_key(path))
            || self.dirty_repositories.iter().any(|folder| changes.repositories.contains_key(folder))
    }

    pub fn has_agents_changes(&self) -> bool {
        let is_touched = |folder: &Name| !self.is_untouched(folder);
        !self.copy_changes.is_empty()
            || self.dirty_repositories.iter().chain(&self.unstaged_repositories).any(is_touched)
    }

    pub fn has_host_changes(&self) -> bool {
        self.host_changes.keys().any(|path| !self.clashes.contains_key(path)) || !self.dirty_repositories.is_empty()
    }
}
