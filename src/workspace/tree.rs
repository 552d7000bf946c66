//! Finding the names that matter in a whole tree, at one `stat` a folder.
//!
//! Adding, removing or renaming an entry moves its folder's ctime, and no program can move it back.
//! So a listing is kept for each workspace, and a folder whose inode and ctime match is not read.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::nolink::{self, Kind, Node, Place, SECOND_NS};
use super::protected;
use crate::store::Store;

const FORMAT_VERSION: u32 = 1;
/// A smaller tree is read faster than its listing is kept.
const ENTRIES_WORTH_KEEPING: usize = 100;

/// Fewer folders are looked at sooner than a thread is started for them.
const FOLDERS_WORTH_A_THREAD: usize = 500;

/// Whether a folder lies past the depth and the length of path that brig handles.
pub fn is_too_deep(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    let max_length = nix::libc::PATH_MAX as usize * 5 / 8;
    bytes.len() > max_length || (bytes.len() > 400 && bytes.iter().filter(|&&byte| byte == b'/').count() > 200)
}

#[derive(Debug, Clone, Default)]
pub struct Tree {
    /// Entries with a name that [`protected::is_notable`].
    pub notable: Vec<(PathBuf, Kind)>,
    /// Folders that could not be looked into, although a jail might get in.
    pub closed: Vec<PathBuf>,
    pub listing: Vec<u8>,
    /// Where to keep the listing, if it is news.
    keep_at: Option<PathBuf>,
}

/// One folder of a listing.
#[derive(Clone, Copy)]
struct Row<'a> {
    path: &'a [u8],
    inode: u64,
    /// Zero if the folder might change again without a new ctime.
    changed_ns: i64,
    /// Its subfolders and notable entries: for each a byte for the kind, the name and a NUL.
    names: &'a [u8],
}

const KINDS: [Kind; 4] = [Kind::File, Kind::Folder, Kind::Link, Kind::Special];

fn header() -> Vec<u8> {
    format!("brig folders {FORMAT_VERSION} {}\n", protected::notable_names().collect::<Vec<_>>().join(" ")).into()
}

/// A row that is cut short is dropped, and its folder is read again.
fn rows(listing: &[u8]) -> impl Iterator<Item = Row<'_>> {
    let mut rest = listing.strip_prefix(header().as_slice()).unwrap_or_default();
    let next = move || {
        let (path, after) = rest.split_at(rest.iter().position(|byte| *byte == 0)?);
        let (inode, after) = after[1..].split_first_chunk()?;
        let (changed, after) = after.split_first_chunk()?;
        let (length, after) = after.split_first_chunk()?;
        let names;
        (names, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(Row { path, inode: u64::from_le_bytes(*inode), changed_ns: i64::from_le_bytes(*changed), names })
    };
    std::iter::from_fn(next)
}

/// The inode of each folder in a listing of `root`.
pub fn inodes(root: &Path, listing: &[u8]) -> HashMap<PathBuf, u64> {
    rows(listing).map(|row| (root.join(OsStr::from_bytes(row.path)), row.inode)).collect()
}

/// Tells which ctimes can be relied on.
#[derive(Clone, Copy)]
struct Clock {
    device: Option<u64>,
    began_ns: i64,
}

impl Clock {
    /// Whether the next change is sure to get another ctime: the clock of files moves in ticks.
    fn is_settled(self, node: &Node) -> bool {
        let tick = if node.changed_ns % SECOND_NS == 0 { 2 * SECOND_NS } else { SECOND_NS / 50 };
        self.device == Some(node.device) && node.changed_ns > 0 && node.changed_ns < self.began_ns - tick
    }
}

fn as_path(path: &[u8]) -> &Path {
    Path::new(if path.is_empty() { ".".as_ref() } else { OsStr::from_bytes(path) })
}

/// The rows whose folders have not changed, looked up on several cores. A row's path may lead through a
/// link by now, but the walk never asks for one that does.
fn unchanged<'a>(listing: &'a [u8], base: &OwnedFd, clock: Clock) -> Vec<Row<'a>> {
    let mut rows = Vec::from_iter(rows(listing));
    let worthwhile = rows.len() / FOLDERS_WORTH_A_THREAD;
    let batches = Mutex::new(rows.chunks_mut(128));
    let check = || {
        for row in std::iter::from_fn(|| crate::locked(&batches).next()).flatten() {
            let is_same = |node: Node| {
                (row.inode, row.changed_ns) == (node.inode, node.changed_ns)
                    && node.is_folder()
                    && clock.is_settled(&node)
                    && !is_shut(&node)
            };
            if !nolink::node_in(base, as_path(row.path)).is_ok_and(is_same) {
                row.changed_ns = 0;
            }
        }
    };
    crate::threads::share(worthwhile, check);
    rows.retain(|row| row.changed_ns != 0);
    rows
}

struct Walk<'a> {
    root: &'a Path,
    base: OwnedFd,
    /// The kept rows that still hold and have not been met, in the order of the walk that listed them.
    ahead: &'a [Row<'a>],
    /// The same by path, made once this walk strays from that order.
    by_path: Option<HashMap<&'a [u8], usize>>,
    unchanged: &'a [Row<'a>],
    clock: Clock,
    may_open: &'a dyn Fn(&Path) -> bool,
    /// brig's own records, if they lie in the tree.
    records: Option<&'a Path>,
    entries_read: usize,
    tree: Tree,
}

fn is_shut(node: &Node) -> bool {
    node.mode & 0o500 != 0o500 && node.owner.0 == rustix::process::geteuid().as_raw()
}

