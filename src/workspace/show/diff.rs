//! `brig diff`: the agent's own changes, with comment lines for what a patch cannot say.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::patch::{self, MAX_BYTES, quoted};
use super::renames::{exact_renames, sides};
use crate::host::name::Name;
use crate::host::text::{count, inert_line, shown};
use crate::host::tree::HOST;
use crate::workspace::changes::{Change, Changes, RepositoryChange, Subject};
use crate::workspace::classify::Reason;
use crate::workspace::git::index::Tracked;
use crate::workspace::git::snapshot::{Edit, HashKind, Item, Target, Value};
use crate::workspace::ignores::Ignores;
use crate::workspace::land::{Selection, Verdict};

struct Diff<'a> {
    changes: &'a Changes,
    verdict: &'a Verdict,
    selection: &'a Selection,
}

/// A git folder and its change.
type Repository<'a> = (&'a Name, &'a RepositoryChange);

/// A file as it is shown, with the removed one that it is an exact rename of.
struct Entry<'a> {
    path: &'a Name,
    change: &'a Change,
    renames: Option<&'a Name>,
}

/// `verdict` is that of an `apply` with no flags. With `is_stat` there is one line for each change.
pub fn diff(changes: &Changes, verdict: &Verdict, selection: &Selection, is_stat: bool) -> Vec<u8> {
    let diff = Diff { changes, verdict, selection };
    let (files, summed) = diff.sort_files();
    let entries = diff.pair_renames(files);
    let others = diff.folder_lines().into_iter().chain(summed).chain(diff.git_lines(!is_stat));
    if is_stat {
        let lines = entries.iter().map(|entry| diff.stat_line(entry)).chain(others).chain([super::summary(changes)]);
        return lines.flat_map(|line| (line + "\n").into_bytes()).collect();
    }
    let flagged = entries.iter().filter_map(|entry| {
        Some(format!("{}: {}", diff.name(entry), diff.remark(&Subject::File(entry.path.clone()))?))
    });
    let comments = flagged.chain(others).flat_map(|line| format!("# {line}\n").into_bytes());
    comments.chain(entries.iter().flat_map(|entry| diff.patch(entry))).collect()
}

impl<'a> Diff<'a> {
    fn relative(&self, path: &Name) -> String {
        quoted("", self.changes.scope.relative(path))
    }

    /// One change that is no file's: its kind, its path and the rest.
    fn line(&self, kind: &str, path: &Name, rest: &str) -> String {
        format!("{kind:8} {}  {rest}", self.relative(path))
    }

    fn remark(&self, subject: &Subject) -> Option<String> {
        self.verdict.holds.get(subject).map(|hold| super::remark(&self.changes.scope, hold))
    }

    fn chosen(&self) -> impl Iterator<Item = (&'a Name, &'a Change)> {
        self.changes.files.iter().filter(|(path, _)| self.selection.covers(&Subject::File((*path).clone())))
    }

    /// The files to show one by one, and a line for each ignored path and each git folder that has others.
    fn sort_files(&self) -> (Vec<(&'a Name, &'a Change)>, Vec<String>) {
        let scope = &self.changes.scope;
        let (mut on_host, tracked) = (Ignores::new(&HOST, scope), Tracked::default());
        // The agent's own rules count only for files that it added, and are themselves shown.
        let staged = |path: &std::path::Path| {
            self.changes.files.get(path.as_os_str()).and_then(|change| self.changes.content(change, 1 << 20))
        };
        let mut after = Ignores::new(&HOST, scope).with(&staged);
        // The repositories that come or go as a whole.
        let whole = self.changes.repositories.iter().filter(|(_, it)| it.edits.contains_key(&Item::Repository));
        let whole = BTreeSet::from_iter(whole.map(|(folder, _)| &**folder));
        let (mut files, mut summed) = (Vec::new(), BTreeMap::<(&str, Name), usize>::new());
        for (path, change) in self.chosen().filter(|(_, change)| !change.is_folder()) {
            let hold = self.verdict.classified.get(&Subject::File(path.clone()));
            let is_flagged = hold.is_some_and(|hold| hold.reason != Reason::RemovesRepository);
            let in_git = path.ancestors().skip(1).find(|folder| whole.contains(folder));
            let ignores = if change.old.is_none() { &mut after } else { &mut on_host };
            let is_named = |top: &Name| self.selection.paths.iter().any(|named| named.starts_with(top));
            let ignored = ignores
                .outermost(path, false)
                .filter(|top| !is_named(top) && (change.old.is_none() || tracked.id(path).is_none()));
            match in_git.map(|folder| ("git", Name::of(folder))).or(ignored.map(|top| ("ignored", top))) {
                Some(key) if !is_flagged => *summed.entry(key).or_default() += 1,
                _ => files.push((path, change)),
            }
        }
        (
            files,
            summed.iter().map(|((kind, top), number)| self.line(kind, top, &count(*number, "changed file"))).collect(),
        )
    }

