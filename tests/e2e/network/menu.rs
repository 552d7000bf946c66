//! brig's menu, on a real terminal.

use serde_json::json;

use super::servers::Site;
use crate::harness::mock::bash;
use crate::harness::terminal::Terminal;
use crate::harness::{World, eventually};
use crate::session::script;

const OPEN: &str = "stop the session";

fn send(terminal: &Terminal, bytes: &str) {
    let hex = Vec::from_iter(bytes.bytes().map(|byte| format!("{byte:02x}")));
    terminal.tmux(&[&["send-keys", "-H"], &Vec::from_iter(hex.iter().map(String::as_str))[..]].concat());
}

fn close(terminal: &Terminal, key: &str) {
    send(terminal, key);
    eventually("the menu closes", || !terminal.screen().contains(OPEN));
}

fn say(terminal: &Terminal, text: &str) {
    terminal.type_text(text);
    terminal.wait_for(text);
    terminal.press("Enter");
}

#[test]
fn a_blocked_download_is_allowed_from_the_menu_and_succeeds_in_the_same_session() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let download = bash(&format!("curl -fsS -o got http://allowed.test:{}/; echo {{}} > .mcp.json", site.port));
    script(&world, &[download.clone(), json!({"text": "It was refused."}), download]);
    let terminal = Terminal::open(&world);
    terminal.enter("brig default . --script ~/suite/script.yaml; echo code-$?");
    terminal.wait_for("bypass permissions");
    say(&terminal, "fetch it");
    terminal.wait_for("It was refused.");
    terminal.wait_for(&format!("blocked allowed.test:{} | changes held | Ctrl-] menu", site.port));
    assert!(!world.exists("got") && site.requests().is_empty());

    terminal.press("C-]");
    terminal.wait_for(&format!("1  allow allowed.test:{0} --host-port {0}", site.port));
    terminal.press("1");
    terminal.wait_for("done: allowed.test");
    terminal.press("d");
    terminal.wait_for("+{}");
    terminal.press("Space");
    terminal.wait_for(OPEN);
    terminal.press("a");
    terminal.wait_for("Press y");
    assert!(!world.exists(".mcp.json"));
    terminal.press("y");
    terminal.wait_for("applied");
    assert!(world.exists(".mcp.json"));
    close(&terminal, "\x1b");
    terminal.wait_for("It was refused.");
    eventually("the status line clears", || !terminal.screen().contains("Ctrl-] menu"));

    say(&terminal, "once more");
    terminal.wait_for("Done.");
    eventually("the download lands", || {
        world.exists("got") && world.read("got").starts_with("hello from allowed.test")
    });
    terminal.press("C-]");
    terminal.wait_for("Nothing is blocked");
    terminal.press("s");
    terminal.wait_for("Stop the session?");
    terminal.press("y");
    terminal.wait_for("code-");
    assert_eq!(world.records().len(), 1);
}

#[test]
fn the_key_works_in_every_encoding_and_twice_goes_to_the_jail() {
    let world = World::new();
    let terminal = Terminal::open(&world);
    terminal.enter("brig exec -- sh -c 'curl -s a.test >/dev/null; stty -icanon -echo; echo ready-$((1 + 1)); cat -v'");
    terminal.wait_for("ready-2");
    for (open, leave) in [("\x1d", "q"), ("\x1b[93;5u", "\x1b[27u"), ("\x1b[27;5;93~", "\x1b[27;5;99~")] {
        send(&terminal, open);
        terminal.wait_for(OPEN);
        close(&terminal, leave);
    }
    terminal.press("C-]");
    terminal.wait_for(OPEN);
    send(&terminal, "\x1b[114u");
    terminal.wait_for("next: on");
    send(&terminal, "\x1b[49u");
    terminal.wait_for("saved a.test");
    close(&terminal, "\x1d");
    assert!(terminal.wait_for("^]").contains("ready-2\n^]\n"));
    world.run(&["allow", "--list"]).prints("a.test  (saved for");
}

#[test]
fn neither_the_jail_nor_a_paste_opens_or_answers_the_menu() {
    let world = World::new();
    // It prints the key in each form, and has the terminal answer with digits all the while.
    let hostile = r#"curl -s a.test >/dev/null; stty raw -echo; printf '\035\033[93;5u\033[?2004h\r\nready\r\n'
        (while [ ! -e /tmp/typed ] || ! grep -aq 'go-on' /tmp/typed; do sleep 0.05; done; echo asking
         for round in $(seq 3000); do printf '\033[1;1H\033[6n\033[c\033[5n'; sleep 0.03; done) & cat > /tmp/typed"#;
    world.write("hostile.sh", hostile);
    let terminal = Terminal::open(&world);
    terminal.enter("brig exec -- sh hostile.sh");
    terminal.wait_for("ready");
    let paste = |text: &str, flags: &[&str]| {
        terminal.tmux(&["set-buffer", text]);
        terminal.tmux(&[&["paste-buffer"], flags].concat());
    };
    paste("\x1d", &["-p"]);
    paste("\x1d1 go-on", &[]);
    assert!(!terminal.wait_for("asking").contains(OPEN));

    // A press that arrives together with an answer does not count, so this may take another.
    eventually("the menu opens", || {
        terminal.press("C-]");
        (0..20).any(|_| terminal.screen().contains(OPEN))
    });
    paste("1", &["-p"]);
    eventually("the menu has read the paste", || {
        terminal.press("r");
        (0..20).any(|_| terminal.screen().contains("next: on"))
    });
    world.run(&["allow"]).ok().prints("1  a.test");
    terminal.press("1");
    terminal.wait_for("done: a.test");
}

#[test]
fn a_jail_that_does_not_read_its_terminal_neither_blocks_the_key_nor_loses_input() {
    let world = World::new();
    let text = world.write("~/pasted", "0123456789".repeat(30_000));
    world.write("slow.sh", "stty raw -echo; echo ready; until [ -e go ]; do sleep 0.05; done; head -c 300000 > got");
    let terminal = Terminal::open(&world);
    terminal.enter("brig exec -- sh slow.sh; echo code-$?");
    terminal.wait_for("ready");
    terminal.tmux(&["load-buffer", &text]);
    terminal.tmux(&["paste-buffer"]);
    // A press that follows a paste closely counts as a part of it.
    eventually("the menu opens", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        terminal.press("C-]");
        (0..50).any(|_| terminal.screen().contains(OPEN))
    });
    close(&terminal, "q");
    world.write("go", "");
    terminal.wait_for("code-0");
    assert!(world.read("got") == world.read("~/pasted"));
}
