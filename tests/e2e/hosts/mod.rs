//! Hosts that are laid out or locked down in other ways, each feigned in namespaces of the test's own.

#![cfg(target_os = "linux")]

mod description;
mod doctor;
mod layouts;
mod refusals;
mod sudo;
mod supervisor;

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
    as_user(world, unshared(world, &["--map-user=1000", "--map-group=1000", "--keep-caps"], setup, script))
}

/// Runs an [`unshared`] command as a real ordinary user, with `$BRIG` a copy at `brig` in the world's root.
fn as_user(world: &World, command: Command) -> Command {
    let copy = world.root.join("brig");
    // By another process: a child that this one forked meanwhile would hold the file open for writing.
    assert!(world.command("cp").arg(brig_binary()).arg(&copy).status().unwrap().success());
    let mut wrapped = world.command("setpriv");
    if is_root() {
        assert!(world.command("chown").args(["-R", "4242:4242"]).arg(&world.root).status().unwrap().success());
        wrapped.args(["--reuid=4242", "--regid=4242", "--clear-groups"]);
    }
    wrapped.arg(command.get_program()).args(command.get_args()).env("BRIG", copy).env("ROOT", &world.root);
    wrapped
}

fn unshared(world: &World, flags: &[&str], setup: &str, script: &str) -> Command {
    let whole = format!("{setup}\nexec setpriv --inh-caps=-all --ambient-caps=-all sh -ec \"$0\"");
    let mut command = world.command("unshare");
    command.args(flags).args(["--mount", "sh", "-ec", &whole, script]);
    command.env("BRIG", brig_binary()).env("ROOT", &world.root);
    command
}
