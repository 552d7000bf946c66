//! Bringing one file of the user's into the copy, or what stands in for it.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use super::Copy;
use super::ledger::{Entry, Remembered, View};
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::place::{Content, Place};
use crate::host::text::{shell_word, shown};
use crate::host::threads;
use crate::host::tree::HOST;
use crate::workspace::blobs::Blob;
use crate::workspace::changes::database_of;
use crate::workspace::git::index::Tracked;
use crate::workspace::git::{layout, objects};
use crate::workspace::merge::{MAX_TEXT_BYTES, is_text};
use crate::workspace::scope::Scope;
use crate::workspace::secrets::{self, News, Secret, Shown, Telling};
use crate::workspace::swap::{self, swap_in};
use crate::workspace::walk::git_folder_of;

/// Of a larger text file, this much at its end is searched for hidden values.
const MAX_SEARCHED_BYTES: u64 = 256 << 20;

/// What this session has learnt from the hidden files.
#[derive(Default)]
pub struct Learnt {
    telling: Telling,
    /// Of hidden files that have other hard links.
    inodes: HashSet<(u64, i64)>,
    has_read_ledger: bool,
    /// Read anew for each refresh.
    tracked: Tracked,
    /// Where the secret files are remembered beyond this copy.
    pub(super) file: Option<PathBuf>,
}

/// A file as the jail is to have it.
pub struct Incoming {
    pub view: View,
    /// Absent for a large file, which is copied as it is.
    pub content: Option<Vec<u8>>,
    pub note: Option<String>,
}

const ABSENT: Incoming = Incoming { view: View::Absent, content: None, note: None };

impl Copy {
    pub(super) fn secret_kind(&self, path: &Name) -> Option<Secret> {
        let header = &self.ledger.header;
        let kind = (header.aliases.get(path).copied())
            .or_else(|| secrets::kind_of(self.scope().relative(path)))
            .or_else(|| header.secrets.renamed.get(path).copied());
        kind.filter(|_| !self.scope().revealed.contains(path))
    }

    /// Learns from the secrets among the host's changes, and the first time from all, before any other file is copied.
    pub(super) fn learn_secrets(&mut self) {
        self.learnt.tracked = Tracked::default();
        self.follow_renames();
        let mut candidates =
            Vec::from_iter(self.host_changes.iter().filter_map(|(path, it)| Some((path.clone(), (*it)?))));
        if !std::mem::replace(&mut self.learnt.has_read_ledger, true) {
            candidates.extend(self.hidden().filter_map(|path| Some((path.clone(), self.ledger.get(path).host?))));
        }
        while let Some((path, node)) = candidates.pop() {
            let kind = if node.is_folder() { None } else { self.secret_kind(&path) };
            if node.kind == Kind::Link {
                candidates.extend(kind.and_then(|kind| self.add_alias(&path, kind)));
                continue;
            }
            let content = kind.and_then(|_| HOST.read(&path, MAX_TEXT_BYTES).ok());
            let is_secret = kind.is_some_and(|kind| secrets::shown(kind, content.as_deref()) != Shown::Whole)
                && !content.as_ref().is_some_and(|content| self.learnt.tracked.has(&path, content));
            if node.kind == Kind::File && node.links > 1 && (is_secret || self.scope().hidden.cover(&path)) {
                self.learnt.inodes.insert(node.identity());
            }
            if let Some(kind) = kind.filter(|_| is_secret && node.inode != 0) {
                self.ledger.header.secrets.identities.insert(node.identity(), kind);
            }
            if let Some((kind, content)) = kind.zip(content).filter(|_| is_secret) {
                self.learnt.telling.learn(kind, &content);
            }
        }
        self.remember_secrets();
        let news = self.learnt.telling.prepare(&mut self.ledger.header.secrets.searched);
        if !news.is_empty() {
            self.search_again(&news);
        }
    }

