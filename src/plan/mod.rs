//! From a config to a [`Plan`]: plain data that says all that a launch will do. Building one looks
//! at the host, and changes nothing on it.

mod agent;
mod denials;
mod environment;
mod files;
mod login;
mod network;
mod oracle;
mod private;
mod project;
mod render;
mod shared;
mod toolchains;
mod trust;
mod why;
mod workspace;

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brig_sandbox::{Backend, File, Grant, Limits, Policy};
use serde::Serialize;

pub use self::files::is_system_root;
pub use self::oracle::OracleCell;
pub use self::project::{Scaffold, projects_folder};
pub use self::render::{render, render_json};
pub use self::shared::is_service;
pub use self::trust::Trust;
pub use self::why::why;
use crate::config::{Config, Loaded};
use crate::gate::Gate;
use crate::host::machine::Machine;
use crate::net::Rules;
use crate::store::{Kind, Record, Store};
use crate::workspace::Layout;

/// What to run.
#[derive(Debug, Clone)]
pub enum Task {
    /// Any command.
    Command(Vec<OsString>),
    /// Claude Code: headless if there is a prompt, and else interactive.
    Agent { prompt: Option<String>, args: Vec<String>, resumes: Option<Box<Record>> },
    /// Claude Code, driven through a scripted session.
    Session,
}

/// All that a launch is given besides its config.
#[derive(Debug, Clone)]
pub struct Job {
    pub task: Task,
    /// The work folder. Without one, a fresh folder is made.
    pub folder: Option<PathBuf>,
    /// A model script to play in place of the model.
    pub script: Option<PathBuf>,
    /// Where to write a model script of this run.
    pub record_to: Option<PathBuf>,
    /// Real paths that the agent must not read, wherever they lie. There may be thousands.
    pub hidden: Vec<PathBuf>,
    pub backend: Backend,
    /// The plan will be shown and not run, so a missing agent or login is only noted.
    pub is_for_show: bool,
}

/// What the launcher serves on one of the jail's listeners.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Door {
    Proxy,
    Dns,
    /// A port on which programs that know no proxy reach allowed hosts, and the host's own ports.
    Direct,
    Broker,
    Gate,
}

/// The jail's own folders, as it sees them.
#[derive(Debug, Clone)]
pub struct Places {
    pub home: PathBuf,
    /// Holds the files that brig hands to the jail.
    pub run: PathBuf,
    pub tmp: PathBuf,
}

/// Everything about one launch. See [`render`] to show it, and [`crate::launch()`] to run it.
pub struct Plan {
    pub machine: Machine,
    pub config: Config,
    /// The session files, by absolute path.
    pub config_files: Vec<PathBuf>,
    pub backend: Backend,
    pub policy: Policy,
    pub places: Places,
    pub record: Record,
    /// What the host must be given before the jail starts, in order.
    pub scaffold: Vec<Scaffold>,
    /// brig makes the work folder for this session.
    pub is_fresh: bool,
    /// The private copy. A folder that is fresh or shared has none.
    pub layout: Option<Layout>,
    /// The `deny_write` paths in shared folders, which need a mount point if they are absent.
    pub placeholders: Vec<PathBuf>,
    /// One for each of the policy's listeners.
    pub doors: Vec<Door>,
    pub rules: Rules,
    /// The password of the proxy and the gate, where other programs on the host can reach them.
    pub token: Option<String>,
    pub broker: crate::model::Setup,
    pub gate: Option<Gate>,
    pub oracle: Option<OracleCell>,
    /// Files that the agent must not read, wherever they lie.
    pub private_files: Vec<PathBuf>,
    /// Said to the user at the start.
    pub notes: Vec<String>,
    /// Values in the policy that are never shown.
    pub secrets: Vec<String>,
    /// Those that the config itself holds, found when the plan is first shown.
    config_secrets: std::sync::OnceLock<Vec<String>>,
    /// It may hold stand-ins, so it cannot be launched.
    pub is_for_show: bool,
}

impl Job {
    pub fn new(task: Task) -> Job {
        Job {
            task,
            folder: None,
            script: None,
            record_to: None,
            hidden: Vec::new(),
            backend: Backend::NATIVE,
            is_for_show: false,
        }
    }
}

impl Task {
    pub fn kind(&self) -> Kind {
        match self {
            Task::Command(_) => Kind::Exec,
            Task::Agent { .. } => Kind::Run,
            Task::Session => Kind::Session,
        }
    }

    fn title(&self, config: &Config) -> String {
        match self {
            Task::Command(argv) => Vec::from_iter(
                argv.iter().map(|word| crate::host::text::shell_word(&word.to_string_lossy()).into_owned()),
            )
            .join(" "),
            Task::Agent { prompt, .. } => prompt.clone().unwrap_or_else(|| "(interactive)".into()),
            Task::Session => config.prompt.clone().unwrap_or_default(),
        }
    }
}

