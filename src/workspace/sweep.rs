//! The sweep: protected files that appeared during a session move into its record.
//!
//! Every step can be repeated, so a sweep that was killed is finished by running it again.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::git::harmless::Judge;
use super::journal::{Exposed, Journal};
use super::nolink::{self, Kind, Place};
use super::protected::Inventory;
use super::review::{Changes, Layer};
use super::tree::Tree;
use crate::store::{Record, Store};
use crate::text::{listed, say, shell_word, shown};

/// A file that came while another session ran may be that agent's, and that agent can still replace it.
pub fn distrust_newcomers(store: &Store, record: &Record, journal: &mut Journal) {
    for dir in store.unfinished().filter(|dir| *dir != record.dir) {
        let Ok(Some(other)) = Journal::load(&dir) else { continue };
        let is_new =
            |path: &mut PathBuf| other.layers.is_empty() && other.covers(path) && !other.guarded.contains(path);
        journal.exposed.extend(journal.guarded.extract_if(.., is_new).map(|path| Exposed::now(&path)));
    }
    // A session that has ended since the survey may have swept one away, and an absent path gets no guard.
    journal.watched.extend(journal.guarded.extract_if(.., |path| nolink::kind(path).is_none()));
}

pub fn run(store: &Store, record: &Record, journal: &Journal, ask: bool) -> Result<()> {
    let workspace = &record.facts.workspace;
    let found = find(store, journal)?;
    let held = crate::paths::real(&record.dir).join("held");
    let started_ns = record.facts.started_ms * 1_000_000;
    let layer = |(number, root): (usize, &PathBuf)| Layer::held(root, held.join(number.to_string()), started_ns);
    let layers: Vec<Layer> = journal.roots.iter().enumerate().map(layer).collect();
    let place_for = |path: &Path| layers.iter().find_map(|layer| layer.copy_of(path));
    for stand_in in &journal.stand_ins {
        // The host's config is whole either way, and a full disk must not keep the rest from being swept.
        if let Some(Err(error)) = place_for(&stand_in.path).map(|kept| stand_in.keep_if_changed(&record.dir, &kept)) {
            say(format_args!("cannot keep the jail's changes to {}: {error}", shown(&stand_in.path)));
        }
    }
    if found.is_empty() && !held.exists() {
        return Ok(());
    }
    let names = listed(found.iter().map(PathBuf::as_path), workspace);
    if !(ask && !found.is_empty() && user_keeps(&names)) {
        let mut failure = Ok(());
        for path in &found {
            let Some(kept) = place_for(path) else { continue };
            failure = failure.and(take(path, &kept).or_else(|error| disarm(path, record, &error)));
        }
        failure?;
    }
    let changes = Changes::collect(record, journal, layers)?;
    let paths = changes.files().map(|change| change.path.as_path());
    let (configs, taken): (Vec<_>, Vec<_>) =
        paths.partition(|path| journal.stand_ins.iter().any(|it| it.path == *path));
    let (id, folder) = (&record.facts.id, shown(workspace));
    if !configs.is_empty() {
        say(format_args!(
            "git's settings changed in the jail, and were left as they were in {folder}:\n{}\
             To read the changes: brig diff {id}. To take them: brig apply -s {id} {}",
            listed(configs.iter().copied(), workspace),
            Vec::from_iter(configs.iter().map(|path| shell_word(&shown(path)).into_owned())).join(" "),
        ));
    }
    if !taken.is_empty() {
        say(format_args!(
            "these appeared during the session and could run by themselves, so they were moved out of {folder}:\n{}\
             To read them: brig diff {id}. To put them back: brig apply -s {id}",
            listed(taken.into_iter(), workspace),
        ));
    }
    Ok(())
}

