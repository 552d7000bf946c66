//! A repository as a table: its settings, refs, stash, and each checkout's HEAD and index entries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::host::name::{Name, pairs};

/// A row's key. A checkout is named by its folder within the repository, which is empty for the main one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    /// That there is one at all.
    Repository,
    Setting {
        file: Name,
        section: String,
        subsection: Option<Name>,
        name: String,
    },
    Ref(Name),
    Stash,
    Head {
        checkout: Name,
    },
    Entry {
        checkout: Name,
        path: Name,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Repository(HashKind),
    /// A setting's values, or the stash's reflog lines without the id that each one followed.
    Lines(Vec<Name>),
    Ref(Target),
    /// The commit counts too: the index and the files go with it.
    Head {
        target: Target,
        commit: Option<String>,
    },
    Stages(Vec<Stage>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Id(String),
    Symbolic(Name),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    /// Zero, unless the path is in conflict.
    pub number: u8,
    pub mode: u32,
    pub id: String,
    pub skips_worktree: bool,
    pub intends_to_add: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HashKind {
    #[default]
    Sha1,
    Sha256,
}

/// Empty where there is no repository.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot(#[serde(with = "pairs")] pub BTreeMap<Item, Value>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub old: Option<Value>,
    pub new: Option<Value>,
}

pub type Edits = BTreeMap<Item, Edit>;

/// How an edit stands against the repository that is to receive it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Ready,
    Done,
    Clash,
}

/// Where commits land that could not land on their own branch. These refs stay on the host.
pub const RESCUED: &str = "refs/brig";
pub const GITLINK: u32 = 0o160000;
pub const SYMLINK: u32 = 0o120000;

impl HashKind {
    pub fn gix(self) -> gix::hash::Kind {
        if self == HashKind::Sha1 { gix::hash::Kind::Sha1 } else { gix::hash::Kind::Sha256 }
    }

    pub fn null(self) -> String {
        "0".repeat(self.gix().len_in_hex())
    }

    pub fn parse(self, id: &[u8]) -> Option<String> {
        let is_id = id.len() == self.gix().len_in_hex()
            && id.iter().all(u8::is_ascii_hexdigit)
            && id.iter().any(|digit| *digit != b'0');
        is_id.then(|| String::from_utf8_lossy(id).to_lowercase())
    }

    pub fn of(id: &str) -> HashKind {
        if id.len() == 40 { HashKind::Sha1 } else { HashKind::Sha256 }
    }

    pub fn is_exact_blob(id: &str, content: &[u8]) -> bool {
        gix::objs::compute_hash(HashKind::of(id).gix(), gix::objs::Kind::Blob, content)
            .is_ok_and(|hash| gix::ObjectId::from_hex(id.as_bytes()).is_ok_and(|id| id == hash))
    }

    /// Whether git would store `content` as the blob `id`, with or without converting its line ends.
    pub fn is_blob(id: &str, content: &[u8]) -> bool {
        HashKind::is_exact_blob(id, content)
            || HashKind::is_exact_blob(id, &gix::bstr::ByteSlice::replace(content, "\r\n", "\n"))
    }
}

impl Target {
    /// As a ref's file holds it.
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Target::Id(id) => format!("{id}\n").into(),
            Target::Symbolic(name) => [b"ref: ", name.bytes(), b"\n"].concat(),
        }
    }
}

impl Item {
    pub fn head(checkout: &Name) -> Item {
        Item::Head { checkout: checkout.clone() }
    }

    pub fn entry(checkout: &Name, path: &Path) -> Item {
        Item::Entry { checkout: checkout.clone(), path: Name::of(path) }
    }

    /// The checkout that a HEAD or an index entry belongs to.
    pub fn checkout(&self) -> Option<&Name> {
        if let Item::Head { checkout } | Item::Entry { checkout, .. } = self { Some(checkout) } else { None }
    }

    pub fn is_branch(&self) -> bool {
        matches!(self, Item::Ref(name) if name.starts_with("refs/heads"))
    }

    /// The file within a repository that stands for it, on the command line and in messages.
    pub fn file(&self) -> Name {
        match self {
            Item::Repository => Name::default(),
            Item::Setting { file, .. } | Item::Ref(file) => file.clone(),
            Item::Stash => Name::of("refs/stash"),
            Item::Head { checkout } => checkout.child("HEAD"),
            Item::Entry { checkout, .. } => checkout.child("index"),
        }
    }

