//! Looking over a folder before a launch: what to grant, what to guard and what to hide.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brig_sandbox::{Access, Backend, Denies, File, Grant, Guard, Policy};

use super::git::config::{Config, MAX_BYTES};
use super::git::stand_in::{self, StandIn};
use super::git::{self, Checkout, Indexes, Tracking};
use super::journal::{Exposed, Journal};
use super::nolink::{self, Kind};
use super::protected::{self, Inventory, is_named};
use super::reach::Reach;
use super::review::Layer;
use super::tree::Tree;
use crate::machine::Machine;
use crate::store::{Record, Store};
use crate::text::shown;

/// What a launch must know about a folder that the user named.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// The workspace itself, and the git folders outside it that it needs.
    pub grants: Vec<Grant>,
    /// Existing files that run by themselves, and untracked `.env` files.
    pub guards: Vec<Guard>,
    /// The jail's working folder: the workspace, or its clone where paths cannot be remapped.
    pub cwd: PathBuf,
    /// With `env`, these keep git in the jail from staging what is masked.
    pub files: Vec<File>,
    pub env: BTreeMap<String, String>,
    pub(super) journal: Journal,
    /// One for each root.
    pub(super) trees: Vec<Tree>,
    pub(super) checkout: Option<Checkout>,
    pub(super) notes: Vec<String>,
    pub(super) remaps: bool,
}

/// Looks at `record.facts.workspace`, which is a real path, and changes nothing.
pub fn survey(machine: &Machine, record: &Record, backend: Backend) -> Result<Survey> {
    let (store, workspace) = (Store::of(machine), &record.facts.workspace);
    let mut survey = Survey { checkout: Checkout::around(workspace), remaps: backend.remaps(), ..Survey::default() };
    let outer = survey.outer_repository(machine, workspace);
    let roots: Vec<PathBuf> = [workspace.clone()].into_iter().chain(outer.clone()).collect();

    let mut inventory = Inventory::default();
    let mut masked = outer.map(|common| strangers(&common, workspace)).unwrap_or_default();
    for root in &roots {
        let tree = Tree::walk(&store, root, &|_| false)?;
        inventory.add(root, &tree);
        masked.extend(tree.closed.iter().cloned());
        survey.trees.push(tree);
    }
    let journal = Journal { roots, ..Journal::default() };
    let mut reach = Reach { machine, journal, found: BTreeMap::new(), configs: BTreeMap::new() };
    reach.cover(&inventory, survey.checkout.as_ref());
    let Reach { journal, found, configs, .. } = reach;
    survey.journal = journal;
    masked.extend(survey.secrets(&inventory));
    survey.guard(workspace, &found, &masked, record.facts.review);

    if record.facts.review {
        let layer = |(number, root): (usize, &PathBuf)| Layer::choose(root, &record.dir, number, backend);
        survey.journal.layers = survey.journal.roots.iter().enumerate().map(layer).collect();
        survey.grants = survey.journal.layers.iter().map(|layer| layer.grant(backend)).collect();
    } else {
        survey.grants = survey.journal.roots.iter().map(|root| Grant::new(root, Access::Write)).collect();
    }
    survey.choose_stand_ins(record, &configs, &inventory, &masked);
    survey.cwd = survey.in_jail(workspace);
    survey.guards = survey.guards.iter().map(|guard| Guard { path: survey.in_jail(&guard.path), ..*guard }).collect();
    survey.keep_from_git(machine, record, &masked);
    Ok(survey)
}

/// What is not git's in a bare repository that has its worktrees inside it.
fn strangers(common: &Path, workspace: &Path) -> Vec<PathBuf> {
    const GITS: &str = "branches common config config.worktree description hooks index info lfs logs modules objects \
        packed-refs refs reftable rr-cache shallow worktrees";
    let entries = if workspace.starts_with(common) { nolink::list(common).unwrap_or_default() } else { Vec::new() };
    let is_gits = |name: &str| name.ends_with("HEAD") || GITS.split(' ').any(|gits| gits == name);
    let entries = entries.into_iter().filter(|(name, kind)| *kind != Kind::Link && !name.to_str().is_some_and(is_gits));
    entries.map(|(name, _)| common.join(name)).filter(|path| !workspace.starts_with(path)).collect()
}

