//! The agent's model, live or scripted, and the placeholder that it gets for a login.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brig_sandbox::Backend;
use serde_json::json;

use super::{Blank, Draft, Job, Service};
use crate::agent::{LoginFacts, ModelAccess, Renewal, api};
use crate::config::yaml::Document;
use crate::config::{AgentName, ApiName};
use crate::model::{Client, Script};

#[derive(Debug)]
pub enum ModelSource {
    Live(LoginFacts),
    Scripted(Script),
}

/// How the broker is to serve the agent.
#[derive(Debug)]
pub struct ModelPlan {
    pub source: ModelSource,
    /// The login for the oracle or a judge whose model is of the other API.
    pub second: Option<LoginFacts>,
    /// The broker answers under the API's own name, and not on a port of its own.
    pub answers_by_name: bool,
    pub renewal: Option<Renewal>,
    pub allows_web_search: bool,
    pub client: Client,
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

    /// Gives a command the broker, under the variables that the API's libraries read.
    pub(super) fn add_api(&mut self, job: &Job, name: ApiName, login: Option<Result<LoginFacts>>) -> Result<()> {
        let (key, base_url) = api::variable_names(name);
        if let Some(given) = [key, base_url].into_iter().find(|variable| self.is_given(variable)) {
            bail!("{given} cannot be given to the command under --api: set it for brig itself, which keeps it outside");
        }
        self.model = Some(self.plan_model(job, login)?);
        let (placeholder, address) = (self.leave(Blank::Placeholder), self.open_service(Service::Broker));
        self.set_var(key, placeholder);
        self.set_var(base_url, api::base_url(name, &address));
        Ok(())
    }

    /// As any program has it.
    fn plan_model(&mut self, job: &Job, login: Option<Result<LoginFacts>>) -> Result<ModelPlan> {
        let source = match &job.script {
            Some(script) => ModelSource::Scripted(
                Script::read(&self.trust().follow(script)?)?.with_shell(&|it| self.agent.shell_call(it)),
            ),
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
        let trust = self.trust();
        let record_to = job.record_to.as_ref().map(|path| trust.follow(path)).transpose()?;
        record_to.as_deref().map(check_recording).transpose()?;
        // The guard on it also pins the folders above it, so that none can become a link meanwhile.
        self.private_files.extend(record_to.clone());
        Ok(ModelPlan {
            source,
            second: None,
            answers_by_name: false,
            renewal: None,
            allows_web_search: self.agent.allows_web_search(&self.config),
            client: Client::Program,
            record_to,
        })
    }

    pub(super) fn add_model(
        &mut self,
        job: &Job,
        login: Option<Result<LoginFacts>>,
        program: &Path,
    ) -> Result<ModelAccess> {
        let mut model = self.plan_model(job, login)?;
        let (login, trust) = (model.source.login().cloned(), self.trust());
        model.renewal = (login.as_ref().is_some_and(|login| login.file.is_some()) && trust.may_run(program))
            .then(|| Renewal { program: program.to_owned(), path: trust.path_folders().collect() });
        // Without a jail there is no proxy through which the broker could answer under the API's name.
        model.answers_by_name = self.config.agent == AgentName::Claude
            && login.as_ref().is_some_and(|login| login.is_official)
            && self.backend != Backend::Unconfined;
        let is_allowed = |tool: &String| !self.config.disallowed_tools.contains(tool);
        let has_tools = self.config.tools.as_ref().is_none_or(|tools| tools.iter().any(is_allowed));
        model.client = if has_tools { Client::AgentWithTools } else { Client::AgentWithoutTools };

        let access = ModelAccess {
            login,
            placeholder: self.leave(Blank::Placeholder),
            placeholder_end: self.leave(Blank::PlaceholderEnd(20)),
            address: (!model.answers_by_name).then(|| self.open_service(Service::Broker)),
            keeps_step: job.script.is_some() || model.record_to.is_some(),
        };
        self.model = Some(model);
        Ok(access)
    }
}
