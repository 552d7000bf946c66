//! What git needs inside the jail: who the user is, and which files to pass over.

use std::path::{Path, PathBuf};

use super::Checkout;
use super::config::{self, Config, Setting};
use crate::machine::Machine;
use crate::workspace::nolink;

const CARRIED: [&str; 6] =
    ["user.name", "user.email", "init.defaultbranch", "core.autocrlf", "core.eol", "pull.rebase"];

/// The `.gitconfig` for the jail's HOME: the user's name and address, and nothing secret.
pub fn jail_gitconfig(machine: &Machine, workspace: &Path) -> String {
    let git_folder = Checkout::around(workspace).map_or_else(|| workspace.join(".git"), |checkout| checkout.own);
    let user = Config::of_user(machine, &git_folder);
    let mut settings: Vec<Setting> = CARRIED.iter().filter_map(|key| user.get(key).cloned()).collect();
    if let Some(key) = public_signing_key(&user, machine) {
        settings.extend([Setting::new("gpg.format", "ssh"), Setting::new("user.signingkey", format!("key::{key}"))]);
    }
    // A change to the repository's config waits for `brig apply`, so git had better not note upstream branches unasked.
    settings.extend([Setting::new("branch.autosetupmerge", "false"), Setting::new("push.default", "current")]);
    Config(settings).to_text()
}

/// With this, `git commit -S` works once the jail is given the SSH agent's socket.
fn public_signing_key(user: &Config, machine: &Machine) -> Option<String> {
    user.get("gpg.format").filter(|format| format.value == "ssh")?;
    let setting = user.get("user.signingkey")?;
    let path = setting.path_from(&machine.home, machine);
    let public = if path.extension().is_some_and(|end| end == "pub") { path } else { path.with_added_extension("pub") };
    let key = read_own(&public).unwrap_or_else(|| setting.value.to_string());
    let key = key.trim_start_matches("key::").lines().next()?;
    ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| key.starts_with(kind)).then(|| key.to_owned())
}

fn read_own(path: &Path) -> Option<String> {
    let bytes = nolink::read(&path.canonicalize().ok()?, config::MAX_BYTES).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The user's own ignore patterns, and one for each masked path. `git add -A` would fail on those.
pub fn excludes(machine: &Machine, user: &Config, workspace: &Path, masked: &[PathBuf]) -> String {
    let file = match user.get("core.excludesfile") {
        Some(setting) => setting.path_from(&machine.home, machine),
        None => machine.folder("XDG_CONFIG_HOME", ".config").join("git/ignore"),
    };
    // In the workspace, it might have been swapped for a link to a secret.
    let is_own = file.exists() && !crate::paths::resolve(&file).link_paths().any(|link| link.starts_with(workspace));
    let mut text = is_own.then(|| read_own(&file)).flatten().map(|text| text + "\n").unwrap_or_default();
    for path in masked {
        let top = path.parent().and_then(Checkout::around).map(|checkout| checkout.top);
        let top = top.as_deref().filter(|top| top.starts_with(workspace)).unwrap_or(workspace);
        let Ok(relative) = path.strip_prefix(top) else { continue };
        text.push('/');
        for c in relative.to_string_lossy().chars() {
            match c {
                '\n' | '\r' | char::REPLACEMENT_CHARACTER => text.push('*'),
                '*' | '?' | '[' | '\\' | ' ' => text.extend(['\\', c]),
                _ => text.push(c),
            }
        }
        text.push('\n');
    }
    text
}
