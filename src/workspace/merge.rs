//! Merging two edits of one file, and keeping the version that both began from.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

/// A larger file is not merged by lines, nor searched for secrets.
pub const MAX_TEXT_BYTES: u64 = 1 << 20;

pub fn is_text(content: &[u8]) -> bool {
    memchr::memchr(0, content).is_none()
}

/// Both edits, unless they clash. Lines that both sides appended are all kept, ours first.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    if ours == base || ours == theirs {
        return Some(theirs.to_vec());
    }
    if theirs == base {
        return Some(ours.to_vec());
    }
    let is_longer_text = |edit: &[u8]| edit.starts_with(base) && is_text(edit);
    if base.ends_with(b"\n") && ours.ends_with(b"\n") && is_longer_text(ours) && is_longer_text(theirs) {
        return Some(match (ours.starts_with(theirs), theirs.starts_with(ours)) {
            (true, _) => ours.to_vec(),
            (_, true) => theirs.to_vec(),
            _ => [ours, &theirs[base.len()..]].concat(),
        });
    }
    merge_lines(base, ours, theirs).filter(|(_, has_clash)| !has_clash).map(|(merged, _)| merged)
}

/// Both edits to a text, with git's markers where they clash.
pub fn merge_with_markers(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    merge_lines(base, ours, theirs).map(|(merged, _)| merged)
}

/// The merged text, and whether it has markers.
fn merge_lines(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<(Vec<u8>, bool)> {
    if ![base, ours, theirs].into_iter().all(is_text) {
        return None;
    }
    let (merged, mut bytes) = (similar::TextMergeConfig::default().merge_lines(base, ours, theirs), Vec::new());
    merged.to_writer(&mut bytes).ok()?;
    Some((bytes, merged.is_conflicted()))
}

/// The mode after two edits: whichever side changed it.
pub fn merge_modes(base: u32, ours: u32, theirs: u32) -> u32 {
    if theirs == base { ours } else { theirs }
}

/// Where one version lies in [`Bases`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    offset: u64,
    pub length: u32,
}

/// One file that only grows, with the last version of each text file on which both sides agreed.
#[derive(Debug, Clone)]
pub struct Bases(Arc<(File, AtomicU64)>);

impl Bases {
    pub fn open(path: &Path) -> io::Result<Bases> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let end = file.metadata()?.len();
        Ok(Bases(Arc::new((file, end.into()))))
    }

    pub fn size(&self) -> u64 {
        self.0.1.load(Ordering::Relaxed)
    }

    /// Without room for it, edits to that file will clash instead of merging.
    pub fn add(&self, content: &[u8]) -> Option<Extent> {
        let offset = self.0.1.fetch_add(content.len() as u64, Ordering::Relaxed);
        self.0.0.write_all_at(content, offset).ok().map(|()| Extent { offset, length: content.len() as u32 })
    }

    pub fn get(&self, extent: Option<Extent>) -> Option<Vec<u8>> {
        let extent = extent.filter(|extent| u64::from(extent.length) <= 16 * MAX_TEXT_BYTES)?;
        let mut content = vec![0; extent.length as usize];
        self.0.0.read_exact_at(&mut content, extent.offset).ok().map(|()| content)
    }
}

#[cfg(test)]
mod tests {
    use super::merge;

    #[test]
    fn edits_merge_unless_they_clash() {
        for (base, ours, theirs, merged) in [
            ("a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", Some("A\nb\nC\n")),
            ("a\r\nb\r\nc", "A\r\nb\r\nc", "a\r\nb\r\nC", Some("A\r\nb\r\nC")),
            ("a\n", "a\nours\n", "a\ntheirs\n", Some("a\nours\ntheirs\n")),
            ("a\n", "a\n1\n2\n", "a\n1\n", Some("a\n1\n2\n")),
            ("a\n", "ours\n", "theirs\n", None),
            ("", "ours\n", "theirs\n", None),
            ("\0\nb\nc\n", "\0A\nb\nc\n", "\0\nb\nC\n", None),
        ] {
            assert_eq!(merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes()), merged.map(Vec::from), "{ours:?}");
        }
    }
}
