//! Examining the objects that a repository's edits would bring.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;

use super::{add_folders, differ_in_hooks, is_own_package_file};
use crate::host::name::Name;
use crate::host::node::Kind;
use crate::host::tree::HOST;
use crate::workspace::changes::{Changes, RepositoryChange};
use crate::workspace::classify::{Evidence, Facts};
use crate::workspace::git::history::Touch;
use crate::workspace::git::quarantine::Quarantine;
use crate::workspace::git::repository::Reading;
use crate::workspace::git::snapshot::{GITLINK, HashKind, Item, SYMLINK, Value};
use crate::workspace::merge::MAX_TEXT_BYTES;
use crate::workspace::secrets;

/// Of the user's branches that a checkout descends from, this many are compared with it.
const MAX_MERGED_TIPS: usize = 32;

struct Examined<'a> {
    changes: &'a Changes,
    change: &'a RepositoryChange,
    quarantine: &'a Quarantine<'a>,
    host: &'a Reading,
    /// Every folder in which a commit of this repository could be checked out.
    tops: &'a BTreeSet<&'a Name>,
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
    let trusted = Vec::from_iter(BTreeSet::from_iter(
        host.snapshot.branch_tips().into_iter().chain(change.start_tips.iter().cloned()),
    ));
    let needed: BTreeSet<String> = change.edits.iter().flat_map(|(item, edit)| edit.needs(item)).collect();
    if !needed.is_empty() {
        evidence.whole = quarantine.whole(change.hash, &needed, &host.snapshot.tips())?;
        let tips =
            evidence.whole.values().filter_map(|whole| whole.commit.clone()).filter(|tip| !trusted.contains(tip));
        evidence.commits = quarantine.new_commits(change.hash, &Vec::from_iter(tips), &trusted)?;
    }

    let staged = change
        .edits
        .iter()
        .filter_map(|(item, edit)| if let Item::Entry { path, .. } = item { Some((path, edit)) } else { None });
    let staged = staged.flat_map(|(path, edit)| {
        Value::stages(edit.new.as_ref()).iter().map(|stage| Touch {
            path: path.clone(),
            mode: stage.mode,
            id: stage.id.clone(),
        })
    });
    let touches =
        Vec::from_iter(evidence.commits.iter().flat_map(|commit| commit.touches.iter().cloned()).chain(staged));
    let tops: BTreeSet<&Name> =
        host.tops.values().chain(change.tops.values()).filter(|top| scope.has_checkout(top)).collect();
    let is_plain = |touch: &&Touch| touch.path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
    let paths: BTreeSet<Name> =
        touches.iter().filter(is_plain).flat_map(|touch| tops.iter().map(|top| top.child(&touch.path))).collect();
    add_folders(facts, scope, paths.iter(), &paths);

    let touches = Vec::from_iter(touches.iter().filter(is_plain));
    let examined = Examined { changes, change, quarantine: &quarantine, host, tops: &tops };
    examined.add_hidden(&mut evidence, &touches)?;
    examined.add_familiar(facts, &mut evidence, &touches)?;
    for (checkout, top) in &change.tops {
        examined.add_checked_out(facts, &mut evidence, (checkout, top))?;
    }
    facts.repositories.insert(folder.clone(), evidence);
    Ok(())
}

