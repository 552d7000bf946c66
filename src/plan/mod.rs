//! From a config to a [`Plan`]: plain data that says all that a launch will do. Building one reads
//! the host's files, and changes nothing. It holds no credential, key or socket: see [`blanks`].

mod agent;
mod allowances;
mod blanks;
mod briefing;
mod denials;
mod environment;
mod files;
mod home;
mod late_paths;
mod model;
mod network;
mod not_handed;
mod oracle;
mod owners;
mod prepared;
mod project;
mod render;
mod shared;
mod state;
#[cfg(test)]
mod tests;
pub mod tools;
mod trust;
mod why;
mod workspace;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use brig_sandbox::{Backend, File, Grant, Limits, Policy};
use serde::Serialize;

pub use self::blanks::{Blank, listener_address};
pub use self::files::is_system_root;
pub use self::late_paths::LatePaths;
pub use self::model::{ModelPlan, ModelSource};
pub use self::network::{direct_addresses, routes};
pub use self::oracle::OracleJail;
pub use self::prepared::{FIXTURE_DATES, FIXTURE_PATH, Prepared, SetupHome};
pub use self::project::{Scaffold, fresh_project, is_project_name, project_home, projects_folder};
pub use self::render::{render, render_json};
pub use self::shared::is_service;
pub use self::tools::Kept;
use self::tools::settings::RegistryLogin;
pub use self::trust::Trust;
pub use self::why::why;
use crate::agent::{self as agents, Agent, LoginFacts, Places};
use crate::config::{Allowance, AllowanceFile, ApiName, Config, Defaults, Loaded, Origin, Profile};
use crate::gate::Gate;
use crate::host::backend;
use crate::host::machine::Machine;
use crate::net::Rules;
use crate::store::{Kind, Record, Store};
use crate::workspace::Layout;

/// What to run.
#[derive(Debug, Clone)]
pub enum Task {
    /// Any command.
    Command(Vec<OsString>),
    /// A set-up's or a check's shell script. It is handed over in a file, since a jail without namespaces can read
    /// every command line.
    Script(String),
    /// The agent: headless if there is a prompt, and else interactive.
    Agent { prompt: Option<String>, args: Vec<String>, resumes: Option<Box<Record>> },
    /// The agent, driven through a scripted session.
    Session,
}

/// All that a launch is given besides its config.
#[derive(Debug, Clone)]
pub struct Job {
    pub task: Task,
    /// The work folder. Without one, a fresh folder is made.
    pub folder: Option<PathBuf>,
    /// The whole repository around `folder` is the workspace, and the command starts in `folder`.
    pub takes_repository: bool,
    /// The branch that the jail has checked out, and that alone lands. It implies `takes_repository`.
    pub branch: Option<String>,
    /// In place of an empty fresh folder.
    pub prepared: Option<Prepared>,
    /// The API that the broker serves to a command.
    pub api: Option<ApiName>,
    /// A model script to play in place of the model.
    pub script: Option<PathBuf>,
    /// Where to write a model script of this run.
    pub record_to: Option<PathBuf>,
    /// Real paths that the agent must not read, wherever they lie. There may be thousands.
    pub hidden: Vec<PathBuf>,
    pub is_in_batch: bool,
    pub backend: Backend,
    /// The plan will be shown and not run, so a missing agent or login is only noted.
    pub is_for_show: bool,
}

/// What the launcher serves on one of the jail's listeners.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Proxy,
    Dns,
    /// A port on which programs that know no proxy reach allowed hosts, and the host's own ports.
    Direct,
    Broker,
    Gate,
}

