//! The published list of files that git, editors and agents run by themselves, and where they lie.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git;
use super::nolink::{self, Kind};
use super::tree::Tree;

enum Shape {
    File,
    Folder,
    /// A folder in which only these are protected.
    Holding(&'static [&'static str]),
}

/// docs/review.md publishes this list, with git's files.
const LIST: [(&str, Shape); 9] = [
    (".env", Shape::File),
    (".envrc", Shape::File),
    (".mcp.json", Shape::File),
    (".codex", Shape::Folder),
    (".claude", Shape::Holding(&["settings.json", "settings.local.json", "settings*.json", "hooks"])),
    (".cursor", Shape::Holding(&["mcp.json", "hooks.json"])),
    (".gemini", Shape::Holding(&["settings.json"])),
    (".vscode", Shape::Holding(&["tasks.json", "settings.json", "mcp.json"])),
    (".zed", Shape::Holding(&["tasks.json", "settings.json"])),
];

/// What git obeys in a repository's own folder.
pub const GIT_FILES: [&str; 5] = ["config", "config.worktree", "commondir", "gitdir", "hooks"];

pub fn notable_names() -> impl Iterator<Item = &'static str> {
    LIST.iter().map(|(name, _)| *name).chain([".git", "HEAD"])
}

/// Case is ignored throughout, because some filesystems ignore it.
pub fn is_notable(name: &OsStr) -> bool {
    matches!(name.as_bytes().first(), Some(b'.' | b'H' | b'h'))
        && notable_names().any(|notable| name.eq_ignore_ascii_case(notable))
}

pub fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|last| last.eq_ignore_ascii_case(name))
}

fn shape(name: &OsStr) -> Option<&'static Shape> {
    LIST.iter().find(|(listed, _)| name.eq_ignore_ascii_case(listed)).map(|(_, shape)| shape)
}

/// Whether this names a folder in which only some files are protected.
pub fn is_protected_in_part(path: &Path) -> bool {
    is_named(path, ".git") || matches!(path.file_name().and_then(shape), Some(Shape::Holding(_)))
}

fn matches(patterns: &[&str], name: &OsStr) -> bool {
    patterns.iter().any(|pattern| git::glob_matches(pattern.as_bytes(), name.as_bytes(), true))
}

/// Whether `path`, relative to a workspace, is on the list by its spelling. Git's files are not judged here.
pub fn is_listed(path: &Path, kind: Kind) -> bool {
    let parts: Vec<&OsStr> = path.iter().collect();
    parts.iter().enumerate().any(|(index, part)| match (shape(part), parts.get(index + 1)) {
        (None, _) | (Some(Shape::File), Some(_)) => false,
        (Some(Shape::Holding(names)), Some(next)) => matches(names, next),
        (Some(Shape::Folder), Some(_)) => true,
        (Some(_), None) => kind != Kind::Folder && !is_package_env(path),
    })
}

/// Whether `path`, relative to a workspace, belongs to an installed package. A package manager must
/// be able to remove those, and some hard-link them, so no mount can guard them.
pub fn is_in_package(path: &Path) -> bool {
    path.iter().any(|part| part == "node_modules")
}

fn is_package_env(path: &Path) -> bool {
    is_named(path, ".env") && is_in_package(path)
}

/// The protected paths that exist in some trees.
#[derive(Debug, Default)]
pub struct Inventory {
    pub paths: BTreeSet<PathBuf>,
    /// Git's own folders.
    pub repositories: BTreeSet<PathBuf>,
    /// The folders that have a `.git`.
    pub checkouts: Vec<PathBuf>,
    /// Protected paths that lead through a link in `paths`.
    pub beyond_links: Vec<PathBuf>,
}

impl Inventory {
    pub fn add(&mut self, root: &Path, tree: &Tree) {
        for (path, kind) in &tree.notable {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { continue };
            match (shape(name), kind) {
                // A Python environment is often called `.env`.
                (Some(Shape::File), Kind::Folder) => {}
                (Some(Shape::Holding(names)), Kind::Folder) => {
                    let entries = nolink::list(path).unwrap_or_default().into_iter();
                    self.paths
                        .extend(entries.filter(|(name, _)| matches(names, name)).map(|(name, _)| path.join(name)));
                }
                (Some(Shape::Holding(names)), Kind::Link) => {
                    self.paths.insert(path.clone());
                    self.beyond_links
                        .extend(names.iter().filter(|name| !name.contains('*')).map(|name| path.join(name)));
                }
                (Some(Shape::Holding(_)), _) => {}
                (Some(_), _) if is_package_env(path.strip_prefix(root).unwrap_or(path)) => {}
                (Some(_), _) => self.paths.extend([path.clone()]),
                (None, Kind::Folder) if is_named(path, ".git") => {
                    self.checkouts.push(folder.to_owned());
                    self.add_repository(path);
                }
                (None, _) if is_named(path, ".git") => {
                    self.checkouts.push(folder.to_owned());
                    self.paths.insert(path.clone());
                }
                // Git takes any folder with these for a repository, whatever its name.
                (None, _) if !self.repositories.contains(folder) && git::looks_like_repository(folder) => {
                    self.add_repository(folder);
                }
                (None, _) => {}
            }
        }
    }

    fn add_repository(&mut self, folder: &Path) {
        self.repositories.insert(folder.to_owned());
        let Ok(open) = nolink::open_folder(folder) else { return };
        let kind = |name: &str| nolink::node_in(&open, name.as_ref()).ok().map(|node| node.kind);
        let files = GIT_FILES.into_iter().filter(|name| kind(name).is_some());
        let detours = git::NESTS.into_iter().filter(|name| kind(name) == Some(Kind::Link));
        self.paths.extend(files.chain(detours).map(|name| folder.join(name)));
    }
}
