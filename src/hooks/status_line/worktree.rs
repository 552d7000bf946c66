//! Counts the files that differ from the index or are untracked. Each folder is opened once, for
//! both its listing and its files' times, and a large tree is shared among threads. gix has a status of
//! its own, which can run the filters that a repository names.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use gix::bstr::ByteSlice;
use gix::index::entry::{Flags, Mode};
use gix::index::{Entry, State};
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag};
use nix::libc::{S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use nix::sys::stat::fstatat;

use super::repository::Repository;

/// A folder's files are shared out in batches of this size, and a thread is worth this many too.
const BATCH: usize = 1000;
/// A larger file with a new time counts as changed without being read.
const COMPARE_LIMIT: u64 = 64 << 20;

/// A folder that holds tracked files.
#[derive(Default)]
struct Folder<'a> {
    /// Empty for the root, and otherwise ends in a slash.
    prefix: &'a [u8],
    parent: usize,
    files: Vec<&'a Entry>,
    subfolders: Vec<&'a [u8]>,
}

/// What a batch found without reading any file.
#[derive(Default)]
struct Found<'a> {
    folder: usize,
    is_gone: bool,
    changed: usize,
    /// Only their content can tell.
    doubtful: Vec<&'a Entry>,
    untracked: Vec<Vec<u8>>,
}

struct Scan<'a> {
    index: &'a State,
    root: &'a Path,
    folders: Vec<Folder<'a>>,
    has_links: bool,
    has_executable_bit: bool,
    ignore_case: bool,
    precompose_unicode: bool,
    trust_ctime: bool,
    list_untracked: bool,
    /// Count each file of an untracked folder.
    list_all: bool,
}

pub fn count(git: &gix::Repository, index: &State, root: &Path) -> Result<usize> {
    let config = git.config_snapshot();
    let file_system = git.filesystem_options()?;
    let scan = Scan {
        index,
        root,
        folders: folders(index),
        has_links: file_system.symlink,
        has_executable_bit: file_system.executable_bit,
        ignore_case: file_system.ignore_case,
        precompose_unicode: file_system.precompose_unicode,
        trust_ctime: config.boolean("core.trustCTime") != Some(false),
        list_untracked: config.boolean("status.showUntrackedFiles") != Some(false),
        list_all: config.string("status.showUntrackedFiles").is_some_and(|value| value == "all"),
    };
    let mut batches = scan.run();
    let mut gone = vec![false; scan.folders.len()];
    batches.iter().for_each(|found| gone[found.folder] |= found.is_gone);
    let mut count = 0;
    for (number, folder) in scan.folders.iter().enumerate() {
        // What was seen through a link to a folder is not the tracked files.
        gone[number] |= gone[folder.parent];
        count += if gone[number] { folder.files.iter().filter(|entry| !is_exempt(entry)).count() } else { 0 };
    }
    batches.retain(|found| !gone[found.folder]);
    for found in &batches {
        count += found.changed;
        for entry in &found.doubtful {
            count += usize::from(scan.content_differs(git, entry)?);
        }
    }
    let untracked: Vec<_> = batches.into_iter().flat_map(|found| found.untracked).collect();
    Ok(count + if untracked.is_empty() { 0 } else { scan.count_untracked(git, untracked)? })
}

fn is_exempt(entry: &Entry) -> bool {
    entry.flags.intersects(Flags::SKIP_WORKTREE | Flags::ASSUME_VALID)
}

/// The index as a list of folders, each after its parent.
fn folders(index: &State) -> Vec<Folder<'_>> {
    let mut folders = vec![Folder::default()];
    let mut current = 0;
    let mut previous: &[u8] = b"";
    for entry in index.entries() {
        let path = entry.path(index).as_bytes();
        // A conflict has an entry for each side.
        if std::mem::replace(&mut previous, path) == path {
            continue;
        }
        while !path.starts_with(folders[current].prefix) {
            current = folders[current].parent;
        }
        while let Some(length) = path[folders[current].prefix.len()..].find_byte(b'/') {
            let start = folders[current].prefix.len();
            folders[current].subfolders.push(&path[start..start + length]);
            folders.push(Folder { prefix: &path[..=start + length], parent: current, ..Folder::default() });
            current = folders.len() - 1;
        }
        folders[current].files.push(entry);
    }
    folders
}

