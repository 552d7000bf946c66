//! Showing changes: as a patch in git's format, or as one line a file.

use std::collections::HashMap;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::{Duration, Instant};

use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, ChangeTag, DiffOp};

use super::change::{Change, Changes, Standing};
use crate::text::{count, inert_line, shown};
use crate::workspace::git;
use crate::workspace::nolink::{self, Kind, Node, Place};

/// A larger file is shown as binary.
const MAX_TEXT_BYTES: u64 = 16 << 20;
/// Past this, a file's patch is still right but no longer the shortest.
const TIME_PER_FILE: Duration = Duration::from_secs(1);

/// One side of a file's patch.
struct Side {
    mode: u32,
    /// Absent if it cannot be shown.
    text: Option<Vec<u8>>,
}

/// A file as it is shown: its change, and the removal that it is a rename of.
struct Entry<'a> {
    change: &'a Change,
    renames: Option<&'a Change>,
}

fn content(path: &Path, node: &Node) -> Option<Vec<u8>> {
    match node.kind {
        Kind::Link => Some(Place::of(path).ok()?.target().ok()?.into_os_string().into_vec()),
        _ => nolink::read(path, MAX_TEXT_BYTES).ok(),
    }
}

fn side(path: &Path, node: &Node) -> Side {
    let mode = if node.kind == Kind::Link { 0o120000 } else { 0o100000 | node.mode };
    Side { mode, text: content(path, node).filter(|bytes| !bytes.contains(&0)) }
}

/// A name as git writes it, so that no name can pass for a line of the patch.
fn quoted(prefix: &str, path: &Path) -> String {
    let bytes = [prefix.as_bytes(), path.as_os_str().as_bytes()].concat();
    match str::from_utf8(&bytes) {
        Ok(name) if !name.contains(['"', '\\']) && inert_line(name) == name => name.to_owned(),
        _ => {
            let escaped = |&byte: &u8| match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
                _ => format!("\\{byte:03o}"),
            };
            format!("\"{}\"", bytes.iter().map(escaped).collect::<String>())
        }
    }
}

fn lines(side: Option<&Side>) -> Option<Vec<&[u8]>> {
    side.map_or(Some(Vec::new()), |side| Some(side.text.as_ref()?.split_inclusive(|&byte| byte == b'\n').collect()))
}

fn edits(old: &[&[u8]], new: &[&[u8]]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + TIME_PER_FILE))
}

