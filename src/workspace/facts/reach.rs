//! What the host's protected files lead to: through links, git's settings, and the scripts that they name.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use gix::bstr::ByteSlice;
use serde_json::Value;

use crate::host::json::items;
use crate::host::name::Name;
use crate::host::node::Kind;
use crate::host::tree::HOST;
use crate::workspace::classify::Facts;
use crate::workspace::classify::list::{fold, is_listed};
use crate::workspace::git::config::{Config, MAX_INCLUDE_DEPTH};
use crate::workspace::git::layout::{self, Checkout};
use crate::workspace::scope::Scope;

const MAX_SCRIPT_BYTES: u64 = 256 << 10;
/// The word after one of these names a file that is run.
const RUNNERS: &str = ". source source_env source_env_if_exists dotenv dotenv_if_exists exec sh bash zsh node bun deno tsx \
    python python3 ruby perl --require --import preload yarnPath yarn-path path entry run";
/// Listed files that are read for such words. Editors' settings name ordinary sources too, and are not.
const NAMING: &str = ".envrc .mcp.json settings.json settings.local.json hooks.json mcp.json bunfig.toml .yarnrc .yarnrc.yml \
    .pre-commit-config.yaml lefthook.yml";

/// The host's files that bear on what is protected.
#[derive(Default)]
pub struct Survey {
    links: Vec<Name>,
    /// Files that may name others.
    naming: Vec<Name>,
    pub git_folders: BTreeSet<Name>,
}

impl Survey {
    pub fn is_empty(&self) -> bool {
        self.links.is_empty() && self.naming.is_empty()
    }

    pub fn add(&mut self, scope: &Scope, path: &Name, kind: Kind) {
        let name = path.bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        if kind == Kind::Link {
            self.links.push(path.clone());
        }
        let is_naming =
            || NAMING.split(' ').any(|naming| naming.as_bytes() == name) && !path.bytes().contains_str("/.vscode/");
        if kind != Kind::Folder && (name == b".git" || (is_naming() && is_listed(&fold(scope.relative(path))))) {
            self.naming.push(path.clone());
        }
    }
}

/// The files that a shell script or a line of settings would run.
fn scripts_in(text: &str) -> Vec<String> {
    let mut scripts = Vec::new();
    for command in
        text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(|line| line.split([';', '&', '|']))
    {
        let command = command.replace(['"', '\''], "");
        let words =
            command.split([' ', '\t', '=', ':', ',', '[', ']', '!']).filter(|word| !word.is_empty() && *word != "-");
        let mut is_run = false;
        for (index, word) in words.enumerate() {
            if is_run || (index == 0 && word.contains('/')) {
                // As in `$CLAUDE_PROJECT_DIR/x` and `$(dirname $0)/x`.
                let inner =
                    word.split_once('/').filter(|(start, _)| start.contains(['$', ')'])).map_or(word, |(_, rest)| rest);
                scripts.push(inner.to_owned());
            }
            is_run = RUNNERS.split(' ').any(|runner| runner == word)
                || word.ends_with("dirname")
                || (is_run && word.starts_with('-'));
        }
    }
    scripts
}

/// Each `command` in a JSON file, with its `args`, on a line.
fn commands_in(value: &Value, lines: &mut String) {
    if let Some(command) = value["command"].as_str() {
        let args = items(&value["args"]).iter().filter_map(Value::as_str);
        *lines += &(Vec::from_iter([command].into_iter().chain(args)).join(" ") + "\n");
    }
    let inner = value.as_object().into_iter().flat_map(|map| map.values()).chain(items(value));
    inner.for_each(|value| commands_in(value, lines));
}

struct Reach<'a> {
    scope: &'a Scope,
    facts: Facts,
    read: BTreeSet<Name>,
    hooks: Vec<Name>,
    /// As they are spelled.
    hook_folders: BTreeSet<Name>,
    scripts: BTreeSet<Name>,
}

