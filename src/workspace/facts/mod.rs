//! Finding out what the classifier needs to know of the host.

mod commands;
mod evidence;
mod links;
mod reach;
mod shell;
mod uncovering;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

pub use self::links::leads_out;
pub use self::reach::{Survey, gather};
use super::changes::Changes;
use super::classify::Facts;
use super::classify::list::{PACKAGE_KEYS, fold};
use super::git::layout;
use super::git::repository::Reading;
use super::git::snapshot::Item;
use super::merge::MAX_TEXT_BYTES;
use super::scope::Scope;
use super::walk::Walk;
use crate::host::name::{Name, inside};
use crate::host::node::{Kind, Node};
use crate::host::tree::HOST;

/// A script may name another, which names a third.
const MAX_ROUNDS: usize = 6;

fn survey(scope: &Scope) -> Result<Survey> {
    let mut survey = Survey::default();
    for root in scope.outer_roots() {
        let listing = Walk { tree: &HOST, scope, git_folders: &BTreeSet::new(), watcher: None }.list(root)?;
        listing.nodes.iter().for_each(|(path, node)| survey.add(scope, path, node.kind));
        survey.git_folders.extend(listing.git_folders);
        survey.recent.add(listing.nodes.iter().map(|(path, node)| (path, node)));
    }
    Ok(survey)
}

/// The facts that hold whatever the agent has changed, from a walk of the user's folder.
pub fn of_host(scope: &Scope) -> Result<Facts> {
    Ok(gather(scope, &survey(scope)?))
}

/// Whether `new` may configure other git hooks than `old`, an earlier `package.json`, or differ in these `scripts`.
fn differ_in_hooks(old: Option<&[u8]>, new: &[u8], scripts: &[&str]) -> bool {
    let hooks = |content: &[u8]| {
        let text = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        let mut marks = PACKAGE_KEYS.iter().chain(&["\\u"]).chain(scripts.first().map(|_| &"scripts"));
        match serde_json::from_slice::<serde_json::Value>(text) {
            Ok(package) => {
                let run = scripts.iter().flat_map(|name| commands::of_package(&package, name));
                let run = BTreeMap::from_iter(run.map(|(name, script)| (name.clone(), script.clone())));
                Some((PACKAGE_KEYS.map(|key| package.get(key).cloned()), run))
            }
            // JavaScript takes some JSON that is refused here.
            Err(_) if marks.any(|word| text.contains_str(word)) => None,
            Err(_) => Some(Default::default()),
        }
    };
    hooks(new).is_none_or(|new| Some(new) != hooks(old.unwrap_or_default()))
}

fn is_own_package_file(scope: &Scope, path: &Path) -> bool {
    path.file_name().is_some_and(|name| fold(name.as_ref()).bytes() == b"package.json")
        && !super::secrets::is_in_package(scope.relative(path))
}

