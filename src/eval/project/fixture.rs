//! A project that is prepared once, for all the runs that start from it. A set-up serves only those at its own path.
//!
//! ```text
//! fixture-DIGEST     locked while one session prepares it; then says where it is
//! project-ID/        files/, the set-up's home/, and setup.txt
//! ```

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::walk::{open_up, walk};
use super::{Folder, Location, Source, setup};
use crate::config::{Config, Loaded};
use crate::eval::command::{End, Jailed};
use crate::eval::digest::Digest;
use crate::host::files::remove_tree;
use crate::host::machine::Machine;
use crate::host::name::Name;
use crate::host::tree::Tree;
use crate::launch::{init_repository, make_project};
use crate::plan::{FIXTURE_PATH, Job, Plan, Prepared, SetupHome, fresh_project, projects_folder};

const FORMAT_VERSION: u32 = 5;
/// After this, it is prepared anew: a set-up may fetch the latest of something, and cleaners thin out /tmp.
const LIFE: Duration = Duration::from_secs(24 * 3600);
/// What a run may have of its own from the start, in files and in bytes. Copying that takes a few milliseconds.
const COPY_BUDGET: (u64, u64) = (150, 1 << 20);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fixture {
    top: PathBuf,
    /// The [`Source::state`] that it was made from.
    state: String,
    /// When its set-up had ended.
    pub ready_ns: i64,
    /// Present if a run has an overlay: the small folders that it copies all the same, so that it can rename them.
    pub(super) copied: Option<Vec<Name>>,
    /// Its set-up ran at the path of one run, so no note tells other sessions of it.
    #[serde(skip)]
    is_private: bool,
}

/// What the runs of one batch have in common.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sharing {
    /// A set-up that failed for one run of this batch is not tried for the others.
    pub batch: String,
    /// The [`Source::state`] of each fixture, so that no run has to walk one.
    pub states: HashMap<PathBuf, String>,
}

/// The error of a fixture whose config is sound.
#[derive(Debug)]
pub enum Unprepared {
    Failed(String),
    Interrupted,
}

impl std::fmt::Display for Unprepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Unprepared::Failed(why) = self { why } else { "the set-up was interrupted" })
    }
}

impl std::error::Error for Unprepared {}

/// The contents of `fixture-DIGEST`.
#[derive(Serialize, Deserialize)]
enum Note {
    Ready(Fixture),
    Failed { batch: String, error: String, log: PathBuf },
}

/// Its name is a digest of all that goes into a fixture. `source` is the state of `project.from`; or its path, for
/// the second name of the latest note.
fn note_path(machine: &Machine, config: &Config, job: &Job, source: &str) -> PathBuf {
    let project = config.project.clone().unwrap_or_default();
    let sandbox = &config.sandbox;
    let passed = Vec::from_iter(sandbox.pass_env.iter().map(|name| machine.var(name)));
    let setup = config.setup.as_ref().map(|setup| (setup, setup::config_for(config, setup), passed));
    let own = (FORMAT_VERSION, job.backend, sandbox.enabled, &sandbox.filesystem.deny_read);
    let all = serde_json::json!([own, source, project.files, project.git_init, project.git_commit, setup]);
    projects_folder(machine).join(format!("fixture-{}", Digest::of(&all.to_string())))
}

impl Fixture {
    pub fn files(&self) -> PathBuf {
        self.top.join("files")
    }

    pub(super) fn home(&self) -> PathBuf {
        self.top.join("home")
    }

    fn log(&self) -> PathBuf {
        self.top.join("setup.txt")
    }

