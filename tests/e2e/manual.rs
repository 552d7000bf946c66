//! The manual's commands and configs are ones that brig takes, and its links lead somewhere.

#[cfg(target_os = "linux")]
mod walk_throughs;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Run, World, brig_binary, repo};

fn pages() -> Vec<(PathBuf, String)> {
    let files = ["", "docs"]
        .iter()
        .flat_map(|folder| std::fs::read_dir(repo(folder)).unwrap())
        .map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// The fenced blocks of a language on one page.
fn blocks_of(page: &str, language: &str) -> Vec<String> {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

fn blocks(language: &str) -> Vec<String> {
    pages().iter().flat_map(|(_, page)| blocks_of(page, language)).collect()
}

#[test]
fn the_readme_lists_every_page() {
    let readme = std::fs::read_to_string(repo("README.md")).unwrap();
    let table = readme.split_once("## Manual").unwrap().1;
    for page in std::fs::read_dir(repo("docs")).unwrap() {
        let link = format!("(docs/{})", page.unwrap().file_name().display());
        assert!(table.contains(&link), "README.md's table of pages lacks {link}");
    }
}

#[test]
fn every_command_parses() {
    let world = World::new();
    // Asks for help after the command's own words, so that they are parsed and nothing is run.
    let parse_only = format!(
        "#!/bin/bash\nwords=()\nfor word; do [ \"$word\" = -- ] && break; words+=(\"$word\"); done\nexec '{}' \"${{words[@]}}\" --help",
        brig_binary().display()
    );
    let program = world.write_program("~/parse-only", &parse_only);
    let script = blocks("sh").concat().replace("\\\n", " ");
    let commands: Vec<&str> =
        script.lines().filter_map(|line| line.trim_start_matches("sudo ").strip_prefix("brig ")).collect();
    assert!(commands.len() > 30);
    for command in commands {
        let words = command.split([';', '|', '>', '<']).next().unwrap().split(" && ").next().unwrap();
        let mut shell = world.command("bash");
        let ran = shell.args(["-c", &format!("{program} {words}")]).env("SSH_AUTH_SOCK", "/agent").ran();
        assert!(ran.code == 0 && ran.stdout.contains("Usage:"), "brig {command}\n{}", ran.stderr);
    }
}

#[test]
fn every_config_parses() {
    let world = World::new();
    let registry = "<built-in>/registry.suite.json";
    let mut configs = 0;
    for block in blocks("yaml").into_iter().chain(blocks("json")) {
        let (value, file): (Value, _) = (serde_yaml::from_str(&block).unwrap(), world.write("block.yaml", &block));
        let has = |key: &str| value.get(key).is_some();
        let with_gate =
            |gate: Value| world.run(&[&world.write("own.yaml", json!({"gate": gate}).to_string()), "--print"]).ok();
        if value["agent"].is_array() {
            world.run(&["session", "--prompt=go", "--dry-run", "--script", &file]).ok();
        } else if has("rules") {
            with_gate(json!({"registry": registry, "memory": file}));
        } else if value["tools"][0].is_object() {
            with_gate(json!({"registry": file}));
        } else if has("py") {
            world.write("~/.config/brig/formatters.yaml", &block);
            world.run(&["format", &world.write("a.md", "a")]).ok();
        } else if !block.starts_with('{') {
            brig::config::yaml::Document::read(file.as_ref())
                .unwrap()
                .to::<brig::config::Config>()
                .unwrap_or_else(|error| panic!("{error}\n{block}"));
            configs += 1;
        }
    }
    assert!(configs > 5);
}

#[test]
fn every_key_is_in_the_config_page() {
    let page = std::fs::read_to_string(repo("docs/config.md")).unwrap();
    let schema: Value = serde_json::from_str(&World::new().run(&["schema"]).ok().stdout).unwrap();
    let sections = ["User", "Project", "Sdk", "Gate", "Hooks", "Sandbox", "Filesystem", "Network", "Limits"]
        .map(|name| &schema["$defs"][name]);
    for key in
        sections.into_iter().chain([&schema]).flat_map(|section| section["properties"].as_object().unwrap().keys())
    {
        assert!([format!("{key}`"), format!("`{key}.")].iter().any(|form| page.contains(form)), "{key}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn every_name_in_the_table_of_protected_files_is_held() {
    let page = std::fs::read_to_string(repo("docs/review.md")).unwrap();
    let table = page.split_once("| Used by | Folders | Files |").unwrap().1.split("\n\n").next().unwrap();
    let names = |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(|name| name.replace('*', "x")));
    let mut paths = Vec::new();
    for row in table.lines().skip(2) {
        let cells = Vec::from_iter(row.split('|'));
        paths.extend(names(cells[2]).iter().map(|folder| format!("{folder}/x")));
        paths.extend(names(cells[3].split(", and the keys").next().unwrap()));
    }
    assert!(paths.len() > 60, "{paths:?}");

    let world = World::new();
    let plant = format!(
        "for path in ordinary {}; do mkdir -p $(dirname $path) && echo x > $path || exit; done",
        paths.join(" ")
    );
    world.inside(&[], &plant).ok();
    assert!(world.exists("ordinary"));
    assert_eq!(Vec::from_iter(paths.iter().filter(|path| world.exists(path))), [""; 0]);
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    for (page, text) in pages() {
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(target.exists() && (wanted.is_empty() || has_anchor()), "{}: {link}", page.display());
        }
    }
}
