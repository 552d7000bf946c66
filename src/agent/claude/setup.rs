//! Claude Code in a jail: its arguments, its variables and the files that they name.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use brig_sandbox::Backend;
use serde_json::json;

use super::cloud::Chosen;
use super::{CONFIG_FOLDER, command, login, managed};
use crate::agent::handed::GATE;
use crate::agent::{Setup, Situation};
use crate::config::{Transport, without_unset};
use crate::host::json::items;
use crate::host::text::shell_word;
use crate::host::yaml_out;
use crate::store::Store;

pub(super) struct Builder<'a> {
    pub at: &'a Situation<'a>,
    pub setup: Setup,
}

pub fn build(at: &Situation<'_>) -> Result<Setup> {
    let mut builder = Builder { at, setup: Setup::default() };
    // A fault in the choice was reported when the login was looked for.
    let cloud = at.model.login.as_ref().and_then(|_| Chosen::on(at.machine).ok()?);
    builder.add_login(cloud.as_ref())?;
    builder.add_variables();
    builder.setup.args.extend(command::STREAM_FLAGS.iter().filter(|_| at.is_scripted).map(|flag| flag.to_string()));
    let on_cloud = cloud.and_then(|cloud| Some(cloud.names().of(at.config.model.as_ref()?)));
    builder.setup.args.extend(command::flags(at.config, on_cloud.or(at.config.model.clone()), at.is_headless()));
    builder.add_sources()?;
    builder.add_settings();
    builder.add_mcp_servers()?;
    builder.add_prompts()?;
    builder.add_subagents();
    builder.add_task();
    Ok(builder.setup)
}

