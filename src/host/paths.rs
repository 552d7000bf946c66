//! Following a path's links and remembering each one, and tidying a path's spelling.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// The kernel's own limit.
const LINK_LIMIT: usize = 40;

pub struct Resolved {
    /// Has no link in it. Its last parts need not exist.
    pub real: PathBuf,
    /// Each link on the way, by real path, with its target as written.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub exists: bool,
}

/// The real path of `path`, whose end may not exist yet.
pub fn real(path: &Path) -> PathBuf {
    resolve(path).real
}

/// Where another program would arrive by the absolute `path`.
pub fn resolve(path: &Path) -> Resolved {
    let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut real, mut links, mut left) = (PathBuf::new(), Vec::new(), reversed(path));
    let mut exists = true;
    while let Some(name) = left.pop() {
        match name.as_encoded_bytes() {
            b"." => {}
            b".." => drop(real.pop()),
            b"/" => real = name.into(),
            _ => {
                real.push(name);
                let target = real.read_link();
                // That error is for what is there, and is no link.
                let is_no_link = target.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput);
                let target = target.ok().filter(|_| links.len() < LINK_LIMIT);
                exists &= is_no_link || target.is_some();
                if let Some(target) = target {
                    left.extend(reversed(&target));
                    links.push((real.clone(), target));
                    real.pop();
                } else if cfg!(target_os = "macos") {
                    // The disk finds a name in any case and either form of its accents. Rules compare bytes.
                    real = real.canonicalize().unwrap_or(real);
                }
            }
        }
    }
    Resolved { real, links, exists }
}

impl Resolved {
    pub fn link_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().map(|(link, _)| link)
    }
}

/// A file name that stands for `path`: its FNV-1a hash. No use of it is harmed by a collision.
pub fn key(path: &Path) -> String {
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", path.as_os_str().as_encoded_bytes().iter().fold(0xcbf2_9ce4_8422_2325, mix))
}

/// `path` with a leading `~` expanded, and made absolute against `base`.
pub fn absolute(path: &Path, base: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest)).components().collect()
}

/// `path` without `.` and `..`, by its spelling alone.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_up_to_an_absent_leaf() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("real/deep")).unwrap();
        std::os::unix::fs::symlink("real/deep", root.join("link")).unwrap();
        std::os::unix::fs::symlink("loop", root.join("loop")).unwrap();
        let resolved = resolve(&root.join("link/../absent/leaf"));
        assert_eq!(resolved.real, root.join("real/absent/leaf"));
        assert_eq!(resolved.links, [(root.join("link"), "real/deep".into())]);
        assert_eq!(resolve(&root.join("loop")).links.len(), LINK_LIMIT);
        for name in ["real", "link", "link/..", "loop", "absent", "link/absent", "absent/../real"] {
            assert_eq!(resolve(&root.join(name)).exists, root.join(name).exists(), "{name}");
        }
    }
}
