//! What Claude Code takes from a folder of the user's. It reaches the agent as links in its own config
//! folder, so the folder's hooks and settings stay unread.

use std::collections::BTreeSet;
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
const NESTED_SIZE_LIMIT: usize = 256 << 10;

fn is_searched(name: &std::ffi::OsStr) -> bool {
    let name = name.to_string_lossy();
    !name.starts_with('.') && !NOT_SEARCHED.contains(&&*name)
}

fn is_nested_instructions(path: &Path) -> bool {
    path.file_name().is_some_and(|name| INSTRUCTIONS.iter().any(|it| name == *it))
        && path.iter().count() > 1
        && path.iter().all(is_searched)
}

/// The files of instructions in the folders below `top`, by their paths from there.
fn nested_instructions(top: &Path) -> Vec<PathBuf> {
    let walk = walkdir::WalkDir::new(top).min_depth(1).into_iter().filter_entry(|entry| is_searched(entry.file_name()));
    let files = walk.flatten().take(SEARCH_LIMIT).filter(|entry| entry.file_type().is_file());
    files
        .filter_map(|file| Some(file.path().strip_prefix(top).ok().filter(|it| is_nested_instructions(it))?.to_owned()))
        .collect()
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

    /// Whether the jail has what the user has at `path`, from the top of the work folder.
    fn has_users(&self, path: &Path) -> bool {
        self.at.workspace.join(path).symlink_metadata().is_ok() && self.at.branch.is_none_or(|it| it.keeps_users(path))
    }

    /// The branch's files at or below `path`, by the way from there.
    fn on_branch(&self, path: &Path) -> Vec<PathBuf> {
        let files = self.at.branch.iter().flat_map(|branch| branch.below(path));
        files.filter_map(|file| Some(file.strip_prefix(path).ok()?.to_owned())).collect()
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
            Vec::from_iter(paths.filter(|path| self.has_users(path) || !self.on_branch(path).is_empty()))
        };
        let mut paths =
            Some(existing(&INSTRUCTIONS)).filter(|it| !it.is_empty()).unwrap_or_else(|| existing(&["AGENTS.md"]));
        paths.extend(existing(&[".claude/rules"]));
        let mut read = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
        read.iter().for_each(|path| self.link(path, format!("rules/project-{}", path.replace('/', "-"))));

        // A rule with `paths` is loaded once the agent reads a file that they match, as a nested CLAUDE.md is.
        let top = workspace.join(self.at.subfolder);
        let users = nested_instructions(&top).into_iter().filter(|path| self.has_users(&self.at.subfolder.join(path)));
        let of_branch = self.on_branch(self.at.subfolder).into_iter().filter(|path| is_nested_instructions(path));
        let nested = BTreeSet::from_iter(users.chain(of_branch).take(NESTED_LIMIT));
        for (index, path) in nested.iter().enumerate() {
            let instructions = (self.at.read)(&top.join(path)).ok().filter(|text| text.len() <= NESTED_SIZE_LIMIT);
            let Some(instructions) = instructions else { continue };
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
            let users = inside.into_iter().flat_map(std::fs::read_dir).flatten().flatten().map(|it| it.file_name());
            let users = users.filter(|name| self.has_users(&folder.join(name)));
            let of_branch = self.on_branch(&folder).into_iter().filter_map(|path| Some(path.iter().next()?.to_owned()));
            for name in BTreeSet::from_iter(users.chain(of_branch)) {
                self.link(folder.join(&name), Path::new(kind).join(name));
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
        // Under `--branch` both versions hold, so that an old branch does not lift a rule of today's.
        let versions = files.iter().flat_map(|(file, folder)| {
            let of_branch = at.branch.zip(file.strip_prefix(at.workspace).ok()).and_then(|(it, path)| it.read(path));
            file.is_file().then(|| read_text(file)).into_iter().chain(of_branch).map(move |text| (file, folder, text))
        });
        for (file, folder, content) in versions {
            match content.and_then(|content| parse(file, &content)) {
                Ok(settings) => {
                    let denied =
                        items(&settings["permissions"]["deny"]).iter().map(text).filter(|rule| !rule.is_empty());
                    rules.extend(denied.map(|rule| json!(anchored(rule, folder))));
                }
                Err(error) => self.setup.notes.push(format!("its `permissions.deny` does not hold, since {error:#}")),
            }
        }
        rules
    }
}
