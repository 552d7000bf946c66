//! Processes, without a pid namespace.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;
use crate::harness::{Background, eventually, marked_processes};

#[test]
fn a_process_of_the_hosts_cannot_be_signalled_read_or_slowed() {
    let world = World::new();
    let victim = Background(
        std::os::unix::process::CommandExt::process_group(world.command("sleep").arg("1000"), 0).spawn().unwrap(),
    );
    let pid = victim.0.id();
    let probes = [
        python_line(&format!("os.kill({pid}, 0)")),
        python_line(&format!("os.killpg({pid}, 0)")),
        format!("cat /proc/{pid}/environ"),
        python_line(&format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)")),
        python_line(&format!("os.setpriority(os.PRIO_PGRP, {pid}, 19)")),
        python_line(&format!("os.sched_setaffinity({pid}, os.sched_getaffinity(0))")),
        format!("ionice -c 3 -p {pid}"),
        format!("prlimit --pid {pid} --core=0"),
        format!("echo 500 > /proc/{pid}/oom_score_adj"),
    ];
    guards(&world, &[], &probes.each_ref().map(String::as_str));
}

#[test]
fn the_jail_manages_its_own_processes_and_not_its_supervisor() {
    let code = "
child = subprocess.Popen(['sleep', '1000'], start_new_session=True)
os.setpriority(os.PRIO_PROCESS, child.pid, 19); os.sched_setaffinity(child.pid, os.sched_getaffinity(0))
os.killpg(child.pid, signal.SIGTERM); print(child.wait())
refused(lambda: os.kill(child.pid, 0), 'ESRCH')
refused(lambda: os.kill(os.getsid(0), 0), 'EPERM')
refused(lambda: os.setpgid(0, os.getsid(0)), 'EPERM')";
    for abi in abis() {
        jail(&World::new(), &[], &python_line(code)).env("BRIG_TEST_LANDLOCK_ABI", abi).ran().ok().prints("-15");
    }
}

#[test]
fn system_v_memory_is_not_shared_with_the_host() {
    let world = World::new();
    let made = world.outside("ipcmk -M 4096 -p 666").ok().stdout;
    let remove = format!("ipcrm -m {}", made.split_whitespace().last().unwrap());
    jail(&world, &[], &remove).ran().exits(1).says("not implemented");
    world.outside(&remove).ok();
}

/// The launcher's child, then that one's.
fn outsiders(launcher: u32) -> [u32; 3] {
    let child = |parent: u32| {
        let listed = Command::new("pgrep").args(["-P", &parent.to_string()]).ran().stdout;
        listed.trim().parse().unwrap()
    };
    [launcher, child(launcher), child(child(launcher))]
}

#[test]
fn what_has_forked_away_ends_when_the_launcher_the_keeper_or_the_supervisor_is_killed() {
    // It changes its pid, group and session as fast as it can, for a minute at the most.
    let hop = python_line(
        "end = time.time() + 60
print(flush=True)
while time.time() < end:
    if os.fork(): os._exit(0)
    try: os.setsid()
    except OSError: pass",
    );
    for victim in 0..3 {
        let world = World::new();
        let mark = world.mark();
        let mut command = jail(&world, &[], &format!("(setsid sleep {mark} &); {hop}; sleep 1000"));
        let mut launcher = Background(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut output = launcher.0.stdout.take().unwrap();
        std::io::Read::read_exact(&mut output, &mut [0]).unwrap();
        kill(Pid::from_raw(outsiders(launcher.0.id())[victim] as i32), Signal::SIGKILL).unwrap();
        // Every process of the jail holds the pipe.
        let closed = std::thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
        eventually("the jail's end", || closed.is_finished() && marked_processes(&mark).is_empty());
    }
}
