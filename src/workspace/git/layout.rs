//! Where things lie in a git folder, and which folders git takes for one.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

use super::config::Config;
use crate::host::name::Name;
use crate::host::node::Kind;
use crate::host::tree::{HOST, Tree};

/// What a snapshot is read from.
const DATA: [&str; 7] = ["HEAD", "index", "config", "config.worktree", "packed-refs", "refs", "reftable"];
/// Stores that cross in their own way, and scratch files that do not cross.
const OTHERS: &str =
    "objects lfs logs locked rr-cache packed-refs.new FETCH_HEAD ORIG_HEAD REBASE_HEAD AUTO_MERGE MERGE_RR";
const OTHERS_START: [&str; 5] = ["sharedindex.", "index.", "next-index-", "gc.", "fsmonitor--"];
/// One of these is there while a merge, a rebase or the like is under way.
pub const OPERATIONS: [&str; 7] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG"];
/// Git refuses a ref that is nested far less deeply, since its file's name would be too long.
pub const MAX_REF_DEPTH: usize = 64;

/// Whether this path within a git folder is left out of the plain copying of files.
pub fn is_managed(inner: &Path) -> bool {
    let Some(first) = inner.iter().next().map(OsStr::as_bytes) else { return false };
    let is_named = |name: &str| name.as_bytes() == first;
    DATA.into_iter().chain(OTHERS.split(' ')).any(is_named)
        || OTHERS_START.iter().any(|start| first.starts_with(start.as_bytes()))
        || first.ends_with(b".lock")
        || first.ends_with(b"_EDITMSG")
        || (first == b"info" && (inner.ends_with("refs") || inner.extension().is_some_and(|end| end == "lock")))
}

/// Whether git takes a folder that holds these for a repository.
pub fn has_repository_parts(kind: impl Fn(&str) -> Option<Kind>) -> bool {
    kind("HEAD") == Some(Kind::File) && kind("objects").is_some() && kind("refs").is_some()
}

pub fn is_repository(tree: &Tree, folder: &Path) -> bool {
    has_repository_parts(|name| tree.kind(&folder.join(name)))
}

/// The linked worktree whose own files hold this path within a repository, and the way from there.
/// The repository's own checkout has the empty name.
pub fn split_checkout(inner: &Path) -> (&Path, &Path) {
    let own = inner.ancestors().find(|above| above.parent() == Some(Path::new("worktrees"))).unwrap_or(Path::new(""));
    (own, inner.strip_prefix(own).unwrap_or(inner))
}

/// The repository's own checkout and its linked worktrees, by their folders within it.
pub fn checkouts(tree: &Tree, folder: &Name) -> Vec<Name> {
    let linked = tree.list(&folder.join("worktrees")).unwrap_or_default().into_iter();
    let linked = linked.map(|(name, _)| Name::of("worktrees").child(name));
    let mut all = Vec::from_iter(linked.filter(|own| tree.kind(&folder.join(own).join("HEAD")) == Some(Kind::File)));
    all.push(Name::default());
    all.sort();
    all
}

/// Removes all that is managed in a git folder, and in those of its linked worktrees.
pub fn remove_managed(tree: &Tree, folder: &Name) -> std::io::Result<()> {
    let linked = tree
        .list(&folder.join("worktrees"))
        .unwrap_or_default()
        .into_iter()
        .map(|(name, _)| folder.child("worktrees").child(name));
    for own in linked.chain([folder.clone()]) {
        let info =
            tree.list(&own.join("info")).unwrap_or_default().into_iter().map(|(name, _)| Path::new("info").join(name));
        let names = tree.list(&own).unwrap_or_default().into_iter().map(|(name, _)| PathBuf::from(name));
        info.chain(names).filter(|inner| is_managed(inner)).try_for_each(|inner| tree.remove_tree(&own.join(inner)))?;
    }
    Ok(())
}

