//! The agent's model, live or scripted, and the placeholder that it gets for a login.

use std::path::Path;

use anyhow::{Result, ensure};
use brig_sandbox::Backend;
use serde_json::json;

use super::{Door, Job, Plan};
use crate::agent::command;
use crate::config::Auth;
use crate::config::yaml::Document;
use crate::host::machine::Machine;
use crate::model::{ApiSetup, Login, Model, Renewer, Script, Upstream};

impl Plan {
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

    pub(super) fn add_login(&mut self, job: &Job, program: &Path) -> Result<()> {
        let model = match &job.script {
            Some(script) => Model::Scripted(Script::read(&self.trust().follow(script)?)?),
            None => {
                let with_any_key = |machine: &Machine| {
                    let env = [("ANTHROPIC_API_KEY".to_owned(), "none".to_owned())].into();
                    Upstream::find(&Machine { env, ..machine.clone() }, Auth::ApiKey)
                };
                let mut upstream = self.or_for_show(Upstream::find(&self.machine, self.config.auth), with_any_key)?;
                let (trust, may_expire) = (self.trust(), matches!(upstream.login, Login::Subscription(_)));
                if may_expire && !self.is_for_show && trust.may_run(program) {
                    upstream.renewer = Some(Renewer::new(program, &self.machine, trust.path_folders()));
                }
                // Without a jail there is no proxy through which the broker could answer under Anthropic's name.
                upstream.answers_by_name &= self.backend != Backend::Unconfined;
                Model::Live(Box::new(upstream))
            }
        };
        let record_to = job.record_to.as_ref().map(|path| self.trust().follow(path)).transpose()?;
        // The guard on it also pins the folders above it, so that none can become a link meanwhile.
        self.private_files.extend(record_to.clone());
        if let Some(path) = &record_to {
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
        }

        let login = model.upstream().map(|upstream| &upstream.login);
        let new_placeholder = || Login::placeholder(login.is_some_and(Login::is_subscription));
        let (placeholder, oracle_placeholder) = (new_placeholder()?, new_placeholder()?);
        let config_dir = self.places.home.join(".claude");
        if let Some(variable) = login.map_or(Some("ANTHROPIC_API_KEY"), Login::variable) {
            self.set_var(variable, &placeholder);
        }
        if let Some(content) = login.map(|login| login.placeholder_file(&placeholder)).transpose()?.flatten() {
            self.add_file(config_dir.join(".credentials.json"), content);
        }
        // The answers to every dialog that would come before the prompt. It knows a key by its last 20 characters.
        let state = json!({
            "hasCompletedOnboarding": true,
            "projects": {self.policy.cwd.to_string_lossy(): {"hasTrustDialogAccepted": true}},
            "customApiKeyResponses": {"approved": [placeholder[placeholder.len() - 20..]]},
        });
        self.add_file(config_dir.join(".claude.json"), state.to_string());
        if !model.is_anthropic() {
            let address = self.open_door(Door::Broker)?;
            self.set_var("ANTHROPIC_BASE_URL", format!("http://{address}"));
        }
        if job.script.is_some() || record_to.is_some() {
            // It asks for these as if they were the agent's own turn, which would put a script out of step.
            self.set_var("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false");
        }
        self.broker.api = Some(ApiSetup {
            model,
            placeholder,
            oracle_placeholder,
            budget_usd: self.config.max_budget_usd,
            allows_web_search: command::allows_web_search(&self.config),
            agent_has_tools: self
                .config
                .tools
                .as_ref()
                .is_none_or(|tools| tools.iter().any(|tool| !self.config.disallowed_tools.contains(tool))),
            record_to,
            workspace: self.policy.cwd.display().to_string(),
            batch: None,
        });
        Ok(())
    }
}
