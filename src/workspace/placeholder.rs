//! Mount points for absent `deny_write` paths in a shared folder: empty folders, which git does not see.
//!
//! Removing one would lift the guard of every jail that uses it. So each has a folder in the store
//! with a file for every session that holds it, and the last session to leave removes it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::host::node::Node;
use crate::host::tree::HOST;
use crate::store::{Record, Store};

struct Register {
    dir: PathBuf,
    _lock: File,
}

impl Register {
    fn lock(store: &Store) -> Result<Register> {
        let dir = store.root().join("placeholders");
        crate::host::files::create_private(&dir)?;
        let lock = crate::host::files::lock(&dir.with_extension("lock"))?;
        Ok(Register { dir, _lock: lock })
    }

    fn holders(&self, path: &Path) -> PathBuf {
        self.dir.join(crate::host::paths::key(path))
    }
}

/// Makes sure that each path exists until [`release`], with the folders above it.
pub fn hold(store: &Store, record: &Record, paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let register = Register::lock(store)?;
    let hold = |path: &Path| -> Result<()> {
        let (holders, is_absent) = (register.holders(path), HOST.node(path)?.is_none());
        if is_absent || holders.exists() {
            crate::host::files::create_private(&holders)?;
            File::create(holders.join(&record.facts.id))?;
        }
        if is_absent {
            let parent = HOST.node(path.parent().unwrap_or(path))?.filter(Node::is_folder);
            HOST.place(path)?.make_folder(Some(parent.context("what lies above it is not a folder")?.mode))?;
        }
        Ok(())
    };
    for path in paths {
        let steps: Vec<&Path> = path.ancestors().collect();
        steps.into_iter().rev().try_for_each(hold).with_context(|| {
            format!("cannot make a placeholder to deny writing {}; create it, or deny a folder above", path.display())
        })?;
    }
    Ok(())
}

pub fn release(store: &Store, record: &Record, paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let register = Register::lock(store)?;
    let mut steps: Vec<&Path> = paths.iter().flat_map(|path| path.ancestors()).collect();
    steps.sort_unstable();
    steps.dedup();
    for path in steps.into_iter().rev() {
        let holders = register.holders(path);
        match fs::remove_file(holders.join(&record.facts.id)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        if fs::read_dir(&holders).is_ok_and(|mut others| others.next().is_none()) {
            // It stays if someone has put something in it.
            let _ = HOST.despite_mode(path, || HOST.place(path)?.remove_empty_folder());
            fs::remove_dir(&holders)?;
        }
    }
    Ok(())
}
