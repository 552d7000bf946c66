//! What brig must know about a git repository. It reads a few files, and never runs or obeys git.

pub mod config;
pub mod harmless;
pub mod jail;
pub mod stand_in;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;
use gix::index::State;

use self::config::Config;
use super::nolink::{self, Kind};
use super::protected::is_named;

/// The folders of a repository that hold other repositories.
pub const NESTS: [&str; 2] = ["modules", "worktrees"];
const MAX_INDEX_BYTES: u64 = 512 << 20;

/// Whether this is a folder directly in `.git` that is not searched for protected files.
pub fn is_storage(path: &Path) -> bool {
    path.parent().is_some_and(|parent| is_named(parent, ".git")) && !NESTS.iter().any(|nest| is_named(path, nest))
}

/// Given that `folder` has a HEAD.
pub fn looks_like_repository(folder: &Path) -> bool {
    let has = |name: &str| nolink::kind(&folder.join(name)).is_some();
    (has("objects") && has("refs")) || has("commondir")
}

pub fn glob_matches(pattern: &[u8], text: &[u8], ignore_case: bool) -> bool {
    use gix::glob::wildmatch::Mode;
    let case = if ignore_case { Mode::IGNORE_CASE } else { Mode::empty() };
    gix::glob::wildmatch(pattern.as_bstr(), text.as_bstr(), Mode::NO_MATCH_SLASH_LITERAL | case)
}

pub fn blob_id(content: &[u8]) -> Option<gix::ObjectId> {
    gix::objs::compute_hash(gix::hash::Kind::Sha1, gix::objs::Kind::Blob, content).ok()
}

/// The path written in a `.git`, `commondir` or `gitdir` file.
pub fn pointer(file: &Path) -> Option<PathBuf> {
    let content = nolink::read(file, 8192).ok().filter(|content| !content.contains(&0))?;
    let path = if is_named(file, ".git") { content.strip_prefix(b"gitdir: ")? } else { &content };
    Some(OsStr::from_bytes(path.trim_end_with(|c| c == '\n' || c == '\r')).into())
}

/// Where such a file leads.
pub fn destination(file: &Path) -> Option<PathBuf> {
    Some(crate::paths::real(&file.parent()?.join(pointer(file)?)))
}

/// A checkout and its git folders.
#[derive(Debug, Clone)]
pub struct Checkout {
    pub top: PathBuf,
    /// Holds the index and HEAD.
    pub own: PathBuf,
    /// Holds the objects, refs and config.
    pub common: PathBuf,
}

impl Checkout {
    /// The checkout that `folder` lies in.
    pub fn around(folder: &Path) -> Option<Checkout> {
        let (top, entry) = folder.ancestors().find_map(|top| Some((top, top.join(".git").symlink_metadata().ok()?)))?;
        let dot_git = top.join(".git");
        if entry.is_dir() {
            return Some(Checkout { top: top.to_owned(), own: dot_git.clone(), common: dot_git });
        }
        let own = if entry.is_symlink() { crate::paths::real(&dot_git) } else { destination(&dot_git)? };
        let common = destination(&own.join("commondir")).unwrap_or_else(|| own.clone());
        Some(Checkout { top: top.to_owned(), own, common })
    }

    /// Whether the repository names this checkout as its own. A `.git` file alone proves nothing,
    /// since whoever could write the checkout chose where it points.
    pub fn is_acknowledged(&self) -> bool {
        let points_back = if self.own == self.common {
            let worktree = Config::read(&self.own.join("config")).and_then(|config| config.path("core.worktree"));
            worktree.is_some_and(|path| crate::paths::real(&self.own.join(path)) == self.top)
        } else {
            self.own.parent() == Some(&self.common.join("worktrees"))
                && destination(&self.own.join("gitdir")) == Some(self.top.join(".git"))
        };
        points_back
            && ["objects", "refs"].iter().all(|name| nolink::kind(&self.common.join(name)) == Some(Kind::Folder))
    }
}

fn read_index(path: &Path) -> Option<State> {
    let bytes = nolink::read(path, MAX_INDEX_BYTES).ok()?;
    let options = gix::index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_INDEX_BYTES as usize),
        ..Default::default()
    };
    // An index does not say which hash it uses, but it parses with only one.
    let parse = |hash| State::from_bytes(&bytes, std::time::UNIX_EPOCH.into(), hash, options).ok();
    Some([gix::hash::Kind::Sha1, gix::hash::Kind::Sha256].into_iter().find_map(parse)?.0)
}

/// Whether two index files stage the same things. `git status` rewrites one without changing that.
pub fn same_staging(a: &Path, b: &Path) -> bool {
    fn staged(index: &State) -> impl Iterator<Item = impl PartialEq> {
        index.entries().iter().map(|entry| (entry.path(index), entry.id, entry.mode, entry.flags))
    }
    read_index(a).zip(read_index(b)).is_some_and(|(a, b)| staged(&a).eq(staged(&b)))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tracking {
    Untracked,
    /// In the index, with other content. An agent can put any name there, but not content that it never saw.
    Edited,
    Tracked,
}

/// Each index that has been needed so far.
#[derive(Default)]
pub struct Indexes(HashMap<PathBuf, Option<State>>);

impl Indexes {
    pub fn tracking(&mut self, checkout: &Checkout, file: &Path) -> Tracking {
        let index = self.0.entry(checkout.own.join("index")).or_insert_with_key(|path| read_index(path));
        let name = file.strip_prefix(&checkout.top).unwrap_or(file).as_os_str().as_bytes().as_bstr();
        let Some(entry) = index.as_ref().and_then(|index| index.entry_by_path(name)) else {
            return Tracking::Untracked;
        };
        let is_staged = |content: &[u8]| {
            gix::objs::compute_hash(entry.id.kind(), gix::objs::Kind::Blob, content).is_ok_and(|id| id == entry.id)
        };
        match nolink::read(file, 16 << 20) {
            Ok(content) if is_staged(&content) || is_staged(&content.replace("\r\n", "\n")) => Tracking::Tracked,
            _ => Tracking::Edited,
        }
    }
}
