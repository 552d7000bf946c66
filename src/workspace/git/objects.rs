//! Moving objects between stores. They are only ever added, and each of the agent's is hashed first.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use gix::ObjectId;
use gix::bstr::ByteSlice;

use super::blank::loose_file;
use super::packs::PACK_OBJECTS;
use super::program::{git, lines, output};
use super::quarantine::Quarantine;
use super::snapshot::HashKind;
use crate::host::node::{Kind, Node};
use crate::host::place::Place;
use crate::host::tree::{HOST, Tree, if_present};
use crate::workspace::merge::MAX_TEXT_BYTES;

/// Once inflated.
const MAX_OBJECT_BYTES: u64 = 4 << 30;

/// In a quarantine, where packs are written on their way out.
const WRITTEN: &str = "outgoing";

/// What every pointer starts with, up to its id.
const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:";

#[derive(Debug, PartialEq, Eq)]
enum Stored {
    Loose {
        id: String,
    },
    Pack,
    /// What git keeps beside a pack.
    OfPack,
    Lfs {
        id: String,
    },
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// What the file at this path within a repository is. Commit-graphs, bitmaps and alternates are none of these.
fn stored(inner: &Path) -> Option<Stored> {
    match *Vec::from_iter(inner.to_str()?.split('/')) {
        ["objects", "pack", name] if name.ends_with(".pack") && !name.starts_with('.') => Some(Stored::Pack),
        ["objects", "pack", name] if [".idx", ".promisor"].iter().any(|end| name.ends_with(end)) => {
            Some(Stored::OfPack)
        }
        ["objects", start, rest] if start.len() == 2 && is_hex(start) && is_hex(rest) => {
            Some(Stored::Loose { id: format!("{start}{rest}") })
        }
        ["lfs", "objects", a, b, id] if id.len() == 64 && is_hex(id) && [a, b] == [&id[..2], &id[2..4]] => {
            Some(Stored::Lfs { id: id.to_owned() })
        }
        _ => None,
    }
}

/// The objects in a repository's stores, by their paths within it. A pack comes before its index.
fn list(tree: &Tree, folder: &Path, stores: &[&str]) -> Vec<(PathBuf, Node, Stored)> {
    let mut all = Vec::new();
    for store in stores.iter().map(Path::new) {
        let files = tree.files(&folder.join(store), 3).into_iter().filter(|(_, node)| node.kind == Kind::File);
        all.extend(files.filter_map(|(path, node)| Some((store.join(&path), node, stored(&store.join(path))?))));
    }
    all.sort_by_key(|(_, _, kind)| *kind == Stored::OfPack);
    all
}

const STORES: [&str; 2] = ["objects", "lfs/objects"];

/// As [`list`], and once those are used up, the packs that have come since. `git gc` may have moved objects to them.
fn list_in_use(tree: &Tree, folder: &Path, stores: &[&str]) -> impl Iterator<Item = (PathBuf, Node, Stored)> {
    let packs: &[&str] = if stores.contains(&"objects") { &["objects/pack"] } else { &[] };
    let mut seen = HashSet::new();
    [stores, packs]
        .into_iter()
        .flat_map(|it| list(tree, folder, it))
        .filter(move |(path, ..)| seen.insert(path.clone()))
}

/// The ids of a repository's loose objects, by the names of their files alone.
pub fn loose_ids(tree: &Tree, folder: &Path) -> BTreeSet<String> {
    let names =
        |folder: PathBuf| tree.names(&folder).filter_map(|name| name.into_string().ok()).filter(|it| is_hex(it));
    let starts = names(folder.join("objects")).filter(|start| start.len() == 2);
    let ids = |start: String| names(folder.join("objects").join(&start)).map(move |rest| format!("{start}{rest}"));
    starts.flat_map(ids).collect()
}

/// The last change to each folder in a repository's store. That of a pack or a loose object shows in one.
pub fn stamps(tree: &Tree, folder: &Path) -> BTreeSet<i64> {
    tree.list(&folder.join("objects")).unwrap_or_default().iter().map(|(_, node)| node.changed_ns).collect()
}

/// The content of a loose object of the user's, if it is a blob that is small enough to be searched.
pub fn loose_blob(folder: &Path, id: &str) -> Option<Vec<u8>> {
    let file = HOST.place(&folder.join(loose_file(id))).ok()?.open().ok()?;
    let (mut inflated, mut object) = (flate2::bufread::ZlibDecoder::new(BufReader::new(file)), Vec::new());
    (&mut inflated).take(32).read_to_end(&mut object).ok()?;
    let (kind, size, start) = gix::objs::decode::loose_header(&object).ok()?;
    (kind.is_blob() && size <= MAX_TEXT_BYTES).then(|| inflated.take(size).read_to_end(&mut object))?.ok()?;
    Some(object.split_off(start))
}

/// The space that a repository's objects take.
pub fn size(folder: &Path) -> u64 {
    list(&HOST, folder, &STORES).iter().map(|(_, node, _)| node.size).sum()
}

/// Adds a copy of `source` at `path`, whole or not at all, if `is_sound` says so of the copy.
fn add(tree: &Tree, path: &Path, source: &Place, is_sound: impl Fn(File) -> bool) -> io::Result<()> {
    add_at(&tree.make_place(path)?, source, is_sound)
}

pub fn add_at(place: &Place, source: &Place, is_sound: impl Fn(File) -> bool) -> io::Result<()> {
    // Git passes over files that are named so, and prunes old ones.
    let temporary = place.beside(format!("tmp_obj_{}", crate::host::random::hex(12).map_err(io::Error::other)?))?;
    temporary.make_copy(source, &Node { mode: 0o444, modified_ns: crate::host::node::now_ns(), ..Node::default() })?;
    let added = temporary.inherit_owner().and_then(|()| temporary.open()).and_then(|file| match is_sound(file) {
        true => temporary.move_to(place),
        false => temporary.remove(),
    });
    added.or_else(|error| {
        temporary.remove().and(if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
    })
}

fn add_missing((from, source): (&Tree, &Path), (to, folder): (&Tree, &Path), stores: &[&str]) -> io::Result<()> {
    let all = list_in_use(from, source, stores).map(|(inner, ..)| inner);
    for inner in all.filter(|inner| to.kind(&folder.join(inner)).is_none()) {
        // Git may have packed it since.
        if_present(from.place(&source.join(&inner)).and_then(|place| add(to, &folder.join(&inner), &place, |_| true)))?;
    }
    Ok(())
}

/// Gives the repository `to` all that the trusted one `from` has.
pub fn copy_all(from: (&Tree, &Path), to: (&Tree, &Path)) -> io::Result<()> {
    add_missing(from, to, &STORES)
}

/// The same, for LFS objects alone.
pub fn copy_lfs(from: (&Tree, &Path), to: (&Tree, &Path)) -> io::Result<()> {
    add_missing(from, to, &["lfs/objects"])
}

/// Git has only its message to say so with.
pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let message = format!("{error:#}").to_lowercase();
    ["no space left", "quota exceeded"].iter().any(|words| message.contains(words))
}

/// The hash of `source`, and its length.
fn hash_of(mut source: impl Read, hash: HashKind) -> Option<(String, u64)> {
    let mut hashing = gix::hash::io::Write::new(io::sink(), hash.gix());
    let length = io::copy(&mut source, &mut hashing).ok()?;
    Some((hashing.hash.try_finalize().ok()?.to_string(), length))
}

fn length_if_hashes_to(source: impl Read, hash: HashKind, id: &str) -> Option<u64> {
    hash_of(source, hash).filter(|(found, _)| found == id).map(|(_, length)| length)
}

/// The path within a repository of the object that an LFS pointer names.
pub fn lfs_object(pointer: &[u8]) -> Option<PathBuf> {
    let id = HashKind::Sha256.parse(pointer.strip_prefix(LFS_POINTER.as_bytes())?.lines().next()?)?;
    Some(["lfs/objects", &id[..2], &id[2..4], &id].iter().collect())
}

/// Whether git would store the file at `place` as the blob `id`: as it is, with other line ends, or in LFS.
pub fn is_stored_as(place: &Place, node: &Node, id: &str) -> bool {
    let open = || place.open().ok().filter(|_| node.size <= MAX_OBJECT_BYTES);
    let is_blob = match place.content(node.kind, MAX_TEXT_BYTES) {
        Ok(content) => HashKind::is_blob(id, &content),
        Err(_) => {
            let whole = open().map(|file| io::Cursor::new(format!("blob {}\0", node.size)).chain(file));
            whole.and_then(|whole| length_if_hashes_to(whole, HashKind::of(id), id)).is_some()
        }
    };
    let is_pointer =
        |(hash, size)| HashKind::is_exact_blob(id, format!("{LFS_POINTER}{hash}\nsize {size}\n").as_bytes());
    is_blob || open().and_then(|file| hash_of(file, HashKind::Sha256)).is_some_and(is_pointer)
}

fn is_loose_object(file: File, hash: HashKind, id: &str) -> bool {
    let (mut inflated, mut header) = (flate2::bufread::ZlibDecoder::new(BufReader::new(file)), Vec::new());
    let is_read = (&mut inflated).take(32).read_to_end(&mut header).is_ok();
    let length = length_if_hashes_to(header.chain(&mut inflated).take(MAX_OBJECT_BYTES), hash, id);
    let stated = gix::objs::decode::loose_header(&header).ok();
    is_read
        && stated.zip(length).is_some_and(|((_, size, start), length)| length.checked_sub(start as u64) == Some(size))
        && io::BufRead::fill_buf(&mut inflated.into_inner()).is_ok_and(<[u8]>::is_empty)
}

impl Quarantine<'_> {
    /// Takes in the objects that the jail's repository has and the user's lacks. A forged or damaged one is left.
    pub fn import(&self, hash: HashKind, copy: &Tree) -> Result<()> {
        let tree = self.tree(hash)?;
        let is_known = |inner: &Path| tree.kind(inner).is_some() || HOST.kind(&self.repository.join(inner)).is_some();
        for (inner, node, kind) in list_in_use(copy, self.repository, &STORES).filter(|(inner, ..)| !is_known(inner)) {
            let Ok(source) = copy.place(&self.repository.join(&inner)) else { continue };
            let added = match kind {
                Stored::Loose { id } => add(tree, &inner, &source, |file| is_loose_object(file, hash, &id)),
                // Hashing a huge file that is all holes could take hours.
                Stored::Lfs { .. } if node.size > MAX_OBJECT_BYTES.max(node.blocks * 512 * 4) => Ok(()),
                Stored::Lfs { id } => {
                    add(tree, &inner, &source, |file| length_if_hashes_to(file, HashKind::Sha256, &id).is_some())
                }
                // Git hashes each object as it builds an index of its own, and names the pack by its content.
                Stored::Pack => source.open().and_then(|pack| match self.run(hash, &["index-pack", "--stdin"], pack) {
                    Err(error) if is_disk_full(&error) => Err(io::Error::other(error)),
                    _ => Ok(()),
                }),
                Stored::OfPack => Ok(()),
            };
            if_present(added)?;
        }
        Ok(())
    }

