//! What the host's protected files lead to: through links, git's settings, and the scripts that they name.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use gix::bstr::ByteSlice;

use super::commands;
use super::shell::Named;
use crate::host::name::Name;
use crate::host::node::Kind;
use crate::host::paths::{real, tidy};
use crate::host::tree::HOST;
use crate::workspace::classify::Facts;
use crate::workspace::classify::list::{fold, is_listed};
use crate::workspace::freshness::Recent;
use crate::workspace::git::config::{Config, MAX_INCLUDE_DEPTH};
use crate::workspace::git::layout::{self, Checkout};
use crate::workspace::merge::is_text;
use crate::workspace::scope::{Scope, glob_matches};
use crate::workspace::secrets::is_in_package;

const MAX_SCRIPT_BYTES: u64 = 256 << 10;
const MAX_SCRIPT_DEPTH: usize = 6;
/// Of the folders that one script changes to.
const MAX_FOLDERS: usize = 16;
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
/// Listed files that are read for what they run. VS Code's settings name ordinary sources too, and are not.
const NAMING: &str = ".envrc .mcp.json settings.json settings.local.json hooks.json mcp.json bunfig.toml .yarnrc .yarnrc.yml \
    .pre-commit-config.yaml lefthook.yml lefthook.yaml opencode.json opencode.jsonc config.toml tasks.json mise.toml .mise.toml";
/// The sections of git's config that hold commands which it runs unasked.
const SECTIONS: &str = "core filter diff merge gpg credential hook pager sequence interactive";

/// The host's files that bear on what is protected.
#[derive(Default)]
pub struct Survey {
    links: Vec<Name>,
    /// Files that may name others.
    naming: Vec<Name>,
    /// Files that may configure lint-staged.
    linting: Vec<Name>,
    pub git_folders: BTreeSet<Name>,
    /// The files that are about to land, which are read in place of the host's, and the tops of their checkouts.
    pub landing: BTreeMap<Name, Vec<u8>>,
    pub tops: BTreeSet<Name>,
    pub recent: Recent,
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
        let is_naming = || {
            NAMING.split(' ').any(|naming| naming.as_bytes() == name)
                && !path.bytes().ends_with(b"/.vscode/settings.json")
        };
        if kind != Kind::Folder && (name == b".git" || (is_naming() && is_listed(&fold(scope.relative(path))))) {
            self.naming.push(path.clone());
        }
        let is_linting =
            name == b"package.json" || name.starts_with(b".lintstagedrc") || name.starts_with(b"lint-staged.");
        if is_linting && !is_in_package(scope.relative(path)) {
            self.linting.push(path.clone());
        }
    }
}

struct Reach<'a> {
    scope: &'a Scope,
    facts: Facts,
    landing: &'a BTreeMap<Name, Vec<u8>>,
    /// Each file that has been read, with the folder or the task that it was read for.
    read: BTreeSet<(Name, Name)>,
    hooks: Vec<Name>,
    /// As they are spelled.
    hook_folders: BTreeSet<Name>,
    scripts: BTreeSet<Name>,
    runs_lint_staged: bool,
}

