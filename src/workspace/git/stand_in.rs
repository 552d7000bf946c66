//! What the jail gets in place of a repository's config, which must not change on the host.
//!
//! Git saves its config by a rename, which a mount point refuses, but it follows a link first. So a
//! link to a copy in the record is mounted over the file, and the sweep holds a copy that has changed.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use brig_sandbox::{Access, Grant};
use serde::{Deserialize, Serialize};

use super::config::MAX_BYTES;
use crate::files::create_private;
use crate::workspace::journal;
use crate::workspace::nolink::{self, Place};

/// In the record, the folder of the copies. In the jail, [`INSIDE`].
const COPIES: &str = "git";
const INSIDE: &str = "/run/brig/git";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StandIn {
    /// The config on the host.
    #[serde(with = "journal::path")]
    pub path: PathBuf,
    /// Unique in its session.
    pub number: usize,
    /// What the jail finds there at first.
    pub content: String,
    /// False for one without the host's credentials: applying a change to it would drop them.
    pub is_editable: bool,
}

impl StandIn {
    /// What is mounted over the config: a link to the copy, or else the content itself.
    fn cover(&self, record: &Path) -> PathBuf {
        record.join(format!("git-config-{}", self.number))
    }

    fn copy(&self, record: &Path) -> PathBuf {
        record.join(COPIES).join(self.number.to_string())
    }

    pub fn write(&self, record: &Path) -> io::Result<()> {
        if !self.is_editable {
            return std::fs::write(self.cover(record), &self.content);
        }
        create_private(&record.join(COPIES))?;
        std::fs::write(self.copy(record), &self.content)?;
        // Read-only like the other protected files, which does not hinder git's rename.
        std::fs::set_permissions(self.copy(record), PermissionsExt::from_mode(0o444))?;
        std::os::unix::fs::symlink(Path::new(INSIDE).join(self.number.to_string()), self.cover(record))
    }

    /// If the jail has changed its copy, puts that at `kept`, with the owner and mode of the host's file.
    pub fn keep_if_changed(&self, record: &Path, kept: &Path) -> io::Result<()> {
        let copy = self.copy(record);
        if !nolink::read(&copy, MAX_BYTES).is_ok_and(|content| content != self.content.as_bytes()) {
            return Ok(());
        }
        let Some(like) = nolink::node(&self.path)?.filter(|node| node.kind == nolink::Kind::File) else {
            return Ok(());
        };
        std::fs::create_dir_all(kept.parent().unwrap_or(kept))?;
        let place = Place::of(kept)?;
        let _ = place.remove(like.kind);
        place.make_copy(&copy, &like)
    }
}

pub fn grants(stand_ins: &[StandIn], record: &Path) -> Vec<Grant> {
    let cover = |it: &StandIn| Grant { path: it.path.clone(), access: Access::Read, source: Some(it.cover(record)) };
    let copies = Grant { path: INSIDE.into(), access: Access::Write, source: Some(record.join(COPIES)) };
    stand_ins.iter().map(cover).chain(stand_ins.iter().any(|it| it.is_editable).then_some(copies)).collect()
}
