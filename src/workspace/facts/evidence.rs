//! Examining the objects that a repository's edits would bring.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{add_folders, differ_in_hooks, is_own_package_file};
use crate::host::name::Name;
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

    let mut asked = BTreeSet::new();
    for Touch { path, mode, id } in touches.iter().filter(is_plain).filter(|touch| ![0, GITLINK].contains(&touch.mode))
    {
        let is_tracked = |(checkout, _): (&Name, _)| {
            host.snapshot.0.contains_key(&Item::Entry { checkout: checkout.clone(), path: path.clone() })
        };
        let on_host = || tops.iter().filter_map(|top| HOST.read(&top.join(path), MAX_TEXT_BYTES).ok());
        let is_hidden = |top: &&Name| {
            changes.hidden.contains(&top.child(path))
                || (scope.hidden.cover(&top.join(path)) && HOST.kind(&top.join(path)).is_some())
        };
        if !asked.insert((path, id)) {
            continue;
        }
        if tops.iter().any(is_hidden) && !host.tops.iter().any(is_tracked) {
            evidence.hidden.insert(path.clone());
        }
        let blob = || quarantine.blob(change.hash, id).ok();
        if (secrets::kind_of(path).is_some() || tops.iter().any(is_hidden))
            && blob().is_some_and(|content| secrets::is_stand_in(&content))
        {
            evidence.stand_ins.insert(id.clone());
        }
        let is_package = is_own_package_file(scope, path);
        if (is_package || facts.is_protected_in(scope, tops.iter().copied(), path, *mode == SYMLINK))
            && on_host().any(|content| HashKind::is_blob(id, &content))
        {
            evidence.familiar.insert((path.clone(), id.clone()));
        } else if is_package && differ_in_hooks(on_host().next().as_deref(), blob().as_deref()) {
            evidence.armed.insert(id.clone());
        }
    }
    for (checkout, top) in &change.tops {
        add_checked_out(facts, &mut evidence, (changes, change, &quarantine), (checkout, top), (host, &trusted))?;
    }
    facts.repositories.insert(folder.clone(), evidence);
    Ok(())
}

/// Finds the protected paths to which a checkout, a merge or a reset gives what a trusted branch has at its tip.
fn add_checked_out(
    facts: &mut Facts,
    evidence: &mut Evidence,
    (changes, change, quarantine): (&Changes, &RepositoryChange, &Quarantine<'_>),
    (checkout, top): (&Name, &Name),
    (host, trusted): (&Reading, &[String]),
) -> Result<()> {
    let mut staged = BTreeMap::new();
    for (item, edit) in &change.edits {
        let Item::Entry { checkout: own, path } = item else { continue };
        let stages = Value::stages(edit.new.as_ref());
        let is_protected =
            || path.ends_with("package.json") || facts.is_protected_in(&changes.scope, [top].into_iter(), path, false);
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
    let mut tips = quarantine.merged(change.hash, trusted, head)?;
    tips.sort_by_key(|tip| tip != head);
    for tip in tips.iter().take(MAX_MERGED_TIPS) {
        if staged.is_empty() {
            break;
        }
        // The user may have pruned a branch since the start.
        let Ok(at_tip) = quarantine.files_at(change.hash, tip, &paths) else { continue };
        for (path, entry) in Vec::from_iter(staged.extract_if(.., |path, entry| at_tip.get(*path) == entry.as_ref())) {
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
