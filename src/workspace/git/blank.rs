//! Taking hidden files out of the objects of a repository that brig has copied whole, as it does an eval's fixture.
//! Each such blob keeps its id and gets a notice as its content, so the history keeps its ids too.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::ObjectId;
use gix::objs::Kind;

use super::index;
use super::layout::Checkout;
use super::program::{command, lines, output};
use super::quarantine::bare_config;
use super::snapshot::HashKind;
use crate::host::name::Name;
use crate::host::tree::Tree;
use crate::workspace::secrets::HEADER;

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
pub fn blank_hidden(copy: &Tree, hidden: &[PathBuf], git: Option<&Path>) -> Result<()> {
    let real = crate::host::paths::real(&copy.real_path("".as_ref()));
    let tops = HashSet::<&Path>::from_iter(hidden.iter().flat_map(|path| path.ancestors().skip(1)));
    for top in tops.into_iter().filter(|top| copy.kind(&top.join(".git")).is_some()) {
        // A repository outside the copy is out of the jail's reach, and is not brig's to change.
        let Some(checkout) = Checkout::around(&real.join(top)) else { continue };
        let Ok(folder) = checkout.common.strip_prefix(&real) else { continue };
        let options = gix::open::Options::isolated().open_path_as_is(true);
        let Some(repository) = copy.is_folder(folder).then(|| options.open(&checkout.common).ok()).flatten() else {
            continue;
        };
        let inside = Vec::from_iter(hidden.iter().filter_map(|path| path.strip_prefix(top).ok()));
        let blobs = hidden_blobs(&repository, &checkout, &inside)?;
        unpack(copy, folder, &blobs, git)?;
        for file in blobs.iter().map(|id| folder.join(loose_file(&id.to_string()))) {
            copy.kind(&file).map(|_| copy.remove_tree(&file)).transpose()?;
            copy.write(&file, &blank_object()?)?;
        }
    }
    Ok(())
}

fn failed(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("cannot read git's objects: {error}; `git fsck` says what is wrong with them")
}

/// The blobs that any commit or stash has at a `hidden` path, and those that `git add` left with no path at all.
/// What the index has for a visible file is no secret.
fn hidden_blobs(repository: &gix::Repository, checkout: &Checkout, hidden: &[&Path]) -> Result<HashSet<ObjectId>> {
    let (mut blobs, mut trees, mut named) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut roots = HashSet::new();
    for id in repository.objects.iter().map_err(failed)?.flatten() {
        let object = || repository.find_object(id).map_err(failed);
        match repository.find_header(id).map_err(failed)?.kind() {
            Kind::Blob => drop(blobs.insert(id)),
            Kind::Tree => {
                named.extend(object()?.into_tree().iter().flatten().map(|entry| entry.object_id()));
                trees.insert(id);
            }
            Kind::Commit => roots.extend(object()?.into_commit().tree_id().ok().map(|id| id.detach())),
            Kind::Tag => named.extend(object()?.into_tag().target_id().ok().map(|id| id.detach())),
        }
    }
    roots.extend(trees.difference(&named));
    let mut found = &blobs - &named;

    // Each tree is read once for each place that it has on the way to a hidden path, or below one.
    let places = hidden.iter().flat_map(|path| path.ancestors().map(|above| (above, hidden.contains(&above))));
    let places = HashMap::<&Path, bool>::from_iter(places);
    let mut waiting = Vec::from_iter(roots.into_iter().map(|id| (id, Some(PathBuf::new()))));
    let mut seen = HashSet::new();
    while let Some((id, place)) = waiting.pop() {
        if blobs.contains(&id) && place.is_none() {
            found.insert(id);
        } else if trees.contains(&id) && seen.insert((id, place.clone())) {
            for entry in repository.find_tree(id).map_err(failed)?.iter().flatten() {
                let path = place.as_ref().map(|place| place.join(Name::from_bytes(entry.filename().to_vec())));
                let is_hidden = path.as_deref().map_or(Some(&true), |path| places.get(path)).copied();
                waiting.extend(is_hidden.map(|is_hidden| (entry.object_id(), path.filter(|_| !is_hidden))));
            }
        }
    }

    let index = index::of_host(checkout);
    for (index, entry) in index.iter().flat_map(|index| index.entries().iter().map(move |entry| (index, entry))) {
        let path = Name::from_bytes(entry.path(index).to_vec());
        if !path.ancestors().any(|above| places.get(above) == Some(&true)) {
            found.remove(&entry.id);
        }
    }
    found.retain(|id| !id.is_empty_blob());
    Ok(found)
}

/// Writes anew, without `blobs`, each pack of the repository at `folder` that has one of them.
fn unpack(copy: &Tree, folder: &Path, blobs: &HashSet<ObjectId>, git: Option<&Path>) -> Result<()> {
    let Some(hash) = blobs.iter().next().map(|id| HashKind::of(&id.to_string())) else { return Ok(()) };
    let packs = folder.join("objects/pack");
    let names = Vec::from_iter(copy.names(&packs).map(PathBuf::from));
    let (mut stale, mut kept) = (Vec::new(), Vec::new());
    for name in names.iter().filter(|name| name.extension().is_some_and(|end| end == "idx")) {
        let index = gix::odb::pack::index::File::at(copy.real_path(&packs.join(name)), hash.gix()).map_err(failed)?;
        if blobs.iter().any(|id| index.lookup(id).is_some()) {
            kept.extend(index.iter().map(|entry| entry.oid).filter(|id| !blobs.contains(id)));
            stale.push(name.file_stem());
        }
    }
    if stale.is_empty() {
        return Ok(());
    }
    // The repository's own config is not git's to read here.
    let bare = tempfile::tempdir()?;
    std::fs::write(bare.path().join("HEAD"), "ref: refs/heads/none\n")?;
    std::fs::write(bare.path().join("config"), bare_config(hash, ""))?;
    std::fs::create_dir(bare.path().join("refs"))?;
    let mut pack = command(git, bare.path(), ["pack-objects", "--quiet", "--window=0", "--delta-base-offset"])?;
    pack.arg(copy.real_path(&packs.join("pack"))).env("GIT_OBJECT_DIRECTORY", copy.real_path(&folder.join("objects")));
    output(pack, lines(kept)).context("cannot take the hidden files out of its repository")?;
    let lists_packs = |name: &Path| name.as_os_str().as_encoded_bytes().starts_with(b"multi-pack-index");
    let gone = names.iter().filter(|name| stale.contains(&name.file_stem()) || lists_packs(name));
    Ok(gone.into_iter().try_for_each(|name| copy.remove_tree(&packs.join(name)))?)
}
