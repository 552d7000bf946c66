//! Running the checks again on a run that a batch has kept, with no agent.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::footer::usd;
use super::{Ending, Session, artifacts, transcript};
use crate::config::{Config, Loaded};
use crate::eval::checks::{self, Examiner, Rebuild};
use crate::eval::project::{Fixture, Location, archive};
use crate::host::files::remove_tree;
use crate::launch::Services;
use crate::plan::{FIXTURE_PATH, Job, Plan};
use crate::store::audit;

const NEW_FIXTURE: &str = "the checks ran again on a later set-up than the agent had; if that has other files or commits, \
give a new --out";

impl Session {
    /// Replaces the verdict in the run's folder, prints the transcript anew, and returns the exit code.
    pub fn recheck(mut self, loaded: Loaded) -> Result<u8> {
        let run = self.options.keep_in.clone().context("there is no run to check")?;
        let (file, config) = (run.join(transcript::FILE), &loaded.config);
        let part =
            |wanted: &str| transcript::lines(&file).ok()?.find(|(event, _)| event == wanted).map(|(_, part)| part);
        let (header, mut footer) = part("header").zip(part("footer")).context("the run's transcript is not whole")?;
        let seen_at = agents_path(config, &run, &header);
        // Where there is none, each command says why it cannot run.
        let location = Location::of_run(&self.machine, self.job.remaps_paths(config), &seen_at).ok();
        let mut _lock = None;
        if let Some(location) = location.filter(|_| config.checks.iter().any(|check| check.run.is_some())) {
            _lock = location.lock()?;
            // No login is needed to prepare a fixture.
            self.job.is_for_show = true;
            self.find_fixture(&loaded, &location)?;
        }
        self.warn_of_new_fixture(config, &run, &mut footer);
        let has_judge = config.checks.iter().any(|check| check.judge.is_some());
        let job = Job { is_for_show: false, ..self.job.clone() };
        let plan = has_judge.then(|| Plan::build(&self.machine, loaded.clone(), &job)).transpose()?;
        let services = plan.as_ref().map(|plan| Services::for_oracle(plan, self.options.batch.clone())).transpose()?;
        remove_tree(&run.join(checks::FOLDER))?;

        let mut examiner = Examiner {
            machine: &self.machine,
            config,
            job: &job,
            fixture: self.fixture.as_ref(),
            seen_at: &seen_at,
            rebuild: Rebuild::Archive(&run.join(artifacts::ARCHIVE)),
            transcript: Some(&file),
            has_dropped_lines: footer["lines_dropped"] == true,
            earlier: &Vec::deserialize(&footer["checks"]).unwrap_or_default(),
            patch: Some(&run.join(artifacts::PATCH)),
            oracle: plan.as_ref().zip(services.as_deref()),
            keep_in: Some(&run),
            is_interrupted: false,
        };
        let checks = examiner.run_all();
        let mut ending = Ending::of_checks(&checks, examiner.is_interrupted);
        if let Some((plan, services)) = examiner.oracle {
            ending = ending.unless(account_for_judge(plan, services, &run, &mut footer).err());
        }
        ending.write_into(&mut footer, (!checks.is_empty()).then_some(&checks));
        let rest = transcript::lines(&file)?.filter(|(event, _)| event != "footer");
        transcript::print_whole(rest.chain([("footer".into(), footer)]), &self.options)?;
        Ok(ending.announce(&checks))
    }

    /// A set-up need not make the same files twice, and a fixture's `.git` is no part of its digest.
    fn warn_of_new_fixture(&self, config: &Config, run: &Path, footer: &mut Value) {
        let is_new = |fixture: &Fixture| archive::ready_ns(&run.join(artifacts::ARCHIVE)) != Some(fixture.ready_ns);
        let mut warnings = crate::host::json::items(&footer["warnings"]).to_vec();
        warnings.retain(|warning| warning != NEW_FIXTURE);
        let has_history = config.fixture_folder().is_some_and(|folder| folder.join(".git").is_dir());
        if (config.setup.is_some() || has_history) && self.fixture.as_ref().is_some_and(is_new) {
            warnings.push(NEW_FIXTURE.into());
        }
        footer["warnings"] = warnings.into();
    }
}

/// Where the agent had the project. An archive that does not say is taken for one that was made with namespaces.
fn agents_path(config: &Config, run: &Path, header: &Value) -> PathBuf {
    let of_header = header["project"].as_str().filter(|_| !config.has_fixture()).map(PathBuf::from);
    archive::seen_at(&run.join(artifacts::ARCHIVE)).or(of_header).unwrap_or_else(|| FIXTURE_PATH.into())
}

/// Adds the judge's cost, requests and verdicts to what the run has.
fn account_for_judge(plan: &Plan, services: &Services, run: &Path, footer: &mut Value) -> Result<()> {
    let spent = services.broker.api.as_ref().map_or(0.0, |api| api.cost_usd());
    for key in ["cost_usd", "oracle_cost_usd"] {
        footer[key] = usd(footer[key].as_f64().unwrap_or(0.0) + spent).into();
    }
    if let Ok(mut log) = File::open(plan.record.dir.join(audit::FILE)) {
        std::io::copy(&mut log, &mut File::options().create(true).append(true).open(run.join(audit::FILE))?)?;
    }
    remove_tree(&plan.record.dir)?;
    services.save_recording()
}
