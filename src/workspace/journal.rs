//! What a launch notes down before its jail starts, so that any later command can tidy up after it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::git::stand_in::StandIn;
use super::nolink::{self, Kind};
use super::review::Layer;

const FORMAT_VERSION: u32 = 1;
const FILE: &str = "journal.json";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Journal {
    /// The workspace, then the git folder outside it if there is one.
    #[serde(with = "paths")]
    pub roots: Vec<PathBuf>,
    /// One for each root in a review session, and otherwise none.
    pub layers: Vec<Layer>,
    /// Protected paths that existed, and that the jail cannot change.
    #[serde(with = "paths")]
    pub guarded: Vec<PathBuf>,
    /// Protected paths that existed, but that this jail or another could change.
    pub exposed: Vec<Exposed>,
    /// Absent paths that a protected link or a git setting leads to.
    #[serde(with = "paths")]
    pub watched: Vec<PathBuf>,
    /// Values of `core.hooksPath` that hold in whichever checkout git runs.
    #[serde(with = "paths")]
    pub hook_folders: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub placeholders: Vec<PathBuf>,
    #[serde(default)]
    pub stand_ins: Vec<StandIn>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exposed {
    #[serde(with = "path")]
    pub path: PathBuf,
    /// The latest ctime in it.
    changed_ns: Option<i64>,
}

impl Exposed {
    pub fn now(path: &Path) -> Exposed {
        fn latest(path: &Path) -> Option<i64> {
            let node = nolink::node(path).ok()??;
            let entries = if node.kind == Kind::Folder { nolink::list(path).ok()? } else { Vec::new() };
            entries.iter().try_fold(node.changed_ns, |time, (name, _)| Some(time.max(latest(&path.join(name))?)))
        }
        Exposed { path: path.to_owned(), changed_ns: latest(path) }
    }

    pub fn is_unchanged(&self) -> bool {
        self.changed_ns.is_some() && *self == Exposed::now(&self.path)
    }
}

impl Journal {
    fn file(record: &Path) -> PathBuf {
        record.join(FILE)
    }

    /// Written in place: half a journal means that the jail never started.
    pub fn save(&self, record: &Path) -> Result<()> {
        Ok(std::fs::write(Journal::file(record), encode(self)?)?)
    }

    pub fn load(record: &Path) -> Result<Option<Journal>> {
        match load(&Journal::file(record)) {
            Err(error) if error.downcast_ref().is_some_and(serde_json::Error::is_eof) => Ok(None),
            result => result,
        }
    }

    pub fn remove(record: &Path) -> std::io::Result<()> {
        match std::fs::remove_file(Journal::file(record)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

pub fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { version: FORMAT_VERSION, content })?)
}

/// Reads a file that [`encode`] made, if it exists.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let load = || -> Result<Option<T>> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let file: Versioned<&serde_json::value::RawValue> = serde_json::from_slice(&bytes)?;
        ensure!(file.version <= FORMAT_VERSION, "a newer brig wrote it; upgrade to read it");
        Ok(Some(serde_json::from_str(file.content.get())?))
    };
    load().with_context(|| format!("cannot read {}", path.display()))
}

/// A path in JSON: a string, or its bytes if they are not UTF-8.
pub mod path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};

    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    pub(super) enum Stored {
        Text(String),
        Bytes(Vec<u8>),
    }

    impl Stored {
        pub(super) fn of(path: &Path) -> Stored {
            path.to_str()
                .map_or_else(|| Stored::Bytes(path.as_os_str().as_bytes().into()), |text| Stored::Text(text.into()))
        }

        pub(super) fn into_path(self) -> PathBuf {
            match self {
                Stored::Text(text) => text.into(),
                Stored::Bytes(bytes) => OsString::from_vec(bytes).into(),
            }
        }
    }

    pub fn serialize<S: serde::Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        Stored::of(path).serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Stored::deserialize(from).map(Stored::into_path)
    }
}

pub mod paths {
    use super::path::Stored;
    use super::*;

    pub fn serialize<S: serde::Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| Stored::of(path)))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<Stored>::deserialize(from)?.into_iter().map(Stored::into_path).collect())
    }
}