    /// Keeps a secret file secret under its new name, unless that is a template's.
    fn follow_renames(&mut self) {
        let Remembered { identities, renamed, .. } = &mut self.ledger.header.secrets;
        for (path, now) in &self.host_changes {
            let Some(node) = now.filter(|node| node.kind == Kind::File) else {
                renamed.remove(path);
                continue;
            };
            let is_unnamed = || secrets::kind_of(self.ledger.header.scope.relative(path)).is_none();
            if let Some(kind) = identities.get(&node.identity()).filter(|_| is_unnamed() && !secrets::is_template(path))
            {
                renamed.insert(path.clone(), *kind);
            }
        }
    }

    /// Counts as changed each file that entered before its secret was known.
    fn search_again(&mut self, news: &News) {
        let is_searched = |path: &Name, host: &Node| {
            host.kind == Kind::File
                && news.bears_on(host.size)
                && !self.host_changes.contains_key(path)
                && !self.copy_changes.contains_key(path)
                && !self.scope().revealed.contains(path)
                && !secrets::is_in_package(self.scope().relative(path))
        };
        let whole = self.ledger.entries().iter().filter(|(_, entry)| entry.view == View::Whole);
        let files = whole.filter_map(|(path, entry)| Some((path, entry.host.filter(|host| is_searched(path, host))?)));
        let found = threads::map(&Vec::from_iter(files), super::refresh::FILES_WORTH_A_THREAD, |(path, host)| {
            let tells = match HOST.read(path, MAX_TEXT_BYTES) {
                Ok(content) => self.tells(path, &content),
                Err(_) => self.large_file_tells(path, host).unwrap_or(false),
            };
            tells.then(|| ((*path).clone(), *host))
        });
        for (path, host) in found.into_iter().flatten() {
            // With another ctime, every scan finds it changed until it has been dealt with.
            self.ledger.set(&path, Entry { host: Some(Node { changed_ns: 0, ..host }), ..self.ledger.get(&path) });
            self.host_changes.insert(path.clone(), HOST.find(&path));
        }
    }

    fn has_entered_tracked(&self, path: &Name) -> bool {
        let entry = self.ledger.get(path);
        entry.host.is_some() && entry.view == View::Whole && self.learnt.tracked.committed(path).is_some()
    }

    /// As [`Copy::tells`], for a text file that is too large to read at once.
    fn large_file_tells(&self, path: &Name, node: &Node) -> io::Result<bool> {
        if node.size <= MAX_TEXT_BYTES || !self.learnt.telling.has_values() {
            return Ok(false);
        }
        let (place, mut start) = (HOST.place(path)?, Vec::new());
        let mut file = place.open()?;
        file.by_ref().take(4096).read_to_end(&mut start)?;
        file.seek(io::SeekFrom::Start(node.size.saturating_sub(MAX_SEARCHED_BYTES)))?;
        Ok(is_text(&start)
            && self.learnt.telling.finds_value_in(file.take(MAX_SEARCHED_BYTES))?
            && !self.has_entered_tracked(path)
            && !self.learnt.tracked.committed(path).is_some_and(|id| objects::is_stored_as(&place, node, &id)))
    }

    /// Whether a file is a copy of a hidden one, or holds one of its values. A committed file that has entered stays.
    fn tells(&self, path: &Name, content: &[u8]) -> bool {
        let telling = &self.learnt.telling;
        (telling.finds_value(content) || (telling.is_copy(content) && !secrets::is_template(path)))
            && !self.has_entered_tracked(path)
    }

    /// Makes the file behind a link as secret as the link's name, and returns it if that is news.
    fn add_alias(&mut self, link: &Name, kind: Secret) -> Option<(Name, Node)> {
        let target = Name::from(crate::host::paths::real(link));
        let node = HOST.node(&target).ok()?.filter(|node| node.kind == Kind::File && self.scope().covers(&target))?;
        let is_news =
            self.secret_kind(&target).is_none() && self.ledger.header.aliases.insert(target.clone(), kind).is_none();
        is_news.then(|| {
            self.host_changes.insert(target.clone(), Some(node));
            (target, node)
        })
    }