/// Adds to the facts of the host those that depend on these changes. A repository whose objects cannot be
/// examined is returned with the reason.
pub fn complete(facts: &mut Facts, changes: &Changes, hosts: &BTreeMap<Name, Reading>) -> Vec<(Name, anyhow::Error)> {
    let mut failures = add_changes(facts, changes, hosts);
    let scope = &changes.scope;
    let runs = |path: &Name| facts.named.contains(path) || !is_own_package_file(scope, path);
    if !facts.checked_out.iter().any(runs) {
        return failures;
    }
    // A checkout brings protected files, and what those run is protected from that moment on.
    let Ok(mut survey) = survey(scope) else {
        facts.checked_out.clear();
        return failures;
    };
    survey.tops.extend(facts.tops.values().filter(|top| scope.has_checkout(top)).cloned());
    let before = gather(scope, &survey);
    for _ in 0..MAX_ROUNDS {
        let known = survey.landing.len();
        for (path, change) in facts.checked_out.iter().filter_map(|path| changes.files.get_key_value(path)) {
            survey.add(scope, path, Kind::File);
            survey.landing.insert(path.clone(), changes.content(change, MAX_TEXT_BYTES).unwrap_or_default());
        }
        if survey.landing.len() == known {
            break;
        }
        let after = gather(scope, &survey);
        if after.named.is_subset(&facts.named)
            && after.patterns.is_subset(&facts.patterns)
            && after.module_folders.is_subset(&facts.module_folders)
            && after.package_scripts.is_subset(&facts.package_scripts)
        {
            break;
        }
        facts.protected.extend(after.protected);
        facts.on_the_way.extend(after.on_the_way);
        facts.hook_folders.extend(after.hook_folders);
        facts.patterns.extend(after.patterns);
        facts.module_folders.extend(after.module_folders);
        facts.package_scripts.extend(after.package_scripts);
        facts.named.extend(after.named);
        failures = add_changes(facts, changes, hosts);
    }
    // The agent may have written such a script first, while nothing ran it.
    let is_doubted = |path: &Name| {
        !facts.checked_out.contains(path)
            && !before.is_protected(scope, path, false)
            && !super::secrets::is_in_package(scope.relative(path))
            && HOST.kind(path) == Some(Kind::File)
            && !evidence::is_as_at_a_tip(facts, changes, path)
    };
    if facts.named.difference(&before.named).any(is_doubted) {
        facts.checked_out.clear();
    }
    failures
}

fn add_changes(facts: &mut Facts, changes: &Changes, hosts: &BTreeMap<Name, Reading>) -> Vec<(Name, anyhow::Error)> {
    let scope = &changes.scope;
    facts.outward = links::outward(changes).cloned().collect();
    facts.uncovering = uncovering::ignore_files(changes);
    facts.uncovering.clone().iter().for_each(|file| facts.protect(file));
    for (folder, repository) in &changes.repositories {
        let host = hosts.get(folder);
        facts.git_folders.insert(folder.clone());
        let known = host.into_iter().flat_map(|host| &host.tops);
        facts.tops.extend(known.chain(&repository.tops).map(|(own, top)| (folder.child(own), top.clone())));
        for (checkout, top) in host.into_iter().flat_map(|host| &host.tops).filter(|(own, _)| !own.bytes().is_empty()) {
            if repository.edits.get(&Item::head(checkout)).is_some_and(|head| head.new.is_none()) {
                add_removed_checkout(facts, changes, top);
            }
        }
        for (item, _) in repository.edits.iter().filter(|(_, edit)| edit.old.is_none()) {
            let Item::Head { checkout } = item else { continue };
            if host.is_none_or(|host| host.snapshot.head(checkout).is_none()) {
                add_new_checkout(facts, &folder.child(checkout), repository.tops.get(checkout));
            }
        }
    }
    let path_folders: BTreeSet<Name> =
        scope.path_folders.iter().map(|folder| fold(&crate::host::paths::real(folder))).collect();
    let is_on_path = path_folders.iter().any(|folder| folder.starts_with(fold(scope.workspace())));
    for (path, change) in changes.files.iter().filter(|(_, change)| !change.is_folder()) {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { continue };
        let staged = || changes.content(change, MAX_TEXT_BYTES);
        if [".git", "gitdir", "commondir"].iter().any(|pointer| name == *pointer) {
            let target = staged().and_then(|content| layout::parse_pointer(path, &content).map(Name::of));
            facts.pointers.extend(target.map(|target| (path.clone(), target)));
        }
        let shadows = is_on_path
            && change.new.is_some()
            && path_folders.contains(&fold(folder))
            && reach::shadows(scope, folder, name);
        let is_armed = |new: Node| {
            let old = changes.base(change).or_else(|| HOST.read(path, MAX_TEXT_BYTES).ok());
            new.kind != Kind::File
                || staged().is_none_or(|new| differ_in_hooks(old.as_deref(), &new, &facts.scripts_of(path)))
        };
        if shadows || (is_own_package_file(scope, path) && change.new.is_some_and(is_armed)) {
            facts.protect(path);
        }
    }
    let added = changes.files.iter().filter(|(_, change)| change.new.is_some()).map(|(path, _)| path.clone());
    add_folders(facts, scope, changes.files.keys(), &added.collect());

    let failure = |(folder, host)| Some((Name::of(folder), evidence::add(facts, changes, folder, host).err()?));
    hosts.iter().filter_map(failure).collect()
}