    /// The fixture of a session, prepared now unless another session has done so. `log` gets the set-up's output.
    pub fn of(
        machine: &Machine,
        loaded: &Loaded,
        job: &Job,
        location: &Location,
        sharing: &Sharing,
        log: Option<&Path>,
    ) -> Result<Fixture> {
        let config = &loaded.config;
        let source = Source::of(machine, config, &job.hidden)?;
        let state = |source: &Source| sharing.states.get(&source.folder).cloned().map_or_else(|| source.state(), Ok);
        let state = source.as_ref().map(state).transpose()?.unwrap_or_default();
        let is_private = config.setup.is_some() && !location.is_shared();
        let mut fixture = Fixture { top: fresh_project(machine)?, state, ready_ns: 0, copied: None, is_private };
        // This also makes sure of the folder that the note lies in.
        make_project(&fixture.top)?;
        let (path, top) = (note_path(machine, config, job, &fixture.state), fixture.top.clone());
        let mut prepare = || fixture.prepare_for_note(machine, loaded, job, location, source.as_ref(), sharing);
        let note = if is_private {
            prepare()?
        } else {
            let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            file.lock()?;
            match read_note(&mut file, sharing) {
                Some(note) => std::fs::remove_dir(top).map(|()| note)?,
                None => {
                    let note = prepare()?;
                    file.set_len(0).and_then(|()| file.write_all_at(&serde_json::to_vec(&note)?, 0))?;
                    if let Some(latest) = source.map(|it| note_path(machine, config, job, &it.folder.to_string_lossy()))
                    {
                        let _ = (std::fs::remove_file(&latest), std::fs::hard_link(&path, &latest));
                    }
                    note
                }
            }
        };
        let (written, found) = match note {
            Note::Ready(fixture) => (fixture.log(), Ok(fixture)),
            Note::Failed { error, log, .. } => (log, Err(Unprepared::Failed(error).into())),
        };
        log.filter(|_| written.exists()).map(|log| std::fs::copy(written, log)).transpose()?;
        found
    }

    /// Removes it, unless other sessions can use it.
    pub fn release(&self) {
        if self.is_private {
            let _ = remove_tree(&self.top);
        }
    }

    /// The latest large fixture of a session, and a thread that finds out whether its files are still the same.
    /// Walking them takes about as long as an agent takes to start, so the two can be done at once.
    pub fn presumed(machine: &Machine, config: &Config, job: &Job) -> Option<(Fixture, JoinHandle<bool>)> {
        let source = Source::of(machine, config, &job.hidden).ok()??;
        let mut file = File::open(note_path(machine, config, job, &source.folder.to_string_lossy())).ok()?;
        let Note::Ready(fixture) = read_note(&mut file, &Sharing::default())? else { return None };
        let state = fixture.copied.as_ref().map(|_| fixture.state.clone())?;
        let is_current = std::thread::Builder::new().spawn(move || source.state().is_ok_and(|now| now == state));
        Some((fixture, is_current.ok()?))
    }

    /// The error is one that says nothing of the fixture itself.
    fn prepare_for_note(
        &mut self,
        machine: &Machine,
        loaded: &Loaded,
        job: &Job,
        location: &Location,
        source: Option<&Source>,
        sharing: &Sharing,
    ) -> Result<Note> {
        let planned = Plan::build(machine, loaded.clone(), job);
        let plan = planned.inspect_err(|_| drop(remove_tree(&self.top)))?;
        let folder = Folder::new(machine, location, None, true)?;
        let prepared = self.prepare(machine, &plan, job, source, &folder);
        folder.remove();
        let Err(error) = prepared else { return Ok(Note::Ready(self.clone())) };
        let _ = (remove_tree(&self.files()), remove_tree(&self.home()));
        if error.is::<Unprepared>() {
            return Err(error);
        }
        Ok(Note::Failed { batch: sharing.batch.clone(), error: format!("{error:#}"), log: self.log() })
    }

