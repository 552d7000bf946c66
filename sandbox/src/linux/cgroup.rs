//! Memory and CPU limits, through whichever cgroup hierarchy has the controller.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io};

use crate::Limits;
use crate::channel::{Event, Limit};
use crate::error::{During, Error, Result, Step};
use crate::jail::Resources;

pub const ROOT: &str = "/sys/fs/cgroup";
const CPU_PERIOD_US: f64 = 100_000.0;

/// The jail's cgroups: none unless a limit needs one. Removed when dropped.
#[derive(Default)]
pub struct Cgroups {
    folders: Vec<PathBuf>,
    /// The file that counts kills for lack of memory, until one has been reported.
    memory_events: Option<PathBuf>,
}

fn write(folder: &Path, file: &str, value: impl ToString) -> Result<()> {
    let path = folder.join(file);
    // Never created: a folder that is no cgroup must not pass for one.
    let written = fs::File::options()
        .write(true)
        .open(&path)
        .and_then(|mut file| io::Write::write_all(&mut file, value.to_string().as_bytes()));
    written.at(Step::Limits, &path)
}

/// The lines of /proc/PID/cgroup: a hierarchy's controllers, and the cgroup's path from its top.
pub fn memberships(table: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = table.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    lines.map(|(controllers, path)| (controllers, path.trim_start_matches('/')))
}

/// The pid of the launcher that made this cgroup, if one did.
fn launcher_of(cgroup: &Path) -> Option<&str> {
    Some(cgroup.file_name()?.to_str()?.strip_prefix("brig-")?.split_once('-')?.0)
}

/// In the supervisor: whether its launcher made this cgroup.
pub fn is_jails_own(cgroup: &Path) -> bool {
    launcher_of(cgroup) == Some(&nix::unistd::getppid().to_string())
}

/// The launcher's own cgroup for `controller`, and whether it is in the unified hierarchy.
fn own_cgroup(controller: &str, own_cgroups: &str) -> Option<(PathBuf, bool)> {
    let own = |wanted: &str| {
        memberships(own_cgroups)
            .find_map(|(controllers, path)| controllers.split(',').any(|name| name == wanted).then_some(path))
    };
    match own(controller) {
        Some(path) => Some((Path::new(ROOT).join(controller).join(path), false)),
        None => Some((Path::new(ROOT).join(own("")?), true)),
    }
}

/// The numbers in one of a cgroup's files, up to the first `max`.
pub fn numbers(folder: &Path, file: &str) -> Vec<u64> {
    let text = fs::read_to_string(folder.join(file)).unwrap_or_default();
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

/// A cgroup beside the launcher's is outside the launcher's limits, so it starts with a copy of them.
fn inherit_limits(own: &Path, folder: &Path) -> Result<()> {
    for file in ["memory.max", "memory.high", "memory.swap.max", "pids.max", "cpu.max"] {
        let limit: Vec<String> = numbers(own, file).iter().map(u64::to_string).collect();
        if !limit.is_empty() {
            write(folder, file, limit.join(" "))?;
        }
    }
    Ok(())
}

/// Removes the cgroups of launchers that were killed. One that has a process refuses.
fn remove_stale(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if launcher_of(&entry.path()).is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

impl Cgroups {
    pub fn create(limits: &Limits) -> Result<Cgroups> {
        static LAUNCHES: AtomicU32 = AtomicU32::new(0);
        let name = format!("brig-{}-{}", std::process::id(), LAUNCHES.fetch_add(1, Ordering::Relaxed));
        let mut cgroups = Cgroups::default();
        if let Some(bytes) = limits.memory_bytes {
            let (folder, unified) = cgroups.make("memory", &name)?;
            let (memory, swap, swap_bytes, events) = match unified {
                true => ("memory.max", "memory.swap.max", 0, "memory.events"),
                false => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes, "memory.oom_control"),
            };
            write(&folder, memory, numbers(&folder, memory).into_iter().fold(bytes, u64::min))?;
            if folder.join(swap).exists() {
                write(&folder, swap, swap_bytes)?;
            }
            cgroups.memory_events = Some(folder.join(events));
        }
        if let Some(cpus) = limits.cpus {
            let quota = (cpus * CPU_PERIOD_US).max(1000.0) as u64;
            match cgroups.make("cpu", &name)? {
                (folder, true) => match numbers(&folder, "cpu.max")[..] {
                    [inherited, period] if (inherited as f64) < cpus * period as f64 => {}
                    _ => write(&folder, "cpu.max", format!("{quota} {CPU_PERIOD_US}"))?,
                },
                (folder, false) => write(&folder, "cpu.cfs_quota_us", quota)?,
            }
        }
        Ok(cgroups)
    }

    fn make(&mut self, controller: &str, name: &str) -> Result<(PathBuf, bool)> {
        let own = fs::read_to_string("/proc/self/cgroup").during(Step::Limits)?;
        let (own, unified) = own_cgroup(controller, &own)
            .ok_or_else(|| Error::new(Step::Limits, format!("this host has no {controller} cgroup")))?;
        // A unified cgroup that has processes cannot have limited children, so ours goes beside it.
        let is_beside = unified && own != Path::new(ROOT);
        let parent = own.parent().filter(|_| is_beside).unwrap_or(&own);
        let folder = parent.join(name);
        if !self.folders.contains(&folder) {
            remove_stale(parent);
            fs::create_dir(&folder).at(Step::Limits, parent)?;
            self.folders.push(folder.clone());
            if is_beside {
                inherit_limits(&own, &folder)?;
            }
        }
        if unified && !folder.join(format!("{controller}.max")).exists() {
            write(parent, "cgroup.subtree_control", format!("+{controller}"))?;
        }
        Ok((folder, unified))
    }
}

impl Resources for Cgroups {
    fn admit(&self, supervisor: u32) -> Result<()> {
        self.folders.iter().try_for_each(|folder| write(folder, "cgroup.procs", supervisor))
    }

    fn news(&mut self) -> Option<Event> {
        let has_killed = |events: &mut PathBuf| {
            fs::read_to_string(events).is_ok_and(|text| {
                text.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|kills| kills != "0"))
            })
        };
        self.memory_events.take_if(has_killed).map(|_| Event::Reached(Limit::Memory))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in &self.folders {
            let _ = fs::remove_dir(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_is_found_in_either_hierarchy() {
        let hybrid = "4:memory:/jobs/a\n2:cpu,cpuacct:/\n0::/\n";
        assert_eq!(own_cgroup("memory", hybrid), Some(("/sys/fs/cgroup/memory/jobs/a".into(), false)));
        assert_eq!(own_cgroup("cpu", hybrid), Some(("/sys/fs/cgroup/cpu".into(), false)));
        assert_eq!(
            own_cgroup("memory", "0::/user.slice/app.slice/a.scope\n"),
            Some(("/sys/fs/cgroup/user.slice/app.slice/a.scope".into(), true))
        );
        assert_eq!(own_cgroup("memory", ""), None);
    }
}
