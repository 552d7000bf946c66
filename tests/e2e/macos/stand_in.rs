//! The backend run on Linux, with a script in place of `sandbox-exec`. Nothing is confined, so this
//! tests all that is around the profile: real folders, tokens, the terminal, clones and failures.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::harness::mock::{Mock, reply};
use crate::harness::terminal::Terminal;
use crate::harness::{Run, World, repo};

const CONFINES_NOTHING: &str = "#!/bin/sh\nexport SHOWN_PARAMETER=\"$6\"\nshift 6\nexec \"$@\"\n";

fn brig(world: &World, command: &str, args: &[&str]) -> Command {
    if !world.exists("~/sandbox-exec") {
        world.write_program("~/sandbox-exec", CONFINES_NOTHING);
    }
    let mut brig = world.brig(&[command, "--backend", "macos"]);
    brig.args(args).env("BRIG_TEST_SANDBOX_EXEC", world.path("~/sandbox-exec")).env("BRIG_TEST_SKIP_PROBES", "1");
    brig
}

fn exec(world: &World, flags: &[&str], script: &str) -> Command {
    brig(world, "exec", &[flags, &["--", "sh", "-c", script]].concat())
}

#[test]
fn first_launch_is_refused_each_time_if_a_probe_gets_through() {
    let world = World::new();
    for _ in 0..2 {
        let ran = exec(&world, &[], "touch ran").env_remove("BRIG_TEST_SKIP_PROBES").ran();
        ran.exits(125).says("the jail does not hold").says("read a file in HOME");
    }
    assert!(!world.exists("ran"));
}

#[test]
fn failure_to_nest_runs_nothing_and_gets_a_hint() {
    let world = World::new();
    world.write_program("~/sandbox-exec", "#!/bin/sh\necho 'sandbox_apply: Operation not permitted' >&2\nexit 71\n");
    exec(&world, &[], "touch ran").ran().exits(125).says("cannot be nested");
    assert!(!world.exists("ran"));
}

#[test]
fn arguments_and_exit_codes_pass_through() {
    let world = World::new();
    brig(&world, "exec", &["--", "printf", "[%s]", "a b", "", "$HOME"]).ran().ok().prints("[a b][][$HOME]");
    exec(&world, &[], "exit 9").ran().exits(9);
    brig(&world, "exec", &["--", "no-such-program"]).ran().exits(127);
}

#[test]
fn tmpdir_leads_to_the_sessions_folder_while_it_runs() {
    let world = World::new();
    let tmpdir = exec(&world, &[], "touch $TMPDIR/made && printf %s $TMPDIR").ran().ok().stdout;
    assert!(world.records()[0].join("tmp/made").exists() && !world.exists(&tmpdir));
}

#[test]
fn profile_is_told_the_jails_own_terminal() {
    let world = World::new();
    exec(&world, &[], "echo $SHOWN_PARAMETER").ran().ok().prints("TERMINAL=/dev/null");
    world.write("probe", r#"[ "$SHOWN_PARAMETER" = "TERMINAL=$(tty)" ] && stty raw && echo "is"" named""#);
    let terminal = Terminal::open(&world);
    terminal.enter("BRIG_TEST_SANDBOX_EXEC=~/sandbox-exec BRIG_TEST_SKIP_PROBES=1 brig exec --backend macos sh probe");
    terminal.wait_for("is named");
}

#[test]
fn proxy_serves_only_those_who_have_the_token() {
    let (world, server) = (World::new(), Mock::start(|_| reply(200, &[], "served")));
    let flags = ["--host-port", &server.port.to_string()];
    let fetch = |proxy: &str| exec(&world, &flags, &format!("curl -fsS --noproxy '' {proxy} {}", server.url())).ran();
    fetch("").ok().prints("served");
    fetch("-p").ok().prints("served");
    fetch("-x \"${HTTP_PROXY#*@}\"").says("407");
    fetch("-p -x \"${HTTP_PROXY#*@}\"").says("407");
}

#[test]
fn ssh_goes_through_the_proxy_without_nc() {
    let (world, listener) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let server = std::thread::spawn(move || {
        let (mut client, mut greeting) = (listener.accept().unwrap().0, String::new());
        client.write_all(b"SSH-2.0-made_up_server\r\n").unwrap();
        let mut reader = BufReader::new(client);
        reader.read_line(&mut greeting).unwrap();
        // The key exchange begins only once the greeting has arrived.
        assert!(!reader.fill_buf().unwrap().is_empty());
        greeting
    });
    // ssh needs a uid that has an account, and the tests' ordinary user has none.
    let script = format!("unshare --map-root-user git ls-remote ssh://git@{address}/repository");
    exec(&world, &["--allow-domain", "example.com"], &script).ran().exits(128).says("--host-port");
    exec(&world, &["--allow-domain", &address.to_string()], &script).ran().exits(128).never_shows("blocked");
    assert!(server.join().unwrap().starts_with("SSH-2.0-OpenSSH"));
}

#[test]
fn port_that_the_host_serves_cannot_be_published() {
    let (world, server) = (World::new(), Mock::start(|_| reply(200, &[], "")));
    exec(&world, &["--publish", &server.port.to_string()], "true").ran().exits(125).says("cannot publish");
}

#[test]
fn review_works_in_a_copy_at_a_path_of_its_own() {
    let world = World::new();
    world.write("file", "old\n");
    exec(&world, &["--review"], "pwd; echo new >file").ran().ok().prints("/brig/copies/");
    assert_eq!(world.read("file"), "old\n");
    world.run(&["diff"]).ok().prints("+new");
    world.run(&["apply"]).ok();
    assert_eq!(world.read("file"), "new\n");
}

#[test]
fn a_copy_at_its_own_path_takes_its_repository_along() {
    let world = World::new();
    world.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com");
    world.outside("git init -q && git commit -q --allow-empty -m first && git worktree add -q ../tree").ok();
    let in_tree = |flags, script| exec(&world, flags, script).current_dir(world.path("~/tree")).ran().ok();
    in_tree(&["--review"], "git commit -q --allow-empty -m held");
    let path = in_tree(&[], "pwd; touch a && git add a && git commit -qm second && git worktree add -q inner").stdout;
    assert_eq!(in_tree(&[], "pwd; git -C inner status -s").stdout, path);
    assert_eq!(
        world.outside("cd ../tree/inner && git status -s && git log --format=%s").ok().stdout,
        "second\nfirst\n"
    );
}

#[test]
fn agent_and_oracle_play_their_sessions() {
    for name in ["simple", "interactive", "multi-turn"] {
        let [session, script] = ["examples", "examples/scripts"].map(|folder| repo(&format!("{folder}/{name}.yaml")));
        // Claude Code asks root for this variable. On a Mac, brig refuses root.
        brig(&World::new(), "session", &["--env=IS_SANDBOX=1", "--script"])
            .args([script, session])
            .ran()
            .ok()
            .prints("assistant");
    }
}