    /// Packs `ids` in a repository [`WRITTEN`] within this one, and returns the pack's path.
    pub fn write_pack(&self, hash: HashKind, ids: Vec<impl std::fmt::Display>) -> Result<PathBuf> {
        let packs = Path::new(WRITTEN).join("objects/pack");
        self.tree(hash)?.make_folder(&packs)?;
        let base = self.folder.join(&packs).join("pack");
        let name = self.run(hash, &[&PACK_OBJECTS.map(OsStr::new)[..], &[base.as_os_str()]].concat(), lines(ids))?;
        Ok(packs.join(format!("pack-{}.pack", name.trim().as_bstr())))
    }

    pub fn remove_written(&self, hash: HashKind) -> Result<()> {
        Ok(self.tree(hash)?.remove_tree(WRITTEN.as_ref())?)
    }

    /// All that `wanted` lead to and `known` do not. It fails if any of that is missing.
    pub fn reachable(&self, hash: HashKind, wanted: &[String], known: &[String]) -> Result<Vec<String>> {
        let revisions = wanted.iter().cloned().chain(known.iter().map(|id| format!("^{id}")));
        let args = ["rev-list", "--objects", "--no-object-names", "--ignore-missing", "--stdin"];
        Ok(self.run(hash, &args, lines(revisions))?.lines().filter_map(|id| hash.parse(id)).collect())
    }

