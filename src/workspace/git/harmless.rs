//! Telling the files that `git init`, `clone`, `worktree add` and `submodule add` leave behind from
//! those that would make git run something. Whatever is not known to be harmless is not.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use gix::bstr::ByteSlice;

use super::config::{self, Config, Setting};
use crate::workspace::nolink::{self, Kind};

const INERT_KEYS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.precomposeunicode core.symlinks core.autocrlf core.eol core.sparsecheckout core.sparsecheckoutcone \
    extensions.objectformat extensions.refstorage extensions.relativeworktrees extensions.worktreeconfig \
    user.name user.email init.defaultbranch commit.gpgsign tag.gpgsign pull.rebase pull.ff push.default gc.auto \
    remote.fetch remote.tagopt remote.promisor remote.partialclonefilter branch.merge branch.rebase \
    submodule.active index.sparse lfs.repositoryformatversion";
const ADDRESS_KEYS: [&str; 5] = ["remote.url", "remote.pushurl", "branch.remote", "branch.pushremote", "submodule.url"];

/// What is known of the folder as it will be.
pub struct Judge<'a> {
    /// Whether this is a git folder whose own files are being judged too.
    pub is_repository: &'a dyn Fn(&Path) -> bool,
    /// Whether this is a folder of the workspace that has a `.git`.
    pub is_checkout: &'a dyn Fn(&Path) -> bool,
}

/// Where `relative` leads from `base`. A `..` after a name is refused, as that name may be a link.
fn plainly(base: &Path, relative: &Path) -> Option<std::path::PathBuf> {
    let mut steps = relative.components().skip_while(|part| *part == Component::ParentDir);
    steps.all(|part| part != Component::ParentDir).then(|| crate::paths::tidy(&base.join(relative)))
}

pub fn is_sample(hook: &Path) -> bool {
    hook.as_os_str().as_bytes().ends_with(b".sample")
}

impl Judge<'_> {
    /// Whether the file or folder at `content` would be harmless as a new one at `path`.
    pub fn allows(&self, path: &Path, content: &Path) -> bool {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return false };
        let leads_to = || plainly(folder, &super::pointer(content)?);
        match name.as_bytes() {
            b".git" => leads_to().is_some_and(|target| (self.is_repository)(&target)),
            _ if !(self.is_repository)(folder) => false,
            b"commondir" => leads_to().is_some_and(|common| {
                (self.is_repository)(&common) && folder.parent() == Some(&common.join("worktrees"))
            }),
            // One that points elsewhere would vouch for a checkout that is not the repository's.
            b"gitdir" => leads_to().is_some_and(|dot_git| dot_git.parent().is_some_and(self.is_checkout)),
            b"hooks" => nolink::list(content)
                .is_ok_and(|hooks| hooks.iter().all(|(name, kind)| *kind == Kind::File && is_sample(name.as_ref()))),
            b"config" | b"config.worktree" => {
                let bytes = nolink::read(content, config::MAX_BYTES).ok();
                let config = bytes.filter(|bytes| is_plain(bytes)).and_then(|bytes| Config::parse(&bytes));
                // `config.worktree` overrides an existing config, so an address there could divert a push.
                let diverts = |setting: &Setting| name != "config" && ADDRESS_KEYS.contains(&setting.key.as_str());
                let is_fine = |setting| self.allows_setting(folder, setting) && !diverts(setting);
                config.as_ref().is_some_and(|config| config.0.iter().all(is_fine))
            }
            _ => false,
        }
    }

    fn allows_setting(&self, repository: &Path, setting: &Setting) -> bool {
        match setting.key.as_str() {
            "core.worktree" => plainly(repository, setting.path()).is_some_and(|top| (self.is_checkout)(&top)),
            // `name::address` and unknown schemes start a helper program.
            key if ADDRESS_KEYS.contains(&key) => {
                let scheme = setting.value.split_once_str("://").map(|(scheme, _)| scheme);
                matches!(scheme, None | Some(b"https" | b"http" | b"ssh" | b"git" | b"file"))
                    && !setting.value.contains_str("::")
                    && !setting.value.starts_with(b"-")
            }
            key => INERT_KEYS.split(' ').any(|inert| inert == key),
        }
    }
}

/// Laid out as git writes it, and free of the escapes on which two parsers might disagree.
fn is_plain(config: &[u8]) -> bool {
    let is_plain_line = |line: &[u8]| {
        line.iter().all(|&byte| byte != b'\\' && (byte >= b' ' || byte == b'\t'))
            && (!line.starts_with(b"[") || line.find_byte(b']') == Some(line.len() - 1))
    };
    let mut lines = config.lines().map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).peekable();
    lines.peek().is_none_or(|first| first.starts_with(b"[")) && lines.all(is_plain_line)
}
