//! The folders whose changes are kept from one of a project's sessions to the next.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Grant};

use super::table::{Folder, Use};
use crate::host::paths::{key, real};
use crate::plan::{Draft, Scaffold};
use crate::store::{Kind, Store};

/// Each path but `folder` is one in the jail.
#[derive(Debug, Clone, Default)]
pub struct Kept {
    /// Where the host keeps them.
    pub folder: PathBuf,
    /// Folders of the jail's own.
    pub own: Vec<PathBuf>,
    /// Folders that are lent, of which the changes are kept.
    pub layers: Vec<PathBuf>,
    /// The folders on PATH among all those. A program that a jail left there never takes the place of one of the user's.
    pub bins: Vec<PathBuf>,
    /// The lent folders of installed things, in which the host's always win.
    pub installs: Vec<PathBuf>,
    /// The indexes in lent caches, each with the host's own.
    pub indexes: Vec<(PathBuf, PathBuf)>,
    /// Patterns for the settings in its own folders, which are the user's at each start.
    pub settings: Vec<(PathBuf, &'static str)>,
}

impl Kept {
    /// A scripted session and a fresh folder start alike every time, unless the config names a cache.
    pub(super) fn of(draft: &Draft) -> Option<Kept> {
        let (machine, facts) = (&draft.machine, &draft.record.facts);
        let folder = match &draft.config.sandbox.cache {
            Some(name) => machine.data_dir().join("caches").join(name),
            None if draft.is_fresh || facts.kind == Kind::Session => return None,
            None => {
                // Another project may come to lie at the same path.
                let meta = facts.workspace.metadata().ok()?;
                let identity = facts.workspace.join(format!("{} {:?}", meta.ino(), meta.created().ok()));
                Store::of(machine).caches().join(key(&identity))
            }
        };
        Some(Kept { folder: real(&folder), ..Kept::default() })
    }

    pub(super) fn holds(&self, path: &Path) -> bool {
        self.own.iter().chain(&self.layers).any(|kept| path.starts_with(kept))
    }

    pub(super) fn add_folder(&mut self, path: &Path, folder: &Folder) {
        self.own.push(path.to_owned());
        let settings =
            folder.parts.iter().filter(|(part, how)| matches!(how, Use::Settings(_)) && !part.contains("*/"));
        self.settings.extend(settings.map(|(part, _)| (path.to_owned(), *part)));
    }

    pub(super) fn add_layer(&mut self, path: &Path) {
        self.own.retain(|own| own != path);
        if !self.layers.iter().any(|layer| layer == path) {
            self.layers.push(path.to_owned());
        }
    }
}

impl Draft {
    /// Without mounts, a cache in the jail's HOME is a link to a folder that all the project's sessions share.
    pub(super) fn link_to_kept(&mut self, path: PathBuf) {
        let Some(Kept { folder, .. }) = &self.kept else { return };
        let is_linked = |step: &Scaffold| matches!(step, Scaffold::Link { path: link, .. } if path.starts_with(link) || link.starts_with(&path));
        let is_resumed = !self.places.home.starts_with(&self.record.dir);
        let shared = folder.join("shared");
        let Ok(below) = path.strip_prefix(&self.places.home) else { return };
        let target = shared.join(key(below));
        if !is_resumed && !self.scaffold.iter().any(is_linked) {
            self.scaffold.extend([Scaffold::Folder { path: target.clone() }, Scaffold::Link { path, target }]);
        }
        if self.policy.grants.iter().all(|grant| grant.path != shared) {
            self.policy.grants.push(Grant::new(shared, Access::Write));
        }
    }
}
