//! Which paths git ignores, by the ignore files in a tree.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use gix::bstr::ByteSlice;
use gix::ignore::Search;

use super::scope::{Scope, glob_escaped};
use crate::host::name::Name;
use crate::host::tree::Tree;

const MAX_BYTES: u64 = 1 << 20;

/// What matches `path` in a line of an ignore file.
pub fn pattern_for(path: &Path) -> Vec<u8> {
    glob_escaped(path).replace("\n", "?").replace(" ", "\\ ")
}

/// Reads each ignore file once, so it should not outlive a change to one.
pub struct Ignores<'a> {
    tree: &'a Tree,
    scope: &'a Scope,
    /// Gives the ignore files that differ from the tree's.
    changed: Option<Changed<'a>>,
    folders: HashMap<Name, Rc<Folder>>,
}

type Changed<'a> = &'a dyn Fn(&Path) -> Option<Vec<u8>>;

#[derive(Default)]
struct Folder {
    /// The ignored folder that this one is, or lies in.
    ignored: Option<Name>,
    /// The patterns that hold in it, each with the folder that they start from, the weakest first.
    patterns: Vec<(Name, Rc<Search>)>,
}

impl Folder {
    fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let verdict = |(top, search): &(Name, Rc<Search>)| {
            let inner = path.as_os_str().as_bytes().get(top.bytes().len() + 1..)?.as_bstr();
            let found =
                search.pattern_matching_relative_path(inner, Some(is_folder), gix::glob::pattern::Case::Sensitive);
            Some(!found?.pattern.is_negative())
        };
        self.patterns.iter().rev().find_map(verdict).unwrap_or(false)
    }

    fn add(&mut self, top: &Path, patterns: &[u8]) {
        let mut search = Search::default();
        if !patterns.is_empty() && search.add_patterns_buffer(patterns, "", None, Default::default()).is_ok() {
            self.patterns.push((Name::of(top), Rc::new(search)));
        }
    }
}

impl<'a> Ignores<'a> {
    pub fn new(tree: &'a Tree, scope: &'a Scope) -> Ignores<'a> {
        Ignores { tree, scope, changed: None, folders: HashMap::new() }
    }

    pub fn with(self, changed: Changed<'a>) -> Ignores<'a> {
        Ignores { changed: Some(changed), ..self }
    }

    /// The outermost ignored path that `path` is, or lies in.
    pub fn outermost(&mut self, path: &Path, is_folder: bool) -> Option<Name> {
        let above = self.folder(path.parent()?);
        above.ignored.clone().or_else(|| above.ignores(path, is_folder).then(|| Name::of(path)))
    }

    pub fn is_ignored(&mut self, path: &Path, is_folder: bool) -> bool {
        self.outermost(path, is_folder).is_some()
    }

    /// Whether git could track `path` in the checkout at `top`: it is not ignored, git's own, or in another checkout.
    pub fn is_source_of(
        &mut self,
        top: &Name,
        (path, is_folder): (&Name, bool),
        exists: impl Fn(&Name) -> bool,
    ) -> bool {
        let mut between = path.ancestors().take_while(|above| *above != &**top);
        path.starts_with(top)
            && !between.any(|above| above.ends_with(".git") || exists(&Name::of(above).child(".git")))
            && !self.is_ignored(path, is_folder)
    }

    /// As [`Ignores::is_ignored`] for a file, also in a checkout that lies in an ignored folder.
    pub fn is_within_ignored(&mut self, path: &Path) -> bool {
        let inside = Vec::from_iter(path.ancestors().take_while(|above| *above != self.scope.workspace()));
        inside.into_iter().rev().any(|above| self.is_ignored(above, above != path))
    }

    fn folder(&mut self, path: &Path) -> Rc<Folder> {
        if let Some(folder) = self.folders.get(path.as_os_str()) {
            return folder.clone();
        }
        let (tree, changed, mut folder) = (self.tree, self.changed, Folder::default());
        let read = |name: &str| {
            let file = path.join(name);
            changed.and_then(|changed| changed(&file)).or_else(|| tree.read(&file, MAX_BYTES).ok()).unwrap_or_default()
        };
        if path.starts_with(self.scope.workspace()) && !path.ends_with(".git") {
            // The rules of the repository around a checkout do not reach into it.
            if path == self.scope.workspace() || tree.kind(&path.join(".git")).is_some() {
                folder.add(path, self.scope.ignore_patterns.as_bytes());
                folder.add(path, &read(".git/info/exclude"));
            } else {
                folder.ignored = self.outermost(path, true);
                folder.patterns = path.parent().map(|above| self.folder(above).patterns.clone()).unwrap_or_default();
            }
            if folder.ignored.is_none() {
                folder.add(path, &read(".gitignore"));
            }
        }
        self.folders.entry(Name::of(path)).or_insert(Rc::new(folder)).clone()
    }
}
