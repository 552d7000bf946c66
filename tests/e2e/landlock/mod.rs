//! What only the landlock backend has to do: its supervisor's work on files, sockets and processes, and root's loan.

mod choice;
mod files;
mod network;
mod ordinary;
mod others;
mod processes;
mod races;
mod root;

use std::process::Command;

use crate::harness::{Ran, Run, World};

/// Python with these helpers. `refused(f, ...)` calls `f`, which must fail with one of the named errors.
const PRELUDE: &str = "\
import ctypes, errno, os, signal, socket, struct, subprocess, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def refused(attempt, *names):
    try: attempt()
    except OSError as error: assert errno.errorcode[error.errno] in names, error
    else: raise SystemExit('it got through')
";

fn jail(world: &World, flags: &[&str], script: &str) -> Command {
    world.jail(&[&["--backend", "landlock"], flags].concat(), script)
}

fn python_line(code: &str) -> String {
    format!("python3 -c {}", brig::host::text::shell_word(&format!("{PRELUDE}{code}")))
}

fn python(world: &World, flags: &[&str], code: &str) -> Ran {
    jail(world, flags, &python_line(code)).ran()
}

/// The oldest Landlock ABI, Ubuntu 24.04's and the kernel's own, where the binary can feign them.
fn abis() -> &'static [&'static str] {
    if cfg!(feature = "test-switches") { &["2", "4", "99"] } else { &["99"] }
}

/// The probe is refused in the jail at each of [`abis`], and succeeds outside it.
#[track_caller]
fn guards(world: &World, flags: &[&str], probes: &[&str]) {
    for (abi, probe) in abis().iter().flat_map(|abi| probes.iter().map(move |probe| (abi, probe))) {
        let mut jail = jail(world, flags, &format!("echo started; {probe}"));
        jail.env("BRIG_TEST_LANDLOCK_ABI", abi).ran().prints("started").is_refused(&format!("{probe} (at ABI {abi})"));
    }
    probes.iter().for_each(|probe| drop(world.outside(probe).ok()));
}
