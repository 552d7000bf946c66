//! brig runs untrusted coding agents in an OS jail.
//!
//! [`get`] finds a profile, [`build`] makes a [`Plan`] of it, [`render`] shows the plan, and
//! [`launch()`] runs it:
//!
//! ```no_run
//! let mut job = brig::Job::new(brig::Task::Agent { prompt: Some("Fix the failing test".into()), args: vec![], resumes: None });
//! job.folder = Some("shop".into());
//! let plan = brig::build(brig::get("crankfix")?, &job)?;
//! println!("{}", brig::render(&plan));
//! let exit_code = brig::launch(plan)?;
//! # anyhow::Ok(())
//! ```
//!
//! The gate, the oracle and the status line run the `brig` program inside the jail. A program that uses
//! this library must have one on PATH. Only the items on this page are a stable interface.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod batch;
#[doc(hidden)]
pub mod broker;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod egress;
mod files;
#[doc(hidden)]
pub mod gate;
#[doc(hidden)]
pub mod hooks;
mod host;
#[doc(hidden)]
pub mod launch;
#[doc(hidden)]
pub mod machine;
#[doc(hidden)]
pub mod net;
mod paths;
#[doc(hidden)]
pub mod plan;
mod progress;
mod random;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod session;
#[doc(hidden)]
pub mod store;
mod sudo;
#[doc(hidden)]
pub mod text;
mod threads;
#[doc(hidden)]
pub mod workspace;
#[doc(hidden)]
pub mod yaml_out;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

#[doc(inline)]
pub use self::config::Profile;
use self::machine::Machine;
#[doc(inline)]
pub use self::plan::{Job, Plan, Task, render};

/// The profile of this name, built in or the user's own, or the one at this path.
pub fn get(name: &str) -> Result<Profile> {
    Profile::find(&Machine::current()?, name)
}

/// Works out all that running `job` under `profile` would do. It creates and runs nothing.
pub fn build(profile: Profile, job: &Job) -> Result<Plan> {
    let machine = Machine::current()?;
    let loaded = config::Layers::of(&machine, Some(profile), &[])?.finish(job.task.kind())?;
    Plan::build(&machine, loaded, job)
}

/// Runs a plan on this process's standard streams, and returns its exit code. It handles SIGINT,
/// SIGTERM and the terminal's signals from then on. Call it outside any async runtime.
pub fn launch(plan: Plan) -> Result<u8> {
    match plan.record.facts.kind {
        store::Kind::Session => session::run(plan, session::Options::default()),
        store::Kind::Exec | store::Kind::Run => launch::run(plan),
    }
}

/// Nothing that brig does under a lock can leave its data half changed.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