fn find(store: &Store, journal: &Journal) -> Result<Vec<PathBuf>> {
    let unchanged = journal.exposed.iter().filter(|exposed| exposed.is_unchanged()).map(|exposed| &exposed.path);
    let known: HashSet<&Path> = journal.guarded.iter().chain(unchanged).map(PathBuf::as_path).collect();
    let is_known = |path: &Path| path.ancestors().any(|above| known.contains(above));

    let mut inventory = Inventory::default();
    let mut suspects = BTreeSet::new();
    for root in journal.roots.iter().filter(|root| nolink::kind(root) == Some(Kind::Folder)) {
        let tree = Tree::walk(store, root, &|folder| !is_known(folder))?;
        tree.keep();
        inventory.add(root, &tree);
        suspects.extend(tree.closed);
    }
    let hooks = inventory.checkouts.iter().flat_map(|top| journal.hook_folders.iter().map(|name| top.join(name)));
    for path in hooks.chain(journal.watched.iter().cloned()) {
        let resolved = crate::paths::resolve(&path);
        let new_link = resolved.link_paths().find(|link| journal.covers(link) && !is_known(link)).cloned();
        let end = resolved.real;
        suspects.extend(new_link.or_else(|| (journal.covers(&end) && nolink::kind(&end).is_some()).then_some(end)));
    }
    suspects.append(&mut inventory.paths);

    let judge = Judge {
        is_repository: &|folder| inventory.repositories.contains(folder),
        is_checkout: &|folder| inventory.checkouts.iter().any(|top| top == folder),
    };
    // A new worktree brings its own copies of the project's tracked files.
    let is_copy = |path: &Path| {
        let relative = inventory.checkouts.iter().filter_map(|top| path.strip_prefix(top).ok());
        relative
            .map(|relative| journal.roots[0].join(relative))
            .any(|original| known.contains(&*original) && copies(path, &original))
    };
    let is_harmless = |path: &Path| nolink::is_empty(path) || judge.allows(path, path) || is_copy(path);
    suspects.retain(|path| !is_known(path) && !journal.roots.contains(path) && !is_harmless(path));
    let mut found: Vec<PathBuf> = suspects.into_iter().collect();
    found.dedup_by(|path, above| path.starts_with(above));
    Ok(found)
}

/// Whether `path` holds nothing but what `original` does. A link never counts, as it leads elsewhere.
fn copies(path: &Path, original: &Path) -> bool {
    let (Ok(Some(a)), Ok(Some(b))) = (nolink::node(path), nolink::node(original)) else { return false };
    match a.kind {
        Kind::File => nolink::same_content((path, &a), (original, &b)).unwrap_or(false),
        Kind::Folder if b.is_folder() => nolink::list(path)
            .is_ok_and(|entries| entries.iter().all(|(name, _)| copies(&path.join(name), &original.join(name)))),
        _ => false,
    }
}

/// The user may have made these files themselves, in another window.
fn user_keeps(names: &str) -> bool {
    use nix::sys::termios::{FlushArg, tcflush};
    let stdin = io::stdin();
    if !io::stderr().is_terminal() || nix::unistd::tcgetpgrp(&stdin) != Ok(nix::unistd::getpgrp()) {
        return false;
    }
    // Keys that were meant for the agent are no answer.
    let _ = tcflush(&stdin, FlushArg::TCIFLUSH);
    say(format_args!(
        "these appeared during the session, and git, an editor or an agent could run them:\n{names}\
         Leave them in place? Say yes only if you made them. [y/N]"
    ));
    let mut answer = String::new();
    stdin.read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

fn take(path: &Path, kept: &Path) -> io::Result<()> {
    std::fs::create_dir_all(kept.parent().unwrap_or(kept))?;
    match nolink::despite_mode(path, || relocate(path, kept)) {
        // Another session's sweep came first.
        Err(_) if nolink::node(path).is_ok_and(|node| node.is_none()) => Ok(()),
        result => result,
    }
}

/// Renames, or else moves one entry at a time: the record may be on another filesystem, or hold a part already.
fn relocate(path: &Path, kept: &Path) -> io::Result<()> {
    let (from, to) = (Place::of(path)?, Place::of(kept)?);
    if from.move_to(&to).is_ok() {
        return Ok(());
    }
    let node = from.node()?;
    match node.kind {
        Kind::Folder => {
            from.set_mode(node.mode | 0o700)?;
            to.make_folder(&node)
                .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
            nolink::list(path)?.iter().try_for_each(|(name, _)| relocate(&path.join(name), &kept.join(name)))?;
        }
        Kind::Special => {}
        Kind::File | Kind::Link => {
            let _ = to.remove(node.kind);
            to.make_copy(path, &node).inspect_err(|_| drop(to.remove(node.kind)))?;
        }
    }
    from.remove(node.kind)
}

/// The last resort, as on a full disk: a name that no program looks for.
fn disarm(path: &Path, record: &Record, cause: &io::Error) -> Result<()> {
    // Random, since the agent could have taken any name that it can guess.
    let renamed = path.with_added_extension(format!("{}.brig-held", crate::random::hex(8)?));
    nolink::despite_mode(path, || Place::of(path)?.move_to(&Place::of(&renamed)?))
        .with_context(|| format!("cannot move {} away; read it before you use this folder", shown(path)))?;
    say(format_args!(
        "cannot move {} into {} ({cause}); it is now {}",
        shown(path),
        shown(&record.dir),
        shown(&renamed)
    ));
    Ok(())
}
