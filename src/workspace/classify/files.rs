//! Judging a path, and a change to a file.

use std::path::{Component, Path};

use super::list::{self, fold};
use super::{Facts, Reason};
use crate::host::name::Name;
use crate::host::node::Kind;
use crate::workspace::changes::{Change, Changes};
use crate::workspace::git::layout::{OPERATIONS, split_checkout};
use crate::workspace::git::snapshot::Item;
use crate::workspace::scope::{Scope, glob_matches};
use crate::workspace::secrets::is_in_package;

/// In a git folder, git runs nothing on the strength of these.
const INERT: [&str; 6] =
    ["description", "info/exclude", "info/sparse-checkout", "MERGE_MSG", "MERGE_MODE", "SQUASH_MSG"];

/// Where `relative` leads from `base`. A `..` after a name is refused, as that name may be a link.
pub fn plainly(base: &Path, relative: &Path) -> Option<Name> {
    let mut steps = relative.components().skip_while(|part| *part == Component::ParentDir);
    steps.all(|part| part != Component::ParentDir).then(|| crate::host::paths::tidy(&base.join(relative)).into())
}

impl Facts {
    /// The git folder that holds `path`, and the way from there. A checkout inside a bare repository is not part of it.
    pub fn git_folder_of<'a>(&self, scope: &Scope, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        let root = scope.root_of(path)?;
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(root)) {
            let name = Path::new(folder.file_name().unwrap_or_default());
            let may_be_git =
                name.as_os_str().len() >= 4 && (!name.as_os_str().is_ascii() || name.as_os_str().len() < 12);
            if self.git_folders.contains(folder.as_os_str()) || (may_be_git && fold(name).bytes() == b".git") {
                return Some((folder, path.strip_prefix(folder).ok()?));
            }
            if self.checkouts.contains(folder.as_os_str()) {
                break;
            }
        }
        None
    }

    /// Whether something would run or obey a file or link at `path`, other than as a part of a git folder.
    pub fn is_protected(&self, scope: &Scope, path: &Path, is_link: bool) -> bool {
        let folded = fold(path);
        let in_environment = |top: &Name| folded.strip_prefix(top).is_ok_and(list::runs_with_environment);
        let shadows = |top: &Name| folded.strip_prefix(top).is_ok_and(super::modules::shadows_module);
        let fits = |(folder, pattern): &(Name, Name)| {
            let rest = folded.strip_prefix(folder);
            rest.is_ok_and(|rest| glob_matches(pattern.bytes(), rest.as_os_str().as_encoded_bytes(), false))
        };
        list::is_listed(&fold(scope.relative(path)))
            || folded.ancestors().any(|above| self.protected.contains(above.as_os_str()))
            || (is_link && self.on_the_way.contains(&folded))
            || self.patterns.iter().any(fits)
            || self.module_folders.iter().any(shadows)
            || scope.protected.cover(path)
            || self.environments.iter().any(in_environment)
    }

    /// Whether `path` is one of the parts that would make git take a folder for a repository.
    pub(super) fn forges_repository(&self, path: &Path, is_folder: bool) -> bool {
        let is_part = |part: &Path| {
            part.parent().is_some_and(|folder| self.forged.contains(folder.as_os_str()))
                && ["head", "objects", "refs", "commondir"].iter().any(|name| fold(part).ends_with(name))
        };
        // The other parts could come later, by a checkout of the user's.
        (!is_folder && path.ends_with("HEAD")) || (!self.forged.is_empty() && path.ancestors().any(is_part))
    }

    pub(super) fn judge_file(&self, changes: &Changes, path: &Name, change: &Change) -> Option<Reason> {
        let scope = &changes.scope;
        let is_removal = change.new.is_none();
        let is_link = change.old.iter().chain(&change.new).any(|node| node.kind == Kind::Link);
        if !scope.covers(path)
            || scope.denied.cover(path)
            || (change.old.is_some() && scope.denied.lie_inside(path) && !change.leaves_folder())
        {
            return Some(Reason::Denied);
        }
        if !is_removal && self.forges_repository(path, change.is_folder()) {
            return Some(Reason::Protected);
        }
        if change.is_folder() {
            // Even an empty one tells git that an operation is under way.
            let is_mark = |(_, inner): (&Path, &Path)| {
                OPERATIONS.iter().any(|operation| split_checkout(inner).1.starts_with(operation))
            };
            return (change.old.is_none() && self.git_folder_of(scope, path).is_some_and(is_mark))
                .then_some(Reason::Protected);
        }
        if change.is_hidden || scope.hidden.cover(path) {
            return Some(Reason::ReplacesHidden);
        }
        if self.outward.contains(path) && !self.checked_out.contains(path) {
            return Some(Reason::LeadsOut);
        }
        let is_harmless = match self.git_folder_of(scope, path) {
            Some((folder, inner)) => {
                !is_link && !scope.protected.cover(path) && is_harmless_in_git(self, changes, (folder, inner), change)
            }
            None if fold(path).ends_with(".git") => is_removal || (!is_link && self.is_true_pointer(scope, path)),
            // A package manager must be able to remove what it installed.
            None if is_removal && is_in_package(scope.relative(path)) => true,
            None => (!is_link && self.checked_out.contains(path)) || !self.is_protected(scope, path, is_link),
        };
        (!is_harmless || change.is_stand_in).then_some(Reason::Protected)
    }

    /// Whether the user's folder `from`, which holds `files`, may be renamed to `to` with all that is in it.
    pub fn allows_rename(&self, scope: &Scope, (from, to): (&Name, &Name), files: &[(&Name, Kind)]) -> bool {
        let is_plain_place = |folder: &Name| {
            let rules = [&scope.hidden, &scope.denied, &scope.shared];
            scope.covers(folder)
                && !scope.roots.contains(folder)
                && !rules.iter().any(|rules| rules.cover(folder) || rules.lie_inside(folder))
                && !self.on_the_way.contains(&fold(folder))
                && !self.is_protected(scope, &folder.join("_"), false)
                && self.git_folder_of(scope, &folder.join("_")).is_none()
        };
        let stays_as_it_is = |(path, kind): &(&Name, Kind)| {
            let moved = path.moved(from, to);
            let [was, is] = [*path, &moved].map(|path| self.is_protected(scope, path, *kind == Kind::Link));
            // A relative path in one of these would lead elsewhere from another folder.
            let leads_out = (was && *kind == Kind::Link) || (path.ends_with(".git") && *kind != Kind::Folder);
            let is_own = |path: &Name| path.ends_with("package.json") && !is_in_package(scope.relative(path));
            was == is
                && (!path.ends_with("package.json") || self.scripts_of(&moved).is_empty())
                && (is_own(path) || !is_own(&moved))
                && !(leads_out && from.parent() != to.parent())
                && [&scope.hidden, &scope.denied].iter().all(|rules| rules.cover(path) == rules.cover(&moved))
        };
        is_plain_place(from) && is_plain_place(to) && files.iter().all(stays_as_it_is)
    }

    /// Whether a `.git` file leads to a git folder that names this very checkout as its own.
    fn is_true_pointer(&self, scope: &Scope, path: &Name) -> bool {
        let Some(top) = path.parent().filter(|top| !self.occupied.contains(top.as_os_str())) else { return false };
        let target = self.pointers.get(path).and_then(|target| plainly(top, target));
        target.is_some_and(|target| scope.covers(&target) && self.tops.get(&target).is_some_and(|own| **own == *top))
    }

    /// Whether a checkout may have its files in `top`.
    pub(super) fn is_fit_top(&self, scope: &Scope, top: &Name) -> bool {
        scope.covers(top) && !self.occupied.contains(top) && self.git_folder_of(scope, &top.join("_")).is_none()
    }
}

