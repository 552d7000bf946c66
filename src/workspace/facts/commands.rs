//! The commands in files that are no shell scripts, as the lines of one.

use std::collections::BTreeSet;
use std::path::Path;

use jsonc_parser::ast;
use serde_json::Value;

use crate::config::yaml::Document;
use crate::host::json::items;
use crate::workspace::scope::glob_matches;

/// The keys of agents' settings whose values are commands.
const HELPERS: [&str; 5] =
    ["apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper"];

fn plain(value: &ast::Value<'_>) -> Value {
    match value {
        ast::Value::StringLit(text) => text.value.as_ref().into(),
        ast::Value::Array(array) => array.elements.iter().map(plain).collect(),
        ast::Value::Object(object) => {
            object.properties.iter().map(|it| (it.name.as_str().to_owned(), plain(&it.value))).collect()
        }
        _ => Value::Null,
    }
}

/// The strings, lists and tables of JSON, which may have comments.
pub fn json(text: &str) -> Option<Value> {
    let text = text.trim_start_matches('\u{feff}');
    let lenient =
        || Some(plain(&jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default()).ok()?.value?));
    serde_json::from_str(text).ok().or_else(lenient).filter(Value::is_object)
}

/// A string, or those of a list.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    [value].into_iter().chain(items(value)).filter_map(Value::as_str)
}

/// Every string in `value`, each on a line.
fn all_strings(value: &Value) -> String {
    let inner = value.as_object().into_iter().flat_map(|map| map.values()).chain(items(value));
    value.as_str().map_or_else(|| inner.map(all_strings).collect(), |text| format!("{text}\n"))
}

/// Each `command`, with its `args`, after its `cwd`.
fn add_commands(value: &Value, lines: &mut String) {
    lines.extend(value["cwd"].as_str().map(|folder| format!("cd \"{folder}\"\n")));
    lines.extend(value["script"].as_str().map(|script| format!("npm run {script}\n")));
    lines.extend(HELPERS.map(|key| all_strings(&value[key])));
    lines.extend(value["command"].as_str());
    let words = items(&value["command"]).iter().chain(items(&value["args"])).filter_map(Value::as_str);
    lines.extend(words.map(|word| format!(" \"{word}\"")));
    lines.push('\n');
    let inner = value.as_object().into_iter().flat_map(|map| map.values()).chain(items(value));
    inner.filter(|it| it.is_object() || it.is_array()).for_each(|value| add_commands(value, lines));
}

/// The tasks that VS Code runs when it opens the folder, with those that they depend on.
fn automatic_tasks(file: &Value) -> Value {
    let mut left = Vec::from_iter(items(&file["tasks"]));
    let mut run = Vec::from_iter(left.extract_if(.., |task| task["runOptions"]["runOn"] == "folderOpen"));
    loop {
        let labels = Vec::from_iter(run.iter().flat_map(|task| strings(&task["dependsOn"])));
        let needed = Vec::from_iter(left.extract_if(.., |task| labels.iter().any(|label| task["label"] == *label)));
        if needed.is_empty() {
            return run.into_iter().cloned().collect();
        }
        run.extend(needed);
    }
}

/// What the file at `path` runs unasked.
pub fn of_file(path: &Path, text: &str) -> String {
    if path.ends_with("mise/config.toml") || path.as_os_str().as_encoded_bytes().ends_with(b"mise.toml") {
        let settings: Value = toml::from_str(text).unwrap_or_default();
        let sourced = all_strings(&settings["env"]["_"]["source"]);
        return String::from_iter(sourced.lines().map(|file| format!("source {file}\n")))
            + &all_strings(&settings["hooks"]);
    }
    let settings = match path.extension().and_then(|end| end.to_str()) {
        // Its own lines say where a command runs, and its values what the command is in any style of YAML.
        Some("yaml" | "yml") => {
            let values = Document::parse(String::new(), text.to_owned()).and_then(|it| it.to::<Value>());
            return format!("{text}\n{}", all_strings(&values.unwrap_or_default()));
        }
        _ if path.ends_with("tasks.json") => Some(automatic_tasks(&json(text).unwrap_or_default())),
        _ if path.ends_with("config.toml") => toml::from_str(text).ok(),
        Some("json" | "jsonc") => json(text),
        _ => None,
    };
    let Some(settings) = settings else { return text.to_owned() };
    let mut lines = String::new();
    add_commands(&settings, &mut lines);
    lines
}

/// The commands that the file at `path` gives lint-staged.
pub fn of_lint_staged(path: &Path, text: &str) -> String {
    match json(text) {
        package if path.ends_with("package.json") => all_strings(&package.unwrap_or_default()["lint-staged"]),
        Some(settings) => all_strings(&settings),
        None => text.replace(['`', '{', '}'], " "),
    }
}

/// The scripts of a `package.json` that running `name` starts, each with its name. `name` may have wildcards.
pub fn of_package<'a>(package: &'a Value, name: &str) -> Vec<(&'a String, &'a Value)> {
    let fits = |key: &str| glob_matches(name.as_bytes(), key.as_bytes(), false);
    let is_started = |key: &str| ["", "pre", "post"].iter().any(|start| key.strip_prefix(start).is_some_and(fits));
    package["scripts"].as_object().into_iter().flatten().filter(|(key, _)| is_started(key)).collect()
}

/// A Makefile's variables and includes, and the recipes that `targets` lead to. The empty target is the first.
pub fn of_makefile(text: &str, targets: &[String]) -> String {
    let text = text.replace("\\\n", " ").replace("$(MAKE)", "make");
    let variable = crate::workspace::secrets::words::regex!(r"\$\((\w+)\)");
    let text = variable.map_or(text.as_str().into(), |it| it.replace_all(&text, "$${$1}")).replace("$$", "$");
    let (mut lines, mut rules) = (String::new(), Vec::<(&str, &str, String)>::new());
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        if let Some((recipe, rule)) = line.strip_prefix('\t').zip(rules.last_mut()) {
            rule.2 += &format!("{}\n", recipe.trim_start_matches(['@', '-', '+']));
        } else if let Some(files) = line.trim_start_matches('-').strip_prefix("include ") {
            lines.extend(files.split_whitespace().map(|file| format!("source {file}\n")));
        } else if let Some((name, value)) = line.split_once('=').filter(|(name, _)| !name.contains(": ")) {
            // With `echo`, a command in a variable counts only where a recipe uses it.
            lines += &format!("{}=\"{}\" echo\n", name.trim_end_matches([' ', ':', '?', '+']), value.trim());
        } else if let Some((names, rest)) = line.split_once(':').filter(|_| !line.starts_with('.')) {
            let (needs, recipe) = rest.split_once(';').unwrap_or((rest, ""));
            rules.push((names, needs, format!("{recipe}\n")));
        }
    }
    let mut wanted = BTreeSet::from_iter(targets.iter().map(String::as_str));
    if wanted.contains("") {
        wanted.extend(rules.first().into_iter().flat_map(|rule| rule.0.split_whitespace()));
    }
    while let Some(index) = rules.iter().position(|rule| rule.0.split_whitespace().any(|it| wanted.contains(it))) {
        let (_, needs, recipe) = rules.remove(index);
        wanted.extend(needs.split_whitespace());
        lines += &recipe;
    }
    lines
}
