//! Running git's plumbing, with none of the user's settings and nothing that could start a program.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::host::files::read_limited;
use crate::workspace::scope::Scope;

/// Stops a tree that names itself many times over, and whose listing would never end.
const OUTPUT_LIMIT: u64 = 256 << 20;
#[cfg(target_os = "linux")]
const MEMORY_LIMIT: u64 = 4 << 30;
const SETTINGS: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=false", "protocol.allow=never", "core.commitGraph=false"];
const VARIABLES: [(&str, &str); 7] = [
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_LITERAL_PATHSPECS", "1"),
    ("GIT_COMMITTER_NAME", "brig"),
    ("GIT_COMMITTER_EMAIL", "brig@example.com"),
];

/// Git, for the repository at `folder`.
pub fn git<A: AsRef<OsStr>>(scope: &Scope, folder: &Path, args: impl IntoIterator<Item = A>) -> Result<Command> {
    command(scope.git.as_deref(), folder, args)
}

/// The same with no session: `program` is a git that no agent could have written.
pub fn command<A: AsRef<OsStr>>(
    program: Option<&Path>,
    folder: &Path,
    args: impl IntoIterator<Item = A>,
) -> Result<Command> {
    const MISSING: &str = "brig needs git for this; install it, outside any folder that a jail could write";
    let mut command = Command::new(program.context(MISSING)?);
    command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args);
    // A group of its own keeps Ctrl-C from it.
    command.env_clear().envs(VARIABLES).env("GIT_DIR", folder).current_dir("/").process_group(0);
    Ok(command)
}

/// Git builds a commit's changes, or a sparse index in full, before it prints or writes any of it.
#[cfg(target_os = "linux")]
fn limit_memory(git: &std::process::Child) {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let limit = Some(getrlimit(Resource::Data).current.map_or(MEMORY_LIMIT, |own| own.min(MEMORY_LIMIT)));
    // It fails only if git has ended already, or runs as the repository's owner on data that has been judged.
    let _ = prlimit(Some(Pid::from_child(git)), Resource::Data, Rlimit { current: limit, maximum: limit });
}

/// What the command prints when it is fed `input`.
pub fn output(mut command: Command, mut input: impl Read + Send) -> Result<Vec<u8>> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot run git")?;
    #[cfg(target_os = "linux")]
    limit_memory(&child);
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), stderr) = pipes.context("cannot talk to git")?;
    let (printed, errors) = std::thread::scope(|threads| {
        std::thread::Builder::new().spawn_scoped(threads, move || io::copy(&mut input, &mut stdin))?;
        let errors = std::thread::Builder::new().spawn_scoped(threads, || read_limited(stderr, 1 << 20))?;
        let printed = read_limited(stdout, OUTPUT_LIMIT).inspect_err(|_| drop(child.kill()));
        io::Result::Ok((printed, errors.join().ok().and_then(Result::ok).unwrap_or_default()))
    })?;
    let status = child.wait()?;
    let printed = printed.context("cannot take git's output")?;
    let errors = String::from_utf8_lossy(&errors);
    ensure!(status.success(), "git: {}", crate::host::text::clip(errors.lines().next().unwrap_or("it failed"), 300));
    Ok(printed)
}

/// One line for each item, as git's `--stdin` takes them.
pub fn lines<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> io::Cursor<String> {
    io::Cursor::new(items.into_iter().map(|item| format!("{item}\n")).collect())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_program_cannot_take_all_memory() {
        let takes = |gibibytes: u32| {
            let mut python = Command::new("python3");
            // MAP_NORESERVE leaves only the limit to refuse it.
            python.args(["-c", "import mmap; mmap.mmap(-1, int(input()) << 30, mmap.MAP_PRIVATE | 0x4000)"]);
            output(python, lines([gibibytes])).is_ok()
        };
        assert!(takes(1) && !takes(5));
    }
}
