//! The rules on a config that its types do not express.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use super::yaml::Problem;
use super::{Config, Project, Thinking, Transport, is_built_in};

pub const COMMON_TOOLS: [&str; 12] = [
    "Agent",
    "AskUserQuestion",
    "Bash",
    "Edit",
    "Glob",
    "Grep",
    "NotebookEdit",
    "Read",
    "Skill",
    "WebFetch",
    "WebSearch",
    "Write",
];

pub(super) fn require(holds: bool, path: &str, message: impl std::fmt::Display) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::at(path, message)) }
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0']) && !name.contains(char::is_whitespace)
}

/// The path below the project that a `project.files` key names, unless it leaves it or enters a `.git`.
pub fn project_path(key: &str) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for component in Path::new(key).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            _ => return None,
        }
    }
    let is_plain =
        !key.ends_with('/') && !key.contains('\0') && !path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
    (is_plain && path.file_name().is_some()).then_some(path)
}

impl Project {
    /// `files`, by clean relative path.
    pub fn clean_files(&self) -> impl Iterator<Item = (PathBuf, &String)> {
        self.files.iter().filter_map(|(key, content)| Some((project_path(key)?, content)))
    }
}

pub fn check(config: &Config) -> Result<(), Problem> {
    require(config.max_budget_usd.is_none_or(|usd| usd > 0.0), "max_budget_usd", "must be more than 0")?;
    require(config.model.as_ref().is_none_or(|model| !model.trim().is_empty()), "model", "is empty; name a model")?;
    for (model, price) in &config.prices {
        require(price.is_valid(), "prices", format_args!("a price of `{model}` is below 0"))?;
    }
    let lists = [
        ("tools", config.tools.as_deref().unwrap_or_default()),
        ("additional_tools", &config.additional_tools),
        ("disallowed_tools", &config.disallowed_tools),
    ];
    for (path, name) in lists.iter().flat_map(|(path, names)| names.iter().map(move |name| (path, name))) {
        // Claude Code has more tools than these, so only a slip in one of them can be told for certain.
        let meant = COMMON_TOOLS.iter().find(|tool| tool.eq_ignore_ascii_case(name) && *tool != name);
        require(meant.is_none(), path, format_args!("there is no tool `{name}`; write `{}`", meant.unwrap_or(&"")))?;
    }
    if let Some(Thinking::Enabled { budget_tokens: Some(tokens) }) = config.sdk.thinking {
        require(tokens >= 1024, "sdk.thinking.budget_tokens", "must be 1024 or more")?;
    }
    for (name, server) in &config.sdk.mcp_servers {
        let (is_complete, needs) = match server.transport {
            Transport::Stdio => (server.command.is_some(), "a `command`, or `type: http` and a `url`"),
            Transport::Sse | Transport::Http => (server.url.is_some(), "a `url`"),
            Transport::Sdk => (server.more.contains_key("name"), "a `name`"),
        };
        require(is_complete, &format!("sdk.mcp_servers.{name}"), format_args!("needs {needs}"))?;
    }
    for (index, plugin) in config.sdk.plugins.iter().enumerate() {
        check_folder(&plugin.path, &format!("sdk.plugins.{index}.path"))?;
    }
    let sandbox = &config.sandbox;
    let variables = [
        ("sdk.env", config.sdk.env.keys().collect::<Vec<_>>()),
        ("sandbox.pass_env", sandbox.pass_env.iter().collect()),
        ("sandbox.credentials", sandbox.credentials.iter().map(|credential| &credential.env).collect()),
    ];
    for (path, names) in variables {
        names.iter().try_for_each(|name| {
            require(is_variable(name), path, format_args!("`{name}` is not the name of a variable"))
        })?;
    }
    for (index, credential) in sandbox.credentials.iter().enumerate() {
        let is_narrow = !credential.hosts.is_empty() && credential.hosts.iter().all(|rule| !rule.is_any_host());
        require(
            is_narrow,
            &format!("sandbox.credentials.{index}.hosts"),
            "name the hosts that may receive this secret",
        )?;
    }
    require(sandbox.limits.cpus.is_none_or(|cpus| cpus >= 0.01), "sandbox.limits.cpus", "must be 0.01 or more")?;
    let is_word = |name: &String| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    require(sandbox.cache.as_ref().is_none_or(is_word), "sandbox.cache", "use letters, digits, `-` and `_`")?;

    let gate = config.gate.as_ref();
    let files = [
        ("brief", config.brief.as_ref()),
        ("gate.registry", gate.map(|gate| &gate.registry)),
        ("gate.memory", gate.and_then(|gate| gate.memory.as_ref())),
    ];
    for (path, file) in files.into_iter().filter_map(|(path, file)| Some((path, file?))) {
        require(
            is_built_in(file) || file.is_file(),
            path,
            format_args!("there is no file {}; create it, or fix the path", file.display()),
        )?;
    }
    if let Some(url) = gate.and_then(|gate| gate.trail_url.as_ref()) {
        let is_web = reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        require(is_web, "gate.trail_url", "expected a URL that starts with http:// or https://")?;
    }
    let mut commands = config.setup.iter().flat_map(|setup| &setup.run);
    require(commands.all(|command| !command.trim().is_empty()), "setup.run", "has an empty command")?;
    let has_bound = sandbox.limits.tmp_size.is_some();
    require(
        !(config.keep_tmp && has_bound),
        "keep_tmp",
        "puts /tmp on disk, where `tmp_size` cannot bound it; remove one",
    )?;
    config.project.as_ref().map_or(Ok(()), check_project)
}

fn check_folder(folder: &Path, path: &str) -> Result<(), Problem> {
    require(folder.is_dir(), path, format_args!("there is no folder {}; fix the path", folder.display()))
}

fn check_project(project: &Project) -> Result<(), Problem> {
    require(project.git_init || !project.git_commit, "project.git_commit", "needs `git_init: true`")?;
    project.from.iter().try_for_each(|folder| check_folder(folder, "project.from"))?;
    let paths: HashSet<PathBuf> = project.clean_files().map(|(path, _)| path).collect();
    for key in project.files.keys() {
        let complaint = match project_path(key) {
            None => "must name a file inside the project, and outside .git",
            Some(path) if path.ancestors().skip(1).any(|parent| paths.contains(parent)) => {
                "lies below another key, which is a file"
            }
            Some(_) => continue,
        };
        return Err(Problem {
            path: vec!["project".into(), "files".into(), key.clone()],
            message: format!("`project.files`: `{key}` {complaint}"),
        });
    }
    let mut names = HashSet::new();
    for (index, skill) in project.skills.iter().enumerate() {
        let path = format!("project.skills.{index}");
        check_folder(skill, &path)?;
        require(skill.join("SKILL.md").is_file(), &path, format_args!("{} holds no SKILL.md", skill.display()))?;
        require(names.insert(skill.file_name()), &path, "another skill's folder has the same name; rename one")?;
    }
    for (index, plugin) in project.plugins.iter().enumerate() {
        check_folder(plugin, &format!("project.plugins.{index}"))?;
    }
    project.claude_dir.as_ref().map_or(Ok(()), |folder| check_folder(folder, "project.claude_dir"))
}
