//! A project folder of one run or one check: a copy of the fixture, or the upper folder of an overlay on it.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::location::SetAside;
use super::walk::{at, copy_one, copy_tree, walk};
use super::{Fixture, Location, overlay};
use crate::host::files::remove_tree;
use crate::host::machine::Machine;
use crate::host::node::{Kind, Node, now_ns};
use crate::host::place::Place;
use crate::host::tree::Tree;
use crate::launch::{make_project, make_projects_folder};
use crate::plan::{Prepared, SetupHome, Trust, fresh_project, project_home};

/// The most links to folders that are followed, one inside the other.
const LINK_DEPTH: usize = 8;

pub struct Folder {
    top: PathBuf,
    pub path: PathBuf,
    pub tree: Tree,
    /// The fixture's files, if this is an overlay on them.
    pub lower: Option<Tree>,
    home: Option<SetupHome>,
    location: Location,
    /// What lay at its path, and comes back once it is removed.
    _set_aside: SetAside,
}

impl Folder {
    /// Without a fixture it is empty. With `is_whole` it is never an overlay.
    pub fn new(machine: &Machine, location: &Location, fixture: Option<&Fixture>, is_whole: bool) -> Result<Folder> {
        let fresh = fresh_project(machine)?;
        let (top, set_aside) = match location {
            Location::Mounted(_) => (fresh, SetAside::default()),
            Location::Real(path) => {
                make_projects_folder(path.parent().unwrap_or(path))?;
                let moved = SetAside::new(path, &fresh);
                (path.clone(), moved.with_context(|| format!("cannot move {} aside", path.display()))?)
            }
        };
        make_project(&top)?;
        let made = Folder::fill(top.clone(), location.clone(), fixture, is_whole);
        let made = made.inspect_err(|_| drop(remove_tree(&top)));
        let folder = made.with_context(|| format!("cannot make {}; make room there, or set TMPDIR", top.display()))?;
        Ok(Folder { _set_aside: set_aside, ..folder })
    }

    fn fill(top: PathBuf, location: Location, fixture: Option<&Fixture>, is_whole: bool) -> io::Result<Folder> {
        let _set_aside = SetAside::default();
        let home = fixture.map(Fixture::home).filter(|home| home.is_dir()).map(SetupHome::Lent);
        let base = fixture.map(|it| Tree::at(&it.files())).transpose()?;
        let copied = fixture.and_then(|fixture| fixture.copied.as_ref()).filter(|_| !is_whole);
        let Some((copied, base)) = copied.zip(base.as_ref()) else {
            let tree = Tree::at(&top)?;
            base.map(|base| copy_tree(&base, &tree, Path::new(""), |_, _| true)).transpose()?;
            return Ok(Folder { path: top.clone(), top, tree, lower: None, home, location, _set_aside });
        };
        let path = top.join("upper");
        [&path, &top.join("work")].into_iter().try_for_each(std::fs::create_dir)?;
        let tree = Tree::at(&path)?;
        for folder in copied {
            copy_one(base, &tree, folder, &base.place(folder)?.node()?)?;
            overlay::make_opaque(&tree, folder)?;
            copy_tree(base, &tree, folder, |_, _| true)?;
        }
        Ok(Folder {
            top,
            path,
            tree,
            lower: Some(Tree::at(&base.real_path(Path::new("")))?),
            home,
            location,
            _set_aside,
        })
    }

    pub fn prepared(&self) -> Prepared {
        Prepared {
            folder: self.path.clone(),
            lower: self.lower.as_ref().map(|lower| lower.real_path(Path::new("")).components().collect()),
            seen_at: self.location.path().to_owned(),
            home: self.home.clone(),
            read_only: Vec::new(),
        }
    }

    /// Where its jail's HOME lies, if that is kept.
    pub(super) fn own_home(&self) -> PathBuf {
        project_home(&self.top)
    }

    /// For a jail that cannot borrow a folder: copies the folders of the set-up's HOME, apart from the agent's own.
    pub fn ready_home(&mut self, agents_folder: &str) -> Result<()> {
        let (Location::Real(_), Some(SetupHome::Lent(lent))) = (&self.location, &self.home) else { return Ok(()) };
        let own = self.own_home();
        let is_wanted = |path: &Path, node: &Node| {
            path.iter().count() > 1 || (node.is_folder() && path != Path::new(agents_folder))
        };
        let copy = || copy_tree(&Tree::at(lent)?, &Tree::create(&own)?, Path::new(""), is_wanted);
        copy().with_context(|| format!("cannot fill {}; make room there, or set TMPDIR", own.display()))?;
        self.home = Some(SetupHome::Kept(own));
        Ok(())
    }