/// A number that changes whenever a snapshot would. With `is_whole`, whenever any managed file does.
pub fn fingerprint(tree: &Tree, folder: &Name, is_whole: bool) -> u64 {
    let mut sum = 0u64;
    let mut add = |path: &Path, node: &crate::host::node::Node| {
        if is_whole || path.extension().is_none_or(|end| end != "lock") {
            let mut hasher = DefaultHasher::new();
            (path.as_os_str(), node.inode, node.size, node.changed_ns).hash(&mut hasher);
            sum = sum.wrapping_add(hasher.finish());
        }
    };
    for own in checkouts(tree, folder) {
        let is_wanted =
            |name: &OsStr| if is_whole { is_managed(name.as_ref()) } else { DATA.iter().any(|data| name == *data) };
        let entries = tree.list(&folder.child(&own)).unwrap_or_default();
        for (name, node) in entries.iter().filter(|(name, _)| is_wanted(name)) {
            let inner = own.child(name);
            match node.is_folder() {
                true => tree
                    .files(&folder.join(&inner), MAX_REF_DEPTH)
                    .iter()
                    .for_each(|(path, node)| add(&inner.join(path), node)),
                false => add(&inner, node),
            }
        }
    }
    let stash = Path::new("logs/refs/stash");
    tree.node(&folder.join(stash)).into_iter().flatten().for_each(|node| add(stash, &node));
    sum
}

/// The path that a `.git`, `commondir` or `gitdir` file names.
pub fn parse_pointer<'a>(file: &Path, content: &'a [u8]) -> Option<&'a Path> {
    let path = if file.ends_with(".git") { content.strip_prefix(b"gitdir: ")? } else { content };
    let path = path.trim_end_with(|c| c == '\n' || c == '\r');
    path.find_byteset(b"\0\n").is_none().then(|| Path::new(OsStr::from_bytes(path)))
}

pub fn pointer(tree: &Tree, file: &Path) -> Option<PathBuf> {
    parse_pointer(file, &tree.read(file, 8192).ok()?).map(Path::to_owned)
}

/// Where such a file on the host leads.
pub fn destination(file: &Path) -> Option<PathBuf> {
    Some(crate::host::paths::real(&file.parent()?.join(pointer(&HOST, file)?)))
}

/// A checkout on the host, and its git folders.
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
        let own = if entry.is_symlink() { crate::host::paths::real(&dot_git) } else { destination(&dot_git)? };
        let common = destination(&own.join("commondir")).unwrap_or_else(|| own.clone());
        Some(Checkout { top: top.to_owned(), own, common })
    }

    /// Whether the repository names this checkout as its own. A `.git` file alone proves nothing,
    /// since whoever could write the checkout chose where it points.
    pub fn is_acknowledged(&self) -> bool {
        let points_back = if self.own == self.common {
            let config = Config::read(&HOST, &self.own.join("config"));
            let worktree = config.as_ref().and_then(|config| config.get("core.worktree"));
            worktree.is_some_and(|setting| crate::host::paths::real(&self.own.join(setting.path())) == self.top)
        } else {
            self.own.parent() == Some(&self.common.join("worktrees"))
                && destination(&self.own.join("gitdir")) == Some(self.top.join(".git"))
        };
        points_back && ["objects", "refs"].iter().all(|name| HOST.kind(&self.common.join(name)) == Some(Kind::Folder))
    }

    /// What is not git's in a bare repository that has this worktree, and others, inside it.
    pub fn other_worktrees(&self) -> Vec<PathBuf> {
        const GITS: [&str; 8] =
            ["branches", "common", "description", "hooks", "info", "modules", "shallow", "worktrees"];
        let entries =
            if self.top.starts_with(&self.common) { HOST.list(&self.common).unwrap_or_default() } else { Vec::new() };
        let is_gits = |name: &OsStr| is_managed(name.as_ref()) || GITS.iter().any(|gits| name == *gits);
        let others = entries.into_iter().filter(|(name, _)| !is_gits(name)).map(|(name, _)| self.common.join(name));
        others.filter(|path| !self.top.starts_with(path)).collect()
    }
}