/// A linked worktree that goes whole takes its files along, the protected ones too.
fn add_removed_checkout(facts: &mut Facts, changes: &Changes, top: &Name) {
    if changes.files.get(top).is_some_and(|change| change.new.is_none()) {
        facts.checked_out.extend(inside(&changes.files, top).map(|(path, _)| path.clone()));
    }
}

/// Notes what git would find on the host in a checkout that is to be made.
fn add_new_checkout(facts: &mut Facts, own: &Name, top: Option<&Name>) {
    if !HOST.files(own, layout::MAX_REF_DEPTH).is_empty() {
        facts.occupied.insert(own.clone());
    }
    let Some(top) = top else { return };
    facts.spread(&facts.tops.values().cloned().collect(), top);
    // The folder `.git` may have landed ahead of what makes it a repository.
    let dot_git = top.join(".git");
    let is_checkout =
        HOST.kind(&dot_git).is_some_and(|kind| kind != Kind::Folder) || layout::is_repository(&HOST, &dot_git);
    for hooks in Vec::from_iter(facts.hook_folders.iter().map(|name| top.child(name))) {
        facts.protect(&hooks);
        if hooks.symlink_metadata().is_ok() && !is_checkout {
            facts.occupied.insert(top.clone());
        }
    }
}

/// Looks at each folder above `paths`: whether git takes it for a repository, or would once `added` are there.
fn add_folders<'a>(facts: &mut Facts, scope: &Scope, paths: impl Iterator<Item = &'a Name>, added: &BTreeSet<Name>) {
    let mut folders = BTreeSet::new();
    for path in paths {
        for folder in path.ancestors().skip(1).take_while(|folder| scope.root_of(folder).is_some()) {
            if !folders.insert(folder.as_os_str()) {
                break;
            }
        }
    }
    const PARTS: [&str; 4] = ["head", "objects", "refs", "commondir"];
    let is_named = |name: &std::ffi::OsStr| name.len() < 16 && PARTS.contains(&&*fold(name.as_ref()).text());
    let is_part = |path: &&Path| path.file_name().is_some_and(is_named);
    let parts: BTreeSet<Name> = added.iter().flat_map(|path| path.ancestors().filter(is_part)).map(fold).collect();
    for folder in folders.into_iter().map(Name::of) {
        let open = HOST.open_folder(&folder).ok();
        let kind = |name: &str| Some(Node::at(open.as_ref()?, name.as_ref()).ok()?.kind);
        let will_have =
            |name: &str| kind(name).is_some() || (!parts.is_empty() && parts.contains(&fold(&folder.join(name))));
        let is_repository =
            |has: &dyn Fn(&str) -> bool| has("HEAD") && (has("commondir") || (has("objects") && has("refs")));
        let is_worktree =
            folder.parent().is_some_and(|above| above.ends_with("worktrees")) && kind("commondir") == Some(Kind::File);
        if is_repository(&|name| kind(name).is_some()) {
            // A linked worktree's own folder is judged as a part of its repository.
            let is_linked =
                is_worktree && folder.ancestors().nth(2).is_some_and(|above| layout::is_repository(&HOST, above));
            facts.git_folders.extend((!is_linked).then(|| folder.clone()));
        } else if is_repository(&will_have) && !facts.git_folders.contains(&folder) {
            facts.forged.insert(folder.clone());
        }
        if kind(".git").is_some() {
            facts.checkouts.insert(folder);
        }
    }
}
