//! Judging edits to a repository: its settings, refs and index entries, and the commits that they bring.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use gix::bstr::ByteSlice;

use super::files::plainly;
use super::list::fold;
use super::{Facts, Hold, Holds, Reason, gravest};
use crate::host::name::Name;
use crate::workspace::changes::{RepositoryChange, Subject};
use crate::workspace::git::history::{Commit, Touch, Whole};
use crate::workspace::git::snapshot::{Edit, GITLINK, Item, SYMLINK, Value};
use crate::workspace::scope::Scope;

const REF_SPACES: [&str; 5] = ["refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/bisect"];
const HARMLESS_TEXTS: &str = "user.name user.email init.defaultbranch branch.merge branch.description submodule.active";
/// Git stops at a value that it does not know, so these land only with one of [`SWITCH_VALUES`].
const HARMLESS_SWITCHES: &str = "core.filemode core.logallrefupdates core.ignorecase core.precomposeunicode core.autocrlf \
    core.sparsecheckout core.sparsecheckoutcone index.sparse extensions.relativeworktrees extensions.worktreeconfig \
    pull.rebase pull.ff rerere.enabled branch.rebase lfs.repositoryformatversion";
const SWITCH_VALUES: [&str; 8] = ["true", "false", "yes", "no", "on", "off", "0", "1"];
/// In the user's own repository, these could divert a fetch or a push, or weaken it.
const HARMLESS_WHEN_NEW: &str = "core.repositoryformatversion core.bare core.symlinks extensions.objectformat commit.gpgsign tag.gpgsign push.default \
    remote.fetch remote.tagopt remote.mirror receive.denycurrentbranch";
const ADDRESS_KEYS: [&str; 3] = ["remote.url", "remote.pushurl", "submodule.url"];

/// What is known of one repository and of the objects that its edits bring.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    pub exists: bool,
    /// It has a ref. One without is as good as new: a clone or an `init` may have landed half way.
    pub has_history: bool,
    /// The top folder of each of the host's checkouts.
    pub tops: BTreeMap<Name, Name>,
    /// The objects that the host would have with all that they lead to.
    pub whole: HashMap<String, Whole>,
    /// Those that no trusted branch reaches, each after its parents.
    pub commits: Vec<Commit>,
    /// Paths with the blob that the user has there in their own folder, or with an empty id if they have no file there.
    pub familiar: BTreeSet<(Name, String)>,
    /// Checkouts and paths at which the index has what the tip of a merged, trusted branch has.
    pub at_tip: BTreeSet<(Name, Name)>,
    /// The paths at which a checkout would replace a hidden file that the host's index lacks.
    pub hidden: BTreeSet<Name>,
    /// Blobs that are stand-ins.
    pub stand_ins: BTreeSet<String>,
    /// Blobs of `package.json` that may configure other hooks than the host's does.
    pub armed: BTreeSet<String>,
    /// Paths with the blob of a link that would lead to what the jail could not read.
    pub outward: BTreeSet<(Name, String)>,
    /// The trusted tips that each checkout, by its top, has merged.
    pub merged: Vec<(Name, String)>,
}

struct Judge<'a> {
    facts: &'a Facts,
    scope: &'a Scope,
    folder: &'a Name,
    change: &'a RepositoryChange,
    evidence: &'a Evidence,
    /// Every folder in which a commit of this repository could be checked out.
    tops: Vec<&'a Name>,
    in_submodules: &'a Tainted,
}

/// The commits that must not land unasked.
pub type Tainted = HashMap<String, Hold>;

/// Whether git itself would refuse to check this path out. An index that has it makes git look outside its checkout.
fn is_bad_path(path: &Name) -> bool {
    let is_bad = |part: &[u8]| matches!(part, b"" | b"." | b".." | b".git") || part.starts_with(b".git:");
    fold(path).bytes().split_str("/").any(is_bad)
}

/// `name::address` and unknown schemes start a helper program.
fn is_plain_address(address: &[u8]) -> bool {
    let scheme = address.split_once_str("://").map(|(scheme, _)| scheme);
    matches!(scheme, None | Some(b"https" | b"http" | b"ssh" | b"git" | b"file"))
        && !address.contains_str("::")
        && !address.starts_with(b"-")
}

impl Facts {
    /// `known` has the tainted commits of its submodules, and gains its own.
    pub(super) fn judge_repository(
        &self,
        scope: &Scope,
        folder: &Name,
        change: &RepositoryChange,
        known: &mut Tainted,
    ) -> Holds {
        let unknown = Evidence::default();
        let evidence = self.repositories.get(folder).unwrap_or(&unknown);
        let tops = change.all_tops(scope, &evidence.tops);
        let judge = Judge { facts: self, scope, folder, change, evidence, tops, in_submodules: known };
        let tainted = judge.tainted_commits();
        let judged = |(item, edit)| Some((Subject::git(folder, item), judge.edit(item, edit, &tainted)?));
        let holds = change.edits.iter().filter_map(judged).collect();
        known.extend(tainted);
        holds
    }

