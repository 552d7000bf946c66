//! The jail's /sys/fs/cgroup, from which runtimes size their heaps and thread pools.
//!
//! In its cgroup namespace the jail is at the top of each hierarchy. So each is mounted afresh, as the
//! JVM and Go find it through mountinfo. A cgroup that brig made for the jail is shown as it is. Any
//! other holds strangers too, and hides its parents' limits, so it is covered with a copy of the limits.

use std::fs;
use std::path::{Path, PathBuf};

use super::cgroup::{self, ROOT, memberships, numbers};
use crate::Policy;

/// The files that tools size themselves from. Those of one row are read from one cgroup.
const SETTINGS: &[&[&str]] = &[
    &["cpu.cfs_quota_us", "cpu.cfs_period_us"],
    &["cpu.shares"],
    &["cpu.max"],
    &["cpu.weight"],
    &["cpuset.cpus", "cpuset.mems"],
    &["cpuset.effective_cpus", "cpuset.effective_mems"],
    &["cpuset.cpus.effective", "cpuset.mems.effective"],
    &["memory.limit_in_bytes"],
    &["memory.memsw.limit_in_bytes"],
    &["memory.soft_limit_in_bytes"],
    &["memory.max"],
    &["memory.high"],
    &["memory.swap.max"],
    &["pids.max"],
    &["cgroup.controllers"],
];
/// The controllers of cgroup v1 that are shown. The JVM wants `cpuacct` beside the others.
const CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "cpuset", "memory", "pids"];

type Files = Vec<(&'static str, Vec<u8>)>;

pub struct Hierarchy {
    pub mount_point: PathBuf,
    /// The unified hierarchy names none.
    pub controllers: Vec<String>,
    /// What covers the mount, unless the cgroup is the jail's own.
    pub copy: Option<Files>,
}

/// Runs before the jail has its cgroup namespace.
pub fn read(policy: &Policy) -> Vec<Hierarchy> {
    // Whoever grants the host's cgroups, or some of them, means those.
    if policy.shows_host_at(Path::new(ROOT)) || policy.grants.iter().any(|grant| grant.path.starts_with(ROOT)) {
        return Vec::new();
    }
    let table = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    memberships(&table).filter_map(|(controllers, path)| hierarchy(controllers, Path::new(path))).collect()
}

fn hierarchy(controllers: &str, path: &Path) -> Option<Hierarchy> {
    let names = Vec::from_iter(controllers.split_terminator(',').map(String::from));
    let places = match names.iter().any(|name| CONTROLLERS.contains(&name.as_str())) {
        true => vec![controllers],
        false if names.is_empty() => vec!["", "unified"],
        false => return None,
    };
    let mut places = places.into_iter().map(|place| Path::new(ROOT).join(place));
    let mount_point = places.find(|place| place.join("cgroup.procs").exists())?;
    let copy = (!cgroup::is_jails_own(path)).then(|| settings(&mount_point, path));
    Some(Hierarchy { mount_point, controllers: names, copy })
}

/// The settings that hold for the cgroup `path`. A container may have only the top of that path mounted.
fn settings(mount_point: &Path, path: &Path) -> Files {
    let folders = Vec::from_iter(path.ancestors().map(|above| mount_point.join(above)));
    let rows = SETTINGS.iter().filter_map(|row| Some((*row, deciding(&folders, row)?)));
    let read = |(row, folder): (&'static [&'static str], &PathBuf)| {
        Vec::from_iter(row.iter().filter_map(|name| Some((*name, fs::read(folder.join(name)).ok()?))))
    };
    rows.flat_map(read).collect()
}

/// Of a cgroup and its parents, the one with the tightest limit, or the nearest for any other setting.
fn deciding<'a>(folders: &'a [PathBuf], row: &[&str]) -> Option<&'a PathBuf> {
    let mut having = folders.iter().filter(|folder| folder.join(row[0]).exists());
    if !["max", "high", "limit_in_bytes", "quota_us"].iter().any(|ending| row[0].ends_with(ending)) {
        return having.next();
    }
    having.min_by(|one, other| allowance(one, row).total_cmp(&allowance(other, row)))
}

/// A limit, as a share of its period if it has one. `max` and -1 stand for none.
fn allowance(folder: &Path, row: &[&str]) -> f64 {
    match (&numbers(folder, row[0])[..], row.get(1).and_then(|period| numbers(folder, period).pop())) {
        (&[quota, period], _) | (&[quota], Some(period)) => quota as f64 / period as f64,
        (&[limit], None) => limit as f64,
        _ => f64::INFINITY,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts_and_the_nearest_of_other_settings() {
        let top = std::env::temp_dir().join(format!("brig-cgroups-{}", std::process::id()));
        fs::create_dir_all(top.join("slice/scope")).unwrap();
        // A file, its content in the top, the slice and the scope, and what the jail is shown.
        let cases = [
            ("cpu.cfs_quota_us", ["-1", "50000", "20000"], "50000"),
            ("cpu.cfs_period_us", ["100000", "200000", "10000"], "200000"),
            ("cpu.max", ["300000 100000", "400000 200000", "max 100000"], "400000 200000"),
            ("cpu.weight", ["1", "50", "100"], "100"),
            ("memory.max", ["4096", "8192", "max"], "4096"),
            ("pids.max", ["max", "max", "max"], "max"),
        ];
        for (name, contents, _) in cases {
            for (folder, content) in ["", "slice", "slice/scope"].into_iter().zip(contents) {
                fs::write(top.join(folder).join(name), content).unwrap();
            }
        }
        let shown = settings(&top, Path::new("slice/scope/absent"));
        fs::remove_dir_all(top).unwrap();
        assert_eq!(shown, cases.map(|(name, _, content)| (name, content.as_bytes().to_vec())));
    }
}