/// The facts that hold whatever the agent has changed.
pub fn gather(scope: &Scope, survey: &Survey) -> Facts {
    let (facts, read, hooks, hook_folders, scripts, runs_lint_staged) = Default::default();
    let mut reach =
        Reach { scope, landing: &survey.landing, facts, read, hooks, hook_folders, scripts, runs_lint_staged };
    // Git also obeys the repository around the workspace, and the user's own files.
    let around = Checkout::around(scope.workspace());
    let mut tops = BTreeSet::from_iter(around.iter().map(|checkout| Name::of(&checkout.top)));
    tops.extend(survey.tops.iter().cloned());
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
    for file in Vec::from_iter(survey.linting.iter().filter(|_| reach.runs_lint_staged)) {
        let commands = reach.text(file).map(|text| commands::of_lint_staged(file, &text)).unwrap_or_default();
        let around = file.ancestors().skip(1).filter(|it| Some(*it) == file.parent() || tops.contains(it.as_os_str()));
        around.for_each(|folder| reach.add_scripts(&commands, &[folder], 1));
    }
    reach.spread_scripts(&tops, survey);
    reach.add_path_folders();
    let ruled = [&scope.denied, &scope.hidden, &scope.protected].into_iter().flat_map(|rules| &rules.paths);
    ruled.for_each(|path| reach.facts.lead_to(path));
    reach.follow_links(&survey.links, &survey.git_folders);
    Facts { recent: survey.recent.clone(), ..reach.facts }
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
        let pointers = survey.naming.iter().filter(|path| path.ends_with(".git"));
        pointers.filter_map(|pointer| pointer.parent()).for_each(|top| self.facts.spread(tops, top));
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
        if depth > MAX_INCLUDE_DEPTH || !self.read.insert((Name::of(&real), Name::default())) {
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
            } else if SECTIONS.split(' ').any(|section| setting.key.split('.').next() == Some(section)) {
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
        let hooks = self.files_in(folder).into_iter().filter(|file| file.extension().is_none_or(|end| end != "sample"));
        hooks.for_each(|file| self.read_script(&file, top, 0));
    }

    fn files_in(&self, folder: &Path) -> Vec<PathBuf> {
        let real = real(folder);
        let landing = self.landing.keys().filter(|file| file.parent() == Some(&real)).filter_map(|it| it.file_name());
        HOST.names(&real).chain(landing.map(OsStr::to_owned)).map(|name| folder.join(name)).collect()
    }

    fn text(&self, file: &Path) -> Option<String> {
        let real = real(file);
        let bytes = self.landing.get(real.as_os_str()).cloned().or_else(|| HOST.read(&real, MAX_SCRIPT_BYTES).ok())?;
        is_text(&bytes).then(|| bytes.to_str_lossy().into_owned())
    }

    /// The text of `file`, unless it has been read for this purpose already.
    fn read_once(&mut self, file: &Path, purpose: impl AsRef<Path>, depth: usize) -> Option<String> {
        let is_new = depth < MAX_SCRIPT_DEPTH && self.read.insert((Name::of(file), Name::of(purpose.as_ref())));
        is_new.then(|| self.text(file)).flatten()
    }

    /// `top` is the folder in which it runs.
    fn read_script(&mut self, file: &Path, top: &Path, depth: usize) {
        let Some(text) = self.read_once(file, top, depth) else { return };
        // A hook that is a link may look for others beside its target.
        let (real, text) = (real(file), commands::of_file(file, &text));
        self.add_scripts(&text, &[top, file.parent().unwrap_or(top), real.parent().unwrap_or(top)], depth);
    }

    /// `text` runs in the first of `starts`, and may name files from any of them.
    fn add_scripts(&mut self, text: &str, starts: &[&Path], depth: usize) {
        let named = Named::by(text);
        let mut bases = indexmap::IndexSet::<PathBuf>::from_iter(starts.iter().map(|start| start.to_path_buf()));
        let mut work_folders = vec![starts[0].to_owned()];
        for folder in &named.folders {
            let entered = Vec::from_iter(bases.iter().map(|base| tidy(&base.join(folder))));
            for folder in entered.into_iter().filter(|it| it.is_dir() && self.scope.root_of(it).is_some()) {
                if bases.len() < MAX_FOLDERS && bases.insert(folder.clone()) {
                    work_folders.push(folder);
                }
            }
        }
        for base in &bases {
            let top = if work_folders.contains(base) { base } else { starts[0] };
            for script in &named.scripts {
                let path = tidy(&base.join(script));
                if script.contains('*') {
                    self.add_pattern(&path, top, depth);
                // An absent one counts if it is plainly a path, since the agent could make it.
                } else if if path.exists() { path.is_file() } else { script.contains(['/', '.']) } {
                    self.add_script(&path, top, depth);
                }
            }
            for path in named.mentions.iter().map(|word| tidy(&base.join(word))) {
                if self.is_inside(&path) && path.is_file() && self.is_script(&path) {
                    self.add_script(&path, top, depth);
                }
            }
        }
        self.runs_lint_staged |= named.runs_lint_staged;
        for folder in &work_folders {
            self.facts.module_folders.extend(named.runs_module.then(|| fold(&real(folder))));
            named.package_scripts.iter().for_each(|name| self.add_package_script(folder, name, depth));
            if !named.targets.is_empty() {
                self.add_makefiles(folder, &named.targets, depth);
            }
        }
    }

    fn is_script(&self, path: &Path) -> bool {
        let is_program = || HOST.find(&real(path)).is_some_and(|node| node.mode & 0o100 != 0);
        is_shell_script(path) || (is_program() && self.text(path).is_some_and(|text| text.starts_with("#!")))
    }

    fn protect_script(&mut self, path: &Path) {
        if self.is_inside(path) {
            self.scripts.insert(Name::of(path));
            self.facts.named.insert(Name::of(path));
            self.follow(path);
        }
    }

    fn add_script(&mut self, path: &Path, top: &Path, depth: usize) {
        self.protect_script(path);
        if path.extension().is_some_and(|end| end == "py") && self.is_inside(path) && path.is_file() {
            self.facts.module_folders.extend(real(path).parent().map(fold));
        }
        if self.is_inside(path) && (path.extension().is_none() || is_shell_script(path)) {
            self.read_script(path, top, depth + 1);
        }
    }

    /// Protects the files that a path with wildcards matches, also those that are yet to be made.
    fn add_pattern(&mut self, path: &Path, top: &Path, depth: usize) {
        let Some(folder) = path.ancestors().find(|above| !above.as_os_str().as_bytes().contains(&b'*')) else { return };
        let (rest, folder) = (path.strip_prefix(folder).unwrap_or(path), self.lead_to(folder));
        if self.scope.root_of(&folder).is_none() {
            return;
        }
        self.facts.patterns.insert((fold(&folder), fold(rest)));
        let mut matches = vec![folder];
        for part in rest {
            let fits =
                |file: &PathBuf| glob_matches(part.as_bytes(), file.file_name().unwrap_or_default().as_bytes(), false);
            matches = matches.iter().flat_map(|folder| self.files_in(folder)).filter(fits).collect();
        }
        matches.iter().filter(|file| !file.is_dir()).for_each(|file| self.add_script(file, top, depth));
    }

    /// A package manager takes the nearest `package.json`.
    fn add_package_script(&mut self, folder: &Path, name: &str, depth: usize) {
        let scope = self.scope;
        for folder in folder.ancestors().take_while(|folder| scope.root_of(folder).is_some()) {
            let file = folder.join("package.json");
            self.facts.package_scripts.insert((fold(&file), name.to_owned()));
            let package = self.read_once(&file, name, depth).and_then(|text| commands::json(&text)).unwrap_or_default();
            for (_, script) in commands::of_package(&package, name) {
                self.facts.named.insert(Name::of(&file));
                self.add_scripts(script.as_str().unwrap_or_default(), &[folder], depth + 1);
            }
            if file.exists() {
                break;
            }
        }
    }

    fn add_makefiles(&mut self, folder: &Path, targets: &[String], depth: usize) {
        for file in MAKEFILES.map(|name| folder.join(name)) {
            self.protect_script(&file);
            if let Some(text) = self.read_once(&file, targets.join(" "), depth) {
                self.add_scripts(&commands::of_makefile(&text, targets), &[folder], depth + 1);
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

fn is_shell_script(path: &Path) -> bool {
    path.extension().is_some_and(|end| ["sh", "bash", "zsh"].iter().any(|shell| end == *shell))
}

/// Whether another folder on PATH than the real folder `folder` has a program of this name.
pub fn shadows(scope: &Scope, folder: &Path, name: &OsStr) -> bool {
    scope.path_folders.iter().any(|other| other.join(name).is_file() && crate::host::paths::real(other) != folder)
}
