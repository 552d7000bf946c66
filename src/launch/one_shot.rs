//! A short job of brig's own in a jail, with no record and no listeners: bytes in, bytes out.

use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use brig_sandbox::{Backend, Event, Jail, Policy, Stdio, Stream};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::secrets::Secrets;
use crate::config::{Config, Loaded};
use crate::host::files::read_limited;
use crate::host::machine::Machine;
use crate::host::text::clip;
use crate::plan::{Job, Plan};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const OUTPUT_LIMIT: u64 = 16 << 20;

/// Plans `job` as `brig exec` would under `config`, and makes the jail's own folders. The policy is ready to run.
pub fn plan(machine: &Machine, config: Config, job: &Job) -> Result<(Plan, Policy)> {
    let plan = Plan::build(machine, Loaded { config, files: Vec::new(), profile: None }, job)?;
    super::scaffold::make_folders(&plan)?;
    let mut policy = Secrets::gather(&plan, machine, None)?.complete(&plan.policy)?;
    policy.listeners.clear();
    policy.grants.retain(|grant| grant.source != Some(plan.trust_store_on_host()));
    Ok((plan, policy))
}

/// What the policy's command prints when it is fed `source`. It must succeed within the time limit.
pub fn run(backend: Backend, policy: &Policy, source: &[u8]) -> Result<Vec<u8>> {
    let mut input = tempfile::tempfile()?;
    input.write_all(source)?;
    input.rewind()?;
    let ((output, output_end), (errors, errors_end)) = (std::io::pipe()?, std::io::pipe()?);
    let streams = [input.into(), output_end.into(), errors_end.into()].map(Stream::Fd);
    let jail = Jail::spawn(backend, policy, Stdio { streams, terminal: None })?;
    let readers = [output, errors].map(|pipe| std::thread::spawn(move || read_limited(pipe, OUTPUT_LIMIT)));
    let code = wait(jail)?;
    let [output, errors] = readers.map(|reader| reader.join().ok().context("its output was lost"));
    let output = output?.context("cannot take its output")?;
    let errors = errors?.unwrap_or_default();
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
