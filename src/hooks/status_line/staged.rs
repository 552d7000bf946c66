//! Counts the staged changes: the index against HEAD's tree, with a rename as one change.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::index::State;
use gix::index::entry::{Flags, Mode};
use gix::index::extension::Tree as CachedTree;

/// Beyond this many pairs of a removed and an added file, only exact renames are looked for.
const RENAME_PAIRS: usize = 10_000;
const RENAME_SIZE: u64 = 1 << 20;

type Files = BTreeMap<Vec<u8>, (Mode, ObjectId)>;

pub fn count(git: &gix::Repository, index: &State, tree: ObjectId) -> Result<usize> {
    let mut committed = Files::new();
    let mut settled = vec![false; index.entries().len()];
    for folder in list(git, tree, Vec::new(), index.tree(), &mut committed)? {
        settled[index.prefixed_entries_range(folder.as_bstr()).unwrap_or_default()].fill(true);
    }
    let mut staged = Files::new();
    for (entry, _) in index.entries().iter().zip(settled).filter(|(_, settled)| !settled) {
        let path = entry.path(index).to_vec();
        if entry.stage_raw() != 0 {
            committed.remove(&path);
        } else if entry.mode.is_sparse() {
            list(git, entry.id, path, None, &mut staged)?;
        } else if !entry.flags.contains(Flags::INTENT_TO_ADD) {
            staged.insert(path, (entry.mode, entry.id));
        }
    }
    let (mut modified, mut added) = (0, Vec::new());
    for (path, file) in staged {
        match committed.remove(&path) {
            Some(old) => modified += usize::from(old != file),
            None => added.push(file),
        }
    }
    let removed: Vec<_> = committed.into_values().collect();
    let changes = modified + added.len() + removed.len();
    let config = git.config_snapshot();
    let setting = config
        .string("status.renames")
        .map_or_else(|| config.boolean("diff.renames"), |_| config.boolean("status.renames"));
    Ok(if setting == Some(false) { changes } else { changes - renames(git, removed, added) })
}

/// Adds the files of `tree` to `files`. Returns the folders that it left out because the index's
/// cache says that they are staged just as they are.
fn list(
    git: &gix::Repository,
    tree: ObjectId,
    prefix: Vec<u8>,
    cache: Option<&CachedTree>,
    files: &mut Files,
) -> Result<Vec<Vec<u8>>> {
    let mut same = Vec::new();
    let mut pending = vec![(tree, prefix, cache)];
    while let Some((tree, prefix, cache)) = pending.pop() {
        if cache.is_some_and(|cache| cache.num_entries.is_some() && cache.id == tree) {
            same.push(prefix);
            continue;
        }
        let cached: HashMap<&[u8], _> =
            cache.iter().flat_map(|cache| &cache.children).map(|child| (&child.name[..], child)).collect();
        for entry in git.find_tree(tree)?.decode()?.entries {
            let name = entry.filename.as_bytes();
            if entry.mode.is_tree() {
                pending.push((entry.oid.into(), [&prefix, name, b"/"].concat(), cached.get(name).copied()));
            } else {
                files.insert([&prefix, name].concat(), (entry.mode.into(), entry.oid.into()));
            }
        }
    }
    Ok(same)
}

/// How many removed files came back under another name, with at least half of their content.
fn renames(git: &gix::Repository, removed: Vec<(Mode, ObjectId)>, mut added: Vec<(Mode, ObjectId)>) -> usize {
    let is_regular = |mode: Mode| mode == Mode::FILE || mode == Mode::FILE_EXECUTABLE;
    let mut unpaired: BTreeMap<(bool, ObjectId), usize> = BTreeMap::new();
    for (mode, id) in removed {
        *unpaired.entry((is_regular(mode), id)).or_default() += 1;
    }
    let all_added = added.len();
    added.retain(|(mode, id)| {
        unpaired.get_mut(&(is_regular(*mode), *id)).filter(|left| **left > 0).map(|left| *left -= 1).is_none()
    });
    let exact = all_added - added.len();
    let regular = unpaired.into_iter().filter(|((regular, _), _)| *regular);
    let removed: Vec<_> = regular.flat_map(|((_, id), left)| std::iter::repeat_n(id, left)).collect();
    if !(1..=RENAME_PAIRS).contains(&(removed.len() * added.len())) {
        return exact;
    }
    let content = |id: ObjectId| {
        git.find_header(id).ok().filter(|header| header.size() <= RENAME_SIZE)?;
        Some(Content::of(&git.find_object(id).ok()?.data))
    };
    let mut sources: Vec<Content> = removed.into_iter().filter_map(content).collect();
    let all_sources = sources.len();
    for target in added.into_iter().filter(|(mode, _)| is_regular(*mode)).filter_map(|(_, id)| content(id)) {
        let scores = sources.iter().map(|source| source.percent_shared(&target)).zip(0..);
        if let Some((50.., best)) = scores.max() {
            sources.swap_remove(best);
        }
    }
    exact + all_sources - sources.len()
}

/// A file as git weighs it for renames: the bytes in each distinct line, or 64-byte piece of one.
struct Content {
    size: usize,
    pieces: HashMap<u64, usize>,
}

impl Content {
    fn of(data: &[u8]) -> Content {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let mut pieces = HashMap::new();
        for piece in data.lines_with_terminator().flat_map(|line| line.chunks(64)) {
            *pieces.entry(BuildHasherDefault::<DefaultHasher>::new().hash_one(piece)).or_default() += piece.len();
        }
        Content { size: data.len(), pieces }
    }

    fn percent_shared(&self, other: &Content) -> usize {
        let larger = self.size.max(other.size).max(1);
        if self.size.min(other.size) * 2 < larger {
            return 0;
        }
        let shared = self.pieces.iter().filter_map(|(piece, bytes)| Some(bytes.min(other.pieces.get(piece)?)));
        shared.sum::<usize>() * 100 / larger
    }
}
