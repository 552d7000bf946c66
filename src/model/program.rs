//! Running one of the host's programs to get or renew a login. It runs outside every jail, so neither it
//! nor a file that tells it what to do may be one that a jail could have written.
//!
//! A jail's folders are noted in the store before it starts. So ask here just before running, and not only when planning.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::host::machine::Machine;
use crate::host::paths::resolve;
use crate::host::text::{shell_word, shown};
use crate::store::Store;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Program {
    name: String,
    path: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

/// The folder around `path`, or around a link on the way to it, that a jail could write.
fn agents_folder(machine: &Machine, path: &Path) -> Option<PathBuf> {
    let (store, resolved) = (Store::of(machine), resolve(path));
    // A jail may have been granted this very path.
    let inside = resolved.real.join("any");
    resolved.link_paths().chain([&inside]).find_map(|path| store.written_around(path)).map(Path::to_owned)
}

/// Fails if a jail could have written `path`, which decides where the model's requests go, or what runs on the host.
pub fn check_own(machine: &Machine, path: &Path) -> Result<()> {
    let Some(folder) = agents_folder(machine, path) else { return Ok(()) };
    bail!(
        "the model's login depends on {}, which an agent could have written. Move it; or check it and run `brig clean --forget {}`",
        shown(path),
        shell_word(&shown(&folder))
    )
}

/// The user's variables, less those that lead to what a jail could write, as PYTHONPATH and NODE_OPTIONS may.
fn safe_variables(machine: &Machine) -> BTreeMap<String, String> {
    let is_agents = |path: &Path| path.is_absolute() && agents_folder(machine, path).is_some();
    let mut env = machine.env.clone();
    env.retain(|_, value| !value.split([':', ' ', '=']).any(|word| is_agents(Path::new(word))));
    let folders = machine.path_folders().filter(|folder| !is_agents(folder));
    env.insert("PATH".into(), std::env::join_paths(folders).unwrap_or_default().to_string_lossy().into());
    env
}

/// Fails if a line for the shell names a program or a file that a jail could have written.
pub fn check_line(machine: &Machine, line: &str) -> Result<()> {
    let safe = Machine { env: safe_variables(machine), ..machine.clone() };
    let words =
        shlex::split(line).context("the command that gives the login has a quote that is not closed; mend it")?;
    // A word may be a whole script, as after `sh -c`.
    let parts = words.iter().flat_map(|word| word.split([' ', '=', ';', '&', '|', '<', '(', ')', '"', '\'']));
    for word in words.iter().map(String::as_str).chain(parts).filter(|word| !word.is_empty()) {
        let word = word.replace("${HOME}", "~").replace("$HOME", "~");
        let path = if word.contains('/') {
            Some(machine.absolute(Path::new(&word), Path::new("/")))
        } else {
            safe.which(&word)
        };
        path.iter().try_for_each(|path| check_own(machine, path))?;
    }
    Ok(())
}

impl Program {
    pub fn at(machine: &Machine, path: PathBuf, args: &[&str]) -> Result<Program> {
        check_own(machine, &path)?;
        let args = args.iter().map(|arg| arg.to_string()).collect();
        Ok(Program { name: shown(&path).to_string(), path, args, env: safe_variables(machine) })
    }

    /// The first of this name on PATH, outside the folders that a jail could write.
    pub fn named(machine: &Machine, name: &str, args: &[&str]) -> Result<Option<Program>> {
        let safe = Machine { env: safe_variables(machine), ..machine.clone() };
        safe.which(name).map(|path| Program::at(machine, path, args)).transpose()
    }

    /// A line of the user's for the shell. Messages call it `name`, since the line may hold a secret.
    pub fn shell(machine: &Machine, name: &str, line: &str) -> Result<Program> {
        check_line(machine, line)?;
        // Not an argument: a jail without namespaces can read every command line, and no other process's variables.
        let mut shell = Program::at(machine, "/bin/sh".into(), &["-c", r#"eval "unset BRIG_LINE; $BRIG_LINE""#])?;
        shell.env.insert("BRIG_LINE".into(), line.into());
        Ok(Program { name: name.into(), ..shell })
    }

    /// What it prints. Its errors are not passed on, since the jail would read them.
    pub async fn output(&self) -> Result<String> {
        let mut command = tokio::process::Command::new(&self.path);
        command.args(&self.args).env_clear().envs(&self.env).current_dir("/").stdin(Stdio::null());
        let running = command.process_group(0).kill_on_drop(true).output();
        let ended = tokio::time::timeout(TIMEOUT, running).await.ok();
        let output = ended.with_context(|| format!("{self} did not end within {} s", TIMEOUT.as_secs()))?;
        let output = output.with_context(|| format!("cannot run {self}"))?;
        ensure!(output.status.success(), "{self} failed ({})", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
