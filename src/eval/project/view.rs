//! Making a folder of changed files read like the whole project, with a link for each part that did not change.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::overlay::is_opaque;
use super::walk::list;
use crate::host::node::{Kind, Node};
use crate::host::place::Content;
use crate::host::tree::Tree;

/// A folder with more than this keeps only its changed files, or the links would cost more than the changes.
const LINK_LIMIT: usize = 1000;

/// Links into `changed` what `base` has and it lacks, apart from the paths in `removed`. With `is_overlay` it is an
/// upper folder, whose whiteouts go.
pub fn fill_in(changed: &Tree, base: &Tree, is_overlay: bool, removed: &HashSet<&Path>) -> io::Result<()> {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let entries = list(base, &folder)?;
        for (name, node) in &entries {
            let path = folder.join(name);
            match changed.kind(&path) {
                Some(Kind::Folder) if node.is_folder() && !(is_overlay && is_opaque(changed, &path)?) => {
                    folders.push(path)
                }
                Some(Kind::Special) => changed.despite_mode(&path, || changed.place(&path)?.remove())?,
                None if entries.len() <= LINK_LIMIT && !removed.contains(&*path) => {
                    let (target, link) = (base.real_path(&path), Node { kind: Kind::Link, ..*node });
                    let content = || Content::Bytes(target.as_os_str().as_encoded_bytes());
                    changed.despite_mode(&path, || changed.place(&path)?.make(content(), &link))?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}
