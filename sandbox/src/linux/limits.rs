//! The limits that need no cgroup, and noticing when the jail reaches one.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::statvfs::statvfs;

use crate::Limits;
use crate::channel::Limit;
use crate::error::{During, Result, Step};
use crate::switches::checkpoint;

/// Processes and threads together.
pub const DEFAULT_PROCESSES: u64 = 4096;
/// Of the host's memory, in tmpfs's words.
pub const DEFAULT_SCRATCH: &str = "25%";

pub struct Gauges {
    processes: u64,
    reached: Vec<Limit>,
}

fn limit_processes(count: u64) -> Result<()> {
    checkpoint(Step::Limits)?;
    let (_, ceiling) = getrlimit(Resource::RLIMIT_NPROC).during(Step::Limits)?;
    // The supervisor counts as one.
    let limit = count.saturating_add(1).min(ceiling);
    setrlimit(Resource::RLIMIT_NPROC, limit, limit).during(Step::Limits)
}

/// Without a user namespace the limit counts all threads of the jail's id. Unless that id is the jail's own, the
/// limit starts from the number of threads that the machine has now.
pub fn enforce_on_shared_ids(limits: &Limits, has_own_id: bool) -> Result<()> {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let threads = load.split([' ', '/']).nth(4).and_then(|count| count.parse::<u64>().ok()).filter(|_| !has_own_id);
    limit_processes(limits.processes.unwrap_or(DEFAULT_PROCESSES).saturating_add(threads.unwrap_or(0)))
}

impl Gauges {
    pub fn new(limits: &Limits) -> Gauges {
        Gauges { processes: limits.processes.unwrap_or(DEFAULT_PROCESSES), reached: Vec::new() }
    }

    /// Since Linux 5.14 this limit counts within the user namespace, so it is the jail's own.
    pub fn enforce(&self) -> Result<()> {
        limit_processes(self.processes)
    }

    /// The kernel counts no refusals of either limit, so this looks at how full they are.
    pub fn newly_reached(&mut self) -> Vec<Limit> {
        let mut reached = Vec::new();
        if !self.reached.contains(&Limit::Scratch)
            && statvfs("/").is_ok_and(|fs| fs.blocks_available() == 0 || fs.files_available() == 0)
        {
            reached.push(Limit::Scratch);
        }
        if !self.reached.contains(&Limit::Processes) && self.is_near_process_limit() {
            reached.push(Limit::Processes);
        }
        self.reached.extend(&reached);
        reached
    }

    fn is_near_process_limit(&self) -> bool {
        // A shell that cannot fork often exits, and then is no longer among those counted.
        let near = self.processes - self.processes.div_ceil(16).min(self.processes - 1);
        let last_pid = fs::read_to_string("/proc/loadavg")
            .ok()
            .and_then(|text| text.split_whitespace().last()?.parse::<u64>().ok());
        if last_pid.is_some_and(|last| last <= self.processes) {
            return false;
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries
            .filter(|entry| entry.file_name().to_str().is_some_and(|name| name != "1" && name.parse::<u32>().is_ok()));
        // A task folder has a link for each thread, and two more.
        pids.filter_map(|entry| Some(fs::metadata(entry.path().join("task")).ok()?.nlink().saturating_sub(2)))
            .sum::<u64>()
            >= near
    }
}
