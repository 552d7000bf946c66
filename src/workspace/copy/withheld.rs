//! Secrets that git has stored though no commit has them, as after `git add` or `git stash -u`.
//! This finds them, and the jail gets another object in place of each.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use gix::ObjectId;
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::Copy;
use super::refresh::FILES_WORTH_A_THREAD;
use crate::host::name::Name;
use crate::host::threads;
use crate::host::tree::HOST;
use crate::workspace::git::blank::{blank_object, loose_file};
use crate::workspace::git::packs::Pack;
use crate::workspace::git::program::lines;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{HashKind, Item, Value, stash_id};
use crate::workspace::git::{index, layout, objects};
use crate::workspace::merge::MAX_TEXT_BYTES;
use crate::workspace::secrets::{self, Secret, Shown, Telling};

/// So many hidden files are hashed, and so many of the latest commits are asked for the same content.
const MAX_FILES: usize = 256;
const MAX_COMMITS: &str = "-n1000";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Withheld {
    pub id: String,
    path: Name,
    /// Only a stash has it.
    pub is_stashed: bool,
}

/// The objects that are judged by their content alone.
pub struct Suspects<'a> {
    pub loose: BTreeSet<String>,
    /// These may be packed.
    pub others: Vec<ObjectId>,
    /// These have been found to hold secrets already.
    pub earlier: &'a [Withheld],
}

impl Withheld {
    pub fn file(&self) -> PathBuf {
        loose_file(&self.id)
    }

    /// A stashed one is unreadable, so that `git stash pop` fails and keeps the stash.
    pub fn replacement(&self) -> std::io::Result<Vec<u8>> {
        if self.is_stashed { Ok(Vec::new()) } else { blank_object() }
    }

    pub fn object_id(&self) -> Option<ObjectId> {
        ObjectId::from_hex(self.id.as_bytes()).ok()
    }
}

/// Those of `all` that a pack of the repository at `folder` has.
fn packed<'a>(folder: &Name, all: &'a [Withheld]) -> Vec<&'a Withheld> {
    let Some(first) = all.first() else { return Vec::new() };
    let packs = Vec::from_iter(Pack::all(&HOST, folder, HashKind::of(&first.id)).into_iter().flatten());
    all.iter().filter(|it| it.object_id().is_some_and(|id| packs.iter().any(|pack| pack.has(&id)))).collect()
}

impl Copy {
    /// The blobs that the hidden files would be, and those that the index has for them.
    fn blobs_of_hidden(&self, host: &Reading, hash: HashKind) -> Vec<Withheld> {
        let mut found = Vec::new();
        for (checkout, top) in &host.tops {
            let mut paths = Vec::from_iter(self.hidden_in(top));
            paths.sort_by_key(|path| secrets::kind_of(path).is_none());
            let files = paths.into_iter().flat_map(|path| WalkDir::new(top.join(path)).follow_root_links(false));
            for file in files.flatten().take(MAX_FILES) {
                let Ok(path) = file.path().strip_prefix(top) else { continue };
                let content = HOST.read(file.path(), MAX_TEXT_BYTES).unwrap_or_default();
                if content.is_empty() {
                    continue;
                }
                let forms = [content.replace("\r\n", "\n"), content];
                let ids = forms.iter().flat_map(|it| gix::objs::compute_hash(hash.gix(), gix::objs::Kind::Blob, it));
                let staged = Value::stages(host.snapshot.0.get(&Item::entry(checkout, path)));
                let staged = staged.iter().filter(|it| !it.intends_to_add).map(|it| it.id.clone());
                let ids = ids.map(|id| id.to_string()).chain(staged);
                found.extend(ids.map(|id| Withheld { id, path: top.child(path), is_stashed: false }));
            }
        }
        found
    }

    /// The secret files in the stashes.
    fn blobs_of_stashes(&self, folder: &Name, host: &Reading, hash: HashKind) -> Result<Vec<Withheld>> {
        let listed = Value::lines(host.snapshot.0.get(&Item::Stash)).iter().map(stash_id);
        let stashes = Vec::from_iter(listed.chain(layout::autostashes(folder, hash)));
        let top = self.top_of(folder, host);
        let commits = self.quarantine(folder).new_commits(hash, &stashes, &host.snapshot.branch_tips())?;
        let touches = commits.iter().flat_map(|commit| &commit.touches).filter(|touch| touch.mode != 0);
        let all =
            touches.map(|touch| Withheld { id: touch.id.clone(), path: top.child(&touch.path), is_stashed: true });
        self.secret_among(folder, hash, all)
    }

    /// The files with a secret's name that are staged in the checkouts that the jail does not have.
    fn blobs_of_other_checkouts(&self, folder: &Name, host: &Reading, hash: HashKind) -> Result<Vec<Withheld>> {
        let (top, mut all) = (self.top_of(folder, host), Vec::new());
        for checkout in layout::checkouts(&HOST, folder).iter().filter(|it| !host.indexes.contains_key(*it)) {
            let bytes = HOST.read(&folder.child(checkout).join("index"), index::MAX_BYTES).unwrap_or_default();
            let Ok(index) = index::parse(&bytes, hash) else { continue };
            let staged =
                index.entries().iter().map(|it| (it.id, top.child(Name::from_bytes(it.path(&index).to_vec()))));
            let named = staged.filter(|(_, path)| self.kind_by_rule(path).is_some());
            all.extend(named.map(|(id, path)| Withheld { id: id.to_string(), path, is_stashed: false }));
        }
        self.secret_among(folder, hash, all.into_iter())
    }

