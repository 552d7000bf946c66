//! The files that git, editors, shells, package managers and agents run or obey unasked.
//! docs/review.md publishes this list.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use crate::host::name::Name;
use crate::workspace::scope::glob_matches;

/// Protected with all that is in them.
pub const FOLDERS: &str = ".claude .codex .agents .opencode .cursor .gemini .windsurf .continue .kiro .roo .amazonq \
    .vscode .idea .zed .helix .devcontainer \
    .cargo .yarn .mvn .bundle .husky .githooks .lefthook .direnv .mise .hg .jj";
/// Within those: caches, checkouts and prose.
pub const EXCEPTIONS: &str = ".claude/worktrees .claude/plans .claude/claude.md .cargo/registry .cargo/git \
    .yarn/cache .yarn/unplugged .yarn/install-state.gz";
pub const FILES: &str = ".mcp.json opencode.json opencode.jsonc .aider.conf.yml \
    *.code-workspace .devcontainer.json .exrc .vimrc .nvimrc .nvim.lua .lazy.lua .dir-locals.el \
    .env .env.* .envrc .envrc.* .bashrc .bash_profile .zshrc .zshenv .zprofile .profile .ripgreprc .gdbinit .lldbinit \
    mise.toml mise.*.toml .mise.toml .mise.*.toml .config/mise.toml .config/mise/* mise/config.toml .tool-versions \
    rust-toolchain rust-toolchain.toml .npmrc .yarnrc .yarnrc.yml .pnpmfile.* bunfig.toml \
    .gitmodules .gitconfig .lfsconfig .pre-commit-config.* lefthook.* lefthook-local.* .lefthook.* .lefthook-local.* \
    .lintstagedrc* lint-staged.config.* .huskyrc* .simple-git-hooks.*";
/// In `package.json`, these configure git's hooks.
pub const PACKAGE_KEYS: [&str; 3] = ["lint-staged", "simple-git-hooks", "husky"];
/// In an active Python or conda environment: the interpreter, and what it or the shell runs at its start.
const OF_ENVIRONMENT: &str = "bin/python* bin/pypy* bin/activate* bin/deactivate* pyvenv.cfg etc/conda/** conda-meta/state \
    **/*.pth **/sitecustomize* **/usercustomize* **/sitecustomize/** **/usercustomize/** **/_virtualenv.py";

/// One spelling for all the names that some filesystem takes for the same: APFS and HFS+ ignore case, accents'
/// forms and some invisible characters, and NTFS a name's last dots and spaces.
pub fn fold(path: &Path) -> Name {
    let is_invisible = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let bytes = path.as_os_str().as_bytes();
    let visible = || String::from_iter(path.to_string_lossy().nfkc().filter(|c| !is_invisible(c)));
    let lowered =
        if bytes.is_ascii() { bytes.to_ascii_lowercase() } else { visible().to_uppercase().to_lowercase().into() };
    let trimmed =
        lowered.split(|byte| *byte == b'/').map(|part| match part.iter().rposition(|byte| !b". ".contains(byte)) {
            _ if part == b"git~1" => b".git",
            Some(last) => &part[..=last],
            None => part,
        });
    Name::from_bytes(Vec::from_iter(trimmed).join(&b'/'))
}

/// Whether a file or a link at this folded path, from the top of the workspace, is on the list.
pub fn is_listed(path: &Path) -> bool {
    static PATTERNS: std::sync::LazyLock<[Vec<&[u8]>; 3]> = std::sync::LazyLock::new(|| {
        [FOLDERS, EXCEPTIONS, FILES].map(|list| list.split(' ').map(str::as_bytes).collect())
    });
    let [folders, exceptions, files] = &*PATTERNS;
    let parts = Vec::from_iter(path.as_os_str().as_bytes().split(|byte| *byte == b'/'));
    let is_protected_folder = |index: usize| {
        parts[index].starts_with(b".")
            && folders.contains(&parts[index])
            && parts.get(index..index + 2).is_none_or(|pair| !exceptions.contains(&&*pair.join(&b'/')))
    };
    let is_named = |pattern: &&[u8]| {
        let mut names = parts.iter().rev();
        pattern.rsplit(|byte| *byte == b'/').all(|pattern| names.next().is_some_and(|name| fits(pattern, name)))
    };
    (0..parts.len()).any(is_protected_folder) || (files.iter().any(is_named) && !is_inert_environment_file(path))
}

fn fits(pattern: &[u8], name: &[u8]) -> bool {
    (pattern.first() == name.first() || pattern.starts_with(b"*")) && glob_matches(pattern, name, false)
}

/// A template, or a file in a package, which no program loads from there.
fn is_inert_environment_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b".env") && name != ".envrc")
        && crate::workspace::secrets::kind_of(path).is_none()
}

/// For a folded path from the top of an active environment.
pub fn runs_with_environment(path: &Path) -> bool {
    OF_ENVIRONMENT.split(' ').any(|pattern| glob_matches(pattern.as_bytes(), path.as_os_str().as_bytes(), false))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_holds_at_any_depth_and_in_any_spelling() {
        let listed = ".envrc a/b/.ENVRC .claude .claude/skills/x/SKILL.md .v\u{17f}code/tasks.json .mcp\u{200c}.json .npmrc. \
                      .claude/worktrees/w/.mcp.json .env.local a/.config/mise/config.toml node_modules/a/.envrc";
        let ordinary = "src/main.rs .env.example .env/bin/python .claude/worktrees/w/a.txt .yarn/cache/a.zip CLAUDE.md \
                        node_modules/a/.env vscode/tasks.json config.toml";
        listed.split(' ').for_each(|path| assert!(is_listed(&fold(path.as_ref())), "{path}"));
        ordinary.split(' ').for_each(|path| assert!(!is_listed(&fold(path.as_ref())), "{path}"));
    }

    #[test]
    fn the_manual_publishes_every_name() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/review.md")).unwrap().to_lowercase();
        for name in [FOLDERS, EXCEPTIONS, FILES].iter().flat_map(|list| list.split(' ')).chain(PACKAGE_KEYS) {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
