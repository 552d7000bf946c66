//! OpenCode in a jail: its config, its variables and its arguments.

use anyhow::{Result, ensure};
use brig_sandbox::Backend;
use serde_json::{Map, Value, json};

use super::login::{provider, read_model};
use super::{CONFIG_FOLDER, DATABASE, OpenCode, PLUGIN_FOLDER, tools};
use crate::agent::handed::{CLAUDE_SKILLS, GATE, GATE_TIMEOUT_S, SHARED_SKILLS};
use crate::agent::keys::{self, refuse};
use crate::agent::{Setup, Situation, api};
use crate::config::{ApiName, Auth, FromProject, McpServer, Transport, without_unset};
use crate::host::json::text;

/// Each follows `OPENCODE_DISABLE_`. They keep it from calling home, and from loading what it was not handed.
const DISABLED: [&str; 6] =
    ["CLAUDE_CODE", "EXTERNAL_SKILLS", "MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"];
/// It runs the plugins that these hold or name, even with `OPENCODE_DISABLE_PROJECT_CONFIG`.
const PROJECT_CODE: [&str; 3] = [PLUGIN_FOLDER, "opencode.json", "opencode.jsonc"];
/// The provider for a server that only claims to be like OpenAI's. It is asked through Chat Completions.
const COMPATIBLE: &str = "compatible";

pub fn build(at: &Situation<'_>) -> Result<Setup> {
    check(at)?;
    let mut setup = Setup::default();
    let mut settings = settings(at)?;
    add_model(at, &mut settings);
    add_instructions(at, &mut settings, &mut setup)?;
    // It would replace these in the file's text, before it reads the JSON.
    let file =
        format!("{:#}", without_unset(&settings, 4)).replace("{env:", r"\u007benv:").replace("{file:", r"\u007bfile:");
    let file = at.hand(&mut setup, "opencode.json", file);
    setup.env.insert("OPENCODE_CONFIG".into(), file.display().to_string());
    add_variables(at, &mut setup);
    skip_plugin_install(at, &mut setup);
    add_arguments(at, &mut setup);
    Ok(setup)
}

fn check(at: &Situation<'_>) -> Result<()> {
    let (config, sandbox) = (at.config, &at.config.sandbox);
    keys::refuse_those_of_claude(&OpenCode, config)?;
    keys::check_tools(&OpenCode, config, &tools::offered(at.is_headless()))?;
    refuse(&OpenCode, "auth", config.auth == Auth::Subscription, "is `subscription`, and OpenCode gets only keys")?;
    let why = "has no effect on the model that OpenCode picks by itself; name a `model` too";
    refuse(&OpenCode, "effort", config.effort.is_some() && provider_and_model(at).1.is_none(), why)?;
    if !at.is_scripted {
        return Ok(());
    }
    let why = "answers a tool that OpenCode has only on a terminal; it asks in words, so use `user.messages`";
    refuse(&OpenCode, "user.answers", !config.user.answers.is_empty(), why)?;
    let why = "is false, and in a session OpenCode must listen on a port of its own";
    let may_bind = !sandbox.enabled || sandbox.network.allow_local_binding;
    refuse(&OpenCode, "sandbox.network.allow_local_binding", !may_bind, why)?;
    ensure!(
        at.backend != Backend::Macos || sandbox.filesystem.allow_sockets.iter().any(|it| it.ends_with("loopback:*")),
        "in a session OpenCode must listen on a port of its own, which on macOS needs --allow-socket 'loopback:*'"
    );
    Ok(())
}

fn settings(at: &Situation<'_>) -> Result<Value> {
    let servers = at.mcp_servers()?;
    Ok(json!({
        "permission": tools::permissions(at.config, servers.keys()),
        "mcp": Map::from_iter(servers.into_iter().map(|(name, it)| (name.clone(), server(&name, it)))),
        // Either would run programs of the project's.
        "formatter": false,
        "lsp": false,
        "share": "disabled",
        "autoupdate": false,
        // brig keeps the earlier state of the files.
        "snapshot": false,
        // Nobody sees the title of a scripted session.
        "agent": {"title": {"disable": at.is_scripted}, "build": {"prompt": at.system_prompt()}},
    }))
}

fn server(name: &str, server: McpServer) -> Value {
    let McpServer { transport, command, args, env, url, headers, .. } = server;
    if transport != Transport::Stdio {
        return json!({"type": "remote", "url": url, "headers": headers, "oauth": false});
    }
    let command = Vec::from_iter(command.into_iter().chain(args.unwrap_or_default()));
    json!({"type": "local", "command": command, "environment": env, "timeout": (name == GATE).then_some(GATE_TIMEOUT_S * 1000)})
}

