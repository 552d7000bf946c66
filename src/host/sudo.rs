//! Whom brig acts for. Under `sudo brig`, that is the user who ran sudo: their home, login, records
//! and ownership. In a root shell or script it is root, however root was reached.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use nix::unistd::{getegid, geteuid, getgid, getuid};

/// Comes before anything else that the command line `args` does.
pub fn settle(args: &[OsString]) -> Result<()> {
    let uid = geteuid();
    ensure!(
        getuid() == uid && getgid() == getegid(),
        "brig does not run setuid or setgid, which would lend its owner's files to every user. Remove the bit with `chmod ug-s`, and use sudo"
    );
    #[cfg(target_os = "linux")]
    let is_fix = args.get(1).is_some_and(|word| word == "doctor") && args.iter().any(|word| word == "--fix");
    match args.first() {
        #[cfg(target_os = "linux")]
        Some(program) if uid.is_root() && !is_fix => linux::become_caller(program.as_ref()),
        _ => Ok(()),
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::env::{join_paths, split_paths, var, var_os};
    use std::path::{Path, PathBuf};

    use anyhow::{Context, Result};
    use nix::unistd::{Gid, Uid, User};

    /// Where installers put programs in a home, and then add to the PATH that sudo replaces.
    const PROGRAM_FOLDERS: [&str; 14] = [
        ".local/bin",
        "bin",
        ".claude/local",
        ".cargo/bin",
        ".npm-global/bin",
        ".volta/bin",
        ".bun/bin",
        ".local/share/fnm/aliases/default/bin",
        ".local/share/mise/shims",
        ".asdf/shims",
        ".pyenv/shims",
        ".rbenv/shims",
        "go/bin",
        ".nix-profile/bin",
    ];

    pub fn become_caller(program: &Path) -> Result<()> {
        let id = |name| var(name).ok()?.parse::<u32>().ok();
        let Some(uid) = id("SUDO_UID").filter(|uid| *uid != 0).map(Uid::from_raw) else { return Ok(()) };
        // Any word, since `env` or `nice` may come first.
        let command = var_os("SUDO_COMMAND").unwrap_or_default();
        if !command.to_string_lossy().split(' ').any(|word| Path::new(word).file_name() == program.file_name()) {
            return Ok(());
        }
        let user = User::from_uid(uid).ok().flatten();
        let user =
            user.with_context(|| format!("sudo was run by uid {uid}, which has no account; run brig without sudo"))?;
        let gid = id("SUDO_GID").map_or(user.gid, Gid::from_raw);

        let roots_home = User::from_uid(Uid::from_raw(0)).ok().flatten().map(|root| root.dir);
        let given_home = var_os("HOME").map(PathBuf::from).filter(|home| Some(home) != roots_home.as_ref());
        let home = given_home.unwrap_or(user.dir);
        let given_path: Vec<PathBuf> = var_os("PATH").iter().flat_map(split_paths).collect();
        // A PATH that leads into the home is the user's own already.
        let is_own = given_path.iter().any(|folder| folder.starts_with(&home));
        let added = if is_own { Vec::new() } else { program_folders(&home) };
        let path = join_paths(added.iter().chain(&given_path)).unwrap_or_else(|_| var_os("PATH").unwrap_or_default());
        let variables = [
            ("HOME", home.into()),
            ("PATH", path),
            ("USER", user.name.clone().into()),
            ("LOGNAME", user.name.clone().into()),
            ("SHELL", user.shell.into()),
        ];
        brig_sandbox::linux::become_user(&user.name, uid, gid, &variables)
            .with_context(|| format!("cannot act as {}, who ran sudo", user.name))
    }

    /// Those that are absent do no harm, and do not reach the jail's PATH.
    fn program_folders(home: &Path) -> Vec<PathBuf> {
        let version = |folder: &PathBuf| -> Vec<u32> {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            name.trim_start_matches('v').split('.').filter_map(|number| number.parse().ok()).collect()
        };
        let nodes = home.join(".nvm/versions/node").read_dir().into_iter().flatten().flatten();
        let node = nodes.map(|entry| entry.path()).max_by_key(|node| (node.join("bin/claude").exists(), version(node)));
        PROGRAM_FOLDERS.iter().map(|folder| home.join(folder)).chain(node.map(|node| node.join("bin"))).collect()
    }
}
