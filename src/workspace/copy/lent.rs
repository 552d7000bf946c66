//! The object store that a repository in the copy borrows. The jail cannot write it, so it lasts between sessions.
//!
//! The user's own store is not lent whole, since `git add` and `git stash` put secrets there at any time. This one
//! has a hard link to each loose object that has been judged, and symbolic links to the user's packs.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::Copy;
use crate::host::name::Name;
use crate::host::node::{Kind, Node};
use crate::host::paths::{key, tidy};
use crate::host::place::Content;
use crate::host::tree::{HOST, Tree, if_present};
use crate::workspace::git::blank::loose_file;
use crate::workspace::git::quarantine::alternate;
use crate::workspace::git::{alternates, objects};
use crate::workspace::scope::Scope;

/// What the jail reads in the user's own git folder.
pub const SHARED: [&str; 3] = ["objects/pack", "objects/info", "lfs/objects"];
const LINKED: [&str; 4] = ["objects/pack", "objects/info/commit-graph", "objects/info/commit-graphs", "lfs"];
const STORE: &str = "store";
/// Has the hash of the secrets that were searched for, and then the packs that were searched, a line each.
const JUDGED: &str = "judged";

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
    secrets: String,
}

impl Copy {
    pub fn lent_store<'a>(&'a self, folder: &'a Name) -> LentStore<'a> {
        let secrets = crate::workspace::hash(&self.ledger.header.secrets.searched).to_string();
        LentStore { scope: self.scope(), folder, top: self.folder.join("objects").join(key(folder)), secrets }
    }
}

impl LentStore<'_> {
    pub fn on_host(&self) -> PathBuf {
        self.top.join(STORE)
    }

    pub fn in_jail(&self) -> PathBuf {
        if self.scope.jail_prefix.is_some() {
            self.on_host()
        } else {
            Path::new("/run/brig/objects").join(key(self.folder))
        }
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        crate::host::files::remove_tree(&self.top)
    }

    /// Empties it if the secrets have changed since it was filled. Returns the packs that need no second search.
    pub(super) fn revalidate(&self) -> io::Result<BTreeSet<PathBuf>> {
        let judged = std::fs::read_to_string(self.top.join(JUDGED)).unwrap_or_default();
        let mut lines = judged.lines();
        if lines.next() == Some(&self.secrets) {
            Ok(lines.map(PathBuf::from).collect())
        } else {
            self.remove().map(|()| BTreeSet::new())
        }
    }

    pub(super) fn loose_ids(&self) -> BTreeSet<String> {
        Tree::at(&self.top).map(|tree| objects::loose_ids(&tree, STORE.as_ref())).unwrap_or_default()
    }

    /// Changes its loose objects from `had` to `wanted`. `packs` are those that have been searched.
    pub(super) fn fill(&self, had: &BTreeSet<String>, wanted: &BTreeSet<String>, packs: &[&Path]) -> io::Result<()> {
        let (tree, inner) = (Tree::create(&self.top)?, |path: &Path| Path::new(STORE).join(path));
        // Root's jail is another user, whatever the umask says.
        let make_folder = |path: &Path| match tree.is_folder(path) {
            true => Ok(()),
            false => tree.place(path)?.make_folder(Some(0o755)),
        };
        ["store", "store/objects", "store/objects/info"].iter().try_for_each(|path| make_folder(path.as_ref()))?;
        had.difference(wanted).try_for_each(|id| tree.remove_tree(&inner(&loose_file(id))))?;
        for file in wanted.difference(had).map(|id| loose_file(id)) {
            inner(&file).parent().map_or(Ok(()), make_folder)?;
            let source = HOST.place(&self.folder.join(&file));
            if_present(source.and_then(|source| objects::link_or_add(&tree, &inner(&file), &source)))?;
        }

        let make = |path: &str, kind: Kind, content: &[u8]| {
            let place = tree.place(&inner(path.as_ref()))?;
            place.remove_tree()?;
            place.make(Content::Bytes(content), &Node { kind, mode: 0o444, ..Node::default() })
        };
        for path in LINKED {
            make(path, Kind::Link, lent_path(self.scope, &self.folder.join(path)).as_os_str().as_encoded_bytes())?;
        }
        let users = self.folder.join("objects");
        let line = |named: &Name| match named.is_relative() {
            true => alternate(&lent_path(self.scope, &tidy(&users.join(named)))),
            false => alternate(named),
        };
        make(
            "objects/info/alternates",
            Kind::File,
            &Vec::from_iter(alternates::named_by(&users).iter().flat_map(line)),
        )?;
        let lines = packs.iter().fold(self.secrets.clone(), |lines, pack| format!("{lines}\n{}", pack.display()));
        tree.write(JUDGED.as_ref(), lines.as_bytes())
    }
}
