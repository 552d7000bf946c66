//! The flags that every launching command shares, and the way from flags to a plan.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brig_sandbox::Backend;
use clap::Args;

use crate::config::hosts::{Ports, Published};
use crate::config::{AgentName, Allowance, AllowanceFile, Layers, Origin};
use crate::host::machine::Machine;
use crate::host::text::{inert_json, print, shown, word};
use crate::net::Rule;
use crate::plan::{Job, Plan, Task, is_service, render, render_json};
use crate::store::{Kind, Record};

// The rules that `brig allow` takes too.
#[derive(Args, Default)]
pub struct Grants {
    /// Let the jail reach a name, *.name, address, range or *; ports 80 and 443 unless given
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_domain: Vec<Rule>,
    /// Let the jail read a path
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Let the jail write a path. One in the work folder is then shared: nothing is held, and there is no undo
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Bring a port of the host's loopback to the jail's, or a range such as 8000-8010
    #[arg(long, value_name = "N")]
    host_port: Vec<Ports>,
    /// Bring a port or range of the jail's loopback to the host's, there under another number if you give two
    #[arg(long, value_name = "[HOST:]JAIL")]
    publish: Vec<Published>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Rules (each adds to the config's list, and may be repeated)")]
pub struct Rules {
    #[command(flatten)]
    grants: Grants,
    /// Hide a path, or all that a pattern matches, whatever is granted
    #[arg(long, value_name = "PATH")]
    deny_read: Vec<PathBuf>,
    /// Keep a path unchanged, whatever is granted
    #[arg(long, value_name = "PATH")]
    deny_write: Vec<PathBuf>,
    /// Let the jail connect to one of the host's Unix sockets; on macOS also mach:SERVICE or loopback:*
    #[arg(long, value_name = "PATH")]
    allow_socket: Vec<PathBuf>,
    /// Let the jail use a device
    #[arg(long, value_name = "PATH")]
    allow_device: Vec<PathBuf>,
    /// Set a variable in the jail, or pass one in from the host
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
}

#[derive(Args, Default)]
pub struct Launching {
    /// Show all that would be done, and do nothing
    #[arg(long)]
    pub print: bool,
    /// With --print: as JSON
    #[arg(long, requires = "print")]
    pub json: bool,
    /// Build the jail this way, whatever brig would choose. With --print, any host can show any of them
    #[arg(long, value_name = "NAME")]
    backend: Option<System>,
    /// Leave the folder untouched, and hold the changes for `brig diff` and `brig apply`
    #[arg(long)]
    pub review: bool,
    /// Make the whole repository around the folder the workspace, and start in the folder
    #[arg(long)]
    repo: bool,
    /// Work on this branch, in a checkout of the jail's own. Only the branch lands, and your checkout is untouched
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    #[command(flatten)]
    pub rules: Rules,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum System {
    #[value(alias = "linux")]
    Namespaces,
    Landlock,
    Macos,
}

#[derive(Args, Default)]
pub struct Model {
    /// The agent to run, in place of the config's
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentName>,
    /// Play a model script in place of the model: no key, no network
    #[arg(long, value_name = "FILE")]
    pub script: Option<PathBuf>,
    /// Write the model's replies as a script
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
}

fn rule_path(machine: &Machine, path: &Path) -> Result<PathBuf> {
    let absolute = machine.absolute(path, &machine.cwd);
    ensure!(
        absolute.to_str().is_some(),
        "{} is not UTF-8, so no rule can name it; name a folder above it",
        absolute.display()
    );
    Ok(absolute)
}

/// The rules that the session `earlier` was allowed, and those that are saved for the real path `folder`.
pub fn remembered(machine: &Machine, folder: &Path, earlier: Option<&Record>) -> Result<Vec<(Allowance, Origin)>> {
    let mut rules = Vec::new();
    if let Some(Record { dir, facts }) = earlier {
        let kept = AllowanceFile::in_folder(dir).around(folder)?.into_iter();
        rules.extend(kept.map(|(allowance, _)| (allowance, Origin::Session(facts.id.clone()))));
    }
    let saved = AllowanceFile::saved(machine).around(folder)?.into_iter();
    rules.extend(saved.map(|(allowance, top)| (allowance, Origin::Saved(top))));
    Ok(rules)
}

impl Grants {
    pub fn allowances(&self, machine: &Machine) -> Result<Vec<Allowance>> {
        let mut all = Vec::from_iter(self.allow_domain.iter().cloned().map(Allowance::Host));
        all.extend(self.host_port.iter().copied().map(Allowance::HostPort));
        all.extend(self.publish.iter().copied().map(Allowance::Publish));
        for path in &self.allow_read {
            all.push(Allowance::Read(rule_path(machine, path)?));
        }
        for path in &self.allow_write {
            all.push(Allowance::Write(rule_path(machine, path)?));
        }
        Ok(all)
    }
}

impl Rules {
    /// The plan for `layers`, which have these flags already, and for the rules that are remembered from before.
    pub fn plan(&self, machine: &Machine, mut layers: Layers, job: &Job, earlier: Option<&Record>) -> Result<Plan> {
        let given = self.grants.allowances(machine)?.into_iter().map(|allowance| (allowance, Origin::Flag));
        let (mut allowances, mut notes) = (Vec::from_iter(given), Vec::new());
        // A scripted session must give the same result on every machine.
        let is_scripted =
            job.task.kind() == Kind::Session || earlier.is_some_and(|it| !super::sessions::is_unscripted(it));
        if let Some(folder) = job.folder.as_ref().filter(|_| !is_scripted) {
            let folder = crate::host::paths::real(&machine.absolute(folder, &machine.cwd));
            for (allowance, origin) in remembered(machine, &folder, earlier)? {
                if allowance.path().is_some_and(|path| !path.exists()) {
                    notes.push(format!("left out {allowance} ({origin}), since that path is gone"));
                    continue;
                }
                allowance.add_to(&mut layers);
                allowances.push((allowance, origin));
            }
        }
        let plan = Plan::build(machine, layers.finish(job.task.defaults())?, job)?;
        Ok(plan.with_allowances(allowances).with_notes(notes))
    }

    pub fn apply(&self, machine: &Machine, layers: &mut Layers) -> Result<()> {
        self.grants.allowances(machine)?.iter().for_each(|allowance| allowance.add_to(layers));
        let lists = [
            ("sandbox.filesystem.deny_read", &self.deny_read),
            ("sandbox.filesystem.deny_write", &self.deny_write),
            ("sandbox.filesystem.allow_sockets", &self.allow_socket),
            ("sandbox.filesystem.allow_devices", &self.allow_device),
        ];
        for (key, paths) in lists {
            for path in paths {
                let is_name = key.ends_with("sockets") && is_service(path);
                let absolute = if is_name { path.clone() } else { rule_path(machine, path)? };
                // A relative denial may mean either folder, and one that missed would be a leak.
                let in_workspace = Some(path).filter(|_| key.contains("deny"));
                layers.extend(key, [&absolute].into_iter().chain(in_workspace).filter_map(|path| path.to_str()));
            }
        }
        for variable in &self.env {
            match variable.split_once('=') {
                Some((name, value)) => layers.set("--env", "sdk.env", serde_json::json!({name: value})),
                None => {
                    ensure!(
                        machine.env.contains_key(variable),
                        "--env {variable}: there is no such variable; export it, or write {variable}=VALUE"
                    );
                    layers.extend("sandbox.pass_env", [variable.as_str()]);
                }
            }
        }
        Ok(())
    }
}

impl Model {
    pub fn apply(&self, layers: &mut Layers) {
        self.agent.iter().for_each(|agent| layers.set("--agent", "agent", word(agent)));
    }

    pub fn job(&self, task: Task, folder: Option<PathBuf>) -> Job {
        Job { folder, script: self.script.clone(), record_to: self.record.clone(), ..Job::new(task) }
    }
}

impl Launching {
    /// The one that `--backend` names, or else `usual`.
    pub fn backend(&self, usual: Backend) -> Backend {
        let backend = match self.backend {
            Some(System::Namespaces) => Backend::Linux,
            Some(System::Landlock) => Backend::Landlock,
            Some(System::Macos) => Backend::Macos,
            None => usual,
        };
        let is_foreign = (backend == Backend::Macos) != (Backend::NATIVE == Backend::Macos);
        if is_foreign && !self.print && !cfg!(feature = "test-switches") {
            let message = "--backend names a backend of another system; add --print to see its plan\n";
            clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit();
        }
        backend
    }

    pub fn apply(&self, machine: &Machine, layers: &mut Layers) -> Result<()> {
        if self.review {
            layers.set("--review", "review", true);
        }
        self.rules.apply(machine, layers)
    }

    /// `--print` changes nothing, not even by tidying up.
    pub fn machine(&self) -> Result<Machine> {
        if self.print { Machine::current() } else { super::tidied_machine() }
    }

    /// The plan to launch, or `None` once it has been printed instead.
    pub fn plan(&self, machine: &Machine, layers: Layers, job: Job) -> Result<Option<Plan>> {
        let earlier = if let Task::Agent { resumes, .. } = &job.task { resumes.clone() } else { None };
        self.plan_after(machine, layers, job, earlier.as_deref())
    }

    /// The flags with which a jail treats its folder as this session's did.
    pub fn like(Record { facts, .. }: &Record) -> Launching {
        Launching { review: facts.review, branch: facts.branch.clone(), ..Launching::default() }
    }

    /// As [`Launching::plan`], with all that the session `earlier` was allowed.
    pub fn plan_after(
        &self,
        machine: &Machine,
        mut layers: Layers,
        mut job: Job,
        earlier: Option<&Record>,
    ) -> Result<Option<Plan>> {
        self.apply(machine, &mut layers)?;
        job.is_for_show = self.print;
        job.takes_repository = self.repo;
        job.branch.clone_from(&self.branch);
        job.backend = self.backend(job.backend);
        let plan = self.rules.plan(machine, layers, &job, earlier)?;
        // A profile's rule may well be for another project, but one that was just typed may have a slip in it.
        let folders = [&machine.cwd, &plan.record.facts.workspace];
        let is_absent = |path: &&PathBuf| folders.iter().all(|folder| !machine.absolute(path, folder).exists());
        let absent = self
            .rules
            .deny_read
            .iter()
            .filter(|path| job.folder.is_some() && !path.to_string_lossy().contains(['*', '?', '[']))
            .filter(is_absent);
        let notes = absent.map(|path| format!("--deny-read: there is no {} to hide yet", shown(path))).collect();
        let plan = plan.with_notes(notes);
        match (self.print, self.json) {
            (false, _) => return Ok(Some(plan)),
            (true, false) => print(render(&plan))?,
            (true, true) => print(&*inert_json(&format!("{:#}\n", render_json(&plan)?)))?,
        }
        Ok(None)
    }
}