impl<'a> Scan<'a> {
    fn absolute(&self, path: &[u8]) -> std::path::PathBuf {
        self.root.join(OsStr::from_bytes(path))
    }

    fn run(&self) -> Vec<Found<'a>> {
        let starts = |(number, folder): (usize, &Folder)| {
            (0..folder.files.len().max(1)).step_by(BATCH).map(move |start| (number, start))
        };
        let batches: Vec<(usize, usize)> = self.folders.iter().enumerate().flat_map(starts).collect();
        let next = AtomicUsize::new(0);
        let work = || -> Vec<Found> {
            let taken = std::iter::from_fn(|| batches.get(next.fetch_add(1, Ordering::Relaxed)));
            taken.map(|(folder, start)| self.batch(*folder, *start)).collect()
        };
        crate::host::threads::share(self.index.entries().len() / BATCH + 1, work).into_iter().flatten().collect()
    }

    fn batch(&self, number: usize, start: usize) -> Found<'a> {
        let folder = &self.folders[number];
        let mut found = Found { folder: number, ..Found::default() };
        let path = self.absolute(folder.prefix.strip_suffix(b"/").unwrap_or_default());
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let Ok(mut dir) = Dir::open(&path, flags, nix::sys::stat::Mode::empty()) else {
            return Found { is_gone: true, ..found };
        };
        let name_of = |entry: &Entry| &entry.path(self.index).as_bytes()[folder.prefix.len()..];
        for entry in folder.files.iter().skip(start).take(BATCH).filter(|entry| !is_exempt(entry)) {
            let stat = fstatat(&dir, name_of(entry), AtFlags::AT_SYMLINK_NOFOLLOW);
            match stat.map_or(Some(true), |stat| self.stat_differs(entry, &stat)) {
                Some(differs) => found.changed += usize::from(differs),
                None => found.doubtful.push(entry),
            }
        }
        if start == 0 && self.list_untracked {
            let files: HashSet<_> = folder.files.iter().map(|entry| self.fold(name_of(entry))).collect();
            let subfolders: HashSet<_> = folder.subfolders.iter().map(|name| self.fold(name)).collect();
            for child in dir.iter().flatten() {
                let name = child.file_name().to_bytes();
                let folded = self.fold(name);
                if matches!(name, b"." | b".." | b".git") || files.contains(&folded) {
                    continue;
                }
                let path = [folder.prefix, name].concat();
                let is_folder = || match child.file_type() {
                    Some(kind) => kind == nix::dir::Type::Directory,
                    None => self.absolute(&path).symlink_metadata().is_ok_and(|file| file.is_dir()),
                };
                if !(subfolders.contains(&folded) && is_folder()) {
                    found.untracked.push(path);
                }
            }
        }
        found
    }

    /// `name` as the file system compares it.
    fn fold<'n>(&self, name: &'n [u8]) -> Cow<'n, [u8]> {
        let mut name = Cow::Borrowed(name);
        if self.precompose_unicode && !name.is_ascii() {
            name = gix::utils::str::precompose(name.to_str_lossy()).as_bytes().to_vec().into();
        }
        if self.ignore_case { name.to_ascii_lowercase().into() } else { name }
    }

    /// `None` if only the content can tell. Owner and inode are left out: a jail's mounts change them.
    fn stat_differs(&self, entry: &Entry, stat: &nix::sys::stat::FileStat) -> Option<bool> {
        let same_kind = match stat.st_mode & S_IFMT {
            S_IFDIR => entry.mode.is_submodule(),
            S_IFLNK => entry.mode == Mode::SYMLINK,
            S_IFREG if entry.mode == Mode::SYMLINK => !self.has_links,
            S_IFREG if !self.has_executable_bit => !entry.mode.is_submodule(),
            S_IFREG => entry.mode == if stat.st_mode & 0o100 == 0 { Mode::FILE } else { Mode::FILE_EXECUTABLE },
            _ => false,
        };
        if !same_kind || entry.stage_raw() != 0 || entry.flags.contains(Flags::INTENT_TO_ADD) {
            return Some(true);
        }
        // git writes a size of zero to mean "look again".
        if entry.mode.is_submodule() || (entry.stat.size == 0 && !entry.id.is_empty_blob()) {
            return None;
        }
        if entry.stat.size != stat.st_size as u32 {
            return Some(true);
        }
        let (modified, touched) = (entry.stat.mtime, entry.stat.ctime);
        let same_times = (modified.secs, modified.nsecs) == (stat.st_mtime as u32, stat.st_mtime_nsec as u32)
            && (!self.trust_ctime
                || (touched.secs, touched.nsecs) == (stat.st_ctime as u32, stat.st_ctime_nsec as u32));
        // A file as young as the index may have been written again within the same tick.
        let written = self.index.timestamp();
        let is_older = (i64::from(modified.secs), modified.nsecs) < (written.unix_seconds(), written.nanoseconds());
        (same_times && is_older).then_some(false)
    }

    fn content_differs(&self, git: &gix::Repository, entry: &Entry) -> Result<bool> {
        let path = self.absolute(entry.path(self.index));
        if entry.mode.is_submodule() {
            // An index that names `.` or `..` would lead round in a circle.
            let descends = path.canonicalize().is_ok_and(|real| real.starts_with(self.root) && real != self.root);
            let submodule = Repository::at(&path).filter(|_| descends);
            return submodule.map_or(Ok(false), |submodule| submodule.differs_from(entry.id));
        }
        let content = match fs::read_link(&path) {
            Ok(target) => Ok(target.into_os_string().into_encoded_bytes()),
            Err(_) => fs::File::open(&path).and_then(|file| crate::host::files::read_limited(file, COMPARE_LIMIT)),
        };
        let Ok(content) = content else { return Ok(true) };
        let differs = |data: &[u8]| -> Result<bool> {
            Ok(gix::objs::compute_hash(git.object_hash(), gix::objs::Kind::Blob, data)? != entry.id)
        };
        // The size is the one that git recorded, so a match without the CRs means that git took them off.
        Ok(differs(&content)? && (!content.contains_str("\r\n") || differs(&content.replace("\r\n", "\n"))?))
    }

    /// As in git, a new folder counts once, and only if it holds something that is not ignored.
    fn count_untracked(&self, git: &gix::Repository, paths: Vec<Vec<u8>>) -> Result<usize> {
        let mut excludes = git.excludes(self.index, None, Default::default())?;
        let mut count = 0;
        for path in paths {
            let mut pending = vec![path];
            while let Some(path) = pending.pop() {
                let absolute = self.absolute(&path);
                let Ok(kind) = absolute.symlink_metadata().map(|file| file.file_type()) else { continue };
                let mode = if kind.is_dir() { Mode::DIR } else { Mode::FILE };
                if excludes.at_entry(path.as_bstr(), Some(mode))?.is_excluded() {
                    continue;
                }
                if kind.is_file() || kind.is_symlink() || gix::discover::is_git(&absolute.join(".git")).is_ok() {
                    count += 1;
                    if !self.list_all {
                        break;
                    }
                } else {
                    let names = fs::read_dir(absolute).into_iter().flatten().flatten().map(|child| child.file_name());
                    pending.extend(
                        names.filter(|name| name != ".git").map(|name| [&path[..], b"/", name.as_bytes()].concat()),
                    );
                }
            }
        }
        Ok(count)
    }
}
