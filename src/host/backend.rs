//! Which backend makes this process's jails, unless a flag names one.

use anyhow::{Result, anyhow};
use brig_sandbox::Backend;

const VARIABLE: &str = "BRIG_BACKEND";

fn named() -> Result<Option<Backend>> {
    match std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().trim() {
        "" => Ok(None),
        "namespaces" if cfg!(target_os = "linux") => Ok(Some(Backend::Linux)),
        "landlock" if cfg!(target_os = "linux") => Ok(Some(Backend::Landlock)),
        other => {
            Err(anyhow!("{VARIABLE} is `{other}`; on Linux set it to `namespaces` or `landlock`, or else unset it"))
        }
    }
}

/// The one that the variable names, or else the best that this host allows. See [`check_variable`].
pub fn chosen() -> Backend {
    named().ok().flatten().unwrap_or_else(Backend::for_this_host)
}

/// Every plan asks this, so that a slip in the variable starts no jail.
pub fn check_variable() -> Result<()> {
    named().map(drop)
}

/// What to tell the user, if `backend` stands in for namespaces that this host refuses.
pub fn fallback_note(backend: Backend) -> Option<&'static str> {
    (backend == Backend::Landlock && Backend::for_this_host() == backend)
        .then_some("this host refuses namespaces, so the jail is built with the landlock backend")
}