    /// Whether the jail gets nothing at `path`, whatever it holds.
    pub(super) fn is_withheld(&self, path: &Name, node: &Node) -> bool {
        // Root could read another user's private files, and its jail must not.
        let root = || self.scope().root_of(path).filter(|root| *root != path);
        let is_anothers = rustix::process::geteuid().is_root()
            && node.mode & 0o004 == 0
            && root().and_then(|root| self.ledger.get(root).host).is_some_and(|root| root.owner.0 != node.owner.0);
        is_anothers
            || node.kind == Kind::Special
            || self.scope().hidden.cover(path)
            || path.parent().is_some_and(|folder| self.ledger.get(folder).view == View::Absent)
            || (node.links > 1
                && self.learnt.inodes.contains(&node.identity())
                && self.secret_kind(path).is_none()
                && !self.scope().revealed.contains(path))
    }

    pub(super) fn incoming(&self, path: &Name, node: &Node, is_ignored: bool) -> io::Result<Incoming> {
        if self.is_withheld(path, node) {
            return Ok(ABSENT);
        }
        let read = || HOST.place(path)?.content(node.kind, MAX_TEXT_BYTES);
        let content = match (node.size <= MAX_TEXT_BYTES).then(read).transpose() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(ABSENT),
            content => content?,
        };
        if node.kind == Kind::Link || self.scope().revealed.contains(path) {
            return Ok(Incoming { view: View::Whole, content, note: None });
        }
        let (bytes, relative) = (content.as_deref().unwrap_or_default(), self.scope().relative(path));
        let in_git = git_folder_of(self.git_folders(), path).map(|(_, inner)| layout::split_checkout(inner).1);
        if let Some(inner) = in_git.filter(|inner| secrets::holds_token(inner, bytes)) {
            let note = inner.starts_with("hooks").then(|| note_on(relative, "a token"));
            return Ok(Incoming { note, ..ABSENT });
        }
        let large_file_tells = || match self.large_file_tells(path, node) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(false),
            tells => tells,
        };
        let (shown, note) =
            match self.secret_kind(path).map_or(Shown::Whole, |kind| secrets::shown(kind, content.as_deref())) {
                Shown::Whole if secrets::is_in_package(relative) => (Shown::Whole, None),
                Shown::Whole if secrets::holds_private_key(bytes) => (Shown::Nothing, None),
                // Ignored files are searched too, since the agent can write the ignore rules.
                Shown::Whole if self.tells(path, bytes) || large_file_tells()? => {
                    (Shown::Nothing, (!is_ignored).then(|| note_on(relative, "a value from a hidden file")))
                }
                shown => (shown, None),
            };
        Ok(match shown {
            _ if shown == Shown::Whole || (content.is_some() && self.learnt.tracked.has(path, bytes)) => Incoming {
                view: View::Whole,
                content: content.map(|content| self.redirect(path, content, Scope::in_jail)),
                note: None,
            },
            Shown::StandIn(content) => Incoming { view: View::StandIn, content: Some(content), note: None },
            _ => Incoming { note, ..ABSENT },
        })
    }

    /// Where the jail has the copy at a path of its own, git's pointers must lead there on its side alone.
    pub(super) fn redirect(&self, path: &Name, content: Vec<u8>, move_target: fn(&Scope, &Path) -> PathBuf) -> Vec<u8> {
        let is_pointer = self.scope().redirects(path);
        let Some(target) = is_pointer.then(|| layout::parse_pointer(path, &content)).flatten() else { return content };
        let start: &[u8] = if path.ends_with(".git") { b"gitdir: " } else { b"" };
        [start, move_target(self.scope(), target).as_os_str().as_encoded_bytes(), b"\n"].concat()
    }

    /// Writes a file into the copy in place of `expected`, and returns what is then there.
    pub(super) fn put(
        &self,
        path: &Name,
        expected: Option<Node>,
        make: impl Fn(&Place) -> io::Result<()>,
    ) -> io::Result<Node> {
        self.tree.despite_mode(path, || {
            let place = self.tree.make_place(path)?;
            let owner = rustix::process::geteuid().is_root().then(|| place.folder_node()).transpose()?;
            let owner = owner.map(|folder| folder.owner).filter(|(user, _)| *user != 0);
            let make = |new: &Place| make(new).map(|()| owner.into_iter().for_each(|owner| new.give_to(owner)));
            if !self.is_live {
                place.node().map_or(Ok(()), |_| place.remove_tree())?;
                return make(&place).and_then(|()| place.node());
            }
            let new = self.temporaries.place(Blob::new())?;
            let made = make(&new).and_then(|()| new.node());
            let swapped = made.and_then(|made| swap_in(&new, &place, expected.as_ref()).map(|()| made));
            let _ = new.remove_tree();
            // The agent may have changed it already.
            swapped.map(|made| place.node_if(|node| node.is_same_file(&made)))
        })
    }

    /// Copies a file that the agent has not changed. Returns its new entry, and what to tell the user.
    pub(super) fn bring(&self, path: &Name, node: &Node, is_ignored: bool) -> io::Result<(Entry, Option<String>)> {
        let Incoming { view, content, note } = self.incoming(path, node, is_ignored)?;
        let (old, source) = (self.ledger.get(path), HOST.place(path)?);
        let is_as_read = || swap::expect_unchanged(&source, node);
        let make = |place: &Place| match &content {
            Some(bytes) => is_as_read().and_then(|()| place.make(Content::Bytes(bytes), node)),
            None => place.make_copy(&source, node).and_then(|()| is_as_read().inspect_err(|_| drop(place.remove()))),
        };
        let copy = match view {
            View::Absent => old.copy.map(|copy| self.take_away(path, &copy)).transpose().map(|_| None),
            _ if let Some(kept) = self.keep_or_extend(path, (&source, node), &old, view) => Ok(Some(kept)),
            _ => self.put(path, old.copy, make).map(Some),
        };
        let copy = match copy {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && source.open().is_err() => {
                return Ok((Entry { host: Some(*node), view: View::Absent, ..old }, None));
            }
            copy => copy?,
        };
        let base = content.filter(|bytes| !is_ignored && is_text(bytes)).and_then(|bytes| self.bases.add(&bytes));
        Ok((Entry { host: Some(*node), copy, base, view }, note))
    }

    /// Spares the jail's watchers a file that is the same, and its readers one that has only grown.
    fn keep_or_extend(&self, path: &Name, (source, node): (&Place, &Node), old: &Entry, view: View) -> Option<Node> {
        let copy = old.copy.filter(|_| view == View::Whole && old.view == View::Whole)?;
        let place = self.tree.place(path).ok()?;
        let copy = place.node().ok().filter(|now| now.is_unchanged(&copy))?;
        if copy.looks_like(node)
            && old.host.is_some_and(|host| host.inode == node.inode)
            && crate::host::place::same_content((&place, &copy), (source, node))
        {
            return Some(copy);
        }
        // Only a log is extended: what is appended to any other file must pass for a secret first.
        let is_log = node.size > MAX_TEXT_BYTES || source.is_open_for_writing();
        let may_extend = is_log && database_of(path).is_none() && self.secret_kind(path).is_none();
        if !may_extend || !swap::is_append((&place, &copy), (source, node)) {
            return None;
        }
        swap::append(&place, source, copy.size..node.size).ok()?;
        place.set_modified(node.modified_ns).ok()?;
        Some(place.node_if(|copy| copy.looks_like(node)))
    }

    /// Removes a file from the copy, if it is as `expected`.
    pub(super) fn take_away(&self, path: &Name, expected: &Node) -> io::Result<()> {
        let (place, aside) = (self.tree.place(path)?, self.temporaries.place(Blob::new())?);
        self.tree.despite_mode(path, || swap::take_out(&place, &aside, expected))?;
        aside.remove_tree()
    }
}

fn note_on(path: &Path, what: &str) -> String {
    format!(
        "{0} is hidden, because it holds {what}. To hand it in: --allow-read {1}",
        shown(path),
        shell_word(&shown(path))
    )
}
