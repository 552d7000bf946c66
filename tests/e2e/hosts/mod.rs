//! Hosts that are laid out or locked down in other ways, each feigned in namespaces of the test's own.

#![cfg(target_os = "linux")]

mod doctor;
mod layouts;
mod refusals;
mod sudo;

use std::process::Command;

use crate::harness::*;

/// Runs `setup` with the power to mount, and then `script` as the test's own user. `$BRIG` is the binary.
fn host(world: &World, setup: &str, script: &str) -> Command {
    match is_root() {
        true => unshared(world, &[], setup, script),
        false => users_host(world, setup, script),
    }
}

/// As [`host`], but brig is an ordinary user whoever runs the test.
fn users_host(world: &World, setup: &str, script: &str) -> Command {
    unshared(world, &["--map-user=1000", "--map-group=1000", "--keep-caps"], setup, script)
}

fn unshared(world: &World, flags: &[&str], setup: &str, script: &str) -> Command {
    let whole = format!("{setup}\nexec setpriv --inh-caps=-all --ambient-caps=-all sh -ec \"$0\"");
    let mut command = world.command("unshare");
    command.args(flags).args(["--mount", "sh", "-ec", &whole, script]);
    command.env("BRIG", brig_binary()).env("ROOT", &world.root);
    command
}
