//! Beside a running jail: its ports under other numbers, a shell in it, and stopping it.

use super::running::Running;
use super::servers::Site;
use crate::harness::terminal::Terminal;
use crate::harness::{Run, World, eventually, marked_processes};

fn serve(jail: &mut Running, port: u16) {
    let start = format!("python3 -m http.server {port} -d $TMPDIR/{port} >/dev/null 2>&1 &");
    let wait = format!("until curl -s localhost:{port}; do sleep 0.05; done");
    jail.run(&format!("mkdir $TMPDIR/{port}; echo at-{port} > $TMPDIR/{port}/index.html; {start} {wait}")).ok();
}

#[test]
fn ports_are_mapped_and_ranged_at_the_start_and_later() {
    let (world, _sites) = (World::new(), [20611, 20612].map(|it| Site::at(&format!("127.0.0.1:{it}"), Site::greeting)));
    let profile = world.write("~/p.yaml", "sandbox: {network: {publish: [20601-20602:3000-3001]}}");
    let mut jail = Running::start(&world, &["--profile", &profile, "--host-port=20611-20612"]);
    jail.run("curl -f localhost:20611 && curl -f localhost:20612").ok();
    [3000, 3001].into_iter().for_each(|port| serve(&mut jail, port));
    world.outside("curl -f localhost:20601 localhost:20602").ok().prints("at-3000\nat-3001");
    world.run(&["allow", "--publish=20603:3001"]).ok();
    world.outside("curl -f localhost:20603").ok().prints("at-3001");
    world.run(&["allow", "--publish=20611:3000"]).exits(1).says("free it on the host");
    world.run(&["allow", "--host-port=3000"]).exits(1).says("both published and a host port");
}

#[test]
fn a_saved_port_that_another_session_has_stops_nothing() {
    let world = World::new();
    world.run(&["allow", "--save", "--publish=20621"]).ok();
    let _first = Running::start(&world, &[]);
    world.inside(&[], "true").ok().says("Going on without it");
}

pub fn a_shell_is_in_the_same_jail_behind_the_same_walls() {
    let world = World::new();
    let canary = world.write("~/canary", "x");
    let mut jail = Running::start(&world, &["--review"]);
    serve(&mut jail, 3000);
    jail.run("echo agent > made").ok();
    let shell = |script: &str| world.brig(&["shell"]).fed(script);
    shell("cat made; curl -s localhost:3000; echo user > typed; exit 7").exits(7).prints("agent\nat-3000");
    jail.run("cat typed").ok().prints("user");
    shell("grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status")
        .prints("\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2");
    for probe in [&format!("cat {canary}"), "unshare -U true"] {
        shell(probe).is_refused(probe);
        world.outside(probe).ok();
    }
    shell("ls /proc/self/fd | xargs").ok().prints("0 1 2 3\n");
    world.run(&["shell", "--", "no-such-tool"]).exits(127);
    assert!(!world.exists("typed"));
}

#[test]
fn a_shell_has_a_terminal_of_its_own_and_ends_by_itself_or_with_the_session() {
    let world = World::new();
    let (mut jail, terminal) = (Running::start(&world, &["--env=PS1=jail$ "]), Terminal::open(&world));
    terminal.enter("brig shell -- bash --norc; echo code-$?");
    terminal.wait_for("jail$");
    terminal.enter("sleep 100 & stty size; sh -c 'echo asleep-$((1 + 1)); exec sleep 100'");
    assert!(terminal.wait_for("asleep-2").contains("30 100"));
    terminal.press("C-c");
    terminal.enter("exit 3");
    terminal.wait_for("code-3");
    terminal.enter("clear; brig shell -- bash --norc; echo code-$?");
    eventually("the second shell runs", || terminal.screen().starts_with("jail$"));
    jail.end().ok();
    terminal.wait_for("code-137");
}

#[test]
fn a_shell_on_held_changes_leaves_them_with_their_session() {
    let world = World::new();
    world.write("denied", "canary");
    world.outside("git init -q && git config user.name t && git config user.email t@example.com").ok();
    let made = world.inside(
        &["--review", "--deny-read=denied"],
        "echo agent > made; git add made; git commit -qm One; echo $BRIG_SESSION",
    );
    let id = made.stdout.trim();
    let shell = world.run(&["shell", "--", "sh", "-c", "cat made denied; git log --format=%s; echo user > typed"]);
    shell.ok().never_shows("canary").prints("agent\nOne").says(&format!("brig diff {id}"));
    assert!(!world.exists("made") && !world.exists("typed"));
    world.run(&["apply", "-s", id]).ok();
    world.outside("cat made typed; git log --format=%s; git fsck").ok().prints("agent\nuser\nOne");
    world.run(&["shell", id]).exits(125).says("holds no changes");
}

#[test]
fn a_shell_neither_lands_what_was_held_nor_passes_off_a_change_as_read() {
    let world = World::new();
    let profile = "~/.config/brig/profiles/mine.yaml";
    world.write(profile, "sandbox: {filesystem: {protect: [deploy.sh]}}");
    let made = world.inside(&["--profile=mine"], "echo ok | tee deploy.sh > .envrc; echo $BRIG_SESSION");
    let id = made.stdout.trim();
    world.write(profile, "{}");
    world.run(&["diff", id]).ok().prints("+ok");
    world.run(&["shell", id, "--", "sh", "-c", "echo unread > .envrc"]).ok();
    assert!(!world.exists("deploy.sh"));
    world.run(&["diff", id, "--stat"]).ok();
    world.run(&["apply", "-s", id, "--protected"]).exits(1);
    assert!(world.exists("deploy.sh") && !world.exists(".envrc"));
    world.run(&["diff", id]).ok().prints("+unread");
    world.run(&["apply", "-s", id, "--protected"]).ok();
    assert!(world.exists(".envrc"));
}

#[test]
fn stop_ends_even_a_command_that_ignores_it_and_lands_its_work() {
    let world = World::new();
    let script = format!("trap '' TERM; echo work > made; sleep {}", world.mark());
    let mut jail = world.jail(&[], &script).spawn().unwrap();
    eventually("it runs", || world.exists("made"));
    world.run(&["stop"]).ok().says("stopped session");
    assert_eq!((jail.wait().unwrap().code(), marked_processes(&world.mark())), (Some(137), vec![]));

    let mut willing = Running::start(&world, &[]);
    world.run(&["stop", &willing.id]).ok();
    willing.end().exits(143);
    world.run(&["stop", &willing.id]).exits(1).says("has ended");
}
