//! Reading a tool's settings and writing them again, value by value. Comments are dropped: people leave old tokens in them.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use crate::config::looks_secret;
use crate::config::yaml::Document;
use crate::workspace::words::{names_credential, regex, without_secrets};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Lines of a key and a value, as in .npmrc, .yarnrc, pip.conf and Java's properties.
    Ini,
    Toml,
    Yaml,
    Json,
    Xml,
    Netrc,
    /// Code, which comes whole or not at all.
    Script,
    /// mise's config, of which only the tools' versions are wanted.
    Versions,
}

/// Given a value and the keys that lead to it, says what is to stand in its place, if anything.
pub type Edit<'a> = &'a mut dyn FnMut(&[String], &str) -> Option<String>;

pub fn rewrite(format: Format, text: &str, edit: Edit<'_>) -> Result<String> {
    let toml = || toml::from_str::<Value>(text).ok().context("it is not valid TOML");
    let mut edited = |value: Value| edit_tree(value, &mut Vec::new(), edit).unwrap_or(Value::Object(Map::new()));
    Ok(match format {
        Format::Ini => ini(text, edit),
        Format::Toml => toml::to_string(&edited(toml()?))?,
        Format::Versions => toml::to_string(&edited(Map::from_iter([("tools".into(), versions(toml()?))]).into()))?,
        Format::Json => edited(serde_json::from_str(text).ok().context("it is not valid JSON")?).to_string(),
        Format::Yaml => {
            // The parser's own message may quote a secret.
            let value = edited(Document::parse(String::new(), text.into()).ok().context("it is not valid YAML")?.value);
            if value == Value::Object(Map::new()) { String::new() } else { crate::host::yaml_out::document(&value) }
        }
        Format::Xml => {
            let document = roxmltree::Document::parse(text).ok().context("it is not valid XML")?;
            xml(document.root_element(), &mut Vec::new(), edit)
        }
        Format::Netrc => netrc(text, edit),
        Format::Script => {
            let may_hold_secret = names_credential(text) || without_secrets("", text, &mut |_, _| None).has_hidden;
            ensure!(!may_hold_secret, "it is code that may hold a credential");
            text.to_owned()
        }
    })
}

fn versions(mut config: Value) -> Value {
    let mut tools = config.get_mut("tools").map_or(Value::Object(Map::new()), Value::take);
    let bare = |tool: &mut Value| {
        if let Some(version) = tool.get("version") {
            *tool = version.clone();
        }
    };
    for tool in tools.as_object_mut().into_iter().flat_map(Map::values_mut) {
        tool.as_array_mut().into_iter().flatten().for_each(bare);
        bare(tool);
    }
    tools
}

fn below<T>(keys: &mut Vec<String>, key: Option<&str>, act: impl FnOnce(&mut Vec<String>) -> T) -> T {
    let depth = keys.len();
    keys.extend(key.map(str::to_owned));
    let result = act(keys);
    keys.truncate(depth);
    result
}

fn edit_tree(value: Value, keys: &mut Vec<String>, edit: Edit<'_>) -> Option<Value> {
    match value {
        Value::Object(map) => {
            let mut kept = Map::new();
            for (key, value) in map {
                // A key can be an address with a login in it, too.
                let has_login = looks_secret("", &key);
                let value = below(keys, Some(&key), |keys| edit_tree(value, keys, edit)).filter(|_| !has_login);
                kept.extend(value.map(|value| (key, value)));
            }
            Some(kept.into())
        }
        Value::Array(items) => {
            let item = |item: Value| {
                let name = item["name"].as_str().map(str::to_owned);
                below(keys, name.as_deref(), |keys| edit_tree(item, keys, edit))
            };
            Some(items.into_iter().filter_map(item).collect())
        }
        Value::String(text) => edit(keys, &text).map(Value::String),
        Value::Number(number) => {
            let text = number.to_string();
            edit(keys, &text).map(|edited| if edited == text { number.into() } else { edited.into() })
        }
        Value::Null | Value::Bool(_) => Some(value),
    }
}

/// The lines that mean something, each joined with those that continue it.
fn logical_lines(text: &str) -> Vec<String> {
    let (mut lines, mut has_sections) = (Vec::<String>::new(), false);
    let indent = |line: &str| line.len() - line.trim_start().len();
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with(['#', ';', '!'])) {
        has_sections |= line.starts_with('[');
        match lines.last_mut() {
            Some(last) if last.ends_with('\\') => *last = format!("{}{}", &last[..last.len() - 1], line.trim()),
            Some(last) if has_sections && !last.ends_with(']') && indent(line) > indent(last) => {
                *last = format!("{last} {}", line.trim());
            }
            _ => lines.push(line.trim_end().to_owned()),
        }
    }
    lines
}

fn ini(text: &str, edit: Edit<'_>) -> String {
    let setting = regex!(
        r#"^\s*("[^"]*"|[\w.-]+:\b|[^=\s]+?)(\s*=\s*|\s*:\s+|\s+)(?:(")([^"]*)"|(')([^']*)'|()(.*?))(\s+[#;].*)?$"#
    );
    let (mut section, mut out) = (Vec::new(), String::new());
    for line in logical_lines(text) {
        if let Some(name) = line.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = vec![name.to_owned()];
            out += &format!("[{name}]\n");
        } else if let Some(parts) = setting.and_then(|setting| setting.captures(&line)) {
            let quote = [3, 5].into_iter().find(|index| parts.get(*index).is_some()).unwrap_or(7);
            let [key, separator, quote, value] = [1, 2, quote, quote + 1].map(|index| &parts[index]);
            let edited = below(&mut section, Some(key.trim_matches('"')), |keys| edit(keys, value));
            out.extend(edited.map(|value| format!("{key}{separator}{quote}{value}{quote}\n")));
        }
    }
    out
}

/// An element that has an `id` goes by that, as Maven's servers and mirrors do.
fn xml(element: roxmltree::Node<'_, '_>, keys: &mut Vec<String>, edit: Edit<'_>) -> String {
    let (name, mut inside) = (element.tag_name().name(), String::new());
    let children = Vec::from_iter(element.children().filter(roxmltree::Node::is_element));
    if children.is_empty() {
        let text = String::from_iter(element.children().filter(roxmltree::Node::is_text).filter_map(|it| it.text()));
        let Some(text) = edit(keys, text.trim()) else { return String::new() };
        inside = maud::html! { (text) }.into_string();
    }
    for child in &children {
        let id = child.children().find(|part| part.has_tag_name("id")).and_then(|id| id.text());
        inside += &below(keys, Some(id.unwrap_or(child.tag_name().name()).trim()), |keys| xml(*child, keys, edit));
    }
    if inside.is_empty() && !children.is_empty() && !keys.is_empty() {
        return inside;
    }
    format!("<{name}>{inside}</{name}>\n")
}

/// Each machine's login and password are one value, as in a URL.
fn netrc(text: &str, edit: Edit<'_>) -> String {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = Vec::from_iter(lines.flat_map(str::split_whitespace).take_while(|word| *word != "default"));
    let entry = |words: &[&str]| {
        let (host, pairs) = words.split_first()?;
        let value = |key: &str| pairs.chunks(2).find(|pair| pair[0] == key)?.get(1).map(|it| it.trim_matches('"'));
        let login = format!("{}:{}", value("login").unwrap_or_default(), value("password")?);
        let edited = edit(&[format!("//{host}/:login")], &login)?;
        let (login, password) = edited.split_once(':')?;
        Some(format!("machine {host} login {login} password {password}\n"))
    };
    words.split(|word| *word == "machine").filter_map(entry).collect()
}