    pub fn remove(self) {
        let _ = (remove_tree(&self.top), remove_tree(&self.own_home()));
    }

    /// Removes what only a running jail needs, apart from the agent's own folder, which has its log.
    pub fn tidy(&self, agents_folder: &str) {
        let _ = self.lower.as_ref().map(|_| remove_tree(&self.top.join("work")));
        let in_home = self.own_home().read_dir().into_iter().flatten().flatten();
        in_home.filter(|entry| entry.file_name() != agents_folder).for_each(|entry| _ = remove_tree(&entry.path()));
    }

    /// Makes `path` a folder, in place of anything else there or above. What a folder there holds stays.
    pub fn make_folder(&self, path: &Path) -> io::Result<()> {
        let mut above = PathBuf::new();
        for name in path {
            above.push(name);
            let (place, kind) = (self.tree.place(&above)?, self.tree.kind(&above));
            if kind == Some(Kind::Folder) {
                continue;
            }
            let below = self.lower.as_ref().map(|lower| lower.node(&above)).transpose()?.flatten();
            place.remove_tree()?;
            place.make_folder(below.filter(Node::is_folder).map(|folder| folder.mode))?;
            if kind.is_some() && self.lower.is_some() {
                overlay::make_opaque(&self.tree, &above)?;
            }
        }
        Ok(())
    }

    /// An empty place for a new file, whatever was there.
    pub fn clear(&self, path: &Path) -> io::Result<Place> {
        self.make_folder(path.parent().unwrap_or(path))?;
        self.tree.place(path).and_then(|place| place.remove_tree().map(|()| place))
    }

    pub fn delete(&self, path: &Path) -> io::Result<()> {
        self.clear(path)?;
        let Some(lower) = self.lower.as_ref() else { return Ok(()) };
        // In a folder that hides the lower one, a whiteout would be listed as a file.
        let mut above = path.ancestors().skip(1);
        let is_covered = above.any(|folder| overlay::is_opaque(&self.tree, folder).unwrap_or(false));
        if is_covered || lower.node(path)?.is_none() { Ok(()) } else { overlay::make_whiteout(&self.tree, path) }
    }

    /// Puts at `path` a copy of `source`, which is `node`.
    pub fn put(&self, path: &Path, source: &Place, node: &Node) -> io::Result<()> {
        match node.kind {
            Kind::Folder => self.make_folder(path).and_then(|()| self.tree.place(path)?.set_mode(node.mode | 0o700)),
            Kind::File | Kind::Link => self.clear(path)?.make_copy(source, node),
            Kind::Special => Ok(()),
        }
        .map_err(|error| at(path, error))
    }

    /// Lays the real folder or file `source` over it, and returns the files that this put there.
    pub fn lay_over(&self, source: &Path, trust: &Trust<'_>) -> io::Result<Vec<PathBuf>> {
        let Some(name) = source.file_name().filter(|_| !source.is_dir()) else {
            return self.lay_folder(source, Path::new(""), trust, LINK_DEPTH);
        };
        self.lay(name.as_ref(), source).map(|_| vec![name.into()])
    }

    fn lay_folder(&self, source: &Path, top: &Path, trust: &Trust<'_>, depth: usize) -> io::Result<Vec<PathBuf>> {
        let mut laid = Vec::new();
        walk(&Tree::at(source)?, Path::new(""), |inner, node| {
            let (path, named) = (top.join(inner), source.join(inner));
            // What a link names on the host is not in the jail, so a shared helper would be missing.
            let target = (node.kind == Kind::Link).then(|| trust.follow(&named)).transpose();
            let target = target.map_err(io::Error::other)?.filter(|it| it.exists() && !named.starts_with(it));
            if !self.lay(&path, target.as_ref().unwrap_or(&named))?.is_folder() {
                laid.push(path);
            } else if let Some(target) = target {
                let depth = depth.checked_sub(1).ok_or_else(|| io::Error::other("its links lead in a circle"))?;
                laid.extend(self.lay_folder(&target, &path, trust, depth)?);
            }
            Ok(true)
        })?;
        Ok(laid)
    }

    /// The copy has the time of now, so that no build takes what the agent built for newer.
    fn lay(&self, path: &Path, source: &Path) -> io::Result<Node> {
        let place = crate::host::tree::HOST.place(source)?;
        let node = Node { modified_ns: now_ns(), ..place.node()? };
        self.put(path, &place, &node).map(|()| node)
    }
}
