//! A layer: the folder in a record that takes the changes meant for one root.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use brig_sandbox::{Access, Backend, Grant};
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::store::Store;
use crate::text::shown;
use crate::workspace::journal;
use crate::workspace::nolink::{self, Kind, Node, Place, SECOND_NS};
use crate::workspace::survey::Survey;
use crate::workspace::tree::{self, Tree};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layer {
    #[serde(with = "journal::path")]
    pub root: PathBuf,
    #[serde(with = "journal::path")]
    dir: PathBuf,
    pub form: Form,
    /// When the session started, for a held layer. The others have it in their [`Origin`].
    #[serde(default)]
    started_ns: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// Holds what was written, and marks what was removed.
    Overlay,
    /// Began as a copy of the whole root.
    Clone,
    /// Holds what the sweep took.
    Held,
}

/// How a layer began. Written last, so a layer without one was never in a jail.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// By the clock that stamps files.
    pub started_ns: i64,
    pub cloned: Vec<Cloned>,
    #[serde(with = "journal::paths")]
    pub placeholders: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cloned {
    #[serde(with = "journal::path")]
    pub path: PathBuf,
    pub copy: Node,
}

impl Origin {
    /// Whether the host's file has changed since the session started.
    pub fn precedes(&self, node: &Node) -> bool {
        let is_coarse = node.changed_ns % SECOND_NS == 0;
        node.changed_ns + if is_coarse { SECOND_NS } else { 0 } > self.started_ns
    }
}

/// An overlay shows nothing that is mounted below its root, needs extended attributes, must not lie
/// in its own root, and cannot copy up a file whose owner the jail has no id for.
fn overlay_serves(root: &Path, dir: &Path) -> bool {
    use rustix::process::{getegid, geteuid};
    let is_ours = |node: Node| geteuid().is_root() || node.owner == (geteuid().as_raw(), getegid().as_raw());
    let escapes = [("\\", r"\134"), (" ", r"\040"), ("\t", r"\011"), ("\n", r"\012")];
    let below =
        escapes.iter().fold([root.as_os_str().as_bytes(), b"/"].concat(), |path, (from, to)| path.replace(from, to));
    let has_none_below = |mounts: Vec<u8>| {
        !mounts.lines().filter_map(|line| line.split_str(" ").nth(4)).any(|point| point.starts_with(&below))
    };
    !dir.starts_with(root)
        && nolink::node(root).is_ok_and(|node| node.is_some_and(is_ours))
        && nolink::lies_dependably(dir)
        && std::fs::read("/proc/self/mountinfo").is_ok_and(has_none_below)
}

impl Layer {
    pub fn choose(root: &Path, record: &Path, number: usize, backend: Backend) -> Layer {
        let dir = crate::paths::real(record).join(format!("review/{number}"));
        let form = if backend.remaps() && overlay_serves(root, &dir) { Form::Overlay } else { Form::Clone };
        Layer { root: root.to_owned(), dir, form, started_ns: 0 }
    }

    pub fn held(root: &Path, dir: PathBuf, started_ns: i64) -> Layer {
        Layer { root: root.to_owned(), dir, form: Form::Held, started_ns }
    }

    /// The folder that stands for the root.
    pub fn top(&self) -> PathBuf {
        match self.form {
            Form::Overlay => self.dir.join("overlay/upper"),
            Form::Clone => self.dir.join("clone").join(self.root.file_name().unwrap_or_default()),
            Form::Held => self.dir.clone(),
        }
    }

