//! Bringing one file of the user's into the copy, or what stands in for it.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::ledger::{Entry, View};
use super::{Copy, relocate};
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::place::{Content, Place};
use crate::host::text::{shell_word, shown};
use crate::host::tree::HOST;
use crate::workspace::blobs::Blob;
use crate::workspace::changes::database_of;
use crate::workspace::git::layout;
use crate::workspace::merge::{MAX_TEXT_BYTES, is_text};
use crate::workspace::secrets::{self, Shown};
use crate::workspace::swap::{self, swap_in};
use crate::workspace::walk::git_folder_of;

/// A file as the jail is to have it.
pub struct Incoming {
    pub view: View,
    /// Absent for a large file, which is copied as it is.
    pub content: Option<Vec<u8>>,
    pub note: Option<String>,
    /// See [`Entry::is_excused`].
    pub is_excused: bool,
}

const ABSENT: Incoming = Incoming { view: View::Absent, content: None, note: None, is_excused: false };

impl Copy {
    pub(super) fn incoming(&self, path: &Name, node: &Node, is_ignored: bool) -> io::Result<Incoming> {
        if self.is_withheld(path, node) {
            return Ok(ABSENT);
        }
        let read = || HOST.place(path)?.content(node.kind, MAX_TEXT_BYTES);
        let content = match (node.size <= MAX_TEXT_BYTES).then(read).transpose() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(ABSENT),
            content => content?,
        };
        let relocated =
            |it: Vec<u8>| relocate::for_jail(self.scope(), (path, node.kind), &it, is_ignored).unwrap_or(it);
        if node.kind == Kind::Link || self.scope().revealed.contains(path) {
            return Ok(Incoming { view: View::Whole, content: content.map(relocated), ..ABSENT });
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
        let (mut stays, mut note) = (false, None);
        let shown = match self.secret_kind(path).map_or(Shown::Whole, |kind| secrets::shown(kind, content.as_deref())) {
            Shown::Whole if secrets::is_in_package(relative) => Shown::Whole,
            Shown::Whole if secrets::holds_private_key(bytes) => Shown::Nothing,
            // Ignored files are searched too, since the agent can write the ignore rules.
            Shown::Whole if self.tells(path, bytes) || large_file_tells()? => {
                stays = match &content {
                    Some(content) => self.tells_only_the_committed(path, content),
                    None => self.is_committed(path, node),
                };
                note = (!is_ignored).then(|| note_on(relative, "a value from a hidden file or variable"));
                Shown::Nothing
            }
            shown => shown,
        };
        let is_excused =
            shown != Shown::Whole && (stays || (content.is_some() && self.learnt.tracked.has(path, bytes)));
        Ok(match shown {
            _ if shown == Shown::Whole || is_excused => {
                Incoming { view: View::Whole, content: content.map(relocated), note: None, is_excused }
            }
            Shown::StandIn(content) => Incoming { view: View::StandIn, content: Some(content), ..ABSENT },
            _ => Incoming { note, ..ABSENT },
        })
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
            let (new, expected) = (self.temporaries.place(Blob::new())?, expected.map(|it| swap::relinked(&place, it)));
            let made = make(&new).and_then(|()| new.node());
            let swapped = made.and_then(|made| swap_in(&new, &place, expected.as_ref()).map(|()| made));
            let _ = new.remove_tree();
            // The agent may have changed it already.
            swapped.map(|made| place.node_if(|node| node.is_same_file(&made)))
        })
    }

    /// Copies a file that the agent has not changed. Returns its new entry, and what to tell the user.
    pub(super) fn bring(
        &self,
        path: &Name,
        node: &Node,
        is_ignored: bool,
        modified_ns: i64,
    ) -> io::Result<(Entry, Option<String>)> {
        let (old, source) = (self.ledger.get(path), HOST.place(path)?);
        let node = &if self.is_live { swap::relinked(&source, *node) } else { *node };
        let Incoming { view, content, note, is_excused } = self.incoming(path, node, is_ignored)?;
        let like = &Node { modified_ns, ..*node };
        let is_as_read = || swap::expect_unchanged(&source, node);
        let make = |place: &Place| match &content {
            Some(bytes) => is_as_read().and_then(|()| place.make(Content::Bytes(bytes), like)),
            None => place.make_copy(&source, like).and_then(|()| is_as_read().inspect_err(|_| drop(place.remove()))),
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
        let needs_base = !is_ignored || view == View::StandIn;
        let base = content.filter(|bytes| needs_base && is_text(bytes)).and_then(|bytes| self.bases.add(&bytes));
        Ok((Entry { host: Some(*node), copy, base, view, is_excused }, note))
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
        self.tree.despite_mode(path, || swap::take_out(&place, &aside, &swap::relinked(&place, *expected)))?;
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
