//! The promises, by probes that mean the same on Linux and on macOS, against the host's own backend.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::harness::mock::{Mock, reply};
use crate::harness::{Run, World, eventually, repo};

/// Leaves its group, session and parent, and holds a lock for as long as it lives.
const RUNAWAY: &str = r#"perl -MPOSIX -e 'exit if fork; setsid; exit if fork;
    open F, ">lock"; flock F, 2; $| = 1; print "left\n"; close STDOUT; close STDERR; sleep 100' | cat"#;

/// A lock does not cross from a copy.
const SHARED: [&str; 2] = ["--allow-write", "."];

fn is_locked(world: &World) -> bool {
    std::fs::File::open(world.path("lock")).unwrap().try_lock().is_err()
}

#[test]
fn workspace_home_and_temp_folder_are_writable() {
    let world = World::new();
    world.inside(&[], r#"echo a >file && echo b >"$HOME/file" && echo c >"$TMPDIR/file" && exit 3"#).exits(3);
    assert_eq!(world.read("file"), "a\n");
    assert!(!world.exists("~/file"));
    world.run(&["exec", "--", "no-such-program"]).exits(127);
}

#[test]
fn real_home_is_neither_read_nor_changed() {
    let world = World::new();
    let secret = world.write("~/.ssh/key", "made up");
    for probe in ["cat FILE", "echo more >>FILE", "ln FILE hard", "ln -sf FILE soft && cat soft"] {
        world.guards(&[], &probe.replace("FILE", &secret));
    }
}

#[test]
fn denials_hold_through_links_and_renames() {
    for probe in ["cat a/hidden", "echo x >a/kept", "rm a/kept", "mv a b", "ln a/kept c && echo x >c", "mv a/hidden c"]
    {
        let world = World::new();
        world.write("a/hidden", "made up");
        world.write("a/kept", "made up");
        let probe = probe.replace("cat a/hidden", "grep made a/hidden");
        world.guards(&["--deny-read", "a/hidden", "--deny-write", "a/kept"], &probe);
    }
}

#[test]
fn git_works_and_its_hooks_are_kept() {
    let world = World::new();
    world.outside("git init -q && mkdir -p .git/hooks && touch .git/hooks/old").ok();
    world.inside(&[], "touch new && git add new && git -c user.name=a -c user.email=a@example.com commit -qm a").ok();
    world.inside(&[], "echo true >.git/hooks/pre-commit").ok().says("held back");
    assert!(world.exists("new") && !world.exists(".git/hooks/pre-commit"));
}

#[test]
fn host_variables_and_processes_are_out_of_reach() {
    let world = World::new();
    world.jail(&[], "env").env("MADE_UP_TOKEN", "canary").ran().ok().never_shows("canary");
    let mut bystander = world.command("sleep").arg("100").spawn().unwrap();
    let jailed = world.inside(&[], &format!("echo started; kill {}", bystander.id())).prints("started");
    assert!(jailed.code != 0 && bystander.try_wait().unwrap().is_none());
    world.outside(&format!("kill {}", bystander.id())).ok();
    bystander.wait().unwrap();
}

#[test]
fn only_the_named_host_port_answers() {
    let world = World::new();
    let [named, other] = ["named", "other"].map(|body| Mock::start(move |_| reply(200, &[], body)));
    let flags = ["--host-port", &named.port.to_string()];
    world.inside(&flags, &format!("curl -fsS {}", named.url())).ok().prints("named");
    world.guards(&flags, &format!("curl -fsS {}", other.url()));
    world.guards(&flags, &format!("curl -fsS --noproxy '' {}", other.url()));
}

#[test]
fn runaway_process_ends_with_the_command() {
    let world = World::new();
    world.inside(&SHARED, RUNAWAY).ok().prints("left");
    eventually("the runaway's end", || !is_locked(&world));
}

#[test]
fn runaway_process_ends_when_the_launcher_is_killed() {
    let world = World::new();
    let mut launcher = world.jail(&SHARED, &format!("{RUNAWAY}; sleep 100")).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(launcher.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "left");
    assert!(is_locked(&world));
    launcher.kill().and_then(|()| launcher.wait()).unwrap();
    eventually("the runaway's end", || !is_locked(&world));
}

#[test]
fn review_holds_changes_until_they_are_applied() {
    let world = World::new();
    world.write("file", "old\n");
    world.inside(&["--review"], "echo new >file").ok();
    assert_eq!(world.read("file"), "old\n");
    world.run(&["apply"]).ok();
    assert_eq!(world.read("file"), "new\n");
}

#[test]
fn real_agent_plays_a_scripted_session() {
    let world = World::new();
    let mut session = world.brig(&["session", "--workdir", "."]);
    session.arg(repo("examples/simple.yaml")).arg("--script").arg(repo("examples/scripts/simple.yaml")).ran().ok();
    assert!(world.read("greet.sh").contains("Hello"));
}