/// The one provider that it has, and the model's name there.
fn provider_and_model<'a>(at: &'a Situation<'_>) -> (&'static str, Option<&'a str>) {
    let named = at.config.model.as_deref().map(read_model);
    let api = match &at.model.login {
        Some(login) if login.api == ApiName::OpenAi && !login.is_official && named.is_some() => {
            return (COMPATIBLE, at.config.model.as_deref());
        }
        Some(login) => login.api,
        None => named.and_then(|(api, _)| api).unwrap_or(ApiName::OpenAi),
    };
    let chosen = at.choices.as_ref().filter(|it| it.get("providerID").is_some_and(|it| it == provider(api)));
    (provider(api), named.map(|(_, name)| name).or(chosen.and_then(|it| it.get("modelID")).map(text)))
}

fn add_model(at: &Situation<'_>, settings: &mut Value) {
    let (name, model) = provider_and_model(at);
    // Its Anthropic library wants the `/v1` too.
    let base_url = api::base_url(ApiName::OpenAi, at.model.address.as_deref().unwrap_or_default());
    settings["enabled_providers"] = json!([name]);
    settings["provider"][name] = json!({
        "npm": (name == COMPATIBLE).then_some("@ai-sdk/openai-compatible"),
        "options": {"baseURL": base_url, "apiKey": at.model.placeholder},
        // It refuses a model that neither its own list nor the config has.
        "models": model.map(|model| json!({model: {}})),
    });
    settings["model"] = model.map(|model| format!("{name}/{model}")).into();
    let effort = if name == provider(ApiName::Anthropic) { "effort" } else { "reasoningEffort" };
    settings["agent"]["build"]["options"] = at.config.effort.map(|level| json!({effort: level})).into();
}

fn add_instructions(at: &Situation<'_>, settings: &mut Value, setup: &mut Setup) -> Result<()> {
    at.add_project_keys(setup, CONFIG_FOLDER);
    let from_project = |part: FromProject, names: &[&str]| {
        let found = at.first_in_each_folder(names).into_iter().filter(|_| at.takes_from_project(part));
        Vec::from_iter(found.map(|path| at.cwd.join(path).display().to_string()))
    };
    let mut instructions = from_project(FromProject::ClaudeMd, &["AGENTS.md", "CLAUDE.md"]);
    instructions.extend(at.appended_prompt()?.map(|text| at.hand(setup, "brief.md", text).display().to_string()));
    settings["instructions"] = json!(instructions);
    settings["skills"] = json!({"paths": from_project(FromProject::Skills, &[SHARED_SKILLS, CLAUDE_SKILLS])});
    if !at.loads_project() {
        setup.hidden.extend(PROJECT_CODE);
        setup.env.insert("OPENCODE_DISABLE_PROJECT_CONFIG".into(), "1".into());
    }
    Ok(())
}

fn add_variables(at: &Situation<'_>, setup: &mut Setup) {
    setup.env.extend(DISABLED.map(|name| (format!("OPENCODE_DISABLE_{name}"), "1".to_owned())));
    let database = at.places.home.join(CONFIG_FOLDER).join(DATABASE);
    setup.env.insert("OPENCODE_DB".into(), database.display().to_string());
    // It does not make that folder, which is there only if state is kept.
    setup.files.extend(at.choices.is_none().then(|| (database.with_file_name(".keep"), String::new())));
    // A login file that an earlier self has left could name more config.
    setup.env.insert("OPENCODE_AUTH_CONTENT".into(), "{}".into());
    if at.is_scripted {
        // `opencode acp` also listens on loopback, which on macOS is the host's.
        setup.env.insert("OPENCODE_SERVER_PASSWORD".into(), at.model.placeholder.clone());
    }
}

/// At each start it would fetch the package for writing plugins into these folders, unless they seem to have it.
fn skip_plugin_install(at: &Situation<'_>, setup: &mut Setup) {
    let package = json!({"dependencies": {"@opencode-ai/plugin": "*"}});
    let lock = json!({"packages": {"": package}});
    for folder in [CONFIG_FOLDER, PLUGIN_FOLDER].map(|folder| at.places.home.join(folder)) {
        let files =
            [("package.json", &package), ("package-lock.json", &lock), ("node_modules/.package-lock.json", &lock)];
        setup.files.extend(files.map(|(name, content)| (folder.join(name), content.to_string())));
    }
}

fn add_arguments(at: &Situation<'_>, setup: &mut Setup) {
    let message = at.first_message(setup);
    let args = &mut setup.args;
    args.extend(at.is_headless().then(|| if at.is_scripted { "acp" } else { "run" }.to_owned()));
    args.extend(
        at.resumes.then(|| at.conversation.as_ref().map_or("--continue".into(), |id| format!("--session={id}"))),
    );
    args.extend_from_slice(at.args);
    match message {
        // It crashes on an argument that its parser takes for a number.
        Some(message) if at.is_headless() => {
            let is_number = message.starts_with(|first: char| first.is_ascii_digit() || "-.".contains(first));
            args.extend(["--".to_owned(), if is_number && !message.contains(' ') { message + "\n" } else { message }]);
        }
        message => args.extend(message.map(|message| format!("--prompt={message}"))),
    }
}
