//! One file's change, as a patch in git's format.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, ChangeTag, DiffOp};

use crate::host::node::{Kind, Node};
use crate::host::text::inert_line;

/// A larger file is shown as binary.
pub const MAX_BYTES: u64 = 16 << 20;
/// Past this, a file's patch is still right but no longer the shortest.
const TIME_PER_FILE: Duration = Duration::from_secs(1);

/// One side of a file's patch.
#[derive(PartialEq, Eq, Hash)]
pub struct Side {
    pub mode: u32,
    /// Absent if it is too large.
    pub content: Option<Vec<u8>>,
}

impl Side {
    pub fn new(node: &Node, content: Option<Vec<u8>>) -> Side {
        Side { mode: if node.kind == Kind::Link { 0o120000 } else { 0o100000 | node.mode }, content }
    }
}

/// A name as git writes it, so that no name can pass for a line of the patch.
pub fn quoted(prefix: &str, path: &Path) -> String {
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
    let content = side.map_or(Some(&[][..]), |side| side.content.as_deref()).filter(|bytes| !bytes.contains(&0))?;
    Some(content.split_inclusive(|&byte| byte == b'\n').collect())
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

/// A file that becomes a link, or the reverse, is removed and added.
pub fn patch(path: &Path, old: Option<&Side>, new: Option<&Side>) -> Vec<u8> {
    match (old, new) {
        (None, None) => Vec::new(),
        (Some(old), Some(new)) if old.mode >> 12 != new.mode >> 12 => {
            [file_patch(path, Some(old), None), file_patch(path, None, Some(new))].concat()
        }
        _ => file_patch(path, old, new),
    }
}

pub fn rename(from: &Path, to: &Path) -> Vec<u8> {
    let names = format!("rename from {}\nrename to {}\n", quoted("", from), quoted("", to));
    format!("diff --git {} {}\nsimilarity index 100%\n{names}", quoted("a/", from), quoted("b/", to)).into()
}

/// What `--stat` says after a file's name.
pub fn stat(old: Option<&Side>, new: Option<&Side>) -> String {
    let counts = lines(old).zip(lines(new)).map_or("binary".to_owned(), |(old, new)| {
        let edits = edits(&old, &new);
        let total = |tag| edits.iter().flat_map(|it| it.iter_changes(&old, &new)).filter(|it| it.tag() == tag).count();
        format!("+{} -{}", total(ChangeTag::Insert), total(ChangeTag::Delete))
    });
    match (old, new) {
        (_, Some(new)) if new.mode == 0o120000 => format!("{counts}  link"),
        (Some(old), Some(new)) if old.mode != new.mode => format!("{counts}  mode {:o}", new.mode & 0o7777),
        _ => counts,
    }
}
