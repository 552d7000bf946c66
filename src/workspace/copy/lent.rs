//! The object store that a repository in the copy borrows. The jail cannot write it, so it lasts between sessions.
//!
//! The user's own store is not lent, since `git add` and `git stash` put secrets there at any time. This one has a
//! hard link to each loose object and pack that has been judged, or a copy where there can be no link.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::Copy;
use crate::host::files::remove_tree;
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::paths::{key, tidy};
use crate::host::place::Content;
use crate::host::tree::{HOST, Tree};
use crate::workspace::git::alternates;
use crate::workspace::git::packs::Pack;
use crate::workspace::git::quarantine::alternate;
use crate::workspace::git::snapshot::HashKind;
use crate::workspace::git::supply::Supply;
use crate::workspace::merge::MAX_TEXT_BYTES;
use crate::workspace::scope::Scope;

const STORES: &str = "objects";
const STORE: &str = "store";
/// Has the hashes of the secrets that its objects were searched for.
const SEARCHED: &str = "searched";

/// Where the jail finds a store of the user's. All keep their places to each other, since alternates may be relative.
pub fn lent_path(scope: &Scope, store: &Path) -> PathBuf {
    let top = Path::new(if scope.jail_prefix.is_some() { "/" } else { "/run/brig/git" });
    top.join(store.strip_prefix("/").unwrap_or(store))
}

pub struct LentStore<'a> {
    scope: &'a Scope,
    /// The user's repository.
    folder: &'a Name,
    top: PathBuf,
}

impl Copy {
    pub fn lent_store<'a>(&'a self, folder: &'a Name) -> LentStore<'a> {
        LentStore { scope: self.scope(), folder, top: self.folder.join(STORES).join(key(folder)) }
    }

    pub(super) fn drop_unused_stores(&self) -> io::Result<()> {
        let used = Vec::from_iter(self.lenders().iter().map(|folder| self.lent_store(folder).top));
        let all = std::fs::read_dir(self.folder.join(STORES)).into_iter().flatten().flatten().map(|it| it.path());
        all.filter(|top| !used.contains(top)).try_for_each(|top| remove_tree(&top))
    }
}

impl LentStore<'_> {
    pub fn on_host(&self) -> PathBuf {
        self.top.join(STORE)
    }

    pub fn in_jail(&self) -> PathBuf {
        let mounted = || Path::new("/run/brig/objects").join(key(self.folder));
        if self.scope.jail_prefix.is_some() { self.on_host() } else { mounted() }
    }

    pub(super) fn tree(&self) -> io::Result<Tree> {
        Tree::at(&self.on_host())
    }

    /// Readies it for a session, in which the secrets with these hashes are hidden.
    pub(super) fn prepare(&self, hash: HashKind, secrets: &BTreeSet<u64>) -> io::Result<()> {
        let (tree, users) = (Tree::create(&self.top)?, self.folder.join("objects"));
        let (store, info) = (Supply::links(&tree, STORE.as_ref()), Path::new("objects/info"));
        let searched = tree.read(SEARCHED.as_ref(), MAX_TEXT_BYTES).unwrap_or_default();
        if !secrets.is_subset(&serde_json::from_slice(&searched).unwrap_or_default()) {
            // The other packs are not judged by their content.
            let packs = Pack::all(&HOST, self.folder, hash).into_iter().flatten().filter(|pack| !pack.is_cruft);
            store.keep_only(&BTreeSet::new(), &Vec::from_iter(packs), &HashSet::new())?;
        }
        tree.write(SEARCHED.as_ref(), &serde_json::to_vec(secrets)?)?;
        tree.remove_tree(&Path::new(STORE).join(info))?;
        let graphs = HOST.files(&self.folder.join(info), 2).into_iter().map(|(path, _)| path);
        for graph in graphs.filter(|path| path.as_os_str().as_encoded_bytes().starts_with(b"commit-graph")) {
            store.add(&info.join(&graph), HOST.place(&self.folder.join(info).join(graph)))?;
        }

        let make = |path: &str, kind: Kind, content: &[u8]| {
            let place = store.make_place(path.as_ref())?;
            place.remove_tree()?;
            place.make(Content::Bytes(content), &Node { kind, mode: 0o444, ..Node::default() })
        };
        // git-lfs looks beside each store.
        make("lfs", Kind::Link, lent_path(self.scope, &self.folder.join("lfs")).as_os_str().as_encoded_bytes())?;
        let line = |named: &Name| match named.is_relative() {
            true => alternate(&lent_path(self.scope, &tidy(&users.join(named)))),
            false => alternate(named),
        };
        let lines = Vec::from_iter(alternates::named_by(&users).iter().flat_map(line));
        make("objects/info/alternates", Kind::File, &lines)
    }
}
