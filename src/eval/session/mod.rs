//! A scripted session: the driver that talks to the agent, the synthetic user, and the transcript.

pub mod artifacts;
mod background;
mod driver;
mod ending;
mod entries;
mod exits;
mod footer;
mod lines;
mod oracle;
pub mod oracle_client;
mod recheck;
mod run;
mod snapshot;
mod stdout;
pub mod transcript;
mod user;
mod work;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Result, ensure};
use brig_sandbox::{Stdio, Stream};
use serde_json::json;

use self::ending::Ending;
pub use self::exits::interrupted;
pub use self::oracle::consult;
use self::transcript::Format;
use super::project::{Fixture, Folder, Location, Sharing, Unprepared, hidden};
use crate::config::Loaded;
use crate::host::machine::Machine;
use crate::host::paths::real;
use crate::model::batch_link::Link;
use crate::plan::{Job, Plan, Task};

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub format: Format,
    pub verbose: bool,
    /// The run's folder in a batch's output.
    pub keep_in: Option<PathBuf>,
    pub batch: Option<Arc<Link>>,
    pub sharing: Sharing,
}

/// A session that has yet to start, with the project that it starts from.
pub struct Session {
    machine: Machine,
    pub job: Job,
    options: Options,
    fixture: Option<Fixture>,
    /// Present if the fixture is only [presumed](Fixture::presumed).
    is_fixture_current: Option<JoinHandle<bool>>,
    folder: Option<Folder>,
}

/// The error of a session that was taken back before its prompt, since its fixture's files had changed.
#[derive(Debug)]
pub struct Outdated;

impl std::fmt::Display for Outdated {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the fixture has changed")
    }
}

/// The jail's end and ours. A socket, since a pipe could be opened anew through /proc and written to.
fn socket_pair() -> std::io::Result<(OwnedFd, UnixStream)> {
    let (theirs, ours) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((theirs.into(), ours))
}

/// Streams for a jailed program: one socket for its input and output, and one for its errors.
fn piped_stdio() -> std::io::Result<(Stdio, UnixStream, UnixStream)> {
    let ((talk, our_talk), (errors, our_errors)) = (socket_pair()?, socket_pair()?);
    Ok((
        Stdio { streams: [Stream::Fd(talk.try_clone()?), Stream::Fd(talk), Stream::Fd(errors)], terminal: None },
        our_talk,
        our_errors,
    ))
}

impl Session {
    pub fn new(machine: &Machine, loaded: &Loaded, mut job: Job, options: Options) -> Session {
        let own = loaded.files.iter().chain(&job.script).chain(&job.record_to);
        let own = Vec::from_iter(own.map(|path| real(&machine.absolute(path, &machine.cwd))));
        job.hidden.extend(own);
        job.hidden.extend(loaded.config.check_files().flat_map(|files| hidden::with_link_targets(files)));
        Session { machine: machine.clone(), job, options, fixture: None, is_fixture_current: None, folder: None }
    }

    fn find_fixture(&mut self, loaded: &Loaded, location: &Location) -> Result<()> {
        let log = self.options.keep_in.as_ref().map(|run| run.join(artifacts::SETUP_LOG));
        let find = || Fixture::of(&self.machine, loaded, &self.job, location, &self.options.sharing, log.as_deref());
        self.fixture = loaded.config.has_fixture().then(find).transpose()?;
        Ok(())
    }

    /// Readies the project, if it has a fixture. Build the plan from `job` afterwards. With `may_presume`, running
    /// the session may fail with [`Outdated`].
    pub fn prepare(&mut self, loaded: &Loaded, may_presume: bool) -> Result<()> {
        let location = Location::for_new_run(&self.machine, self.job.remaps_paths(&loaded.config))?;
        // The plan refuses a fixture together with a folder of the user's.
        if self.job.folder.is_none() && !loaded.config.review {
            match may_presume.then(|| Fixture::presumed(&self.machine, &loaded.config, &self.job)).flatten() {
                Some((fixture, is_current)) => {
                    (self.fixture, self.is_fixture_current) = (Some(fixture), Some(is_current))
                }
                None => self.find_fixture(loaded, &location)?,
            }
        }
        let is_whole = loaded.config.project.as_ref().is_some_and(|project| project.copy);
        self.folder =
            self.fixture.as_ref().map(|it| Folder::new(&self.machine, &location, Some(it), is_whole)).transpose()?;
        if let Some(folder) = &mut self.folder {
            folder.ready_home(crate::agent::named(loaded.config.agent).config_folder())?;
        }
        self.job.prepared = self.folder.as_ref().map(Folder::prepared);
        Ok(())
    }

    /// Ends a session whose set-up did not succeed, with a transcript that is only a footer.
    pub fn give_up(&self, why: &Unprepared) -> Result<u8> {
        let ending = match why {
            Unprepared::Failed(error) => Ending::Error(error.clone()),
            Unprepared::Interrupted => Ending::Interrupted,
        };
        let mut footer = json!({"turns": 0, "tool_calls": 0, "duration_s": 0.0});
        ending.write_into(&mut footer, None);
        transcript::print_whole([("footer".into(), footer)].into_iter(), &self.options)?;
        Ok(ending.announce(&[]))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.fixture.iter().for_each(Fixture::release);
    }
}

/// Runs a plan that was built for the library.
pub fn run_planned(plan: Plan) -> Result<u8> {
    ensure!(!plan.config.has_fixture(), "`project.from` and `setup` need the `brig session` command");
    let loaded = Loaded { config: plan.config.clone(), files: plan.config_files.clone(), profile: None };
    Session::new(&Machine::current()?, &loaded, Job::new(Task::Session), Options::default()).run(plan)
}
