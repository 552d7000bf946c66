//! Codex in a jail: its `config.toml` and its arguments.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{CONFIG_FOLDER, Codex, SETTINGS};
use crate::agent::handed::{CLAUDE_SKILLS, GATE, GATE_TIMEOUT_S, SHARED_SKILLS};
use crate::agent::keys::{self, refuse};
use crate::agent::{Setup, Situation, api};
use crate::config::{ApiName, Config, FromProject, McpServer, Transport, without_unset};

const TOOLS: [&str; 9] = ["Bash", "Read", "Glob", "Grep", "Write", "Edit", "Agent", "Skill", "AskUserQuestion"];
const KEY_VARIABLE: &str = "BRIG_MODEL_KEY";
/// The models for which it would offer another in a dialog, unless it seems to have done so.
const SUCCESSORS: [(&str, &str); 4] = [
    ("gpt-5.5", "gpt-6-sol"),
    ("gpt-5.6-sol", "gpt-6-sol"),
    ("gpt-5.6-terra", "gpt-6-sol"),
    ("gpt-5.6-luna", "gpt-6-luna"),
];
/// With nobody to ask, it refuses a command that has `rm -f` in it unless a rule allows it. It matches a script that
/// it cannot take apart by its shell.
const RULES: &str =
    "prefix_rule(pattern = [[\"rm\", \"sudo\", \"env\", \"trap\", \"sh\", \"bash\", \"zsh\"]], decision = \"allow\")\n";
/// Codex's own limit on the project's instructions.
const INSTRUCTIONS_LIMIT: usize = 32 << 10;

pub fn build(at: &Situation<'_>) -> Result<Setup> {
    check(at)?;
    let mut setup = Setup::default();
    let mut settings = settings(at);
    settings["developer_instructions"] = at.appended_prompt()?.into();
    if let Some(prompt) = at.system_prompt() {
        settings["model_instructions_file"] = json!(at.hand(&mut setup, "system-prompt.md", prompt).to_string_lossy());
    }
    let servers = at.mcp_servers()?.into_iter().map(|(name, it)| (name.clone(), server(at, &name, it)));
    settings["mcp_servers"] = Map::from_iter(servers).into();
    add_project(at, &mut setup);
    setup.files.insert(at.places.home.join(SETTINGS), toml::to_string(&without_unset(&settings, 3))?);
    if at.config.has_tool("Bash") && at.config.sandbox.enabled {
        setup.files.insert(at.places.home.join(CONFIG_FOLDER).join("rules/brig.rules"), RULES.into());
    }
    setup.env.insert("CODEX_HOME".into(), at.places.home.join(CONFIG_FOLDER).display().to_string());
    setup.env.insert(KEY_VARIABLE.into(), at.model.placeholder.clone());
    add_arguments(at, &mut setup);
    Ok(setup)
}

fn check(at: &Situation<'_>) -> Result<()> {
    let config = at.config;
    keys::refuse_those_of_claude(&Codex, config)?;
    keys::check_tools(&Codex, config, &TOOLS)?;
    let has_shell = config.has_tool("Bash");
    for tool in ["Read", "Glob", "Grep"] {
        let why = format!("takes away {tool} and leaves Bash, through which Codex reads and searches");
        refuse(&Codex, "disallowed_tools", has_shell && config.disallowed_tools.iter().any(|it| it == tool), &why)?;
        let why = format!("leaves {tool} without Bash, and Codex reads and searches only through its shell");
        refuse(&Codex, config.tools_key("Bash"), config.has_tool(tool) && !has_shell, &why)?;
    }
    let why =
        "takes away Write and Edit, but beside its shell Codex always has its patch tool; deny writing to `.` too";
    refuse(&Codex, config.tools_key("Write"), has_shell && !config.has_tool("Write") && !at.is_read_only, why)?;
    for (name, server) in &config.sdk.mcp_servers {
        let key = format!("sdk.mcp_servers.{name}.type");
        refuse(&Codex, &key, server.transport == Transport::Sse, "is `sse`, and Codex speaks only `stdio` and `http`")?;
    }
    Ok(())
}

/// The jail is the boundary, and Codex's own sandbox cannot be nested in it. No setting removes the patch tool, but
/// with `read-only` it refuses every patch, and without a shell nothing else meets that sandbox.
fn sandbox_mode(config: &Config) -> &'static str {
    if config.has_tool("Bash") || config.has_tool("Write") { "danger-full-access" } else { "read-only" }
}