impl Builder<'_> {
    /// A path in CLAUDE_CONFIG_DIR, as the jail sees it.
    pub fn in_config(&self, name: &str) -> PathBuf {
        self.at.places.home.join(CONFIG_FOLDER).join(name)
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.setup.env.insert(name.to_owned(), value.to_string());
    }

    /// Puts a file in the jail, and adds the flag that names it.
    fn flag_with_file(&mut self, flag: &str, name: &str, content: impl ToString) {
        let path = self.at.hand(&mut self.setup, name, content);
        self.setup.args.push(format!("--{flag}={}", path.display()));
    }

    fn add_variables(&mut self) {
        let Situation { config, backend, places, .. } = self.at;
        command::VARIABLES.iter().for_each(|(name, value)| self.set(name, value));
        if self.at.choices.is_some() {
            self.setup.env.remove(command::NO_MEMORY);
        }
        self.set("CLAUDE_CONFIG_DIR", places.home.join(CONFIG_FOLDER).display());
        let kept = self
            .at
            .choices
            .is_some()
            .then(|| Store::of(self.at.machine).agent_state(self.at.workspace, self.at.config.agent));
        if !command::has_long_name(&kept.unwrap_or_else(|| self.on_host("")).join("projects"), self.at.workspace) {
            self.set("CLAUDE_CODE_PROJECT_DIR_NAME", command::project_folder_name(self.at.workspace));
        }
        if config.tools.is_some() {
            // Otherwise the request also offers a stub for tools that load later.
            self.set("ENABLE_TOOL_SEARCH", false);
        }
        let network = &config.sandbox.network;
        // Any other session may be allowed a host later.
        let is_closed = self.at.is_scripted && network.allowed_domains.is_empty() && network.host_ports.is_empty();
        if config.sandbox.enabled && is_closed {
            // It can reach no server that the system's certificates would vouch for, and loading them slows its start.
            self.set("CLAUDE_CODE_CERT_STORE", "bundled");
        }
        if !backend.capabilities().remaps_paths {
            self.set("CLAUDE_CODE_TMPDIR", places.tmp.display());
        }
        if *backend == Backend::Unconfined {
            // Claude Code refuses to bypass permissions as root without it.
            self.set("IS_SANDBOX", 1);
        }
        if self.at.is_scripted {
            self.set("CLAUDE_CODE_SDK_READS_SESSION_STATE", 1);
        }
        if self.at.model.keeps_step {
            // It asks for these as if they were the agent's own turn.
            self.set("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", false);
        }
    }

    /// For Anthropic's API, a gateway to it, or a script.
    fn add_placeholder(&mut self) {
        let model = &self.at.model;
        let login = model.login.clone().unwrap_or_default();
        model.address.iter().for_each(|address| self.set(login::BASE_URL, format!("http://{address}")));
        if model.login.is_some() && !login.is_official {
            let of_gateway = self.at.machine.env.iter().filter(|(name, _)| command::goes_with_gateway(name));
            of_gateway.for_each(|(name, value)| self.set(name, value));
        }
        if let Some(mut file) = login.file {
            file["claudeAiOauth"]["accessToken"] = json!(model.placeholder);
            self.setup.files.insert(self.in_config(".credentials.json"), file.to_string());
        } else {
            self.set(login.variable.unwrap_or(login::API_KEY), &model.placeholder);
        }
    }

    fn add_login(&mut self, cloud: Option<&Chosen>) -> Result<()> {
        let Situation { model, machine, .. } = self.at;
        match cloud.zip(model.address.as_ref()) {
            Some((cloud, address)) => self.setup.env.extend(cloud.jail_variables(address, &model.placeholder)?),
            None => self.add_placeholder(),
        }
        // The answers to every dialog that would come before the prompt.
        let mut state = json!({
            "hasCompletedOnboarding": true,
            "projects": {self.at.cwd.to_string_lossy(): {"hasTrustDialogAccepted": true}},
            "customApiKeyResponses": {"approved": [model.placeholder_end]},
        });
        if model.login.as_ref().is_some_and(|login| login.is_official) && !self.at.is_headless() {
            self.set(command::NO_FAST_MODE_CHECK, 1);
            state[command::SERVERS_MODELS] = json!(items(&super::users_state(machine)[command::SERVERS_MODELS]));
        }
        self.setup.files.insert(self.in_config(".claude.json"), state.to_string());
        Ok(())
    }

    fn add_settings(&mut self) {
        // The jail is the boundary: Claude Code's own sandbox cannot be nested in it, and the proxy judges each fetch.
        let mut settings = json!({"sandbox": {"enabled": false}, "skipDangerousModePermissionPrompt": true, "skipWebFetchPreflight": true});
        let brig = self.at.brig.as_ref().map(|brig| brig.to_string_lossy()).unwrap_or_default();
        let call = |job: &str| format!("{} claude {job}", shell_word(&brig));
        if self.at.config.hooks.format {
            let hook =
                json!({"type": "command", "command": call("hook post-tool-use"), "statusMessage": "Formatting..."});
            settings["hooks"] = json!({"PostToolUse": [{"matcher": "Write|Edit", "hooks": [hook]}]});
        }
        if self.at.config.hooks.status_line {
            settings["statusLine"] = json!({"type": "command", "command": call("status-line"), "refreshInterval": 3});
        }
        let denials = if self.at.is_fresh || self.at.is_scripted { Vec::new() } else { self.denials() };
        if !denials.is_empty() {
            settings["permissions"] = json!({"deny": denials});
        }
        self.flag_with_file("settings", "settings.json", settings);
    }

    fn add_mcp_servers(&mut self) -> Result<()> {
        let managed = managed::check(self.at.config)?;
        self.setup.notes.extend(managed.notes);
        if managed.fixes_mcp {
            return Ok(());
        }
        let mut servers = self.wanted_servers()?;
        let has_clash = self.at.gate.is_some() && servers.contains_key(GATE);
        for (name, server) in &self.at.mcp_servers()? {
            if server.transport == Transport::Sdk {
                self.setup.notes.push(format!("the MCP server `{name}` is left out: `type: sdk` needs a program that embeds the agent; give it a `command`"));
            } else {
                servers.insert(name.clone(), without_unset(server, 1));
            }
        }
        ensure!(!has_clash, "an MCP server has the name of brig's own gate; rename it");
        self.setup.args.push("--strict-mcp-config".into());
        self.flag_with_file("mcp-config", "mcp.json", json!({"mcpServers": servers}));
        Ok(())
    }

    fn add_prompts(&mut self) -> Result<()> {
        if let Some(prompt) = self.at.system_prompt() {
            self.flag_with_file("system-prompt-file", "system-prompt.md", prompt);
        }
        if let Some(appended) = self.at.appended_prompt()? {
            self.flag_with_file("append-system-prompt-file", "brief.md", appended);
        }
        Ok(())
    }

    /// Only a headless Claude Code takes a file for `--agents`. An interactive one finds them among the user's.
    fn add_subagents(&mut self) {
        let agents = &self.at.config.sdk.agents;
        if self.at.is_headless() && !agents.is_empty() {
            return self.flag_with_file("agents", "agents.json", without_unset(agents, 2));
        }
        for (index, (name, agent)) in agents.iter().enumerate() {
            let mut head = without_unset(agent, 1);
            head.as_object_mut().into_iter().for_each(|keys| drop(keys.shift_remove("prompt")));
            head["name"] = json!(name);
            let file = format!("---\n{}---\n{}\n", yaml_out::document(&head), agent.prompt);
            self.setup.files.insert(self.in_config(&format!("agents/profile-{index}.md")), file);
        }
    }

    fn add_task(&mut self) {
        let message = self.at.first_message(&mut self.setup);
        let (at, args) = (self.at, &mut self.setup.args);
        args.extend(at.plugins.iter().map(|plugin| format!("--plugin-dir={}", plugin.display())));
        args.extend(
            at.resumes.then(|| at.conversation.as_ref().map_or("--continue".into(), |id| format!("--resume={id}"))),
        );
        args.extend(at.prompt.map(|_| "--print".to_owned()));
        args.extend_from_slice(at.args);
        args.extend(message.into_iter().flat_map(|message| ["--".to_owned(), message]));
    }
}
