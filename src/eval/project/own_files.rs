//! Telling by its content that a file in a fixture would give a session away.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::eval::report::is_report;
use crate::eval::session::transcript::is_transcript;
use crate::host::files::read_regular;
use crate::host::node::{Kind, Node};
use crate::host::tree::Tree;

/// So much of a file's start tells whether brig wrote it.
const HEAD_BYTES: u64 = 8192;
/// The duplicates of a session's own file are found up to this size.
const OWN_FILE_LIMIT: u64 = 16 << 20;

/// The contents of a session's own files.
pub struct OwnFiles(Vec<Vec<u8>>);

impl OwnFiles {
    pub fn read(files: &[PathBuf]) -> OwnFiles {
        let contents = files.iter().flat_map(|file| read_regular(file, OWN_FILE_LIMIT));
        OwnFiles(contents.filter(|content| !content.is_empty()).collect())
    }

    /// Whether a file is a duplicate of one of them, or an earlier run's transcript or report, which has the checks.
    pub fn are_told_by(&self, tree: &Tree, path: &Path, node: &Node) -> bool {
        let may_be_duplicate = self.0.iter().any(|own| own.len() as u64 == node.size);
        let (length, mut start) = (if may_be_duplicate { node.size } else { HEAD_BYTES }, Vec::new());
        node.kind == Kind::File
            && tree.place(path).and_then(|place| place.open()?.take(length).read_to_end(&mut start)).is_ok()
            && ((may_be_duplicate && self.0.contains(&start)) || is_transcript(&start) || is_report(&start))
    }
}