impl Examined<'_> {
    /// Finds what would replace a hidden file if it were checked out, and stand-ins.
    fn add_hidden(&self, evidence: &mut Evidence, touches: &[&Touch]) -> Result<()> {
        let (hidden, rules) = (&self.changes.hidden, &self.changes.scope.hidden);
        let is_hidden = |path: &Name| hidden.contains(path) || (rules.cover(path) && HOST.kind(path).is_some());
        // Git removes an ignored file that is in the way of a folder, and a folder that is in the way of a file.
        let is_in_the_way = |path: &Name, mode: u32| {
            let next = hidden.range(Name::from_bytes([path.bytes(), b"/"].concat())..).next();
            let holds_hidden = next.is_some_and(|next| next.starts_with(path))
                || (rules.lie_inside(path) && HOST.kind(path) == Some(Kind::Folder));
            (mode != GITLINK && holds_hidden)
                || path
                    .ancestors()
                    .skip(1)
                    .any(|above| hidden.contains(above.as_os_str()) && HOST.kind(above) != Some(Kind::Folder))
        };
        let mut suspects = BTreeSet::new();
        for Touch { path, mode, id } in touches.iter().filter(|touch| touch.mode != 0) {
            let is_tracked = |checkout: &Name| {
                self.host.snapshot.0.contains_key(&Item::Entry { checkout: checkout.clone(), path: path.clone() })
            };
            let places = Vec::from_iter(self.tops.iter().map(|top| top.child(path)));
            let is_hidden = places.iter().any(is_hidden);
            if (is_hidden || places.iter().any(|place| is_in_the_way(place, *mode)))
                && !self.host.tops.keys().any(is_tracked)
            {
                evidence.hidden.insert(path.clone());
            }
            suspects.extend((is_hidden || secrets::kind_of(path).is_some()).then_some(id));
        }
        self.quarantine.each_blob(self.change.hash, &suspects, MAX_TEXT_BYTES, |id, content| {
            evidence
                .stand_ins
                .extend((secrets::is_stand_in(content) || secrets::has_placeholder(content)).then(|| id.to_owned()));
        })
    }

    /// Finds the protected files that are committed as the user has them, and each `package.json` with new hooks.
    fn add_familiar(&self, facts: &Facts, evidence: &mut Evidence, touches: &[&Touch]) -> Result<()> {
        let scope = &self.changes.scope;
        let mut versions = BTreeMap::<&Name, BTreeSet<(u32, &String)>>::new();
        touches
            .iter()
            .filter(|touch| touch.mode != GITLINK)
            .for_each(|touch| _ = versions.entry(&touch.path).or_default().insert((touch.mode, &touch.id)));
        let mut packages = BTreeMap::<&String, Vec<Option<Rc<[u8]>>>>::new();
        for (path, versions) in versions {
            let is_package = is_own_package_file(scope, path);
            let has_link = versions.iter().any(|(mode, _)| *mode == SYMLINK);
            if !is_package && !facts.is_protected_in(scope, self.tops.iter().copied(), path, has_link) {
                continue;
            }
            // Only where the agent could not have put it unasked does a file speak for the user.
            let places = self.tops.iter().map(|top| top.child(path));
            let places =
                Vec::from_iter(places.filter(|place| is_package || facts.is_protected(scope, place, has_link)));
            let on_host = Vec::from_iter(
                places.iter().filter_map(|place| HOST.read(place, MAX_TEXT_BYTES).ok().map(Rc::<[u8]>::from)),
            );
            for (mode, id) in versions {
                let is_gone = mode == 0 && !places.is_empty() && places.iter().all(|place| HOST.kind(place).is_none());
                if is_gone || (mode != SYMLINK && on_host.iter().any(|content| HashKind::is_blob(id, content))) {
                    evidence.familiar.insert((path.clone(), id.clone()));
                } else if is_package && mode == SYMLINK {
                    evidence.armed.insert(id.clone());
                } else if is_package && mode != 0 {
                    packages.entry(id).or_default().push(on_host.first().cloned());
                }
            }
        }
        let mut harmless = BTreeSet::new();
        self.quarantine.each_blob(
            self.change.hash,
            &packages.keys().copied().collect(),
            MAX_TEXT_BYTES,
            |id, content| {
                let earlier = packages.get(&id.to_owned()).into_iter().flatten();
                harmless.extend(
                    (!earlier.into_iter().any(|old| differ_in_hooks(old.as_deref(), content))).then(|| id.to_owned()),
                );
            },
        )?;
        evidence.armed.extend(packages.into_keys().filter(|id| !harmless.contains(*id)).cloned());
        Ok(())
    }

    /// Finds the protected paths to which a checkout, a merge or a reset gives what a branch of the user's has at its tip.
    /// A branch that the agent has made does not count, as it could name any old commit.
    fn add_checked_out(
        &self,
        facts: &mut Facts,
        evidence: &mut Evidence,
        (checkout, top): (&Name, &Name),
    ) -> Result<()> {
        let Examined { changes, change, quarantine, host, .. } = *self;
        let mut staged = BTreeMap::new();
        for (item, edit) in &change.edits {
            let Item::Entry { checkout: own, path } = item else { continue };
            let stages = Value::stages(edit.new.as_ref());
            let is_protected = || {
                path.ends_with("package.json") || facts.is_protected_in(&changes.scope, [top].into_iter(), path, false)
            };
            if own == checkout && stages.len() <= 1 && is_protected() {
                staged.insert(path, stages.first().map(|stage| (stage.mode, stage.id.clone())));
            }
        }
        let moved = change.edits.get(&Item::Head { checkout: checkout.clone() });
        let head = moved.map_or(host.snapshot.head(checkout), |edit| edit.new.as_ref()).and_then(Value::id);
        let is_whole = |id: &&str| moved.is_none() || evidence.whole.contains_key(*id);
        let Some(head) = head.filter(is_whole).filter(|_| !staged.is_empty()) else { return Ok(()) };

        let paths = Vec::from_iter(staged.keys().copied());
        let at_head = quarantine.files_at(change.hash, head, &paths)?;
        staged.retain(|path, entry| at_head.get(*path) == entry.as_ref());
        let mut tips = quarantine.merged(change.hash, &change.start_tips, head)?;
        tips.sort_by_key(|tip| tip != head);
        for tip in tips.iter().take(MAX_MERGED_TIPS) {
            if staged.is_empty() {
                break;
            }
            // The user may have pruned a branch since the start.
            let Ok(at_tip) = quarantine.files_at(change.hash, tip, &paths) else { continue };
            for (path, entry) in
                Vec::from_iter(staged.extract_if(.., |path, entry| at_tip.get(*path) == entry.as_ref()))
            {
                let file = changes.files.get(&top.child(path)).filter(|_| moved.is_some());
                let is_as_staged = file.is_some_and(|file| match (&entry, file.new) {
                    (Some((mode, id)), Some(new)) => {
                        (new.mode & 0o100 == mode & 0o100)
                            && changes
                                .content(file, 16 * MAX_TEXT_BYTES)
                                .is_some_and(|content| HashKind::is_blob(id, &content))
                    }
                    (entry, new) => entry.is_none() && new.is_none(),
                });
                facts.checked_out.extend(is_as_staged.then(|| top.child(path)));
                evidence.at_tip.insert((checkout.clone(), path.clone()));
            }
        }
        Ok(())
    }
}
