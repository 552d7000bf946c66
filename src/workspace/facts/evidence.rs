//! Examining the objects that a repository's edits would bring.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;

use super::{add_folders, differ_in_hooks, is_own_package_file, leads_out};
use crate::host::name::Name;
use crate::host::node::Kind;
use crate::host::tree::HOST;
use crate::workspace::changes::{Changes, RepositoryChange};
use crate::workspace::classify::{Evidence, Facts};
use crate::workspace::git::history::Touch;
use crate::workspace::git::quarantine::Quarantine;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{GITLINK, HashKind, Item, SYMLINK, Value, entry_edits, needs};
use crate::workspace::merge::MAX_TEXT_BYTES;
use crate::workspace::secrets;

/// Of the user's branches that a checkout descends from, this many are compared with it.
const MAX_MERGED_TIPS: usize = 32;

struct Examined<'a> {
    changes: &'a Changes,
    change: &'a RepositoryChange,
    quarantine: Quarantine<'a>,
    host: &'a Reading,
    /// Every folder in which a commit of this repository could be checked out.
    tops: Vec<&'a Name>,
}

pub fn add(facts: &mut Facts, changes: &Changes, folder: &Name, host: &Reading) -> Result<()> {
    let Some(change) = changes.repositories.get(folder) else { return Ok(()) };
    let (scope, quarantine) = (&changes.scope, changes.quarantine(folder));
    let mut evidence = Evidence {
        exists: !host.snapshot.0.is_empty(),
        has_history: !host.snapshot.tips().is_empty(),
        tops: host.tops.clone(),
        ..Evidence::default()
    };
    let trusted = [host.snapshot.branch_tips(), change.start_tips.clone()].concat();
    let needed = needs(&change.edits);
    if !needed.is_empty() {
        evidence.whole = quarantine.whole(change.hash, &needed, &host.snapshot.tips())?;
        let tips =
            evidence.whole.values().filter_map(|whole| whole.commit.clone()).filter(|tip| !trusted.contains(tip));
        evidence.commits = quarantine.new_commits(change.hash, &Vec::from_iter(tips), &trusted)?;
    }

    let mut touches = Vec::from_iter(evidence.commits.iter().flat_map(|commit| commit.touches.iter().cloned()));
    for (item, edit) in &change.edits {
        let Item::Entry { path, .. } = item else { continue };
        touches.extend(Value::stages(edit.new.as_ref()).iter().map(|stage| Touch::staged(path, stage)));
        touches.extend(edit.new.is_none().then(|| Touch::removed(path)));
    }
    touches.retain(|touch| touch.path.components().all(|part| matches!(part, std::path::Component::Normal(_))));
    let tops = change.all_tops(scope, &host.tops);
    let paths: BTreeSet<Name> =
        touches.iter().flat_map(|touch| tops.iter().map(|top| top.child(&touch.path))).collect();
    add_folders(facts, scope, paths.iter(), &paths);

    let examined = Examined { changes, change, quarantine, host, tops };
    examined.add_hidden(&mut evidence, &touches)?;
    examined.add_familiar(facts, &mut evidence, &touches);
    examined.add_armed(facts, &mut evidence, &touches)?;
    examined.add_outward(&mut evidence, &touches)?;
    for (checkout, top) in &change.tops {
        examined.add_checked_out(facts, &mut evidence, checkout, top)?;
    }
    facts.repositories.insert(folder.clone(), evidence);
    Ok(())
}

/// Whether the host's file at `path` is as a trusted tip has it that its checkout has merged.
pub fn is_as_at_a_tip(facts: &Facts, changes: &Changes, path: &Name) -> bool {
    let Ok(content) = HOST.read(path, 16 * MAX_TEXT_BYTES) else { return false };
    let has_it = |folder: &Name, (top, tip): &(Name, String)| {
        let inner = Name::of(path.strip_prefix(top).ok()?);
        let files = changes.quarantine(folder).files_at(HashKind::of(tip), tip, &[&inner]).ok()?;
        Some(HashKind::is_blob(&files.get(&inner)?.1, &content))
    };
    facts.repositories.iter().any(|(folder, it)| it.merged.iter().any(|tip| has_it(folder, tip) == Some(true)))
}