impl Survey {
    /// Where a host path appears in the jail. Only a clone that cannot be remapped moves it.
    pub fn in_jail(&self, path: &Path) -> PathBuf {
        let moved = self.journal.layers.iter().filter(|_| !self.remaps).find_map(|layer| layer.copy_of(path));
        moved.unwrap_or_else(|| path.to_owned())
    }

    /// Sets `files` and `env` so that git passes over `masked` too, beside what the survey hid.
    pub fn keep_from_git(&mut self, machine: &Machine, record: &Record, masked: &[PathBuf]) {
        let workspace = &record.facts.workspace;
        let git_folder = self.checkout.as_ref().map_or_else(|| workspace.join(".git"), |checkout| checkout.own.clone());
        let content = git::jail::excludes(machine, &Config::of_user(machine, &git_folder), workspace, masked);
        if let Some(file) = self.files.first_mut() {
            file.content += &content;
        } else if !content.is_empty() {
            let folder = if self.remaps { "/run/brig".into() } else { crate::paths::real(&record.dir) };
            let path = folder.join("git-excludes");
            let setting =
                [("COUNT", "1".into()), ("KEY_0", "core.excludesFile".into()), ("VALUE_0", path.to_string_lossy())];
            self.env.extend(setting.map(|(name, value)| (format!("GIT_CONFIG_{name}"), value.into_owned())));
            self.files.push(File { path, content });
        }
    }

    /// The repository of a linked worktree or a submodule, which lies outside it.
    fn outer_repository(&mut self, machine: &Machine, workspace: &Path) -> Option<PathBuf> {
        let checkout = self.checkout.as_ref().filter(|it| it.top == workspace && !it.common.starts_with(workspace))?;
        let holds_private = [machine.home.clone(), machine.state_dir(), machine.config_dir()]
            .iter()
            .any(|private| crate::paths::real(private).starts_with(&checkout.common));
        if checkout.is_acknowledged() && !holds_private {
            return Some(checkout.common.clone());
        }
        self.notes.push(format!(
            "git will not work in the jail: .git leads to {}, which does not name this folder as its worktree. \
             If the folder has moved, run `git worktree repair`",
            shown(&checkout.own)
        ));
        None
    }

    /// The `.env` files whose content git does not have.
    fn secrets(&mut self, inventory: &Inventory) -> Vec<PathBuf> {
        let mut indexes = Indexes::default();
        let mut secrets = Vec::new();
        for path in inventory.paths.iter().filter(|path| is_named(path, ".env")) {
            let file = crate::paths::real(path);
            if !self.journal.covers(&file) || nolink::kind(&file).is_none_or(|kind| kind == Kind::Folder) {
                continue;
            }
            let checkout = file.parent().and_then(Checkout::around);
            match checkout.map_or(Tracking::Untracked, |checkout| indexes.tracking(&checkout, &file)) {
                Tracking::Tracked => continue,
                Tracking::Untracked => {}
                Tracking::Edited => self.notes.push(format!(
                    "{} is hidden, because it has edits that git does not. If `git add` fails on it, run \
                     `git update-index --skip-worktree` on it",
                    shown(&file)
                )),
            }
            secrets.push(file);
        }
        secrets
    }

    fn guard(&mut self, workspace: &Path, found: &BTreeMap<PathBuf, Kind>, masked: &[PathBuf], review: bool) {
        let mut denials: BTreeMap<&Path, Denies> = BTreeMap::new();
        for (path, kind) in found {
            if path.strip_prefix(workspace).is_ok_and(protected::is_in_package) {
                self.journal.exposed.push(Exposed::now(path));
                continue;
            }
            // Under review they may change: `brig diff` points them out.
            if !review {
                denials.insert(path, Denies::Writing);
            }
            // An empty folder may be another session's placeholder, which will go when that ends.
            if *kind == Kind::Folder && nolink::is_empty(path) {
                self.journal.watched.push(path.clone());
            } else {
                self.journal.guarded.push(path.clone());
            }
        }
        self.journal.guarded.extend_from_slice(masked);
        denials.extend(masked.iter().map(|path| (path.as_path(), Denies::Reading)));
        let is_needed = |path: &Path, denies: Denies| {
            !path.ancestors().skip(1).any(|above| denials.get(above).is_some_and(|outer| *outer >= denies))
        };
        let needed = denials.iter().filter(|(path, denies)| is_needed(path, **denies));
        self.guards = needed.map(|(path, denies)| Guard { path: path.to_path_buf(), denies: *denies }).collect();
    }