/// The facts that hold whatever the agent has changed.
pub fn gather(scope: &Scope, survey: &Survey) -> Facts {
    let (facts, read, hooks, hook_folders, scripts) = Default::default();
    let mut reach = Reach { scope, facts, read, hooks, hook_folders, scripts };
    // Git also obeys the repository around the workspace, and the user's own files.
    let around = Checkout::around(scope.workspace());
    let mut tops = BTreeSet::from_iter(around.iter().map(|checkout| Name::of(&checkout.top)));
    let outer = around.iter().flat_map(|checkout| [&checkout.own, &checkout.common]).map(Name::of);
    for folder in &BTreeSet::from_iter(survey.git_folders.iter().cloned().chain(outer)) {
        let top = folder.parent().filter(|_| folder.ends_with(".git")).unwrap_or(scope.workspace());
        let own_configs =
            layout::checkouts(&HOST, folder).into_iter().map(|own| folder.join(own).join("config.worktree"));
        own_configs.chain([folder.join("config")]).for_each(|file| reach.read_config(&file, top, 0));
        reach.read_hooks(&folder.child("hooks"), top);
        tops.insert(Name::of(top));
    }
    scope.git_configs.iter().for_each(|file| reach.read_config(file, scope.workspace(), 0));
    for path in &survey.naming {
        let Some(folder) = path.parent() else { continue };
        if path.ends_with(".git") {
            tops.insert(Name::of(folder));
            layout::pointer(&HOST, path).iter().for_each(|target| _ = reach.lead_to(&folder.join(target)));
        } else {
            let is_in_own_folder =
                folder.file_name().is_some_and(|name| name.as_bytes().starts_with(b".")) && folder != scope.workspace();
            reach.read_script(path, folder.parent().filter(|_| is_in_own_folder).unwrap_or(folder), 0);
        }
    }
    for top in &tops {
        let folders = Vec::from_iter(reach.hook_folders.iter().map(|name| top.child(name)));
        folders.iter().chain(&reach.hooks.clone()).for_each(|folder| reach.read_hooks(folder, top));
        folders.iter().for_each(|folder| reach.follow(folder));
    }
    reach.spread_scripts(&tops, survey);
    reach.add_path_folders();
    let ruled = [&scope.denied, &scope.hidden, &scope.protected].into_iter().flat_map(|rules| &rules.paths);
    ruled.for_each(|path| reach.facts.lead_to(path));
    reach.follow_links(&survey.links, &survey.git_folders);
    reach.facts
}

