//! Writes what a package holds beside the program: man pages, shell completions and the AppArmor profile.
//!
//! `cargo run --example package-assets -- ROOT` lays them out below ROOT, for a brig in /usr/bin.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/brig"),
    (Shell::Fish, "fish/vendor_completions.d/brig.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_brig"),
];

fn write(path: &Path, content: &[u8]) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

fn main() -> Result<()> {
    let root = std::env::args_os().nth(1).context("name the folder to write into")?;
    let share = PathBuf::from(root).join("usr/share");
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut brig::cli::command(), "brig", &mut script);
        write(&share.join(path), &script)?;
    }
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(brig::cli::command(), pages)?;
    write(
        &share.join("brig/apparmor-profile"),
        brig::cli::doctor::apparmor::profile(Path::new("/usr/bin/brig"))?.as_bytes(),
    )
}