    /// Adds to the user's repository what it lacks of `wanted`, given that it has all that `known` lead to.
    pub fn export(&self, hash: HashKind, wanted: &[String], known: &[String]) -> Result<()> {
        let (tree, store) = (self.tree(hash)?, self.repository.join("objects"));
        let mut check = git(self.scope, &self.folder, ["cat-file", "--batch-check"])?;
        check.env("GIT_OBJECT_DIRECTORY", &store);
        let needed: HashSet<String> =
            self.reachable(hash, wanted, known)?.into_iter().chain(wanted.iter().cloned()).collect();
        // Git answers that it has the empty tree whether or not it is stored, and `fsck` wants it stored.
        let empty_tree = Some(ObjectId::empty_tree(hash.gix()).to_string())
            .filter(|id| needed.contains(id) && HOST.kind(&self.repository.join(loose_file(id))).is_none());
        let answers = output(check, lines(needed))?;
        let mut packed = Vec::new();
        for id in answers.lines().filter_map(|line| hash.parse(line.strip_suffix(b" missing")?)).chain(empty_tree) {
            let inner = loose_file(&id);
            match tree.kind(&inner) {
                Some(_) => add(&HOST, &self.repository.join(&inner), &tree.place(&inner)?, |_| true)?,
                None => packed.push(id),
            }
        }
        if !packed.is_empty() {
            self.write_pack(hash, packed)?;
            copy_all((tree, WRITTEN.as_ref()), (&HOST, self.repository))?;
            self.remove_written(hash)?;
        }
        Ok(copy_lfs((tree, "".as_ref()), (&HOST, self.repository))?)
    }
}
