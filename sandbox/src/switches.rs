//! Switches with which the tests break a layer or feign an older kernel. Without the
//! `test-switches` feature they read nothing and do nothing.

use crate::error::{During, Result, Step};

pub(crate) fn value(name: &str) -> Option<String> {
    if cfg!(feature = "test-switches") { std::env::var(name).ok() } else { None }
}

/// The switches that a supervisor reads, for its otherwise empty environment.
pub(crate) fn all() -> impl Iterator<Item = (&'static str, String)> {
    ["BRIG_TEST_FAIL", "BRIG_TEST_LANDLOCK_ABI"].into_iter().filter_map(|name| Some((name, value(name)?)))
}

/// Fails if `BRIG_TEST_FAIL` names this step.
pub(crate) fn checkpoint(step: Step) -> Result<()> {
    match value("BRIG_TEST_FAIL") {
        Some(name) if name == format!("{step:?}") => Err(nix::Error::EPERM).during(step),
        _ => Ok(()),
    }
}
