//! Finding and replacing the user's files, in a folder where an agent may have left links.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, access};

use crate::host::files::write_atomic_with;
use crate::host::paths;

/// In the order in which they are read.
pub const IGNORE_FILES: [&str; 3] = [".prettierignore", ".scutignore", ".brigignore"];

/// The nearest folder, from `folder` upwards, that holds `.git` or an ignore file.
pub fn root(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| IGNORE_FILES.iter().chain(&[".git"]).any(|name| folder.join(name).exists()))
}

/// The real path of `path`. One that is spelled as lying inside `project` must really lie there.
pub fn resolve_within(project: &Path, path: &Path) -> Result<PathBuf> {
    let real = paths::real(path);
    ensure!(
        !paths::tidy(path).starts_with(project) || real.starts_with(paths::real(project)),
        "a link leads out of the project, to {}, and brig does not write through such links",
        real.display()
    );
    Ok(real)
}

/// Fails if [`replace`] would, or if the file is marked read-only.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(!fs::metadata(path).is_ok_and(|file| file.permissions().readonly()), "it is read-only");
    let folder = path.ancestors().skip(1).find(|folder| folder.exists());
    for path in folder.into_iter().chain(path.exists().then_some(path)) {
        ensure!(access(path, AccessFlags::W_OK).is_ok(), "{} is not writable", path.display());
    }
    Ok(())
}

/// Replaces or creates the file at a resolved `path` in one step, keeping its mode and owner.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    let old = fs::metadata(path).ok();
    fs::create_dir_all(folder)?;
    write_atomic_with(path, content, if old.is_some() { 0o600 } else { 0o644 }, |new| {
        if let Some(old) = old {
            // Only root can give a file away. A file that changes hands must not stay setuid.
            let group_kept = fchown(new, None, Some(old.gid())).is_ok();
            let owner_kept = fchown(new, Some(old.uid()), None).is_ok();
            let mask = if group_kept && owner_kept { 0o7777 } else { 0o777 };
            new.set_permissions(Permissions::from_mode(old.mode() & mask))?;
        }
        new.sync_data()
    })
}
