//! A session from the agent's start to its footer.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::driver::Driver;
use super::transcript::Transcript;
use super::work::{Survey, Work};
use super::{Ending, Outdated, Session, artifacts, footer, piped_stdio, snapshot};
use crate::eval::checks::{Checked, Examiner, Rebuild};
use crate::eval::project::archive;
use crate::host::files::remove_tree;
use crate::host::text::{count, say};
use crate::launch::{Launch, Services, remove_old_projects};
use crate::plan::Plan;
use crate::workspace::Conclusion;

/// How long an interrupted session may look for changed files. Its caller may kill it after 500 ms.
const HASTY_SCAN: Duration = Duration::from_millis(150);

/// All that is left to do once the agent's jail has ended.
struct Aftermath<'a> {
    session: &'a Session,
    plan: &'a Plan,
    services: &'a Services,
    work: &'a Work,
    driver: Driver<'a>,
}

impl Session {
    /// Runs the session, with its transcript on stdout, and returns its exit code.
    pub fn run(mut self, plan: Plan) -> Result<u8> {
        let (stdio, talk, errors) = piped_stdio()?;
        let (on_fixture, mut work) = (self.fixture.as_ref().zip(self.folder.take()), None);
        let begin = |plan: &Plan| work = Some(Work::begin(plan, on_fixture, self.wants_result(plan)));
        let mut launch = Launch::start(&plan, stdio, self.options.batch.clone(), begin)?;
        let work = work.context("the work folder was not readied")?.context("cannot note the project's files")?;
        if self.is_fixture_current.take().is_some_and(|walk| !walk.join().unwrap_or(false)) {
            launch.finish(|_, _| 0)?;
            work.discard();
            remove_tree(&plan.record.dir)?;
            bail!(Outdated);
        }
        let (started, machine) = (Instant::now(), plan.machine.clone());
        let sweeper = std::thread::Builder::new().spawn(move || remove_old_projects(&machine));
        if self.options.verbose {
            say(format_args!("project {}", work.shown_at(&plan).display()));
        }

        let services = launch.services.clone();
        let api = services.broker.api.as_ref().context("there is no model")?;
        let transcript = Transcript::new(&plan, work.shown_at(&plan), self.options.format);
        let mut driver = Driver::new(&plan, &services, api, transcript, self.options.verbose);
        let driven = launch.runtime.block_on(driver.drive(&mut launch.running, &mut launch.signals, talk, errors));
        let (ending, duration) =
            (driven.unwrap_or_else(|error| Ending::Error(format!("{error:#}"))), started.elapsed());

        let aftermath = Aftermath { session: &self, plan: &plan, services: &services, work: &work, driver };
        let code = launch.finish(|_, conclusion| aftermath.conclude(ending.clone(), duration, conclusion))?;
        if let (Ok(sweeper), false) = (sweeper, ending == Ending::Interrupted) {
            let removed = sweeper.join().unwrap_or(0);
            self.options.verbose.then(|| say(format_args!("removed {}", count(removed, "old project folder"))));
        }
        Ok(code)
    }

    fn wants_result(&self, plan: &Plan) -> bool {
        self.options.keep_in.is_some() || !plan.config.checks.is_empty()
    }
}

impl Aftermath<'_> {
    fn conclude(mut self, mut ending: Ending, duration: Duration, conclusion: Option<&Conclusion>) -> u8 {
        let (plan, is_hasty) = (self.plan, ending == Ending::Interrupted);
        self.driver.transcript.progress.clear();
        let survey = self.work.survey(plan, conclusion, is_hasty.then(|| Instant::now() + HASTY_SCAN));
        let patch = self.session.options.keep_in.as_ref().unwrap_or(&plan.record.dir).join(artifacts::PATCH);
        if self.session.wants_result(plan) && !is_hasty {
            self.keep(&survey, &patch, &ending);
        }
        let mut checks = Vec::new();
        if ending == Ending::Completed && !plan.config.checks.is_empty() {
            (ending, checks) = self.check(&survey, &patch);
        }
        if !is_hasty && let Err(error) = self.work.end(plan, survey.changed.as_deref().unwrap_or_default()) {
            self.driver.warn(format!("the folder under `project` is not whole: {error:#}"));
        }

        let ending = ending.unless(self.services.save_recording().err());
        let mut footer =
            footer::of(&ending, &self.driver, self.services, duration, survey.changed.map(snapshot::listed));
        ending.write_into(&mut footer, (!plan.config.checks.is_empty()).then_some(&checks));
        let written = self.driver.transcript.close(&footer, ending == Ending::Interrupted);
        ending.unless(written.context("cannot write the transcript").err()).announce(&checks)
    }

    /// Writes the patch, and the rest of what a batch's output has of a run.
    fn keep(&mut self, survey: &Survey<'_>, patch: &Path, ending: &Ending) {
        if let Err(error) = self.work.write_patch(self.plan, survey, patch) {
            self.driver.warn(format!("the patch is not whole: {error:#}"));
        }
        let Some(run) = &self.session.options.keep_in else { return };
        for warning in artifacts::keep(self.plan, self.driver.transcript.agent_log(), run) {
            self.driver.warn(warning);
        }
        let file = run.join(artifacts::ARCHIVE);
        if let (Some(Ok(changes)), Ending::Completed) = (&survey.changes, ending)
            && let Err(error) = archive::write(
                changes,
                self.session.fixture.as_ref().map_or(0, |it| it.ready_ns),
                &self.plan.policy.cwd,
                &file,
            )
        {
            let _ = std::fs::remove_file(file);
            self.driver.warn(format!("the changes are not kept, so a changed check will run the agent again: {error}"));
        }
    }

    fn check(&mut self, survey: &Survey<'_>, patch: &Path) -> (Ending, Vec<Checked>) {
        let transcript = self.driver.transcript.whole_copy();
        let mut examiner = Examiner {
            machine: &self.session.machine,
            config: &self.plan.config,
            job: &crate::plan::Job { backend: self.plan.backend, ..self.session.job.clone() },
            fixture: self.session.fixture.as_ref(),
            seen_at: &self.plan.policy.cwd,
            rebuild: match &survey.changes {
                Some(Ok(changes)) => Rebuild::Folder(changes),
                Some(Err(error)) if error.kind() == std::io::ErrorKind::InvalidFilename => Rebuild::TooDeep,
                Some(Err(error)) => Rebuild::Impossible(format!("cannot read the result: {error}")),
                None => Rebuild::Impossible("the project is not brig's own".into()),
            },
            transcript: transcript.as_deref(),
            has_dropped_lines: self.driver.has_dropped_lines,
            earlier: &[],
            patch: Some(patch),
            oracle: Some((self.plan, self.services)),
            keep_in: self.session.options.keep_in.as_deref(),
            is_interrupted: false,
        };
        let checks = examiner.run_all();
        (Ending::of_checks(&checks, examiner.is_interrupted), checks)
    }
}