impl Plan {
    pub fn build(machine: &Machine, loaded: Loaded, job: &Job) -> Result<Plan> {
        let Loaded { mut config, files: config_files, profile } = loaded;
        if let Task::Agent { resumes: Some(earlier), .. } = &job.task {
            let rules = &mut config.sandbox.filesystem;
            for (list, kept) in
                [(&mut rules.deny_read, &earlier.facts.deny_read), (&mut rules.deny_write, &earlier.facts.deny_write)]
            {
                *list =
                    indexmap::IndexSet::<PathBuf>::from_iter(list.iter().chain(kept).cloned()).into_iter().collect();
            }
        }
        let backend = if config.sandbox.enabled { job.backend } else { Backend::Unconfined };
        ensure!(
            backend == Backend::Unconfined || job.is_for_show || !machine.is_jailed(),
            "this is a brig jail already, and jails do not nest; run the command as it is, or start brig outside"
        );
        let kind = job.task.kind();
        let workspace = match &job.folder {
            Some(folder) => workspace::named_workspace(machine, folder)?,
            None => project::fresh_folder(machine, kind, profile.as_ref().map_or("work", |profile| profile.label()))?,
        };
        let mut record = Store::of(machine).draft(kind, workspace, &job.task.title(&config))?;
        record.dir = crate::host::paths::real(&record.dir);
        record.facts.review = config.review;
        record.facts.started_in =
            Some(machine.cwd.clone()).filter(|cwd| job.folder.is_none() && cwd.to_str().is_some());
        record.facts.profile = profile.as_ref().map(|profile| profile.name.clone());
        record.facts.home = match &job.task {
            Task::Command(_) if backend.capabilities().remaps_paths => None,
            Task::Agent { resumes: Some(earlier), .. } => earlier.facts.home.clone(),
            _ => Some(record.dir.join("home")),
        };
        let places = match &record.facts.home {
            Some(home) if !backend.capabilities().remaps_paths => {
                Places { home: home.clone(), run: record.dir.join("run"), tmp: record.dir.join("tmp") }
            }
            _ => Places { home: "/run/brig/home".into(), run: "/run/brig".into(), tmp: "/tmp".into() },
        };

        let mut private_files = config_files.clone();
        private_files.extend(profile.iter().flat_map(|profile| profile.files()).map(Path::to_owned));
        private_files
            .extend(config.gate.iter().filter_map(|gate| gate.memory.clone()).filter(|file| file.is_absolute()));
        let scripts =
            [&job.script, &job.record_to].into_iter().flatten().map(|path| machine.absolute(path, &machine.cwd));
        private_files.extend(scripts.clone());
        private_files.push(machine.folder("CLAUDE_CONFIG_DIR", ".claude").join(".credentials.json"));
        if kind == Kind::Session {
            // The transcript itself, if stdout is a file.
            private_files.extend(std::fs::read_link("/proc/self/fd/1").ok().filter(|path| path.is_absolute()));
        }
        if kind == Kind::Run {
            let rules = &config.sandbox.filesystem;
            record.facts.deny_read = rules.deny_read.iter().cloned().chain(scripts).collect();
            record.facts.deny_write.clone_from(&rules.deny_write);
        }
        let limits = &config.sandbox.limits;
        let policy = Policy {
            cwd: record.facts.workspace.clone(),
            allow_binding: config.sandbox.network.allow_local_binding || !config.sandbox.network.publish.is_empty(),
            limits: Limits {
                memory_bytes: limits.memory.map(|size| size.0),
                processes: limits.processes.map(|count| count.get().into()),
                cpus: limits.cpus,
                scratch_bytes: limits.tmp_size.map(|size| size.0),
            },
            ..Policy::default()
        };
        let mut plan = Plan {
            machine: machine.clone(),
            token: (!backend.capabilities().private_network).then(|| crate::host::random::hex(32)).transpose()?,
            config,
            config_files,
            backend,
            policy,
            places,
            record,
            private_files,
            scaffold: Vec::new(),
            is_fresh: job.folder.is_none(),
            layout: None,
            placeholders: Vec::new(),
            doors: Vec::new(),
            rules: Rules::default(),
            broker: Default::default(),
            gate: None,
            oracle: None,
            notes: Vec::new(),
            secrets: Vec::new(),
            config_secrets: Default::default(),
            is_for_show: job.is_for_show,
        };
        if backend == Backend::Unconfined {
            plan.notes.push(
                "`sandbox.enabled` is false: there is no jail, and no rule on files, network or limits applies".into(),
            );
        }

        plan.add_workspace(job)?;
        plan.add_own_folders();
        plan.add_granted_paths()?;
        plan.add_environment(profile.as_ref().map(|profile| profile.label()));
        plan.add_toolchains();
        match &job.task {
            Task::Command(argv) => plan.policy.argv.clone_from(argv),
            _ => plan.add_agent(job)?,
        }
        plan.add_network()?;
        plan.add_shared()?;
        plan.add_given_variables()?;
        plan.add_denials(&job.hidden)?;
        plan.finish_workspace();
        plan.plan_oracle()?;
        plan.seatbelt_profile()?;
        Ok(plan)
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
        self.layout.is_some() || !self.scaffold.is_empty() || !self.placeholders.is_empty() || paths.any(is_made)
    }

    /// The ports of the jail's loopback that appear on the host's.
    pub fn published(&self) -> impl Iterator<Item = u16> {
        self.config
            .sandbox
            .network
            .publish
            .iter()
            .copied()
            .map(NonZeroU16::get)
            .filter(|_| self.backend.capabilities().private_network)
    }

    /// The agent's CLAUDE_CONFIG_DIR on the host.
    pub fn agent_config_on_host(&self) -> Option<PathBuf> {
        self.record.facts.home.as_ref().map(|home| home.join(".claude"))
    }
}
