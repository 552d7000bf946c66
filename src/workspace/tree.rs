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

use anyhow::{Context, Result};

use super::nolink::{self, Kind, Node, Place, SECOND_NS};
use super::protected;
use crate::store::Store;

const FORMAT_VERSION: u32 = 1;
/// A smaller tree is read faster than its listing is kept.
const ENTRIES_WORTH_KEEPING: usize = 100;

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
fn rows(listing: &[u8]) -> HashMap<&[u8], Row<'_>> {
    let mut rest = listing.strip_prefix(header().as_slice()).unwrap_or_default();
    let next = || {
        let (path, after) = rest.split_at(memchr::memchr(0, rest)?);
        let (inode, after) = after[1..].split_first_chunk()?;
        let (changed, after) = after.split_first_chunk()?;
        let (length, after) = after.split_first_chunk()?;
        let names;
        (names, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some((path, Row { inode: u64::from_le_bytes(*inode), changed_ns: i64::from_le_bytes(*changed), names }))
    };
    std::iter::from_fn(next).collect::<Vec<_>>().into_iter().collect()
}

/// The inode of each folder in a listing of `root`.
pub fn inodes(root: &Path, listing: &[u8]) -> HashMap<PathBuf, u64> {
    rows(listing).into_iter().map(|(path, row)| (root.join(OsStr::from_bytes(path)), row.inode)).collect()
}

struct Walk<'a> {
    root: &'a Path,
    base: OwnedFd,
    known: HashMap<&'a [u8], Row<'a>>,
    /// The device whose ctimes can be relied on.
    dependable: Option<u64>,
    began_ns: i64,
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
            let mut walk = Walk {
                root,
                known: rows(&kept),
                dependable: nolink::is_dependable(&base).then_some(top.device),
                base,
                began_ns: jiff::Timestamp::now().as_nanosecond() as i64,
                may_open,
                records: records.strip_prefix(root).ok(),
                entries_read: 0,
                tree: Tree { listing: header(), ..Tree::default() },
            };
            walk.visit(&mut PathBuf::new())?;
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

impl Walk<'_> {
    fn visit(&mut self, path: &mut PathBuf) -> io::Result<()> {
        let at = if path.as_os_str().is_empty() { Path::new(".") } else { path.as_path() };
        let node = match nolink::node_in(&self.base, at) {
            Ok(node) if node.is_folder() && self.records != Some(path) => node,
            Err(error) if !nolink::is_absent(&error) && error.kind() != ErrorKind::PermissionDenied => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        if is_too_deep(path) || (is_shut(&node) && !self.open_up(path, &node)) {
            self.tree.closed.push(self.root.join(path));
            return Ok(());
        }
        let known = self.known.get(path.as_os_str().as_bytes()).copied();
        let fresh;
        let row = match known {
            Some(row) if (row.inode, row.changed_ns) == (node.inode, node.changed_ns) && self.is_settled(&node) => row,
            _ => {
                fresh = match self.read(at) {
                    Ok(names) => names,
                    Err(error) if nolink::is_absent(&error) => return Ok(()),
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        self.tree.closed.extend((node.mode & 0o011 != 0).then(|| self.root.join(path)));
                        return Ok(());
                    }
                    Err(error) => return Err(error),
                };
                let changed_ns = if self.is_settled(&node) { node.changed_ns } else { 0 };
                Row { inode: node.inode, changed_ns, names: &fresh }
            }
        };
        let (inode, changed, length) =
            (row.inode.to_le_bytes(), row.changed_ns.to_le_bytes(), (row.names.len() as u32).to_le_bytes());
        for part in [path.as_os_str().as_bytes(), b"\0", &inode, &changed, &length, row.names] {
            self.tree.listing.extend_from_slice(part);
        }
        for (code, name) in row.names.split(|&byte| byte == 0).filter_map(<[u8]>::split_first) {
            let (name, kind) = (OsStr::from_bytes(name), KINDS[usize::from(code & 3)]);
            path.push(name);
            if protected::is_notable(name) {
                self.tree.notable.push((self.root.join(&path), kind));
            }
            if kind == Kind::Folder && !super::git::is_storage(path) {
                self.visit(path)?;
            }
            path.pop();
        }
        Ok(())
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

    /// Whether the next change is sure to get another ctime: the clock of files moves in ticks.
    fn is_settled(&self, node: &Node) -> bool {
        let tick = if node.changed_ns % SECOND_NS == 0 { 2 * SECOND_NS } else { SECOND_NS / 50 };
        self.dependable == Some(node.device) && node.changed_ns > 0 && node.changed_ns < self.began_ns - tick
    }

    fn open_up(&self, path: &Path, node: &Node) -> bool {
        let path = self.root.join(path);
        (self.may_open)(&path) && Place::of(&path).and_then(|place| place.set_mode(node.mode | 0o500)).is_ok()
    }
}