fn file_patch(path: &Path, old: Option<&Side>, new: Option<&Side>) -> Vec<u8> {
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    let modes = match (old, new) {
        (None, Some(new)) => format!("new file mode {:o}\n", new.mode),
        (Some(old), None) => format!("deleted file mode {:o}\n", old.mode),
        (Some(old), Some(new)) if old.mode != new.mode => format!("old mode {:o}\nnew mode {:o}\n", old.mode, new.mode),
        _ => String::new(),
    };
    let mut patch = format!("diff --git {a} {b}\n{modes}").into_bytes();
    let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
    let Some((old, new)) = lines(old).zip(lines(new)) else {
        patch.extend(format!("Binary files {a} and {b} differ\n").bytes());
        return patch;
    };
    if old != new {
        let end = if path.as_os_str().as_bytes().contains(&b' ') { "\t" } else { "" };
        patch.extend(format!("--- {a}{end}\n+++ {b}{end}\n").bytes());
    }
    for hunk in similar::group_diff_ops(edits(&old, &new), 3) {
        patch.extend(format!("{}\n", UnifiedHunkHeader::new(&hunk)).bytes());
        for line in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            patch.extend(line.tag().to_string().bytes());
            patch.extend_from_slice(line.value());
            if !line.value().ends_with(b"\n") {
                patch.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    }
    patch
}

impl Changes {
    /// The patch, a file at a time, after comment lines for what a patch cannot say.
    pub fn patch(&self) -> impl Iterator<Item = Vec<u8>> {
        let entries = self.entries();
        let flagged = entries.iter().filter_map(|entry| Some(format!("{}:{}", self.name(entry), self.remark(entry)?)));
        let notes: String = flagged.chain(self.other_lines()).map(|line| format!("# {line}\n")).collect();
        std::iter::once(notes.into_bytes()).chain(entries.into_iter().map(|entry| self.entry_patch(&entry)))
    }

    /// A line for each file.
    pub fn stat(&self) -> String {
        let line = |entry: &Entry| {
            let (old, new) = self.sides(entry.change);
            let verb = match (&old, &new) {
                _ if entry.renames.is_some() => "renamed",
                (None, _) => "added",
                (_, None) => "deleted",
                _ => "changed",
            };
            let mut details = match lines(old.as_ref()).zip(lines(new.as_ref())) {
                _ if entry.renames.is_some() => String::new(),
                None => "  binary".to_owned(),
                Some((old, new)) => {
                    let edits = edits(&old, &new);
                    let total = |tag| {
                        edits.iter().flat_map(|it| it.iter_changes(&old, &new)).filter(|it| it.tag() == tag).count()
                    };
                    format!("  +{} -{}", total(ChangeTag::Insert), total(ChangeTag::Delete))
                }
            };
            match (old, new) {
                (_, Some(new)) if new.mode == 0o120000 => details += "  link",
                (Some(old), Some(new)) if old.mode != new.mode => details += &format!("  mode {:o}", new.mode & 0o7777),
                _ => {}
            }
            let remark = self.remark(entry).map(|remark| format!("  !{remark}")).unwrap_or_default();
            format!("{verb:8} {}{details}{remark}", self.name(entry))
        };
        let entries = self.entries();
        entries.iter().map(line).chain(self.other_lines()).chain([self.summary()]).map(|line| line + "\n").collect()
    }

    /// The files worth showing, with those that moved unchanged paired up.
    fn entries(&self) -> Vec<Entry<'_>> {
        let shown =
            |change: &&Change| !self.is_bookkeeping(change) && (change.new.is_some() || !self.is_object(&change.path));
        let files: Vec<&Change> = self.files().filter(shown).collect();
        let identity =
            |path: &Path, node: &Node| Some((git::blob_id(&content(path, node)?)?, node.kind as u8, node.mode));
        let is_movable =
            |change: &&&Change| !change.runs && change.old.xor(change.new).is_some_and(|node| node.size > 0);
        let (removed, added): (Vec<&Change>, Vec<&Change>) =
            files.iter().filter(is_movable).partition(|it| it.new.is_none());
        let mut gone: HashMap<_, Vec<&Change>> = HashMap::new();
        for change in removed.into_iter().rev().filter(|_| !added.is_empty()) {
            if let Some(identity) = change.old.and_then(|old| identity(&change.path, &old)) {
                gone.entry(identity).or_default().push(change);
            }
        }
        let mut origins: HashMap<&Path, &Change> = HashMap::new();
        for change in added.into_iter().take(if gone.is_empty() { 0 } else { usize::MAX }) {
            let identity = change.new.and_then(|new| identity(&self.source(&change.path), &new));
            origins.extend(identity.and_then(|it| gone.get_mut(&it)?.pop()).map(|from| (change.path.as_path(), from)));
        }
        let moved: std::collections::HashSet<&Path> = origins.values().map(|from| from.path.as_path()).collect();
        let files = files.into_iter().filter(|change| !moved.contains(change.path.as_path()));
        files.map(|change| Entry { change, renames: origins.get(change.path.as_path()).copied() }).collect()
    }

    fn name(&self, entry: &Entry) -> String {
        let name = |change: &Change| quoted("", self.relative(&change.path));
        entry.renames.map_or_else(|| name(entry.change), |from| format!("{} -> {}", name(from), name(entry.change)))
    }

    fn remark(&self, entry: &Entry) -> Option<String> {
        let conflicts =
            entry.renames.into_iter().chain([entry.change]).any(|it| self.standing(it) == Standing::Conflict);
        let remarks = [(entry.change.runs, " runs by itself"), (conflicts, " you have changed it too")];
        let remarks: Vec<&str> = remarks.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text).collect();
        (!remarks.is_empty()).then(|| remarks.join(";"))
    }

    /// Folders that no file speaks for, and git's history.
    fn other_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, change) in self.list.iter().enumerate().filter(|(_, it)| it.is_folder()) {
            let has_content = self.list.get(index + 1).is_some_and(|next| next.path.parent() == Some(&change.path));
            let what = match (change.old, change.new) {
                (Some(_), None) if change.runs && change.path.ends_with("objects") => {
                    "deleted, with git's history".into()
                }
                _ if self.in_git(&change.path).is_some() => continue,
                (Some(_), Some(new)) => format!("mode {:o}", new.mode),
                _ if has_content => continue,
                (None, _) => "added".to_owned(),
                (_, None) => "deleted".to_owned(),
            };
            lines.push(format!("{:8} {}  {what}", "folder", quoted("", self.relative(&change.path))));
        }
        for (name, value) in &self.refs() {
            lines.push(format!("{:8} {}  {}", "git", shown(name), inert_line(value.as_deref().unwrap_or("deleted"))));
        }
        let others = self.files().filter(|change| self.is_bookkeeping(change) && !self.is_ref(change)).count();
        lines.extend(
            (others > 0).then(|| format!("{:8} {} (objects, index, logs)", "git", count(others, "other file"))),
        );
        lines
    }

    /// What the host has now, and what the agent left.
    fn sides(&self, change: &Change) -> (Option<Side>, Option<Side>) {
        let now = nolink::node(&change.path).ok().flatten().filter(|now| !now.is_folder());
        (now.map(|now| side(&change.path, &now)), change.new.map(|new| side(&self.source(&change.path), &new)))
    }

    fn entry_patch(&self, entry: &Entry) -> Vec<u8> {
        let path = self.relative(&entry.change.path);
        if let Some(from) = entry.renames.map(|from| self.relative(&from.path)) {
            let names = format!("rename from {}\nrename to {}\n", quoted("", from), quoted("", path));
            return format!("diff --git {} {}\nsimilarity index 100%\n{names}", quoted("a/", from), quoted("b/", path))
                .into();
        }
        match self.sides(entry.change) {
            (None, None) => Vec::new(),
            (Some(old), Some(new)) if old.mode >> 12 != new.mode >> 12 => {
                [file_patch(path, Some(&old), None), file_patch(path, None, Some(&new))].concat()
            }
            (old, new) => file_patch(path, old.as_ref(), new.as_ref()),
        }
    }
}
