//! What a jail can learn of other brig commands, and do to them, where it sees every process and folder.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;
use crate::harness::{Background, eventually, marked_processes};
use crate::session::scripted;

#[test]
fn no_command_line_holds_a_set_up_a_check_or_a_persona() {
    let world = World::new();
    let pause = |step: u8| format!("sleep {}{step} || true; : canary-{step}", world.mark());
    let config = serde_json::json!({
        "prompt": "go", "user": {"persona": "canary-0"}, "setup": {"run": pause(1)}, "checks": [{"run": pause(3)}],
    });
    let agent = crate::harness::mock::bash(&format!("sleep {}2", world.mark()));
    let mut session = scripted(&world, &config.to_string(), &[agent]);
    let mut session = Background(session.env("BRIG_BACKEND", "landlock").stdout(Stdio::null()).spawn().unwrap());
    let search = "cat /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'canary-[0-3]'";
    for step in 1..=3 {
        let sleep = format!("sleep {}{step}", world.mark());
        let find = || world.outside(&format!("pgrep -xf '{sleep}'"));
        eventually("the next step", || find().code == 0);
        assert_eq!(jail(&world, &[], search).ran().stdout, "0\n", "{:?}", marked_processes("canary-"));
        world.outside(&format!("kill {}", find().stdout)).ok();
    }
    assert!(session.0.wait().unwrap().success());
    jail(&world, &[], &format!("{search}; : canary-1")).ran().never_shows("0\n");
}

#[test]
fn a_jail_that_locks_all_it_can_open_holds_up_no_command() {
    let world = World::new();
    world.run(&["allow", "--save", "a.test"]).ok();
    let shared = ["--allow-write=.", "--deny-write=absent"];
    jail(&world, &shared, "true").ran().ok();
    let held = jail(&world, &["--review"], "touch made; echo $BRIG_SESSION").ran().ok().stdout;
    let code = format!(
        "import fcntl
count = 0
for folder, _, files in os.walk('{}'):
    for path in [folder] + [os.path.join(folder, name) for name in files]:
        try: fcntl.flock(os.open(path, os.O_RDONLY | os.O_NONBLOCK), fcntl.LOCK_EX | fcntl.LOCK_NB); count += 1
        except OSError: pass
print(count, flush=True); sys.stdin.read()",
        world.home.display()
    );
    let mut locker = jail(&world, &[], &python_line(&code));
    let mut locker = Background(locker.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let count = BufReader::new(locker.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert_ne!(count, "0");
    let brig = crate::harness::brig_binary();
    for command in ["allow --save b.test".into(), format!("exec {} true", shared.join(" ")), format!("apply -s {held}")]
    {
        world.outside(&format!("timeout 20 {} {command}", brig.display())).ok();
    }
    assert!(world.exists("made"));
}

#[test]
fn a_run_in_a_batch_reads_no_command_line_but_its_own() {
    let world = World::new();
    let other = Background(world.command("sleep").arg(world.mark()).spawn().unwrap());
    let pid = other.0.id();
    let ways = format!(
        "cat /proc/{pid}/cmdline /proc/{pid}/task/{pid}/cmdline /proc/self/../{pid}/cmdline; (cd /proc/{pid}; cat cmdline)
        ln -sf /proc/{pid}/cmdline link; cat link; rm link; ps -o args= -p {pid}
        python3 -c 'import os; print(open(\"/proc/self/fd/%d\" % os.open(\"/proc/{pid}/cmdline\", os.O_PATH)).read())'"
    );
    let probe = world.write("~/probe/count", format!("({ways}) 2>/dev/null | grep -ao '1000\\.[0-9]*' | wc -l"));
    let own = "grep -q grep /proc/self/cmdline && ps -o args= -p $$ | grep -q sh && \
               cat /proc/cpuinfo /proc/mounts /proc/net/tcp /proc/thread-self/maps >/dev/null && echo ok | cat /dev/stdin";
    let work = crate::harness::mock::bash(&format!("sh {probe} > seen; ({own}) > own"));
    let script = crate::session::script(&world, &[work]);
    let scenario = serde_json::json!({
        "prompt": "go",
        "sandbox": {"filesystem": {"allow_read": [probe]}},
        "checks": [{"run": format!("grep -x 0 seen; grep -x ok own; sh {probe} | grep -x 0")}],
    });
    let scenario = world.write("~/suite/one.yaml", scenario.to_string());
    let batch = ["batch", &scenario, "--script", &script, "--out", "results", "--backend=landlock"];
    world.run(&batch).ok().prints("1 passed");
    assert_eq!(world.outside(&format!("sh {probe}")).stdout, "7\n");
}