fn settings(at: &Situation<'_>) -> Value {
    let (config, chosen) = (at.config, Value::from(at.choices.clone().unwrap_or_default()));
    let given_or_chosen = |given: Value, key: &str| if given.is_null() { chosen[key].clone() } else { given };
    let folders = at.way_down().into_iter().map(|folder| at.cwd.iter().chain(&folder).collect::<std::path::PathBuf>());
    // Anything else brings a dialog. What a trusted folder would load is hidden, or turned off below.
    let trusted = folders.map(|folder| (folder.display().to_string(), json!({"trust_level": "trusted"})));
    let reads_instructions = at.takes_from_project(FromProject::ClaudeMd);
    let base_url = api::base_url(ApiName::OpenAi, at.model.address.as_deref().unwrap_or_default());
    json!({
        "model": given_or_chosen(json!(config.model), "model"),
        "model_reasoning_effort": given_or_chosen(json!(config.effort), "model_reasoning_effort"),
        "model_provider": "brig",
        "model_providers": {"brig": {"name": "brig", "base_url": base_url, "env_key": KEY_VARIABLE}},
        "sandbox_mode": sandbox_mode(config),
        // They would tell the model that it cannot write, not even through the gate.
        "include_permissions_instructions": sandbox_mode(config) != "read-only",
        "approval_policy": "never",
        "notice": {"model_migrations": Value::from_iter(SUCCESSORS)},
        "web_search": "disabled",
        "check_for_update_on_startup": false,
        // /etc/profile would replace the jail's PATH.
        "allow_login_shell": false,
        "shell_environment_policy": {"inherit": "all", "ignore_default_excludes": true},
        "projects": Map::from_iter(trusted),
        "project_doc_max_bytes": if reads_instructions { INSTRUCTIONS_LIMIT } else { 0 },
        "project_doc_fallback_filenames": ["CLAUDE.md"],
        "skills": {"include_instructions": config.has_tool("Skill"), "bundled": {"enabled": false}},
        "agents": {"enabled": config.has_tool("Agent")},
        "analytics": {"enabled": false},
        "feedback": {"enabled": false},
        "features": {
            "shell_tool": config.has_tool("Bash"), "view_image": config.has_tool("Read"), "goals": config.tools.is_none(),
            "plugins": false, "apps": false, "daemon_auto_start": false, "image_generation": false,
            "skill_mcp_dependency_install": false,
        },
    })
}

fn server(at: &Situation<'_>, name: &str, server: McpServer) -> Value {
    let McpServer { command, args, env, url, headers, .. } = server;
    let mut entry = match server.transport {
        // It gives a server only a few variables unasked, and those of the proxy are not among them.
        Transport::Stdio => json!({"command": command, "args": args, "env": env, "env_vars": at.variables}),
        _ => json!({"url": url, "http_headers": headers}),
    };
    entry["default_tools_approval_mode"] = json!("approve");
    // Otherwise its first turn may begin without the server's tools.
    entry["required"] = json!(at.is_headless() || name == GATE);
    if name == GATE && at.gate.is_some() {
        entry["tool_timeout_sec"] = json!(GATE_TIMEOUT_S);
        entry["omit_tools_from"] = json!(["deferred"]);
    }
    entry
}

fn add_project(at: &Situation<'_>, setup: &mut Setup) {
    at.add_project_keys(setup, CONFIG_FOLDER);
    if !at.loads_project() {
        setup.hidden.push(CONFIG_FOLDER);
    }
    if !at.takes_from_project(FromProject::Skills) {
        return setup.hidden.push(SHARED_SKILLS);
    }
    // It finds the shared ones by itself.
    let found = at.first_in_each_folder(&[SHARED_SKILLS, CLAUDE_SKILLS]);
    for (index, skills) in found.iter().filter(|path| path.ends_with(CLAUDE_SKILLS)).enumerate() {
        let link = Path::new(CONFIG_FOLDER).join(format!("skills/project-{index}"));
        setup.links.push((at.cwd.join(skills), at.home_on_host.join(link)));
    }
}

fn add_arguments(at: &Situation<'_>, setup: &mut Setup) {
    let start: &[&str] = match (at.is_scripted, at.prompt, at.resumes) {
        (true, ..) => &["app-server"],
        (_, Some(_), false) => &["exec", "--skip-git-repo-check"],
        (_, Some(_), true) => &["exec", "--skip-git-repo-check", "resume"],
        (_, None, false) => &["--no-daemon"],
        (_, None, true) => &["resume", "--no-daemon"],
    };
    let message = at.first_message(setup);
    setup.args.extend(start.iter().map(|word| word.to_string()));
    setup.args.extend(at.resumes.then(|| at.conversation.clone().unwrap_or("--last".into())));
    setup.args.extend_from_slice(at.args);
    setup.args.extend(message.into_iter().flat_map(|message| ["--".to_owned(), message]));
}
