//! Taking hidden files out of a repository that brig has copied whole, as it does an eval's fixture.
//!
//! Each such blob keeps its id and gets a notice as its content, so the history keeps its ids too. A sparse checkout
//! keeps git from missing the files, and from writing the notices in their place.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::ObjectId;
use gix::bstr::ByteSlice;

use super::layout::Checkout;
use super::packs::{PACK_OBJECTS, Pack};
use super::program::{command, lines, output};
use super::quarantine::bare_config;
use super::snapshot::HashKind;
use super::versions::Versions;
use super::{config, index};
use crate::host::name::Name;
use crate::host::tree::{HOST, Tree};
use crate::workspace::ignores::pattern_for;
use crate::workspace::merge::MAX_TEXT_BYTES;
use crate::workspace::secrets::HEADER;

/// Where git keeps the text of files outside its objects: the diff of `commit -v`, conflicts and lost blobs.
const QUOTING: [&str; 4] = ["COMMIT_EDITMSG", "rr-cache", "lost-found", "worktrees"];

/// The file of a loose blob that holds only the notice.
pub fn blank_object() -> io::Result<Vec<u8>> {
    let mut object = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
    write!(object, "blob {}\0{HEADER}", HEADER.len())?;
    object.finish()
}

/// Where a repository has the object `id` if it is loose.
pub fn loose_file(id: &str) -> PathBuf {
    ["objects", &id[..2], &id[2..]].iter().collect()
}

/// Blanks every version of the `hidden` paths of `copy`, in each of its repositories that lies above one.
/// `originals` are hidden files on the host, which the history may have under another path.
pub fn blank_hidden(copy: &Tree, hidden: &[PathBuf], originals: &[PathBuf], git: Option<&Path>) -> Result<()> {
    let real = crate::host::paths::real(&copy.real_path("".as_ref()));
    let tops = HashSet::<&Path>::from_iter(hidden.iter().flat_map(|path| path.ancestors().skip(1)));
    for top in tops.into_iter().filter(|top| copy.kind(&top.join(".git")).is_some()) {
        let Some(checkout) = Checkout::around(&real.join(top)) else { continue };
        // A repository outside the copy is out of the jail's reach, and is not brig's to change.
        let Some(folder) = checkout.common.strip_prefix(&real).ok().filter(|it| copy.is_folder(it)) else { continue };
        let options = gix::open::Options::isolated().open_path_as_is(true);
        let Ok(objects) = options.open(&checkout.common) else { continue };
        let hash = HashKind::of(&objects.object_hash().null().to_string());
        let inside = HashSet::from_iter(hidden.iter().filter_map(|path| path.strip_prefix(top).ok()));
        let contents = originals.iter().flat_map(|file| HOST.read(file, MAX_TEXT_BYTES));
        let current = contents.flat_map(|it| gix::objs::compute_hash(hash.gix(), gix::objs::Kind::Blob, &it));
        Copied::new(copy, folder, hash, git)?.blank(top, Versions::of(&objects)?, &inside, current)?;
    }
    Ok(())
}

/// The git folder at `folder` of `copy`.
struct Copied<'a> {
    copy: &'a Tree,
    folder: &'a Path,
    hash: HashKind,
    git: Option<&'a Path>,
    /// The repository in which git runs, so that it reads none of the copy's settings.
    bare: tempfile::TempDir,
}

