//! The flags that every launching command shares, and the way from flags to a plan.

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use brig_sandbox::Backend;
use clap::Args;

use crate::config::Layers;
use crate::host::machine::Machine;
use crate::host::text::{inert_json, print, shown};
use crate::net::Rule;
use crate::plan::{Job, Plan, Task, is_service, render, render_json};

#[derive(Args, Default)]
#[command(next_help_heading = "Rules (each adds to the config's list, and may be repeated)")]
pub struct Rules {
    /// Let the jail reach a name, *.name, address, range or *; ports 80 and 443 unless given
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_domain: Vec<Rule>,
    /// Let the jail read a path
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Let the jail write a path. One in the work folder is then shared: nothing is held, and there is no undo
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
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
    /// Bring a port of the host's loopback to the jail's
    #[arg(long, value_name = "N")]
    host_port: Vec<NonZeroU16>,
    /// Bring a port of the jail's loopback to the host's
    #[arg(long, value_name = "N")]
    publish: Vec<NonZeroU16>,
}

#[derive(Args, Default)]
pub struct Launching {
    /// Show all that would be done, and do nothing
    #[arg(long)]
    pub print: bool,
    /// With --print: as JSON
    #[arg(long, requires = "print")]
    pub json: bool,
    /// With --print: the plan for this system, on any host
    #[arg(long, value_name = "SYSTEM")]
    #[cfg_attr(not(feature = "test-switches"), arg(requires = "print"))]
    backend: Option<System>,
    /// Leave the folder untouched, and hold the changes for `brig diff` and `brig apply`
    #[arg(long)]
    pub review: bool,
    /// Make the whole repository around the folder the workspace, and start in the folder
    #[arg(long)]
    repo: bool,
    /// Work on this branch, in a checkout of the jail's own. Only the branch lands, and your checkout is untouched
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    #[command(flatten)]
    pub rules: Rules,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum System {
    Linux,
    Macos,
}

#[derive(Args, Default)]
pub struct Model {
    /// Play a model script in place of the model: no key, no network
    #[arg(long, value_name = "FILE")]
    pub script: Option<PathBuf>,
    /// Write the model's replies as a script
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
}

impl Rules {
    pub fn apply(&self, machine: &Machine, layers: &mut Layers) -> Result<()> {
        layers.extend("sandbox.network.allowed_domains", self.allow_domain.iter().map(Rule::to_string));
        layers.extend("sandbox.network.host_ports", self.host_port.iter().map(|port| port.get()));
        layers.extend("sandbox.network.publish", self.publish.iter().map(|port| port.get()));
        let lists = [
            ("sandbox.filesystem.allow_read", &self.allow_read),
            ("sandbox.filesystem.allow_write", &self.allow_write),
            ("sandbox.filesystem.deny_read", &self.deny_read),
            ("sandbox.filesystem.deny_write", &self.deny_write),
            ("sandbox.filesystem.allow_sockets", &self.allow_socket),
            ("sandbox.filesystem.allow_devices", &self.allow_device),
        ];
        for (key, paths) in lists {
            for path in paths {
                let is_name = key.ends_with("sockets") && is_service(path);
                let absolute = if is_name { path.clone() } else { machine.absolute(path, &machine.cwd) };
                ensure!(
                    absolute.to_str().is_some(),
                    "{} is not UTF-8, so no rule can name it; name a folder above it",
                    absolute.display()
                );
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
    pub fn job(&self, task: Task, folder: Option<PathBuf>) -> Job {
        Job { folder, script: self.script.clone(), record_to: self.record.clone(), ..Job::new(task) }
    }
}

impl Launching {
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
    pub fn plan(&self, machine: &Machine, mut layers: Layers, mut job: Job) -> Result<Option<Plan>> {
        self.apply(machine, &mut layers)?;
        job.is_for_show = self.print;
        job.takes_repository = self.repo;
        job.branch.clone_from(&self.branch);
        job.backend = match self.backend {
            Some(System::Linux) => Backend::Linux,
            Some(System::Macos) => Backend::Macos,
            None => job.backend,
        };
        let plan = Plan::build(machine, layers.finish(job.task.defaults())?, &job)?;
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