/// The host's variables that a plan keeps. Each names a place.
const KEPT_VARIABLES: [&str; 5] = ["PATH", "TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];

/// Everything about one launch. Its parts can be read, and not changed. See [`render`] to show it.
pub struct Plan(Draft);

/// The parts of a [`Plan`]. Only the steps that build one can change them.
pub struct Draft {
    /// In a finished plan, it has only the variables that say where programs and brig's folders are.
    pub machine: Machine,
    pub config: Config,
    pub agent: &'static dyn Agent,
    /// See [`crate::agent::Setup::hidden`].
    not_handed: Vec<&'static str>,
    /// The session files, by absolute path.
    pub config_files: Vec<PathBuf>,
    pub backend: Backend,
    /// It has a mark for each of the `blanks`.
    pub policy: Policy,
    blanks: Vec<Blank>,
    pub places: Places,
    /// The scratch folders that outlive the jail, each with the host's folder behind it.
    backed: Vec<(PathBuf, PathBuf)>,
    pub record: Record,
    /// What the host must be given before the jail starts, in order.
    pub scaffold: Vec<Scaffold>,
    /// An agent runs, with nobody at its terminal.
    pub is_headless: bool,
    /// brig makes the work folder for this session.
    pub is_fresh: bool,
    /// A fresh folder that has its files already.
    pub prepared: Option<Prepared>,
    /// The private copy. A folder that is fresh or shared has none.
    pub layout: Option<Layout>,
    /// The `deny_write` paths in shared folders, which need a mount point if they are absent.
    pub placeholders: Vec<PathBuf>,
    /// One for each of the policy's listeners.
    pub services: Vec<Service>,
    pub rules: Rules,
    /// Those of the config's rules that no profile or file gave.
    pub allowances: Vec<(Allowance, Origin)>,
    /// Absent for a command that is given no API.
    pub model: Option<ModelPlan>,
    pub gate: Option<Arc<Gate>>,
    pub oracle: Option<OracleJail>,
    /// Files that the agent must not read, wherever they lie.
    pub private_files: Vec<PathBuf>,
    /// The caches that are kept for the project.
    pub kept: Option<Kept>,
    /// The broker sends each to its registry, if the rules allow that host.
    pub registry_logins: Vec<RegistryLogin>,
    /// The files of certificates that the tools' settings name.
    pub authorities: Vec<PathBuf>,
    /// Said to the user at the start.
    pub notes: Vec<String>,
    /// As `notes`, but said only once for each folder.
    pub hints: Vec<String>,
    /// It may hold stand-ins, so it cannot be launched.
    pub is_for_show: bool,
}

impl Job {
    fn backend_for(&self, config: &Config) -> Backend {
        if config.sandbox.enabled { self.backend } else { Backend::Unconfined }
    }

    /// Whether its jail can have a folder at another path than the host has it.
    pub fn remaps_paths(&self, config: &Config) -> bool {
        self.backend_for(config).capabilities().remaps_paths
    }

    pub fn new(task: Task) -> Job {
        Job {
            task,
            folder: None,
            takes_repository: false,
            branch: None,
            prepared: None,
            api: None,
            script: None,
            record_to: None,
            hidden: Vec::new(),
            is_in_batch: false,
            backend: backend::chosen(),
            is_for_show: false,
        }
    }
}

impl Task {
    pub fn kind(&self) -> Kind {
        match self {
            Task::Command(_) | Task::Script(_) => Kind::Exec,
            Task::Agent { .. } => Kind::Run,
            Task::Session => Kind::Session,
        }
    }

    pub fn defaults(&self) -> Defaults {
        if self.kind() == Kind::Session { Defaults::Session } else { Defaults::Run }
    }

    fn title(&self, config: &Config) -> String {
        let quoted = |word: &OsString| crate::host::text::shell_word(&word.to_string_lossy()).into_owned();
        match self {
            Task::Command(argv) => Vec::from_iter(argv.iter().map(quoted)).join(" "),
            Task::Script(script) => script.clone(),
            Task::Agent { prompt, .. } => prompt.clone().unwrap_or_else(|| "(interactive)".into()),
            Task::Session => config.prompt.clone().unwrap_or_default(),
        }
    }
}

impl std::ops::Deref for Plan {
    type Target = Draft;

    fn deref(&self) -> &Draft {
        &self.0
    }
}

impl Plan {
    /// Finds out which login the host has, if the job needs one, and plans with that. On macOS that asks the Keychain.
    pub fn build(machine: &Machine, loaded: Loaded, job: &Job) -> Result<Plan> {
        let found = match job.api {
            _ if job.script.is_some() => None,
            Some(api) => Some(agents::api::login(api, machine)),
            None => (job.task.kind() != Kind::Exec)
                .then(|| agents::named(loaded.config.agent).login(machine, &loaded.config, None)),
        };
        let login = found.map(|found| found.map(|(facts, _)| facts));
        Plan::from_facts(machine, login, loaded, job)
    }

    /// Binds no port and runs no program.
    fn from_facts(machine: &Machine, login: Option<Result<LoginFacts>>, loaded: Loaded, job: &Job) -> Result<Plan> {
        let profile = loaded.profile.as_ref().map(|profile| profile.label().to_owned());
        let mut draft = Draft::new(machine, loaded, job)?;
        draft.add_workspace(job)?;
        draft.add_own_folders();
        draft.add_granted_paths()?;
        draft.add_environment(profile.as_deref());
        draft.add_tools();
        let mut provided = None;
        match &job.task {
            Task::Command(argv) => {
                draft.policy.argv.clone_from(argv);
                job.api.map(|api| draft.add_api(job, api, login)).transpose()?;
            }
            Task::Script(script) => draft.add_script(script),
            _ => provided = Some(draft.provide_for_agent(job, login)?),
        }
        draft.policy.owner_checked = owners::checked_files();
        draft.policy.may_trace_any = job.task.kind() != Kind::Session && draft.gate.is_none();
        draft.add_network()?;
        draft.add_shared(job)?;
        provided.map(|provided| draft.set_up_agent(job, provided)).transpose()?;
        draft.add_given_variables()?;
        draft.add_denials(&draft.hidden_for(job))?;
        draft.finish_workspace();
        draft.add_for_evals();
        draft.settle_home();
        draft.plan_oracle()?;
        draft.backend.check(&draft.policy)?;
        draft.machine.env.retain(|name, _| KEPT_VARIABLES.contains(&name.as_str()));
        Ok(Plan(draft))
    }

    /// The same plan, with more to say to the user at the start.
    pub fn with_notes(mut self, notes: Vec<String>) -> Plan {
        self.0.notes.extend(notes);
        self
    }
}

/// A resumed conversation stays under the rules that it began with.
fn keep_earlier_denials(config: &mut Config, earlier: &Record) {
    let rules = &mut config.sandbox.filesystem;
    for (list, kept) in
        [(&mut rules.deny_read, &earlier.facts.deny_read), (&mut rules.deny_write, &earlier.facts.deny_write)]
    {
        *list = indexmap::IndexSet::<PathBuf>::from_iter(list.iter().chain(kept).cloned()).into_iter().collect();
    }
}

/// The model scripts that a job reads and writes.
fn script_files(machine: &Machine, job: &Job) -> impl Iterator<Item = PathBuf> {
    [&job.script, &job.record_to].into_iter().flatten().map(|path| machine.absolute(path, &machine.cwd))
}

fn draft_record(machine: &Machine, loaded: &Loaded, job: &Job, backend: Backend) -> Result<Record> {
    let (config, profile, kind) = (&loaded.config, loaded.profile.as_ref(), job.task.kind());
    let workspace = match (&job.folder, &job.prepared) {
        (Some(folder), _) => workspace::named_workspace(machine, folder, job)?,
        (None, Some(prepared)) => prepared.folder.clone(),
        (None, None) => project::fresh_folder(machine, kind, profile.map_or("work", Profile::label))?,
    };
    let mut record = Store::of(machine).draft(kind, workspace, &job.task.title(config))?;
    record.dir = crate::host::paths::real(&record.dir);
    record.facts.review = config.review;
    record.facts.backend = Some(backend);
    record.facts.agent = config.agent;
    record.facts.started_in = Some(machine.cwd.clone()).filter(|cwd| job.folder.is_none() && cwd.to_str().is_some());
    record.facts.profile = profile.map(|profile| profile.name.clone());
    let kept_home = job.prepared.as_ref().and_then(Prepared::kept_home);
    record.facts.home = match &job.task {
        _ if kept_home.is_some() => kept_home,
        Task::Command(_) | Task::Script(_) if backend.capabilities().remaps_paths => None,
        Task::Agent { resumes: Some(earlier), .. } => earlier.facts.home.clone(),
        _ => Some(record.dir.join("home")),
    };
    if kind == Kind::Run {
        record.facts.from_user = config.from_user.iter().map(crate::host::text::word).collect();
    }
    // `brig shell` needs them too, for any session that may come to hold changes.
    if kind == Kind::Run || job.folder.is_some() {
        let rules = &config.sandbox.filesystem;
        let own = script_files(machine, job).chain(loaded.files.clone()).filter(|file| file.to_str().is_some());
        record.facts.deny_read = rules.deny_read.iter().cloned().chain(own).collect();
        record.facts.deny_write = Vec::from_iter(rules.deny_write.iter().filter(|_| kind != Kind::Session).cloned());
    }
    Ok(record)
}

fn places(record: &Record, backend: Backend) -> Places {
    match &record.facts.home {
        Some(home) if !backend.capabilities().remaps_paths => {
            Places { home: home.clone(), run: record.dir.join("run"), tmp: record.dir.join("tmp") }
        }
        _ => Places { home: "/run/brig/home".into(), run: "/run/brig".into(), tmp: "/tmp".into() },
    }
}

fn private_files(machine: &Machine, loaded: &Loaded, job: &Job) -> Vec<PathBuf> {
    let mut files = loaded.files.clone();
    files.extend(loaded.profile.iter().flat_map(|profile| profile.files()).map(Path::to_owned));
    files.extend(loaded.config.gate.iter().filter_map(|gate| gate.memory.clone()).filter(|file| file.is_absolute()));
    files.extend(script_files(machine, job));
    files.extend(AllowanceFile::saved(machine).link());
    files.extend(agents::ALL.iter().flat_map(|agent| agent.login_files(machine)));
    if job.task.kind() == Kind::Session {
        // The transcript itself, if stdout is a file.
        files.extend(std::fs::read_link("/proc/self/fd/1").ok().filter(|path| path.is_absolute()));
    }
    files
}

/// A policy that grants nothing yet.
fn bare_policy(config: &Config, workspace: &Path) -> Policy {
    let (network, limits) = (&config.sandbox.network, &config.sandbox.limits);
    Policy {
        cwd: workspace.to_owned(),
        allow_binding: network.allow_local_binding || !network.publish.is_empty(),
        limits: Limits {
            memory_bytes: limits.memory.map(|size| size.0),
            processes: limits.processes.map(|count| count.get().into()),
            cpus: limits.cpus,
            scratch_bytes: limits.tmp_size.map(|size| size.0),
        },
        ..Policy::default()
    }
}

impl Draft {
    fn new(machine: &Machine, mut loaded: Loaded, job: &Job) -> Result<Draft> {
        if let Task::Agent { resumes: Some(earlier), .. } = &job.task {
            keep_earlier_denials(&mut loaded.config, earlier);
        }
        backend::check_variable()?;
        let backend = job.backend_for(&loaded.config);
        ensure!(
            backend == Backend::Unconfined || job.is_for_show || !machine.is_jailed(),
            "this is a brig jail already, and jails do not nest; run the command as it is, or start brig outside"
        );
        let record = draft_record(machine, &loaded, job, backend)?;
        let no_jail = "`sandbox.enabled` is false: there is no jail, and no rule on files, network or limits applies";
        // A set-up or a check belongs to a session that has said it.
        let fallback =
            backend::fallback_note(backend).filter(|_| job.prepared.is_none() || job.task.kind() != Kind::Exec);
        let about_backend = (backend == Backend::Unconfined).then_some(no_jail).or(fallback);
        Ok(Draft {
            machine: machine.clone(),
            agent: agents::named(loaded.config.agent),
            not_handed: Vec::new(),
            backend,
            policy: bare_policy(&loaded.config, &record.facts.workspace),
            blanks: Vec::new(),
            backed: Vec::new(),
            places: places(&record, backend),
            record,
            private_files: private_files(machine, &loaded, job),
            config: loaded.config,
            config_files: loaded.files,
            scaffold: Vec::new(),
            is_headless: matches!(job.task, Task::Session | Task::Agent { prompt: Some(_), .. }),
            is_fresh: job.folder.is_none(),
            prepared: job.prepared.clone(),
            layout: None,
            placeholders: Vec::new(),
            services: Vec::new(),
            rules: Rules::default(),
            allowances: Vec::new(),
            model: None,
            gate: None,
            oracle: None,
            kept: None,
            registry_logins: Vec::new(),
            authorities: Vec::new(),
            hints: Vec::new(),
            notes: Vec::from_iter(about_backend.map(str::to_owned)),
            is_for_show: job.is_for_show,
        })
    }

    fn add_file(&mut self, path: PathBuf, content: impl Into<String>) -> String {
        let shown = path.display().to_string();
        self.policy.files.push(File { path, content: content.into() });
        shown
    }

    fn set_var(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.policy.env.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
    }

    /// Whether the jail is built of anything that the launch must first make on the host.
    pub fn needs_host_first(&self) -> bool {
        let dir = &self.record.dir;
        let is_made = |path: &PathBuf| path.starts_with(dir) || dir.starts_with(path);
        let mut paths = self.policy.grants.iter().filter_map(Grant::host_path);
        self.layout.is_some()
            || self.needs_trust_store()
            || !self.scaffold.is_empty()
            || !self.placeholders.is_empty()
            || paths.any(is_made)
    }

    /// The agent's config folder on the host.
    pub fn agent_config_on_host(&self) -> Option<PathBuf> {
        self.record.facts.home.as_ref().map(|home| home.join(self.agent.config_folder()))
    }
}
