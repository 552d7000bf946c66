//! Finding out which of the user's files the jail must not have.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use super::Copy;
use super::ledger::{Entry, Remembered, View};
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::threads;
use crate::host::tree::HOST;
use crate::workspace::git::index::Tracked;
use crate::workspace::git::{layout, objects};
use crate::workspace::merge::{MAX_TEXT_BYTES, is_text};
use crate::workspace::secrets::{self, News, Secret, Shown, Telling};

/// Of a larger text file, this much at its end is searched for hidden values.
const MAX_SEARCHED_BYTES: u64 = 256 << 20;

/// What this session has learnt from the hidden files.
#[derive(Default)]
pub struct Learnt {
    telling: Telling,
    /// Of hidden files that have other hard links.
    inodes: HashSet<(u64, i64)>,
    /// Of all that a rule hides.
    denied: HashSet<(u64, i64)>,
    /// Where the user has moved or linked any of those to.
    moved: BTreeSet<Name>,
    has_read_ledger: bool,
    /// Read anew for each refresh.
    pub(super) tracked: Tracked,
    /// Where the secret files are remembered beyond this copy.
    pub(super) file: Option<PathBuf>,
}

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
            self.learn_from_above();
            let known = self.ledger.entries().iter().filter_map(|(path, entry)| Some((path, entry.host?)));
            candidates
                .extend(known.filter(|(_, node)| node.kind == Kind::Link).map(|(path, node)| (path.clone(), node)));
            candidates.extend(self.hidden().filter_map(|path| Some((path.clone(), self.ledger.get(path).host?))));
        }
        self.follow_denials(&candidates);
        while let Some((path, node)) = candidates.pop() {
            let kind = if node.is_folder() { None } else { self.secret_kind(&path) };
            if node.kind == Kind::Link {
                candidates.extend(kind.and_then(|kind| self.follow_link(&path, kind)));
                continue;
            }
            let content = kind.and_then(|_| HOST.read(&path, MAX_TEXT_BYTES).ok());
            let is_secret = kind.is_some_and(|kind| secrets::shown(kind, content.as_deref()) != Shown::Whole)
                && !content.as_ref().is_some_and(|content| self.learnt.tracked.has(&path, content));
            if node.kind == Kind::File && node.links > 1 && is_secret {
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

    /// A package in a monorepo uses the environment files of the folders above it, and its logs may quote them.
    fn learn_from_above(&mut self) {
        let workspace = self.scope().workspace().to_path_buf();
        let Some(checkout) = layout::Checkout::around(&workspace) else { return };
        for folder in workspace.ancestors().skip(1).take_while(|folder| folder.starts_with(&checkout.top)) {
            for (name, kind) in
                HOST.names(folder).filter_map(|name| Some((folder.join(&name), secrets::kind_of(name.as_ref())?)))
            {
                self.learn_from_outside(&name, kind);
            }
        }
    }

    /// Of a secret file outside the workspace, only the values matter.
    fn learn_from_outside(&mut self, file: &Path, kind: Secret) {
        let content = HOST.read(file, MAX_TEXT_BYTES).unwrap_or_default();
        if secrets::shown(kind, Some(&content)) != Shown::Whole && !self.learnt.tracked.has(file, &content) {
            self.learnt.telling.learn(kind, &content);
        }
    }

    /// Hides the files that hold one of `logins`, also if they entered before it was known.
    pub(super) fn learn_logins(&mut self, logins: &[&str]) {
        logins.iter().for_each(|login| self.learnt.telling.learn_login(login.trim()));
        if self.learnt.telling.has_unsearched(&self.ledger.header.secrets.searched) {
            self.learn_secrets();
        }
    }

    /// Hides what a rule hides under its other names too, until the session ends.
    fn follow_denials(&mut self, candidates: &[(Name, Node)]) {
        let rules = &self.ledger.header.scope.hidden;
        let (denied, others): (Vec<_>, Vec<_>) = candidates.iter().partition(|(path, _)| rules.cover(path));
        self.learnt.denied.extend(denied.iter().filter(|(_, node)| node.inode != 0).map(|(_, node)| node.identity()));
        // No walk enters a denied folder, so only a file with another name calls for a look.
        if others.iter().any(|(_, node)| node.kind == Kind::File && node.links > 1) {
            let known = self.hidden().filter(|path| rules.name(path)).chain(denied.iter().map(|(path, _)| path));
            let files = known.flat_map(|folder| HOST.files(folder, layout::MAX_REF_DEPTH));
            let linked = Vec::from_iter(files.filter(|(_, node)| node.links > 1).map(|(_, node)| node.identity()));
            self.learnt.denied.extend(linked);
        }
        for (path, _) in others.into_iter().filter(|(_, node)| self.learnt.denied.contains(&node.identity())) {
            if !self.ledger.header.scope.revealed.contains(path) {
                self.learnt.moved.insert(path.clone());
                self.strays.insert(path.clone());
            }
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
            tells.then(|| (*path).clone())
        });
        found.into_iter().flatten().for_each(|path| self.judge_again(path));
    }

    fn judge_again(&mut self, path: Name) {
        let (entry, now) = (self.ledger.get(&path), HOST.find(&path));
        // With another ctime, every scan finds it changed until it has been dealt with.
        self.ledger.set(&path, Entry { host: entry.host.map(|host| Node { changed_ns: 0, ..host }), ..entry });
        self.host_changes.insert(path, now);
    }

    /// Counts as changed each secret that is in the copy for being committed, in a repository that has changed since.
    pub(super) fn doubt_excuses(&mut self) {
        let mut verdicts = HashMap::new();
        let mut is_sure = |path: &Name| {
            let checkout = path.parent().and_then(layout::Checkout::around);
            checkout
                .is_some_and(|it| *verdicts.entry(it.common).or_insert_with_key(|it| self.is_as_built(&Name::of(it))))
        };
        let doubted = self.ledger.entries().iter().filter(|(path, entry)| entry.is_excused && !is_sure(path));
        Vec::from_iter(doubted.map(|(path, _)| path.clone())).into_iter().for_each(|path| self.judge_again(path));
    }

    /// Whether the committed version of a file has all the hidden values that it holds now.
    pub(super) fn tells_only_the_committed(&self, path: &Name, content: &[u8]) -> bool {
        let (telling, committed) = (&self.learnt.telling, self.learnt.tracked.committed_content(path, MAX_TEXT_BYTES));
        committed.is_some_and(|committed| !telling.is_copy(content) && !telling.finds_value_beyond(content, &committed))
    }

    /// As [`Copy::tells`], but for the values that the jail can read anyway, in a committed file.
    pub(super) fn tells_news(&self, path: &Name, content: &[u8]) -> bool {
        let shown = || {
            let excused = self.ledger.entries().iter().filter(|(_, entry)| entry.is_excused);
            Vec::from_iter(excused.filter_map(|(path, _)| self.learnt.tracked.committed_content(path, MAX_TEXT_BYTES)))
                .join(&0)
        };
        let telling = &self.learnt.telling;
        self.tells(path, content) && (telling.is_copy(content) || telling.finds_value_beyond(content, &shown()))
    }

    /// As [`Copy::tells`], for a text file that is too large to read at once.
    pub(super) fn large_file_tells(&self, path: &Name, node: &Node) -> io::Result<bool> {
        if node.size <= MAX_TEXT_BYTES || !self.learnt.telling.has_values() {
            return Ok(false);
        }
        let (place, mut start) = (HOST.place(path)?, Vec::new());
        let mut file = place.open()?;
        file.by_ref().take(4096).read_to_end(&mut start)?;
        file.seek(io::SeekFrom::Start(node.size.saturating_sub(MAX_SEARCHED_BYTES)))?;
        Ok(is_text(&start) && self.learnt.telling.finds_value_in(file.take(MAX_SEARCHED_BYTES))?)
    }

    /// For a file that is too large to read at once.
    pub(super) fn is_committed(&self, path: &Name, node: &Node) -> bool {
        let committed = self.learnt.tracked.committed(path).zip(HOST.place(path).ok());
        committed.is_some_and(|(id, place)| objects::is_stored_as(&place, node, &id))
    }

    /// Whether a file is a copy of a hidden one, or holds one of its values.
    pub(super) fn tells(&self, path: &Name, content: &[u8]) -> bool {
        let telling = &self.learnt.telling;
        telling.finds_value(content) || (telling.is_copy(content) && !secrets::is_template(path))
    }

    /// Makes the file behind a link as secret as the link's name, and returns it if that is news.
    fn follow_link(&mut self, link: &Name, kind: Secret) -> Option<(Name, Node)> {
        let target = Name::from(crate::host::paths::real(link));
        if !self.scope().covers(&target) {
            self.learn_from_outside(&target, kind);
            return None;
        }
        let node = HOST.node(&target).ok()?.filter(|node| node.kind == Kind::File)?;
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
            || self.scope().hides(path)
            || self.learnt.moved.contains(path)
            || path.parent().is_some_and(|folder| self.ledger.get(folder).view == View::Absent)
            || (node.links > 1
                && self.learnt.inodes.contains(&node.identity())
                && self.secret_kind(path).is_none()
                && !self.scope().revealed.contains(path))
    }
}
