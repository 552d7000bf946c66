//! Whether each agent's settings call brig, and whether anything keeps those calls from running.
//! The checks keep the names that they have in scut, which scripts match.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use toml::de::DeTable;

use super::Finding;
use super::Severity::{self, Error, Info, Warn};
use crate::hooks::call::Feature;
use crate::hooks::events::{Agent, Work};
use crate::hooks::settings::{self, Scope, Settings};
use crate::host::machine::Machine;
use crate::host::text::count;

/// `name` is the one that this program was started under.
pub fn examine(machine: &Machine, name: &str, agents: &[Agent], scopes: &[Scope]) -> Vec<Finding> {
    let mut findings = vec![match machine.which(name) {
        Some(path) => Finding::new(Severity::Ok, "scut-path", format!("`{name}` is on PATH")).at(&path),
        None => {
            // An installed hook that cannot find it has an error of its own.
            Finding::new(Info, "scut-path", format!("`{name}` is not on PATH, so hooks must call it by its full path"))
        }
    }];
    for (&agent, &scope) in agents.iter().flat_map(|agent| scopes.iter().map(move |scope| (agent, scope))) {
        let file = scope.file(machine, agent);
        let parse = if agent == Agent::Claude { "config-parse" } else { "hooks-parse" };
        let found = settings_file(machine, agent, scope, parse);
        let found = found.unwrap_or_else(|error| vec![Finding::new(Error, parse, error.root_cause().to_string())]);
        let mut found: Vec<Finding> = found.into_iter().map(|finding| finding.at(&file)).collect();
        if agent == Agent::Codex {
            found.extend(codex_config(machine, scope));
        }
        findings.extend(found.into_iter().map(|finding| Finding { agent: Some(agent), scope: Some(scope), ..finding }));
    }
    findings
}

fn settings_file(machine: &Machine, agent: Agent, scope: Scope, parse: &'static str) -> Result<Vec<Finding>> {
    let settings = Settings::load(machine, agent, scope)?;
    let install = format!("`brig {} config install --scope {}`", agent.word(), scope.word());
    if !settings.exists() {
        return Ok(vec![Finding::new(Info, "config-exists", format!("no such file; {install} makes it"))]);
    }
    let entries = settings.entries()?;
    let hooks = entries.iter().filter(|entry| entry.event.is_some()).count();
    let status_line = if hooks < entries.len() { " and the status line" } else { "" };
    let mut findings = vec![
        Finding::new(Severity::Ok, parse, "the file is valid"),
        match entries.len() {
            0 => Finding::new(Warn, "scut-hooks", format!("nothing in it calls brig; run {install}")),
            _ => Finding::new(Severity::Ok, "scut-hooks", format!("{}{status_line} installed", count(hooks, "hook"))),
        },
    ];
    for program in entries.iter().map(|entry| &entry.call.program).collect::<BTreeSet<_>>() {
        // Only the agent's shell can tell where a path with a variable leads.
        let is_missing = match program.contains('/') {
            true => !program.contains('$') && !machine.absolute(Path::new(program), &machine.cwd).is_file(),
            false => machine.which(program).is_none(),
        };
        if is_missing {
            let message = format!("it calls `{program}`, which cannot be found; run {install}");
            findings.push(Finding::new(Error, "hook-command", message));
        }
    }
    for entry in &entries {
        if let Feature::Hook(event) = entry.call.feature
            && event.work == Work::Unfit
        {
            let remedy =
                format!("brig {} config uninstall --scope {} --only {}", agent.word(), scope.word(), event.slug());
            let message =
                format!("its {} hook takes that job from the agent and does not do it; run `{remedy}`", event.name);
            findings.push(Finding::new(Warn, "hook-command", message));
        }
    }
    if settings.value()?["disableAllHooks"] == true {
        findings.push(Finding::new(Warn, "hooks-feature", "`disableAllHooks` is true, so no hook runs; remove it"));
    }
    Ok(findings)
}

fn codex_config(machine: &Machine, scope: Scope) -> Vec<Finding> {
    let folder = scope.folder(machine, Agent::Codex);
    let path = folder.join("config.toml");
    let found = codex_toml(&path, scope.file(machine, Agent::Codex).exists());
    let found =
        found.unwrap_or_else(|error| vec![Finding::new(Error, "config-toml", format!("cannot read it: {error:#}"))]);
    let trust = Finding::new(Info, "project-trust", "Codex runs a project's hooks only once you trust the project");
    let trust = (scope == Scope::Project && folder.is_dir()).then(|| trust.at(&folder));
    found.into_iter().map(|finding| finding.at(&path)).chain(trust).collect()
}

fn codex_toml(path: &Path, has_hooks_file: bool) -> Result<Vec<Finding>> {
    let text = settings::read_text(path)?.unwrap_or_default();
    let config = DeTable::parse(&text).map_err(|error| {
        let line = text.bytes().take(error.span().unwrap_or_default().start).filter(|byte| *byte == b'\n').count() + 1;
        anyhow::anyhow!("line {line}: {}", error.message())
    })?;
    let config = config.get_ref();
    let mut findings = Vec::new();
    if has_hooks_file && config.get("hooks").is_some_and(|hooks| hooks.get_ref().is_table()) {
        findings.push(Finding::new(
            Warn,
            "inline-hooks",
            "hooks are set both here and in hooks.json; keep to one place",
        ));
    }
    let tables = config.get("features").and_then(|features| features.get_ref().as_table()).into_iter().chain([config]);
    let mut switches = tables.flat_map(|table| ["hooks", "codex_hooks"].map(|key| table.get(key))).flatten();
    if switches.find_map(|switch| switch.get_ref().as_bool()) == Some(false) {
        findings.push(Finding::new(
            Error,
            "hooks-feature",
            "hooks are turned off; set `hooks = true` under `[features]`",
        ));
    }
    Ok(findings)
}