impl Tree {
    /// Walks `root`. A folder that its owner has shut is opened for good if `may_open` allows.
    pub fn walk(store: &Store, root: &Path, may_open: &dyn Fn(&Path) -> bool) -> Result<Tree> {
        let kept_at = store.listings().join(crate::paths::key(root));
        let kept = std::fs::read(&kept_at).unwrap_or_default();
        let records = crate::paths::real(store.root());
        let walk = || -> io::Result<(Tree, usize)> {
            let place = Place::of(root)?;
            let top = place.node()?;
            if is_shut(&top) && may_open(root) {
                place.set_mode(top.mode | 0o500)?;
            }
            let base = nolink::open_folder(root)?;
            let device = nolink::is_dependable(&base).then_some(top.device);
            let clock = Clock { device, began_ns: jiff::Timestamp::now().as_nanosecond() as i64 };
            let unchanged = &unchanged(&kept, &base, clock);
            let mut walk = Walk {
                root,
                base,
                ahead: unchanged,
                by_path: None,
                unchanged,
                clock,
                may_open,
                records: records.strip_prefix(root).ok(),
                entries_read: 0,
                tree: Tree { listing: header(), ..Tree::default() },
            };
            walk.tree.listing.reserve(kept.len());
            walk.visit(&mut Vec::new())?;
            Ok((walk.tree, walk.entries_read))
        };
        let (mut tree, entries_read) = walk().with_context(|| format!("cannot look through {}", root.display()))?;
        // Rewriting a long listing costs more than reading a few folders again.
        let is_news = entries_read > ENTRIES_WORTH_KEEPING.max(kept.len() / 500) && tree.listing != kept;
        tree.keep_at = is_news.then_some(kept_at);
        Ok(tree)
    }

    /// Saves the listing for the next walk, which is only slower without it.
    pub fn keep(&self) {
        if let Some(path) = &self.keep_at {
            let _ = path.parent().map(crate::files::create_private);
            let _ = crate::files::write_atomic(path, &self.listing);
        }
    }
}

impl<'a> Walk<'a> {
    fn unchanged_row(&mut self, path: &[u8]) -> Option<Row<'a>> {
        let rows = self.unchanged;
        if self.ahead.first().is_none_or(|row| row.path != path) {
            let by_path = self.by_path.get_or_insert_with(|| rows.iter().map(|row| row.path).zip(0..).collect());
            self.ahead = &rows[*by_path.get(path)?..];
        }
        self.ahead.split_off_first().copied()
    }

    /// `path` starts from the root, for which it is empty.
    fn visit(&mut self, path: &mut Vec<u8>) -> io::Result<()> {
        if self.records.is_some_and(|records| records.as_os_str().as_bytes() == path) {
            return Ok(());
        }
        let fresh;
        let (inode, changed_ns, names) = match self.unchanged_row(path) {
            Some(row) => (row.inode, row.changed_ns, row.names),
            None => {
                let Some((node, names)) = self.look_into(as_path(path))? else { return Ok(()) };
                fresh = names;
                (node.inode, if self.clock.is_settled(&node) { node.changed_ns } else { 0 }, &fresh[..])
            }
        };
        let (inode, changed, length) =
            (inode.to_le_bytes(), changed_ns.to_le_bytes(), (names.len() as u32).to_le_bytes());
        for part in [&path[..], b"\0", &inode, &changed, &length, names] {
            self.tree.listing.extend_from_slice(part);
        }
        let (length, is_git) = (path.len(), !names.is_empty() && protected::is_named(as_path(path), ".git"));
        for (code, name) in names.split(|&byte| byte == 0).filter_map(<[u8]>::split_first) {
            let kind = KINDS[usize::from(code & 3)];
            path.extend((length > 0).then_some(b'/'));
            path.extend_from_slice(name);
            if protected::is_notable(OsStr::from_bytes(name)) {
                self.tree.notable.push((self.root.join(as_path(path)), kind));
            }
            if kind == Kind::Folder && !(is_git && super::git::is_storage(as_path(path))) {
                self.visit(path)?;
            }
            path.truncate(length);
        }
        Ok(())
    }

    /// The folder at `path` and its names, unless it has gone or is closed.
    fn look_into(&mut self, path: &Path) -> io::Result<Option<(Node, Vec<u8>)>> {
        let node = match nolink::node_in(&self.base, path) {
            Ok(node) if node.is_folder() => node,
            Err(error) if !nolink::is_absent(&error) && error.kind() != ErrorKind::PermissionDenied => {
                return Err(error);
            }
            _ => return Ok(None),
        };
        let root = self.root;
        let absolute = || root.join(path).components().collect::<PathBuf>();
        if is_too_deep(path) || (is_shut(&node) && !self.open_up(&absolute(), &node)) {
            self.tree.closed.push(absolute());
            return Ok(None);
        }
        match self.read(path) {
            Ok(names) => Ok(Some((node, names))),
            Err(error) if nolink::is_absent(&error) => Ok(None),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.tree.closed.extend((node.mode & 0o011 != 0).then(absolute));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let mut names = Vec::new();
        // Opening a folder costs as much as reading several entries.
        self.entries_read += 8;
        nolink::each_entry(nolink::open_folder_in(&self.base, path)?, |name, kind| {
            self.entries_read += 1;
            if kind == Kind::Folder || protected::is_notable(name) {
                names.push(b'0' + kind as u8);
                names.extend_from_slice(name.as_bytes());
                names.push(0);
            }
        })?;
        Ok(names)
    }

    fn open_up(&self, folder: &Path, node: &Node) -> bool {
        (self.may_open)(folder) && Place::of(folder).and_then(|place| place.set_mode(node.mode | 0o500)).is_ok()
    }
}