impl<'a> Copied<'a> {
    fn new(copy: &'a Tree, folder: &'a Path, hash: HashKind, git: Option<&'a Path>) -> Result<Copied<'a>> {
        let bare = tempfile::tempdir()?;
        std::fs::write(bare.path().join("HEAD"), "ref: refs/heads/none\n")?;
        std::fs::write(bare.path().join("config"), bare_config(hash, ""))?;
        std::fs::create_dir(bare.path().join("refs"))?;
        for name in
            copy.names(folder).filter(|name| name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex."))
        {
            std::fs::write(bare.path().join(&name), copy.read(&folder.join(name), index::MAX_BYTES)?)?;
        }
        Ok(Copied { copy, folder, hash, git, bare })
    }

    fn run(&self, args: &[&str], input: impl Read + Send) -> Result<Vec<u8>> {
        let objects = self.copy.real_path(&self.folder.join("objects"));
        let mut git = command(self.git, self.bare.path(), args)?;
        // `update-index` wants a work tree, though it looks at no file.
        git.env("GIT_OBJECT_DIRECTORY", &objects).env("GIT_WORK_TREE", &objects).current_dir(&objects);
        output(git, input).context("cannot take the hidden files out of its repository")
    }

    fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = self.folder.join(path);
        self.copy.kind(&path).map_or(Ok(()), |_| self.copy.remove_tree(&path))
    }

    fn blank(
        &self,
        top: &Path,
        versions: Versions,
        hidden: &HashSet<&Path>,
        current: impl Iterator<Item = ObjectId>,
    ) -> Result<()> {
        let listed = self.run(&["ls-files", "--stage", "-z"], io::empty())?;
        let staged = listed.split_str("\0").filter_map(|line| {
            let (facts, path) = line.split_once_str(" 0\t")?;
            Some((Name::from_bytes(path), ObjectId::from_hex(facts.fields().nth(1)?).ok()?))
        });
        let is_hidden = |path: &Path| path.ancestors().any(|above| hidden.contains(above));
        let (shown, mut absent): (Vec<_>, Vec<_>) =
            staged.partition(|(path, _)| self.copy.kind(&top.join(path)).is_some());
        let (mut paths, blobs) = versions.secret(is_hidden, current, &shown);
        absent.retain(|(path, _)| is_hidden(path) || paths.contains(path));

        self.unpack(&blobs)?;
        for file in blobs.iter().map(|id| loose_file(&id.to_string())) {
            self.remove(&file)?;
            self.copy.write(&self.folder.join(file), &blank_object()?)?;
        }
        QUOTING.iter().try_for_each(|name| self.remove(name))?;
        if !absent.is_empty() {
            let names = Vec::from_iter(absent.iter().flat_map(|(path, _)| [path.bytes(), b"\0"].concat()));
            self.run(&["update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin"], &names[..])?;
            self.remove("index")?;
            self.copy.write(&self.folder.join("index"), &std::fs::read(self.bare.path().join("index"))?)?;
        }
        paths.extend(absent.into_iter().map(|(path, _)| path));
        if paths.is_empty() { Ok(()) } else { Ok(self.leave_out(&paths)?) }
    }

    /// Writes anew, without `blobs`, each pack that has one of them.
    fn unpack(&self, blobs: &HashSet<ObjectId>) -> Result<()> {
        let (mut stale, mut kept) = (Vec::new(), Vec::new());
        for pack in Pack::all(self.copy, self.folder, self.hash) {
            let pack = pack?;
            if let Some(others) = pack.without(blobs) {
                kept.extend(others);
                stale.extend(pack.path.file_stem().map(OsStr::to_owned));
            }
        }
        if stale.is_empty() {
            return Ok(());
        }
        let packs = Path::new("objects/pack");
        let names = Vec::from_iter(self.copy.names(&self.folder.join(packs)).map(PathBuf::from));
        self.run(&[&PACK_OBJECTS[..], &["pack/pack"]].concat(), lines(kept))?;
        let is_stale = |name: &Path| stale.iter().any(|stem| name.file_stem() == Some(stem));
        let lists_packs = |name: &Path| name.as_os_str().as_encoded_bytes().starts_with(b"multi-pack-index");
        let mut gone = names.iter().filter(|name| is_stale(name) || lists_packs(name));
        Ok(gone.try_for_each(|name| self.remove(packs.join(name)))?)
    }

    /// Makes the checkout sparse, or sparser, so that it never has `paths`.
    fn leave_out(&self, paths: &BTreeSet<Name>) -> io::Result<()> {
        let read = |name: &str| self.copy.read(&self.folder.join(name), config::MAX_BYTES).ok();
        let append = |name: &str, old: Vec<u8>, new: &[u8]| {
            self.remove(name).and_then(|()| self.copy.write(&self.folder.join(name), &[&old, new].concat()))
        };
        // Where both exist, the second has the last word.
        let files = ["config", "config.worktree"].map(|name| Some((name, read(name)?)));
        let is_on = |text: &[u8]| Some(config::Config::parse(text)?.get("core.sparsecheckout")?.value == "true");
        let is_sparse = files.iter().flatten().rev().find_map(|(_, text)| is_on(text)).unwrap_or(false);
        for (name, text) in files.into_iter().flatten() {
            append(name, text, b"\n[core]\n\tsparseCheckout = true\n\tsparseCheckoutCone = false\n")?;
        }
        let pattern = |path: &Name| [b"\n!/", &pattern_for(path)[..]].concat();
        let wanted = read("info/sparse-checkout").filter(|_| is_sparse).unwrap_or_else(|| b"/*".to_vec());
        append("info/sparse-checkout", wanted, &Vec::from_iter(paths.iter().flat_map(pattern).chain([b'\n'])))
    }
}