    /// Whether a file at this path of a commit or an index would be protected in any of these checkouts.
    pub fn is_protected_in(&self, scope: &Scope, tops: &[&Name], path: &Name, is_link: bool) -> bool {
        let folded = fold(path);
        let is_protected_at = |top: &Name| {
            let path = top.child(path);
            self.is_protected(scope, &path, is_link)
                || self.forges_repository(&path, false)
                || self.git_folder_of(scope, &path).is_some()
                || scope.denied.cover(&path)
                || scope.hidden.cover(&path)
        };
        let is_hook = |hooks: &Name| folded.starts_with(hooks) || (is_link && hooks.starts_with(&folded));
        super::list::is_listed(&folded)
            || path.ends_with("HEAD")
            || self.hook_folders.iter().any(is_hook)
            || tops.iter().copied().any(is_protected_at)
    }
}

impl Judge<'_> {
    fn touch(&self, touch: &Touch) -> Option<Hold> {
        let Touch { path, mode, id } = touch;
        if let Some(hold) = self.in_submodules.get(id).filter(|_| *mode == GITLINK) {
            return Some(hold.clone());
        }
        let is_shared = || self.tops.iter().any(|top| self.scope.shared.cover(&top.join(path)));
        let reason = if is_bad_path(path) {
            Reason::BadPath
        } else if *mode != 0 && (self.evidence.hidden.contains(path) || self.evidence.stand_ins.contains(id)) {
            Reason::CommitsHidden
        } else if *mode == GITLINK && is_shared() {
            // `git status` would enter a repository that the jail can write.
            Reason::Protected
        } else if *mode != SYMLINK && self.evidence.familiar.contains(&(path.clone(), id.clone())) {
            return None;
        } else if self.evidence.armed.contains(id)
            || self.facts.is_protected_in(self.scope, &self.tops, path, *mode == SYMLINK)
        {
            Reason::Protected
        } else if *mode == SYMLINK && self.evidence.outward.contains(&(path.clone(), id.clone())) {
            Reason::LeadsOut
        } else {
            return None;
        };
        Some(Hold { reason, cause: Some(self.tops.first().map_or_else(|| path.clone(), |top| top.child(path))) })
    }

    /// Each new commit that touches what it must not, or descends from one that does.
    fn tainted_commits(&self) -> Tainted {
        let mut tainted = Tainted::new();
        for commit in &self.evidence.commits {
            let inherited = commit.parents.iter().filter_map(|parent| tainted.get(parent.as_str()).cloned());
            let worst = gravest(inherited.chain(commit.touches.iter().filter_map(|touch| self.touch(touch))));
            tainted.extend(worst.map(|hold| (commit.id.clone(), hold)));
        }
        tainted
    }

    fn edit(&self, item: &Item, edit: &Edit, tainted: &Tainted) -> Option<Hold> {
        let file = self.folder.child(item.file());
        let mut holds = Vec::<Hold>::new();
        if !self.scope.covers(&file) || self.scope.denied.cover(&file) || self.scope.hidden.cover(&file) {
            holds.push(Reason::Denied.into());
        }
        for id in edit.needs(item) {
            match self.evidence.whole.get(&id).filter(|whole| fits_item(item, &whole.kind)) {
                Some(whole) => holds.extend(whole.commit.as_deref().and_then(|commit| tainted.get(commit)).cloned()),
                None => holds.push(Reason::Incomplete.into()),
            }
        }
        holds.extend(self.change.is_replaced.then(|| Reason::RemovesRepository.into()));
        holds.extend(self.scope.protected.cover(&file).then(|| Reason::Protected.into()));
        holds.extend(match item {
            Item::Entry { checkout, path } => self.entry(checkout, path, edit),
            Item::Repository if edit.new.is_none() => Some(Reason::RemovesRepository.into()),
            Item::Head { checkout } if self.is_elsewhere(checkout) && edit.new.is_none() => {
                Some(Reason::RemovesRepository.into())
            }
            Item::Head { checkout } if self.is_elsewhere(checkout) => Some(Reason::CheckedOutElsewhere.into()),
            _ => (!self.is_harmless(item, edit)).then(|| Reason::Protected.into()),
        });
        gravest(holds)
    }

    /// Whether either side has this checkout's files outside the copy.
    fn is_elsewhere(&self, checkout: &Name) -> bool {
        let is_outside = |top: &Name| !self.scope.has_checkout(top);
        [&self.evidence.tops, &self.change.tops].iter().any(|tops| tops.get(checkout).is_some_and(is_outside))
    }

    fn entry(&self, checkout: &Name, path: &Name, edit: &Edit) -> Option<Hold> {
        if self.is_elsewhere(checkout) {
            return Some(Reason::CheckedOutElsewhere.into());
        }
        let [old, new] = [&edit.old, &edit.new].map(|value| Value::stages(value.as_ref()));
        let has_sound_modes = new.iter().all(|stage| [0o100644, 0o100755, SYMLINK, GITLINK].contains(&stage.mode));
        if !has_sound_modes || !new.is_sorted_by(|a, b| 0 < a.number && a.number < b.number) {
            return Some(Hold { reason: Reason::BadPath, cause: Some(path.clone()) });
        }
        if self.evidence.at_tip.contains(&(checkout.clone(), path.clone())) {
            return None;
        }
        if new.is_empty() {
            let goes_whole = self.change.edits.get(&Item::head(checkout)).is_some_and(|head| head.new.is_none());
            let hold = self.touch(&Touch::removed(path));
            return hold.filter(|hold| !goes_whole && hold.reason != Reason::BadPath);
        }
        let changed = new.iter().filter(|stage| !old.iter().any(|old| (old.mode, &old.id) == (stage.mode, &stage.id)));
        gravest(changed.filter_map(|stage| self.touch(&Touch::staged(path, stage))))
    }

    fn is_harmless(&self, item: &Item, edit: &Edit) -> bool {
        let is_in_space = |name: &Name| REF_SPACES.iter().any(|space| name.starts_with(space));
        let leads_well = edit.new.as_ref().and_then(Value::branch).is_none_or(is_in_space);
        match item {
            Item::Repository => edit.old.is_none() && (self.evidence.exists || self.is_fit_place()),
            Item::Setting { file, section, name, .. } => {
                self.is_harmless_setting(file, &format!("{section}.{name}"), edit)
            }
            Item::Ref(name) => is_in_space(name) && leads_well,
            Item::Head { checkout } if edit.old.is_none() && !checkout.bytes().is_empty() => {
                leads_well
                    && !self.facts.occupied.contains(&self.folder.child(checkout))
                    && self.change.tops.contains_key(checkout)
                    // Git writes it last, and it can land only together with HEAD.
                    && self.facts.pointers.contains_key(&self.folder.child(checkout).child("commondir"))
            }
            _ => leads_well,
        }
    }

    /// Whether nothing could run in a new repository at this place.
    fn is_fit_place(&self) -> bool {
        let outer = self.facts.git_folder_of(self.scope, self.folder);
        let top = self.change.tops.get(&Name::default());
        outer.is_none_or(|(_, inner)| crate::workspace::git::layout::split_checkout(inner).1.starts_with("modules"))
            && !self.facts.occupied.contains(self.folder)
            && !self.facts.is_protected(self.scope, &self.folder.join("description"), false)
            && top.is_none_or(|top| self.facts.is_fit_top(self.scope, top))
    }

    fn is_harmless_setting(&self, file: &Name, key: &str, edit: &Edit) -> bool {
        let values = Value::lines(edit.new.as_ref());
        let is_among = |keys: &str| keys.split(' ').any(|listed| listed == key);
        let is_new = !self.evidence.has_history && file.bytes() == b"config";
        let own = self.folder.child(file.parent().unwrap_or(Path::new("")));
        match key {
            _ if is_among(HARMLESS_TEXTS) => true,
            _ if is_among(HARMLESS_SWITCHES) => values.iter().all(|value| SWITCH_VALUES.contains(&&*value.text())),
            "core.repositoryformatversion" if values == [Name::of("1")] => true,
            // The name of a remote, and no address.
            "branch.remote" => values.iter().all(|value| value.bytes().find_byteset(b":/\\").is_none()),
            // A submodule's is set and unset as its checkout comes and goes.
            "core.worktree" if is_new || self.folder.iter().any(|part| part == "modules") => values
                .iter()
                .all(|value| plainly(&own, value).is_some_and(|top| self.facts.is_fit_top(self.scope, &top))),
            _ if ADDRESS_KEYS.contains(&key) => is_new && values.iter().all(|value| is_plain_address(value.bytes())),
            _ => is_new && is_among(HARMLESS_WHEN_NEW),
        }
    }
}

/// Whether `item` may name an object of this kind.
fn fits_item(item: &Item, kind: &str) -> bool {
    match item {
        Item::Entry { .. } => kind == "blob",
        Item::Ref(name) if !name.starts_with("refs/heads") => true,
        _ => kind == "commit",
    }
}