    fn pair_renames(&self, files: Vec<(&'a Name, &'a Change)>) -> Vec<Entry<'a>> {
        let is_sound = |path: &Name| !self.verdict.classified.contains_key(&Subject::File(path.clone()));
        let origins = exact_renames(self.changes, files.iter().copied().filter(|(path, _)| is_sound(path)));
        let moved: BTreeSet<&Name> = origins.values().copied().collect();
        let files = files.into_iter().filter(|(path, _)| !moved.contains(path));
        files.map(|(path, change)| Entry { path, change, renames: origins.get(path).copied() }).collect()
    }

    fn name(&self, entry: &Entry<'_>) -> String {
        entry.renames.map(|from| format!("{} -> ", self.relative(from))).unwrap_or_default()
            + &self.relative(entry.path)
    }

    fn patch(&self, entry: &Entry<'_>) -> Vec<u8> {
        let scope = &self.changes.scope;
        if let Some(from) = entry.renames {
            return patch::rename(scope.relative(from), scope.relative(entry.path));
        }
        let (old, new) = sides(self.changes, entry.path, entry.change);
        patch::patch(scope.relative(entry.path), old.as_ref(), new.as_ref())
    }

    fn stat_line(&self, entry: &Entry<'_>) -> String {
        let (old, new) = sides(self.changes, entry.path, entry.change);
        let verb = match (&old, &new) {
            _ if entry.renames.is_some() => "renamed",
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "changed",
        };
        let details = entry.renames.is_none().then(|| format!("  {}", patch::stat(old.as_ref(), new.as_ref())));
        let remark = self.remark(&Subject::File(entry.path.clone())).map(|remark| format!("  ! {remark}"));
        format!("{verb:8} {}{}{}", self.name(entry), details.unwrap_or_default(), remark.unwrap_or_default())
    }

    /// Folders that no file speaks for.
    fn folder_lines(&self) -> Vec<String> {
        let (files, mut ignores) = (&self.changes.files, Ignores::new(&HOST, &self.changes.scope));
        let mut lines = Vec::new();
        for (path, change) in self.chosen().filter(|(_, change)| change.is_folder()) {
            let is_spoken_for = crate::host::name::inside(files, path).next().is_some()
                || path.ancestors().any(|above| self.changes.repositories.contains_key(above.as_os_str()))
                || path.parent().is_some_and(|above| ignores.is_ignored(above, true));
            let what = match (change.old, change.new) {
                (Some(_), Some(new)) => format!("mode {:o}", new.mode),
                _ if is_spoken_for => continue,
                (None, _) => "added".to_owned(),
                (_, None) => "deleted".to_owned(),
            };
            lines.push(self.line("folder", path, &what));
        }
        lines
    }

    fn git_lines(&self, has_patches: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for (folder, repository) in &self.changes.repositories {
            let (mut staged, mut tips) = (BTreeMap::<Name, usize>::new(), Vec::new());
            for (item, edit) in &repository.edits {
                let subject = Subject::git(folder, item);
                let is_flagged = self.verdict.classified.contains_key(&subject);
                match item {
                    _ if !self.selection.covers(&subject) => continue,
                    Item::Entry { .. } if !is_flagged || repository.is_replaced => {
                        *staged.entry(subject.path()).or_default() += 1
                    }
                    _ => {
                        let remark = self.remark(&subject).map(|remark| format!("  ! {remark}")).unwrap_or_default();
                        lines.push(self.line(
                            "git",
                            &subject.path(),
                            &format!("{}{remark}", inert_line(&describe(item, edit))),
                        ));
                    }
                }
                match item {
                    Item::Entry { path, .. } if is_flagged && has_patches => {
                        lines.extend(self.staged_lines(folder, repository, path, edit))
                    }
                    Item::Entry { .. } => {}
                    _ => tips.extend(edit.needs(item)),
                }
            }
            lines
                .extend(staged.iter().map(|(index, number)| self.line("git", index, &count(*number, "staged change"))));
            lines.extend(self.commit_lines((folder, repository), &tips, has_patches));
        }
        lines
    }

    /// A protected file that is staged, unless it is shown as a file.
    fn staged_lines(&self, folder: &Name, repository: &RepositoryChange, path: &Name, edit: &Edit) -> Vec<String> {
        let is_shown = |id: &str| {
            let files = repository.tops.values().filter_map(|top| self.changes.files.get(&top.child(path)));
            files.filter_map(|file| self.changes.content(file, MAX_BYTES)).any(|it| HashKind::is_blob(id, &it))
        };
        let stages = Value::stages(edit.new.as_ref()).iter().filter(|stage| !is_shown(&stage.id));
        let blobs = stages.filter_map(|stage| self.changes.quarantine(folder).blob(repository.hash, &stage.id).ok());
        blobs.flat_map(|blob| inert_lines(&blob)).map(|line| format!("    +{line}")).collect()
    }

    /// The new commits. Those that the files do not show, or that are held, come with their own patches.
    fn commit_lines(&self, (folder, repository): Repository<'_>, tips: &[String], has_patches: bool) -> Vec<String> {
        let (quarantine, host) = (self.changes.quarantine(folder), self.verdict.hosts.get(folder));
        let known =
            [host.map(|host| host.snapshot.branch_tips()).unwrap_or_default(), repository.start_tips.clone()].concat();
        let is_sound = |item: &Item| !self.verdict.classified.contains_key(&Subject::git(folder, item));
        let heads = repository.edits.iter().filter(|(item, _)| matches!(item, Item::Head { .. }) && is_sound(item));
        let heads = if has_patches { heads.flat_map(|(item, edit)| edit.needs(item)).collect() } else { tips.to_vec() };
        let format = ["--format=commit   %H  %s", "--max-count=200"];
        let logs = [
            quarantine.log(repository.hash, &format, &heads, &known),
            if has_patches { self.unshown((folder, repository), &heads, &known) } else { Ok(Vec::new()) },
            quarantine.log(repository.hash, &[format[0], format[1], "--cc"], tips, &[known, heads].concat()),
        ];
        let failure =
            |error: String| format!("{:8} cannot list the commits in {}: {}", "git", shown(folder), inert_line(&error));
        let lines =
            |log: Result<Vec<u8>>| log.map_or_else(|error| vec![failure(error.to_string())], |log| inert_lines(&log));
        logs.into_iter().flat_map(lines).filter(|line| !line.is_empty()).collect()
    }

    /// The patches of the commits up to `heads` for each path at which they end otherwise than the work file does.
    fn unshown(&self, (folder, repository): Repository<'_>, heads: &[String], known: &[String]) -> Result<Vec<u8>> {
        let quarantine = self.changes.quarantine(folder);
        let commits = quarantine.new_commits(repository.hash, heads, known)?;
        let last: BTreeMap<&Name, &String> =
            commits.iter().flat_map(|commit| &commit.touches).map(|touch| (&touch.path, &touch.id)).collect();
        let is_shown = |path: Name, id: &str| match self.changes.files.get(&path) {
            Some(file) if file.new.is_none() => id.is_empty(),
            Some(file) => self.changes.content(file, MAX_BYTES).is_none_or(|content| HashKind::is_blob(id, &content)),
            None if id.is_empty() => HOST.kind(&path).is_none(),
            None => HOST.read(&path, MAX_BYTES).is_ok_and(|content| HashKind::is_blob(id, &content)),
        };
        let unshown =
            last.into_iter().filter(|(path, id)| !repository.tops.values().any(|top| is_shown(top.child(path), id)));
        let unshown = Vec::from_iter(unshown.map(|(path, _)| path.clone()));
        if unshown.is_empty() {
            return Ok(Vec::new());
        }
        // So many would not fit on a command line, and all are shown instead.
        let paths =
            unshown.iter().filter(|_| unshown.len() < 200).map(|path| path.to_str()).collect::<Option<Vec<_>>>();
        let args = ["--format=commit   %H  has other versions than the files above:", "--cc", "--full-history", "--"];
        quarantine.log(repository.hash, &[&args[..], &paths.unwrap_or_default()].concat(), heads, known)
    }
}

