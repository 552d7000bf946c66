//! What Claude Code takes from a folder of the user's. It reaches the agent as links in its own config
//! folder, so the folder's hooks and settings stay unread.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::setup::Builder;
use super::user::parse;
use super::users_folder;
use crate::config::FromProject;
use crate::config::yaml::read_text;
use crate::host::json::{items, text};
use crate::host::node::Kind;
use crate::host::paths::real;
use crate::host::tree::HOST;

const INSTRUCTIONS: [&str; 3] = ["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];
/// They hold other people's files or a build's, and are often larger than all the rest.
const NOT_SEARCHED: [&str; 7] = ["node_modules", "target", "vendor", "venv", "dist", "build", "__pycache__"];
const SEARCH_LIMIT: usize = 200_000;
const NESTED_LIMIT: usize = 500;
const NESTED_SIZE_LIMIT: u64 = 256 << 10;

/// The files of instructions in the folders below `top`, by their paths from there.
fn nested_instructions(top: &Path) -> Vec<PathBuf> {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !name.starts_with('.') && !NOT_SEARCHED.contains(&&*name)
    };
    let entries = walkdir::WalkDir::new(top).into_iter().filter_entry(is_searched).flatten().take(SEARCH_LIMIT);
    let found = entries.filter(|entry| {
        entry.depth() > 1 && entry.file_type().is_file() && INSTRUCTIONS.iter().any(|name| entry.file_name() == *name)
    });
    let found =
        found.filter(|entry| entry.metadata().is_ok_and(|file| file.len() <= NESTED_SIZE_LIMIT)).take(NESTED_LIMIT);
    found.filter_map(|entry| Some(entry.path().strip_prefix(top).ok()?.to_owned())).collect()
}

/// A rule whose path starts with one slash means the folder that its settings are for. Two slashes mean the root.
fn anchored(rule: &str, folder: &Path) -> String {
    match rule.split_once("(/") {
        Some((tool, path))
            if !path.starts_with('/') && ["Read", "Edit", "Write", "Glob", "Grep", "NotebookEdit"].contains(&tool) =>
        {
            format!("{tool}(/{}/{path}", folder.display())
        }
        _ => rule.to_owned(),
    }
}

impl Builder<'_> {
    fn link(&mut self, target: impl AsRef<Path>, name: impl AsRef<Path>) {
        self.setup.links.push((self.at.cwd.join(target), self.on_host(name)));
    }

    pub fn link_from_project(&mut self) {
        let (wanted, mut read) = (&self.at.config.from_project, Vec::new());
        if wanted.contains(&FromProject::ClaudeMd) {
            read.extend(self.link_instructions());
        }
        for (part, name) in
            [(FromProject::Skills, "skills"), (FromProject::Commands, "commands"), (FromProject::Agents, "agents")]
        {
            if wanted.contains(&part) && self.link_each(name) {
                read.push(name.to_owned());
            }
        }
        let has_servers = self.projects_servers().is_some();
        read.extend(has_servers.then(|| ".mcp.json".to_owned()));
        if !read.is_empty() {
            let unread = if has_servers { "settings or hooks" } else { "settings, hooks or servers" };
            self.setup
                .notes
                .push(format!("the agent reads this folder's {}, and none of its {unread}", read.join(", ")));
        }
    }

    /// The project's .mcp.json, if it is wanted and is a file of its own.
    pub fn projects_servers(&self) -> Option<PathBuf> {
        let file = self.at.workspace.join(".mcp.json");
        (self.at.config.from_project.contains(&FromProject::Mcp) && HOST.kind(&file) == Some(Kind::File))
            .then_some(file)
    }

    fn link_instructions(&mut self) -> Vec<String> {
        let (workspace, way) = (self.at.workspace, self.at.way_down());
        let existing = |names: &[&str]| {
            let paths = way.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
            Vec::from_iter(paths.filter(|path| workspace.join(path).symlink_metadata().is_ok()))
        };
        let mut paths =
            Some(existing(&INSTRUCTIONS)).filter(|it| !it.is_empty()).unwrap_or_else(|| existing(&["AGENTS.md"]));
        paths.extend(existing(&[".claude/rules"]));
        let mut read = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
        read.iter().for_each(|path| self.link(path, format!("rules/project-{}", path.replace('/', "-"))));

        // A rule with `paths` is loaded once the agent reads a file that they match, as a nested CLAUDE.md is.
        let (top, nested) =
            (workspace.join(self.at.subfolder), nested_instructions(&workspace.join(self.at.subfolder)));
        for (index, path) in nested.iter().enumerate() {
            let Ok(instructions) = (self.at.read)(&top.join(path)) else { continue };
            let folder = path.parent().unwrap_or(path).to_string_lossy();
            let pattern = json!([format!("/{}/**", folder.replace(['*', '?', '[', '{', ','], "?"))]);
            let rule = format!(
                "---\npaths: {pattern}\n---\nThis is {}, for the files in {folder}.\n\n{instructions}",
                path.display()
            );
            self.setup.files.insert(self.in_config(&format!("rules/nested-{index}.md")), rule);
        }
        read.extend((!nested.is_empty()).then(|| "nested CLAUDE.md files".to_owned()));
        read
    }

    /// Links each entry of the project's `.claude/KIND`, and says whether there was any.
    fn link_each(&mut self, kind: &str) -> bool {
        let (workspace, before) = (self.at.workspace, self.setup.links.len());
        for folder in self.at.way_down().into_iter().rev().map(|folder| folder.join(".claude").join(kind)) {
            // Names behind a link are another folder's, which the jail may not be meant to see.
            let inside = Some(real(&workspace.join(&folder))).filter(|real| real.starts_with(workspace));
            for entry in inside.into_iter().flat_map(std::fs::read_dir).flatten().flatten() {
                self.link(folder.join(entry.file_name()), Path::new(kind).join(entry.file_name()));
            }
        }
        self.setup.links.len() > before
    }

    /// What the project's and the user's settings would deny the agent outside a jail.
    pub fn denials(&mut self) -> Vec<Value> {
        let (at, mut rules) = (self.at, Vec::new());
        let mut files =
            vec![(users_folder(at.machine).join("settings.json"), at.places.home.join(super::CONFIG_FOLDER))];
        for folder in self.at.way_down() {
            let of_project = |name| {
                (at.workspace.join(&folder).join(".claude").join(name), at.cwd.join(&folder).components().collect())
            };
            files.extend(["settings.json", "settings.local.json"].map(of_project));
        }
        // The copy may hide settings.local.json, but only these rules of it reach the agent.
        for (file, folder) in files.into_iter().filter(|(file, _)| file.is_file()) {
            match read_text(&file).and_then(|text| parse(&file, &text)) {
                Ok(settings) => {
                    let denied =
                        items(&settings["permissions"]["deny"]).iter().map(text).filter(|rule| !rule.is_empty());
                    rules.extend(denied.map(|rule| json!(anchored(rule, &folder))));
                }
                Err(error) => self.setup.notes.push(format!("its `permissions.deny` does not hold, since {error:#}")),
            }
        }
        rules
    }
}
