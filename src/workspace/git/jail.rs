//! What git needs inside the jail: who the user is, and which files to pass over.

use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

use super::config::{self, Config, Setting};
use super::layout::Checkout;
use crate::host::machine::Machine;
use crate::host::name::Name;
use crate::host::tree::HOST;
use crate::workspace::scope::{Scope, glob_escaped};
use crate::workspace::secrets::kind_of;

const CARRIED: [&str; 6] =
    ["user.name", "user.email", "init.defaultbranch", "core.autocrlf", "core.eol", "pull.rebase"];

fn user_settings(machine: &Machine, workspace: &Path) -> Config {
    let git_folder = Checkout::around(workspace).map_or_else(|| workspace.join(".git"), |checkout| checkout.own);
    Config::of_user(machine, &git_folder)
}

/// The `.gitconfig` for the jail's HOME: the user's name and address, and nothing secret.
pub fn jail_gitconfig(machine: &Machine, workspace: &Path) -> String {
    let user = user_settings(machine, workspace);
    let mut settings: Vec<Setting> = CARRIED.iter().filter_map(|key| user.get(key).cloned()).collect();
    if let Some(key) = public_signing_key(&user, machine) {
        settings.extend([Setting::new("gpg.format", "ssh"), Setting::new("user.signingkey", format!("key::{key}"))]);
    }
    // Without the filter, git would commit large files in place of their pointers.
    let is_lfs = |setting: &&Setting| {
        setting.key.starts_with("filter.") && setting.subsection.as_ref().is_some_and(|name| name == "lfs")
    };
    settings.extend(user.0.iter().filter(is_lfs).cloned());
    // brig can bring the user's refs into a repository of this format only.
    settings.extend([Setting::new("init.defaultrefformat", "files"), Setting::new("push.default", "current")]);
    Config(settings).to_bytes().to_str_lossy().into_owned()
}

/// With this, `git commit -S` works once the jail is given the SSH agent's socket.
fn public_signing_key(user: &Config, machine: &Machine) -> Option<String> {
    user.get("gpg.format").filter(|format| format.value == "ssh")?;
    let setting = user.get("user.signingkey")?;
    let path = setting.path_from(&machine.home, &machine.home);
    let public = if path.extension().is_some_and(|end| end == "pub") { path } else { path.with_added_extension("pub") };
    let key = read_own(&public).unwrap_or_else(|| setting.value.to_string());
    let key = key.trim_start_matches("key::").lines().next()?;
    ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| key.starts_with(kind)).then(|| key.to_owned())
}

fn read_own(path: &Path) -> Option<String> {
    let bytes = HOST.read(&path.canonicalize().ok()?, config::MAX_BYTES).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The user's own ignore patterns.
pub fn ignore_patterns(machine: &Machine, workspace: &Path) -> String {
    let file: PathBuf = match user_settings(machine, workspace).get("core.excludesfile") {
        Some(setting) => setting.path_from(&machine.home, &machine.home),
        None => machine.folder("XDG_CONFIG_HOME", ".config").join("git/ignore"),
    };
    // In the workspace, it might have been swapped for a link to a secret.
    let is_own =
        file.exists() && !crate::host::paths::resolve(&file).link_paths().any(|link| link.starts_with(workspace));
    is_own.then(|| read_own(&file)).flatten().map(|text| text + "\n").unwrap_or_default()
}

/// The jail's ignore patterns: the user's, and one for each stand-in, so that `git add -A` passes over it.
pub fn excludes<'a>(scope: &Scope, stand_ins: impl Iterator<Item = &'a Name>) -> Vec<u8> {
    let mut patterns = scope.ignore_patterns.clone().into_bytes();
    for path in stand_ins {
        // By its name alone if that tells, so that it is still passed over once its folder has been renamed.
        let name = path.file_name().map(Path::new).filter(|name| kind_of(name).is_some());
        let name = glob_escaped(name.unwrap_or(scope.relative(path)));
        patterns.extend([b"**/", &name.replace("\n", "?").replace(" ", "\\ ")[..], b"\n"].concat());
    }
    patterns
}
