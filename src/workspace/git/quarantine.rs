//! A repository of brig's own in the session's record. It holds the agent's objects once they have been
//! hashed, and borrows the user's.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::config::quoted;
use super::index;
use super::program::{git, output};
use super::snapshot::HashKind;
use crate::host::name::Name;
use crate::host::tree::{HOST, Tree};
use crate::workspace::scope::Scope;

pub struct Quarantine<'a> {
    pub scope: &'a Scope,
    pub folder: PathBuf,
    /// The repository on the host, which need not exist yet.
    pub repository: &'a Name,
    /// Other repositories whose objects the jail could borrow.
    lenders: Vec<Name>,
    tree: OnceCell<Tree>,
}

/// The config of an empty bare repository.
pub fn bare_config(hash: HashKind, extension: &str) -> String {
    let format = crate::host::text::word(&hash);
    format!("[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = {format}\n{extension}\n")
}

/// A line of `objects/info/alternates`, quoted if git would misread it.
pub fn alternate(objects: &Path) -> Vec<u8> {
    let path = objects.as_os_str().as_encoded_bytes();
    [if path.contains(&b'\n') { quoted(path) } else { path.to_vec() }, b"\n".to_vec()].concat()
}

impl<'a> Quarantine<'a> {
    /// Makes nothing until it is used.
    pub fn new(scope: &'a Scope, record: &Path, repository: &'a Name, lenders: Vec<Name>) -> Quarantine<'a> {
        let folder = record.join("git").join(crate::host::paths::key(repository));
        Quarantine { scope, folder, repository, lenders, tree: OnceCell::new() }
    }

    /// Its files. The first call sets it up for objects of this `hash`.
    pub fn tree(&self, hash: HashKind) -> Result<&Tree> {
        if let Some(tree) = self.tree.get() {
            return Ok(tree);
        }
        let tree = Tree::create(&self.folder)?;
        let others = self.lenders.iter().filter(|lender| *lender != self.repository);
        let stores = [self.repository].into_iter().chain(others).map(|folder| folder.join("objects"));
        let alternates = stores.filter(|store| store.is_dir()).flat_map(|store| alternate(&store));
        let shallow =
            [HOST.read(&self.repository.join("shallow"), 64 << 20), tree.read("shallow-of-jail".as_ref(), 64 << 20)];
        let shallow = Vec::from_iter(shallow.into_iter().flatten().flatten());
        let shallow = shallow.lines().filter_map(|id| hash.parse(id)).flat_map(|id| (id + "\n").into_bytes());
        let files: [(&str, Vec<u8>); 4] = [
            ("HEAD", b"ref: refs/heads/none\n".to_vec()),
            ("config", bare_config(hash, "").into()),
            ("objects/info/alternates", alternates.collect()),
            ("shallow", shallow.collect()),
        ];
        // Most are as they were, and a full disk must not stop held changes from being read.
        for (name, content) in files {
            if tree.read(name.as_ref(), 64 << 20).unwrap_or_default() != content {
                tree.write(name.as_ref(), &content)?;
            }
        }
        ["refs", "objects/pack"].into_iter().try_for_each(|name| tree.make_folder(name.as_ref()))?;
        Ok(self.tree.get_or_init(|| tree))
    }

    pub fn run(&self, hash: HashKind, args: &[impl AsRef<OsStr>], input: impl Read + Send) -> Result<Vec<u8>> {
        self.tree(hash)?;
        output(git(self.scope, &self.folder, args)?, input)
    }

    /// A split or sparse index as a plain one. `own` is the folder of `tree` that it came from.
    pub fn expand_index(&self, hash: HashKind, bytes: &[u8], tree: &Tree, own: &Path) -> Result<Vec<u8>> {
        let ours = self.tree(hash)?;
        let shared =
            index::parse(bytes, hash)?.link().map(|link| format!("sharedindex.{}", link.shared_index_checksum));
        if let Some(name) = &shared {
            ours.write(name.as_ref(), &tree.read(&own.join(name), index::MAX_BYTES)?)?;
        }
        ours.write("index".as_ref(), bytes)?;
        self.run(hash, &["update-index", "--no-split-index", "--force-write-index"], std::io::empty())?;
        shared.iter().try_for_each(|name| ours.remove_tree(name.as_ref()))?;
        Ok(ours.read("index".as_ref(), index::MAX_BYTES)?)
    }
}
