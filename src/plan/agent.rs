//! The agent in the plan: its program, and what its folder in `crate::agent` asks for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brig_sandbox::{Access, Grant, Policy};

use super::files::grant_resolved;
use super::{Blank, Draft, Job, Scaffold, Service, Task};
use crate::agent::{Agent, LoginFacts, ModelAccess, Setup, Situation};
use crate::config::{McpServer, read_resource};
use crate::gate::{self, Gate};
use crate::host::paths::{Resolved, resolve};
use crate::store::Kind;
use crate::workspace::BranchFiles;

/// Grants a program for reading, and keeps it unchanged where it lies in a folder that is lent.
fn grant_fixed(policy: &mut Policy, resolved: Resolved) {
    if policy
        .grant_for(&resolved.real)
        .is_some_and(|grant| grant.access == Access::Borrowed && grant.source.is_none() && grant.path != resolved.real)
    {
        policy.grants.push(Grant::new(&resolved.real, Access::Read));
    }
    grant_resolved(policy, resolved, Access::Read);
}

pub(super) fn grant_program(agent: &dyn Agent, policy: &mut Policy, program: Resolved) {
    for resolved in agent.package(&program.real).map(|package| resolve(&package)).into_iter().chain([program]) {
        grant_fixed(policy, resolved);
    }
}

/// What the plan has made ready for the agent.
pub(super) struct Provided {
    program: PathBuf,
    model: ModelAccess,
    brig: Option<PathBuf>,
    gate: Option<McpServer>,
}

impl Draft {
    /// Grants the agent's program, and opens the services that it needs.
    pub(super) fn provide_for_agent(&mut self, job: &Job, login: Option<Result<LoginFacts>>) -> Result<Provided> {
        ensure!(
            job.task.kind() != Kind::Session || self.config.prompt.is_some(),
            "there is no `prompt`; add one to a session file, or give --prompt"
        );
        let program =
            self.or_for_show(self.agent.find(&self.machine), Path::new("/usr/bin").join(self.agent.command()))?;
        let resolved =
            self.trust().trace(&program).with_context(|| format!("cannot use this {}", self.agent.name()))?;
        grant_program(self.agent, &mut self.policy, resolved);

        let model = self.add_model(job, login, &program)?;
        let needs_brig = self.config.hooks.format || self.config.hooks.status_line || self.config.gate.is_some();
        let brig = needs_brig.then(|| self.grant_own_program()).transpose()?;
        let gate = self.config.gate.clone().zip(brig.as_ref());
        let gate = gate.map(|(config, brig)| self.add_gate(&config, brig)).transpose()?;
        Ok(Provided { program, model, brig, gate })
    }

    /// Adds the agent's command line and files, once brig has set its own variables.
    pub(super) fn set_up_agent(&mut self, job: &Job, Provided { program, model, brig, gate }: Provided) -> Result<()> {
        let (prompt, args, resumes) = match &job.task {
            Task::Agent { prompt, args, resumes } => (prompt.as_deref(), &args[..], resumes.as_deref()),
            _ => (None, &[][..], None),
        };
        let given = self.config.sandbox.pass_env.iter().chain(self.config.sdk.env.keys());
        let variables = self.policy.env.keys().chain(given).cloned().collect();
        let (plugins, choices) = (self.add_plugins(), self.add_state(job));
        let conversation = resumes.map(|earlier| earlier.conversation().filter(|_| earlier.facts.state.is_some()));
        let branch = self.branch_files()?;
        let setup = self.agent.setup(&Situation {
            machine: &self.machine,
            config: &self.config,
            backend: self.backend,
            places: &self.places,
            home_on_host: self.record.facts.home.as_deref().context("the session has no HOME")?,
            workspace: &self.record.facts.workspace,
            cwd: &self.policy.cwd,
            branch: branch.as_ref(),
            // A fixture is shared by runs that may differ in what the agent is handed.
            is_fresh: self.is_fresh && !self.config.has_fixture(),
            is_read_only: self.is_read_only(),
            is_scripted: job.task.kind() == Kind::Session,
            subfolder: self.record.facts.subfolder.as_deref().unwrap_or(Path::new("")),
            resumes: conversation.is_some(),
            conversation: conversation.flatten(),
            choices,
            prompt,
            args,
            model,
            brig,
            gate,
            plugins,
            briefing: self.briefing(),
            variables,
            has: &|path| self.project_has(path, branch.as_ref()),
            read: &|file| self.read_from_branch(branch.as_ref(), file).unwrap_or_else(|| self.read_for_agent(file)),
        })?;
        self.policy.argv = [program.into()].into_iter().chain(setup.args.iter().map(Into::into)).collect();
        self.add_setup(setup, resumes.is_some())
    }

    /// Whether the work folder has, or will have, something at this path in it.
    pub(super) fn project_has(&self, path: &Path, branch: Option<&BranchFiles>) -> bool {
        let on_host = self.record.facts.workspace.join(path);
        let mut given = self.config.project.iter().flat_map(|project| project.clean_files());
        (on_host.symlink_metadata().is_ok() && branch.is_none_or(|branch| branch.keeps_users(path)))
            || branch.is_some_and(|branch| !branch.below(path).is_empty())
            || self.prepared.as_ref().is_some_and(|prepared| prepared.has_below(&on_host))
            || given.any(|(file, _)| file.starts_with(path))
    }

    /// What is read here is handed to the agent, so it must not be hidden.
    fn read_for_agent(&self, file: &Path) -> Result<String> {
        let real = self.trust().follow(file)?;
        ensure!(real.is_file() && !self.hides(&real), "{} is hidden from the jail, or is no file", file.display());
        read_resource(&real)
    }

    fn add_setup(&mut self, setup: Setup, resumes: bool) -> Result<()> {
        setup.env.iter().for_each(|(name, value)| self.set_var(name, value));
        setup.files.into_iter().for_each(|(path, content)| drop(self.add_file(path, content)));
        self.not_handed = setup.hidden;
        self.notes.extend(setup.notes);
        self.hints.extend(setup.hints);
        for path in setup.grants {
            let resolved = self.trust().trace(&path)?;
            grant_resolved(&mut self.policy, resolved, Access::Read);
        }
        self.scaffold.extend(setup.copies.into_iter().map(|(from, path)| Scaffold::Copy { from, path }));
        self.scaffold.extend(setup.links.into_iter().map(|(target, path)| Scaffold::Link { path, target }));
        if resumes { Ok(()) } else { self.add_project(setup.project_files) }
    }

    pub(super) fn grant_own_program(&mut self) -> Result<PathBuf> {
        self.machine.brig_program().inspect(|program| grant_fixed(&mut self.policy, resolve(program)))
    }

    /// Returns its entry in a list of MCP servers.
    fn add_gate(&mut self, config: &crate::config::Gate, brig: &Path) -> Result<McpServer> {
        let gate = Gate::load(config, brig, &self.policy.cwd)?;
        let is_absent = |path: &&Path| self.config.sandbox.enabled && !self.policy.shows_host_at(path);
        if let Some(absent) = gate.programs().find(is_absent) {
            bail!("the gate runs {}, which the jail cannot read; grant its folder with `allow_read`", absent.display());
        }
        self.gate = Some(gate.into());
        let token = if self.needs_token() { self.leave(Blank::Token) } else { String::new() };
        let env = [(gate::ADDRESS_VARIABLE, self.open_service(Service::Gate)), (gate::TOKEN_VARIABLE, token)];
        Ok(McpServer {
            command: Some(brig.display().to_string()),
            args: Some(vec!["__gate".into()]),
            env: Some(env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()),
            ..McpServer::default()
        })
    }
}
