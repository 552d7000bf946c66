//! What a session's copy covers, and the rules and facts by which its changes are judged.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::branch::Branch;
use crate::host::name::Name;

/// Plain data, which is stored with held changes so that `apply` judges them as the session did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// The workspace, then its git folder if that lies outside it.
    pub roots: Vec<Name>,
    /// Left out of the copy: `deny_read`, and brig's own files.
    pub hidden: Rules,
    /// No change to these ever lands: `deny_write`, and brig's own files.
    pub denied: Rules,
    /// Added to the protected list by the config.
    pub protected: Rules,
    /// The jail has the host's own, so they do not cross.
    pub shared: Rules,
    /// Named by `allow_read`, and so copied whatever they hold and however large they are.
    pub revealed: BTreeSet<Name>,
    /// Absent `deny_write` paths, which get an empty folder in the copy for a guard to be mounted on.
    pub placeholders: Vec<Name>,
    /// The user's PATH.
    pub path_folders: Vec<Name>,
    /// The active Python and conda environments.
    pub environments: Vec<Name>,
    pub home: Name,
    /// The user's own git config files, and their ignore patterns.
    pub git_configs: Vec<Name>,
    pub ignore_patterns: String,
    /// A git that no agent could have written.
    pub git: Option<Name>,
    /// Where the copy's `/` is, if the jail sees it there and not at the host's paths.
    pub jail_prefix: Option<Name>,
    /// Granted paths outside the copy. Below a `jail_prefix` each has a link, so that `../library` leads to it.
    #[serde(default)]
    pub neighbours: Vec<Name>,
    /// Below a `jail_prefix`: the store that pnpm has on the host, and the one that it has in the jail.
    #[serde(default)]
    pub pnpm_stores: Option<(Name, Name)>,
    /// The uid and gid that own the copy's files, as the jail sees them.
    pub jail_ids: (u32, u32),
    #[serde(default)]
    pub branch: Option<Branch>,
    /// What the jail can read of the host's other paths. The longest decides, and of two alike the later.
    #[serde(default)]
    pub outside: Vec<(Name, Sight)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Sight {
    All,
    /// What any user may read.
    Public,
    Nothing,
}

/// Absolute paths and patterns, each of which also covers all that is inside what it names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub paths: BTreeSet<Name>,
    pub patterns: BTreeSet<Name>,
}

pub fn glob_matches(pattern: &[u8], text: &[u8], ignore_case: bool) -> bool {
    use gix::glob::wildmatch::Mode;
    let case = if ignore_case { Mode::IGNORE_CASE } else { Mode::empty() };
    gix::glob::wildmatch(pattern.as_bstr(), text.as_bstr(), Mode::NO_MATCH_SLASH_LITERAL | case)
}

/// A pattern that matches `path` and nothing else.
pub fn glob_escaped(path: &Path) -> Vec<u8> {
    let escaped = |&byte: &u8| b"*?[\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    path.as_os_str().as_bytes().iter().flat_map(escaped).collect()
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.patterns.is_empty()
    }

    /// Whether a rule names this very path.
    pub fn name(&self, path: &Path) -> bool {
        self.paths.contains(path.as_os_str())
            || self.patterns.iter().any(|pattern| glob_matches(pattern.bytes(), path.as_os_str().as_bytes(), true))
    }

    pub fn cover(&self, path: &Path) -> bool {
        !self.is_empty() && path.ancestors().any(|above| self.name(above))
    }

    /// Whether a rule names a path inside `folder`.
    pub fn lie_inside(&self, folder: &Path) -> bool {
        self.paths.iter().any(|path| path.starts_with(folder) && **path != *folder)
    }
}

impl Scope {
    pub fn workspace(&self) -> &Path {
        self.roots.first().map_or(Path::new("/"), |root| root)
    }

    /// The innermost root that holds `path`, or is it.
    pub fn root_of(&self, path: &Path) -> Option<&Name> {
        self.roots.iter().find(|root| path.starts_with(root))
    }

    /// Whether `path` is in the copy, and not shared.
    pub fn covers(&self, path: &Path) -> bool {
        self.root_of(path).is_some() && !self.shared.cover(path)
    }

    /// Whether a rule hides `path`, or the file of which it is an editor's backup.
    pub fn hides(&self, path: &Path) -> bool {
        self.hidden.cover(path) || super::secrets::originals(path).any(|original| self.hidden.name(&original))
    }

    /// Whether the jail has the checkout whose files are in `top`.
    pub fn has_checkout(&self, top: &Path) -> bool {
        self.root_of(top).is_some() && !self.hidden.cover(top)
    }

    /// Also keeps from landing all that `earlier` did.
    pub fn hold_as(&mut self, earlier: &Scope) {
        for (own, other) in [(&mut self.protected, &earlier.protected), (&mut self.denied, &earlier.denied)] {
            own.paths.extend(other.paths.iter().cloned());
            own.patterns.extend(other.patterns.iter().cloned());
        }
    }

    /// Whether both give the jail the same files.
    pub fn copies_like(&self, other: &Scope) -> bool {
        (&self.roots, &self.hidden, &self.shared, &self.revealed, &self.jail_prefix)
            == (&other.roots, &other.hidden, &other.shared, &other.revealed, &other.jail_prefix)
    }

    /// The roots that lie in no other.
    pub fn outer_roots(&self) -> impl Iterator<Item = &Name> {
        self.roots.iter().filter(|root| !self.roots.iter().any(|other| other != *root && root.starts_with(other)))
    }

    /// A path as it is shown and matched: from the workspace, if it lies there.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.workspace()).unwrap_or(path)
    }

    /// Where the jail finds a path of the host's.
    pub fn in_jail(&self, path: &Path) -> PathBuf {
        match (&self.jail_prefix, path.strip_prefix("/")) {
            (Some(prefix), Ok(inner)) if self.covers(path) => prefix.join(inner),
            _ => path.to_owned(),
        }
    }

    /// The reverse of [`Scope::in_jail`].
    pub fn on_host(&self, path: &Path) -> PathBuf {
        let inner = self.jail_prefix.as_ref().and_then(|prefix| path.strip_prefix(prefix).ok());
        inner.map_or_else(|| path.to_owned(), |inner| Path::new("/").join(inner))
    }
}
