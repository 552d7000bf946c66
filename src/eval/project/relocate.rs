//! Keeping true the paths that tools write down, where a jail cannot have every project at one path.
//!
//! Each project folder is `…/project-ID`, and its HOME is named after it. All ids have one length, so one can
//! replace another even in a binary file.

use std::io;
use std::path::Path;

use super::walk::{open_up, walk};
use crate::host::node::{Kind, Node};
use crate::host::place::{Content, Place};
use crate::host::tree::Tree;
use crate::plan::PROJECT_ID_DIGITS;

const MAX_BYTES: u64 = 256 << 20;
/// A larger file that is mostly holes cost the agent nothing to make, and is not read.
const MAX_SPARSE_BYTES: u64 = 64 << 10;

/// Makes each path of a project folder in `content` that of `project`. Says whether any changed.
fn rewrite(content: &mut [u8], project: &Path) -> bool {
    let path = project.as_os_str().as_encoded_bytes();
    let (start, id) = path.split_at(path.len().saturating_sub(PROJECT_ID_DIGITS));
    let mut has_changed = false;
    for found in Vec::from_iter(memchr::memmem::find_iter(content, start)) {
        let other = content[found + start.len()..].get_mut(..id.len());
        if let Some(other) = other.filter(|other| *other != id && other.iter().all(u8::is_ascii_hexdigit)) {
            other.copy_from_slice(id);
            has_changed = true;
        }
    }
    has_changed
}

/// The content that a file or a link would have in `project`, if that differs from what it has.
pub fn relocated(place: &Place, node: &Node, project: &Path) -> io::Result<Option<Vec<u8>>> {
    let is_sparse = node.size > MAX_SPARSE_BYTES && node.blocks * 512 < node.size / 16;
    if !matches!(node.kind, Kind::File | Kind::Link) || node.size > MAX_BYTES || is_sparse {
        return Ok(None);
    }
    let mut content = place.content(node.kind, MAX_BYTES)?;
    Ok(rewrite(&mut content, project).then_some(content))
}

/// Makes all in `tree` name `project`. Times stay, so that nothing is built again.
pub fn relocate(tree: &Tree, project: &Path) -> io::Result<()> {
    walk(tree, Path::new(""), |path, node| {
        open_up(tree, path, node)?;
        let place = tree.place(path)?;
        if let Some(content) = relocated(&place, node, project)? {
            place.remove()?;
            place.make(Content::Bytes(&content), node)?;
        }
        Ok(true)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_ids_are_replaced() {
        let mut text = *b"/t/project-0123456789-home\0/t/project-of-my-own/x /u/project-0123456789 /t/project-012";
        assert!(super::rewrite(&mut text, "/t/project-abcdefabcd".as_ref()));
        assert_eq!(text, *b"/t/project-abcdefabcd-home\0/t/project-of-my-own/x /u/project-0123456789 /t/project-012");
        assert!(!super::rewrite(&mut text, "/t/project-abcdefabcd".as_ref()));
    }
}
