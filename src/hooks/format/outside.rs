//! Runs a formatter that is another program. It may load code from the project, so it runs in a jail
//! that can read the project, write none of it and reach no network.

use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use brig_sandbox::{Backend, Event, Jail, Policy, Stdio, Stream};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{SIZE_LIMIT, jail};
use crate::hooks::read_limited;
use crate::machine::Machine;
use crate::text::clip;

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// What `program` prints when it is fed `source`, the text of the file at `path`.
pub fn format(machine: &Machine, program: &str, args: Vec<String>, path: &Path, source: &[u8]) -> Result<Vec<u8>> {
    ensure!(program.contains('/') || machine.which(program).is_some(), "`{program}` is not on PATH; install it");
    let folder = path.parent().context("it is not in a folder")?;
    let argv = [program.to_owned()].into_iter().chain(args).map(Into::into).collect();
    let result = if machine.is_jailed() {
        let policy = Policy { argv, env: machine.env.clone(), cwd: folder.into(), ..Policy::default() };
        run(Backend::Unconfined, &policy, source)
    } else {
        let (policy, _scratch) = jail::policy(machine, argv, folder).context("cannot plan the formatter's jail")?;
        run(Backend::NATIVE, &policy, source)
    };
    let result = result.with_context(|| format!("`{program}` failed"))?;
    // A formatter that works in place prints a report or nothing, which must not replace the file.
    let weight = |text: &[u8]| text.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()).count();
    ensure!(
        weight(&result) * 2 >= weight(source) && (!result.is_empty() || source.trim_ascii().is_empty()),
        "`{program}` printed too little to be the file; it should read stdin and print the formatted text"
    );
    Ok(result)
}

/// What the policy's command prints when it is fed `source`. It must succeed within the time limit.
pub fn run(backend: Backend, policy: &Policy, source: &[u8]) -> Result<Vec<u8>> {
    let mut input = tempfile::tempfile()?;
    input.write_all(source)?;
    input.rewind()?;
    let ((output, output_end), (errors, errors_end)) = (std::io::pipe()?, std::io::pipe()?);
    let streams = [input.into(), output_end.into(), errors_end.into()].map(Stream::Fd);
    let jail = Jail::spawn(backend, policy, Stdio { streams, terminal: None })?;
    let readers = [output, errors].map(|pipe| std::thread::spawn(move || read_limited(pipe, 2 * SIZE_LIMIT)));
    let code = wait(jail)?;
    let [output, errors] = readers.map(|reader| reader.join().ok().context("its output was lost")?);
    let output = output.context("cannot take its output")?;
    let errors = errors.unwrap_or_default();
    ensure!(code == 0, "exit code {code}: {}", clip(String::from_utf8_lossy(&errors).trim(), 1000));
    Ok(output)
}

fn wait(mut jail: Jail) -> Result<u8> {
    let started = Instant::now();
    jail.ready()?;
    loop {
        match jail.poll().map(|(event, _)| event) {
            Some(Event::Ended(status)) => return Ok(status.code()),
            Some(Event::Failed(error)) => return Err(error.into()),
            Some(Event::NotStarted(errno)) => return Err(std::io::Error::from_raw_os_error(errno).into()),
            Some(_) => continue,
            None => {}
        }
        let Some(left) = TIME_LIMIT.checked_sub(started.elapsed()) else {
            bail!("it took longer than the limit of {} seconds", TIME_LIMIT.as_secs());
        };
        // An interrupted wait goes round again.
        let _ = poll(&mut [PollFd::new(jail.as_fd(), PollFlags::POLLIN)], PollTimeout::try_from(left)?);
    }
}