    /// Where the layer keeps its version of a host path.
    pub fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        Some(self.top().components().chain(path.strip_prefix(&self.root).ok()?.components()).collect())
    }

    pub fn grant(&self, backend: Backend) -> Grant {
        match self.form {
            Form::Overlay => {
                Grant::new(&self.root, Access::Review { upper: self.top(), work: self.dir.join("overlay/work") })
            }
            _ if backend.remaps() => Grant { path: self.root.clone(), access: Access::Write, source: Some(self.top()) },
            _ => Grant::new(self.top(), Access::Write),
        }
    }

    /// The listing of the root's folders when the session started.
    pub fn listing(&self) -> PathBuf {
        self.dir.join("folders")
    }

    /// Where git's `index` is kept as it was when the session started.
    pub fn first_index(&self, index: &Path) -> PathBuf {
        self.dir.join(format!("index-{}", crate::paths::key(index)))
    }

    pub fn origin(&self) -> Result<Option<Origin>> {
        match self.form {
            Form::Held => Ok(self.dir.exists().then(|| Origin { started_ns: self.started_ns, ..Origin::default() })),
            _ => journal::load(&self.dir.join("origin.json")),
        }
    }

    pub fn make(&self, store: &Store, survey: &Survey, tree: &Tree, placeholders: &[PathBuf]) -> Result<()> {
        let top = self.top();
        crate::files::create_private(&self.dir)?;
        let index = survey.checkout.as_ref().map(|checkout| checkout.own.join("index"));
        if let Some(index) = index.filter(|index| index.starts_with(&self.root)) {
            // Without it, `apply` is only more careful than it need be.
            let _ = self.keep_index(&index);
        }
        std::fs::write(self.listing(), &tree.listing)?;
        let clock = self.listing().metadata()?;
        let mut origin = Origin { started_ns: clock.ctime() * SECOND_NS + clock.ctime_nsec(), ..Origin::default() };

        let root = Place::of(&self.root)?.node()?;
        // A root launcher maps ids by the owner of the folder that it mounts, which is this one.
        Place::of(top.parent().unwrap_or(&top))?.make_folder(&root)?;
        Place::of(&top)?.make_folder(&root)?;
        if self.form == Form::Overlay {
            Place::of(&self.dir.join("overlay/work"))?.make_folder(&root)?;
        } else {
            self.clone_below(&self.root, &crate::paths::real(store.root()), survey, &mut origin.cloned)?;
        }
        for path in placeholders.iter().filter(|path| path.starts_with(&self.root)) {
            self.add_placeholder(path, root, &mut origin.placeholders)?;
        }
        Ok(crate::files::write_atomic(&self.dir.join("origin.json"), &journal::encode(&origin)?)?)
    }

    /// Git replaces its index and never edits it, so a hard link keeps the old one at no cost.
    fn keep_index(&self, index: &Path) -> Result<()> {
        let kept = self.first_index(index);
        let (from, to) = (Place::of(index)?, Place::of(&kept)?);
        Ok(from.link_as(&to).or_else(|_| to.make_copy(index, &from.node()?))?)
    }

    fn clone_below(&self, folder: &Path, records: &Path, survey: &Survey, cloned: &mut Vec<Cloned>) -> Result<()> {
        // What the user cannot read, or has just removed, is left out.
        let is_left_out = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied || nolink::is_absent(error);
        let entries = match nolink::list(folder) {
            Err(error) if is_left_out(&error) => Vec::new(),
            entries => entries?,
        };
        for path in entries.into_iter().filter(|(_, kind)| *kind != Kind::Special).map(|(name, _)| folder.join(name)) {
            let (Ok(Some(node)), Some(copy)) = (nolink::node(&path), self.copy_of(&path)) else { continue };
            let place = Place::of(&copy)?;
            if node.is_folder() {
                place.make_folder(&node)?;
                if path != records && !tree::is_too_deep(path.strip_prefix(&self.root)?) {
                    self.clone_below(&path, records, survey, cloned)?;
                }
                place.set_mode(node.mode)?;
            } else if let Some(own) = self.moved_git_folder(&path, survey) {
                std::fs::write(&copy, [b"gitdir: ", own.as_os_str().as_bytes(), b"\n"].concat())?;
            } else {
                match place.make_copy(&path, &node) {
                    Err(error) if is_left_out(&error) => continue,
                    result => result.with_context(|| format!("cannot copy {}", shown(&path)))?,
                }
            }
            cloned.push(Cloned { path, copy: place.node()? });
        }
        Ok(())
    }

    /// Where paths are not remapped, a clone's `.git` file must lead to the clone of its repository.
    fn moved_git_folder(&self, path: &Path, survey: &Survey) -> Option<PathBuf> {
        let target = (!survey.remaps && path.ends_with(".git")).then(|| crate::workspace::git::destination(path))??;
        survey.journal.covers(&target).then(|| survey.in_jail(&target))
    }

    fn add_placeholder(&self, path: &Path, mut like: Node, made: &mut Vec<PathBuf>) -> Result<()> {
        // An empty folder may be another session's placeholder, which could go at any moment.
        if nolink::node(path)?.is_some() && !nolink::is_empty(path) {
            return Ok(());
        }
        let steps: Vec<&Path> = path.ancestors().take_while(|step| *step != self.root).collect();
        for step in steps.into_iter().rev() {
            like = nolink::node(step)?.unwrap_or(like);
            anyhow::ensure!(like.is_folder(), "cannot deny writing {}: {} is no folder", shown(path), shown(step));
            let Some(copy) = self.copy_of(step).filter(|copy| !copy.exists()) else { continue };
            Place::of(&copy)?.make_folder(&like)?;
            made.push(copy);
        }
        Ok(())
    }
}
