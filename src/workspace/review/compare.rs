//! Setting a layer against the host. With an overlay this costs by what changed.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::change::Change;
use super::layer::{Form, Layer, Origin};
use crate::text::{say, shown};
use crate::workspace::nolink::{self, Kind, Node, Place};
use crate::workspace::{git, tree};

struct Comparison<'a> {
    layer: &'a Layer,
    origin: &'a Origin,
    /// The entries of a clone that have not been met again.
    unmet: HashMap<&'a Path, &'a Node>,
    /// The inodes of the host's folders when the session started.
    folders: HashMap<PathBuf, u64>,
    changes: Vec<Change>,
}

pub fn changes(layer: &Layer) -> Result<Vec<Change>> {
    let Some(origin) = layer.origin()? else { return Ok(Vec::new()) };
    for placeholder in origin.placeholders.iter().rev() {
        let _ = Place::of(placeholder).and_then(|place| place.remove(Kind::Folder));
    }
    let mut comparison = Comparison {
        layer,
        origin: &origin,
        unmet: origin.cloned.iter().map(|entry| (entry.path.as_path(), &entry.copy)).collect(),
        folders: tree::inodes(&layer.root, &std::fs::read(layer.listing()).unwrap_or_default()),
        changes: Vec::new(),
    };
    let mut compare = || -> io::Result<()> {
        opened(&layer.top())?;
        comparison.folder(&layer.root, &layer.top(), false)?;
        for path in std::mem::take(&mut comparison.unmet).into_keys() {
            let old = nolink::node(path)?;
            comparison.push(path, old, None);
        }
        Ok(())
    };
    compare().with_context(|| format!("cannot compare {} with {}", shown(&layer.top()), shown(&layer.root)))?;
    Ok(comparison.changes)
}

/// What the agent left at `copy`. If it shut its owner out, brig lets itself in.
fn opened(copy: &Path) -> io::Result<Node> {
    let place = Place::of(copy)?;
    let node = place.node()?;
    if matches!(node.kind, Kind::File | Kind::Folder) && node.mode & node.reading_bits() != node.reading_bits() {
        place.set_mode(node.mode | node.reading_bits())?;
    }
    Ok(node)
}

/// Whether an overlay's folder replaces the host's, instead of adding to it.
fn is_opaque(copy: &Path) -> io::Result<bool> {
    let mut value = [0; 1];
    Ok(rustix::fs::fgetxattr(nolink::open_folder(copy)?, "user.overlay.opaque", &mut value).is_ok() && value == *b"y")
}

impl Comparison<'_> {
    fn folder(&mut self, host: &Path, copy: &Path, replaces: bool) -> io::Result<()> {
        if tree::is_too_deep(host.strip_prefix(&self.layer.root).unwrap_or(host)) {
            say(format_args!("left out what lies too deep in {}", crate::text::clip(&shown(copy), 200)));
            self.unmet.retain(|path, _| !path.starts_with(host));
            return Ok(());
        }
        let is_overlay = self.layer.form == Form::Overlay;
        let replaces = replaces || (is_overlay && is_opaque(copy)?);
        let entries = nolink::list(copy)?;
        if replaces {
            let kept: HashSet<_> = entries.iter().map(|(name, _)| name).collect();
            for (name, _) in nolink::list(host).unwrap_or_default().iter().filter(|(name, _)| !kept.contains(name)) {
                self.remove(&host.join(name))?;
            }
        }
        for (name, _) in &entries {
            let (path, copy) = (host.join(name), copy.join(name));
            let new = opened(&copy)?;
            let cloned = self.unmet.remove(path.as_path());
            let is_same_folder = |was: &Node| was.is_folder() && new.is_folder() && was.mode == new.mode;
            if !cloned.is_some_and(|was| *was == new || is_same_folder(was)) {
                self.entry(&path, &copy, new)?;
            }
            if new.is_folder() {
                self.folder(&path, &copy, replaces)?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, path: &Path, copy: &Path, new: Node) -> io::Result<()> {
        // An overlay marks a removal with a device node. Pipes and sockets are not carried over.
        let new = Some(new).filter(|new| new.kind != Kind::Special);
        match (nolink::node(path)?, new) {
            (Some(old), Some(new)) if old.is_folder() == new.is_folder() => {
                let is_same = match new.kind {
                    Kind::Folder => old.mode == new.mode || self.layer.form == Form::Held,
                    _ => old.mode == new.mode && nolink::same_content((path, &old), (copy, &new)).unwrap_or(false),
                };
                if !is_same {
                    self.push(path, Some(old), Some(new));
                }
            }
            (old, new) => {
                match self.layer.form {
                    Form::Overlay => self.remove(path)?,
                    Form::Clone => self.push(path, old, None),
                    Form::Held => {}
                }
                self.push(path, None, new);
            }
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        let old = nolink::node(path)?;
        if old.is_some_and(|old| old.is_folder()) {
            for (name, _) in nolink::list(path).unwrap_or_default() {
                self.remove(&path.join(name))?;
            }
        }
        self.push(path, old, None);
        Ok(())
    }

    fn push(&mut self, path: &Path, old: Option<Node>, new: Option<Node>) {
        if old.is_none() && new.is_none() {
            return;
        }
        // A folder is only ever removed once it is empty.
        let is_at_stake = |old: &Node| !old.is_folder() || new.is_some();
        let is_moved = || self.layer.form != Form::Held && self.was_moved_in(path);
        let stale = old.filter(is_at_stake).is_some_and(|old| self.origin.precedes(&old) || is_moved());
        self.changes.push(Change { path: path.to_owned(), old, new, stale, runs: false });
    }

    /// The files of a folder that the user moves into place keep their old ctimes.
    fn was_moved_in(&self, path: &Path) -> bool {
        let Some(folder) = path.parent().filter(|folder| !folder.ancestors().any(git::is_storage)) else {
            return false;
        };
        nolink::node(folder).ok().flatten().map(|node| node.inode) != self.folders.get(folder).copied()
    }
}