impl Examined<'_> {
    /// Finds what would replace a hidden file if it were checked out, and stand-ins.
    fn add_hidden(&self, evidence: &mut Evidence, touches: &[Touch]) -> Result<()> {
        let (hidden, rules) = (&self.changes.hidden, &self.changes.scope.hidden);
        let is_hidden = |path: &Name| hidden.contains(path) || (rules.cover(path) && HOST.kind(path).is_some());
        // Git removes an ignored file that is in the way of a folder, and a folder that is in the way of a file.
        let is_in_the_way = |path: &Name, mode: u32| {
            let next = hidden.range(Name::from_bytes([path.bytes(), b"/"].concat())..).next();
            let holds_hidden =
                next.is_some_and(|next| next.starts_with(path)) || (rules.lie_inside(path) && HOST.is_folder(path));
            let is_hidden_file = |above: &Path| hidden.contains(above.as_os_str()) && !HOST.is_folder(above);
            (mode != GITLINK && holds_hidden) || path.ancestors().skip(1).any(is_hidden_file)
        };
        let mut suspects = BTreeSet::new();
        for Touch { path, mode, id } in touches.iter().filter(|touch| touch.mode != 0) {
            let is_tracked = |checkout: &Name| self.host.snapshot.0.contains_key(&Item::entry(checkout, path));
            let places = Vec::from_iter(self.tops.iter().map(|top| top.child(path)));
            let is_hidden = places.iter().any(is_hidden);
            if (is_hidden || places.iter().any(|place| is_in_the_way(place, *mode)))
                && !self.host.tops.keys().any(is_tracked)
            {
                evidence.hidden.insert(path.clone());
            }
            suspects.extend((is_hidden || secrets::kind_of(path).is_some()).then_some(id));
        }
        let is_stand_in = |_: &str, content: &[u8]| secrets::is_stand_in(content) || secrets::has_placeholder(content);
        evidence.stand_ins = self.quarantine.blobs_where(self.change.hash, &Vec::from_iter(suspects), is_stand_in)?;
        // Once a commit had a withheld object, the next jail could read it. What the user has staged is meant for one.
        let is_staged = |Touch { path, id, .. }: &Touch| {
            let entries = self.host.tops.keys().map(|checkout| self.host.snapshot.0.get(&Item::entry(checkout, path)));
            entries.flat_map(Value::stages).any(|stage| stage.id == *id)
        };
        let smuggled = touches.iter().filter(|touch| self.change.withheld.contains(&touch.id) && !is_staged(touch));
        evidence.stand_ins.extend(smuggled.map(|touch| touch.id.clone()));
        Ok(())
    }

    /// Finds the protected files that are committed as the user has them.
    fn add_familiar(&self, facts: &Facts, evidence: &mut Evidence, touches: &[Touch]) {
        let scope = &self.changes.scope;
        let mut versions = BTreeMap::<&Name, BTreeSet<(u32, &String)>>::new();
        for touch in touches.iter().filter(|touch| touch.mode != GITLINK) {
            versions.entry(&touch.path).or_default().insert((touch.mode, &touch.id));
        }
        for (path, versions) in versions {
            let has_link = versions.iter().any(|(mode, _)| *mode == SYMLINK);
            // Only where the agent could not have put it unasked does a file speak for the user.
            let mut places = Vec::from_iter(self.tops.iter().map(|top| top.child(path)));
            places.retain(|place| is_own_package_file(scope, path) || facts.is_protected(scope, place, has_link));
            let on_host = Vec::from_iter(places.iter().filter_map(|place| HOST.read(place, MAX_TEXT_BYTES).ok()));
            for (mode, id) in versions {
                let is_gone = mode == 0 && !places.is_empty() && places.iter().all(|place| HOST.kind(place).is_none());
                if is_gone || (mode != SYMLINK && on_host.iter().any(|content| HashKind::is_blob(id, content))) {
                    evidence.familiar.insert((path.clone(), id.clone()));
                }
            }
        }
    }

    /// Finds each `package.json` that is not familiar, and may configure other hooks than the user's does.
    fn add_armed(&self, facts: &Facts, evidence: &mut Evidence, touches: &[Touch]) -> Result<()> {
        let mut packages = BTreeMap::<&String, BTreeSet<&Name>>::new();
        for Touch { path, mode, id } in touches.iter().filter(|it| is_own_package_file(&self.changes.scope, &it.path)) {
            if *mode == SYMLINK {
                evidence.armed.insert(id.clone());
            } else if ![0, GITLINK].contains(mode) && !evidence.familiar.contains(&(path.clone(), id.clone())) {
                packages.entry(id).or_default().insert(path);
            }
        }
        let on_host = |path: &Name| self.tops.iter().find_map(|top| HOST.read(&top.child(path), MAX_TEXT_BYTES).ok());
        let ids = Vec::from_iter(packages.keys().copied());
        let harmless = self.quarantine.blobs_where(self.change.hash, &ids, |id, content| {
            let mut paths = packages.get(&id.to_owned()).into_iter().flatten();
            let scripts =
                |path: &Name| Vec::from_iter(self.tops.iter().flat_map(|top| facts.scripts_of(&top.join(path))));
            !paths.any(|path| differ_in_hooks(on_host(path).as_deref(), content, &scripts(path)))
        })?;
        evidence.armed.extend(ids.into_iter().filter(|id| !harmless.contains(*id)).cloned());
        Ok(())
    }

    /// Finds the links that would lead out of the folder, other than those that the user has.
    fn add_outward(&self, evidence: &mut Evidence, touches: &[Touch]) -> Result<()> {
        let links = Vec::from_iter(touches.iter().filter(|touch| touch.mode == SYMLINK));
        let (ids, mut targets) = (Vec::from_iter(links.iter().map(|link| &link.id)), BTreeMap::new());
        self.quarantine.blobs_where(self.change.hash, &ids, |id, target| {
            targets.insert(id.to_owned(), Name::from_bytes(target)).is_some()
        })?;
        for Touch { path, id, .. } in links {
            let places = || self.tops.iter().map(|top| top.join(path));
            let is_harmless = |target: &Name| {
                places().any(|place| place.read_link().is_ok_and(|own| own == **target))
                    || !places().any(|place| leads_out(&self.changes.scope, &place, target, &|_| None))
            };
            if !targets.get(id).is_some_and(is_harmless) {
                evidence.outward.insert((path.clone(), id.clone()));
            }
        }
        Ok(())
    }

    /// Finds the protected paths to which a checkout, a merge or a reset gives what a branch of the user's has at its tip.
    /// A branch that the agent has made does not count, as it could name any old commit.
    fn add_checked_out(&self, facts: &mut Facts, evidence: &mut Evidence, checkout: &Name, top: &Name) -> Result<()> {
        let Examined { changes, change, quarantine, host, .. } = self;
        let (scope, mut staged) = (&changes.scope, BTreeMap::new());
        for (path, edit) in entry_edits(&change.edits, checkout) {
            let stages = Value::stages(edit.new.as_ref());
            if stages.len() <= 1
                && (is_own_package_file(scope, path)
                    || facts.outward.contains(&top.child(path))
                    || facts.is_protected_in(scope, &[top], path, false))
            {
                staged.insert(path, stages.first().map(|stage| (stage.mode, stage.id.clone())));
            }
        }
        let moved = change.edits.get(&Item::head(checkout));
        let head = moved.map_or(host.snapshot.head(checkout), |edit| edit.new.as_ref()).and_then(Value::id);
        let is_whole = |id: &&str| moved.is_none() || evidence.whole.contains_key(*id);
        let Some(head) = head.filter(is_whole).filter(|_| !staged.is_empty()) else { return Ok(()) };

        // A new worktree's HEAD may have landed before git filled it.
        let is_unfilled = host.indexes.get(checkout).is_some_and(|index| index.0.entries().is_empty());
        let paths = Vec::from_iter(staged.keys().copied());
        let at_head = quarantine.files_at(change.hash, head, &paths)?;
        staged.retain(|path, entry| at_head.get(*path) == entry.as_ref());
        let mut tips = quarantine.merged(change.hash, &change.start_tips, head)?;
        tips.sort_by_key(|tip| tip != head);
        tips.truncate(MAX_MERGED_TIPS);
        evidence.merged.extend(tips.iter().map(|tip| (top.clone(), tip.clone())));
        for tip in &tips {
            if staged.is_empty() {
                break;
            }
            // The user may have pruned a branch since the start.
            let Ok(at_tip) = quarantine.files_at(change.hash, tip, &paths) else { continue };
            for (path, entry) in staged.extract_if(.., |path, entry| at_tip.get(*path) == entry.as_ref()) {
                let is_checkout = moved.is_some() || (is_unfilled && HOST.kind(&top.child(path)).is_none());
                if is_checkout && self.is_as_staged(&top.child(path), entry) {
                    facts.checked_out.insert(top.child(path));
                }
                evidence.at_tip.insert((checkout.clone(), path.clone()));
            }
        }
        Ok(())
    }

    /// Whether the agent's file at `path` has the mode and blob of this index entry.
    fn is_as_staged(&self, path: &Name, entry: Option<(u32, String)>) -> bool {
        let Some(file) = self.changes.files.get(path) else { return false };
        let (Some((mode, id)), Some(new)) = (&entry, file.new) else { return entry.is_none() && file.new.is_none() };
        let content = || self.changes.content(file, 16 * MAX_TEXT_BYTES);
        let is_same_sort = match new.kind {
            Kind::Link => *mode == SYMLINK,
            _ => *mode != SYMLINK && new.mode & 0o100 == mode & 0o100,
        };
        is_same_sort && content().is_some_and(|content| HashKind::is_blob(id, &content))
    }
}
