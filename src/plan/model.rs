//! The agent's model, live or scripted, and the placeholder that it gets for a login.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brig_sandbox::Backend;
use serde_json::json;

use super::{Blank, Draft, Job, Service};
use crate::agent::{LoginFacts, ModelAccess, Renewal};
use crate::config::yaml::Document;
use crate::model::Script;

#[derive(Debug)]
pub enum ModelSource {
    Live(LoginFacts),
    Scripted(Script),
}

/// How the broker is to serve the agent.
#[derive(Debug)]
pub struct ModelPlan {
    pub source: ModelSource,
    /// The broker answers under the API's own name, and not on a port of its own.
    pub answers_by_name: bool,
    pub renewal: Option<Renewal>,
    pub allows_web_search: bool,
    pub agent_has_tools: bool,
    pub record_to: Option<PathBuf>,
}

impl ModelSource {
    pub fn login(&self) -> Option<&LoginFacts> {
        if let ModelSource::Live(login) = self { Some(login) } else { None }
    }
}

impl ModelPlan {
    pub fn is_subscription(&self) -> bool {
        self.source.login().is_some_and(|login| login.is_subscription)
    }
}

fn check_recording(path: &Path) -> Result<()> {
    let is_script = |document: Document| document.value.get("agent").is_some() || document.value == json!({});
    ensure!(
        !path.is_file() || Document::read(path).is_ok_and(is_script),
        "--record would replace {}, which is not a model script; name another file",
        path.display()
    );
    let is_writable = |folder: &Path| nix::unistd::access(folder, nix::unistd::AccessFlags::W_OK).is_ok();
    ensure!(
        !path.is_dir() && path.parent().is_some_and(is_writable),
        "cannot record to {}; name a file in a folder that you can write",
        path.display()
    );
    Ok(())
}

impl Draft {
    /// What was `found`; or, for a plan that is only shown, a stand-in and a note.
    pub(super) fn or_for_show<T>(&mut self, found: Result<T>, stand_in: T) -> Result<T> {
        self.notes.extend(found.as_ref().err().map(|error| format!("this would not start: {error:#}")));
        if self.is_for_show { Ok(found.unwrap_or(stand_in)) } else { found }
    }

    pub(super) fn add_model(
        &mut self,
        job: &Job,
        login: Option<Result<LoginFacts>>,
        program: &Path,
    ) -> Result<ModelAccess> {
        let source = match &job.script {
            Some(script) => ModelSource::Scripted(Script::read(&self.trust().follow(script)?)?),
            None => {
                let usual = LoginFacts {
                    kind: "login",
                    address: "the agent's own API".into(),
                    is_official: true,
                    ..LoginFacts::default()
                };
                ModelSource::Live(self.or_for_show(login.context("there is no model")?, usual)?)
            }
        };
        let (login, trust) = (source.login(), self.trust());
        let renewal = (login.is_some_and(|login| login.file.is_some()) && trust.may_run(program))
            .then(|| Renewal { program: program.to_owned(), path: trust.path_folders().collect() });
        let record_to = job.record_to.as_ref().map(|path| trust.follow(path)).transpose()?;
        record_to.as_deref().map(check_recording).transpose()?;
        // The guard on it also pins the folders above it, so that none can become a link meanwhile.
        self.private_files.extend(record_to.clone());

        // Without a jail there is no proxy through which the broker could answer under the API's name.
        let answers_by_name = login.is_some_and(|login| login.is_official) && self.backend != Backend::Unconfined;
        let access = ModelAccess {
            login: login.cloned(),
            placeholder: self.leave(Blank::Placeholder),
            placeholder_end: self.leave(Blank::PlaceholderEnd(20)),
            address: (!answers_by_name).then(|| self.open_service(Service::Broker)),
            keeps_step: job.script.is_some() || record_to.is_some(),
        };
        let is_allowed = |tool: &String| !self.config.disallowed_tools.contains(tool);
        self.model = Some(ModelPlan {
            source,
            answers_by_name,
            renewal,
            allows_web_search: self.agent.allows_web_search(&self.config),
            agent_has_tools: self.config.tools.as_ref().is_none_or(|tools| tools.iter().any(is_allowed)),
            record_to,
        });
        Ok(access)
    }
}
