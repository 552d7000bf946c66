//! Claude Code in a jail: its program and its config.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Access, Backend, Policy};
use serde_json::{Value, json};

use super::files::grant_resolved;
use super::{Blank, Draft, Job, LoginFacts, Scaffold, Service, Task};
use crate::agent::{command, install, managed};
use crate::config::{FromProject, SystemPrompt, Transport, read_resource, without_unset};
use crate::gate::{self, Gate};
use crate::host::paths::{Resolved, resolve};
use crate::host::text::word;
use crate::store::Kind;

pub(super) fn grant_program(policy: &mut Policy, program: Resolved) {
    for resolved in install::package(&program.real).map(|package| resolve(&package)).into_iter().chain([program]) {
        grant_resolved(policy, resolved, Access::Read);
    }
}

impl Draft {
    pub(super) fn add_agent(&mut self, job: &Job, login: Option<Result<LoginFacts>>) -> Result<()> {
        let (prompt, extra, resumes) = match &job.task {
            Task::Agent { prompt, args, resumes } => (prompt.as_deref(), &args[..], resumes.is_some()),
            _ => (None, &[][..], false),
        };
        let is_session = job.task.kind() == Kind::Session;
        ensure!(
            !is_session || self.config.prompt.is_some(),
            "there is no `prompt`; add one to a session file, or give --prompt"
        );
        let program = self.or_for_show(install::find(&self.machine), |_| Ok("/usr/bin/claude".into()))?;
        let resolved = self.trust().trace(&program).context("cannot use this Claude Code; set BRIG_CLAUDE")?;
        grant_program(&mut self.policy, resolved);
        let project = self.config.project.clone().unwrap_or_default();
        self.add_project(&project, resumes)?;
        self.add_login(job, login, &program)?;

        command::VARIABLES.iter().for_each(|(name, value)| self.set_var(name, value));
        self.set_var("CLAUDE_CONFIG_DIR", self.places.home.join(".claude"));
        self.set_var("CLAUDE_CODE_PROJECT_DIR_NAME", command::project_folder_name(&self.record.facts.workspace));
        if self.config.tools.is_some() {
            // Otherwise the request also offers a stub for tools that load later.
            self.set_var("ENABLE_TOOL_SEARCH", "false");
        }
        let sandbox = &self.config.sandbox;
        if sandbox.enabled && sandbox.network.allowed_domains.is_empty() && sandbox.network.host_ports.is_empty() {
            // It can reach no server that the system's certificates would vouch for, and loading them slows its start.
            self.set_var("CLAUDE_CODE_CERT_STORE", "bundled");
        }
        if !self.backend.capabilities().remaps_paths {
            self.set_var("CLAUDE_CODE_TMPDIR", self.places.tmp.clone());
        }
        if self.backend == Backend::Unconfined {
            // Claude Code refuses to bypass permissions as root without it.
            self.set_var("IS_SANDBOX", "1");
        }

        let mut argv = vec![program.display().to_string()];
        if is_session {
            argv.extend(command::STREAM_FLAGS.map(String::from));
            self.set_var("CLAUDE_CODE_SDK_READS_SESSION_STATE", "1");
        }
        argv.extend(command::flags(&self.config, is_session || prompt.is_some()));
        argv.extend(self.add_settings(resumes)?);
        argv.extend(self.add_mcp_servers()?);
        argv.extend(self.add_prompts()?);
        argv.extend(self.add_plugins().iter().map(|plugin| format!("--plugin-dir={}", plugin.display())));
        argv.extend(resumes.then(|| "--continue".to_owned()));
        argv.extend(prompt.map(|_| "--print".to_owned()));
        argv.extend_from_slice(extra);
        // A profile's own prompt opens an interactive conversation.
        let first_message = prompt.or(self.config.prompt.as_deref().filter(|_| !is_session && !resumes));
        argv.extend(first_message.into_iter().flat_map(|message| ["--".to_owned(), message.to_owned()]));
        self.policy.argv = argv.into_iter().map(Into::into).collect();
        Ok(())
    }

    /// Puts a file in the jail, and returns the flag that names it.
    fn flag_with_file(&mut self, flag: &str, name: &str, content: impl ToString) -> String {
        format!("--{flag}={}", self.add_file(self.places.run.join(name), content.to_string()))
    }

    pub(super) fn grant_own_program(&mut self) -> Result<PathBuf> {
        self.machine.brig_program().inspect(|program| grant_resolved(&mut self.policy, resolve(program), Access::Read))
    }

    fn add_settings(&mut self, resumes: bool) -> Result<[String; 2]> {
        let hooks = self.config.hooks.clone();
        let mut settings = match hooks.format || hooks.status_line {
            true => crate::agent::call::jail_settings(&self.grant_own_program()?, hooks.format, hooks.status_line),
            false => json!({}),
        };
        // The jail is the boundary: Claude Code's own sandbox cannot be nested in it, and the proxy judges each fetch.
        settings["sandbox"] = json!({"enabled": false});
        settings["skipDangerousModePermissionPrompt"] = true.into();
        settings["skipWebFetchPreflight"] = true.into();

        // What a profile takes from a folder of the user's reaches the agent as its own "user" config,
        // so the folder's hooks, settings and servers stay unread.
        let has_project = self.config.project.is_some();
        let mut sources = match &self.config.sdk.setting_sources {
            Some(sources) => sources.iter().map(word).collect(),
            None if has_project && self.is_fresh => vec!["project".to_owned()],
            None => Vec::new(),
        };
        let is_in_config_dir = !self.config.from_project.is_empty() || has_project && !self.is_fresh;
        sources.extend((is_in_config_dir && !sources.iter().any(|source| source == "user")).then(|| "user".to_owned()));
        if !resumes && !sources.iter().any(|source| source == "project") {
            self.link_from_project();
        }
        // An agent may have left settings there for its next self.
        let own_settings = self.places.home.join(".claude/settings.json");
        if resumes && !self.policy.files.iter().any(|file| file.path == own_settings) {
            let given = self
                .config
                .project
                .iter()
                .filter_map(|project| Some(project.claude_dir.as_ref()?.join("settings.json")))
                .find(|file| file.is_file());
            let given = given.map(|file| read_resource(&self.trust().follow(&file)?)).transpose()?;
            self.add_file(own_settings, given.unwrap_or_else(|| "{}".into()));
        }
        Ok([
            format!("--setting-sources={}", sources.join(",")),
            self.flag_with_file("settings", "settings.json", settings),
        ])
    }

