//! Interactive use, on a real terminal.

use crate::harness::World;
use crate::harness::mock::{Mock, bash};
use crate::harness::terminal::Terminal;
use crate::session::script;

/// Enters `command` at the host's prompt, and then prints its exit code and whether the terminal's modes are as before.
fn start(terminal: &Terminal, command: &str) {
    terminal.enter(&format!("before=$(stty -g); check() {{ echo \"code $? modes $([ $(stty -g) = $before ] && echo same)\"; }}; clear; {command}; check"));
}

#[test]
fn claude_code_opens_at_its_prompt_and_feels_native() {
    let world = World::new();
    world
        .outside(
            "git init -q -b trunk && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m One",
        )
        .ok();
    script(&world, &[serde_json::json!({"text": "First reply."}), bash("touch made")]);
    let terminal = Terminal::open(&world);
    start(&terminal, "brig default . --script ~/suite/script.yaml");
    let status_line = terminal.wait_for("trunk").lines().find(|line| line.contains("trunk")).unwrap().to_owned();
    assert!(status_line.contains("default") && status_line.contains('✓'), "{status_line}");
    assert!(terminal.tmux(&["capture-pane", "-p", "-e"]).contains("\u{1b}[38;"));

    terminal.tmux(&["set-buffer", "pasted one\npasted two"]);
    terminal.tmux(&["paste-buffer", "-p"]);
    assert!(!terminal.wait_for("pasted two").contains("First reply."));
    terminal.press("Enter");
    terminal.wait_for("First reply.");

    terminal.tmux(&["resize-window", "-x", "140", "-y", "30"]);
    terminal.wait_for(&"─".repeat(135));
    terminal.press("C-z");
    terminal.wait_for("modes same");
    terminal.enter("clear; fg; check");
    terminal.wait_for("bypass permissions");
    terminal.type_text("second message");
    terminal.wait_for("second message");
    terminal.press("Enter");
    terminal.wait_for("Done.");
    assert!(world.exists("made"));

    terminal.press("C-c");
    terminal.wait_for("again to exit");
    terminal.press("C-c");
    terminal.wait_for("code 0 modes same");
}

#[test]
fn a_jailed_shell_has_job_control_and_its_own_terminal() {
    let world = World::new();
    let terminal = Terminal::open(&world);
    start(&terminal, "brig exec --env 'PS1=jail$ ' -- bash --norc");
    terminal.wait_for("jail$");
    terminal.enter(
        "tty; ls /dev/pts | xargs; echo via-$((1 + 1)) > /dev/tty; sh -c 'echo asleep-$((1 + 1)); exec sleep 100'",
    );
    assert!(terminal.wait_for("asleep-2").contains("/dev/pts/0\n0 ptmx\nvia-2"));
    terminal.press("C-z");
    terminal.wait_for("Stopped");
    terminal.enter("kill %1; sh -c 'echo asleep-$((1 + 2)); exec sleep 100'");
    terminal.wait_for("asleep-3");
    terminal.press("C-c");
    terminal.tmux(&["resize-window", "-x", "91", "-y", "27"]);
    terminal.enter("until stty size | grep '27 91'; do sleep 0.05; done; exit 7");
    terminal.wait_for("code 7 modes same");
}

#[test]
fn a_login_token_brings_no_dialog_either() {
    let (world, mock) = (World::new(), Mock::model([]));
    let terminal = Terminal::open(&world);
    start(
        &terminal,
        &format!("ANTHROPIC_BASE_URL={} CLAUDE_CODE_OAUTH_TOKEN=sk-ant-oat01-made-up brig default .", mock.url()),
    );
    terminal.wait_for("bypass permissions on");
}

#[test]
fn ctrl_c_is_one_signal_and_a_command_that_stops_itself_stops_the_job() {
    let world = World::new();
    world.write(
        "run.sh",
        "trap 'echo caught' INT; echo ready; sleep 100; curl -s http://a.test/; kill -STOP $$; echo continued",
    );
    let terminal = Terminal::open(&world);
    start(&terminal, "brig exec -- sh run.sh");
    terminal.wait_for("ready");
    terminal.press("C-c");
    assert_eq!(terminal.wait_for("code 148 modes same").matches("caught").count(), 1);
    assert!(terminal.screen().contains("brig: blocked a.test"), "the proxy did not answer");
    terminal.enter("fg; check");
    assert!(terminal.wait_for("code 0 modes same").contains("continued"));
}

#[test]
fn the_terminal_is_restored_after_a_crash_and_cannot_be_typed_into() {
    let world = World::new();
    world.write("crash.sh", "stty raw -echo; printf '\\033[?1049h\\033[?25l'; kill -9 $$");
    world.write(
        "type.py",
        "import fcntl, termios\nfor key in b'touch typed\\n': fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))",
    );
    let terminal = Terminal::open(&world);
    start(&terminal, "brig exec -- sh crash.sh");
    terminal.wait_for("code 137 modes same");
    assert_eq!(terminal.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");

    start(&terminal, "brig exec -- python3 type.py");
    assert!(terminal.wait_for("code 1 modes same").contains("PermissionError") && !world.exists("typed"));
}

#[test]
fn a_pipeline_keeps_its_pipes() {
    let world = World::new();
    let terminal = Terminal::open(&world);
    start(&terminal, "echo piped | brig exec -- sh -c 'tr a-z A-Z; test -t 2 && echo on-terminal >&2' | sed s/^/got-/");
    let screen = terminal.wait_for("code 0 modes same");
    assert!(screen.contains("got-PIPED") && screen.contains("on-terminal"), "{screen}");
}

#[test]
fn the_whole_jail_stands_still_while_the_job_is_stopped() {
    let world = World::new();
    world.write("run.sh", "setsid sh -c 'touch ready; until [ -e go-on ]; do sleep 0.02; done; touch late' & until [ -e ready ]; do sleep 0.02; done; kill -STOP $$; wait");
    let terminal = Terminal::open(&world);
    start(&terminal, "brig exec -- sh run.sh");
    terminal.wait_for("code 148");
    world.write("go-on", "");
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(!world.exists("late"));
    terminal.enter("fg; check");
    terminal.wait_for("code 0");
    assert!(world.exists("late"));
}