    /// A config with credentials is shown without them. Any other repository's becomes a copy that git can change.
    fn choose_stand_ins(
        &mut self,
        record: &Record,
        configs: &BTreeMap<PathBuf, Config>,
        inventory: &Inventory,
        masked: &[PathBuf],
    ) {
        let may_copy =
            self.remaps && !record.facts.review && !configs.is_empty() && nolink::lies_dependably(&record.dir);
        let is_own = |path: &Path| {
            is_named(path, "config") && path.parent().is_some_and(|folder| inventory.repositories.contains(folder))
        };
        for (path, config) in configs {
            if !self.journal.covers(path) || masked.iter().any(|mask| path.starts_with(mask)) {
                continue;
            }
            let (content, is_editable) = match config.without_credentials() {
                Some(_) if !self.remaps => {
                    self.notes.push(format!(
                        "the agent can read the credentials in {}; use a credential helper",
                        shown(path)
                    ));
                    continue;
                }
                Some(cleaned) => (Some(cleaned.to_text()), false),
                None if may_copy && is_own(path) && self.is_guarded_alone(path) => {
                    (nolink::read(path, MAX_BYTES).ok().and_then(|bytes| String::from_utf8(bytes).ok()), true)
                }
                None => continue,
            };
            let number = self.journal.stand_ins.len();
            self.journal.stand_ins.extend(content.map(|content| StandIn {
                path: path.clone(),
                number,
                content,
                is_editable,
            }));
        }
    }

    /// Drops the stand-ins that would get round a rule on the real path `path`.
    pub fn deny(&mut self, path: &Path, denies: Denies) {
        self.journal.stand_ins.retain(|it| !it.path.starts_with(path) || denies == Denies::Writing && !it.is_editable);
    }

    fn is_guarded_alone(&self, path: &Path) -> bool {
        self.guards.binary_search_by_key(&path, |guard| &guard.path).is_ok()
    }

    /// Ask once every rule has been told to [`Survey::deny`], and is in `policy`.
    pub fn stand_in_grants(&mut self, record: &Record, policy: &Policy) -> Vec<Grant> {
        // A file that could be written through a hard link is left to its guard, which refuses to start.
        let is_refused = |path: &Path| {
            policy.grant_for(path).is_some_and(|grant| grant.access == Access::Write && grant.source.is_none())
                && self.is_guarded_alone(path)
                && path.metadata().is_ok_and(|file| file.nlink() > 1)
        };
        self.journal.stand_ins = self.journal.stand_ins.iter().filter(|it| !is_refused(&it.path)).cloned().collect();
        stand_in::grants(&self.journal.stand_ins, &record.dir)
    }

    /// Whether git can change `path` in the jail, as a copy.
    pub fn has_editable_copy(&self, path: &Path) -> bool {
        self.journal.stand_ins.iter().any(|it| it.is_editable && it.path == path)
    }

    /// For a workspace below the top of a repository that the jail lacks. One that holds HOME is for dotfiles.
    pub fn note_on_repository(&self, machine: &Machine, policy: &Policy) -> Option<String> {
        let checkout =
            self.checkout.as_ref().filter(|it| !self.journal.covers(&it.top) && !machine.home.starts_with(&it.top))?;
        let is_granted = policy.shows_host_at(&checkout.own);
        (!is_granted).then(|| {
            format!(
                "the jail has this folder, but not its repository; to use git, start brig in {}",
                shown(&checkout.top)
            )
        })
    }
}