    fn link_from_project(&mut self) {
        let (workspace, mut links) = (&self.record.facts.workspace, Vec::<(PathBuf, PathBuf)>::new());
        let exists = |name: &&str| workspace.join(name).symlink_metadata().is_ok();
        if self.config.from_project.contains(&FromProject::ClaudeMd) {
            let mut names: Vec<&str> =
                ["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"].into_iter().filter(exists).collect();
            names.extend(Some("AGENTS.md").filter(|name| names.is_empty() && exists(name)));
            names.extend(Some(".claude/rules").filter(exists));
            links.extend(
                names.iter().map(|name| (format!("rules/project-{}", name.replace('/', "-")).into(), name.into())),
            );
        }
        if self.config.from_project.contains(&FromProject::Skills) {
            let given = |name: &std::ffi::OsString| {
                self.config.project.iter().flat_map(|project| &project.skills).any(|skill| skill.ends_with(name))
            };
            let skills = std::fs::read_dir(workspace.join(".claude/skills"))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name());
            // Names behind a link are another folder's, which the jail may not be meant to see.
            let skills = skills
                .filter(|name| !given(name) && resolve(&workspace.join(".claude/skills")).real.starts_with(workspace));
            links.extend(skills.map(|name| (Path::new("skills").join(&name), Path::new(".claude/skills").join(&name))));
        }
        if !links.is_empty() {
            let shown: indexmap::IndexSet<String> = links
                .iter()
                .map(
                    |(link, name)| {
                        if link.starts_with("skills") { "skills".into() } else { name.display().to_string() }
                    },
                )
                .collect();
            self.notes.push(format!(
                "the agent reads this folder's {}, and none of its settings, hooks or servers",
                Vec::from_iter(shown).join(", ")
            ));
        }
        let config_dir = self.agent_config_on_host().unwrap_or_default();
        self.scaffold.extend(
            links
                .into_iter()
                .map(|(link, name)| Scaffold::Link { path: config_dir.join(link), target: self.policy.cwd.join(name) }),
        );
    }

    fn add_mcp_servers(&mut self) -> Result<Vec<String>> {
        let managed = managed::check(&self.config)?;
        self.notes.extend(managed.notes);
        if managed.fixes_mcp {
            return Ok(Vec::new());
        }
        let mut servers = serde_json::Map::new();
        for (name, server) in &self.config.sdk.mcp_servers {
            if server.transport == Transport::Sdk {
                self.notes.push(format!("the MCP server `{name}` is left out: `type: sdk` needs a program that embeds the agent; give it a `command`"));
                continue;
            }
            servers.insert(name.clone(), without_unset(server, 1));
        }
        if let Some(config) = self.config.gate.clone() {
            let (program, address) = (self.grant_own_program()?, self.open_service(Service::Gate));
            self.load_gate(&config, &program)?;
            let token = if self.needs_token() { self.leave(Blank::Token) } else { String::new() };
            let env = json!({gate::ADDRESS_VARIABLE: address, gate::TOKEN_VARIABLE: token});
            ensure!(!servers.contains_key("gate"), "`sdk.mcp_servers.gate` has the name of brig's own gate; rename it");
            servers.insert("gate".into(), json!({"type": "stdio", "command": program, "args": ["__gate"], "env": env}));
        }
        Ok(vec![
            "--strict-mcp-config".into(),
            self.flag_with_file("mcp-config", "mcp.json", json!({"mcpServers": servers})),
        ])
    }

    fn load_gate(&mut self, config: &crate::config::Gate, program: &Path) -> Result<()> {
        let gate = Gate::load(config, program, &self.policy.cwd)?;
        let is_absent = |path: &&Path| self.config.sandbox.enabled && !self.policy.shows_host_at(path);
        if let Some(absent) = gate.programs().find(is_absent) {
            anyhow::bail!(
                "the gate runs {}, which the jail cannot read; grant its folder with `allow_read`",
                absent.display()
            );
        }
        self.gate = Some(gate.into());
        Ok(())
    }

    fn add_prompts(&mut self) -> Result<Vec<String>> {
        let (mut flags, mut appended) = (Vec::new(), Vec::new());
        match self.config.sdk.system_prompt.clone() {
            Some(SystemPrompt::Custom(prompt)) => {
                flags.push(self.flag_with_file("system-prompt-file", "system-prompt.md", prompt))
            }
            Some(SystemPrompt::Preset { append, .. }) => appended.extend(append),
            None => {}
        }
        appended.extend(self.config.brief.as_deref().map(read_resource).transpose()?);
        if !appended.is_empty() {
            flags.push(self.flag_with_file("append-system-prompt-file", "brief.md", appended.join("\n\n")));
        }
        if !self.config.sdk.agents.is_empty() {
            let agents: Value = without_unset(&self.config.sdk.agents, 2);
            flags.push(format!("--agents={agents}"));
        }
        Ok(flags)
    }
}
