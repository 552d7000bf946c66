//! The command has no capabilities, and no program that it runs can give it one.

use caps::CapSet;

use crate::error::{During, Error, Result, Step};
use crate::switches::checkpoint;

pub fn drop_all() -> Result<()> {
    checkpoint(Step::Capabilities)?;
    // A new user namespace starts with no inheritable or ambient ones.
    drop_bounding().and_then(|()| drop_held())
}

pub fn drop_bounding() -> Result<()> {
    // By number, so that a capability newer than our libraries goes too.
    for number in 0..libc::c_ulong::from(u64::BITS) {
        // SAFETY: this `prctl` takes only numbers.
        match nix::Error::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, number, 0usize, 0usize, 0usize) }) {
            Err(nix::Error::EINVAL) => break,
            dropped => dropped.during(Step::Capabilities)?,
        };
    }
    Ok(())
}

/// The effective and ambient sets go with the permitted one.
pub fn drop_held() -> Result<()> {
    caps::clear(None, CapSet::Permitted).map_err(|error| Error::new(Step::Capabilities, error))
}
