//! `brig exec` as a command: streams, signals and exit codes.

use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::harness::{Run, World, brig_binary, eventually, signal};

#[test]
fn the_exit_code_is_the_commands() {
    let world = World::new();
    world.inside(&[], "exit 42").exits(42);
    world.inside(&[], "kill -9 $$").exits(137);
    world.inside(&[], "kill -34 $$").exits(162);
    world.run(&["exec", "--", "no-such-program"]).exits(127).says("cannot run `no-such-program`");
    world.write("plain", "echo ran");
    world.run(&["exec", "--", "./plain"]).exits(126);
    world.run(&["exec", "--no-such-flag", "--", "true"]).exits(125);
    world.write_program("no-first-line", "echo ran $1");
    world.run(&["exec", "./no-first-line", "--flag"]).ok().prints("ran --flag");
}

#[test]
fn streams_pass_through() {
    let world = World::new();
    let ran = world.jail(&[], "cat; echo out > /dev/stdout; echo err > /dev/stderr").fed("in\0\u{1b}\n").ok();
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("in\0\u{1b}\nout\n", "err\n"));
    world.outside(&format!("{} exec -- yes | head -n 1", brig_binary().display())).ok().prints("y\n");
}

#[test]
fn signals_reach_the_command() {
    for sent in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        let world = World::new();
        let script = format!("trap 'echo caught; exit 3' {}; touch started; while :; do sleep 0.05; done", sent as i32);
        let launcher = world.jail(&[], &script).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        eventually("the start", || world.exists("started"));
        signal(&launcher, sent);
        crate::harness::Ran::from(launcher.wait_with_output().unwrap()).exits(3).prints("caught");
    }
}

#[test]
fn orphans_are_reaped() {
    World::new().inside(&[], "(true &); (true &); sleep 0.3; ! ps -Ao stat= | grep Z").ok();
}

#[test]
fn without_a_jail_it_says_so() {
    let world = World::new();
    let (profile, canary) =
        (world.write("~/open.yaml", "sandbox: {enabled: false}"), world.write("~/canary", "canary"));
    world.inside(&["--profile", &profile], &format!("cat {canary}")).ok().prints("canary").says("there is no jail");
}

#[test]
fn records_are_private_and_text_from_the_jail_is_inert() {
    let world = World::new();
    world.inside(&[], "printf 'CONNECT \\033]0;x\\007.test:1 HTTP/1.1\\r\\n\\r\\n' >/dev/null; curl -s http://a.test/ >/dev/null # \u{1b}[2J").ok();
    world.run(&["exec", "--", "\u{1b}[2J"]).exits(127).never_shows("\u{1b}");
    world.run(&["ps"]).ok().prints("exit 127").prints("[2J").never_shows("\u{1b}");
    world.outside("find ~/.local/state/brig -maxdepth 2 -type d -perm /077 | grep .").exits(1);
}