    /// A setting's key, as `git config` takes it.
    pub fn key(&self) -> Option<Name> {
        let Item::Setting { section, subsection, name, .. } = self else { return None };
        let parts = [Some(section.as_bytes()), subsection.as_ref().map(Name::bytes), Some(name.as_bytes())];
        Some(Name::from_bytes(Vec::from_iter(parts.into_iter().flatten()).join(&b'.')))
    }
}

impl Value {
    pub fn lines(value: Option<&Value>) -> &[Name] {
        if let Some(Value::Lines(lines)) = value { lines } else { &[] }
    }

    pub fn stages(value: Option<&Value>) -> &[Stage] {
        if let Some(Value::Stages(stages)) = value { stages } else { &[] }
    }

    /// The object that a ref or HEAD leads to.
    pub fn id(&self) -> Option<&str> {
        match self {
            Value::Ref(Target::Id(id)) | Value::Head { commit: Some(id), .. } => Some(id),
            _ => None,
        }
    }

    /// The ref that a symbolic ref or HEAD names.
    pub fn branch(&self) -> Option<&Name> {
        match self {
            Value::Ref(Target::Symbolic(name)) | Value::Head { target: Target::Symbolic(name), .. } => Some(name),
            _ => None,
        }
    }
}

/// The commit of a line of the stash.
pub fn stash_id(line: &Name) -> String {
    line.text().split(' ').next().unwrap_or_default().to_owned()
}

/// The edits to one checkout's index, by path.
pub fn entry_edits<'a>(edits: &'a Edits, checkout: &Name) -> impl Iterator<Item = (&'a Name, &'a Edit)> {
    edits.iter().filter_map(move |(item, edit)| match item {
        Item::Entry { checkout: own, path } if own == checkout => Some((path, edit)),
        _ => None,
    })
}

/// The objects that the receiver must have before it takes `edits`.
pub fn needs(edits: &Edits) -> BTreeSet<String> {
    edits.iter().flat_map(|(item, edit)| edit.needs(item)).collect()
}

pub fn removes_repository(edits: &Edits) -> bool {
    edits.get(&Item::Repository).is_some_and(|edit| edit.new.is_none())
}

impl Edit {
    pub fn reversed(&self) -> Edit {
        Edit { old: self.new.clone(), new: self.old.clone() }
    }

    /// The objects that the receiver must have before it takes this.
    pub fn needs(&self, item: &Item) -> Vec<String> {
        match item {
            Item::Stash => {
                let [old, new] = [&self.old, &self.new].map(|value| Value::lines(value.as_ref()));
                new.iter().filter(|line| !old.contains(line)).map(stash_id).collect()
            }
            Item::Entry { .. } => {
                let is_new = |stage: &&Stage| Value::stages(self.old.as_ref()).iter().all(|old| old.id != stage.id);
                let stages = Value::stages(self.new.as_ref()).iter().filter(is_new);
                stages.filter(|stage| stage.mode != GITLINK).map(|stage| stage.id.clone()).collect()
            }
            _ => self.new.iter().filter_map(Value::id).map(str::to_owned).collect(),
        }
    }
}

impl Snapshot {
    pub fn hash_kind(&self) -> Option<HashKind> {
        if let Some(Value::Repository(kind)) = self.0.get(&Item::Repository) { Some(*kind) } else { None }
    }

    pub fn set(&mut self, item: &Item, value: Option<Value>) {
        match value {
            Some(value) => self.0.insert(item.clone(), value),
            None => self.0.remove(item),
        };
    }

    pub fn head(&self, checkout: &Name) -> Option<&Value> {
        self.0.get(&Item::head(checkout))
    }

    /// The ref that is checked out there.
    pub fn branch(&self, checkout: &Name) -> Option<Item> {
        self.head(checkout)?.branch().cloned().map(Item::Ref)
    }

    /// The checkout that has this ref checked out, if any has.
    pub fn checkout_of(&self, item: &Item) -> Option<&Name> {
        let mut checkouts = self.without_entries().filter_map(|(head, _)| head.checkout());
        checkouts.find(|checkout| self.branch(checkout).as_ref() == Some(item))
    }

    /// Takes on the new side of each edit.
    pub fn apply(&mut self, edits: &Edits) {
        edits.iter().for_each(|(item, edit)| self.set(item, edit.new.clone()));
    }