impl Reach<'_> {
    fn is_inside(&self, path: &Path) -> bool {
        self.scope.root_of(path).is_some_and(|root| **root != *path)
    }

    /// A script that is run in one checkout is run in any other of that repository.
    fn spread_scripts(&mut self, tops: &BTreeSet<Name>, survey: &Survey) {
        let from_top = |script: &Name| {
            let top = script.ancestors().find(|above| tops.contains(above.as_os_str()))?;
            script.strip_prefix(top).ok().map(Name::of)
        };
        for script in BTreeSet::from_iter(self.scripts.iter().filter_map(from_top)) {
            let pointers = survey.naming.iter().filter(|path| path.ends_with(".git"));
            pointers.for_each(|pointer| self.follow(&pointer.with_file_name(&script)));
            self.facts.hook_folders.insert(fold(&script));
        }
    }

    /// Guards every link on the way to `path`, and returns where it ends.
    fn lead_to(&mut self, path: &Path) -> PathBuf {
        let resolved = crate::host::paths::resolve(path);
        let steps = resolved.link_paths().chain([&resolved.real]);
        steps.filter(|path| self.scope.root_of(path).is_some()).for_each(|path| self.facts.lead_to(path));
        resolved.real
    }

    /// Protects the end of a path, and every link on the way there.
    fn follow(&mut self, path: &Path) {
        let real = self.lead_to(path);
        if self.is_inside(&real) {
            self.facts.protect(&real);
        }
    }

    /// A link that is protected protects its target, which may be or hold another link.
    fn follow_links(&mut self, links: &[Name], git_folders: &BTreeSet<Name>) {
        let mut left = links.to_vec();
        loop {
            let is_protected = |link: &mut Name| {
                let is_in_git = link.ancestors().any(|above| git_folders.contains(above.as_os_str()));
                is_in_git || self.facts.is_protected(self.scope, link, false)
            };
            let found = Vec::from_iter(left.extract_if(.., is_protected));
            if found.is_empty() {
                return;
            }
            found.iter().for_each(|link| self.follow(link));
        }
    }

    fn read_config(&mut self, file: &Path, top: &Path, depth: usize) {
        let real = crate::host::paths::real(file);
        if depth > MAX_INCLUDE_DEPTH || !self.read.insert(Name::of(&real)) {
            return;
        }
        // A repository's own file is judged setting by setting.
        if depth > 0 || real != file || !file.ends_with("config") && !file.ends_with("config.worktree") {
            self.follow(file);
        }
        for setting in Config::read(&HOST, &real).unwrap_or_default().0 {
            if setting.is_include() {
                self.read_config(&setting.path_from(file.parent().unwrap_or(file), &self.scope.home), top, depth + 1);
            } else if setting.key == "core.hookspath" {
                self.add_hook_folder(setting.path_from(Path::new(""), &self.scope.home));
            } else if ["core.", "filter.", "diff.", "merge.", "gpg."].iter().any(|it| setting.key.starts_with(it)) {
                self.add_scripts(&setting.value.to_str_lossy(), &[top], 0);
            }
        }
    }

    fn add_hook_folder(&mut self, folder: PathBuf) {
        // Husky's stubs in `.husky/_` run the scripts beside that folder.
        let folder = if folder.ends_with(".husky/_") { folder.with_file_name("") } else { folder };
        let folder = PathBuf::from_iter(folder.components().filter(|part| *part != Component::CurDir));
        if folder.is_absolute() {
            self.follow(&folder);
            self.hooks.push(folder.into());
        } else if folder.file_name().is_some() {
            self.facts.hook_folders.insert(fold(&folder));
            self.hook_folders.insert(folder.into());
        }
    }

    fn read_hooks(&mut self, folder: &Name, top: &Path) {
        let hooks = HOST.names(&crate::host::paths::real(folder)).filter(|name| !name.as_bytes().ends_with(b".sample"));
        hooks.for_each(|name| self.read_script(&folder.join(name), top, 0));
    }

    /// `top` is the folder in which it runs.
    fn read_script(&mut self, file: &Path, top: &Path, depth: usize) {
        let real = crate::host::paths::real(file);
        let is_new = depth < 4 && self.read.insert(Name::of(&real));
        let Some(bytes) = is_new.then(|| HOST.read(&real, MAX_SCRIPT_BYTES).ok()).flatten() else { return };
        let mut text = String::new();
        match serde_json::from_slice(&bytes) {
            Ok(json) => commands_in(&json, &mut text),
            Err(_) => text = bytes.to_str_lossy().into_owned(),
        }
        self.add_scripts(&text, &[top, file.parent().unwrap_or(top)], depth);
    }

    fn add_scripts(&mut self, text: &str, bases: &[&Path], depth: usize) {
        for script in scripts_in(text) {
            for path in bases.iter().map(|base| crate::host::paths::tidy(&base.join(&script))) {
                // An absent one counts if it is plainly a path, since the agent could make it.
                let is_file = if path.exists() { path.is_file() } else { script.contains(['/', '.']) };
                if is_file && self.is_inside(&path) {
                    self.scripts.insert(Name::of(&path));
                    self.follow(&path);
                    if path.extension().is_none_or(|end| ["sh", "bash", "zsh"].iter().any(|shell| end == *shell)) {
                        self.read_script(&path, bases[0], depth + 1);
                    }
                }
            }
        }
    }

    /// A link on PATH that shadows a program leads to what then runs.
    fn add_path_folders(&mut self) {
        let scope = self.scope;
        self.facts.environments = scope.environments.iter().map(|top| fold(&crate::host::paths::real(top))).collect();
        for folder in scope.path_folders.iter().chain(&scope.environments) {
            let real = self.lead_to(folder);
            for name in scope.root_of(&real).into_iter().flat_map(|_| HOST.names(&real)) {
                if HOST.kind(&real.join(&name)) == Some(Kind::Link) && shadows(scope, &real, &name) {
                    self.follow(&real.join(name));
                }
            }
        }
    }
}

/// Whether another folder on PATH than the real folder `folder` has a program of this name.
pub fn shadows(scope: &Scope, folder: &Path, name: &OsStr) -> bool {
    scope.path_folders.iter().any(|other| other.join(name).is_file() && crate::host::paths::real(other) != folder)
}

#[cfg(test)]
mod tests {
    use super::scripts_in;

    #[test]
    fn only_what_is_run_is_named() {
        for (text, scripts) in [
            ("source_env scripts/env.sh\nwatch_file package.json\n# . old.sh", &["scripts/env.sh"][..]),
            ("\"$CLAUDE_PROJECT_DIR\"/tools/check && eslint src/index.js", &["tools/check"]),
            ("preload = [\"./pre.js\"]", &["./pre.js"]),
            ("node --no-warnings server.js", &["--no-warnings", "server.js"]),
        ] {
            assert_eq!(scripts_in(text), scripts);
        }
    }
}