    /// Where a path of any checkout is judged: in the first one that the jail has.
    fn top_of<'a>(&self, folder: &'a Name, host: &'a Reading) -> &'a Name {
        host.tops.values().find(|top| self.scope().has_checkout(top)).unwrap_or(folder)
    }

    fn kind_by_rule(&self, path: &Name) -> Option<Secret> {
        self.scope().hidden.cover(path).then_some(Secret::Whole).or_else(|| self.secret_kind(path))
    }

    /// Those of `all` that would be hidden if they were files: by their kind, or for what they hold.
    fn secret_among(
        &self,
        folder: &Name,
        hash: HashKind,
        all: impl Iterator<Item = Withheld>,
    ) -> Result<Vec<Withheld>> {
        let is_judged = |it: &Withheld| {
            self.kind_by_rule(&it.path).is_some()
                || !self.scope().revealed.contains(&it.path) && !secrets::is_in_package(self.scope().relative(&it.path))
        };
        let (named, others): (Vec<_>, Vec<_>) =
            all.filter(is_judged).partition(|it| self.kind_by_rule(&it.path).is_some());
        let (mut found, mut telling) = (Vec::new(), Telling::default());
        // The others may hold a value of one of the named.
        for group in [named, others] {
            telling.prepare(&mut Default::default());
            let by_id = BTreeMap::from_iter(group.iter().map(|it| (&it.id, &it.path)));
            let is_secret = |id: &str, content: &[u8]| {
                let Some(path) = by_id.get(&id.to_owned()).filter(|_| !content.is_empty()) else { return false };
                let kind = self.kind_by_rule(path).filter(|kind| secrets::shown(*kind, Some(content)) != Shown::Whole);
                kind.map(|kind| telling.learn(kind, content)).is_some()
                    || secrets::holds_private_key(content)
                    || self.tells_news(path, content)
                    || telling.finds_value(content)
            };
            let secret =
                self.quarantine(folder).blobs_where(hash, &Vec::from_iter(by_id.keys().copied()), is_secret)?;
            found.extend(group.iter().filter(|it| secret.contains(&it.id)).cloned());
        }
        Ok(found)
    }

    /// Those of `suspects` that hold a secret, whatever file they were.
    fn telling_blobs(&self, folder: &Name, hash: HashKind, suspects: Suspects<'_>) -> Result<Vec<Withheld>> {
        let tells = |content: &[u8]| secrets::holds_private_key(content) || self.tells_news(folder, content);
        let loose = threads::map(&Vec::from_iter(suspects.loose), FILES_WORTH_A_THREAD, |id| {
            objects::loose_blob(folder, id).filter(|content| tells(content)).map(|_| id.clone())
        });
        let in_packs = Vec::from_iter(suspects.others.iter().map(ObjectId::to_string));
        let in_packs = self.quarantine(folder).blobs_where(hash, &Vec::from_iter(&in_packs), |_, it| tells(it))?;
        let found = loose.into_iter().flatten().chain(in_packs);
        Ok(found.map(|id| Withheld { id, path: folder.clone(), is_stashed: false }).collect())
    }

    /// The secrets that the repository at `folder` has stored, and that none of its latest commits has.
    pub(super) fn uncommitted_secrets(
        &self,
        folder: &Name,
        host: &Reading,
        hash: HashKind,
        suspects: Suspects<'_>,
    ) -> Result<Vec<Withheld>> {
        if self.scope().git.is_none() {
            return Ok(Vec::new());
        }
        // Of two that are the same object, the later counts.
        let earlier = Vec::from_iter(suspects.earlier.iter().map(|it| Withheld { is_stashed: false, ..it.clone() }));
        let all = [
            self.telling_blobs(folder, hash, suspects)?,
            self.blobs_of_stashes(folder, host, hash)?,
            self.blobs_of_other_checkouts(folder, host, hash)?,
            self.blobs_of_hidden(host, hash),
        ]
        .concat();
        let loose = all.iter().filter(|it| HOST.kind(&folder.join(it.file())).is_some());
        let stored = earlier.iter().chain(loose).chain(packed(folder, &all));
        let mut stored = BTreeMap::from_iter(stored.map(|it| (it.id.as_bytes(), it)));
        let head = host.snapshot.head(&Name::default()).and_then(Value::id).map(str::to_owned);
        for (tips, count) in [(Vec::from_iter(head), "-n1"), (host.snapshot.tips(), MAX_COMMITS)] {
            if !stored.is_empty() && !tips.is_empty() {
                let args = "rev-list --objects --no-object-names --missing=allow-any --ignore-missing --stdin";
                let args = Vec::from_iter(args.split(' ').chain([count]));
                let listed = self.quarantine(folder).run(hash, &args, lines(tips))?;
                let committed = HashSet::<&[u8]>::from_iter(listed.lines());
                stored.retain(|id, _| !committed.contains(id));
            }
        }
        Ok(stored.into_values().cloned().collect())
    }
}