/// Whatever is not known to be harmless in a git folder is not.
fn is_harmless_in_git(facts: &Facts, changes: &Changes, (folder, inner): (&Path, &Path), change: &Change) -> bool {
    let (checkout, name) = split_checkout(inner);
    let (repository, evidence) =
        (changes.repositories.get(folder.as_os_str()), facts.repositories.get(folder.as_os_str()));
    let linked = repository.filter(|_| !checkout.as_os_str().is_empty());
    let head = linked.and_then(|it| it.edits.get(&Item::Head { checkout: Name::of(checkout) }));
    let pointer = facts.pointers.get(folder.join(inner).as_os_str());
    let is_sample = name.parent() == Some("hooks".as_ref()) && name.extension().is_some_and(|end| end == "sample");
    if !facts.git_folders.contains(folder.as_os_str()) {
        return false;
    }
    match (name.to_str().unwrap_or_default(), change.new) {
        (name, _) if is_sample || INERT.contains(&name) => true,
        (name, None) if name.starts_with("BISECT_") => true,
        (_, None) if OPERATIONS.iter().any(|operation| name.starts_with(operation)) => true,
        ("commondir" | "gitdir", None) => head.is_some_and(|edit| edit.new.is_none()),
        ("commondir", Some(_)) => {
            head.is_some_and(|edit| edit.old.is_none()) && pointer.is_some_and(|it| it.bytes() == b"../..")
        }
        // One that led elsewhere would vouch for a checkout that is not the repository's.
        ("gitdir", Some(_)) if !checkout.as_os_str().is_empty() => {
            let own = Name::of(folder).child(checkout);
            let top = pointer.and_then(|target| plainly(&own, target)).filter(|target| target.ends_with(".git"));
            let old_top = evidence.and_then(|it| it.tops.get(checkout.as_os_str()));
            old_top.map_or(change.old.is_none() && head.is_some(), |top| changes.scope.covers(top))
                && top
                    .as_deref()
                    .and_then(Path::parent)
                    .is_some_and(|top| facts.is_fit_top(&changes.scope, &Name::of(top)))
        }
        ("shallow", Some(_)) => evidence.is_some_and(|it| !it.has_history),
        _ => false,
    }
}
