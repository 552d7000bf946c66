//! The jail itself, through `brig exec`.

mod command;
pub mod failures;
pub mod files;
mod later;
mod limits;
mod ordinary;
mod overlays;
mod print;
pub mod processes;
pub mod races;
pub mod tracing;

use crate::harness::{Run, World};

/// The Landlock ABIs to feign, where the binary has the switch: the oldest, those at which a guard
/// changes hands, and the kernel's own.
fn abis() -> impl Iterator<Item = &'static str> {
    let own = brig_sandbox::linux::landlock_abi().unwrap();
    let is_feigned = move |abi: &&str| cfg!(feature = "test-switches") && abi.parse::<u32>().unwrap() < own;
    ["2", "3", "4", "5", "6", "8"].into_iter().filter(is_feigned).chain(["99"])
}

/// As [`World::guards`], at each of [`abis`].
#[track_caller]
fn guards(world: &World, flags: &[&str], probe: &str) {
    for abi in abis() {
        let mut jail = world.jail(flags, &format!("echo started; {probe}"));
        jail.env("BRIG_TEST_LANDLOCK_ABI", abi).ran().prints("started").is_refused(&format!("{probe} (at ABI {abi})"));
    }
    world.outside(probe).ok();
}

fn python(code: &str) -> String {
    format!(
        "python3 -c {}",
        brig::host::text::shell_word(&format!("import ctypes, fcntl, os, socket, sys, termios\n{code}"))
    )
}
