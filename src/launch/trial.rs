//! The first launch on a Mac. Apple documents little of Seatbelt and changes it between releases, so
//! each pair of brig and macOS must pass the doctor's probes once before it runs anything else.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use brig_sandbox::Backend;
use serde_json::json;

use crate::host::files::{create_private, write_atomic};
use crate::host::machine::Machine;

const SYSTEM_VERSION: &str = "/System/Library/CoreServices/SystemVersion.plist";

pub fn require_probes(machine: &Machine, backend: Backend) -> Result<()> {
    if backend != Backend::Macos || cfg!(feature = "test-switches") && machine.var("BRIG_TEST_SKIP_PROBES").is_some() {
        return Ok(());
    }
    let program = machine.brig_program()?.metadata()?;
    let pair = json!({
        "version": 1,
        "brig": [program.ino(), program.len(), program.mtime(), program.mtime_nsec()],
        "system": std::fs::read_to_string(SYSTEM_VERSION).ok(),
    });
    let (pair, passed) = (pair.to_string(), machine.state_dir().join("probed.json"));
    if std::fs::read_to_string(&passed).is_ok_and(|earlier| earlier == pair) {
        return Ok(());
    }
    crate::launch::probes::check(machine, backend).context("nothing was run")?;
    // Without the note, the next launch only probes again.
    let _ = create_private(&machine.state_dir()).and_then(|()| write_atomic(&passed, pair.as_bytes()));
    Ok(())
}
