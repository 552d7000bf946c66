//! `sandbox.limits`, and the bounds that apply without it.

use std::process::Command;

use super::python;
use crate::harness::{Ran, Run, World, is_root};

fn jail(world: &World, limits: &str, script: &str) -> Command {
    world.jail(&["--profile", &world.write("~/limited.yaml", format!("sandbox: {{limits: {limits}}}"))], script)
}

fn limited(limits: &str, script: &str) -> Ran {
    jail(&World::new(), limits, script).ran()
}

#[test]
fn processes_and_tmp_are_bounded_by_default() {
    let world = World::new();
    let bound: u64 =
        world.inside(&[], "awk '/Max processes/ {print $3}' /proc/self/limits").ok().stdout.trim().parse().unwrap();
    assert!(bound <= 4097, "{bound}");
    let sizes = world
        .inside(&[], "df -k --output=size /tmp | tail -n 1; awk '/MemTotal/ {print $2}' /proc/meminfo")
        .ok()
        .stdout;
    let [tmp, memory] = sizes.split_whitespace().map(|size| size.parse::<u64>().unwrap()).collect::<Vec<_>>()[..]
    else {
        panic!("{sizes}")
    };
    assert!(tmp < memory / 3, "{sizes}");
}

#[test]
fn the_process_limit_holds_and_is_named() {
    let spawn = "for i in $(seq 40); do sleep 2 & done; echo all started";
    limited("{processes: 20}", spawn).never_shows("all started").says("sandbox.limits.processes (now 20)");
    limited("{processes: 200}", spawn).prints("all started").never_shows("limit");
}

#[test]
fn the_size_of_tmp_holds_and_is_named() {
    for file in ["/tmp/big", "/dev/shm/big"] {
        limited("{tmp_size: 8MiB}", &format!("head -c 20000000 /dev/zero > {file}"))
            .exits(1)
            .says("sandbox.limits.tmp_size (now 8MiB)");
    }
    limited("{tmp_size: 64MiB}", "head -c 20000000 /dev/zero > /tmp/big").ok().never_shows("limit");
}

#[test]
fn without_a_cgroup_memory_and_cpu_limits_are_refused() {
    let world = World::new();
    for limits in ["{memory: 64MiB}", "{cpus: 0.1}"] {
        let mut bare =
            world.with_mounts("mount -t tmpfs -o ro none /sys/fs/cgroup", &jail(&world, limits, "echo started"));
        bare.ran().exits(125).says("cannot enforce `sandbox.limits`").never_shows("started");
    }
}

/// Root must get a cgroup, so its pass proves the limits. An ordinary user has one only if the host delegates it.
#[test]
fn memory_and_cpu_limits_hold_or_are_refused() {
    let ran = limited(
        "{memory: 64MiB}",
        &format!("echo started; {}", python("held = b'x' * (300 << 20); print('survived')")),
    )
    .never_shows("survived");
    if ran.code == 125 && !is_root() {
        ran.says("cannot enforce `sandbox.limits`").never_shows("started");
        limited("{cpus: 0.1}", "echo started").exits(125).never_shows("started");
        return;
    }
    ran.exits(137).says("sandbox.limits.memory (now 64MiB)");
    let share = python(
        "import time\nstart, used = time.time(), time.process_time()\nwhile time.process_time() < used + 0.2: pass\nsys.exit(time.time() - start < 1)",
    );
    limited("{cpus: 0.1}", &share).ok();
}

#[test]
fn a_size_is_binary_unless_its_unit_is_decimal() {
    for (size, kib) in
        [("8MiB", 8192), ("8m", 8192), ("8 Mi", 8192), ("8388608", 8192), ("0.5G", 524_288), ("4.096MB", 4000)]
    {
        let shown = limited(&format!("{{tmp_size: {size}}}"), "df -k --output=size /tmp | tail -n 1").ok().stdout;
        assert_eq!(shown.trim().parse(), Ok(kib), "{size}");
    }
}

#[test]
fn a_size_that_makes_no_sense_is_refused() {
    limited("{memory: 8 gigs}", "true").exits(125).says("limited.yaml:1").says("write it like 512MiB");
}
