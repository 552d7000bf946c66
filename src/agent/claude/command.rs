//! Claude Code's flags and variables for a config. Each value is joined to its flag with `=`, so that
//! none can be taken for a flag itself.

use std::path::Path;

use crate::config::{Config, Thinking};
use crate::host::text::word;

/// Headless, with JSON lines both ways, and questions put to the driver.
pub const STREAM_FLAGS: [&str; 5] = [
    "--output-format=stream-json",
    "--input-format=stream-json",
    "--verbose",
    "--permission-prompt-tool=stdio",
    "--include-hook-events",
];

pub const NO_MEMORY: &str = "CLAUDE_CODE_DISABLE_AUTO_MEMORY";

/// These keep it from calling home, changing model, or loading what it was not handed.
pub const VARIABLES: [(&str, &str); 6] = [
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1"),
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
    (NO_MEMORY, "1"),
    ("ENABLE_CLAUDEAI_MCP_SERVERS", "false"),
    ("DISABLE_INSTALLATION_CHECKS", "1"),
];

/// The check is among the traffic that is turned off. The API itself refuses an organisation that has no fast mode.
pub const NO_FAST_MODE_CHECK: &str = "CLAUDE_CODE_SKIP_FAST_MODE_ORG_CHECK";
/// In the state file: the models that the server adds to `/model`, as it last told the host's Claude Code.
pub const SERVERS_MODELS: &str = "additionalModelOptionsCache";

/// Whether a variable names a gateway's models, or says what the gateway can take. None holds a secret.
pub fn goes_with_gateway(name: &str) -> bool {
    const STARTS: [&str; 6] = [
        "ANTHROPIC_MODEL",
        "ANTHROPIC_DEFAULT_",
        "ANTHROPIC_SMALL_FAST_MODEL",
        "ANTHROPIC_CUSTOM_MODEL_OPTION",
        "ANTHROPIC_BETAS",
        "DISABLE_PROMPT_CACHING",
    ];
    const OF_CLAUDE_CODE: [&str; 11] = [
        "SUBAGENT_MODEL",
        "DISABLE_EXPERIMENTAL_BETAS",
        "DISABLE_ADAPTIVE_THINKING",
        "DISABLE_THINKING",
        "DISABLE_1M_CONTEXT",
        "MAX_OUTPUT_TOKENS",
        "MAX_CONTEXT_TOKENS",
        "AUTO_COMPACT_WINDOW",
        "MAX_RETRIES",
        "ATTRIBUTION_HEADER",
        "EFFORT_LEVEL",
    ];
    STARTS.iter().any(|start| name.starts_with(start))
        || name.strip_prefix("CLAUDE_CODE_").is_some_and(|rest| OF_CLAUDE_CODE.contains(&rest))
        || ["API_TIMEOUT_MS", "MAX_THINKING_TOKENS", "DISABLE_INTERLEAVED_THINKING", "ENABLE_TOOL_SEARCH"]
            .contains(&name)
}

const WEB_SEARCH: &str = "WebSearch";

/// A search leaves by the API and not by the allow-list, so it must be asked for by name.
pub fn allows_web_search(config: &Config) -> bool {
    let names = |list: &[String]| list.iter().any(|tool| tool == WEB_SEARCH);
    (names(config.tools.as_deref().unwrap_or_default()) || names(&config.additional_tools))
        && !names(&config.disallowed_tools)
}

pub fn flags(config: &Config, model: Option<String>, is_headless: bool) -> Vec<String> {
    let mut flags = vec![format!("--permission-mode={}", word(&config.permission_mode))];
    let mut add = |flag: &str, value: Option<String>| flags.extend(value.map(|value| format!("--{flag}={value}")));
    let joined = |list: Vec<&str>| Some(list.join(",")).filter(|joined| !joined.is_empty());
    add("model", model);
    add("effort", config.effort.as_ref().map(word));
    add("max-turns", config.max_turns.filter(|_| is_headless).map(|turns| turns.to_string()));
    add("tools", config.tools.as_ref().map(|tools| tools.join(",")));
    // Naming a tool here adds it to the usual ones.
    let additional = config.additional_tools.iter().map(String::as_str).filter(|_| config.tools.is_none());
    add("allowedTools", joined(additional.chain(config.gate.as_ref().map(|_| "mcp__gate")).collect()));
    let ungranted = (config.tools.is_none() && !allows_web_search(config)).then_some(WEB_SEARCH);
    add("disallowedTools", joined(config.disallowed_tools.iter().map(String::as_str).chain(ungranted).collect()));
    match config.sdk.thinking {
        Some(Thinking::Enabled { budget_tokens: Some(tokens) }) => add("max-thinking-tokens", Some(tokens.to_string())),
        Some(Thinking::Disabled {}) => add("thinking", Some("disabled".into())),
        Some(_) => add("thinking", Some("adaptive".into())),
        None => {}
    }
    flags
}

/// Claude Code ignores a longer CLAUDE_CODE_PROJECT_DIR_NAME, and goes by the folder in which it starts.
const NAME_LIMIT: usize = 64;

fn spelled_out(workspace: &Path) -> String {
    workspace.to_string_lossy().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect()
}

/// The folder below `projects/` in which Claude Code is to keep the conversations of a work folder.
pub fn project_folder_name(workspace: &Path) -> String {
    let (whole, hash) = (spelled_out(workspace), crate::host::paths::key(workspace));
    if whole.len() <= NAME_LIMIT {
        whole
    } else {
        format!("{hash}-{}", &whole[whole.len() - (NAME_LIMIT - hash.len() - 1)..])
    }
}

/// Whether this `projects/` has conversations of a work folder under Claude Code's own long name for it.
/// It finds them only if it is given no other name.
pub fn has_long_name(projects: &Path, workspace: &Path) -> bool {
    let mut folders = projects.read_dir().into_iter().flatten().flatten();
    spelled_out(workspace).len() > NAME_LIMIT && folders.any(|folder| folder.file_name().len() > NAME_LIMIT)
}