    /// The rows that are no index entries.
    pub fn without_entries(&self) -> impl Iterator<Item = (&Item, &Value)> {
        self.0.iter().take_while(|(item, _)| !matches!(item, Item::Entry { .. }))
    }

    /// The commits of the local branches.
    pub fn branch_tips(&self) -> Vec<String> {
        let branches = self.without_entries().filter(|(item, _)| item.checkout().is_some() || item.is_branch());
        branches.filter_map(|(_, value)| value.id()).map(str::to_owned).collect()
    }

    /// The objects from which all that this repository is sure to have can be reached.
    pub fn tips(&self) -> Vec<String> {
        self.without_entries().filter_map(|(_, value)| value.id()).map(str::to_owned).collect()
    }

    /// What turns this into `other`. A repository that has gone is one edit.
    pub fn edits_to(&self, other: &Snapshot) -> Edits {
        let is_gone = other.0.is_empty();
        let changed = other.0.iter().filter(|(item, value)| self.0.get(item) != Some(value));
        let removed =
            self.0.keys().filter(|item| !other.0.contains_key(item)).take(if is_gone { 1 } else { usize::MAX });
        let edit =
            |item: &Item| (item.clone(), Edit { old: self.0.get(item).cloned(), new: other.0.get(item).cloned() });
        changed.map(|(item, _)| item).chain(removed).map(edit).collect()
    }

    /// What `item` would be here after `edit`. Entries of the stash come and go one by one, and those that
    /// were made here stay on top.
    pub fn after(&self, item: &Item, edit: &Edit) -> Option<Value> {
        if *item != Item::Stash {
            return edit.new.clone();
        }
        let [now, old, new] = [self.0.get(item), edit.old.as_ref(), edit.new.as_ref()].map(Value::lines);
        if now == old {
            return edit.new.clone();
        }
        let has = |lines: &[Name], line: &Name| lines.iter().any(|other| stash_id(other) == stash_id(line));
        let mut lines = Vec::from_iter(now.iter().filter(|line| has(new, line) || !has(old, line)).cloned());
        if new.iter().any(|line| !has(old, line) && !has(now, line)) {
            lines.retain(|line| !has(new, line));
            lines.splice(..0, new.iter().filter(|line| has(now, line) || !has(old, line)).cloned());
        }
        (!lines.is_empty()).then_some(Value::Lines(lines))
    }

    /// `edits` are all that come with this one.
    pub fn standing(&self, item: &Item, edit: &Edit, edits: &Edits) -> Standing {
        let now = self.0.get(item);
        if now == self.after(item, edit).as_ref() {
            return Standing::Done;
        }
        let is_expected = now == edit.old.as_ref() || *item == Item::Stash;
        let has_repository = !self.0.is_empty() || edits.get(&Item::Repository).is_some_and(|edit| edit.new.is_some());
        let fits = now.is_some() || !self.is_in_the_way(item, edits);
        if is_expected && has_repository && fits { Standing::Ready } else { Standing::Clash }
    }

    /// Those of `edits` that stand so.
    pub fn select(&self, edits: &Edits, standing: Standing) -> Edits {
        let selected = edits.iter().filter(|(item, edit)| self.standing(item, edit, edits) == standing);
        selected.map(|(item, edit)| (item.clone(), edit.clone())).collect()
    }

    /// Git cannot have both `a` and `a/b`, as refs or in an index.
    fn is_in_the_way(&self, item: &Item, edits: &Edits) -> bool {
        let (Item::Ref(name) | Item::Entry { path: name, .. }) = item else { return false };
        let named = |path: Name| match item {
            Item::Entry { checkout, .. } => Item::Entry { checkout: checkout.clone(), path },
            _ => Item::Ref(path),
        };
        let stays = |other: &Item| {
            edits.get(other).is_none_or(|edit| edit.new.is_some() || edit.old.as_ref() != self.0.get(other))
        };
        let [first, end] = [b"/", b"0"].map(|byte| named(Name::from_bytes([name.bytes(), byte].concat())));
        let mut above = name.ancestors().skip(1).map(|above| named(Name::of(above)));
        above.any(|other| self.0.contains_key(&other) && stays(&other))
            || self.0.range(first..end).any(|(other, _)| stays(other))
    }
}
