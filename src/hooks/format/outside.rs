//! Runs a formatter that is another program. It may load code from the project, so it runs in a jail
//! that can read the project, write none of it and reach no network.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Backend, Policy};

use super::jail;
use crate::host::machine::Machine;
use crate::launch::one_shot::run;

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
        run(crate::host::backend::chosen(), &policy, source)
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