fn inert_lines(text: &[u8]) -> Vec<String> {
    text.lines().map(|line| crate::host::text::inert(&line.to_str_lossy()).into_owned()).collect()
}

fn describe(item: &Item, edit: &Edit) -> String {
    let joined = |lines: &[Name]| Vec::from_iter(lines.iter().map(Name::text)).join(", ");
    let value = match &edit.new {
        None => "deleted".to_owned(),
        Some(Value::Repository(_)) => "a new repository".to_owned(),
        Some(Value::Ref(Target::Id(id)) | Value::Head { target: Target::Id(id), .. }) => id.clone(),
        Some(Value::Ref(Target::Symbolic(name)) | Value::Head { target: Target::Symbolic(name), .. }) => {
            format!("ref: {}", name.text())
        }
        Some(Value::Lines(lines)) if *item == Item::Stash => count(lines.len(), "stashed change"),
        Some(Value::Lines(lines)) => format!("= {}", joined(lines)),
        Some(Value::Stages(stages)) => {
            Vec::from_iter(stages.iter().map(|stage| format!("{:o} {}", stage.mode, stage.id))).join(", ")
        }
    };
    match item {
        Item::Entry { path, .. } => format!("{}  {value}", quoted("", path)),
        _ => item.key().map_or(value.clone(), |key| format!("{} {value}", key.text())),
    }
}
