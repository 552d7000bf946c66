//! Where things lie in a git folder, and which folders git takes for one.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gix::bstr::ByteSlice;

use super::config::Config;
use super::snapshot::HashKind;
use crate::host::name::Name;
use crate::host::node::{Kind, Node, now_ns};
use crate::host::tree::{HOST, Tree};
use crate::workspace::hash;

/// What a snapshot is read from.
const DATA: [&str; 7] = ["HEAD", "index", "config", "config.worktree", "packed-refs", "refs", "reftable"];
/// Stores that cross in their own way, and scratch files that do not cross. The last is an agent's name for the project.
const OTHERS: &str =
    "objects lfs logs locked rr-cache packed-refs.new FETCH_HEAD ORIG_HEAD REBASE_HEAD AUTO_MERGE MERGE_RR opencode";
const OTHERS_START: [&str; 5] = ["sharedindex.", "index.", "next-index-", "gc.", "fsmonitor--"];
/// One of these is there while a merge, a rebase or the like is under way.
pub const OPERATIONS: [&str; 7] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG"];
/// Each names the commit in which an operation has put the user's uncommitted work aside.
pub const AUTOSTASHES: [&str; 3] = ["rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"];
/// Git refuses a ref that is nested far less deeply, since its file's name would be too long.
pub const MAX_REF_DEPTH: usize = 64;
const STILL_AFTER: Duration = Duration::from_millis(900);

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
    let linked = tree.names(&folder.join("worktrees")).map(|name| Name::of("worktrees").child(name));
    let linked = linked.filter(|own| tree.kind(&folder.join(own).join("HEAD")) == Some(Kind::File));
    Vec::from_iter(BTreeSet::from_iter(linked.chain([Name::default()])))
}

/// Where git would lock the index of each checkout.
pub fn index_locks(tree: &Tree, folder: &Name) -> Vec<Name> {
    checkouts(tree, folder).iter().map(|own| folder.child(own).child("index.lock")).collect()
}

/// The commits that the host's [`AUTOSTASHES`] name, in every checkout of a repository.
pub fn autostashes(folder: &Name, hash: HashKind) -> Vec<String> {
    let files = checkouts(&HOST, folder).into_iter().flat_map(|own| AUTOSTASHES.map(|it| folder.child(&own).child(it)));
    files.filter_map(|file| hash.parse(HOST.read(&file, 128).ok()?.trim_ascii())).collect()
}

/// Removes all that is managed in a git folder, and in those of its linked worktrees.
pub fn remove_managed(tree: &Tree, folder: &Name) -> std::io::Result<()> {
    let linked = tree.names(&folder.join("worktrees")).map(|name| folder.child("worktrees").child(name));
    for own in linked.chain([folder.clone()]) {
        let info = tree.names(&own.join("info")).map(|name| Path::new("info").join(name));
        let all = info.chain(tree.names(&own).map(PathBuf::from));
        all.filter(|inner| is_managed(inner)).try_for_each(|inner| tree.remove_tree(&own.join(inner)))?;
    }
    Ok(())
}

/// As [`remove_managed`], with the folder itself if that empties it.
pub fn remove_managed_folder(tree: &Tree, folder: &Name) -> std::io::Result<()> {
    remove_managed(tree, folder).map(|()| drop(tree.place(folder).and_then(|place| place.remove_empty_folder())))
}

/// Makes the folders that git wants in every repository.
pub fn make_folders(tree: &Tree, folder: &Name) -> std::io::Result<()> {
    let folders = ["objects/info", "objects/pack", "refs/heads", "refs/tags"];
    folders.iter().try_for_each(|name| tree.make_folder(&folder.join(name)))
}

/// A number that changes whenever a snapshot would. With `is_whole`, whenever any managed file does.
pub fn fingerprint(tree: &Tree, folder: &Name, is_whole: bool) -> u64 {
    let is_wanted = |name: &OsStr| if is_whole { is_managed(name.as_ref()) } else { DATA.iter().any(|it| name == *it) };
    let stash = PathBuf::from("logs/refs/stash");
    let mut files = Vec::from_iter(tree.find(&folder.join(&stash)).map(|node| (stash, node)));
    for own in checkouts(tree, folder) {
        let entries = tree.list(&folder.child(&own)).unwrap_or_default().into_iter();
        for (inner, node) in entries.filter(|(name, _)| is_wanted(name)).map(|(name, node)| (own.join(name), node)) {
            if node.is_folder() {
                let below = tree.files(&folder.join(&inner), MAX_REF_DEPTH).into_iter();
                files.extend(below.map(|(path, node)| (inner.join(path), node)));
            } else {
                files.push((inner, node));
            }
        }
    }
    let counted = files.iter().filter(|(path, _)| is_whole || path.extension().is_none_or(|end| end != "lock"));
    let hashes = counted.map(|(path, node)| hash((path.as_os_str(), node.inode, node.size, node.changed_ns)));
    hashes.fold(0, u64::wrapping_add)
}

/// Whether something has just come or gone near the top of a git folder, as it does all through an `rm -r`.
pub fn is_in_flux(tree: &Tree, folder: &Name) -> bool {
    let inner = [folder.clone(), folder.child("refs")].into_iter().flat_map(|it| tree.list(&it).unwrap_or_default());
    let mut folders = tree.find(folder).into_iter().chain(inner.map(|(_, node)| node)).filter(Node::is_folder);
    folders.any(|node| node.age() < STILL_AFTER && node.changed_ns <= now_ns())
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

    /// The value of a setting for this checkout, if it is the repository's own.
    fn setting(&self, key: &str) -> Option<PathBuf> {
        let value_in = |file| Some(Config::read(&HOST, &self.own.join(file))?.get(key)?.path().to_owned());
        ["config.worktree", "config"].into_iter().find_map(value_in)
    }

    /// Whether the repository names this checkout as its own.
    pub fn is_acknowledged(&self) -> bool {
        if self.own == self.common {
            return self
                .setting("core.worktree")
                .is_some_and(|top| crate::host::paths::real(&self.own.join(top)) == self.top);
        }
        self.own.parent() == Some(&self.common.join("worktrees"))
            && destination(&self.own.join("gitdir")) == Some(self.top.join(".git"))
    }

    /// Whether the repository has a checkout and does not say where, as `git init --separate-git-dir` leaves it.
    pub fn names_no_folder(&self) -> bool {
        !self.own.ends_with(".git")
            && self.setting("core.worktree").is_none()
            && self.setting("core.bare").is_some_and(|bare| bare == Path::new("false"))
    }

    /// What is not git's in a bare repository that has this worktree, and others, inside it.
    pub fn other_worktrees(&self) -> Vec<PathBuf> {
        const GITS: [&str; 8] =
            ["branches", "common", "description", "hooks", "info", "modules", "shallow", "worktrees"];
        let is_gits = |name: &OsStr| is_managed(name.as_ref()) || GITS.iter().any(|gits| name == *gits);
        let others = HOST.names(&self.common).filter(|name| !is_gits(name)).map(|name| self.common.join(name));
        others.filter(|path| self.top.starts_with(&self.common) && !self.top.starts_with(path)).collect()
    }
}
