//! The marks in an overlay's upper folder, as the kernel writes them under `userxattr`.

use std::io;
use std::path::Path;

use crate::host::tree::Tree;

pub const CANNOT_RENAME: &str = "a large folder cannot be renamed in the project's overlay; set `project.copy: true`";

pub fn shows_failed_rename(output: &str) -> bool {
    ["EXDEV", "cross-device link"].iter().any(|words| output.contains(words))
}

#[cfg(target_os = "linux")]
const OPAQUE: &str = "user.overlay.opaque";

/// Whether a folder hides all that the lower folder has at its path.
#[cfg(target_os = "linux")]
pub fn is_opaque(upper: &Tree, folder: &Path) -> io::Result<bool> {
    let mut value = [0; 4];
    match rustix::fs::fgetxattr(upper.open_folder(folder)?, OPAQUE, &mut value) {
        Err(rustix::io::Errno::NODATA) => Ok(false),
        length => Ok(value[..length?] == *b"y"),
    }
}

#[cfg(target_os = "linux")]
pub fn make_opaque(upper: &Tree, folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::fsetxattr(upper.open_folder(folder)?, OPAQUE, b"y", rustix::fs::XattrFlags::empty())?)
}

/// A whiteout hides the lower folder's file. It is the character device 0, which any user may make.
#[cfg(target_os = "linux")]
pub fn make_whiteout(upper: &Tree, path: &Path) -> io::Result<()> {
    use rustix::fs::{FileType, Mode, mknodat};
    let folder = upper.open_folder(path.parent().unwrap_or(path))?;
    Ok(mknodat(folder, path.file_name().unwrap_or_default(), FileType::CharacterDevice, Mode::empty(), 0)?)
}

#[cfg(not(target_os = "linux"))]
pub fn is_opaque(_: &Tree, _: &Path) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn make_opaque(_: &Tree, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn make_whiteout(_: &Tree, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
