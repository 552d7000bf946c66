//! The plugins and settings that Claude Code refused. It carries on without them, which would spoil a session unseen.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::config::{Config, SettingSource};
use crate::host::json::{items, text};
use crate::host::text::clip;

fn joined(errors: &Value, describe: impl Fn(&Value) -> String) -> Option<String> {
    let described = Vec::from_iter(items(errors).iter().take(10).map(describe));
    (!described.is_empty()).then(|| clip(&described.join("; "), 2000).into_owned())
}

/// From its first message.
pub fn plugins(init: &Value) -> Option<String> {
    let errors = joined(&init["plugin_errors"], |error| text(&error["message"]).to_owned())?;
    Some(format!("Claude Code rejected a plugin, so mend or remove it: {errors}"))
}

/// From its reply to `get_settings`.
pub fn settings(config: &Config, reply: &Value) -> Option<String> {
    let describe =
        |error: &Value| format!("`{}` in {}: {}", text(&error["path"]), text(&error["file"]), text(&error["message"]));
    let errors = joined(&reply["errors"], describe).or_else(|| {
        let sources = reply["sources"].as_array()?;
        dropped(&json!(loaded_settings(config)?), &reply["effective"]).filter(|_| sources.iter().all(is_ours))
    })?;
    Some(format!("Claude Code rejected settings, so mend or remove them: {errors}"))
}

/// An administrator's policy may set rules and hooks aside on purpose.
fn is_ours(source: &Value) -> bool {
    source["source"] != "policySettings"
}

/// `project.settings`, unless the config itself keeps them from being read.
fn loaded_settings(config: &Config) -> Option<&Map<String, Value>> {
    let project = config.project.as_ref()?;
    let is_read = config.sdk.setting_sources.as_ref().is_none_or(|sources| sources.contains(&SettingSource::Project));
    let is_replaced = project.clean_files().any(|(path, _)| path == Path::new(".claude/settings.json"));
    project.settings.as_ref().filter(|_| is_read && !is_replaced)
}

/// The first rule or hook of `given` that is not in `taken`. Claude Code drops a malformed one without a word.
fn dropped(given: &Value, taken: &Value) -> Option<String> {
    for list in ["deny", "ask", "allow"] {
        let [given, taken] = [given, taken].map(|settings| items(&settings["permissions"][list]));
        if let Some(rule) = given.iter().find(|rule| !taken.contains(rule)) {
            return Some(format!("the rule {rule} under `permissions.{list}`"));
        }
    }
    let hooks = |groups: &Value| {
        items(groups)
            .iter()
            .map(|group| items(&group["hooks"]).len().max(usize::from(group["hooks"].is_null())))
            .sum::<usize>()
    };
    let mut events = given["hooks"].as_object().into_iter().flatten();
    let (event, _) = events.find(|(event, groups)| hooks(groups) > hooks(&taken["hooks"][event]))?;
    Some(format!("a hook under `hooks.{event}`"))
}
