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
pub mod cli;
#[doc(hidden)]
pub mod config;
mod eval;
mod gate;
#[doc(hidden)]
pub mod hooks;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod launch;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod net;
mod plan;
mod store;
mod workspace;

use anyhow::Result;

#[doc(inline)]
pub use self::config::Profile;
use self::host::machine::Machine;
#[doc(inline)]
pub use self::plan::{Job, Plan, Task, render};
#[doc(hidden)]
pub use self::workspace::readers;

/// The profile of this name, built in or the user's own, or the one at this path.
pub fn get(name: &str) -> Result<Profile> {
    Profile::find(&Machine::current()?, name)
}

/// Works out all that running `job` under `profile` would do. It creates and runs nothing.
pub fn build(profile: Profile, job: &Job) -> Result<Plan> {
    let machine = Machine::current()?;
    let loaded = config::Layers::of(&machine, Some(profile), &[])?.finish(job.task.defaults())?;
    Plan::build(&machine, loaded, job)
}

/// Runs a plan on this process's standard streams, and returns its exit code. It handles SIGINT,
/// SIGTERM and the terminal's signals from then on. Call it outside any async runtime.
pub fn launch(plan: Plan) -> Result<u8> {
    match plan.record.facts.kind {
        store::Kind::Session => eval::session::run_planned(plan),
        store::Kind::Exec | store::Kind::Run => launch::run(plan),
    }
}
