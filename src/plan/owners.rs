//! The system's files whose owner a program checks. An ordinary user's jail has no id for root, and
//! would show them as nobody's.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gix::glob::wildmatch;

/// ssh refuses a file that its config includes, unless root or the user owns it.
const SSH_CONFIGS: [&str; 2] = ["/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"];
/// Where an `Include` with a relative path starts.
const SSH_FOLDER: &str = "/etc/ssh";

/// The real paths of those that pass the check on the host.
pub(super) fn checked_files() -> Vec<String> {
    let (mut found, mut waiting) = (BTreeSet::new(), Vec::from(SSH_CONFIGS.map(PathBuf::from)));
    while let Some(path) = waiting.pop() {
        let Some(real) = path.canonicalize().ok().filter(|real| is_roots_alone(real)) else { continue };
        if found.insert(real.clone()) {
            let text = std::fs::read(real).unwrap_or_default();
            waiting.extend(String::from_utf8_lossy(&text).lines().flat_map(included).flat_map(|name| matching(&name)));
        }
    }
    found.into_iter().filter_map(|path| path.into_os_string().into_string().ok()).collect()
}

fn is_roots_alone(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.uid() == 0 && file.mode() & 0o022 == 0)
}

/// The patterns that one line of an ssh config includes.
fn included(line: &str) -> Vec<String> {
    match line.trim_start().split_once([' ', '\t', '=']) {
        Some((keyword, rest)) if keyword.eq_ignore_ascii_case("include") => {
            shlex::split(rest.trim_start_matches([' ', '\t', '='])).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

fn matching(pattern: &str) -> Vec<PathBuf> {
    let step = |folders: Vec<PathBuf>, part| folders.iter().flat_map(|folder| fitting(folder, part)).collect();
    Path::new(SSH_FOLDER).join(pattern).iter().fold(vec![PathBuf::new()], step)
}

/// The paths in `folder` that one part of a pattern stands for.
fn fitting(folder: &Path, part: &OsStr) -> Vec<PathBuf> {
    if !part.as_bytes().iter().any(|byte| b"*?[".contains(byte)) {
        return vec![folder.join(part)];
    }
    let fits = |name: &OsStr| wildmatch(part.as_bytes().into(), name.as_bytes().into(), wildmatch::Mode::empty());
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| fits(&entry.file_name())).map(|entry| entry.path()).collect()
}
