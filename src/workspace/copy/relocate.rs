//! Where the jail has the copy at a path of its own: making the paths in files true on each side.
//!
//! The copy's path means nothing else, so it is taken out of every ignored text that lands. The folder's own may be as
//! plain as `/app`, so it is changed only in git's pointers and where an installer has written it.

use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

use crate::host::node::Kind;
use crate::host::tree::Tree;
use crate::workspace::git::layout::parse_pointer;
use crate::workspace::merge::is_text;
use crate::workspace::scope::Scope;
use crate::workspace::secrets::is_in_package;

/// pnpm notes its store here, and refuses to work with another.
pub const PNPM_NOTES: &str = "node_modules/.modules.yaml";

fn is_pointer(path: &Path) -> bool {
    path.ends_with(".git") || path.ends_with("gitdir")
}

/// Whether this tells Python where to find a package that is installed as editable.
pub fn is_import_path(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    path.parent().is_some_and(|folder| folder.ends_with("site-packages"))
        && (name.ends_with(b".pth") || name.ends_with(b".egg-link") || name.starts_with(b"__editable__"))
}

/// Whether this may be an environment's script, or an installer's note of where the project is.
fn is_installers(path: &Path) -> bool {
    let [name, folder] = [Some(path), path.parent()].map(|it| it.and_then(Path::file_name).unwrap_or_default());
    let (name, folder) = (name.as_encoded_bytes(), folder.as_encoded_bytes());
    match folder {
        b"bin" => !is_in_package(path),
        b".bin" => true,
        b"node_modules" => name.starts_with(b"."),
        b"site-packages" => is_import_path(path),
        _ => name == b"direct_url.json",
    }
}

/// Whether an installer's file lies in an environment or among packages. It crosses as an ignored one does, since a
/// folder may have no rule for those yet, or no repository.
pub fn is_installed(scope: &Scope, tree: &Tree, path: &Path) -> bool {
    let is_in_environment = || path.ancestors().nth(2).is_some_and(|top| tree.kind(&top.join("pyvenv.cfg")).is_some());
    scope.jail_prefix.is_some() && is_installers(path) && (is_in_package(scope.relative(path)) || is_in_environment())
}

/// Whether the jail may have other bytes at `path` than the host.
pub fn may_differ(path: &Path, kind: Kind) -> bool {
    kind == Kind::Link || (kind == Kind::File && (is_pointer(path) || is_installers(path)))
}

fn pointer(scope: &Scope, path: &Path, content: &[u8], move_target: fn(&Scope, &Path) -> PathBuf) -> Option<Vec<u8>> {
    let start: &[u8] = if path.ends_with(".git") { b"gitdir: " } else { b"" };
    Some([start, move_target(scope, parse_pointer(path, content)?).as_os_str().as_encoded_bytes(), b"\n"].concat())
}

/// `text` with `to` for each path that is `from` or starts in it.
fn replace_path(text: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+@".contains(byte) || !byte.is_ascii();
    let (mut replaced, mut done) = (Vec::with_capacity(text.len()), 0);
    for at in text.find_iter(from) {
        if !text[..at].last().is_some_and(is_in_name) && !text.get(at + from.len()).is_some_and(is_in_name) {
            replaced.extend([&text[done..at], to].concat());
            done = at + from.len();
        }
    }
    replaced.extend(&text[done..]);
    replaced
}

/// What the jail gets of the host's `content`, if that is anything else.
pub fn for_jail(scope: &Scope, (path, kind): (&Path, Kind), content: &[u8], is_ignored: bool) -> Option<Vec<u8>> {
    scope.jail_prefix.as_ref().filter(|_| may_differ(path, kind))?;
    if kind == Kind::File && is_pointer(path) {
        return pointer(scope, path, content, Scope::in_jail);
    }
    let (from, to) = match scope.pnpm_stores.as_ref().filter(|_| path.ends_with(PNPM_NOTES)) {
        Some((hosts, jails)) => (hosts.to_path_buf(), jails.to_path_buf()),
        None => (scope.workspace().to_owned(), scope.in_jail(scope.workspace())),
    };
    let [from, to] = [&from, &to].map(|path| path.as_os_str().as_encoded_bytes());
    (is_ignored && is_text(content)).then(|| replace_path(content, from, to)).filter(|moved| moved != content)
}

/// What lands of the jail's `content`, if that is anything else.
pub fn for_host(scope: &Scope, (path, kind): (&Path, Kind), content: &[u8], is_ignored: bool) -> Option<Vec<u8>> {
    let prefix = scope.jail_prefix.as_ref()?;
    if kind == Kind::File && is_pointer(path) {
        return pointer(scope, path, content, Scope::on_host).filter(|moved| moved != content);
    }
    let (from, to) = match scope.pnpm_stores.as_ref().filter(|_| path.ends_with(PNPM_NOTES)) {
        Some((hosts, jails)) => (jails.bytes().to_vec(), hosts.bytes()),
        None => ([prefix.bytes(), b"/"].concat(), &b"/"[..]),
    };
    (is_ignored && content.contains_str(&from) && is_text(content)).then(|| content.replace(from, to))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_replaced() {
        let text = b"#!/app/bin/x '/app' file:///app\n./app /apple /srv/app /app.js\n/app";
        let moved = b"#!/c/app/bin/x '/c/app' file:///c/app\n./app /apple /srv/app /app.js\n/c/app";
        assert_eq!(replace_path(text, b"/app", b"/c/app").as_bstr(), moved.as_bstr());
    }
}