    /// It is made in `stage`, so that the paths that its set-up writes down are the run's.
    fn prepare(
        &mut self,
        machine: &Machine,
        plan: &Plan,
        job: &Job,
        source: Option<&Source>,
        stage: &Folder,
    ) -> Result<()> {
        let (tree, project) = (&stage.tree, plan.config.project.clone().unwrap_or_default());
        if let Some(source) = source {
            source.copy_to(tree, plan)?;
            anyhow::ensure!(source.state()? == self.state, "the fixture has changed meanwhile; run the command again");
        }
        for (path, content) in project.clean_files() {
            // A script that is replaced stays one that can be run.
            let mode = tree.node(&path)?.filter(|old| old.kind == crate::host::node::Kind::File).map(|old| old.mode);
            let written = tree.write(&path, content.as_bytes());
            let written = written.and_then(|()| mode.map_or(Ok(()), |mode| tree.place(&path)?.set_mode(mode)));
            written.with_context(|| format!("`project.files`: cannot write {}", path.display()))?;
        }
        if project.git_init && tree.kind(".git".as_ref()).is_none() {
            init_repository(plan, &stage.path, project.git_commit.then_some(&["."]))?;
        }
        let prepared = Prepared { home: Some(SetupHome::Kept(stage.own_home())), ..stage.prepared() };
        setup::run(machine, job, &plan.config, &prepared, &self.log())?;
        crate::host::files::reopen_folder(&stage.path)?;
        std::fs::rename(&stage.path, self.files())?;
        crate::host::tree::if_present(std::fs::rename(stage.own_home(), self.home()))?;
        self.ready_ns = crate::host::node::now_ns();
        self.copied = small_folders(&Tree::at(&self.files())?)?.filter(|_| plan.backend.capabilities().remaps_paths);
        if self.copied.is_some() && !self.can_be_layered(machine, job) {
            self.copied = None;
        }
        Ok(())
    }

    /// An overlay's upper folder cannot lie on every filesystem, such as on a container's own overlay.
    fn can_be_layered(&self, machine: &Machine, job: &Job) -> bool {
        let Ok(folder) = Folder::new(machine, &Location::Mounted(FIXTURE_PATH.into()), Some(self), false) else {
            return false;
        };
        let (config, prepared) = (Config::default(), folder.prepared());
        let jailed = Jailed { machine, session: job, config, folder: prepared, time_limit: Duration::from_secs(60) };
        let is_marked = folder
            .tree
            .make_folder(".brig".as_ref())
            .and_then(|()| super::overlay::make_opaque(&folder.tree, ".brig".as_ref()));
        let works = is_marked.is_ok() && jailed.run(": > .brig/probe").is_ok_and(|ran| ran.end == End::Exited(0));
        folder.remove();
        works
    }
}

fn read_note(file: &mut File, sharing: &Sharing) -> Option<Note> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    let is_recent = file.metadata().ok()?.modified().ok()?.elapsed().is_ok_and(|age| age < LIFE);
    serde_json::from_slice(&bytes).ok().filter(|note| match note {
        Note::Ready(fixture) => is_recent && fixture.files().is_dir(),
        Note::Failed { batch, .. } => !batch.is_empty() && *batch == sharing.batch,
    })
}

/// The smallest folders at the top that fit the budget together, or `None` if the whole tree does.
fn small_folders(tree: &Tree) -> std::io::Result<Option<Vec<Name>>> {
    let mut sizes = indexmap::IndexMap::<PathBuf, (u64, u64)>::new();
    walk(tree, Path::new(""), |path, node| {
        let size = sizes.entry(path.iter().take(1).collect()).or_default();
        *size = (size.0 + 1, size.1 + if node.is_folder() { 0 } else { node.size });
        open_up(tree, path, node).map(|()| true)
    })?;
    let add = |sum: (u64, u64), size: &(u64, u64)| (sum.0 + size.0, sum.1.saturating_add(size.1));
    let fits = |size: (u64, u64)| size.0 <= COPY_BUDGET.0 && size.1 <= COPY_BUDGET.1;
    if fits(sizes.values().fold((0, 0), add)) {
        return Ok(None);
    }
    sizes.retain(|name, _| name != Path::new(".git") && tree.kind(name) == Some(crate::host::node::Kind::Folder));
    sizes.sort_by_key(|_, size| *size);
    let mut sum = (0, 0);
    sizes.retain(|_, size| Some(add(sum, size)).filter(|more| fits(*more)).map(|more| sum = more).is_some());
    Ok(Some(sizes.keys().map(Name::of).collect()))
}
