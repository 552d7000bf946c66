//! A path, or a name of git's, as bytes: it need not be UTF-8, and it sorts and compares quickly.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::{Bound, Deref};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Sorts by bytes, so a folder comes before all that is in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(OsString);

impl Name {
    pub fn of(path: impl AsRef<OsStr>) -> Name {
        Name(path.as_ref().to_owned())
    }

    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Name {
        Name(OsString::from_vec(bytes.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        self.0.to_string_lossy()
    }

    /// `join`, which adds no slash for an empty `inner`.
    pub fn child(&self, inner: impl AsRef<OsStr>) -> Name {
        match (self.bytes(), inner.as_ref().as_bytes()) {
            (_, b"") => self.clone(),
            (outer @ (b"" | b"/"), inner) => Name::from_bytes([outer, inner].concat()),
            (outer, inner) => Name::from_bytes([outer, b"/", inner].concat()),
        }
    }

    /// Where this path is once the folder `from` has been renamed to `to`.
    pub fn moved(&self, from: &Path, to: &Name) -> Name {
        self.strip_prefix(from).map_or_else(|_| self.clone(), |inner| to.child(inner))
    }
}

impl Deref for Name {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl AsRef<OsStr> for Name {
    fn as_ref(&self) -> &OsStr {
        &self.0
    }
}

impl Borrow<OsStr> for Name {
    fn borrow(&self) -> &OsStr {
        &self.0
    }
}

impl From<PathBuf> for Name {
    fn from(path: PathBuf) -> Name {
        Name(path.into())
    }
}

/// The entries of `map` that lie inside the folder `path`.
pub fn inside<'a, V>(
    map: &'a BTreeMap<Name, V>,
    path: &Path,
) -> impl DoubleEndedIterator<Item = (&'a Name, &'a V)> + use<'a, V> {
    // `0` is the byte after `/`.
    let [first, end] = [b"/", b"0"].map(|byte| Name::from_bytes([path.as_os_str().as_bytes(), byte].concat()));
    map.range::<Name, _>((Bound::Included(first), Bound::Excluded(end)))
}

/// The entry of `map` for `path`, and then those inside it.
pub fn at_or_inside<'a, V>(
    map: &'a BTreeMap<Name, V>,
    path: &Path,
) -> impl Iterator<Item = (&'a Name, &'a V)> + use<'a, V> {
    map.get_key_value(path.as_os_str()).into_iter().chain(inside(map, path))
}

/// The paths that [`at_or_inside`] finds, for a caller that is about to change `map`.
pub fn paths_at_or_inside<V>(map: &BTreeMap<Name, V>, path: &Path) -> Vec<Name> {
    at_or_inside(map, path).map(|(path, _)| path.clone()).collect()
}

/// In JSON a name is a string, or a list of bytes if it is not UTF-8.
#[derive(Deserialize)]
#[serde(untagged)]
enum InJson {
    Text(String),
    Bytes(Vec<u8>),
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) if to.is_human_readable() => to.serialize_str(text),
            _ => to.serialize_bytes(self.bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Name, D::Error> {
        if !from.is_human_readable() {
            return <&[u8]>::deserialize(from).map(Name::from_bytes);
        }
        Ok(match InJson::deserialize(from)? {
            InJson::Text(text) => Name::of(text),
            InJson::Bytes(bytes) => Name::from_bytes(bytes),
        })
    }
}

/// Stores a map as a list of pairs, since JSON's own keys can only be strings.
pub mod pairs {
    use super::*;

    pub fn serialize<K: Serialize, V: Serialize, S: Serializer>(
        map: &BTreeMap<K, V>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, K, V, D>(from: D) -> Result<BTreeMap<K, V>, D::Error>
    where
        K: Deserialize<'de> + Ord,
        V: Deserialize<'de>,
        D: Deserializer<'de>,
    {
        Vec::<(K, V)>::deserialize(from).map(BTreeMap::from_iter)
    }
}

/// Stores a `PathBuf` as a [`Name`] is stored.
pub mod path {
    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        Name::of(path).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Name::deserialize(from).map(|name| name.0.into())
    }
}
