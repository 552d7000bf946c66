//! The agent's model, live or scripted, and the placeholder that it gets for a login.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brig_sandbox::Backend;
use serde_json::json;

use super::{Blank, Draft, Job, Service};
use crate::agent::command;
use crate::config::Auth;
use crate::config::yaml::Document;
use crate::host::machine::Machine;
use crate::model::{Login, Script, Upstream};

/// Stands in [`LoginFacts::file`] where the placeholder goes.
const PLACEHOLDER: &str = "<placeholder>";

/// What may be told of the host's login to the model: all but the secret.
#[derive(Debug, Clone)]
pub struct LoginFacts {
    pub kind: &'static str,
    /// The upstream's scheme, host and port.
    pub address: String,
    is_anthropic: bool,
    is_subscription: bool,
    may_expire: bool,
    /// The agent expects its placeholder in this variable, or in a file with this content.
    variable: Option<&'static str>,
    file: Option<String>,
}

#[derive(Debug)]
pub enum ModelSource {
    Live(LoginFacts),
    Scripted(Script),
}

/// The host's program that renews an expired login, and the PATH that it is given.
#[derive(Debug)]
pub struct Renewal {
    pub program: PathBuf,
    pub path: Vec<PathBuf>,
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

impl LoginFacts {
    /// On macOS this asks the Keychain.
    pub fn find(machine: &Machine, auth: Auth) -> Result<LoginFacts> {
        let upstream = Upstream::find(machine, auth)?;
        let login = &upstream.login;
        Ok(LoginFacts {
            kind: login.kind(),
            address: LoginFacts::address_of(&upstream),
            is_anthropic: upstream.answers_by_name,
            is_subscription: login.is_subscription(),
            may_expire: matches!(login, Login::Subscription(_)),
            variable: login.variable(),
            file: login.placeholder_file(PLACEHOLDER)?,
        })
    }

    pub fn address_of(upstream: &Upstream) -> String {
        format!("{}://{}", upstream.url.scheme(), upstream.target)
    }

    fn of_any_key(machine: &Machine) -> Result<LoginFacts> {
        let env = [("ANTHROPIC_API_KEY".to_owned(), "none".to_owned())].into();
        LoginFacts::find(&Machine { env, ..machine.clone() }, Auth::ApiKey)
    }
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
    pub(super) fn or_for_show<T>(
        &mut self,
        found: Result<T>,
        stand_in: impl FnOnce(&Machine) -> Result<T>,
    ) -> Result<T> {
        match found {
            Err(error) if self.is_for_show => {
                self.notes.push(format!("this would not start: {error:#}"));
                stand_in(&self.machine)
            }
            found => found,
        }
    }

    pub(super) fn add_login(&mut self, job: &Job, login: Option<Result<LoginFacts>>, program: &Path) -> Result<()> {
        let source = match &job.script {
            Some(script) => ModelSource::Scripted(Script::read(&self.trust().follow(script)?)?),
            None => ModelSource::Live(self.or_for_show(login.context("there is no model")?, LoginFacts::of_any_key)?),
        };
        let (login, trust) = (source.login(), self.trust());
        let renewal = (login.is_some_and(|login| login.may_expire) && trust.may_run(program))
            .then(|| Renewal { program: program.to_owned(), path: trust.path_folders().collect() });
        let record_to = job.record_to.as_ref().map(|path| trust.follow(path)).transpose()?;
        record_to.as_deref().map(check_recording).transpose()?;
        // The guard on it also pins the folders above it, so that none can become a link meanwhile.
        self.private_files.extend(record_to.clone());

        self.add_placeholder_login(login);
        // Without a jail there is no proxy through which the broker could answer under Anthropic's name.
        let answers_by_name = login.is_some_and(|login| login.is_anthropic) && self.backend != Backend::Unconfined;
        if !answers_by_name {
            let address = self.open_service(Service::Broker);
            self.set_var("ANTHROPIC_BASE_URL", format!("http://{address}"));
        }
        if job.script.is_some() || record_to.is_some() {
            // It asks for these as if they were the agent's own turn, which would put a script out of step.
            self.set_var("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false");
        }
        let is_allowed = |tool: &String| !self.config.disallowed_tools.contains(tool);
        self.model = Some(ModelPlan {
            source,
            answers_by_name,
            renewal,
            allows_web_search: command::allows_web_search(&self.config),
            agent_has_tools: self.config.tools.as_ref().is_none_or(|tools| tools.iter().any(is_allowed)),
            record_to,
        });
        Ok(())
    }

    fn add_placeholder_login(&mut self, login: Option<&LoginFacts>) {
        let (placeholder, config_dir) = (self.leave(Blank::Placeholder), self.places.home.join(".claude"));
        if let Some(variable) = login.map_or(Some("ANTHROPIC_API_KEY"), |login| login.variable) {
            self.set_var(variable, &placeholder);
        }
        if let Some(content) = login.and_then(|login| login.file.as_ref()) {
            self.add_file(config_dir.join(".credentials.json"), content.replace(PLACEHOLDER, &placeholder));
        }
        // The answers to every dialog that would come before the prompt. It knows a key by its last 20 characters.
        let approved = self.leave(Blank::PlaceholderEnd(20));
        let state = json!({
            "hasCompletedOnboarding": true,
            "projects": {self.policy.cwd.to_string_lossy(): {"hasTrustDialogAccepted": true}},
            "customApiKeyResponses": {"approved": [approved]},
        });
        self.add_file(config_dir.join(".claude.json"), state.to_string());
    }
}
